//! Bounds on the time and the memory of a call.
//!
//! They belong to the thread, so whatever allocates or loops obeys them without being handed anything. A breach
//! lasts until the call ends: code that swallows an error cannot hide it, and [`verdict`] tells a cache whether a
//! result is the model's or the limit's.

mod account;
mod memo;

use std::cell::RefCell;
use std::fmt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use account::Account;
pub use account::{Charge, admit, with_room};
pub use memo::Memo;
use tensorkiln_error::{Error, ErrorKind, Result};

/// How often a call asks whether it is interrupted. Python must take the GIL to answer.
const INTERRUPT_INTERVAL: Duration = Duration::from_millis(50);

/// Reading the clock costs as much as a trip of a small loop, so polls that follow each other this closely share
/// a reading, up to [`MAX_STRIDE`] of them.
const QUICK: Duration = Duration::from_micros(100);
const MAX_STRIDE: u32 = 16;

#[derive(Clone, Default)]
pub struct Limits {
    pub timeout: Option<Duration>,
    pub max_memory: Option<usize>,
    pub is_interrupted: Option<Arc<dyn Fn() -> bool + Send + Sync>>,
}

thread_local! {
    /// The outermost first.
    static SCOPES: RefCell<Vec<Scope>> = const { RefCell::new(Vec::new()) };
}

struct Scope {
    watch: Option<Watch>,
    /// Its own, or else that of the scope around it.
    account: Option<Arc<Account>>,
    breach: Option<Error>,
}

/// The limits that need a clock.
struct Watch {
    timeout: Option<Duration>,
    is_interrupted: Option<Arc<dyn Fn() -> bool + Send + Sync>>,
    start: Instant,
    /// Times since the start.
    last_reading: Duration,
    next_question: Duration,
    stride: u32,
    polls_to_skip: u32,
}

impl Limits {
    /// Runs `work` within these limits, and within any that hold already.
    #[inline]
    pub fn apply<T>(&self, work: impl FnOnce() -> T) -> T {
        let is_timed = self.timeout.is_some() || self.is_interrupted.is_some();
        let _entered = (is_timed || self.max_memory.is_some()).then(|| self.enter(is_timed));
        work()
    }

    fn enter(&self, is_timed: bool) -> Entered {
        let watch = is_timed.then(|| Watch {
            timeout: self.timeout,
            is_interrupted: self.is_interrupted.clone(),
            start: Instant::now(),
            last_reading: Duration::ZERO,
            next_question: INTERRUPT_INTERVAL,
            stride: 1,
            polls_to_skip: 0,
        });
        let account = match (self.max_memory, Account::current()) {
            (Some(limit), outer) => Some(Account::new(limit, outer)),
            (None, outer) => outer,
        };
        Entered::new(Scope { watch, account, breach: None })
    }
}

impl fmt::Debug for Limits {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let mut fields = f.debug_struct("Limits");
        fields.field("timeout", &self.timeout).field("max_memory", &self.max_memory).finish_non_exhaustive()
    }
}

struct Entered;

impl Entered {
    fn new(scope: Scope) -> Self {
        SCOPES.with_borrow_mut(|scopes| scopes.push(scope));
        Self
    }
}

impl Drop for Entered {
    fn drop(&mut self) {
        SCOPES.with_borrow_mut(Vec::pop);
    }
}

/// This thread's limit on memory, for the threads that it starts. Their time is for it to watch.
pub struct SharedMemory(Option<Arc<Account>>);

impl SharedMemory {
    pub fn of_this_thread() -> Self {
        Self(Account::current())
    }

    pub fn apply<T>(&self, work: impl FnOnce() -> T) -> T {
        let _entered = Entered::new(Scope { watch: None, account: self.0.clone(), breach: None });
        work()
    }
}

/// Runs `work` with no limit on memory, for an allocation that has been charged in another way.
pub fn uncounted<T>(work: impl FnOnce() -> T) -> T {
    SharedMemory(None).apply(work)
}

