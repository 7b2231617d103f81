//! For Tensorkiln's own command line. This is no part of the API, and any release may change it.

use std::path::Path;
use std::sync::Arc;

use tk_error::Result;
use tk_graph::MetaGraph;
use tk_runtime::{Callable, SessionOptions, Unit};

use crate::{Model, Options};

/// As [`Model::load_with`], but `adjust` has the last word on the runtime's options.
pub fn load(path: &Path, options: &Options, adjust: impl FnOnce(&mut SessionOptions)) -> Result<Model> {
    Model::start(MetaGraph::load(path, options.tags.as_deref())?, options, adjust)
}

/// As [`Model::load_with`], for a graph that has been read.
pub fn start(graph: MetaGraph, options: &Options) -> Result<Model> {
    Model::start(graph, options, |_| {})
}

/// A call that takes tensors of any shape, whatever the model declares.
pub fn prepare(model: &Model, feeds: &[&str], fetches: &[&str]) -> Result<Arc<Callable>> {
    model.session.prepare(feeds, fetches, &[])
}

/// What the call that was planned last has become.
pub fn overview(model: &Model) -> Option<Vec<Unit>> {
    model.session.runtime.last_prepared().map(|callable| callable.overview())
}
