//! The card as one model's device.

use std::sync::Arc;

use tensorkiln_codegen::Target;
use tensorkiln_device::{
    Buffer, Device, DeviceName, DeviceTensor, Download, Event, Executable, Interpreted, Memory, has_strings,
};
use tensorkiln_error::{Result, invalid};
use tensorkiln_hlo::{Context, Program};
use tensorkiln_tensor::{Shape, Tensor};

use crate::executable::CudaExecutable;
use crate::gpu::memory::DeviceBlock;
use crate::{Gpu, Plan};

#[derive(Clone, Copy, Debug, Default)]
pub struct Settings {
    /// Whether the libraries may round the operands of `f32` products to 10 bits, for their tensor cores.
    pub tf32: bool,
    pub libraries: Libraries,
}

/// Which products and convolutions cuBLASLt and cuDNN are offered.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Libraries {
    #[default]
    WhereFaster,
    Always,
    Never,
}

impl Libraries {
    const VARIABLE: &str = "TENSORKILN_CUDA_LIBRARIES";

    pub fn from_environment() -> Result<Self> {
        match std::env::var(Self::VARIABLE).unwrap_or_default().as_str() {
            "" => Ok(Self::WhereFaster),
            "always" => Ok(Self::Always),
            "never" => Ok(Self::Never),
            other => Err(invalid!("{} is {other:?}, but may only be always or never", Self::VARIABLE)),
        }
    }
}

pub struct CudaDevice {
    name: DeviceName,
    pub(crate) gpu: &'static Gpu,
    pub(crate) settings: Settings,
    /// It computes what depends only on weights.
    pub(crate) host: Arc<dyn Target + Send + Sync>,
    queued_work: Arc<dyn Event>,
}

/// With one stream, it stands for the end of any work.
struct QueuedWork(&'static Gpu);

impl Event for QueuedWork {
    fn wait(&self) -> Result<()> {
        self.0.wait()
    }
}

impl CudaDevice {
    pub fn new(gpu: &'static Gpu, settings: Settings, host: Arc<dyn Target + Send + Sync>) -> Self {
        Self { name: DeviceName::new("GPU", 0), gpu, settings, host, queued_work: Arc::new(QueuedWork(gpu)) }
    }

    /// What [`Device::compile`] would load, for a program without strings.
    pub fn plan(&self, program: Program, context: &Context) -> Result<Plan> {
        Plan::new(self, program, context)
    }

    fn buffer(&self, block: DeviceBlock) -> Buffer {
        Buffer::new(block).written_by(self.queued_work.clone())
    }
}

/// Copies an array that another library has on the card, after that library's work on the default stream.
///
/// # Safety
/// `device` stands for [`Gpu::get`], where `address` holds a dense array of this shape until this returns.
#[allow(unsafe_code)]
pub unsafe fn import(device: &Arc<dyn Device>, address: u64, shape: &Shape) -> Result<DeviceTensor> {
    let gpu = Gpu::get()?;
    // SAFETY: the caller's promise, and the wait below.
    let copy = |_: &dyn Memory| unsafe { gpu.duplicate(address, shape.byte_size()) }.map(Buffer::new);
    DeviceTensor::new(device, shape, copy).and_then(|tensor| gpu.wait().map(|()| tensor))
}

/// Where a tensor lies in the card's memory; 0 if it is empty. It is an error if the tensor is elsewhere.
pub fn address_of(tensor: &DeviceTensor) -> Result<u64> {
    tensor.buffer().map_or(Ok(0), |buffer| Ok(buffer.memory::<DeviceBlock>()?.address))
}

/// As [`address_of`], for another library, whose streams may go on using the memory after the tensor is dropped.
pub fn lend(tensor: &DeviceTensor) -> Result<u64> {
    tensor.buffer().map(Buffer::memory).transpose()?.into_iter().for_each(DeviceBlock::lend);
    address_of(tensor)
}

impl Device for CudaDevice {
    fn name(&self) -> &DeviceName {
        &self.name
    }

    fn memory(&self) -> Option<&dyn Memory> {
        Some(self)
    }

    fn compile(self: Arc<Self>, program: Program, context: &Context) -> Result<Box<dyn Executable>> {
        if has_strings(&program.computation) {
            return Ok(Box::new(Interpreted(program)));
        }
        let plan = self.plan(program, context)?;
        tracing::debug!("launching on {}:\n{}", self.name, plan.to_string().trim_end());
        Ok(Box::new(CudaExecutable::new(self, plan)?))
    }
}

#[allow(unsafe_code)]
impl Memory for CudaDevice {
    fn allocate(&self, shape: &Shape) -> Result<Buffer> {
        self.gpu.allocate(shape.byte_size()).map(|block| self.buffer(block))
    }

    fn copy_to_device(&self, source: &Tensor) -> Result<Buffer> {
        self.gpu.upload(source.as_bytes()?).map(|block| self.buffer(block))
    }

    fn copy_to_host(&self, source: &Buffer, shape: &Shape) -> Result<Download> {
        let (gpu, source, shape) = (self.gpu, source.clone(), shape.clone());
        // SAFETY: the block holds that much, and strings never get to the card.
        Ok(Box::new(move || unsafe { gpu.read(source.memory::<DeviceBlock>()?.holding(&shape)?, &shape) }))
    }

    fn copy_within(&self, source: &Buffer, shape: &Shape) -> Result<Buffer> {
        let from = source.memory::<DeviceBlock>()?.holding(shape)?;
        // SAFETY: the block holds that much, and whatever writes it next comes later in the stream.
        unsafe { self.gpu.duplicate(from, shape.byte_size()) }.map(|block| self.buffer(block))
    }

    fn sync(&self) -> Result<()> {
        self.gpu.wait()
    }
}
