//! The IR: primitive ops over arrays of static shape. Internal to Tensorkiln.
//!
//! A [`Computation`] is a list of instructions in SSA form, made with a [`Builder`]. Ops are total: they clamp
//! and guard rather than fail. Effects ([`Op::has_effect`]) happen in the order in which they are listed.
#![forbid(unsafe_code)]

mod builder;
mod check;
mod computation;
mod context;
mod cost;
pub mod elementwise;
mod infer;
mod interpreter;
mod op;
pub mod passes;
mod program;
pub mod report;
#[cfg(feature = "testing")]
pub mod testing;
pub mod text;
mod verify;

pub use builder::*;
pub use check::{Check, Piece};
pub use computation::{Computation, Instruction, Origin, Value};
pub use context::{Connection, Context};
pub use interpreter::{evaluate, evaluate_within, interpret};
pub use op::*;
pub use passes::optimize;
pub use program::{Alias, Program};
pub use tensorkiln_algorithms::*;
pub use verify::verify;
