//! The interfaces between the runtime and the back ends. Internal to Tensorkiln.
#![forbid(unsafe_code)]

mod backend;
mod interpreter;

pub use backend::{Backend, Executable, Program};
pub use interpreter::Interpreter;
