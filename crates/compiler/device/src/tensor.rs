use std::fmt::{self, Display};
use std::sync::Arc;

use tensorkiln_error::{Error, Result, ensure, internal, unsupported};
use tensorkiln_limits::Budget;
use tensorkiln_tensor::{DType, Shape, Tensor};

use crate::{Buffer, Device, DeviceName, Memory};

/// An array on the host or on a device. Clones share its memory. Every transfer goes through here, and is logged.
#[derive(Clone)]
pub struct DeviceTensor(Place);

#[derive(Clone)]
enum Place {
    /// With the device that it was put on, unless it is simply the host's.
    Host(Tensor, Option<Arc<dyn Device>>),
    /// In a device's own memory. An empty array has no buffer.
    Own { device: Arc<dyn Device>, shape: Shape, buffer: Option<Buffer> },
}

impl DeviceTensor {
    /// An array in a device's own memory. `make` gives the buffer, unless the array is empty.
    pub fn new(
        device: &Arc<dyn Device>,
        shape: &Shape,
        make: impl FnOnce(&dyn Memory) -> Result<Buffer>,
    ) -> Result<Self> {
        let buffer = (!shape.is_empty()).then(|| make(own_memory(device)?)).transpose()?;
        Ok(Self(Place::Own { device: device.clone(), shape: shape.clone(), buffer }))
    }

    /// Starts a copy from the host. The source may be shared, so one that is borrowed must outlast the result.
    pub fn upload(device: &Arc<dyn Device>, source: &Tensor) -> Result<Self> {
        let (name, shape) = (device.name(), source.shape());
        let copy = match device.memory() {
            None => Self(Place::Host(source.clone(), Some(device.clone()))),
            Some(_) if shape.dtype() == DType::String => {
                return Err(unsupported!("{name} cannot hold strings"));
            }
            Some(_) => Self::new(device, shape, |memory| memory.copy_to_device(source))
                .map_err(|error| failed(error, shape, "host", name))?,
        };
        log("host", shape, name, copy.shape());
        Ok(copy)
    }

    /// A host tensor that a step on `device` gave. If the device works in the host's memory, it is there already.
    pub fn computed_on(device: &Arc<dyn Device>, tensor: &Tensor) -> Result<Self> {
        match device.memory() {
            None => Ok(Self(Place::Host(tensor.clone(), Some(device.clone())))),
            Some(_) => Self::upload(device, tensor),
        }
    }

    /// Copies the elements to the host, unless they are in its memory, and waits for them.
    #[inline]
    pub fn download(&self) -> Result<Tensor> {
        match &self.0 {
            Place::Host(tensor, None) => Ok(tensor.clone()),
            _ => self.transfer_to_host(),
        }
    }

    fn transfer_to_host(&self) -> Result<Tensor> {
        let copy = match &self.0 {
            Place::Host(tensor, _) => Ok(tensor.clone()),
            Place::Own { shape, buffer: None, .. } => Tensor::zeros(shape.clone()),
            Place::Own { device, shape, buffer: Some(buffer) } => {
                own_memory(device)?.copy_to_host(buffer, shape).and_then(|finish| finish())
            }
        };
        let copy = copy.map_err(|error| failed(error, self.shape(), self.device_name(), "host"))?;
        log(self.device_name(), self.shape(), "host", copy.shape());
        Ok(copy)
    }

    /// Starts a copy within this array's device, or else to another one by way of the host.
    pub fn copy_to(&self, device: &Arc<dyn Device>) -> Result<Self> {
        if !self.is_on(device) {
            return Self::upload(device, &self.download()?);
        }
        let (name, shape) = (device.name(), self.shape());
        let copy = match self.buffer() {
            Some(buffer) => Self::new(device, shape, |memory| memory.copy_within(buffer, shape))
                .map_err(|error| failed(error, shape, name, name))?,
            None => self.clone(),
        };
        log(name, shape, name, copy.shape());
        Ok(copy)
    }

    /// The array on a device or, with none, on the host. It is copied only if it is elsewhere.
    #[inline]
    pub fn moved_to(self, device: Option<&Arc<dyn Device>>) -> Result<Self> {
        match (device, &self.0) {
            (None, Place::Host(..)) => Ok(self),
            (None, Place::Own { .. }) => self.download().map(Self::from),
            (Some(device), _) if self.is_on(device) => Ok(self),
            (Some(device), _) => self.copy_to(device),
        }
    }

