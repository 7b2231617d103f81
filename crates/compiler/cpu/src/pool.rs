//! A fork-join pool for jobs of a few microseconds.
//!
//! Each thread starts on its own share of the tasks, so that successive kernels find their rows in the same
//! core's cache, and then helps with the others'. The caller works too, and waits only for threads that have
//! joined: one that is asleep, descheduled or lost in a `fork` delays nobody.
#![allow(unsafe_code)]

mod balance;

use std::cell::UnsafeCell;

use std::panic::{self, AssertUnwindSafe};
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::sync::{Arc, OnceLock};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use tensorkiln_codegen::part;

use self::balance::Balance;
use crate::float_mode::FlushToZero;
use crate::weak_cache::WeakCache;

/// How long an idle thread spins before it sleeps.
const SPIN: Duration = Duration::from_micros(500);
const MAX_THREADS: usize = 1024;

/// The state word holds the number of threads at work, this flag, and the job's number above it.
const OPEN: u64 = 1 << 16;
const WORKING: u64 = OPEN - 1;
const NEXT_JOB: u64 = OPEN << 1;

/// Called with a task's number and that of the thread, which is below [`Pool::threads`].
type Task<'a> = dyn Fn(usize, usize) + Sync + 'a;

pub(crate) struct Pool {
    pub balance: Balance,
    shared: Arc<Shared>,
    /// Started by the first job that needs them.
    helpers: OnceLock<Vec<Thread>>,
    is_taken: Padded<AtomicBool>,
}

/// Keeps a value that is often written out of its neighbours' cache lines.
#[derive(Default)]
#[repr(align(128))]
pub(crate) struct Padded<T>(pub T);

struct Shared {
    board: Padded<Board>,
    /// The next task of each thread's share.
    cursors: Box<[Padded<AtomicUsize>]>,
    /// The calls under way. Each has a thread of its own, so one helper fewer is needed.
    callers: Padded<AtomicUsize>,
    sleepers: AtomicUsize,
    has_panicked: AtomicBool,
    is_closing: AtomicBool,
}

/// One cache line tells a thread all about a new job.
struct Board {
    state: AtomicU64,
    job: UnsafeCell<(*const Task<'static>, usize)>,
}

// SAFETY: the job is written only by the pool's taker while no thread is at work, and its task is `Sync`.
unsafe impl Sync for Board {}
// SAFETY: as above.
unsafe impl Send for Board {}

impl Pool {
    /// Models with the same number of threads share one pool, so that together they do not oversubscribe.
    pub fn shared(threads: usize) -> Arc<Self> {
        static POOLS: WeakCache<usize, Pool> = WeakCache::new();
        let new = |&threads: &usize| Ok(Self::new(threads));
        POOLS.get_or_make(threads.clamp(1, MAX_THREADS), new).expect("making a pool does not fail")
    }

    fn new(threads: usize) -> Self {
        let idle: &Task = &|_, _| {};
        let shared = Shared {
            board: Padded(Board { state: AtomicU64::new(0), job: UnsafeCell::new((idle, 0)) }),
            cursors: (0..threads).map(|_| Padded::default()).collect(),
            callers: Padded::default(),
            sleepers: AtomicUsize::new(0),
            has_panicked: AtomicBool::new(false),
            is_closing: AtomicBool::new(false),
        };
        Self {
            balance: Balance::new(threads),
            shared: Arc::new(shared),
            helpers: OnceLock::new(),
            is_taken: Padded::default(),
        }
    }

    pub fn threads(&self) -> usize {
        self.shared.cursors.len()
    }

    /// Counts a call as under way until the result is dropped.
    pub fn enter(&self) -> impl Drop {
        struct Caller<'a>(&'a AtomicUsize);

        impl Drop for Caller<'_> {
            fn drop(&mut self) {
                self.0.fetch_sub(1, Relaxed);
            }
        }

