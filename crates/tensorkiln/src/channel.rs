use std::fmt;

use tensorkiln_error::Result;
use tensorkiln_hlo::Context;
use tensorkiln_limits::Budget;
use tensorkiln_runtime::HostChannel;

use crate::Tensor;
use crate::convert::convert;
use crate::limits::applied;

/// The host's end of one of a model's channels: a bounded queue that its send and receive ops also use.
///
/// A wait ends with an error if the call at the other end fails, or after [`crate::Options::channel_timeout`].
#[derive(Clone)]
pub struct Channel(pub(crate) HostChannel);

impl Channel {
    /// Adds a value, and waits only if the channel is full. It is converted to the type that the model receives, as
    /// by [`Tensor::convert`].
    pub fn send(&self, value: Tensor) -> Result<()> {
        self.send_within(value, &applied())
    }

    pub(crate) fn send_within(&self, Tensor(value): Tensor, budget: &Budget) -> Result<()> {
        let dtype = self.0.dtype().unwrap_or(value.dtype());
        let value =
            convert(value, dtype).map_err(|error| error.context(format_args!("channel {:?}", self.0.name())));
        self.0.send(value?, &Context::new(budget))
    }

    /// Waits for the oldest value.
    pub fn recv(&self) -> Result<Tensor> {
        self.recv_within(&applied())
    }

    pub(crate) fn recv_within(&self, budget: &Budget) -> Result<Tensor> {
        self.0.recv(&Context::new(budget)).map(Tensor)
    }
}

impl fmt::Debug for Channel {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_tuple("Channel").field(&self.0.name()).finish()
    }
}
