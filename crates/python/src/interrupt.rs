//! Letting Python's signal handlers run during a call, so that Ctrl-C ends it.

use std::cell::{Cell, RefCell};
use std::sync::LazyLock;

use pyo3::prelude::*;
use tensorkiln::Limits;

use crate::errors::Result;

thread_local! {
    /// What a handler raised, until the call has ended.
    static RAISED: RefCell<Option<PyErr>> = const { RefCell::new(None) };
    static IS_IN_HANDLER: Cell<bool> = const { Cell::new(false) };
    /// Handlers run only on the main thread, so no other need take the GIL again.
    static IS_MAIN: Cell<Option<bool>> = const { Cell::new(None) };
}

/// Runs `work` without the GIL. If a signal handler raises meanwhile, that ends it.
pub fn interruptible<T: Send>(py: Python, work: impl FnOnce() -> tensorkiln::Result<T> + Send) -> Result<T> {
    static SIGNALS: LazyLock<Limits> = LazyLock::new(|| Limits::new().interrupt_when(has_handler_raised));
    // The call that the handler interrupts may hold locks that this one would wait for.
    tensorkiln_error::ensure!(
        !IS_IN_HANDLER.get(),
        "a signal handler cannot use a model in the middle of a call"
    );
    let outcome = py.detach(|| SIGNALS.apply(work));
    match RAISED.take() {
        Some(exception) => Err(exception.into()),
        None => Ok(outcome?),
    }
}

fn has_handler_raised() -> bool {
    if IS_MAIN.get() == Some(false) {
        return false;
    }
    IS_IN_HANDLER.set(true);
    // The interpreter cannot be attached to while it shuts down.
    let outcome = Python::try_attach(|py| {
        py.check_signals()?;
        let threading = py.import("threading")?;
        IS_MAIN
            .set(Some(threading.call_method0("current_thread")?.is(threading.call_method0("main_thread")?)));
        Ok(())
    });
    IS_IN_HANDLER.set(false);
    outcome.and_then(PyResult::err).map(|exception| RAISED.set(Some(exception))).is_some()
}
