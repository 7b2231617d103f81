//! The ops that have no compiled form. Internal to Tensorkiln.
//!
//! An op is one function over a [`Call`] and one row in its family's module under `ops`.
#![forbid(unsafe_code)]

mod call;
mod draws;
mod hashes;
mod indices;
mod keys;
mod last_used;
mod number;
mod ops;
mod registry;
mod rows;
mod snapshot;
mod text;
mod variants;

pub use call::{Call, Functions, Host, Surroundings};
pub use registry::{HostFunction, Registry};
pub use tensorkiln_graph::Files;
pub use variants::Numbering;

/// What the ops of other libraries, which have crates of their own, share with TensorFlow's.
pub mod kit {
    pub use crate::indices::{Splits, index_vector};
    pub use crate::last_used::LastUsed;
    pub use crate::ops::{Table, compile_pattern, script_of};
    pub use crate::rows::{repeated, take_rows};
    pub use crate::text::{StringsBuilder, map_strings};
    pub use crate::variants::Variants;
}
