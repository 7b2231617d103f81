//! More methods for [`Tensor`], [`DType`] and [`TensorSpec`], for code that handles every element type.

use std::fmt::Display;
use std::ops::Range;

use itertools::Itertools;
use tensorkiln_error::Result;
use tensorkiln_tensor::Shape;
pub use tensorkiln_tensor::{ByteString, C128, MAX_RANK, element_count, row_major_strides, unravel};

use crate::{DType, Element, Tensor, TensorSpec};

#[doc(hidden)]
impl Element for ByteString {}

#[doc(hidden)]
impl Element for C128 {}

/// What kind of type a [`DType`] is.
pub trait DTypeExt: Copy {
    /// The bytes that an element takes in memory; for a string, those of its handle.
    fn size(self) -> usize;

    /// The plain integer behind a quantised type; any other type itself.
    fn storage(self) -> Self;

    /// The type of a complex number's parts; any other type itself.
    fn real(self) -> Self;

    /// Whether it is a real floating-point type.
    fn is_float(self) -> bool;

    /// Whether it is a complex type.
    fn is_complex(self) -> bool;

    /// Whether it is an integer type, with a sign or without.
    fn is_integer(self) -> bool;

    /// Whether it is an integer type with a sign.
    fn is_signed_integer(self) -> bool;
}

impl DTypeExt for DType {
    #[inline]
    fn size(self) -> usize {
        self.to_internal().size()
    }

    #[inline]
    fn storage(self) -> Self {
        Self::from_internal(self.to_internal().storage())
    }

    #[inline]
    fn real(self) -> Self {
        Self::from_internal(self.to_internal().real())
    }

    #[inline]
    fn is_float(self) -> bool {
        self.to_internal().is_float()
    }

    #[inline]
    fn is_complex(self) -> bool {
        self.to_internal().is_complex()
    }

    #[inline]
    fn is_integer(self) -> bool {
        self.to_internal().is_integer()
    }

    #[inline]
    fn is_signed_integer(self) -> bool {
        self.to_internal().is_signed_integer()
    }
}

/// More ways to make and to read a [`Tensor`].
pub trait TensorExt: Sized {
    /// Zeros, `false` or empty strings.
    fn zeros(dtype: DType, shape: &[usize]) -> Result<Self>;

    /// Rounds each value to a float type.
    fn from_f64s(dtype: DType, shape: &[usize], values: &[f64]) -> Result<Self>;

    /// Wraps each value into an integer type.
    fn from_i64s(dtype: DType, shape: &[usize], values: &[i64]) -> Result<Self>;

    /// The elements of all `parts`, one after another. Strings share their text.
    fn joined<'a>(dtype: DType, shape: &[usize], parts: impl Iterator<Item = &'a Tensor>) -> Result<Self>;

    /// The number of elements.
    fn len(&self) -> usize;

    /// Whether it has no elements.
    fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The memory of the elements, without the text of strings.
    fn byte_size(&self) -> usize;

    /// A range of the first axis, sharing the memory.
    fn rows(&self, range: Range<usize>) -> Result<Self>;

    /// One entry of the first axis, without that axis, sharing the memory.
    fn row(&self, index: usize) -> Result<Self>;

    /// The elements of a tensor of real numbers.
    fn to_f64s(&self) -> Result<Vec<f64>>;

    /// The elements of a tensor of integers.
    fn to_i64s(&self) -> Result<Vec<i64>>;

    /// The type and the shape, as messages give them: `f32[2, 3]`.
    fn label(&self) -> impl Display;

    /// The element at a row-major position, as text.
    fn format_element(&self, position: usize) -> String;

    /// A list of at most `limit` of the first elements.
    fn summary(&self, limit: usize) -> String;
}

impl TensorExt for Tensor {
    fn zeros(dtype: DType, shape: &[usize]) -> Result<Self> {
        tensorkiln_tensor::Tensor::zeros(Shape::new(dtype.to_internal(), shape)?).map(Self)
    }

    fn from_f64s(dtype: DType, shape: &[usize], values: &[f64]) -> Result<Self> {
        tensorkiln_tensor::Tensor::from_f64s(dtype.to_internal(), shape, values).map(Self)
    }

    fn from_i64s(dtype: DType, shape: &[usize], values: &[i64]) -> Result<Self> {
        tensorkiln_tensor::Tensor::from_i64s(dtype.to_internal(), shape, values).map(Self)
    }

    fn joined<'a>(dtype: DType, shape: &[usize], parts: impl Iterator<Item = &'a Tensor>) -> Result<Self> {
        if dtype == DType::String {
            let strings: Vec<&[ByteString]> = parts.map(Self::as_slice).try_collect()?;
            return Self::new(shape, strings.concat());
        }
        let bytes: Vec<&[u8]> = parts.map(Self::as_bytes).try_collect()?;
        Self::from_bytes(dtype, shape, &bytes.concat())
    }

    #[inline]
    fn len(&self) -> usize {
        self.0.len()
    }

    #[inline]
    fn byte_size(&self) -> usize {
        self.0.shape().byte_size()
    }

    fn rows(&self, range: Range<usize>) -> Result<Self> {
        self.0.rows(range).map(Self)
    }

    fn row(&self, index: usize) -> Result<Self> {
        self.0.row(index).map(Self)
    }

    fn to_f64s(&self) -> Result<Vec<f64>> {
        self.0.to_f64s()
    }

    fn to_i64s(&self) -> Result<Vec<i64>> {
        self.0.to_i64s()
    }

    fn label(&self) -> impl Display {
        self.0.shape()
    }

    fn format_element(&self, position: usize) -> String {
        self.0.format_element(position)
    }

    fn summary(&self, limit: usize) -> String {
        self.0.summary(limit)
    }
}

/// More of what a signature declares.
pub trait TensorSpecExt {
    /// As [`TensorSpec::dtype`], with an error that names a type which no tensor can hold.
    fn element_type(&self) -> Result<DType>;

    /// Whether a call may leave this input out.
    fn has_default(&self) -> bool;
}

impl TensorSpecExt for TensorSpec {
    fn element_type(&self) -> Result<DType> {
        self.0.dtype.dtype().map(DType::from_internal)
    }

    fn has_default(&self) -> bool {
        self.0.default.is_some()
    }
}
