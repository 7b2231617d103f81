//! The interfaces between the runtime and the back ends. Internal to Tensorkiln.
#![forbid(unsafe_code)]

mod backend;

pub use backend::{Backend, Executable, Program};
