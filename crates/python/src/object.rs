//! What `tensorkiln._objects` builds its modules, functions and variables on.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::PathBuf;
use std::sync::OnceLock;

use pyo3::prelude::*;
use pyo3::types::{PyDict, PyTuple};
use tensorkiln::unstable::errors::invalid;
use tensorkiln::{Function, Object, ObjectKind, Variable};

use crate::errors::Result;
use crate::origin::Origin;
use crate::signature::TensorSpec;
use crate::{from_python, nest, to_python};

/// One of a model's objects.
#[pyclass(frozen, name = "_Node", module = "tensorkiln._native")]
pub struct Node {
    object: Object,
    /// Kept, with its compiled code, from the first call on.
    function: OnceLock<Function>,
    #[pyo3(get)]
    origin: Py<Origin>,
}

impl Node {
    fn of(object: Object, origin: &Bound<Origin>) -> Self {
        Self { object, function: OnceLock::new(), origin: origin.clone().unbind() }
    }

    fn function(&self) -> Result<&Function> {
        let function = self.function.get().cloned().map_or_else(|| self.object.function(), Ok)?;
        Ok(self.function.get_or_init(|| function))
    }

    fn variable(&self) -> Result<Variable> {
        match self.object.kind()? {
            ObjectKind::Variable(variable) => Ok(variable),
            _ => Err(invalid!("{:?} is no variable", self.object.path()).into()),
        }
    }
}

#[pymethods]
impl Node {
    #[new]
    pub fn at(origin: &Bound<Origin>, path: &str) -> Result<Self> {
        origin.get().entrance.check()?;
        Ok(Self::of(origin.get().model.object(path)?, origin))
    }

    #[getter]
    fn path(&self) -> &str {
        self.object.path()
    }

    #[getter]
    fn kind(&self) -> Result<&'static str> {
        Ok(match self.object.kind()? {
            ObjectKind::List => "list",
            ObjectKind::Tuple => "tuple",
            ObjectKind::Dict => "dict",
            ObjectKind::Function => "function",
            ObjectKind::Variable(_) => "variable",
            ObjectKind::Asset(_) => "asset",
            _ => "module",
        })
    }

    fn attribute(&self, py: Python, name: &str) -> Result<Self> {
        Ok(Self::of(self.object.attribute(name)?, self.origin.bind(py)))
    }

    fn attributes(&self, py: Python) -> Result<Vec<(&str, Self)>> {
        let all = self.object.attributes()?.into_iter();
        Ok(all.map(|(name, object)| (name, Self::of(object, self.origin.bind(py)))).collect())
    }

    /// The function that a call runs, in words. It fails if there is none.
    fn describe_function(&self) -> Result<String> {
        Ok(format!("{:?}", self.function()?))
    }

    fn call<'py>(
        &self,
        positional: &Bound<'py, PyTuple>,
        named: &Bound<'py, PyDict>,
    ) -> Result<Bound<'py, PyAny>> {
        let (py, function) = (positional.py(), self.function()?);
        let by_name = |(name, value): (Bound<PyAny>, Bound<PyAny>)| {
            let name: String = name.extract()?;
            Ok((nest::argument(&name, &value)?, name))
        };
        // Held here, so that the Python objects in them are released with the GIL.
        let positional =
            positional.iter().enumerate().map(|(at, value)| nest::argument(&at.to_string(), &value));
        let positional = positional.collect::<Result<Vec<_>>>()?;
        let named = named.iter().map(by_name).collect::<Result<Vec<_>>>()?;
        let result = self.origin.get().entrance.run(py, |scope| {
            let named = named.iter().map(|(value, name)| (name, value.clone()));
            scope.call_function(function, positional.iter().cloned(), named)
        })?;
        nest::result(py, result)
    }

    /// A variable's name, its type and shape, and whether it is trainable.
    fn describe_variable(&self) -> Result<(String, TensorSpec, bool)> {
        let variable = self.variable()?;
        Ok((variable.spec().name().to_owned(), TensorSpec(variable.spec().clone()), variable.is_trainable()))
    }

    fn read<'py>(&self, py: Python<'py>) -> Result<Bound<'py, PyAny>> {
        let variable = self.variable()?;
        to_python::array(py, self.origin.get().entrance.run(py, |scope| scope.read(&variable))?)
    }

    fn assign(&self, value: &Bound<PyAny>) -> Result<()> {
        let (variable, tensor) = (self.variable()?, from_python::tensor("value", value)?);
        self.origin.get().entrance.run(value.py(), |scope| scope.assign(&variable, tensor.clone()))
    }

    fn asset_path(&self) -> Result<PathBuf> {
        match self.object.kind()? {
            ObjectKind::Asset(path) => Ok(path),
            _ => Err(invalid!("{:?} is no asset", self.object.path()).into()),
        }
    }

    fn __eq__(&self, other: &Self) -> bool {
        self.object == other.object
    }

    fn __hash__(&self) -> u64 {
        let mut hasher = DefaultHasher::new();
        self.object.hash(&mut hasher);
        hasher.finish()
    }
}
