//! The driver's API, as `cuda.h` declares it. `_v2` names are those that its macros choose.

use std::ffi::{c_char, c_int, c_uint, c_void};

use tensorkiln_error::{Error, ErrorKind, Result};

use super::search::{Search, Wanted};
use super::{DevicePointer, Handle, Status, functions, text_at};

const OUT_OF_MEMORY: Status = 2;
pub(crate) const NOT_READY: Status = 600;

pub(crate) const MULTIPROCESSOR_COUNT: c_int = 16;
pub(crate) const COMPUTE_CAPABILITY_MAJOR: c_int = 75;
pub(crate) const COMPUTE_CAPABILITY_MINOR: c_int = 76;

pub(crate) const STREAM_DEFAULT: c_uint = 0;
pub(crate) const STREAM_NON_BLOCKING: c_uint = 1;
pub(crate) const EVENT_DISABLE_TIMING: c_uint = 2;
pub(crate) const HOST_ALLOC_DEVICE_MAP: c_uint = 2;
pub(crate) const CAPTURE_RELAXED: c_int = 2;

functions!(Api {
    fn cuGetErrorString(status: Status, text: *mut *const c_char) -> Status;
    fn cuInit(flags: c_uint) -> Status;
    fn cuDriverGetVersion(version: *mut c_int) -> Status;
    fn cuDeviceGet(device: *mut c_int, ordinal: c_int) -> Status;
    fn cuDeviceGetName(name: *mut c_char, len: c_int, device: c_int) -> Status;
    fn cuDeviceGetAttribute(value: *mut c_int, attribute: c_int, device: c_int) -> Status;
    fn cuDeviceTotalMem_v2(bytes: *mut usize, device: c_int) -> Status;
    fn cuDevicePrimaryCtxRetain(context: *mut Handle, device: c_int) -> Status;
    fn cuCtxPushCurrent_v2(context: Handle) -> Status;
    fn cuCtxPopCurrent_v2(context: *mut Handle) -> Status;
    fn cuStreamCreate(stream: *mut Handle, flags: c_uint) -> Status;
    fn cuEventCreate(event: *mut Handle, flags: c_uint) -> Status;
    fn cuEventRecord(event: Handle, stream: Handle) -> Status;
    fn cuEventQuery(event: Handle) -> Status;
    fn cuEventSynchronize(event: Handle) -> Status;
    fn cuMemAlloc_v2(block: *mut DevicePointer, bytes: usize) -> Status;
    fn cuMemFree_v2(block: DevicePointer) -> Status;
    fn cuMemHostAlloc(block: *mut *mut c_void, bytes: usize, flags: c_uint) -> Status;
    fn cuMemHostGetDevicePointer_v2(on_device: *mut DevicePointer, on_host: *mut c_void, flags: c_uint) -> Status;
    fn cuMemcpyHtoDAsync_v2(to: DevicePointer, from: *const c_void, bytes: usize, stream: Handle) -> Status;
    fn cuMemcpyDtoHAsync_v2(to: *mut c_void, from: DevicePointer, bytes: usize, stream: Handle) -> Status;
    fn cuMemcpyDtoDAsync_v2(to: DevicePointer, from: DevicePointer, bytes: usize, stream: Handle) -> Status;
    fn cuModuleLoadData(module: *mut Handle, image: *const c_void) -> Status;
    fn cuModuleUnload(module: Handle) -> Status;
    fn cuModuleGetFunction(function: *mut Handle, module: Handle, name: *const c_char) -> Status;
    fn cuOccupancyMaxActiveBlocksPerMultiprocessor(blocks: *mut c_int, function: Handle, threads: c_int, shared: usize) -> Status;
    fn cuLaunchKernel(
        function: Handle, grid_x: c_uint, grid_y: c_uint, grid_z: c_uint, block_x: c_uint, block_y: c_uint,
        block_z: c_uint, shared: c_uint, stream: Handle, parameters: *mut *mut c_void, extra: *mut *mut c_void
    ) -> Status;
    fn cuLaunchCooperativeKernel(
        function: Handle, grid_x: c_uint, grid_y: c_uint, grid_z: c_uint, block_x: c_uint, block_y: c_uint,
        block_z: c_uint, shared: c_uint, stream: Handle, parameters: *mut *mut c_void
    ) -> Status;
    fn cuStreamBeginCapture_v2(stream: Handle, mode: c_int) -> Status;
    fn cuStreamEndCapture(stream: Handle, graph: *mut Handle) -> Status;
    fn cuGraphInstantiateWithFlags(executable: *mut Handle, graph: Handle, flags: u64) -> Status;
    fn cuGraphLaunch(executable: Handle, stream: Handle) -> Status;
    fn cuGraphDestroy(graph: Handle) -> Status;
    fn cuGraphExecDestroy(executable: Handle) -> Status;
});

pub(crate) struct Driver {
    pub api: Api,
}

impl Driver {
    pub fn load(search: &Search) -> Result<Self> {
        let wanted = Wanted { name: "NVIDIA's driver", files: vec!["libcuda.so.1".into()], wheel: None };
        search.load(&wanted, Api::bind).map(|api| Self { api })
    }

    pub fn check(&self, function: &str, status: Status) -> Result<()> {
        if status == 0 {
            return Ok(());
        }
        let mut text = std::ptr::null();
        // SAFETY: it gives a static string, or null for a status that it does not know.
        let text = unsafe {
            (self.api.cuGetErrorString)(status, &mut text);
            text_at(text)
        };
        let kind = if status == OUT_OF_MEMORY { ErrorKind::ResourceExhausted } else { ErrorKind::Internal };
        Err(Error::new(kind, format!("{function} failed with CUDA error {status}: {text}")))
    }
}
