//! Tensors as NumPy arrays, which the caller is free to write.
#![allow(unsafe_code)]

use std::ffi::c_int;
use std::ptr;

use numpy::PyArray1;
use numpy::npyffi::{self, NPY_ARRAY_WRITEABLE, NPY_TYPES, NpyTypes, PY_ARRAY_API, PyArrayObject, npy_intp};
use pyo3::prelude::*;
use pyo3::types::PyBytes;
use tensorkiln::unstable::arrays::{ByteString, DTypeExt, TensorExt};
use tensorkiln::unstable::foreign::exclusive_address;
use tensorkiln::{DType, Tensor};

use crate::errors::Result;
use crate::numpy_api;

/// Below this, a copy costs less than the object that would keep the tensor alive.
const SMALLEST_SHARED_BYTES: usize = 4096;

/// The `base` of an array that uses a tensor's memory.
#[pyclass(frozen, module = "tensorkiln._native")]
pub struct Memory(#[expect(dead_code, reason = "held for its drop")] Tensor);

pub fn array(py: Python<'_>, mut tensor: Tensor) -> Result<Bound<'_, PyAny>> {
    numpy_api::load(py)?;
    let number = match tensor.dtype().storage() {
        DType::Bool => NPY_TYPES::NPY_BOOL,
        DType::I8 => NPY_TYPES::NPY_BYTE,
        DType::I16 => NPY_TYPES::NPY_SHORT,
        DType::I32 => NPY_TYPES::NPY_INT,
        DType::I64 if size_of::<std::ffi::c_long>() == 8 => NPY_TYPES::NPY_LONG,
        DType::I64 => NPY_TYPES::NPY_LONGLONG,
        DType::U8 => NPY_TYPES::NPY_UBYTE,
        DType::U16 => NPY_TYPES::NPY_USHORT,
        DType::U32 => NPY_TYPES::NPY_UINT,
        DType::U64 if size_of::<std::ffi::c_long>() == 8 => NPY_TYPES::NPY_ULONG,
        DType::U64 => NPY_TYPES::NPY_ULONGLONG,
        DType::F16 => NPY_TYPES::NPY_HALF,
        DType::F32 => NPY_TYPES::NPY_FLOAT,
        DType::F64 => NPY_TYPES::NPY_DOUBLE,
        DType::C64 => NPY_TYPES::NPY_CFLOAT,
        DType::C128 => NPY_TYPES::NPY_CDOUBLE,
        DType::String => return strings(py, &tensor),
        // NumPy has no bfloat16.
        _ => return array(py, tensor.convert(DType::F32)?),
    };
    // Memory that anything else holds may be a weight, a variable or the caller's input.
    let shared =
        (tensor.byte_size() >= SMALLEST_SHARED_BYTES).then(|| exclusive_address(&mut tensor)).flatten();
    let (share, data) = (shared.is_some(), shared.unwrap_or_default());
    let flags = if share { NPY_ARRAY_WRITEABLE } else { 0 };

    // SAFETY: the type and the sizes describe the tensor, and NumPy only reads the sizes, which are below
    // `isize::MAX`. The call takes over the reference to the descriptor, and returns a new reference or null.
    let array = unsafe {
        let array = PY_ARRAY_API.PyArray_NewFromDescr(
            py,
            npyffi::get_type_object(py, NpyTypes::PyArray_Type),
            PY_ARRAY_API.PyArray_DescrFromType(py, number as c_int),
            tensor.shape().len() as c_int,
            tensor.shape().as_ptr().cast::<npy_intp>().cast_mut(),
            ptr::null_mut(),
            data.cast(),
            flags,
            ptr::null_mut(),
        );
        Bound::from_owned_ptr_or_err(py, array)?
    };
    let raw = array.as_ptr().cast::<PyArrayObject>();
    if share {
        let memory = Bound::new(py, Memory(tensor))?;
        // SAFETY: the array is new and has no base yet. It takes over the reference that keeps its data alive.
        if unsafe { PY_ARRAY_API.PyArray_SetBaseObject(py, raw, memory.into_ptr()) } != 0 {
            return Err(PyErr::fetch(py).into());
        }
    } else {
        let bytes = tensor.as_bytes()?;
        // SAFETY: NumPy has just allocated that many bytes, and nothing else refers to them.
        unsafe {
            (*npyffi::_PyArray_GET_ITEM_DATA(raw))
                .data
                .cast::<u8>()
                .copy_from_nonoverlapping(bytes.as_ptr(), bytes.len())
        };
    }
    Ok(array)
}

/// An object array of `bytes`, as TensorFlow gives.
fn strings<'py>(py: Python<'py>, tensor: &Tensor) -> Result<Bound<'py, PyAny>> {
    let item = |string: &ByteString| Ok(bytes(py, string)?.into_any().unbind());
    let items = tensor.as_slice::<ByteString>()?.iter().map(item).collect::<PyResult<Vec<_>>>()?;
    Ok(PyArray1::from_vec(py, items).call_method1("reshape", (tensor.shape(),))?)
}

/// Unlike `PyBytes::new`, it does not panic if Python has no memory left.
pub fn bytes<'py>(py: Python<'py>, contents: &[u8]) -> PyResult<Bound<'py, PyBytes>> {
    PyBytes::new_with(py, contents.len(), |bytes| {
        bytes.copy_from_slice(contents);
        Ok(())
    })
}
