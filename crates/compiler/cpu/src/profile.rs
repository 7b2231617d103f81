//! Timing of single kernels, reported as `tracing` events to whoever listens when a program is compiled.

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Instant;

use itertools::Itertools;
use tensorkiln_codegen::{Action, Step};
use tensorkiln_error::Result;
use tensorkiln_hlo::Environment;
use tracing::Level;

use crate::frame::{Frame, Kernel};

/// The target of the events. One describes each kernel; later ones with the same `id` time its runs.
pub const PROFILE_TARGET: &str = "tensorkiln::kernel";

pub(crate) fn observed(kernel: Box<dyn Kernel>, Step { action, origins }: &Step) -> Box<dyn Kernel> {
    static NEXT_ID: AtomicU64 = AtomicU64::new(0);
    let has_nested_steps = matches!(action, Action::While { .. } | Action::Case { .. });
    if has_nested_steps || !tracing::enabled!(target: PROFILE_TARGET, Level::TRACE) {
        return kernel;
    }
    let (id, nodes) = (NEXT_ID.fetch_add(1, Ordering::Relaxed), origins.iter().unique().join(", "));
    tracing::trace!(target: PROFILE_TARGET, id, kernel = %action, %nodes, flops = action.flops(), bytes = action.bytes());
    Box::new(Observed { kernel, id })
}

struct Observed {
    kernel: Box<dyn Kernel>,
    id: u64,
}

impl Kernel for Observed {
    unsafe fn run(&self, frame: &Frame, environment: &dyn Environment) -> Result<()> {
        let start = Instant::now();
        // SAFETY: the caller's promise.
        unsafe { self.kernel.run(frame, environment) }?;
        let nanoseconds = start.elapsed().as_nanos() as u64;
        tracing::trace!(target: PROFILE_TARGET, id = self.id, nanoseconds);
        Ok(())
    }
}
