//! Python values as tensors. A plain NumPy array is lent, not copied.
#![allow(unsafe_code)]

use numpy::npyffi::_PyArray_GET_ITEM_DATA;
use numpy::{PyArrayDescr, PyArrayDescrMethods, PyUntypedArray, PyUntypedArrayMethods};
use pyo3::exceptions::{PyOverflowError, PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::{PyByteArray, PyBytes, PyList, PyString, PyTuple};
use tensorkiln::unstable::arrays::{ByteString, MAX_RANK};
use tensorkiln::unstable::errors::invalid;
use tensorkiln::unstable::foreign;
use tensorkiln::{DType, Tensor};

use crate::errors::{Failure, Result};
use crate::numpy_api;

/// The value of the named input.
pub fn tensor(name: &str, value: &Bound<PyAny>) -> Result<Tensor> {
    numpy_api::load(value.py())?;
    let tensor = match value.cast::<PyUntypedArray>() {
        Ok(array) => from_array(array),
        Err(_) => as_array(value).and_then(|array| from_array(&array)),
    };
    tensor.map_err(|failure| failure.of_input(name))
}

fn from_array(array: &Bound<PyUntypedArray>) -> Result<Tensor> {
    let descriptor = array.dtype();
    let Some(dtype) = element_type(&descriptor)? else {
        return match descriptor.kind() {
            b'O' | b'S' | b'T' | b'U' => strings(array),
            _ => Err(invalid!("NumPy type {} is no tensor type", descriptor.str()?).into()),
        };
    };
    if array.is_c_contiguous() && descriptor.is_native_byteorder() != Some(false) {
        return lend(array, dtype);
    }
    let native = descriptor.call_method1("newbyteorder", ("=",))?;
    lend(
        &numpy_api::as_array(array.py())?.call1((array, native, "C"))?.cast_into().map_err(PyErr::from)?,
        dtype,
    )
}

fn element_type(descriptor: &Bound<PyArrayDescr>) -> PyResult<Option<DType>> {
    Ok(Some(match (descriptor.kind(), descriptor.itemsize()) {
        (b'f', 4) => DType::F32,
        (b'f', 8) => DType::F64,
        (b'f', 2) => DType::F16,
        (b'i', 1) => DType::I8,
        (b'i', 2) => DType::I16,
        (b'i', 4) => DType::I32,
        (b'i', 8) => DType::I64,
        (b'u', 1) => DType::U8,
        (b'u', 2) => DType::U16,
        (b'u', 4) => DType::U32,
        (b'u', 8) => DType::U64,
        (b'b', 1) => DType::Bool,
        (b'c', 8) => DType::C64,
        (b'c', 16) => DType::C128,
        // From the ml_dtypes package.
        (b'V', 2) if descriptor.str()? == "bfloat16" => DType::BF16,
        _ => return Ok(None),
    }))
}

/// `array` is contiguous, in row-major order, with elements of `dtype`.
fn lend(array: &Bound<PyUntypedArray>, dtype: DType) -> Result<Tensor> {
    // SAFETY: the array is dense, and lives as long as the reference that the tensor keeps. As with NumPy's own
    // functions that release the GIL, other threads must not write the array during the call.
    let tensor = unsafe {
        let data = (*_PyArray_GET_ITEM_DATA(array.as_array_ptr())).data.cast();
        foreign::borrow(dtype, array.shape(), data, Box::new(array.clone().unbind()))
    };
    Ok(tensor?)
}

/// Lists, scalars, and whatever else NumPy can read.
fn as_array<'py>(value: &Bound<'py, PyAny>) -> Result<Bound<'py, PyUntypedArray>> {
    let py = value.py();
    let array = match value.cast::<PyByteArray>() {
        Ok(bytes) => numpy_api::as_array(py)?.call1((py.get_type::<PyBytes>().call1((bytes,))?, "object")),
        Err(_) if !value.hasattr("__array__")? && value.hasattr("__dlpack__")? => {
            py.import("numpy")?.call_method1("from_dlpack", (value,))
        }
        // NumPy's own string types would drop trailing zero bytes.
        Err(_) => numpy_api::as_array(py)?.call1((value, starts_with_string(value).then_some("object"))),
    };
    let is_about_the_value = |error: &PyErr| {
        error.is_instance_of::<PyValueError>(py)
            || error.is_instance_of::<PyTypeError>(py)
            || error.is_instance_of::<PyOverflowError>(py)
    };
    match array {
        Ok(array) => Ok(array.cast_into().map_err(PyErr::from)?),
        Err(error) if is_about_the_value(&error) => {
            Err(invalid!("it is no array: {}", error.value(py)).into())
        }
        Err(error) => Err(error.into()),
    }
}

fn starts_with_string(value: &Bound<PyAny>) -> bool {
    let first_item = |value: &Bound<'_, PyAny>| {
        let is_nested = value.is_instance_of::<PyList>() || value.is_instance_of::<PyTuple>();
        is_nested.then(|| value.get_item(0).ok()).flatten().map(Bound::unbind)
    };
    let py = value.py();
    // A list may hold itself.
    let firsts = std::iter::successors(Some(value.clone().unbind()), |value| first_item(value.bind(py)))
        .take(MAX_RANK);
    firsts.last().is_some_and(|leaf| {
        leaf.bind(py).is_instance_of::<PyBytes>() || leaf.bind(py).is_instance_of::<PyString>()
    })
}

fn strings(array: &Bound<PyUntypedArray>) -> Result<Tensor> {
    let items = array.call_method0("ravel")?.call_method0("tolist")?;
    let strings = items.try_iter()?.map(|item| string(&item?)).collect::<Result<Vec<_>>>()?;
    Ok(Tensor::new(array.shape(), strings)?)
}

fn string(item: &Bound<PyAny>) -> Result<ByteString> {
    if let Ok(bytes) = item.cast::<PyBytes>() {
        Ok(ByteString::from(bytes.as_bytes()))
    } else if let Ok(text) = item.cast::<PyString>() {
        let text = text.to_str().map_err(|error| invalid!("{}", error.value(item.py())))?;
        Ok(ByteString::from(text.as_bytes()))
    } else {
        let shown = item.repr()?.to_string();
        Err(Failure::from(invalid!("expected an array of numbers or of strings, but found {shown:.60}")))
    }
}
