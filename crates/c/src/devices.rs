//! `TF_DeviceList`. A session has one device, the CPU.

use std::ffi::{CStr, c_char, c_int};

use tensorkiln::unstable::errors::ensure;

use crate::session::Session;
use crate::status::{Outcome, report};

#[derive(Clone, Copy)]
struct Device {
    name: &'static CStr,
    kind: &'static CStr,
    /// TensorFlow reports this for every CPU, and it bounds nothing.
    memory_bytes: i64,
    /// Changes if a remote device starts again, and is never zero.
    incarnation: u64,
}

const CPU: Device = Device {
    name: c"/job:localhost/replica:0/task:0/device:CPU:0",
    kind: c"CPU",
    memory_bytes: 256 << 20,
    incarnation: 1,
};

struct DeviceList(Device);

impl DeviceList {
    fn get(&self, index: c_int, status: Outcome) -> Option<Device> {
        report(status, || {
            ensure!(index == 0, "there is one device, so none at index {index}");
            Ok(self.0)
        })
    }
}

#[unsafe(no_mangle)]
extern "C" fn TF_SessionListDevices(_: &Session, status: Outcome) -> Option<Box<DeviceList>> {
    report(status, || Ok(Box::new(DeviceList(CPU))))
}

#[unsafe(no_mangle)]
extern "C" fn TF_DeleteDeviceList(_: Option<Box<DeviceList>>) {}

#[unsafe(no_mangle)]
extern "C" fn TF_DeviceListCount(list: Option<&DeviceList>) -> c_int {
    list.is_some().into()
}

#[unsafe(no_mangle)]
extern "C" fn TF_DeviceListName(list: &DeviceList, index: c_int, status: Outcome) -> *const c_char {
    list.get(index, status).map_or(std::ptr::null(), |device| device.name.as_ptr())
}

#[unsafe(no_mangle)]
extern "C" fn TF_DeviceListType(list: &DeviceList, index: c_int, status: Outcome) -> *const c_char {
    list.get(index, status).map_or(std::ptr::null(), |device| device.kind.as_ptr())
}

#[unsafe(no_mangle)]
extern "C" fn TF_DeviceListMemoryBytes(list: &DeviceList, index: c_int, status: Outcome) -> i64 {
    list.get(index, status).map_or(-1, |device| device.memory_bytes)
}

#[unsafe(no_mangle)]
extern "C" fn TF_DeviceListIncarnation(list: &DeviceList, index: c_int, status: Outcome) -> u64 {
    list.get(index, status).map_or(0, |device| device.incarnation)
}
