//! Types and shapes as graphs declare them.

use std::fmt;

use itertools::Itertools;
use tensorkiln_error::{Result, bad_model, invalid, unsupported};
use tensorkiln_tensor::{DType, MAX_RANK, Shape};

use crate::proto;

/// The type of what flows along an edge. A reference type reads as its base type; [`crate::ArgDef::is_ref`]
/// tells which edges carry references.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum DataType {
    Tensor(DType),
    Resource,
    Variant,
    /// A type that Tensorkiln cannot hold, such as an 8-bit float, by its number in TensorFlow.
    Other(i32),
}

/// In the order of TensorFlow's `DataType` enum, which starts with `invalid`.
const NAMES: [&str; 34] = [
    "invalid",
    "float32",
    "float64",
    "int32",
    "uint8",
    "int16",
    "int8",
    "string",
    "complex64",
    "int64",
    "bool",
    "qint8",
    "quint8",
    "qint32",
    "bfloat16",
    "qint16",
    "quint16",
    "uint16",
    "complex128",
    "float16",
    "resource",
    "variant",
    "uint32",
    "uint64",
    "float8_e5m2",
    "float8_e4m3fn",
    "float8_e4m3fnuz",
    "float8_e4m3b11fnuz",
    "float8_e5m2fnuz",
    "int4",
    "uint4",
    "int2",
    "uint2",
    "float4_e2m1fn",
];

const REFERENCE_OFFSET: i32 = 100;

impl DataType {
    /// From a value of TensorFlow's `DataType` enum.
    pub fn from_number(number: i32) -> Self {
        let base = if number > REFERENCE_OFFSET { number - REFERENCE_OFFSET } else { number };
        match NAMES.get(base as usize).copied() {
            Some("resource") => Self::Resource,
            Some("variant") => Self::Variant,
            name => name.and_then(DType::from_name).map_or(Self::Other(base), Self::Tensor),
        }
    }

    /// From a name in TensorFlow's Python API, such as `float32`.
    pub fn from_name(name: &str) -> Option<Self> {
        NAMES.iter().position(|&known| known == name).map(|number| Self::from_number(number as i32))
    }

    /// The value in TensorFlow's `DataType` enum.
    pub fn number(self) -> i32 {
        match self {
            Self::Other(number) => number,
            _ => NAMES.iter().position(|&name| name == self.long_name()).expect("all are listed") as i32,
        }
    }

    /// The name in TensorFlow's Python API.
    pub fn long_name(self) -> &'static str {
        match self {
            Self::Tensor(dtype) => dtype.long_name(),
            Self::Resource => "resource",
            Self::Variant => "variant",
            Self::Other(number) => NAMES.get(number as usize).unwrap_or(&"unknown"),
        }
    }

    /// The element type, unless this is a handle or a type that Tensorkiln lacks.
    pub fn dtype(self) -> Result<DType> {
        match self {
            Self::Tensor(dtype) => Ok(dtype),
            Self::Other(0) => Err(invalid!("an element type is not set")),
            _ => Err(unsupported!("tensors of type {self} are not supported here")),
        }
    }
}

impl From<DType> for DataType {
    fn from(dtype: DType) -> Self {
        Self::Tensor(dtype)
    }
}

impl fmt::Display for DataType {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Tensor(dtype) => dtype.fmt(f),
            _ => f.pad(self.long_name()),
        }
    }
}

/// A shape whose rank or sizes may be unknown.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct PartialShape(pub Option<Vec<Option<usize>>>);

impl PartialShape {
    pub const UNKNOWN: Self = Self(None);

    pub fn known(dims: &[usize]) -> Self {
        Self(Some(dims.iter().copied().map(Some).collect()))
    }

    /// The size of each axis, unless the rank is unknown.
    pub fn dims(&self) -> Option<&[Option<usize>]> {
        self.0.as_deref()
    }

    /// The sizes, if every one is known.
    pub fn fully_known(&self) -> Option<Vec<usize>> {
        self.dims()?.iter().copied().collect()
    }

    /// Whether a tensor with these dimensions has this shape.
    pub fn accepts(&self, dims: &[usize]) -> bool {
        self.dims().is_none_or(|own| {
            own.len() == dims.len()
                && own.iter().zip(dims).all(|(own, &size)| own.is_none_or(|own| own == size))
        })
    }

    pub(crate) fn from_proto(shape: &proto::TensorShape) -> Self {
        Self((!shape.unknown_rank).then(|| shape.dim.iter().map(|dim| dim.size.try_into().ok()).collect()))
    }
}

impl fmt::Display for PartialShape {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Some(dims) = self.dims() else { return f.write_str("[...]") };
        let sizes = dims.iter().map(|size| size.map_or("?".to_owned(), |size| size.to_string()));
        write!(f, "[{}]", sizes.format(", "))
    }
}

/// The shape of a stored tensor. An absent shape is a scalar's.
pub(crate) fn stored_shape(dtype: i32, shape: Option<&proto::TensorShape>) -> Result<Shape> {
    let dtype = DataType::from_number(dtype).dtype()?;
    let Some(shape) = shape else { return Ok(Shape::scalar(dtype)) };
    if shape.dim.len() > MAX_RANK {
        return Err(bad_model!(
            "a stored tensor has {} dimensions; the limit is {MAX_RANK}",
            shape.dim.len()
        ));
    }
    let shape = PartialShape::from_proto(shape);
    let dims =
        shape.fully_known().ok_or_else(|| bad_model!("a stored tensor has the unknown shape {shape}"))?;
    Shape::new(dtype, &dims)
}

pub(crate) fn shape_to_proto(dims: &[usize]) -> proto::TensorShape {
    let dim = dims.iter().map(|&size| proto::Dim { size: size as i64 }).collect();
    proto::TensorShape { dim, unknown_rank: false }
}
