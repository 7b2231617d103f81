//! A bound on the memory of all requests in flight, from their first byte to the last of their answers.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use crate::memory::Budget;
use crate::status::{Result, Status, status};

pub struct Backlog {
    bytes: AtomicUsize,
    limit: usize,
    /// One share may be over the limit while there is no other, but never over this.
    largest_share: usize,
}

/// The bytes that one request, batch or answer holds. They count until it is dropped.
pub struct Share {
    backlog: Arc<Backlog>,
    bytes: AtomicUsize,
}

impl Backlog {
    pub fn new(budget: &Budget) -> Arc<Self> {
        let (limit, largest_share) = (budget.in_flight, budget.in_flight.max(budget.one_call));
        Arc::new(Self { bytes: AtomicUsize::new(0), limit, largest_share })
    }

    pub fn share(self: &Arc<Self>) -> Share {
        Share { backlog: self.clone(), bytes: AtomicUsize::new(0) }
    }

    fn full(&self) -> Status {
        let limit = self.limit;
        status!(
            Unavailable,
            "the requests in flight have more than {limit} bytes together (--max_in_flight_bytes)"
        )
    }
}

impl Share {
    pub fn bytes(&self) -> usize {
        self.bytes.load(Relaxed)
    }

    /// Asks for room before it is used.
    pub fn grow(&self, bytes: usize) -> Result<()> {
        let own = self.bytes();
        self.check_size("the unpacked request", own.saturating_add(bytes))?;
        let grown = |total: usize| {
            total.checked_add(bytes).filter(|&grown| grown <= self.backlog.limit || total == own)
        };
        self.backlog.bytes.try_update(Relaxed, Relaxed, grown).map_err(|_| self.backlog.full())?;
        self.bytes.fetch_add(bytes, Relaxed);
        Ok(())
    }

    pub fn grow_to(&self, bytes: usize) -> Result<()> {
        bytes.checked_sub(self.bytes()).filter(|&more| more > 0).map_or(Ok(()), |more| self.grow(more))
    }

    /// Does `work`, which needs this many more bytes while it lasts.
    pub fn lend<T>(&self, bytes: usize, work: impl FnOnce() -> Result<T>) -> Result<T> {
        let before = self.bytes();
        self.grow(bytes)?;
        let outcome = work();
        self.set(before);
        outcome
    }

    /// Counts these bytes whether there is room or not. An answer is never thrown away for want of room, since its
    /// call may have changed the model. Instead, no call starts while there is none: see [`Self::check_room`].
    pub fn set(&self, bytes: usize) {
        let before = self.bytes.swap(bytes, Relaxed);
        self.backlog.bytes.fetch_add(bytes.wrapping_sub(before), Relaxed);
    }

    /// Fails if the others are over the limit.
    pub fn check_room(&self) -> Result<()> {
        let others = self.backlog.bytes.load(Relaxed).saturating_sub(self.bytes());
        if others > self.backlog.limit { Err(self.backlog.full()) } else { Ok(()) }
    }

    /// Fails if `what` would be too large even for an idle server.
    pub fn check_size(&self, what: &str, bytes: usize) -> Result<()> {
        match self.backlog.largest_share {
            largest if bytes <= largest => Ok(()),
            largest => Err(status!(
                ResourceExhausted,
                "{what} needs about {bytes} bytes of memory, but the limit is {largest} (--max_in_flight_bytes)"
            )),
        }
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        self.backlog.bytes.fetch_sub(*self.bytes.get_mut(), Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::status::Code;

    fn backlog() -> Arc<Backlog> {
        Backlog::new(&Budget { in_flight: 100, one_call: 1000, all_calls: None })
    }

    #[test]
    fn only_a_lone_request_may_pass_the_limit() {
        let backlog = backlog();
        let (first, second) = (backlog.share(), backlog.share());
        first.grow(60).unwrap();
        assert_eq!(second.grow(41).unwrap_err().code, Code::Unavailable);
        first.lend(900, || Ok(second.grow(1).unwrap_err())).unwrap();
        assert_eq!(first.grow_to(1001).unwrap_err().code, Code::ResourceExhausted);
        second.grow(40).unwrap();
        assert_eq!(first.grow(1).unwrap_err().code, Code::Unavailable);
    }

    #[test]
    fn answers_over_the_limit_keep_calls_from_starting() {
        let backlog = backlog();
        let (answer, waiting) = (backlog.share(), backlog.share());
        waiting.grow(10).unwrap();
        answer.set(500);
        assert!(waiting.check_room().is_err());
        answer.set(100);
        waiting.check_room().unwrap();
    }
}
