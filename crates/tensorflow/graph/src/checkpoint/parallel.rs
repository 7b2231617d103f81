//! Reads tensors on several threads. Verifying them is most of the time that a large model takes to load.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;
use std::time::Duration;

use tensorkiln_error::Result;
use tensorkiln_limits::Budget;
use tensorkiln_tensor::Tensor;

/// Less than this does not pay for a thread.
const BYTES_PER_THREAD: usize = 8 << 20;

/// More would only wait for memory, or for the disk.
const MAX_THREADS: usize = 4;

const POLL_INTERVAL: Duration = Duration::from_millis(10);

/// Calls `read` for each position below `count`. The error is that of the first which fails, whatever the threads do.
pub(super) fn read_all(
    count: usize,
    bytes: usize,
    budget: &Budget,
    read: impl Fn(usize, &Budget) -> Result<Tensor> + Sync,
) -> Result<Vec<Tensor>> {
    let threads = match (bytes / BYTES_PER_THREAD).min(count).min(MAX_THREADS) {
        0 | 1 => 1,
        wanted => thread::available_parallelism().map_or(1, |cores| wanted.min(cores.get())),
    };
    let (next, outcomes) = (AtomicUsize::new(0), Vec::from_iter((0..count).map(|_| OnceLock::new())));
    let work = |budget: &Budget| loop {
        let position = next.fetch_add(1, Ordering::Relaxed);
        let Some(outcome) = outcomes.get(position) else { return };
        if outcome.get_or_init(|| read(position, budget)).is_err() {
            next.store(count, Ordering::Relaxed);
        }
    };
    let (shared, caller, finished) = (budget.for_threads(), thread::current(), AtomicUsize::new(0));
    let help = || {
        work(&shared);
        finished.fetch_add(1, Ordering::Relaxed);
        caller.unpark();
    };
    thread::scope(|scope| {
        let helpers: Vec<_> =
            (1..threads).flat_map(|_| thread::Builder::new().spawn_scoped(scope, help)).collect();
        work(budget);
        // Only the caller watches the clock, so it must go on doing so. A helper that has panicked is not counted.
        while finished.load(Ordering::Relaxed) < helpers.len() && !helpers.iter().all(|it| it.is_finished()) {
            _ = budget.check().map_err(|error| shared.end(error));
            thread::park_timeout(POLL_INTERVAL);
        }
    });
    outcomes.into_iter().map_while(OnceLock::into_inner).collect()
}

#[cfg(test)]
mod tests {
    use tensorkiln_error::{ErrorKind, invalid};
    use tensorkiln_limits::Limits;

    use super::*;

    #[test]
    fn tensors_keep_their_order_and_the_first_error_is_reported() {
        let read = |failing_from: usize| {
            read_all(50, usize::MAX, Budget::UNLIMITED, |position, _| match position < failing_from {
                true => Ok(Tensor::scalar(position as i64)),
                false => Err(invalid!("{position}")),
            })
        };
        assert_eq!(read(50).unwrap(), Vec::from_iter((0..50i64).map(Tensor::scalar)));
        assert_eq!(read(17).unwrap_err().message(), "17");
    }

    #[test]
    fn a_timeout_ends_every_thread() {
        let limits = Limits { timeout: Some(Duration::from_millis(20)), ..Limits::default() };
        let endless = |_, budget: &Budget| loop {
            budget.poll()?;
        };
        let error = read_all(8, usize::MAX, &Budget::default().within(&limits), endless).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Timeout);
    }
}
