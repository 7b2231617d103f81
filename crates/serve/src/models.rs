//! The models that are served, from their folders to the table in which requests find them.

mod catalog;
mod export;
mod fingerprint;
mod folder;
mod heap;
mod keeper;
mod mirror;
mod signature;
mod version;
mod warmup;
mod watch;

pub use catalog::Catalog;
pub use keeper::{Keeper, Reloads};
pub use mirror::Downloads;
pub use signature::Signature;
pub use version::Version;
