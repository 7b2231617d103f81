use pyo3::prelude::*;

use crate::errors::Result;
use crate::interrupt::interruptible;
use crate::{from_python, to_python};

/// The host's end of one of a model's channels: a bounded queue that its send and receive ops also use.
#[pyclass(frozen, module = "tensorkiln")]
pub struct Channel(pub tensorkiln::Channel);

#[pymethods]
impl Channel {
    /// Adds a value, and waits only if the channel is full.
    fn send(&self, value: &Bound<PyAny>) -> Result<()> {
        let tensor = from_python::tensor("value", value)?;
        interruptible(value.py(), || self.0.send(tensor.clone()))
    }

    /// Waits for the oldest value.
    fn recv<'py>(&self, py: Python<'py>) -> Result<Bound<'py, PyAny>> {
        to_python::array(py, interruptible(py, || self.0.recv())?)
    }

    fn __repr__(&self) -> String {
        format!("<{:?}>", self.0)
    }
}
