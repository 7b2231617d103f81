use std::path::PathBuf;

use pyo3::prelude::*;
use pyo3::types::{PyList, PyMapping};
use tensorkiln::Options;

use crate::errors::Result;
use crate::signature::Signature;
use crate::{from_python, to_python};

#[derive(FromPyObject)]
pub enum Tags {
    #[pyo3(annotation = "str")]
    One(String),
    #[pyo3(annotation = "Sequence[str]")]
    Several(Vec<String>),
}

/// Loads a SavedModel, a folder of numbered versions, a frozen graph or a .meta file.
///
/// `device` is "cpu", "interpreter" or "cuda". `threads` bounds the threads of a call; the default is one for each
/// core. `tags` picks one of a SavedModel's graphs; the default is the only one, or else the one tagged "serve".
/// `allow_folders` are folders in which the model may read files, as well as in its own.
#[pyfunction]
#[pyo3(signature = (path, device = "cpu", threads = None, *, tags = None, allow_folders = Vec::new()))]
pub fn load(
    py: Python,
    path: PathBuf,
    device: &str,
    threads: Option<i64>,
    tags: Option<Tags>,
    allow_folders: Vec<PathBuf>,
) -> Result<Model> {
    let threads = threads.unwrap_or(0);
    tk_error::ensure!(threads >= 0, "cannot use {threads} threads");
    let options = Options::new().device(device.parse()?).threads(threads as usize);
    let options = allow_folders.into_iter().fold(options, Options::allow_folder);
    let options = match tags {
        Some(Tags::One(tag)) => options.tags([tag]),
        Some(Tags::Several(tags)) => options.tags(tags),
        None => options,
    };
    let model = py.detach(|| tensorkiln::Model::load_with(path, &options))?;
    let signatures = py.import("tensorkiln._signatures")?.call_method0("Signatures")?;
    for signature in model.signatures() {
        signatures.set_item(signature.name(), Signature::new(py, signature))?;
    }
    Ok(Model { model, signatures: signatures.unbind() })
}

/// A loaded model, with its variables, tables and compiled code. Threads may share it.
#[pyclass(frozen, module = "tensorkiln")]
pub struct Model {
    model: tensorkiln::Model,
    /// The model's signatures, by name.
    #[pyo3(get)]
    signatures: Py<PyAny>,
}

#[pymethods]
impl Model {
    /// Computes the tensors named in `fetches` and runs the nodes in `targets`, as TensorFlow 1's `Session.run`.
    ///
    /// `feeds` maps the names of any tensors to values. Returns a list with an array for each fetch.
    #[pyo3(signature = (fetches = Vec::new(), feeds = None, targets = Vec::new()))]
    #[pyo3(text_signature = "($self, fetches=(), feeds=None, targets=())")]
    fn run<'py>(
        &self,
        py: Python<'py>,
        fetches: Vec<String>,
        feeds: Option<&Bound<'py, PyMapping>>,
        targets: Vec<String>,
    ) -> Result<Bound<'py, PyList>> {
        let given: Vec<(String, Bound<PyAny>)> =
            feeds.map_or(Ok(Vec::new()), |feeds| feeds.items()?.extract())?;
        let feeds = given.iter().map(|(name, value)| Ok((name.as_str(), from_python::tensor(name, value)?)));
        let feeds = feeds.collect::<Result<Vec<_>>>()?;
        let [fetches, targets] =
            [&fetches, &targets].map(|names| names.iter().map(String::as_str).collect::<Vec<_>>());
        let tensors = py.detach(|| self.model.run(&fetches, &feeds, &targets))?;
        let arrays = tensors.into_iter().map(|tensor| to_python::array(py, tensor));
        Ok(PyList::new(py, arrays.collect::<Result<Vec<_>>>()?)?)
    }

    fn __repr__(&self) -> String {
        let names: Vec<_> = self.model.signatures().iter().map(tensorkiln::Signature::name).collect();
        format!("<Model with signatures [{}]>", names.join(", "))
    }
}
