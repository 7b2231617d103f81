use std::fmt;

use itertools::Itertools;
use smallvec::SmallVec;
use tensorkiln_error::{Error, ErrorKind, Result, ensure};

use crate::DType;

/// Sizes or axis numbers, one for each axis.
pub type Dims = SmallVec<[usize; 4]>;

/// TensorFlow's own limit.
pub const MAX_RANK: usize = 254;

/// Beyond any memory, and low enough that index arithmetic on valid shapes cannot overflow.
const MAX_ELEMENTS: usize = 1 << 48;

/// An element type and dimensions. The product of the non-zero dimensions is known not to overflow.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Shape {
    dtype: DType,
    dims: Dims,
}

impl Shape {
    pub fn new(dtype: DType, dims: &[usize]) -> Result<Self> {
        ensure!(dims.len() <= MAX_RANK, "a tensor has {} dimensions; the limit is {MAX_RANK}", dims.len());
        element_count(dims)?;
        Ok(Self { dtype, dims: Dims::from_slice(dims) })
    }

    pub fn scalar(dtype: DType) -> Self {
        Self { dtype, dims: Dims::new() }
    }

    #[must_use]
    pub fn with_dtype(&self, dtype: DType) -> Self {
        Self { dtype, dims: self.dims.clone() }
    }

    pub fn dtype(&self) -> DType {
        self.dtype
    }

    pub fn dims(&self) -> &[usize] {
        &self.dims
    }

    pub fn rank(&self) -> usize {
        self.dims.len()
    }

    /// The number of elements.
    pub fn len(&self) -> usize {
        self.dims.iter().product()
    }

    pub fn is_empty(&self) -> bool {
        self.dims.contains(&0)
    }

    pub fn byte_size(&self) -> usize {
        self.len() * self.dtype.size()
    }
}

impl fmt::Display for Shape {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}[{}]", self.dtype, self.dims.iter().format(", "))
    }
}

impl fmt::Debug for Shape {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// The product of `dims`, refused if no tensor could be that large.
pub fn element_count(dims: &[usize]) -> Result<usize> {
    let bound = dims.iter().try_fold(1usize, |count, &size| count.checked_mul(size.max(1)));
    match bound {
        Some(..=MAX_ELEMENTS) => Ok(dims.iter().product()),
        _ => {
            Err(Error::new(ErrorKind::ResourceExhausted, format!("a tensor of shape {dims:?} is too large")))
        }
    }
}

/// The distance, in elements, between neighbours along each axis.
pub fn row_major_strides(dims: &[usize]) -> Dims {
    let mut strides = Dims::from_elem(1, dims.len());
    for axis in (1..dims.len()).rev() {
        strides[axis - 1] = strides[axis] * dims[axis];
    }
    strides
}

/// The index of the element at a row-major position. `dims` must hold no zero.
pub fn unravel(mut position: usize, dims: &[usize]) -> Dims {
    let mut index = Dims::from_elem(0, dims.len());
    for (slot, &size) in index.iter_mut().zip(dims).rev() {
        *slot = position % size;
        position /= size;
    }
    index
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_empty_axis_does_not_hide_an_overflow() {
        let error = Shape::new(DType::F32, &[1 << 40, 1 << 40, 0]).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::ResourceExhausted);
    }

    #[test]
    fn strides_and_positions_are_row_major() {
        assert_eq!(row_major_strides(&[2, 3, 4]).as_slice(), [12, 4, 1]);
        assert_eq!(unravel(17, &[2, 3, 4]).as_slice(), [1, 1, 1]);
    }
}
