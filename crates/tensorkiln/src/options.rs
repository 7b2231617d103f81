use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;
use std::sync::Arc;

use itertools::Itertools;
use tk_cpu::CpuBackend;
use tk_device::{Backend, Interpreter};
use tk_error::{Error, Result, ensure, invalid, unsupported};

use crate::Tensor;
use crate::custom_ops::CustomOps;

/// Where a model runs. It prints and parses as `cpu`, `interpreter` or `cuda`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Device {
    /// Machine code for this processor.
    #[default]
    Cpu,
    /// The slow, simple reference that the other devices are tested against.
    Interpreter,
    /// An NVIDIA GPU.
    Cuda,
}

impl Device {
    const ALL: [Self; 3] = [Self::Cpu, Self::Interpreter, Self::Cuda];
}

impl fmt::Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.pad(match self {
            Self::Cpu => "cpu",
            Self::Interpreter => "interpreter",
            Self::Cuda => "cuda",
        })
    }
}

impl FromStr for Device {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        let found = Self::ALL.into_iter().find(|device| device.to_string().eq_ignore_ascii_case(name));
        found.ok_or_else(|| {
            invalid!("there is no device {name:?}; the devices are: {}", Self::ALL.iter().format(", "))
        })
    }
}

/// How to load a model.
///
/// ```
/// use tensorkiln::{Device, Options};
///
/// let options = Options::new().device(Device::Cpu).threads(4).tags(["serve", "gpu"]);
/// ```
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Options {
    device: Device,
    threads: Option<usize>,
    pub(crate) tags: Option<Vec<String>>,
    pub(crate) allowed_folders: Vec<PathBuf>,
    pub(crate) custom_ops: CustomOps,
}

/// Far above any machine's cores, and below what an operating system refuses.
const MAX_THREADS: usize = 1024;

impl Options {
    /// The defaults.
    pub fn new() -> Self {
        Self::default()
    }

    /// Where to run. The default is [`Device::Cpu`].
    pub fn device(self, device: Device) -> Self {
        Self { device, ..self }
    }

    /// How many threads a call may use. The default, which 0 also selects, is one for each core.
    pub fn threads(self, threads: usize) -> Self {
        Self { threads: (threads > 0).then_some(threads), ..self }
    }

    /// Picks the graph of a SavedModel that has exactly these tags. The default is its only graph, or else the one
    /// tagged `serve`.
    pub fn tags(self, tags: impl IntoIterator<Item: Into<String>>) -> Self {
        Self { tags: Some(tags.into_iter().map(Into::into).collect()), ..self }
    }

    /// Lets the model read files in this folder and below it, as well as in its own. It may be given many times.
    ///
    /// Paths are compared as they are written, so spell the folder as the model spells it.
    pub fn allow_folder(mut self, folder: impl Into<PathBuf>) -> Self {
        self.allowed_folders.push(folder.into());
        self
    }

    /// Supplies an op that Tensorkiln lacks, as a function from the node's inputs to its outputs.
    ///
    /// The op is one of TensorFlow's, or a custom one whose definition is in the model, as in every SavedModel.
    /// Where Tensorkiln has the op itself, its own is used. Concurrent calls may run the function at once.
    ///
    /// ```
    /// use tensorkiln::{Options, Tensor};
    ///
    /// let options = Options::new().host_op("ZeroOut", |inputs| {
    ///     let mut values = inputs[0].as_slice::<i32>()?.to_vec();
    ///     values.iter_mut().skip(1).for_each(|value| *value = 0);
    ///     Ok(vec![Tensor::new(inputs[0].shape(), values)?])
    /// });
    /// ```
    pub fn host_op(
        mut self,
        op: impl Into<String>,
        function: impl Fn(&[Tensor]) -> Result<Vec<Tensor>> + Send + Sync + 'static,
    ) -> Self {
        self.custom_ops.0.insert(op.into(), Arc::new(function));
        self
    }

    pub(crate) fn backend(&self) -> Result<Arc<dyn Backend>> {
        let threads = self.threads.unwrap_or(0);
        ensure!(threads <= MAX_THREADS, "cannot use {threads} threads; the limit is {MAX_THREADS}");
        match self.device {
            Device::Interpreter => Ok(Arc::new(Interpreter)),
            Device::Cpu => Ok(Arc::new(CpuBackend::new(self.threads))),
            Device::Cuda => Err(unsupported!("device {} is not available in this build", self.device)),
        }
    }
}
