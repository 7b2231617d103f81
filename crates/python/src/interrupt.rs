//! Letting Python's signal handlers run during a call, so that Ctrl-C ends it, and letting a fork hold it up.

use std::cell::{Cell, RefCell};
use std::ptr;
use std::sync::Arc;

use pyo3::prelude::*;
use tensorkiln::Limits;
use tensorkiln::unstable::calls::{Scope, Supervisor, supervised_by};
use tensorkiln::unstable::errors::{ensure, unsupported};

use crate::errors::Result;
use crate::fork::Activity;

thread_local! {
    /// What a handler raised, until the call has ended.
    static RAISED: RefCell<Option<PyErr>> = const { RefCell::new(None) };
    /// What the handler that is running has interrupted, or null.
    static INTERRUPTED: Cell<*const Activity> = const { Cell::new(ptr::null()) };
    /// Handlers run only on the main thread, so no other need take the GIL again.
    static IS_MAIN: Cell<Option<bool>> = const { Cell::new(None) };
}

/// The way in for all work on one model, from its loading on. Clones are for the same model.
#[derive(Clone)]
pub struct Entrance {
    activity: Arc<Activity>,
    limits: Limits,
}

impl Entrance {
    pub fn new(py: Python) -> Self {
        let activity = Activity::new(py);
        Self { limits: supervised_by(activity.clone()), activity }
    }

    /// Fails if the model's locks may never be released.
    #[inline]
    pub fn check(&self) -> Result<()> {
        if self.activity.is_lost() {
            return Err(unsupported!(
                "this process was forked while another thread was in a long call that had locked the model, so it \
                 cannot use the model; load it again, or start the process with multiprocessing's \"spawn\" method"
            )
            .into());
        }
        Ok(())
    }

    /// Runs `work` without the GIL. If a signal handler raises meanwhile, that ends it.
    pub fn run<T: Send>(
        &self,
        py: Python,
        work: impl FnOnce(Scope) -> tensorkiln::Result<T> + Send,
    ) -> Result<T> {
        // The call that the handler interrupts may hold locks that this one would wait for.
        ensure!(INTERRUPTED.get().is_null(), "a signal handler cannot use a model in the middle of a call");
        self.check()?;
        let outcome = self.activity.run(py, || work(Scope::new(&self.limits)));
        match RAISED.take() {
            Some(exception) => Err(exception.into()),
            None => Ok(outcome?),
        }
    }
}

impl Supervisor for Activity {
    fn is_interrupted(&self) -> bool {
        if IS_MAIN.get() == Some(false) {
            return false;
        }
        INTERRUPTED.set(self);
        // The interpreter cannot be attached to while it shuts down.
        let outcome = Python::try_attach(|py| {
            py.check_signals()?;
            let threading = py.import("threading")?;
            IS_MAIN.set(Some(
                threading.call_method0("current_thread")?.is(threading.call_method0("main_thread")?),
            ));
            Ok(())
        });
        INTERRUPTED.set(ptr::null());
        outcome.and_then(PyResult::err).map(|exception| RAISED.set(Some(exception))).is_some()
    }

    fn rest(&self) {
        self.make_way();
    }
}

/// Whether this thread is in a signal handler that has interrupted this activity.
pub fn is_in_handler_of(activity: &Activity) -> bool {
    ptr::eq(INTERRUPTED.get(), activity)
}

/// The thread that forks becomes the child's main one.
pub fn forget_main_thread() {
    IS_MAIN.set(None);
}
