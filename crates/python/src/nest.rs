//! Python's containers as the arguments and results of functions.

use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyDict, PyFloat, PyInt, PyList, PyMapping, PyString, PyTuple};
use tensorkiln::Nest;
use tensorkiln::unstable::errors::{ensure, invalid};

use crate::errors::Result;
use crate::{from_python, numpy_api, to_python};

/// As deep as a saved function's description can be. A list may hold itself.
const MAX_DEPTH: usize = 50;

/// The composite tensors, which are known by their attributes so that TensorFlow's own will do.
const COMPOSITES: [(&str, &[&str]); 2] = [
    ("RaggedTensor", &["flat_values", "nested_row_splits"]),
    ("SparseTensor", &["indices", "values", "dense_shape"]),
];

/// The value of the named argument.
pub fn argument(name: &str, value: &Bound<PyAny>) -> Result<Nest> {
    numpy_api::load(value.py())?;
    read(name, value, 0)
}

fn read(name: &str, value: &Bound<PyAny>, depth: usize) -> Result<Nest> {
    ensure!(depth <= MAX_DEPTH, "argument {name:?} is nested more than {MAX_DEPTH} deep");
    let items = || value.try_iter()?.map(|item| read(name, &item?, depth + 1)).collect::<Result<Vec<_>>>();
    Ok(if value.is_none() {
        Nest::None
    } else if let Ok(flag) = value.cast::<PyBool>() {
        Nest::Bool(flag.is_true())
    } else if let Some(integer) = value.cast::<PyInt>().ok().and_then(|it| it.extract().ok()) {
        Nest::Int(integer)
    } else if let Ok(number) = value.cast_exact::<PyFloat>() {
        // NumPy's `float64` is a subclass, and stays a tensor.
        Nest::Float(number.value())
    } else if let Some(text) = value.cast::<PyString>().ok().and_then(|it| it.to_str().ok()) {
        text.into()
    } else if value.is_instance_of::<PyList>() {
        Nest::List(items()?)
    } else if value.is_instance_of::<PyTuple>() {
        match value.getattr_opt("_fields")? {
            Some(fields) => {
                let fields = std::iter::zip(fields.extract::<Vec<String>>()?, items()?).collect();
                Nest::NamedTuple(value.get_type().name()?.to_string(), fields)
            }
            None => Nest::Tuple(items()?),
        }
    } else if value.is_instance_of::<numpy::PyUntypedArray>() {
        from_python::tensor(name, value)?.into()
    } else if let Ok(mapping) = value.cast::<PyMapping>() {
        let entry = |(key, item): (Bound<PyAny>, Bound<PyAny>)| {
            let key = key
                .extract()
                .map_err(|_| invalid!("argument {name:?} has the key {key}, which is no string"))?;
            Ok((key, read(name, &item, depth + 1)?))
        };
        Nest::Dict(mapping.items()?.extract::<Vec<_>>()?.into_iter().map(entry).collect::<Result<_>>()?)
    } else if let Some((kind, fields)) =
        COMPOSITES.iter().find(|(_, fields)| fields.iter().all(|field| value.hasattr(field).unwrap_or(false)))
    {
        let field = |field: &&str| Ok((field.to_string(), read(name, &value.getattr(field)?, depth + 1)?));
        Nest::NamedTuple(kind.to_string(), fields.iter().map(field).collect::<Result<_>>()?)
    } else {
        from_python::tensor(name, value)?.into()
    })
}

pub fn result(py: Python<'_>, value: Nest) -> Result<Bound<'_, PyAny>> {
    let all = |items: Vec<Nest>| items.into_iter().map(|item| result(py, item)).collect::<Result<Vec<_>>>();
    Ok(match value {
        Nest::None => py.None().into_bound(py),
        Nest::Bool(flag) => flag.into_bound_py_any(py)?,
        Nest::Int(integer) => integer.into_bound_py_any(py)?,
        Nest::Float(number) => number.into_bound_py_any(py)?,
        Nest::Text(text) => text.into_bound_py_any(py)?,
        Nest::Tensor(tensor) => to_python::array(py, tensor)?,
        Nest::List(items) => PyList::new(py, all(items)?)?.into_any(),
        Nest::Tuple(items) => PyTuple::new(py, all(items)?)?.into_any(),
        Nest::Dict(items) => {
            let dict = PyDict::new(py);
            for (key, item) in items {
                dict.set_item(key, result(py, item)?)?;
            }
            dict.into_any()
        }
        Nest::NamedTuple(name, fields) => {
            let (keys, items): (Vec<_>, _) = fields.into_iter().unzip();
            let arguments = (name, PyTuple::new(py, keys)?, all(items)?);
            py.import("tensorkiln._containers")?.call_method1("named_tuple", arguments)?
        }
    })
}
