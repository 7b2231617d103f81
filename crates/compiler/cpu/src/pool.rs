//! A fork-join pool for jobs of a few microseconds.
//!
//! Each thread starts on its own share of the tasks, so that successive kernels find their rows in the same
//! core's cache, and then helps with the others'. The caller works too, and waits only for threads that have
//! joined: one that is asleep, descheduled or lost in a `fork` delays nobody.

mod balance;
mod crew;

use std::sync::{Arc, OnceLock};
use std::thread::{self, Thread};

use self::balance::Balance;
pub(crate) use self::crew::Padded;
use self::crew::{Crew, Task};
use crate::float_mode::FlushToZero;
use crate::weak_cache::WeakCache;

const MAX_THREADS: usize = 1024;

/// What [`crew`] is built on.
mod threading {
    pub use std::cell::Cell;
    pub use std::hint::spin_loop;
    pub use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
    pub use std::thread;
    use std::time::Duration;

    pub use tensorkiln_codegen::part;

    /// How long an idle thread spins before it sleeps, and how often between two looks at the clock.
    pub const SPIN: Duration = Duration::from_micros(500);
    pub const SPINS_PER_CLOCK: usize = 256;
}

pub(crate) struct Pool {
    pub balance: Balance,
    crew: Arc<Crew>,
    /// Started by the first job that needs them.
    helpers: OnceLock<Vec<Thread>>,
}

impl Pool {
    /// Models with the same number of threads share one pool, so that together they do not oversubscribe.
    pub fn shared(threads: usize) -> Arc<Self> {
        static POOLS: WeakCache<usize, Pool> = WeakCache::new();
        let new = |&threads: &usize| Ok(Self::new(threads));
        POOLS.get_or_make(threads.clamp(1, MAX_THREADS), new).expect("making a pool does not fail")
    }

    fn new(threads: usize) -> Self {
        Self { balance: Balance::new(threads), crew: Arc::new(Crew::new(threads)), helpers: OnceLock::new() }
    }

    pub fn threads(&self) -> usize {
        self.crew.threads()
    }

    /// Counts a call as under way until the result is dropped.
    pub fn enter(&self) -> impl Drop {
        self.crew.enter()
    }

    /// Runs every task, and returns when all are done. While another caller has the pool, they run on this thread.
    #[inline]
    pub fn run(&self, tasks: usize, task: &Task) {
        self.run_watching(tasks, task, &|| {});
    }

    /// As [`Self::run`]. If this thread has to wait long for the others, it calls `watch` meanwhile.
    pub fn run_watching(&self, tasks: usize, task: &Task, watch: &dyn Fn()) {
        self.crew.run(tasks, task, || self.helpers.get_or_init(|| self.start_helpers()), watch);
    }

    /// A thread that cannot be started only leaves its share to the others.
    fn start_helpers(&self) -> Vec<Thread> {
        let start = |index: usize| {
            let crew = self.crew.clone();
            let help = move || {
                let _mode = FlushToZero::enable();
                crew.help(index, tensorkiln_jit::see_new_code);
            };
            thread::Builder::new().name(format!("tensorkiln-{index}")).spawn(help).ok()
        };
        (1..self.threads()).filter_map(start).map(|helper| helper.thread().clone()).collect()
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        self.helpers.get().inspect(|helpers| self.crew.close(helpers));
    }
}

#[cfg(test)]
mod tests {
    use std::panic::{self, AssertUnwindSafe};
    use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
    use std::time::Duration;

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
