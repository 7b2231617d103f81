//! Loading NumPy when it is first needed, so that the command, which does without it, starts quickly.

use std::sync::{Arc, OnceLock};
use std::thread;

use pyo3::exceptions::PyImportError;
use pyo3::prelude::*;

use crate::fork::Activity;

/// `numpy.asarray`, once NumPy has been loaded. It is set only with the GIL, as is [`LOADING`].
static AS_ARRAY: OnceLock<Py<PyAny>> = OnceLock::new();
static LOADING: OnceLock<Arc<Activity>> = OnceLock::new();

/// Call this before anything of the `numpy` crate, which panics if Python raises while it loads NumPy.
#[inline]
pub fn load(py: Python) -> PyResult<()> {
    as_array(py).map(drop)
}

#[inline]
pub fn as_array(py: Python<'_>) -> PyResult<&Bound<'_, PyAny>> {
    Ok(AS_ARRAY.get().map_or_else(|| import(py), Ok)?.bind(py))
}

/// Signal handlers run only on the main thread, so the work is done on another. A Ctrl-C then waits for its end, and
/// leaves no half-imported NumPy behind. So does a fork.
#[cold]
fn import(py: Python) -> PyResult<&'static Py<PyAny>> {
    let loading = LOADING.get_or_init(|| Activity::new(py));
    if loading.is_lost() {
        return Err(PyImportError::new_err(
            "this process was forked while another thread was importing NumPy",
        ));
    }
    let import = || {
        Python::attach(|py| {
            let function = py.import("numpy")?.getattr("asarray")?.unbind();
            numpy::npyffi::is_numpy_2(py);
            PyResult::Ok(AS_ARRAY.get_or_init(|| function))
        })
    };
    let function = loading
        .run(py, || thread::Builder::new().spawn(import).map(thread::JoinHandle::join))?
        .map_err(|_| PyImportError::new_err("this version of NumPy cannot be used"))??;
    py.check_signals().map(|()| function)
}