/// Fails if the call should end. Cheap enough for every trip of a loop.
#[inline]
pub fn poll() -> Result<()> {
    let is_quiet = |scope: &mut Scope| {
        let may_skip = |watch: &mut Watch| {
            watch.polls_to_skip.checked_sub(1).map(|left| watch.polls_to_skip = left).is_some()
        };
        scope.breach.is_none() && scope.watch.as_mut().is_none_or(may_skip)
    };
    if SCOPES.with_borrow_mut(|scopes| scopes.iter_mut().all(is_quiet)) { Ok(()) } else { check() }
}

/// As [`poll`], but it always reads the clock. For waits, which ask seldom.
#[cold]
pub fn check() -> Result<()> {
    for level in 0..SCOPES.with_borrow(Vec::len) {
        // The question is asked with nothing borrowed, since it runs the caller's code.
        let question = SCOPES.with_borrow_mut(|scopes| scopes[level].read_clock());
        if question.is_some_and(|is_interrupted| is_interrupted()) {
            let error = Error::new(ErrorKind::Interrupted, "the call was interrupted");
            SCOPES.with_borrow_mut(|scopes| scopes[level].breach = Some(error));
        }
    }
    verdict()
}

/// Fails if a limit has been breached. What was computed since must not be kept for later calls.
pub fn verdict() -> Result<()> {
    SCOPES.with_borrow(|scopes| scopes.iter().find_map(|scope| scope.breach.clone())).map_or(Ok(()), Err)
}

impl Scope {
    /// Notes a timeout, and gives the interrupt's question if that is due.
    fn read_clock(&mut self) -> Option<Arc<dyn Fn() -> bool + Send + Sync>> {
        let watch = self.watch.as_mut().filter(|_| self.breach.is_none())?;
        let now = watch.start.elapsed();
        let is_quick = now.saturating_sub(watch.last_reading) < QUICK;
        watch.stride = if is_quick { MAX_STRIDE.min(4 * watch.stride) } else { 1 };
        (watch.last_reading, watch.polls_to_skip) = (now, watch.stride - 1);
        if let Some(timeout) = watch.timeout.filter(|&timeout| now >= timeout) {
            let message = format!("the call took longer than its timeout of {timeout:?}");
            self.breach = Some(Error::new(ErrorKind::Timeout, message));
            return None;
        }
        if now < watch.next_question {
            return None;
        }
        watch.next_question = now + INTERRUPT_INTERVAL;
        watch.is_interrupted.clone()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{DType, Shape, Tensor};

    fn memory(bytes: usize) -> Limits {
        Limits { max_memory: Some(bytes), ..Limits::default() }
    }

    fn bytes(count: usize) -> Result<Tensor> {
        Tensor::zeros(Shape::new(DType::U8, &[count])?)
    }

    #[test]
    fn freed_memory_counts_no_longer() {
        memory(1000).apply(|| {
            (0..10).for_each(|_| drop(bytes(600).unwrap()));
            let _held = bytes(600).unwrap();
            assert_eq!(bytes(600).unwrap_err().kind(), ErrorKind::ResourceExhausted);
        });
    }

    #[test]
    fn a_breach_lasts_as_long_as_its_call() {
        memory(1000).apply(|| {
            let _adopted = Tensor::vector(vec![0u8; 2000]);
            assert_eq!(poll().unwrap_err().kind(), ErrorKind::ResourceExhausted);
        });
        poll().unwrap();
    }

    #[test]
    fn inner_limits_do_not_lift_outer_ones() {
        assert!(memory(1000).apply(|| memory(1 << 20).apply(|| bytes(2000))).is_err());
        let expired = Limits { timeout: Some(Duration::ZERO), ..Limits::default() };
        assert_eq!(expired.apply(|| memory(1000).apply(poll)).unwrap_err().kind(), ErrorKind::Timeout);
    }

    #[test]
    fn a_memo_forgets_what_a_limit_caused() {
        let memo = Memo::default();
        assert!(memory(1000).apply(|| memo.get_or_make(|| bytes(2000)).is_err()));
        assert_eq!(memo.get_or_make(|| bytes(2000)).unwrap().len(), 2000);
    }
}
