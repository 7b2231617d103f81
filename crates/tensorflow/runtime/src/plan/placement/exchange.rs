use std::thread;
use std::time::Duration;

use parking_lot::{Condvar, Mutex, MutexGuard};
use rustc_hash::FxHashMap;
use tensorkiln_error::{Error, ErrorKind, Result, internal};
use tensorkiln_limits::Budget;

use super::Edge;
use crate::frame::Cell;

/// How often the calling thread, while it waits, asks whether the call should end.
const POLL_INTERVAL: Duration = Duration::from_millis(20);

/// Where the partitions of one run meet.
pub(super) struct Exchange {
    /// The partitions share it. It ends when one of them fails.
    pub budget: Budget,
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    sent: FxHashMap<Edge, Option<Cell>>,
    finished: usize,
    /// The first, which is the cause of any others.
    error: Option<Error>,
}

/// Counts a partition as finished when it is dropped, even by a panic.
pub(super) struct Running<'a>(&'a Exchange);

impl Drop for Running<'_> {
    fn drop(&mut self) {
        if thread::panicking() {
            self.0.fail(internal!("a partition panicked"));
        }
        self.0.state.lock().finished += 1;
        self.0.changed.notify_all();
    }
}

impl Exchange {
    pub fn new(budget: Budget) -> Self {
        Self { budget, state: Mutex::default(), changed: Condvar::new() }
    }

    pub fn running(&self) -> Running<'_> {
        Running(self)
    }

    pub fn send(&self, edge: Edge, cell: Option<Cell>) {
        self.state.lock().sent.insert(edge, cell);
        self.changed.notify_all();
    }

    pub fn receive(&self, edge: Edge) -> Result<Option<Cell>> {
        let mut state = self.state.lock();
        loop {
            self.budget.check()?;
            match state.sent.remove(&edge) {
                Some(cell) => return Ok(cell),
                None => self.changed.wait(&mut state),
            }
        }
    }

    pub fn fail(&self, error: Error) {
        // With the lock, so that nobody who is about to wait misses the news.
        let mut state = self.state.lock();
        state.error.get_or_insert(error);
        // The others must not take the error for a fault of their own steps, which their caches would keep.
        self.budget.end(Error::new(ErrorKind::Interrupted, "another device has failed"));
        self.changed.notify_all();
    }

    pub fn outcome(&self) -> Result<()> {
        self.state.lock().error.clone().map_or(Ok(()), Err)
    }

    /// Waits for all the partitions or for a failure, and passes on the caller's wish to stop.
    pub fn supervise(&self, parts: usize, caller: &Budget) {
        let mut state = self.state.lock();
        while state.finished < parts && !self.budget.has_ended() {
            self.changed.wait_for(&mut state, POLL_INTERVAL);
            MutexGuard::unlocked(&mut state, || caller.check().unwrap_or_else(|error| self.fail(error)));
        }
    }
}
