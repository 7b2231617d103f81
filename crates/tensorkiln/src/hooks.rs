//! What the unstable API attaches to a model.

use std::fmt;
use std::sync::Arc;

use tensorkiln_device::Device;
use tensorkiln_hlo::Context;
use tensorkiln_hlo::report::{Dump, Launch, Observer};
use tensorkiln_limits::Budget;

type WrapDevice = dyn Fn(Arc<dyn Device>) -> Arc<dyn Device> + Send + Sync;

#[derive(Clone, Default)]
pub(crate) struct Hooks {
    pub observers: Vec<Arc<dyn Observer>>,
    /// Gives a device to use in place of the host's.
    pub wrap_host: Option<Arc<WrapDevice>>,
}

impl Hooks {
    /// The context of a call that the observers see.
    #[inline]
    pub fn context<'a>(&'a self, budget: &'a Budget) -> Context<'a> {
        Context { observer: (!self.observers.is_empty()).then_some(self), ..Context::new(budget) }
    }
}

impl Observer for Hooks {
    fn compiled_stage(&self, dump: Dump) {
        self.observers.iter().for_each(|observer| observer.compiled_stage(dump));
    }

    fn times_steps(&self) -> bool {
        self.observers.iter().any(|observer| observer.times_steps())
    }

    fn ran(&self, launch: Launch) {
        self.observers.iter().for_each(|observer| observer.ran(launch.clone()));
    }
}

impl fmt::Debug for Hooks {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("Hooks").field("observers", &self.observers.len()).finish_non_exhaustive()
    }
}
