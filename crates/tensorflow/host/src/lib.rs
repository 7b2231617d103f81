//! The ops that have no compiled form. Internal to Tensorkiln.
//!
//! An op is one function over a [`Call`] and one row in its family's module under `ops`.
#![forbid(unsafe_code)]

mod call;
mod hashes;
mod indices;
mod keys;
mod number;
mod ops;
mod registry;
mod rows;
mod snapshot;
mod text;
mod variants;

pub use call::{Call, Host};
pub use registry::{HostFunction, Registry};
pub use tensorkiln_graph::Files;
