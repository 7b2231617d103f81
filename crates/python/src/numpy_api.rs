//! Loading NumPy when it is first needed, so that the command, which does without it, starts quickly.

use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;

use pyo3::exceptions::PyImportError;
use pyo3::prelude::*;

/// Call this before anything of the `numpy` crate, which panics if Python raises while it loads NumPy.
///
/// Signal handlers run only on the main thread, so the work is done on another. A Ctrl-C then waits for its end, and
/// leaves no half-imported NumPy behind.
pub fn load(py: Python) -> PyResult<()> {
    static IS_LOADED: AtomicBool = AtomicBool::new(false);
    if IS_LOADED.load(Ordering::Acquire) {
        return Ok(());
    }
    let import = || {
        Python::attach(|py| {
            py.import("numpy")?;
            numpy::npyffi::is_numpy_2(py);
            PyResult::Ok(())
        })
    };
    let importer = thread::Builder::new().spawn(import)?;
    py.detach(|| importer.join())
        .map_err(|_| PyImportError::new_err("this version of NumPy cannot be used"))??;
    IS_LOADED.store(true, Ordering::Release);
    py.check_signals()
}
