//! How a caller and the pool's helpers share a job: all the atomics of the pool.
//!
//! It takes what it needs from its parent, so that `loom/` can include this file and try every order of events that a
//! weak memory model allows.
#![allow(unsafe_code)]

use std::panic::{self, AssertUnwindSafe};
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release, SeqCst};
use std::time::Instant;

use super::threading::thread::{self, Thread};
use super::threading::{AtomicBool, AtomicU64, AtomicUsize, Cell, SPIN, SPINS_PER_CLOCK, part, spin_loop};

/// The state word holds the number of threads at work, this flag, and the job's number above it.
const OPEN: u64 = 1 << 16;
const WORKING: u64 = OPEN - 1;
const NEXT_JOB: u64 = OPEN << 1;

/// Called with a task's number and that of the thread, which is below [`Crew::threads`].
pub(crate) type Task<'a> = dyn Fn(usize, usize) + Sync + 'a;

/// Keeps a value that is often written out of its neighbours' cache lines.
#[derive(Default)]
#[repr(align(128))]
pub(crate) struct Padded<T>(pub T);

pub(crate) struct Crew {
    board: Padded<Board>,
    /// The next task of each thread's share.
    cursors: Box<[Padded<AtomicUsize>]>,
    /// The calls under way. Each has a thread of its own, so one helper fewer is needed.
    callers: Padded<AtomicUsize>,
    is_taken: Padded<AtomicBool>,
    sleepers: AtomicUsize,
    has_panicked: AtomicBool,
    is_closing: AtomicBool,
}

/// One cache line tells a thread all about a new job.
struct Board {
    state: AtomicU64,
    job: Cell<(*const Task<'static>, usize)>,
}

// SAFETY: the job is written only by the pool's taker while no thread is at work, and its task is `Sync`.
unsafe impl Sync for Board {}
// SAFETY: as above.
unsafe impl Send for Board {}

impl Crew {
    pub fn new(threads: usize) -> Self {
        let idle: &Task = &|_, _| {};
        Self {
            board: Padded(Board { state: AtomicU64::new(0), job: Cell::new((idle, 0)) }),
            cursors: (0..threads).map(|_| Padded::default()).collect(),
            callers: Padded::default(),
            is_taken: Padded::default(),
            sleepers: AtomicUsize::new(0),
            has_panicked: AtomicBool::new(false),
            is_closing: AtomicBool::new(false),
        }
    }

    pub fn threads(&self) -> usize {
        self.cursors.len()
    }

    /// Counts a call as under way until the result is dropped.
    pub fn enter(&self) -> impl Drop {
        struct Caller<'a>(&'a AtomicUsize);

        impl Drop for Caller<'_> {
            fn drop(&mut self) {
                self.0.fetch_sub(1, Relaxed);
            }
        }

        self.callers.0.fetch_add(1, Relaxed);
        Caller(&self.callers.0)
    }

    /// Runs every task, with the `helpers` that are free. If it has to wait long for them, it calls `watch` meanwhile.
    #[inline]
    pub fn run<'h>(
        &self,
        tasks: usize,
        task: &Task,
        helpers: impl FnOnce() -> &'h [Thread],
        watch: &dyn Fn(),
    ) {
        if tasks <= 1 || self.spare_cores() == 0 || self.is_taken.0.swap(true, Acquire) {
            return (0..tasks).for_each(|index| task(index, 0));
        }
        let helpers = helpers();
        let board = &self.board.0;
        for (thread, cursor) in self.cursors.iter().enumerate() {
            cursor.0.store(part(tasks, self.threads(), thread).start, Relaxed);
        }
        // SAFETY: this caller has the pool and the last job is closed, so nobody reads the board. The task's
        // lifetime may be erased because this function returns only when every thread has left the job.
        board.job.set((unsafe { std::mem::transmute::<&Task, *const Task<'static>>(task) }, tasks));
        board.state.fetch_add(NEXT_JOB | OPEN, SeqCst);
        if self.sleepers.load(SeqCst) > 0 {
            helpers.iter().take(self.spare_cores()).for_each(Thread::unpark);
        }
        self.work(task, tasks, 0);
        board.state.fetch_and(!OPEN, AcqRel);
        for spins in 0u32.. {
            match board.state.load(Acquire) & WORKING {
                0 => break,
                _ if spins < 1 << 12 => spin_loop(),
                _ => {
                    // The helpers still borrow the task, so nothing may unwind from here.
                    self.has_panicked
                        .fetch_or(panic::catch_unwind(AssertUnwindSafe(watch)).is_err(), Relaxed);
                    thread::yield_now();
                }
            }
        }
        let has_panicked = self.has_panicked.load(Relaxed) && self.has_panicked.swap(false, Relaxed);
        self.is_taken.0.store(false, Release);
        assert!(!has_panicked, "a kernel panicked");
    }

    /// Lets the helpers return.
    pub fn close(&self, helpers: &[Thread]) {
        self.is_closing.store(true, SeqCst);
        helpers.iter().for_each(Thread::unpark);
    }

    /// Helpers with a higher number than this sleep.
    fn spare_cores(&self) -> usize {
        self.cursors.len().saturating_sub(self.callers.0.load(Relaxed).max(1))
    }

    /// A helper's life. It calls `on_joining` before its part of each job.
    pub fn help(&self, thread: usize, on_joining: impl Fn()) {
        let mut last_job = 0;
        while let Some(state) = self.await_job(thread, last_job) {
            let board = &self.board.0;
            if board.state.compare_exchange(state, state + 1, Acquire, Relaxed).is_ok() {
                last_job = state / NEXT_JOB;
                let (task, tasks) = board.job.get();
                on_joining();
                // SAFETY: the job was open when this thread joined, so it stays posted and alive until it leaves.
                self.work(unsafe { &*task }, tasks, thread);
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
            for _ in 0..SPINS_PER_CLOCK {
                if let Some(state) = posted() {
                    return Some(state);
                }
                spin_loop();
            }
            if thread > self.spare_cores() || since.get_or_insert_with(Instant::now).elapsed() >= SPIN {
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
