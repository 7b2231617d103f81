//! The limits that need a clock.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use tensorkiln_error::{Error, ErrorKind, Result};

use crate::{Limits, Supervisor};

/// How often a call asks its supervisor. Python must take the GIL to answer.
const QUESTION_NANOS: u64 = 50_000_000;

/// Reading the clock costs as much as a trip of a small loop, so polls that follow each other this closely share
/// a reading, up to [`MAX_STRIDE`] of them.
const QUICK_NANOS: u64 = 100_000;
const MAX_STRIDE: u32 = 16;

/// Only the calling thread uses it. The fields are atomic so that others may see the budget around it.
pub(crate) struct Watch {
    timeout: Option<Duration>,
    supervisor: Option<Arc<dyn Supervisor>>,
    start: Instant,
    /// In nanoseconds since the start.
    last_reading: AtomicU64,
    next_question: AtomicU64,
    next_rest: AtomicU64,
    stride: AtomicU32,
    polls_to_skip: AtomicU32,
}

impl Watch {
    #[inline]
    pub fn start(Limits { timeout, supervisor, .. }: &Limits) -> Option<Self> {
        (timeout.is_some() || supervisor.is_some()).then(|| Self {
            timeout: *timeout,
            supervisor: supervisor.clone(),
            start: Instant::now(),
            last_reading: 0.into(),
            next_question: QUESTION_NANOS.into(),
            next_rest: QUESTION_NANOS.into(),
            stride: 1.into(),
            polls_to_skip: 0.into(),
        })
    }

    #[inline]
    pub fn may_skip(&self) -> bool {
        let left = self.polls_to_skip.load(Relaxed).checked_sub(1);
        left.map(|left| self.polls_to_skip.store(left, Relaxed)).is_some()
    }

    pub fn read(&self, is_at_rest: bool) -> Result<()> {
        let elapsed = self.start.elapsed();
        let now = elapsed.as_nanos() as u64;
        let is_quick = now.saturating_sub(self.last_reading.load(Relaxed)) < QUICK_NANOS;
        let stride = if is_quick { MAX_STRIDE.min(4 * self.stride.load(Relaxed)) } else { 1 };
        self.last_reading.store(now, Relaxed);
        self.stride.store(stride, Relaxed);
        self.polls_to_skip.store(stride - 1, Relaxed);
        if let Some(timeout) = self.timeout.filter(|&timeout| elapsed >= timeout) {
            let message = format!("the call took longer than its timeout of {timeout:?}");
            return Err(Error::new(ErrorKind::Timeout, message));
        }
        let Some(supervisor) = &self.supervisor else { return Ok(()) };
        let is_due = |next: &AtomicU64| {
            (now >= next.load(Relaxed)).then(|| next.store(now + QUESTION_NANOS, Relaxed)).is_some()
        };
        if is_at_rest && is_due(&self.next_rest) {
            supervisor.rest();
        }
        match is_due(&self.next_question) && supervisor.is_interrupted() {
            true => Err(Error::new(ErrorKind::Interrupted, "the call was interrupted")),
            false => Ok(()),
        }
    }
}