        self.shared.callers.0.fetch_add(1, Relaxed);
        Caller(&self.shared.callers.0)
    }

    /// Runs every task, and returns when all are done. While another caller has the pool, they run on this thread.
    #[inline]
    pub fn run(&self, tasks: usize, task: &Task) {
        self.run_watching(tasks, task, &|| {});
    }

    /// As [`Self::run`]. If this thread has to wait long for the others, it calls `watch` meanwhile.
    pub fn run_watching(&self, tasks: usize, task: &Task, watch: &dyn Fn()) {
        if tasks <= 1 || self.shared.spare_cores() == 0 || self.is_taken.0.swap(true, Acquire) {
            return (0..tasks).for_each(|index| task(index, 0));
        }
        let helpers = self.helpers.get_or_init(|| self.start_helpers());
        let (shared, board) = (&*self.shared, &self.shared.board.0);
        for (thread, cursor) in shared.cursors.iter().enumerate() {
            cursor.0.store(part(tasks, self.threads(), thread).start, Relaxed);
        }
        // SAFETY: this caller has the pool and the last job is closed, so nobody reads the board. The task's
        // lifetime may be erased because this function returns only when every thread has left the job.
        unsafe { *board.job.get() = (std::mem::transmute::<&Task, *const Task<'static>>(task), tasks) };
        board.state.fetch_add(NEXT_JOB | OPEN, SeqCst);
        if shared.sleepers.load(SeqCst) > 0 {
            helpers.iter().take(shared.spare_cores()).for_each(Thread::unpark);
        }
        shared.work(task, tasks, 0);
        board.state.fetch_and(!OPEN, AcqRel);
        for spins in 0u32.. {
            match board.state.load(Acquire) & WORKING {
                0 => break,
                _ if spins < 1 << 12 => std::hint::spin_loop(),
                _ => {
                    // The helpers still borrow the task, so nothing may unwind from here.
                    shared
                        .has_panicked
                        .fetch_or(panic::catch_unwind(AssertUnwindSafe(watch)).is_err(), Relaxed);
                    thread::yield_now();
                }
            }
        }
        let has_panicked = shared.has_panicked.load(Relaxed) && shared.has_panicked.swap(false, Relaxed);
        self.is_taken.0.store(false, Release);
        assert!(!has_panicked, "a kernel panicked");
    }

    /// A thread that cannot be started only leaves its share to the others.
    fn start_helpers(&self) -> Vec<Thread> {
        let start = |index: usize| {
            let shared = self.shared.clone();
            thread::Builder::new().name(format!("tensorkiln-{index}")).spawn(move || shared.help(index)).ok()
        };
        (1..self.threads()).filter_map(start).map(|helper| helper.thread().clone()).collect()
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        self.shared.is_closing.store(true, SeqCst);
        self.helpers.get().into_iter().flatten().for_each(Thread::unpark);
    }
}

impl Shared {
    /// Helpers with a higher number than this sleep.
    fn spare_cores(&self) -> usize {
        self.cursors.len().saturating_sub(self.callers.0.load(Relaxed).max(1))
    }

    fn help(&self, thread: usize) {
        let _mode = FlushToZero::enable();
        let mut last_job = 0;
        while let Some(state) = self.await_job(thread, last_job) {
            let board = &self.board.0;
            if board.state.compare_exchange(state, state + 1, Acquire, Relaxed).is_ok() {
                last_job = state / NEXT_JOB;
                // SAFETY: the job was open when this thread joined, so it stays posted and alive until it leaves.
                let (task, tasks) = unsafe { (&*(*board.job.get()).0, (*board.job.get()).1) };
                self.work(task, tasks, thread);
                board.state.fetch_sub(1, Release);
            }
        }
    }

    /// The state word, once a new job is open; nothing if the pool is closing.
    fn await_job(&self, thread: usize, last_job: u64) -> Option<u64> {
        let posted = || {
            Some(self.board.0.state.load(SeqCst))
                .filter(|state| state & OPEN != 0 && state / NEXT_JOB != last_job)
                .filter(|_| thread <= self.spare_cores())
        };
        let mut since = None;
        while !self.is_closing.load(SeqCst) {
            for _ in 0..256 {
                if let Some(state) = posted() {
                    return Some(state);
                }
                std::hint::spin_loop();
            }
            if thread > self.spare_cores() || since.get_or_insert_with(Instant::now).elapsed() > SPIN {
                self.sleepers.fetch_add(1, SeqCst);
                if posted().is_none() {
                    thread::park();
                }
                self.sleepers.fetch_sub(1, SeqCst);
                since = None;
            }
        }
        None
    }

    fn work(&self, task: &Task, tasks: usize, thread: usize) {
        let threads = self.cursors.len();
        let all_shares = || {
            for owner in (thread..threads).chain(0..thread) {
                let (cursor, end) = (&self.cursors[owner].0, part(tasks, threads, owner).end);
                while cursor.load(Relaxed) < end
                    && let index = cursor.fetch_add(1, Relaxed)
                    && index < end
                {
                    task(index, thread);
                }
            }
        };
        if panic::catch_unwind(AssertUnwindSafe(all_shares)).is_err() {
            self.has_panicked.store(true, Relaxed);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn concurrent_callers_each_get_every_task_run_once() {
        let pool = Pool::new(3);
        let call = || {
            for tasks in 0..200 {
                let runs: Vec<_> = (0..tasks).map(|_| AtomicUsize::new(0)).collect();
                pool.run(tasks, &|task, _| _ = runs[task].fetch_add(1, Relaxed));
                assert!(runs.iter().all(|count| count.load(Relaxed) == 1));
            }
        };
        thread::scope(|scope| _ = [scope.spawn(call), scope.spawn(call)]);
    }

    #[test]
    fn helpers_make_way_for_other_calls() {
        let pool = Pool::new(4);
        let _calls = [pool.enter(), pool.enter(), pool.enter()];
        let highest = AtomicUsize::new(0);
        pool.run(64, &|_, thread| {
            highest.fetch_max(thread, Relaxed);
            thread::sleep(Duration::from_micros(200));
        });
        assert!(highest.into_inner() <= 1);
    }

    #[test]
    fn a_panic_reaches_the_caller_and_leaves_the_pool_usable() {
        let pool = Pool::new(2);
        let outcome = panic::catch_unwind(AssertUnwindSafe(|| pool.run(8, &|task, _| assert_ne!(task, 5))));
        assert!(outcome.is_err());
        let runs = AtomicUsize::new(0);
        pool.run(8, &|_, _| _ = runs.fetch_add(1, Relaxed));
        assert_eq!(runs.into_inner(), 8);
    }
}
