use pyo3::prelude::*;

use crate::errors::Result;
use crate::interrupt::Entrance;
use crate::{from_python, to_python};

/// The host's end of one of a model's channels: a bounded queue that its send and receive ops also use.
#[pyclass(frozen, module = "tensorkiln")]
pub struct Channel {
    pub channel: tensorkiln::Channel,
    pub entrance: Entrance,
}

#[pymethods]
impl Channel {
    /// Adds a value, and waits only if the channel is full.
    fn send(&self, value: &Bound<PyAny>) -> Result<()> {
        let tensor = from_python::tensor("value", value)?;
        self.entrance.run(value.py(), |scope| scope.send(&self.channel, tensor.clone()))
    }

    /// Waits for the oldest value.
    fn recv<'py>(&self, py: Python<'py>) -> Result<Bound<'py, PyAny>> {
        to_python::array(py, self.entrance.run(py, |scope| scope.recv(&self.channel))?)
    }

    fn __repr__(&self) -> String {
        format!("<{:?}>", self.channel)
    }
}
