//! The IR at each stage of compiling, reported as `tracing` events to whoever listens.

use crate::Computation;

/// The target of the events, which have a `stage` and its `ir`.
pub const DUMP_TARGET: &str = "tensorkiln::ir";

/// The stage with which each program starts.
pub const FIRST_STAGE: &str = "lowered";

impl Computation {
    /// Reports the computation as `stage` left it. That costs nothing if nobody listens.
    pub fn dump(&self, stage: &'static str) {
        tracing::trace!(target: DUMP_TARGET, stage, ir = %self);
    }
}

/// Does `work` inside a span, which tells listeners that what it compiles is not the program itself.
pub fn aside<T>(work: impl FnOnce() -> T) -> T {
    tracing::trace_span!(target: DUMP_TARGET, "aside").in_scope(work)
}
