//! A bound on the bytes of all requests in flight, however many connections they come over.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use crate::Flags;
use crate::status::{Result, status};

pub struct Backlog {
    bytes: AtomicUsize,
    limit: usize,
}

/// The bytes that one request has sent. They count until it is dropped.
pub struct Share {
    backlog: Arc<Backlog>,
    bytes: AtomicUsize,
}

impl Backlog {
    pub fn new(flags: &Flags) -> Arc<Self> {
        // The largest request fits by itself, with room for its framing.
        let limit = flags.max_in_flight_bytes.max(flags.max_request_bytes.saturating_mul(2));
        Arc::new(Self { bytes: AtomicUsize::new(0), limit })
    }

    pub fn share(self: &Arc<Self>) -> Share {
        Share { backlog: self.clone(), bytes: AtomicUsize::new(0) }
    }
}

impl Share {
    pub fn grow(&self, bytes: usize) -> Result<()> {
        let Backlog { bytes: total, limit } = &*self.backlog;
        let grown = |total: usize| total.checked_add(bytes).filter(|total| total <= limit);
        if total.try_update(Relaxed, Relaxed, grown).is_err() {
            return Err(status!(
                Unavailable,
                "the requests in flight have more than {limit} bytes together (--max_in_flight_bytes)"
            ));
        }
        self.bytes.fetch_add(bytes, Relaxed);
        Ok(())
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        self.backlog.bytes.fetch_sub(*self.bytes.get_mut(), Relaxed);
    }
}
