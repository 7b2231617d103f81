//! Planning calls, caching their code and running them. Internal to Tensorkiln; `docs/runtime.md` has the outline.
#![forbid(unsafe_code)]

mod callable;
mod cluster;
mod frame;
mod plan;
mod session;

pub use callable::Callable;
pub use session::{Session, SessionOptions, Statistics};
pub use tk_host::{Files, Registry as HostOps};
