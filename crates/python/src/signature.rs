use pyo3::prelude::*;
use pyo3::types::{IntoPyDict, PyDict, PyString, PyTuple};
use tensorkiln::unstable::errors::invalid;

use crate::device::{self, DeviceTensor};
use crate::errors::Result;
use crate::origin::Origin;
use crate::{from_python, to_python};

/// One of a SavedModel's functions. Call it with its inputs as keyword arguments to get a dict of arrays.
#[pyclass(frozen, module = "tensorkiln")]
pub struct Signature {
    signature: tensorkiln::Signature,
    /// Made once, since making and hashing strings would be a large part of a small call.
    output_names: Vec<Py<PyString>>,
    origin: Py<Origin>,
}

impl Signature {
    pub fn new(origin: &Bound<Origin>, signature: &tensorkiln::Signature) -> Self {
        let names =
            signature.outputs().iter().map(|output| PyString::intern(origin.py(), output.name()).unbind());
        Self { output_names: names.collect(), signature: signature.clone(), origin: origin.clone().unbind() }
    }

    /// The name and the value of an input that is given by position, as only a signature's sole input may be.
    fn by_position<'py>(
        &self,
        values: &Bound<'py, PyTuple>,
    ) -> Result<Option<(Bound<'py, PyAny>, Bound<'py, PyAny>)>> {
        match (values.len(), self.signature.inputs()) {
            (0, _) => Ok(None),
            (1, [only]) => {
                Ok(Some((PyString::new(values.py(), only.name()).into_any(), values.get_item(0)?)))
            }
            _ => Err(invalid!(
                "inputs are given by name, unless there is only one; this is {:?}",
                self.signature
            )
            .into()),
        }
    }
}

#[pymethods]
impl Signature {
    #[pyo3(signature = (*positional, **inputs))]
    fn __call__<'py>(
        &self,
        positional: &Bound<'py, PyTuple>,
        inputs: Option<&Bound<'py, PyDict>>,
    ) -> Result<Bound<'py, PyDict>> {
        let py = positional.py();
        let named = |(name, value): (Bound<PyAny>, Bound<PyAny>)| {
            let name = name.extract::<pyo3::pybacked::PyBackedStr>()?;
            let tensor = from_python::tensor(&name, &value)?;
            Ok((name, tensor))
        };
        // Held here, so that the Python objects in it are released with the GIL.
        let inputs = self.by_position(positional)?.into_iter().chain(inputs.into_iter().flatten());
        let inputs = inputs.map(named).collect::<Result<Vec<_>>>()?;
        let outputs = self.origin.get().entrance.run(py, |scope| {
            scope.call(&self.signature, inputs.iter().map(|(name, tensor)| (name, tensor.clone())))
        })?;

        let arrays = PyDict::new(py);
        for (name, tensor) in self.output_names.iter().zip(outputs.into_vec()) {
            arrays.set_item(name, to_python::array(py, tensor)?)?;
        }
        Ok(arrays)
    }

    /// As a call, but each output is a DeviceTensor, on the device that computed it.
    #[pyo3(signature = (*positional, **inputs))]
    fn on_device<'py>(
        &self,
        py: Python<'py>,
        positional: &Bound<'py, PyTuple>,
        inputs: Option<&Bound<'py, PyDict>>,
    ) -> Result<Bound<'py, PyDict>> {
        let named = |(name, value): (Bound<PyAny>, Bound<PyAny>)| {
            let name = name.extract::<String>()?;
            let tensor = device::input(&self.origin.get().model, &name, &value)?;
            Ok((name, tensor))
        };
        let inputs = self.by_position(positional)?.into_iter().chain(inputs.into_iter().flatten());
        let inputs = inputs.map(named).collect::<Result<Vec<_>>>()?;
        let outputs = self
            .origin
            .get()
            .entrance
            .run(py, |scope| scope.call_on_device(&self.signature, inputs))?
            .into_vec();
        Ok(self.output_names.iter().zip(outputs.into_iter().map(DeviceTensor)).into_py_dict(py)?)
    }

    /// Such as "serving_default".
    #[getter]
    fn name(&self) -> &str {
        self.signature.name()
    }

    /// The type and shape of each input, by name.
    #[getter]
    fn inputs<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        by_name(py, self.signature.inputs())
    }

    /// The type and shape of each output, by name.
    #[getter]
    fn outputs<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        by_name(py, self.signature.outputs())
    }

    fn __reduce__<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
        let load = py.import("tensorkiln._signatures")?.getattr("load_signature")?;
        (load, (&self.origin, self.name())).into_pyobject(py)
    }

    fn __repr__(&self) -> String {
        format!("<Signature {:?}>", self.signature)
    }
}

fn by_name<'py>(py: Python<'py>, specs: &[tensorkiln::TensorSpec]) -> PyResult<Bound<'py, PyDict>> {
    specs.iter().map(|spec| (spec.name(), TensorSpec(spec.clone()))).into_py_dict(py)
}

/// What a signature declares of one input or output.
#[pyclass(frozen, module = "tensorkiln")]
pub struct TensorSpec(pub tensorkiln::TensorSpec);

#[pymethods]
impl TensorSpec {
    /// TensorFlow's name for the type, such as "float32"; None for one that no array can hold.
    #[getter]
    fn dtype(&self) -> Option<String> {
        self.0.dtype().map(|dtype| dtype.to_string())
    }

    /// The size of each axis, None where any size will do; or None if any rank will do.
    #[getter]
    fn shape<'py>(&self, py: Python<'py>) -> PyResult<Option<Bound<'py, PyTuple>>> {
        self.0.shape().map(|sizes| PyTuple::new(py, sizes)).transpose()
    }

    fn __repr__(&self) -> String {
        format!("<TensorSpec {}>", self.0)
    }
}
