use std::path::PathBuf;
use std::time::Duration;

use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyDict, PyList, PyMapping, PyTuple};
use tensorkiln::unstable::errors::{ensure, invalid};
use tensorkiln::unstable::files::graph_file;
use tensorkiln::unstable::stored::StoredModel;
use tensorkiln::{Limits, Options};

use crate::channel::Channel;
use crate::device::{self, DeviceTensor};
use crate::errors::Result;
use crate::interrupt::Entrance;
use crate::origin::Origin;
use crate::signature::Signature;
use crate::{from_python, to_python};

#[derive(FromPyObject, IntoPyObjectRef)]
pub enum Tags {
    #[pyo3(annotation = "str")]
    One(String),
    #[pyo3(annotation = "Sequence[str]")]
    Several(Vec<String>),
}

/// A `functools.partial` of [`load`], whose keywords have the names and values of these variables.
macro_rules! partial_load {
    ($py:ident, $path:expr; $($argument:ident),*) => {{
        let keywords = PyDict::new($py);
        keywords.set_item("path", $path.as_os_str())?;
        $(keywords.set_item(stringify!($argument), &$argument)?;)*
        let load = $py.import("tensorkiln._native")?.getattr("load")?;
        $py.import("functools")?.call_method("partial", (load,), Some(&keywords))?
    }};
}

/// Loads a SavedModel, a folder of numbered versions, a frozen graph or a .meta file.
///
/// `device` is "cpu", "interpreter" or "cuda". `threads` bounds the threads of a call; the default is one for each
/// core. `tags` picks one of a SavedModel's graphs; the default is the only one, or else the one tagged "serve".
/// `allow_folders` are folders in which the model may read files, as well as in its own. It writes files only in
/// `writable_folders`.
///
/// With `placement="graph"` each node runs on the device that it names. With `strict`, a call must compile as one
/// computation. `channel_timeout` is how many seconds a send or a receive waits for its peer; the default is 30.
/// With `tf32`, a GPU may round the operands of large float32 products and convolutions to 10 bits.
///
/// `timeout`, in seconds, and `max_memory`, in bytes, bound the loading and then each call.
#[pyfunction]
#[pyo3(signature = (path, device = "cpu", threads = None, *, tags = None, allow_folders = Vec::new(), writable_folders = Vec::new(), placement = "ignore", strict = false, tf32 = false, channel_timeout = None, timeout = None, max_memory = None))]
#[expect(clippy::too_many_arguments, reason = "they are Python's keywords")]
pub fn load(
    py: Python,
    path: PathBuf,
    device: &str,
    threads: Option<i64>,
    tags: Option<Tags>,
    allow_folders: Vec<PathBuf>,
    writable_folders: Vec<PathBuf>,
    placement: &str,
    strict: bool,
    tf32: bool,
    channel_timeout: Option<f64>,
    timeout: Option<f64>,
    max_memory: Option<f64>,
) -> Result<Model> {
    // The file itself, so that a pickle means this model in any working folder, and after a newer version comes.
    let path = graph_file(&path)?;
    let load_again = partial_load!(
        py, std::path::absolute(&path).map_err(PyErr::from)?;
        device, threads, tags, allow_folders, writable_folders, placement, strict, tf32, channel_timeout, timeout, max_memory
    );
    let threads = threads.unwrap_or(0);
    ensure!(threads >= 0, "cannot use {threads} threads");
    let options = Options::new().device(device.parse()?).threads(threads as usize);
    let options = allow_folders.into_iter().fold(options, Options::allow_folder);
    let options = writable_folders.into_iter().fold(options, Options::writable_folder);
    let mut options = options.placement(placement.parse()?).strict(strict).tf32(tf32);
    if let Some(seconds) = channel_timeout {
        options = options.channel_timeout(duration(seconds)?);
    }
    let options = options.limits(limits(timeout, max_memory)?);
    let tags = tags.map(|tags| match tags {
        Tags::One(tag) => vec![tag],
        Tags::Several(tags) => tags,
    });
    let entrance = Entrance::new(py);
    let model = entrance.run(py, |scope| scope.load(StoredModel::read(&path, tags.as_deref())?, &options))?;
    Ok(Model::new(&Bound::new(py, Origin { model, entrance, load_again: load_again.unbind() })?)?)
}

fn duration(seconds: f64) -> Result<Duration> {
    Ok(Duration::try_from_secs_f64(seconds).map_err(|_| invalid!("cannot wait for {seconds} seconds"))?)
}

fn limits(timeout: Option<f64>, max_memory: Option<f64>) -> Result<Limits> {
    let mut limits = Limits::new();
    if let Some(seconds) = timeout {
        limits = limits.timeout(duration(seconds)?);
    }
    if let Some(bytes) = max_memory {
        ensure!(bytes >= 0.0, "cannot limit memory to {bytes} bytes");
        limits = limits.max_memory(bytes as usize);
    }
    Ok(limits)
}

/// A loaded model, with its variables, tables and compiled code. Threads may share it.
///
/// It also has the functions and attributes of the module that was saved: `model(x)`, `model.encoder.serve(x)`.
///
/// It pickles as its path, its options, and whatever calls have changed in its variables and tables.
#[pyclass(frozen, module = "tensorkiln")]
pub struct Model {
    pub model: tensorkiln::Model,
    /// The model's signatures, by name.
    #[pyo3(get)]
    signatures: Py<PyAny>,
    origin: Py<Origin>,
    root: PyOnceLock<Py<PyAny>>,
}

