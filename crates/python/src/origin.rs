//! Pickling. Pickles name the functions here and in `tensorkiln._signatures`, so those stay for good.

use pyo3::prelude::*;
use pyo3::types::PyTuple;
use tensorkiln::unstable::calls::Scope;

use crate::errors::Result;
use crate::interrupt::Entrance;
use crate::model::Model;
use crate::to_python;

/// What a model and its signatures pickle as. They share one, so those that are pickled together share their
/// variables again when they are unpickled.
#[pyclass(frozen, module = "tensorkiln._native")]
pub struct Origin {
    pub model: tensorkiln::Model,
    pub entrance: Entrance,
    /// A `functools.partial` of `load`.
    pub load_again: Py<PyAny>,
}

#[pymethods]
impl Origin {
    fn __call__(this: &Bound<Self>) -> PyResult<Model> {
        Model::new(this)
    }

    fn __reduce__<'py>(&self, py: Python<'py>) -> Result<Bound<'py, PyTuple>> {
        let snapshot = self.entrance.run(py, |scope| scope.snapshot(&self.model))?;
        let resume = py.import("tensorkiln._native")?.getattr("_resume")?;
        Ok((resume, (&self.load_again, to_python::bytes(py, &snapshot)?)).into_pyobject(py)?)
    }
}

/// Loads a model again, and gives it the state that it had when it was pickled.
#[pyfunction]
pub fn _resume(load_again: &Bound<PyAny>, snapshot: &[u8]) -> Result<Origin> {
    let loaded = load_again.call0()?.cast_into::<Model>().map_err(PyErr::from)?;
    let (fresh, entrance) = (loaded.get().model.clone(), loaded.get().entrance().clone());
    let path = load_again.getattr("keywords")?.get_item("path")?.repr()?.to_string();
    let resume = |scope: Scope| {
        scope.resume(fresh, snapshot).map_err(|error| error.context(format_args!("cannot unpickle {path}")))
    };
    Ok(Origin {
        model: entrance.run(load_again.py(), resume)?,
        entrance,
        load_again: load_again.clone().unbind(),
    })
}
