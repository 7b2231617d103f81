//! For Tensorkiln's own command line. This is no part of the API, and any release may change it.

use std::path::Path;

use tk_error::Result;
use tk_graph::MetaGraph;
use tk_runtime::{SessionOptions, Unit};

use crate::{Model, Options};

/// As [`Model::load_with`], but `adjust` has the last word on the runtime's options.
pub fn load(path: &Path, options: &Options, adjust: impl FnOnce(&mut SessionOptions)) -> Result<Model> {
    Model::start(MetaGraph::load(path, options.tags.as_deref())?, options, adjust)
}

/// What the call that was planned last has become.
pub fn overview(model: &Model) -> Option<Vec<Unit>> {
    model.session.runtime.last_prepared().map(|callable| callable.overview())
}
