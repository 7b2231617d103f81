//! Bounds on the time and the memory of a call. Internal to Tensorkiln.
//!
//! [`Limits`] say what a call may take. Its [`Budget`] follows what it has taken, and is passed to whatever may loop
//! or allocate as much as a model asks for.
#![forbid(unsafe_code)]

mod account;
mod memo;
mod watch;

use std::fmt;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use account::Account;
pub use account::Charge;
pub use memo::Memo;
use tensorkiln_error::{Error, ErrorKind, Result};
use watch::Watch;

#[derive(Clone, Default)]
pub struct Limits {
    pub timeout: Option<Duration>,
    pub max_memory: Option<usize>,
    pub supervisor: Option<Arc<dyn Supervisor>>,
}

/// Whoever may end a call, or hold it up. The calling thread asks about 20 times a second.
pub trait Supervisor: Send + Sync {
    fn is_interrupted(&self) -> bool;

    /// Called as often, but only while the call holds no lock, so that it may wait here and keep nobody waiting.
    fn rest(&self) {}
}

impl<F: Fn() -> bool + Send + Sync> Supervisor for F {
    fn is_interrupted(&self) -> bool {
        self()
    }
}

impl Limits {
    fn is_none(&self) -> bool {
        self.timeout.is_none() && self.max_memory.is_none() && self.supervisor.is_none()
    }
}

impl fmt::Debug for Limits {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let mut fields = f.debug_struct("Limits");
        fields.field("timeout", &self.timeout).field("max_memory", &self.max_memory).finish_non_exhaustive()
    }
}

/// What is left of one call's limits. Clones share it.
#[derive(Clone, Default)]
pub struct Budget(Option<Arc<State>>);

#[derive(Default)]
struct State {
    watch: Option<Watch>,
    /// Its own, or else the outer budget's.
    account: Option<Arc<Account>>,
    /// It holds as well.
    outer: Budget,
    /// Why the call must end, once that is known.
    end: OnceLock<Error>,
}

impl Budget {
    /// The budget of work that nothing bounds.
    pub const UNLIMITED: &Self = &Self(None);

    /// Starts the clock on more limits, within this budget.
    #[inline]
    #[must_use]
    pub fn within(self, limits: &Limits) -> Self {
        if limits.is_none() {
            return self;
        }
        let account = match (limits.max_memory, self.account().cloned()) {
            (Some(limit), outer) => Some(Account::new(limit, outer)),
            (None, outer) => outer,
        };
        Self(Some(Arc::new(State {
            watch: Watch::start(limits),
            account,
            outer: self,
            end: OnceLock::new(),
        })))
    }

    /// A budget for threads that the call starts. They share its memory, and go on until [`Self::end`].
    pub fn for_threads(&self) -> Self {
        Self(Some(Arc::new(State { account: self.account().cloned(), ..State::default() })))
    }

    /// Makes every later poll of a budget [for threads](Self::for_threads) fail, with the first such error.
    pub fn end(&self, error: Error) {
        self.0.iter().for_each(|state| _ = state.end.get_or_init(|| error.clone()));
    }

    /// Fails if the call should end. It is for the calling thread, and cheap enough for every trip of a loop.
    #[inline]
    pub fn poll(&self) -> Result<()> {
        if self.may_skip() { Ok(()) } else { self.check() }
    }

    /// As [`Self::poll`], but it always reads the clock. For waits and long kernels, which ask seldom.
    pub fn check(&self) -> Result<()> {
        self.read_clock(false)
    }

    /// As [`Self::check`], for a call that holds no lock, and so may [rest](Supervisor::rest).
    pub fn check_at_rest(&self) -> Result<()> {
        self.read_clock(true)
    }

    /// Whether the calling thread has found that the call must end. Any thread may ask.
    #[inline]
    pub fn has_ended(&self) -> bool {
        self.0.as_ref().is_some_and(|state| state.end.get().is_some())
    }

    /// The error with which the calling thread has found that the call must end, if it has. Any thread may ask.
    #[inline]
    pub fn outcome(&self) -> Result<()> {
        self.0.as_ref().and_then(|state| state.end.get().cloned()).map_or(Ok(()), Err)
    }

    /// Counts a poll, and says whether it can do without the clock.
    #[inline]
    pub fn may_skip(&self) -> bool {
        self.0.as_ref().is_none_or(|state| {
            state.end.get().is_none()
                && state.watch.as_ref().is_none_or(Watch::may_skip)
                && state.outer.may_skip()
        })
    }

    #[cold]
    fn read_clock(&self, is_at_rest: bool) -> Result<()> {
        let Some(State { watch, outer, end, .. }) = self.0.as_deref() else { return Ok(()) };
        self.outcome()?;
        let own = || watch.as_ref().map_or(Ok(()), |watch| watch.read(is_at_rest));
        outer.read_clock(is_at_rest).and_then(|()| own()).map_err(|error| end.get_or_init(|| error).clone())
    }

    #[inline]
    fn account(&self) -> Option<&Arc<Account>> {
        self.0.as_ref()?.account.as_ref()
    }

    #[inline]
    pub fn limits_memory(&self) -> bool {
        self.account().is_some()
    }

    /// Fails if the call has no room for this many more bytes. For memory that is freed soon, or charged later.
    #[inline]
    pub fn admit(&self, bytes: usize) -> Result<()> {
        self.account().map_or(Ok(()), |account| account.admit(bytes))
    }

    /// Counts bytes against the call until the result is dropped.
    #[inline]
    pub fn charge(&self, bytes: usize) -> Result<Charge> {
        self.account().map_or(Ok(Charge::default()), |account| account.charge(bytes))
    }

    /// An empty vector with room for `len` items, where `len` comes from a model or its inputs.
    pub fn with_room<T>(&self, len: usize) -> Result<Vec<T>> {
        self.admit(len.saturating_mul(size_of::<T>()))?;
        let mut items = Vec::new();
        let refused =
            |_| Error::new(ErrorKind::ResourceExhausted, format!("there is no memory for {len} elements"));
        items.try_reserve_exact(len).map_err(refused)?;
        Ok(items)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn memory(bytes: usize) -> Limits {
        Limits { max_memory: Some(bytes), ..Limits::default() }
    }

    #[test]
    fn freed_memory_counts_no_longer() {
        let budget = Budget::default().within(&memory(1000));
        (0..10).for_each(|_| drop(budget.charge(600).unwrap()));
        let _held = budget.charge(600).unwrap();
        assert_eq!(budget.for_threads().admit(600).unwrap_err().kind(), ErrorKind::ResourceExhausted);
    }

    #[test]
    fn inner_limits_do_not_lift_outer_ones() {
        assert!(Budget::default().within(&memory(1000)).within(&memory(1 << 20)).charge(2000).is_err());
        let expired = Limits { timeout: Some(Duration::ZERO), ..Limits::default() };
        let inner = Budget::default().within(&expired).within(&memory(1000));
        assert!(!inner.has_ended());
        assert_eq!(inner.poll().unwrap_err().kind(), ErrorKind::Timeout);
        assert!(inner.has_ended());
    }

    #[test]
    fn a_memo_forgets_what_a_limit_caused() {
        let memo = Memo::default();
        assert!(memo.get_or_make(|| Budget::default().within(&memory(1000)).with_room::<u8>(2000)).is_err());
        assert!(memo.get_or_make(|| Budget::UNLIMITED.with_room(2000)).unwrap().capacity() >= 2000);
    }
}
