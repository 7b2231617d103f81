//! Counting the memory that a call has allocated and not yet freed.

use std::iter::successors;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use bytesize::ByteSize;
use tensorkiln_error::{Error, ErrorKind, Result};

pub(crate) struct Account {
    limit: usize,
    used: AtomicUsize,
    outer: Option<Arc<Account>>,
}

impl Account {
    pub fn new(limit: usize, outer: Option<Arc<Self>>) -> Arc<Self> {
        Arc::new(Self { limit, used: AtomicUsize::new(0), outer })
    }

    fn chain(&self) -> impl Iterator<Item = &Self> {
        successors(Some(self), |account| account.outer.as_deref())
    }

    pub fn admit(&self, bytes: usize) -> Result<()> {
        let lacks_room = |account: &&Self| account.used.load(Relaxed).saturating_add(bytes) > account.limit;
        let Some(full) = self.chain().find(lacks_room) else { return Ok(()) };
        let [wanted, used, limit] = [bytes, full.used.load(Relaxed), full.limit].map(|n| ByteSize(n as u64));
        let message =
            format!("the call needs {wanted} on top of {used}, but its memory is limited to {limit}");
        Err(Error::new(ErrorKind::ResourceExhausted, message))
    }

    pub fn charge(self: &Arc<Self>, bytes: usize) -> Result<Charge> {
        self.admit(bytes)?;
        self.chain().for_each(|account| _ = account.used.fetch_add(bytes, Relaxed));
        Ok(Charge(Some((self.clone(), bytes))))
    }
}

/// Bytes that count against the call that allocated them, until this is dropped.
#[derive(Default)]
pub struct Charge(Option<(Arc<Account>, usize)>);

impl Charge {
    pub fn is_none(&self) -> bool {
        self.0.is_none()
    }
}

impl Drop for Charge {
    #[inline]
    fn drop(&mut self) {
        if let Some((account, bytes)) = &self.0 {
            account.chain().for_each(|account| _ = account.used.fetch_sub(*bytes, Relaxed));
        }
    }
}
