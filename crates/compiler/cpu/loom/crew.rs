//! The pool's own source, with loom's atomics and threads. Loom fails a test if two threads touch a `Cell` with no
//! order between them, or if all are asleep. It takes `SeqCst` as no more than `AcqRel`, which is the stricter test.

#[path = "../src/pool/crew.rs"]
mod crew;

mod threading {
    use std::ops::Range;
    use std::time::Duration;

    pub use loom::cell::Cell;
    pub use loom::hint::spin_loop;
    pub use loom::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};

    pub const SPIN: Duration = Duration::ZERO;
    pub const SPINS_PER_CLOCK: usize = 1;

    pub fn part(len: usize, parts: usize, index: usize) -> Range<usize> {
        len * index / parts..len * (index + 1) / parts
    }

    /// Loom's own `unpark` forgets its token if the thread is spinning, which that of `std` never does.
    pub mod thread {
        use std::cell::OnceCell;
        use std::sync::Arc;

        use loom::sync::Notify;
        pub use loom::thread::yield_now;

        loom::thread_local!(static CURRENT: OnceCell<Thread> = OnceCell::new());

        #[derive(Clone)]
        pub struct Thread(Arc<Notify>);

        impl Thread {
            pub fn spawn(work: impl FnOnce() + 'static) -> Self {
                let thread = Self(Arc::new(Notify::new()));
                let own = thread.clone();
                loom::thread::spawn(move || {
                    CURRENT.with(|current| _ = current.set(own));
                    work();
                });
                thread
            }

            pub fn unpark(&self) {
                self.0.notify();
            }
        }

        pub fn park() {
            CURRENT.with(|current| current.get().cloned()).expect("only helpers park").0.wait();
        }
    }
}

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use crew::Crew;
use threading::Cell;
use threading::thread::Thread;

/// Plain memory that tasks share, as a kernel's arrays are.
struct Elements([Cell<usize>; 2]);

// SAFETY: that is for loom to check.
unsafe impl Sync for Elements {}

impl Elements {
    fn increment(&self, index: usize) {
        self.0[index].set(self.0[index].get() + 1);
    }
}

/// Each job's tasks read what the last job's wrote, on whichever thread that was. Returns whether a helper took one.
fn run_jobs(crew: &Crew, helpers: &[Thread], jobs: usize) -> bool {
    let (elements, was_helped) = (Elements([Cell::new(0), Cell::new(0)]), AtomicBool::new(false));
    for job in 1..=jobs {
        let task = |task: usize, thread: usize| {
            elements.increment((task + job) % 2);
            was_helped.fetch_or(thread > 0, Relaxed);
        };
        crew.run(2, &task, || helpers, &|| {});
        assert_eq!(elements.0.each_ref().map(Cell::get), [job; 2]);
    }
    was_helped.into_inner()
}

/// Tries every order with so many preemptions. In some of them, `calls` must say that it was helped.
fn explore(helpers: usize, preemptions: usize, calls: fn(&Arc<Crew>, &[Thread]) -> bool) {
    let (mut model, was_helped) = (loom::model::Builder::new(), Arc::new(AtomicBool::new(false)));
    model.preemption_bound = Some(preemptions);
    let seen = was_helped.clone();
    model.check(move || {
        let crew = Arc::new(Crew::new(1 + helpers));
        let start = |index: usize| {
            let crew = crew.clone();
            Thread::spawn(move || crew.help(index, || {}))
        };
        let helpers: Vec<_> = (1..=helpers).map(start).collect();
        seen.fetch_or(calls(&crew, &helpers), Relaxed);
        crew.close(&helpers);
    });
    assert!(was_helped.load(Relaxed));
}

#[test]
fn each_job_sees_the_writes_of_the_one_before() {
    explore(1, 2, |crew, helpers| run_jobs(crew, helpers, 2));
}

#[test]
fn two_helpers_take_each_task_once() {
    explore(2, 1, |crew, helpers| run_jobs(crew, helpers, 1));
}

#[test]
fn two_callers_take_turns_at_the_board() {
    explore(1, 1, |crew, helpers| {
        let (other_crew, other_helpers) = (crew.clone(), helpers.to_vec());
        let other = loom::thread::spawn(move || run_jobs(&other_crew, &other_helpers, 1));
        let _call = crew.enter();
        run_jobs(crew, helpers, 1) | other.join().unwrap()
    });
}
