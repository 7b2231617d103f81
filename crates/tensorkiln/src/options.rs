use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

use itertools::Itertools;
use tensorkiln_cpu::CpuDevice;
use tensorkiln_cuda::{CudaDevice, Gpu, Libraries, Settings};
use tensorkiln_device::Interpreter;
use tensorkiln_error::{Error, Result, ensure, invalid};
use tensorkiln_runtime::SessionOptions;

use crate::custom_ops::CustomOps;
use crate::hooks::Hooks;
use crate::{Limits, Tensor};

/// Where a model runs. It prints and parses as `cpu`, `interpreter` or `cuda`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Device {
    /// Machine code for this processor.
    #[default]
    Cpu,
    /// The slow, simple reference that the other devices are tested against.
    Interpreter,
    /// The first NVIDIA GPU that the process can see.
    Cuda,
}

impl Device {
    pub(crate) const ALL: [Self; 3] = [Self::Cpu, Self::Interpreter, Self::Cuda];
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

/// What becomes of the devices that a graph names. It prints and parses as `ignore` or `graph`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Placement {
    /// Everything runs on the model's [`Device`].
    #[default]
    Ignore,
    /// Each node runs on the device that it names, and the devices run at the same time. One that this machine lacks
    /// is virtual: it keeps its name, and the CPU does its work.
    Graph,
}

impl fmt::Display for Placement {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.pad(match self {
            Self::Ignore => "ignore",
            Self::Graph => "graph",
        })
    }
}

impl FromStr for Placement {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        let found = [Self::Ignore, Self::Graph].into_iter().find(|placement| placement.to_string() == name);
        found.ok_or_else(|| invalid!("there is no placement {name:?}; the placements are: ignore, graph"))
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
    placement: Placement,
    strict: bool,
    tf32: bool,
    channel_timeout: Option<Duration>,
    pub(crate) limits: Limits,
    pub(crate) tags: Option<Vec<String>>,
    pub(crate) allowed_folders: Vec<PathBuf>,
    pub(crate) writable_folders: Vec<PathBuf>,
    pub(crate) preload: bool,
    pub(crate) hooks: Hooks,
    custom_ops: CustomOps,
}

/// The host, and the default device if that is another.
type Devices = (Arc<dyn tensorkiln_device::Device>, Option<Arc<dyn tensorkiln_device::Device>>);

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
    /// Paths are compared as they are written, so spell the folder as the model spells it. Symbolic links may also
    /// lead into it.
    pub fn allow_folder(mut self, folder: impl Into<PathBuf>) -> Self {
        self.allowed_folders.push(folder.into());
        self
    }

    /// Lets the model write and read files in this folder and below it, as a signature that saves its variables does. It
    /// may be given many times. By default a model writes no file.
    pub fn writable_folder(mut self, folder: impl Into<PathBuf>) -> Self {
        self.writable_folders.push(folder.into());
        self
    }

    /// Whether loading copies all the model's weights and assets into memory, so that nothing which is later done to its
    /// files can fail a call. That can double its memory. Off by default: each is then read, and verified, when it is
    /// first needed.
    pub fn preload(self, preload: bool) -> Self {
        Self { preload, ..self }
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

    /// Whether the devices that the graph names count. The default is [`Placement::Ignore`].
    pub fn placement(self, placement: Placement) -> Self {
        Self { placement, ..self }
    }

    /// Whether each call must compile as one computation. One that cannot then fails, and lists what prevents it.
    /// Off by default.
    pub fn strict(self, strict: bool) -> Self {
        Self { strict, ..self }
    }

    /// Whether a GPU may round the operands of large `f32` products and convolutions to 10 bits, which its tensor
    /// cores multiply several times faster. Off by default; other devices ignore it.
    pub fn tf32(self, tf32: bool) -> Self {
        Self { tf32, ..self }
    }

    /// How long a send or a receive waits for its peer. The default is 30 seconds.
    pub fn channel_timeout(self, timeout: Duration) -> Self {
        Self { channel_timeout: Some(timeout), ..self }
    }

    /// Bounds each call of the model, and its loading, which runs the model's own set-up code. There are no limits by
    /// default.
    pub fn limits(self, limits: Limits) -> Self {
        Self { limits, ..self }
    }

    pub(crate) fn for_runtime(&self) -> Result<SessionOptions> {
        let (defaults, (host, accelerator)) = (SessionOptions::default(), self.devices()?);
        Ok(SessionOptions {
            host: self.hooks.wrap_host.iter().fold(host, |host, wrap| wrap(host)),
            accelerator,
            host_ops: self.custom_ops.registry(),
            follows_graph: self.placement == Placement::Graph,
            is_strict: self.strict,
            channel_timeout: self.channel_timeout.unwrap_or(defaults.channel_timeout),
            ..defaults
        })
    }

    fn devices(&self) -> Result<Devices> {
        let threads = self.threads.unwrap_or(0);
        ensure!(threads <= MAX_THREADS, "cannot use {threads} threads; the limit is {MAX_THREADS}");
        let cpu = CpuDevice::from_environment(self.threads)?;
        Ok(match self.device {
            Device::Interpreter => (Arc::new(Interpreter::default()), None),
            Device::Cpu => (cpu, None),
            Device::Cuda => {
                let settings = Settings { tf32: self.tf32, libraries: Libraries::from_environment()? };
                (cpu.clone(), Some(Arc::new(CudaDevice::new(Gpu::get()?, settings, cpu))))
            }
        })
    }
}
