//! What the compiler and the runtime tell about their work.
//!
//! An [`Observer`] is told as it happens: a [`Dump`] after each stage of compiling, and a [`Launch`] after each kernel
//! or host op. The [`overview`] shows afterwards what a call has become. A launch and the [`Row`] or [`Unit`] of its
//! step share one [`StepReport`], so `Arc::ptr_eq` matches them.

use std::sync::Arc;

pub use tensorkiln_hlo::report::{Dump, Launch, Listing, Observer, Row, StepReport, Temporary};
pub use tensorkiln_runtime::{Cut, Section, Unit, Version};

use crate::{Model, Options};

/// Adds an observer of the loading and of every call of a model. It may be done many times.
pub fn observed(mut options: Options, observer: Arc<dyn Observer>) -> Options {
    options.hooks.observers.push(observer);
    options
}

/// What the call that was planned last has become, in the order in which it runs.
pub fn overview(model: &Model) -> Option<Vec<Unit>> {
    model.session.runtime.last_prepared().map(|callable| callable.overview())
}
