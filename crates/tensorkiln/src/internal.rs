//! For Tensorkiln's own command line and Python package. This is no part of the API, and any release may change it.

use std::path::Path;
use std::sync::Arc;

use tensorkiln_error::Result;
use tensorkiln_graph::MetaGraph;
use tensorkiln_runtime::{Callable, SessionOptions, Unit};

use crate::{DeviceTensor, Model, Options};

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
    model.session.call(|context| model.session.runtime.prepare(feeds, fetches, &[], context.budget))
}

/// The model's device, or the one named.
pub fn device(model: &Model, name: Option<&str>) -> Result<Arc<dyn tensorkiln_device::Device>> {
    model.device(name)
}

/// The runtime's form of a tensor.
pub fn unwrapped(tensor: &DeviceTensor) -> &tensorkiln_device::DeviceTensor {
    &tensor.0
}

/// The API's form of a tensor.
pub fn wrapped(tensor: tensorkiln_device::DeviceTensor) -> DeviceTensor {
    DeviceTensor(tensor)
}

/// What the call that was planned last has become.
pub fn overview(model: &Model) -> Option<Vec<Unit>> {
    model.session.runtime.last_prepared().map(|callable| callable.overview())
}
