//! What the PJRT plug-in needs from Python: its signal handlers, and the functions that compiled code calls back.
#![allow(unsafe_code)]

use std::ffi::{c_int, c_void};
use std::sync::Arc;

use pyo3::exceptions::PyException;
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyCapsule};
use tensorkiln_pjrt::{Callback, Error, ErrorKind, Host, Result, Supervisor};

/// The plug-in's `PJRT_Api`. `find_callback` gives the function of a number, which maps a list of `bytes` to another.
#[pyfunction]
pub fn _pjrt_api(py: Python, find_callback: Py<PyAny>) -> PyResult<Bound<PyCapsule>> {
    let api = tensorkiln_pjrt::api(Arc::new(Interpreter { find_callback }));
    // SAFETY: the table is static, and it is what this name stands for.
    unsafe { PyCapsule::new_with_pointer(py, api, c"pjrt_c_api") }
}

struct Interpreter {
    find_callback: Py<PyAny>,
}

impl Supervisor for Interpreter {
    fn is_interrupted(&self) -> bool {
        // The interpreter cannot be attached to while it shuts down.
        Python::try_attach(|py| py.check_signals().map_err(raise_after_call).is_err()).unwrap_or(false)
    }
}

impl Host for Interpreter {
    fn callback(&self, number: u64) -> Result<Box<dyn Callback>> {
        let function = Python::attach(|py| self.find_callback.call1(py, (number,))).map_err(|_| {
            Error::new(
                ErrorKind::InvalidArgument,
                "the module calls a Python function that this process lacks",
            )
        })?;
        Ok(Box::new(Function(function)))
    }
}

struct Function(Py<PyAny>);

impl Callback for Function {
    fn call(&self, arguments: &[&[u8]]) -> Result<Vec<Vec<u8>>> {
        let call = |py: Python| {
            let arguments: Vec<_> = arguments.iter().map(|bytes| PyBytes::new(py, bytes)).collect();
            let results: Vec<Bound<PyBytes>> = self.0.bind(py).call1((arguments,))?.extract()?;
            Ok(results.iter().map(|bytes| bytes.as_bytes().to_vec()).collect())
        };
        Python::try_attach(|py| call(py).map_err(|exception| failure(py, exception)))
            .unwrap_or_else(|| Err(Error::new(ErrorKind::Internal, "Python is shutting down")))
    }
}

/// jaxlib turns every error into a `JaxRuntimeError`, so the message carries the exception and its traceback.
fn failure(py: Python, exception: PyErr) -> Error {
    if !exception.is_instance_of::<PyException>(py) && is_main_thread(py).unwrap_or(false) {
        raise_after_call(exception);
        return Error::new(ErrorKind::Interrupted, "the call was interrupted");
    }
    let traceback = exception.traceback(py).and_then(|it| it.format().ok()).unwrap_or_default();
    Error::new(ErrorKind::Internal, format!("a callback failed: {traceback}{exception}"))
}

fn is_main_thread(py: Python) -> PyResult<bool> {
    let threading = py.import("threading")?;
    Ok(threading.call_method0("current_thread")?.is(threading.call_method0("main_thread")?))
}

/// Has the main thread raise the exception as soon as it runs Python code again, as a signal handler would have.
fn raise_after_call(exception: PyErr) {
    extern "C" fn raise(exception: *mut c_void) -> c_int {
        // SAFETY: it is the box from below, and Python makes each pending call once.
        let exception = unsafe { Box::from_raw(exception.cast::<PyErr>()) };
        Python::attach(|py| exception.restore(py));
        -1
    }
    // SAFETY: it may be called from any thread. If its queue is full, the results still tell of the interruption.
    unsafe { pyo3::ffi::Py_AddPendingCall(Some(raise), Box::into_raw(Box::new(exception)).cast()) };
}
