use pyo3::exceptions::{PyBufferError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::{IntoPyDict, PyDict, PyTuple};
use tensorkiln::DType;
use tensorkiln::unstable::foreign;

use crate::errors::Result;
use crate::{dlpack, from_python, to_python};

/// The devices that models can run on here, by the names that `load` takes.
#[pyfunction]
pub fn devices() -> Vec<String> {
    tensorkiln::devices().iter().map(ToString::to_string).collect()
}

/// The sorted names of the ops that compile for "XLA_CPU_JIT" or "XLA_GPU_JIT". It needs no GPU.
#[pyfunction]
pub fn registered_ops(device: &str) -> Result<Vec<String>> {
    Ok(tensorkiln::registered_ops(device)?)
}

/// The named input, which is put on the model's device unless it is on one.
pub fn input(
    model: &tensorkiln::Model,
    name: &str,
    value: &Bound<PyAny>,
) -> Result<tensorkiln::DeviceTensor> {
    match value.cast::<DeviceTensor>() {
        Ok(tensor) => Ok(tensor.get().0.clone()),
        Err(_) => copied(model, name, value, None),
    }
}

/// A value of another library's, on the model's device or the one named.
pub fn copied(
    model: &tensorkiln::Model,
    name: &str,
    value: &Bound<PyAny>,
    device: Option<&str>,
) -> Result<tensorkiln::DeviceTensor> {
    if foreign::is_card(model, device)? && dlpack::is_on_the_card(value)? {
        return dlpack::import(value, model, device).map_err(|failure| failure.of_input(name));
    }
    Ok(model.to_device(from_python::tensor(name, value)?, device)?)
}

/// PyTorch and CuPy write to memory that is marked as read-only, and a tensor's memory may be a model's variable.
const ONLY_COPIES: &str = "a DeviceTensor never changes, so it can only be exported as a copy";

/// A tensor that stays on a device between calls. It never changes.
#[pyclass(frozen, module = "tensorkiln")]
pub struct DeviceTensor(pub tensorkiln::DeviceTensor);

#[pymethods]
impl DeviceTensor {
    /// TensorFlow's name for the type, such as "float32".
    #[getter]
    fn dtype(&self) -> String {
        self.0.dtype().to_string()
    }

    /// The size of each axis.
    #[getter]
    fn shape<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
        PyTuple::new(py, self.0.shape())
    }

    /// Such as "/device:CPU:0".
    #[getter]
    fn device(&self) -> String {
        self.0.device()
    }

    /// The elements, in an array of the caller's own.
    fn numpy<'py>(&self, py: Python<'py>) -> Result<Bound<'py, PyAny>> {
        to_python::array(py, py.detach(|| self.0.to_host())?)
    }

    #[pyo3(signature = (dtype = None, copy = None))]
    fn __array__<'py>(
        &self,
        py: Python<'py>,
        dtype: Option<Bound<'py, PyAny>>,
        copy: Option<bool>,
    ) -> Result<Bound<'py, PyAny>> {
        if copy == Some(false) {
            return Err(PyValueError::new_err(ONLY_COPIES).into());
        }
        let array = self.numpy(py)?;
        let dtype = dtype.map_or_else(|| array.getattr("dtype"), Ok)?;
        Ok(array.call_method("astype", (dtype,), Some(&[("copy", false)].into_py_dict(py)?))?)
    }

    /// Exports a copy on the same device, which is the consumer's to write.
    #[pyo3(signature = (**options))]
    fn __dlpack__<'py>(
        &self,
        py: Python<'py>,
        options: Option<&Bound<'py, PyDict>>,
    ) -> Result<Bound<'py, PyAny>> {
        let option = |name| options.map(|options| options.get_item(name)).transpose().map(Option::flatten);
        let pair = |name| option(name)?.map_or(Ok(None), |value| value.extract::<Option<(u32, u32)>>());
        let (is_versioned, wanted) = (pair("max_version")? >= Some((1, 0)), pair("dl_device")?);
        if option("copy")?.map_or(Ok(None), |value| value.extract())? == Some(false) {
            return Err(PyBufferError::new_err(ONLY_COPIES).into());
        }
        if self.__dlpack_device__() == dlpack::CARD && wanted.is_none_or(|device| device == dlpack::CARD) {
            return dlpack::export(py, &self.0, is_versioned);
        }
        if matches!(self.0.dtype(), DType::BF16 | DType::String) {
            return Err(PyBufferError::new_err(format!("{} cannot be exported", self.0.dtype())).into());
        }
        Ok(self.numpy(py)?.call_method("__dlpack__", (), options)?)
    }

    /// DLPack's type and number of the device that an export is on.
    fn __dlpack_device__(&self) -> (u32, u32) {
        if foreign::is_on_card(&self.0) { dlpack::CARD } else { dlpack::HOST }
    }

    fn __repr__(&self) -> String {
        format!("<DeviceTensor {:?}>", self.0)
    }
}
