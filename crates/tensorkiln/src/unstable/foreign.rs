//! Sharing memory with other libraries: on the host, as NumPy does it, and on the GPU, as DLPack does.
#![allow(unsafe_code)]

use std::any::Any;

use tensorkiln_error::{Result, ensure};
use tensorkiln_tensor::Shape;

use crate::{DType, DeviceTensor, Model, Tensor};

/// A tensor that uses the caller's memory in place, or a copy if that is not aligned. No call keeps such a tensor: a
/// variable, a channel or a result gets a copy.
///
/// # Safety
/// Unless the shape is empty, `data` points to a dense array of that type and shape. It stays valid while `owner`
/// lives, and is not written while the tensor is read.
#[inline]
pub unsafe fn borrow(
    dtype: DType,
    shape: &[usize],
    data: *const u8,
    owner: Box<dyn Any + Send + Sync>,
) -> Result<Tensor> {
    let shape = Shape::new(dtype.to_internal(), shape)?;
    if shape.is_empty() {
        return tensorkiln_tensor::Tensor::zeros(shape).map(Tensor);
    }
    // SAFETY: the caller's promise.
    unsafe {
        let bytes = std::slice::from_raw_parts(data, shape.byte_size());
        tensorkiln_tensor::Tensor::from_borrowed(shape, bytes, owner).map(Tensor)
    }
}

/// The address of the elements, if nothing else holds them: no clone, no model and no lender. Whoever has the tensor
/// may then write there, for as long as they neither use nor drop it.
#[inline]
pub fn exclusive_address(tensor: &mut Tensor) -> Option<*mut u8> {
    tensor.0.is_unique().then(|| tensor.0.as_ptr().cast_mut())
}

/// Whether the model's device, or the one named, is the GPU.
pub fn is_card(model: &Model, device: Option<&str>) -> Result<bool> {
    Ok(model.device(device)?.memory().is_some())
}

/// Whether a tensor is in the GPU's memory.
pub fn is_on_card(tensor: &DeviceTensor) -> bool {
    tensor.0.in_host_memory().is_none()
}

/// Copies an array that another library has on the GPU, after that library's work on the default stream. `device` is
/// as for [`is_card`].
///
/// # Safety
/// `address` holds a dense array of this type and shape on the GPU until this returns.
pub unsafe fn import_from_card(
    model: &Model,
    device: Option<&str>,
    dtype: DType,
    shape: &[usize],
    address: u64,
) -> Result<DeviceTensor> {
    let (device, shape) = (model.device(device)?, Shape::new(dtype.to_internal(), shape)?);
    ensure!(device.memory().is_some(), "{} is no GPU", device.name());
    // SAFETY: only the GPU has memory of its own, and the rest is the caller's promise.
    unsafe { tensorkiln_cuda::import(&device, address, &shape) }.map(DeviceTensor)
}

/// A finished copy of a tensor on the GPU, and its address there, which is 0 if it is empty. Another library may
/// write to it while the copy lives.
pub fn export_on_card(tensor: &DeviceTensor) -> Result<(DeviceTensor, u64)> {
    ensure!(is_on_card(tensor), "{tensor:?} is not on the GPU");
    let copy = tensor.0.copy_to(tensor.0.device().expect("only a device has memory of its own"))?;
    copy.wait()?;
    tensorkiln_cuda::lend(&copy).map(|address| (DeviceTensor(copy), address))
}