impl Model {
    pub fn new(origin: &Bound<Origin>) -> PyResult<Self> {
        let model = origin.get().model.clone();
        let signatures = origin.py().import("tensorkiln._signatures")?.call_method0("Signatures")?;
        for signature in model.signatures() {
            signatures.set_item(signature.name(), Signature::new(origin, signature))?;
        }
        Ok(Self {
            model,
            signatures: signatures.unbind(),
            origin: origin.clone().unbind(),
            root: PyOnceLock::new(),
        })
    }

    pub fn entrance(&self) -> &Entrance {
        &self.origin.get().entrance
    }
}

#[pymethods]
impl Model {
    /// The module that was saved. It has all its attributes, even those that the model's own names hide.
    #[getter]
    fn root<'py>(&self, py: Python<'py>) -> PyResult<&Bound<'py, PyAny>> {
        let make = || {
            py.import("tensorkiln._objects")?
                .call_method1("load_object", (&self.origin, ""))
                .map(Bound::unbind)
        };
        self.root.get_or_try_init(py, make).map(|root| root.bind(py))
    }

    #[pyo3(signature = (*positional, **named))]
    fn __call__<'py>(
        this: &Bound<'py, Self>,
        positional: &Bound<'py, PyTuple>,
        named: Option<&Bound<'py, PyDict>>,
    ) -> PyResult<Bound<'py, PyAny>> {
        this.py().import("tensorkiln._objects")?.call_method1("function_of", (this,))?.call(positional, named)
    }

    fn __getattr__<'py>(this: &Bound<'py, Self>, name: &str) -> PyResult<Bound<'py, PyAny>> {
        this.py().import("tensorkiln._objects")?.call_method1("attribute_of", (this, name))
    }

    fn __dir__<'py>(this: &Bound<'py, Self>) -> PyResult<Bound<'py, PyAny>> {
        this.py().import("tensorkiln._objects")?.call_method1("names_of", (this,))
    }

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
        let given = items(feeds)?;
        let feeds = given.iter().map(|(name, value)| Ok((name.as_str(), from_python::tensor(name, value)?)));
        let feeds = feeds.collect::<Result<Vec<_>>>()?;
        let tensors = self
            .entrance()
            .run(py, |scope| scope.run(&self.model, &names(&fetches), &feeds, &names(&targets)))?;
        let arrays = tensors.into_iter().map(|tensor| to_python::array(py, tensor));
        Ok(PyList::new(py, arrays.collect::<Result<Vec<_>>>()?)?)
    }

    /// As `run`, but each result is a DeviceTensor, on the device that computed it.
    #[pyo3(signature = (fetches = Vec::new(), feeds = None, targets = Vec::new()))]
    #[pyo3(text_signature = "($self, fetches=(), feeds=None, targets=())")]
    fn run_on_device(
        &self,
        py: Python,
        fetches: Vec<String>,
        feeds: Option<&Bound<PyMapping>>,
        targets: Vec<String>,
    ) -> Result<Vec<DeviceTensor>> {
        let given = items(feeds)?;
        let feeds =
            given.iter().map(|(name, value)| Ok((name.as_str(), device::input(&self.model, name, value)?)));
        let feeds = feeds.collect::<Result<Vec<_>>>()?;
        let tensors = self
            .entrance()
            .run(py, |scope| scope.run_on_device(&self.model, &names(&fetches), &feeds, &names(&targets)))?;
        Ok(tensors.into_iter().map(DeviceTensor).collect())
    }

    /// Copies an array, a DeviceTensor or a DLPack tensor to the model's device, or to the one named.
    #[pyo3(signature = (value, device = None))]
    fn to_device(&self, value: &Bound<PyAny>, device: Option<&str>) -> Result<DeviceTensor> {
        Ok(DeviceTensor(match value.cast::<DeviceTensor>() {
            Ok(tensor) => self.model.copy_to_device(&tensor.get().0, device)?,
            Err(_) => device::copied(&self.model, "value", value, device)?,
        }))
    }

    /// The host's end of the channel whose ops have this `tensor_name`.
    fn channel(&self, name: &str) -> Result<Channel> {
        self.entrance().check()?;
        Ok(Channel { channel: self.model.channel(name)?, entrance: self.entrance().clone() })
    }

    /// Writes the variables as a checkpoint that TensorFlow restores. An older one there is replaced all at once.
    fn save_checkpoint(&self, py: Python, prefix: PathBuf) -> Result<()> {
        self.entrance().run(py, |scope| scope.save_checkpoint(&self.model, &prefix))
    }

    /// Gives the variables and mutable tables the values of a checkpoint. If that does not fit, nothing changes.
    fn restore_checkpoint(&self, py: Python, prefix: PathBuf) -> Result<()> {
        self.entrance().run(py, |scope| scope.restore_checkpoint(&self.model, &prefix))
    }

    #[getter]
    fn _load_again(&self) -> &Py<PyAny> {
        &self.origin.get().load_again
    }

    fn __reduce__<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
        (py.import("tensorkiln._signatures")?.getattr("load_model")?, (&self.origin,)).into_pyobject(py)
    }

    fn __repr__(&self) -> String {
        let names: Vec<_> = self.model.signatures().iter().map(tensorkiln::Signature::name).collect();
        format!("<Model with signatures [{}]>", names.join(", "))
    }
}

fn items<'py>(feeds: Option<&Bound<'py, PyMapping>>) -> PyResult<Vec<(String, Bound<'py, PyAny>)>> {
    feeds.map_or(Ok(Vec::new()), |feeds| feeds.items()?.extract())
}

fn names(names: &[String]) -> Vec<&str> {
    names.iter().map(String::as_str).collect()
}
