use std::fmt;

use tensorkiln_error::Result;
use tensorkiln_runtime::OpSets;

use crate::{DType, Device, Tensor};

/// The devices that models can run on here.
pub fn devices() -> Vec<Device> {
    Device::ALL
        .into_iter()
        .filter(|&device| device != Device::Cuda || tensorkiln_cuda::Gpu::get().is_ok())
        .collect()
}

/// The sorted names of the ops that compile for `XLA_CPU_JIT` or `XLA_GPU_JIT`. It needs no GPU.
///
/// ```
/// assert!(tensorkiln::registered_ops("XLA_GPU_JIT")?.contains(&"MatMul".to_owned()));
/// # Ok::<(), tensorkiln::Error>(())
/// ```
pub fn registered_ops(device: &str) -> Result<Vec<String>> {
    Ok(OpSets::standard().get(device)?.ops().map(|(op, _)| op.to_owned()).collect())
}

/// A tensor that stays on a device between calls. It never changes, and clones share its memory.
///
/// [`crate::Model::to_device`] makes one, and [`crate::Signature::call_on_device`] takes and gives them.
#[derive(Clone)]
pub struct DeviceTensor(pub(crate) tensorkiln_device::DeviceTensor);

impl DeviceTensor {
    /// The type of the elements.
    pub fn dtype(&self) -> DType {
        DType::from_internal(self.0.shape().dtype())
    }

    /// The size of each axis.
    pub fn shape(&self) -> &[usize] {
        self.0.shape().dims()
    }

    /// Such as `/device:CPU:0`.
    pub fn device(&self) -> String {
        self.0.device_name().to_string()
    }

    /// Waits for the elements, and copies them unless they are in the host's memory already.
    pub fn to_host(&self) -> Result<Tensor> {
        self.0.download().map(Tensor)
    }
}

/// `f32[2, 3] on /device:TPU:0`.
impl fmt::Debug for DeviceTensor {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.0.fmt(f)
    }
}
