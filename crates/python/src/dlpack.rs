//! DLPack for arrays on the GPU. NumPy does it for those on the host.
#![allow(unsafe_code)]

use std::ffi::{CStr, c_void};
use std::iter::zip;
use std::ptr::null_mut;
use std::slice;

use pyo3::ffi;
use pyo3::prelude::*;
use pyo3::types::IntoPyDict;
use tensorkiln::unstable::arrays::{DTypeExt, MAX_RANK, element_count, row_major_strides};
use tensorkiln::unstable::errors::{ensure, invalid};
use tensorkiln::unstable::foreign::{export_on_card, import_from_card};
use tensorkiln::{DType, DeviceTensor, Model};

use crate::errors::Result;

/// A device's type and number.
pub const HOST: (u32, u32) = (1, 0);
pub const CARD: (u32, u32) = (2, 0);

const DEFAULT_STREAM: u32 = 1;
const IS_COPIED: u64 = 2;

/// Those that DLPack has a code for.
const TYPES: [DType; 15] = {
    use DType::*;
    [Bool, I8, I16, I32, I64, U8, U16, U32, U64, F16, BF16, F32, F64, C64, C128]
};

/// `DLTensor`.
#[repr(C)]
struct Array {
    data: u64,
    device: [u32; 2],
    rank: i32,
    code: u8,
    bits: u8,
    lanes: u16,
    dims: *const i64,
    strides: *const i64,
    byte_offset: u64,
}

/// `DLManagedTensor`.
#[repr(C)]
struct Managed {
    array: Array,
    context: *mut c_void,
    deleter: unsafe extern "C" fn(*mut Self),
}

/// `DLManagedTensorVersioned`.
#[repr(C)]
struct Versioned {
    version: [u32; 2],
    context: *mut c_void,
    deleter: unsafe extern "C" fn(*mut Self),
    flags: u64,
    array: Array,
}

trait Header {
    /// Of its capsule, until a consumer takes it over.
    const NAME: &CStr;
}

impl Header for Managed {
    const NAME: &CStr = c"dltensor";
}

impl Header for Versioned {
    const NAME: &CStr = c"dltensor_versioned";
}

/// A header, and behind it all that it points to.
#[repr(C)]
struct Export<H> {
    header: H,
    _owned: (DeviceTensor, Vec<i64>),
}

/// `DLDataTypeCode`.
fn code_of(dtype: DType) -> u8 {
    match dtype {
        DType::Bool => 6,
        DType::BF16 => 4,
        _ if dtype.is_complex() => 5,
        _ if dtype.is_float() => 2,
        _ if dtype.storage().is_signed_integer() => 0,
        _ => 1,
    }
}

/// Exports a copy. It is complete by then, so the consumer's stream does not matter.
pub fn export<'py>(py: Python<'py>, tensor: &DeviceTensor, is_versioned: bool) -> Result<Bound<'py, PyAny>> {
    let (tensor, data) = py.detach(|| export_on_card(tensor))?;
    let (dtype, shape) = (tensor.dtype(), tensor.shape());
    let layout: Vec<_> = shape.iter().chain(&row_major_strides(shape)).map(|&it| it as i64).collect();
    let array = Array {
        data,
        device: CARD.into(),
        rank: shape.len() as i32,
        code: code_of(dtype),
        bits: 8 * dtype.size() as u8,
        lanes: 1,
        dims: layout.as_ptr(),
        strides: layout[shape.len()..].as_ptr(),
        byte_offset: 0,
    };
    let (flags, context, _owned) = (IS_COPIED, null_mut(), (tensor, layout));
    match is_versioned {
        true => capsule(
            py,
            Export { header: Versioned { version: [1, 0], context, deleter: delete, flags, array }, _owned },
        ),
        false => capsule(py, Export { header: Managed { array, context, deleter: delete }, _owned }),
    }
}

fn capsule<H: Header>(py: Python<'_>, export: Export<H>) -> Result<Bound<'_, PyAny>> {
    unsafe extern "C" fn delete_if_unused<H: Header>(capsule: *mut ffi::PyObject) {
        // SAFETY: while the capsule has its first name, it owns the export.
        unsafe {
            if ffi::PyCapsule_IsValid(capsule, H::NAME.as_ptr()) == 1 {
                delete::<H>(ffi::PyCapsule_GetPointer(capsule, H::NAME.as_ptr()).cast());
            }
        }
    }
    let export = Box::into_raw(Box::new(export)).cast();
    // SAFETY: the name is static, and the result is a new reference or null.
    Ok(unsafe {
        Bound::from_owned_ptr_or_err(
            py,
            ffi::PyCapsule_New(export, H::NAME.as_ptr(), Some(delete_if_unused::<H>)),
        )
    }?)
}

/// # Safety
/// `header` is that of an export which [`capsule`] made, and is deleted once.
unsafe extern "C" fn delete<H>(header: *mut H) {
    // SAFETY: the caller's promise; the header is the export's first field.
    drop(unsafe { Box::from_raw(header.cast::<Export<H>>()) });
}

pub fn is_on_the_card(value: &Bound<PyAny>) -> PyResult<bool> {
    let device =
        value.getattr_opt("__dlpack_device__")?.map(|method| method.call0()?.extract()).transpose()?;
    Ok(device == Some(CARD))
}

/// Copies the array within the card, since its owner may change it. `device` is the model's name for the GPU.
pub fn import(value: &Bound<PyAny>, model: &Model, device: Option<&str>) -> Result<DeviceTensor> {
    let py = value.py();
    let capsule =
        value.call_method("__dlpack__", (), Some(&[("stream", DEFAULT_STREAM)].into_py_dict(py)?))?;
    // SAFETY: a capsule of this name holds such a header, which it keeps alive, since it is not renamed.
    let managed = unsafe {
        ffi::PyCapsule_GetPointer(capsule.as_ptr(), Managed::NAME.as_ptr()).cast::<Managed>().as_ref()
    };
    let array = &managed.ok_or_else(|| PyErr::fetch(py))?.array;
    let rank = array.rank as usize;
    ensure!(
        rank <= MAX_RANK && array.device == <[u32; 2]>::from(CARD),
        "DLPack gave {rank} axes on device {:?}",
        array.device
    );
    let is_it = |dtype: &DType| {
        (code_of(*dtype), 8 * dtype.size(), 1) == (array.code, array.bits.into(), array.lanes)
    };
    let dtype = TYPES.into_iter().find(is_it);
    let dtype = dtype
        .ok_or_else(|| invalid!("DLPack's type {} of {} bits is no tensor type", array.code, array.bits))?;
    let entries = |list: *const i64| {
        // SAFETY: each that is not null has an entry for every axis.
        if list.is_null() { &[][..] } else { unsafe { slice::from_raw_parts(list, rank) } }
    };
    let shape: Vec<_> = entries(array.dims).iter().map(|&size| size as usize).collect();
    let is_empty = element_count(&shape)? == 0;
    let strides = entries(array.strides);
    let is_dense = zip(zip(&shape, row_major_strides(&shape)), strides)
        .all(|((&size, dense), &stride)| size == 1 || stride == dense as i64);
    ensure!(
        is_dense || is_empty,
        "an array of shape {shape:?} has strides {strides:?} on the GPU; make it contiguous first"
    );
    let address = array.data + array.byte_offset;
    // SAFETY: the capsule keeps the array, which is dense and on the card, until after the copy.
    Ok(py.detach(|| unsafe { import_from_card(model, device, dtype, &shape, address) })?)
}
