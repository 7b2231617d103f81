use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::Duration;

use parking_lot::{Condvar, Mutex, MutexGuard};
use rustc_hash::FxHashMap;
use tensorkiln_error::{Error, Result, internal};

use super::Edge;
use crate::frame::Cell;

/// How often the calling thread, while it waits, asks whether the call should end.
const POLL_INTERVAL: Duration = Duration::from_millis(20);

/// Where the partitions of one run meet.
#[derive(Default)]
pub(super) struct Exchange {
    state: Mutex<State>,
    changed: Condvar,
    has_failed: AtomicBool,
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
            state.error.clone().map_or(Ok(()), Err)?;
            match state.sent.remove(&edge) {
                Some(cell) => return Ok(cell),
                None => self.changed.wait(&mut state),
            }
        }
    }

    pub fn fail(&self, error: Error) {
        self.state.lock().error.get_or_insert(error);
        self.has_failed.store(true, Ordering::Release);
        self.changed.notify_all();
    }

    pub fn poll(&self) -> Result<()> {
        let error = self.has_failed.load(Ordering::Acquire).then(|| self.state.lock().error.clone());
        error.flatten().map_or(Ok(()), Err)
    }

    /// Waits for all the partitions or for a failure, and passes on the caller's wish to stop.
    pub fn supervise(&self, parts: usize, poll: &dyn Fn() -> Result<()>) {
        let mut state = self.state.lock();
        while state.finished < parts && state.error.is_none() {
            self.changed.wait_for(&mut state, POLL_INTERVAL);
            MutexGuard::unlocked(&mut state, || poll().unwrap_or_else(|error| self.fail(error)));
        }
    }
}
