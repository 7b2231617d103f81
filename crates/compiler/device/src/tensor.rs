use std::fmt::{self, Display};
use std::sync::Arc;

use tensorkiln_error::{Error, Result, ensure, unsupported};
use tensorkiln_tensor::{DType, Shape, Tensor};

use crate::{Buffer, Device};

/// An array on a device. Clones share its buffer. Every transfer goes through here, and is logged.
#[derive(Clone)]
pub struct DeviceTensor {
    device: Arc<dyn Device>,
    shape: Shape,
    /// An empty array has none.
    buffer: Option<Buffer>,
}

impl DeviceTensor {
    /// `make` gives the buffer, unless the array is empty.
    pub fn new(
        device: &Arc<dyn Device>,
        shape: &Shape,
        make: impl FnOnce() -> Result<Buffer>,
    ) -> Result<Self> {
        let buffer = (!shape.is_empty()).then(make).transpose()?;
        Ok(Self { device: device.clone(), shape: shape.clone(), buffer })
    }

    /// Starts a copy from the host. The source may be shared, so one that is borrowed must outlast the result.
    pub fn upload(device: &Arc<dyn Device>, source: &Tensor) -> Result<Self> {
        let name = device.name();
        if source.dtype() == DType::String && !device.shares_host_memory() {
            return Err(unsupported!("{name} cannot hold strings"));
        }
        let copy = Self::new(device, source.shape(), || device.copy_to_device(source));
        let copy = copy.map_err(|error| failed(error, source.shape(), "host", name))?;
        log("host", source.shape(), name, &copy.shape);
        Ok(copy)
    }

    /// A host tensor that a step on `device` gave. If the device shares the host's memory, it is there already.
    pub fn computed_on(device: &Arc<dyn Device>, tensor: &Tensor) -> Result<Self> {
        match device.shares_host_memory() {
            true => Self::new(device, tensor.shape(), || Ok(Buffer::new(tensor.clone()))),
            false => Self::upload(device, tensor),
        }
    }

    /// Copies the elements to the host, and waits for them.
    pub fn download(&self) -> Result<Tensor> {
        let name = self.device.name();
        let copy = match &self.buffer {
            Some(buffer) => self.device.copy_to_host(buffer, &self.shape).and_then(|finish| finish()),
            None => Tensor::zeros(self.shape.clone()),
        };
        let copy = copy.map_err(|error| failed(error, &self.shape, name, "host"))?;
        log(name, &self.shape, "host", copy.shape());
        Ok(copy)
    }

    /// Starts a copy within this array's device, or else to another one by way of the host.
    pub fn copy_to(&self, device: &Arc<dyn Device>) -> Result<Self> {
        if !self.is_on(device) {
            return Self::upload(device, &self.download()?);
        }
        let name = device.name();
        let buffer = self.buffer.as_ref().map(|buffer| device.copy_within(buffer, &self.shape)).transpose();
        let buffer = buffer.map_err(|error| failed(error, &self.shape, name, name))?;
        let copy = Self { buffer, ..self.clone() };
        log(name, &self.shape, name, &copy.shape);
        Ok(copy)
    }

    /// The same buffer with other dimensions.
    pub fn reshaped(&self, dims: &[usize]) -> Result<Self> {
        let shape = Shape::new(self.shape.dtype(), dims)?;
        ensure!(shape.len() == self.shape.len(), "cannot view {} as {shape}", self.shape);
        Ok(Self { shape, ..self.clone() })
    }

    /// The elements where they lie, if that is in the host's memory.
    pub fn in_host_memory(&self) -> Option<Tensor> {
        match &self.buffer {
            Some(buffer) => buffer.memory::<Tensor>().ok()?.reshaped(self.shape.dims()).ok(),
            None => Tensor::zeros(self.shape.clone()).ok(),
        }
    }

    /// Waits for the copy or the program that writes the array.
    pub fn wait(&self) -> Result<()> {
        self.buffer.as_ref().map_or(Ok(()), Buffer::wait)
    }

    /// Each model has devices of its own, but those that stand for one card share its memory.
    pub fn is_on(&self, device: &Arc<dyn Device>) -> bool {
        let are_cards = !self.device.shares_host_memory() && !device.shares_host_memory();
        Arc::ptr_eq(&self.device, device) || are_cards && self.device.name() == device.name()
    }

    /// Copies the elements if anything else holds them, so that they may be written.
    pub fn make_unique(&mut self) -> Result<()> {
        if !self.buffer.as_ref().is_none_or(Buffer::is_unique) {
            *self = self.copy_to(&self.device)?;
        }
        Ok(())
    }

    pub fn device(&self) -> &Arc<dyn Device> {
        &self.device
    }

    pub fn shape(&self) -> &Shape {
        &self.shape
    }

    pub fn buffer(&self) -> Option<&Buffer> {
        self.buffer.as_ref()
    }
}

/// `f32[2, 3] on /device:TPU:0`.
impl fmt::Debug for DeviceTensor {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{} on {}", self.shape, self.device.name())
    }
}

fn log(from: impl Display, source: &Shape, to: impl Display, target: &Shape) {
    tracing::debug!(target: "tensorkiln::transfer", "{source} on {from} -> {target} on {to}");
}

fn failed(error: Error, shape: &Shape, from: impl Display, to: impl Display) -> Error {
    error.context(format_args!("cannot copy {shape} from {from} to {to}"))
}
