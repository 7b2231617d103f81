use std::ffi::OsString;
use std::panic::catch_unwind;

use pyo3::prelude::*;

/// The exit status of a Rust program that panics.
const PANICKED: u8 = 101;

/// Runs a `tensorkiln` command line, and returns its exit status.
#[pyfunction]
pub fn _run_command(py: Python, arguments: Vec<OsString>) -> u8 {
    py.detach(|| catch_unwind(|| tensorkiln_cli::main(arguments)).unwrap_or(PANICKED))
}
