//! Timing of single kernels, reported as `tracing` events to whoever listens when a program is compiled.

use std::time::Instant;

use tk_codegen::{Action, Step};
use tk_error::Result;
use tk_hlo::{Environment, Origin};
use tracing::Level;

use crate::frame::{Frame, Kernel};

const TARGET: &str = "tensorkiln::kernel";

pub(crate) fn observed(kernel: Box<dyn Kernel>, Step { action, origin }: &Step) -> Box<dyn Kernel> {
    if !tracing::enabled!(target: TARGET, Level::TRACE)
        || matches!(action, Action::While { .. } | Action::Case { .. })
    {
        return kernel;
    }
    let (flops, bytes) = (action.flops(), action.bytes());
    Box::new(Observed { kernel, description: action.to_string(), origin: origin.clone(), flops, bytes })
}

struct Observed {
    kernel: Box<dyn Kernel>,
    description: String,
    origin: Origin,
    flops: usize,
    bytes: usize,
}

impl Kernel for Observed {
    unsafe fn run(&self, frame: &Frame, environment: &dyn Environment) -> Result<()> {
        let start = Instant::now();
        // SAFETY: the caller's promise.
        unsafe { self.kernel.run(frame, environment) }?;
        tracing::trace!(
            target: TARGET,
            nanoseconds = start.elapsed().as_nanos() as u64,
            id = std::ptr::from_ref(self).addr(),
            kernel = self.description,
            node = self.origin.as_deref(),
            flops = self.flops,
            bytes = self.bytes,
        );
        Ok(())
    }
}