    /// The same memory with other dimensions.
    pub fn reshaped(&self, dims: &[usize]) -> Result<Self> {
        let mut view = self.clone();
        match &mut view.0 {
            Place::Host(tensor, _) => *tensor = tensor.reshaped(dims)?,
            Place::Own { shape, .. } => {
                let new = Shape::new(shape.dtype(), dims)?;
                ensure!(new.len() == shape.len(), "cannot view {shape} as {new}");
                *shape = new;
            }
        }
        Ok(view)
    }

    /// An array that does not depend on a caller's memory.
    pub fn detached(self) -> Result<Self> {
        match self.0 {
            Place::Host(tensor, device) => Ok(Self(Place::Host(tensor.detached()?, device))),
            Place::Own { .. } => Ok(self),
        }
    }

    /// The elements where they lie, if that is in the host's memory.
    #[inline]
    pub fn in_host_memory(&self) -> Option<&Tensor> {
        if let Place::Host(tensor, _) = &self.0 { Some(tensor) } else { None }
    }

    /// As [`Self::in_host_memory`], giving the array back if it is elsewhere.
    #[inline]
    pub fn into_host_memory(self) -> Result<Tensor, Self> {
        if let Place::Host(tensor, _) = self.0 { Ok(tensor) } else { Err(self) }
    }

    /// Waits for the copy or the program that writes the array.
    pub fn wait(&self) -> Result<()> {
        self.buffer().map_or(Ok(()), Buffer::wait)
    }

    /// Each model has devices of its own, but those that stand for one card share its memory.
    pub fn is_on(&self, other: &Arc<dyn Device>) -> bool {
        match &self.0 {
            Place::Host(_, device) => device.as_ref().is_some_and(|device| Arc::ptr_eq(device, other)),
            Place::Own { device, .. } => other.memory().is_some() && device.name() == other.name(),
        }
    }

    /// Whether nothing else holds its memory, so that it may be written.
    #[inline]
    pub fn is_unique(&mut self) -> bool {
        match &mut self.0 {
            Place::Host(tensor, _) => tensor.is_unique(),
            Place::Own { buffer, .. } => buffer.as_ref().is_none_or(Buffer::is_unique),
        }
    }

    /// Copies the elements if anything else holds them.
    pub fn make_unique(&mut self, budget: &Budget) -> Result<()> {
        if self.is_unique() {
            return Ok(());
        }
        match &mut self.0 {
            Place::Host(tensor, _) => {
                let charge = budget.charge(tensor.shape().byte_size())?;
                *tensor = tensor.copied()?.with_charge(charge);
            }
            Place::Own { device, .. } => {
                let device = device.clone();
                *self = self.copy_to(&device)?;
            }
        }
        Ok(())
    }

    /// Absent if it is simply the host's.
    pub fn device(&self) -> Option<&Arc<dyn Device>> {
        match &self.0 {
            Place::Host(_, device) => device.as_ref(),
            Place::Own { device, .. } => Some(device),
        }
    }

    pub fn device_name(&self) -> DeviceName {
        self.device().map_or_else(DeviceName::cpu, |device| device.name().clone())
    }

    #[inline]
    pub fn shape(&self) -> &Shape {
        match &self.0 {
            Place::Host(tensor, _) => tensor.shape(),
            Place::Own { shape, .. } => shape,
        }
    }

    /// Its block of a device's own memory, if it has one.
    pub fn buffer(&self) -> Option<&Buffer> {
        if let Place::Own { buffer, .. } = &self.0 { buffer.as_ref() } else { None }
    }
}

impl From<Tensor> for DeviceTensor {
    #[inline]
    fn from(tensor: Tensor) -> Self {
        Self(Place::Host(tensor, None))
    }
}

/// `f32[2, 3] on /device:TPU:0`.
impl fmt::Debug for DeviceTensor {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{} on {}", self.shape(), self.device_name())
    }
}

fn own_memory(device: &Arc<dyn Device>) -> Result<&dyn Memory> {
    device.memory().ok_or_else(|| internal!("{} has no memory of its own", device.name()))
}

fn log(from: impl Display, source: &Shape, to: impl Display, target: &Shape) {
    tracing::debug!(target: "tensorkiln::transfer", "{source} on {from} -> {target} on {to}");
}

fn failed(error: Error, shape: &Shape, from: impl Display, to: impl Display) -> Error {
    error.context(format_args!("cannot copy {shape} from {from} to {to}"))
}
