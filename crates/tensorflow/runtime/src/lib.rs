//! Planning calls, caching their code and running them. Internal to Tensorkiln; `docs/runtime.md` has the outline.
#![forbid(unsafe_code)]

mod callable;
mod channels;
mod checkpoint;
mod cluster;
mod devices;
mod frame;
mod host_ops;
mod op_set;
mod plan;
mod request;
mod session;
mod strict;
mod survey;
mod variables;

pub use callable::Callable;
pub use channels::HostChannel;
pub use devices::Devices;
pub use host_ops::host_ops;
pub use op_set::{OpSet, OpSets, TypeConstraints, Way};
pub use plan::overview::{Cut, Section, Unit, Version};
pub use request::FunctionCall;
pub use session::{Session, SessionOptions, Statistics};
pub use survey::{Survey, Verdict};
pub use tensorkiln_host::{Files, Registry as HostOps};
