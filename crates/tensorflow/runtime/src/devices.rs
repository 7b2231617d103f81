//! A session's devices, and how values get to them.

use std::sync::Arc;

use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use tensorkiln_device::{Device, DeviceName, DeviceTensor, VirtualDevice};
use tensorkiln_error::{Error, ErrorKind, Result};
use tensorkiln_tensor::DType;
use tensorkiln_value::Value;

/// Each device that a call uses takes a thread.
const MAX_DEVICES: usize = 256;

pub struct Devices {
    default: Arc<dyn Device>,
    host: Arc<dyn Device>,
    by_name: Mutex<FxHashMap<DeviceName, Arc<dyn Device>>>,
}

impl Devices {
    pub(crate) fn new(host: Arc<dyn Device>, accelerator: Option<Arc<dyn Device>>) -> Self {
        let default = accelerator.unwrap_or_else(|| host.clone());
        let by_name = Mutex::new([(default.name().clone(), default.clone())].into_iter().collect());
        Self { default, host, by_name }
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
        let on_host = || Arc::new(VirtualDevice { name: name.clone(), host: self.host.clone() }) as _;
        Ok(by_name.entry(name.clone()).or_insert_with(on_host).clone())
    }
}

/// The value as the steps on `device` take it.
pub(crate) fn arriving(device: &Arc<dyn Device>, value: Value) -> Result<Value> {
    if can_travel(&value) { Ok(value.to_device_tensor()?.moved_to(Some(device))?.into()) } else { Ok(value) }
}

/// A value that steps on `device` gave, marked as being there.
pub(crate) fn leaving(device: &Arc<dyn Device>, value: Value) -> Result<Value> {
    match &value {
        Value::Tensor(tensor) if can_travel(&value) && device.memory().is_none() => {
            Ok(Value::OnDevice(Box::new(DeviceTensor::computed_on(device, tensor)?)))
        }
        _ => Ok(value),
    }
}

/// Strings, lists and handles stay on the host.
fn can_travel(value: &Value) -> bool {
    value.shape().is_some_and(|shape| shape.dtype() != DType::String)
}
