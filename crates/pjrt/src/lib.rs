//! The plug-in through which JAX runs on the compiler. Internal to Tensorkiln: users see `JAX_PLATFORMS=tensorkiln`.
//!
//! It implements PJRT's C interface for one CPU device. The layouts and numbers are those of version 0.115 of XLA's
//! `pjrt_c_api.h`. Every function does its work before it returns, so every event has already happened.
//!
//! `abi` turns the C arguments into safe types, `table` lists the functions, and the other modules implement them.

mod abi;
mod buffer;
mod callbacks;
mod client;
mod device;
mod element;
mod executable;
mod execution;
mod host_array;
mod profile;
mod status;
mod table;

use std::ffi::c_void;
use std::ptr::NonNull;
use std::sync::{Arc, OnceLock};

pub use tensorkiln_error::{Error, ErrorKind, Result};
pub use tensorkiln_limits::Supervisor;

/// The program that has loaded the plug-in. PJRT itself has no way to ask it these things.
pub trait Host: Supervisor {
    /// The function that a module, which is being compiled, calls by this number.
    fn callback(&self, number: u64) -> Result<Box<dyn Callback>>;
}

/// A function of the host's, which compiled code calls. An error of the kind `Interrupted` says that the host will
/// report the cause itself.
pub trait Callback: Send + Sync {
    /// Takes and gives the elements of arrays, in row-major order.
    fn call(&self, arguments: &[&[u8]]) -> Result<Vec<Vec<u8>>>;
}

static HOST: OnceLock<Arc<dyn Host>> = OnceLock::new();

/// The address of the `PJRT_Api`. A process has one host, which the first call names.
pub fn api(host: Arc<dyn Host>) -> NonNull<c_void> {
    HOST.get_or_init(|| host);
    NonNull::from(&table::API).cast()
}
