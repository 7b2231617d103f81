//! What one call carries to whatever compiles or runs for it.

use tensorkiln_error::{Result, invalid};
use tensorkiln_limits::Budget;
use tensorkiln_tensor::{Shape, Tensor};

use crate::report::{Dump, Observer};
use crate::{ChannelName, Computation};

#[derive(Clone, Copy)]
pub struct Context<'a> {
    /// The call's deadline, its interrupt and its memory.
    pub budget: &'a Budget,
    /// Absent if the call talks to nobody.
    pub connection: Option<&'a dyn Connection>,
    pub observer: Option<&'a dyn Observer>,
    /// The number by which the observer knows the program that is being compiled.
    pub program: Option<usize>,
    /// Whether other calls may be waiting for a lock that this one holds.
    pub holds_lock: bool,
}

/// The way to a model's channels.
pub trait Connection: Sync {
    fn send(&self, channel: &ChannelName, value: Tensor, context: &Context) -> Result<()>;

    /// Waits for a value.
    fn recv(&self, channel: &ChannelName, context: &Context) -> Result<Tensor>;
}

impl<'a> Context<'a> {
    /// For work that nothing bounds and nobody watches.
    pub const ISOLATED: &'static Context<'static> = &Context::new(Budget::UNLIMITED);

    pub const fn new(budget: &'a Budget) -> Self {
        Self { budget, connection: None, observer: None, program: None, holds_lock: false }
    }

    #[must_use]
    pub fn with_lock(self) -> Self {
        Self { holds_lock: true, ..self }
    }

    /// For compiling and running something other than the program itself, of which the observer is not told.
    #[must_use]
    pub fn aside(self) -> Self {
        Self { observer: None, program: None, ..self }
    }

    /// Fails if the call should end. Cheap enough for every trip of a loop.
    #[inline]
    pub fn poll(&self) -> Result<()> {
        if self.budget.may_skip() { Ok(()) } else { self.check() }
    }

    /// As [`Self::poll`], but it always reads the clock. For waits and long steps.
    pub fn check(&self) -> Result<()> {
        if self.holds_lock { self.budget.check() } else { self.budget.check_at_rest() }
    }

    pub fn send(&self, channel: &ChannelName, value: Tensor) -> Result<()> {
        self.connected(channel)?.send(channel, value, self)
    }

    /// Waits for a value, which must have `shape`.
    pub fn recv(&self, channel: &ChannelName, shape: &Shape) -> Result<Tensor> {
        let value = self.connected(channel)?.recv(channel, self)?;
        match value.shape() == shape {
            true => Ok(value),
            false => Err(invalid!("channel {channel:?} takes {shape}, but was sent {}", value.shape())),
        }
    }

    fn connected(&self, channel: &ChannelName) -> Result<&'a dyn Connection> {
        self.connection.ok_or_else(|| invalid!("channel {channel:?} is not connected"))
    }

    /// Ends a stage of compiling: shows the observer what it left, and fails if the call should end.
    pub fn end_stage(&self, stage: &'static str, computation: &Computation) -> Result<()> {
        if let (Some(observer), Some(program)) = (self.observer, self.program) {
            observer.compiled_stage(Dump { program, stage, computation });
        }
        self.check()
    }
}
