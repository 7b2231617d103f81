//! A session's devices, and how values get to them.

use std::any::Any;
use std::sync::Arc;

use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use tensorkiln_device::{Backend, Device, DeviceName, DeviceTensor, HostDevice};
use tensorkiln_error::{Error, ErrorKind, Result};
use tensorkiln_tensor::{DType, Shape, Tensor};
use tensorkiln_value::{Resident, Value};

/// Each device that a call uses takes a thread.
const MAX_DEVICES: usize = 256;

pub struct Devices {
    default: Arc<dyn Device>,
    host_backend: Arc<dyn Backend>,
    by_name: Mutex<FxHashMap<DeviceName, Arc<dyn Device>>>,
}

impl Devices {
    pub(crate) fn new(host_backend: Arc<dyn Backend>, accelerator: Option<Arc<dyn Device>>) -> Self {
        let default =
            accelerator.unwrap_or_else(|| Arc::new(HostDevice::new(DeviceName::cpu(), host_backend.clone())));
        let by_name = Mutex::new([(default.name().clone(), default.clone())].into_iter().collect());
        Self { default, host_backend, by_name }
    }

    /// Where a node runs unless it is placed elsewhere.
    pub fn default_device(&self) -> &Arc<dyn Device> {
        &self.default
    }

    /// The device of this name, which is a virtual one if there is no such hardware.
    pub fn named(&self, name: &DeviceName) -> Result<Arc<dyn Device>> {
        let mut by_name = self.by_name.lock();
        if by_name.len() == MAX_DEVICES && !by_name.contains_key(name) {
            let message = format!("cannot add {name}: a model may have {MAX_DEVICES} devices");
            return Err(Error::new(ErrorKind::ResourceExhausted, message));
        }
        let on_host = || Arc::new(HostDevice::new(name.clone(), self.host_backend.clone())) as _;
        Ok(by_name.entry(name.clone()).or_insert_with(on_host).clone())
    }
}

struct OnDevice(DeviceTensor);

impl Resident for OnDevice {
    fn shape(&self) -> &Shape {
        self.0.shape()
    }

    fn download(&self) -> Result<Tensor> {
        self.0.download()
    }
}

/// A value that stays on its device until the host needs it.
pub(crate) fn resident(tensor: DeviceTensor) -> Value {
    Value::Resident(Arc::new(OnDevice(tensor)))
}

pub(crate) fn as_resident(value: &Value) -> Option<&DeviceTensor> {
    let Value::Resident(resident) = value else { return None };
    (&**resident as &dyn Any).downcast_ref().map(|OnDevice(tensor)| tensor)
}

/// A tensor on `device`, which is copied if it is elsewhere.
pub(crate) fn moved_to(device: &Arc<dyn Device>, value: &Value) -> Result<DeviceTensor> {
    match as_resident(value) {
        Some(tensor) if tensor.is_on(device) => Ok(tensor.clone()),
        Some(tensor) => tensor.copy_to(device),
        None => DeviceTensor::upload(device, value.as_tensor()?),
    }
}

/// The value as the steps on `device` take it.
pub(crate) fn arriving(device: &Arc<dyn Device>, value: Value) -> Result<Value> {
    if !can_travel(&value) {
        return Ok(value);
    }
    let tensor = moved_to(device, &value)?;
    Ok(tensor.in_host_memory().map_or_else(|| resident(tensor), Value::Tensor))
}

/// A value that steps on `device` gave, marked as being there.
pub(crate) fn leaving(device: &Arc<dyn Device>, value: Value) -> Result<Value> {
    match &value {
        Value::Tensor(tensor) if can_travel(&value) && device.shares_host_memory() => {
            DeviceTensor::computed_on(device, tensor).map(resident)
        }
        _ => Ok(value),
    }
}

/// Strings, lists and handles stay on the host.
fn can_travel(value: &Value) -> bool {
    matches!(value, Value::Resident(_)) || matches!(value, Value::Tensor(it) if it.dtype() != DType::String)
}
