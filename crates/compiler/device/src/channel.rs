//! Bounded queues of tensors, by name.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex, MutexGuard};
use rustc_hash::FxHashMap;
use tensorkiln_error::{Error, ErrorKind, Result};
use tensorkiln_hlo::{ChannelName, Connection, Context};
use tensorkiln_tensor::Tensor;

/// How many values may wait in a channel.
const CAPACITY: usize = 16;

/// How often one who waits asks whether its call should end.
const POLL_INTERVAL: Duration = Duration::from_millis(20);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Side {
    Send,
    Receive,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ChannelEnd {
    pub name: ChannelName,
    pub side: Side,
}

/// The channels of one model. The first use of a name makes its channel.
pub struct Channels {
    by_name: Mutex<FxHashMap<ChannelName, Arc<Channel>>>,
    timeout: Duration,
}

#[derive(Default)]
struct Channel {
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    values: VecDeque<Tensor>,
    /// By [`Side`].
    failures: [Failures; 2],
}

/// A failure reaches all who are waiting on the other side, or else the next who would have to wait.
#[derive(Default)]
struct Failures {
    count: u64,
    last: Option<Error>,
    is_news: bool,
}

impl Channels {
    /// No wait lasts longer than `timeout`.
    pub fn new(timeout: Duration) -> Self {
        Self { by_name: Mutex::default(), timeout }
    }

    fn channel(&self, name: &ChannelName) -> Arc<Channel> {
        self.by_name.lock().entry(name.clone()).or_default().clone()
    }

    /// Says that a call with this end begins, so that an earlier failure there is forgotten.
    pub fn attach(&self, end: &ChannelEnd) {
        self.channel(&end.name).state.lock().failures[end.side as usize].is_news = false;
    }

    /// Says that a call with this end has failed, and wakes the other side.
    pub fn fail(&self, end: &ChannelEnd, error: &Error) {
        let channel = self.channel(&end.name);
        let failures = &mut channel.state.lock().failures[end.side as usize];
        *failures = Failures { count: failures.count + 1, last: Some(error.clone()), is_news: true };
        channel.changed.notify_all();
    }

    /// Waits until `side` can go ahead.
    fn turn<'a>(
        &self,
        channel: &'a Channel,
        name: &ChannelName,
        side: Side,
        context: &Context,
    ) -> Result<MutexGuard<'a, State>> {
        let (peer, role, blocking_len) = match side {
            Side::Send => (Side::Receive as usize, "receiver", CAPACITY),
            Side::Receive => (Side::Send as usize, "sender", 0),
        };
        let mut state = channel.state.lock();
        state.failures[side as usize].is_news = false;
        let known_failures = state.failures[peer].count - u64::from(state.failures[peer].is_news);
        let mut start = None;
        while state.values.len() == blocking_len {
            if let Failures { count, last: Some(cause), is_news } = &mut state.failures[peer]
                && *count > known_failures
            {
                *is_news = false;
                return Err(cause.clone().context(format_args!("the {role} on channel {name:?} failed")));
            }
            let left = self.timeout.saturating_sub(start.get_or_insert_with(Instant::now).elapsed());
            if left.is_zero() {
                let message = format!("channel {name:?} had no {role} for {:?}", self.timeout);
                return Err(Error::new(ErrorKind::Timeout, message));
            }
            if channel.changed.wait_for(&mut state, left.min(POLL_INTERVAL)).timed_out() {
                MutexGuard::unlocked(&mut state, || context.check())?;
            }
        }
        Ok(state)
    }
}

impl Connection for Channels {
    /// Waits only if the channel is full.
    fn send(&self, name: &ChannelName, value: Tensor, context: &Context) -> Result<()> {
        let (channel, value) = (self.channel(name), value.detached()?);
        let mut state = self.turn(&channel, name, Side::Send, context)?;
        state.values.push_back(value);
        channel.changed.notify_all();
        Ok(())
    }

    /// The oldest value.
    fn recv(&self, name: &ChannelName, context: &Context) -> Result<Tensor> {
        let channel = self.channel(name);
        let mut state = self.turn(&channel, name, Side::Receive, context)?;
        channel.changed.notify_all();
        Ok(state.values.pop_front().expect("it was waited for"))
    }
}
