//! The IR: primitive ops over arrays of static shape. Internal to Tensorkiln.
//!
//! A [`Computation`] is a list of instructions in SSA form, made with a [`Builder`]. Ops are total: they clamp
//! and guard rather than fail. Effects ([`Op::has_effect`]) happen in the order in which they are listed.
#![forbid(unsafe_code)]

mod builder;
mod check;
mod computation;
mod cost;
mod dump;
pub mod elementwise;
mod infer;
mod interpreter;
mod op;
pub mod passes;
#[cfg(feature = "testing")]
pub mod testing;
pub mod text;
mod verify;

pub use builder::*;
pub use check::{Check, Piece};
pub use computation::{Computation, Instruction, Origin, Value};
pub use dump::{DUMP_TARGET, FIRST_STAGE, aside};
pub use interpreter::{evaluate, evaluate_owned, interpret};
pub use op::*;
pub use passes::optimize;
pub use tensorkiln_algorithms::*;
pub use verify::verify;

use tensorkiln_error::Result;
use tensorkiln_tensor::{Shape, Tensor};

/// What a running computation needs from its caller.
pub trait Environment {
    fn send(&self, channel: &ChannelName, value: Tensor) -> Result<()>;

    /// Waits for a value, which has `shape`.
    fn recv(&self, channel: &ChannelName, shape: &Shape) -> Result<Tensor>;

    /// Called at the back edge of every loop; an error ends the call.
    fn poll(&self) -> Result<()> {
        tensorkiln_tensor::limits::poll()
    }
}

/// The environment of a computation that talks to nobody.
pub struct Isolated;

impl Environment for Isolated {
    fn send(&self, channel: &ChannelName, _: Tensor) -> Result<()> {
        Err(tensorkiln_error::invalid!("channel {channel:?} is not connected"))
    }

    fn recv(&self, channel: &ChannelName, _: &Shape) -> Result<Tensor> {
        Err(tensorkiln_error::invalid!("channel {channel:?} is not connected"))
    }
}
