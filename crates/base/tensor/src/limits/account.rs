//! Counting the memory that a call has allocated and not yet freed.

use std::iter::successors;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use bytesize::ByteSize;
use tensorkiln_error::{Error, ErrorKind, Result};

use super::SCOPES;

pub(super) struct Account {
    limit: usize,
    used: AtomicUsize,
    outer: Option<Arc<Account>>,
}

impl Account {
    pub fn new(limit: usize, outer: Option<Arc<Self>>) -> Arc<Self> {
        Arc::new(Self { limit, used: AtomicUsize::new(0), outer })
    }

    #[inline]
    pub fn current() -> Option<Arc<Self>> {
        SCOPES.with_borrow(|scopes| scopes.last()?.account.clone())
    }

    fn chain(&self) -> impl Iterator<Item = &Self> {
        successors(Some(self), |account| account.outer.as_deref())
    }

    fn admit(&self, bytes: usize) -> Result<()> {
        let lacks_room = |account: &&Self| account.used.load(Relaxed).saturating_add(bytes) > account.limit;
        let Some(full) = self.chain().find(lacks_room) else { return Ok(()) };
        let [wanted, used, limit] = [bytes, full.used.load(Relaxed), full.limit].map(|n| ByteSize(n as u64));
        let message =
            format!("the call needs {wanted} on top of {used}, but its memory is limited to {limit}");
        let error = Error::new(ErrorKind::ResourceExhausted, message);
        SCOPES.with_borrow_mut(|scopes| scopes.last_mut().map(|scope| scope.breach = Some(error.clone())));
        Err(error)
    }
}

/// Fails if the call has no room for this many more bytes. For memory that no [`Charge`] will follow.
pub fn admit(bytes: usize) -> Result<()> {
    Account::current().map_or(Ok(()), |account| account.admit(bytes))
}

/// An empty vector with room for `len` items, where `len` comes from a model or its inputs.
pub fn with_room<T>(len: usize) -> Result<Vec<T>> {
    admit(len.saturating_mul(size_of::<T>()))?;
    let mut items = Vec::new();
    let refused =
        |_| Error::new(ErrorKind::ResourceExhausted, format!("there is no memory for {len} elements"));
    items.try_reserve_exact(len).map_err(refused)?;
    Ok(items)
}

/// Bytes that count against the call that allocated them, until this is dropped.
#[derive(Default)]
pub struct Charge(Option<(Arc<Account>, usize)>);

impl Charge {
    #[inline]
    pub fn new(bytes: usize) -> Result<Self> {
        Account::current().map_or(Ok(Self(None)), |account| Self::against(account, bytes))
    }

    /// For memory that is allocated already. If it is too much, the call's next poll fails.
    #[inline]
    pub fn in_arrears(bytes: usize) -> Self {
        Self::new(bytes).unwrap_or_default()
    }

    fn against(account: Arc<Account>, bytes: usize) -> Result<Self> {
        account.admit(bytes)?;
        account.chain().for_each(|account| _ = account.used.fetch_add(bytes, Relaxed));
        Ok(Self(Some((account, bytes))))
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
