use std::fmt;

use itertools::Itertools;
use tensorkiln_error::{Result, internal};

use crate::DeviceTensor;

/// The way to a part of a nested tuple: a position at each level. It is a slice, so an owned index (an array or a
/// `Vec`) and all views of it compare by value.
pub type ShapeIndex = [usize];

/// A value on a device: an array, or a tuple of such values. It owns its buffers, and frees them when it is dropped
/// unless they were released.
pub enum ShapedBuffer {
    Array(DeviceTensor),
    Tuple(Vec<ShapedBuffer>),
}

impl ShapedBuffer {
    /// A view of one part.
    pub fn get(&self, index: &ShapeIndex) -> Option<&Self> {
        index.iter().try_fold(self, |part, &position| match part {
            Self::Tuple(parts) => parts.get(position),
            Self::Array(_) => None,
        })
    }

    /// Hands one part to another owner, and leaves an empty tuple in its place.
    pub fn release(&mut self, index: &ShapeIndex) -> Result<Self> {
        let part = index.iter().try_fold(&mut *self, |part, &position| match part {
            Self::Tuple(parts) => parts.get_mut(position),
            Self::Array(_) => None,
        });
        let released = part.map(|part| std::mem::replace(part, Self::Tuple(Vec::new())));
        released.ok_or_else(|| internal!("{self} has no part {index:?}"))
    }

    /// The arrays, from left to right, to be changed or replaced.
    pub fn arrays_mut(&mut self) -> Vec<&mut DeviceTensor> {
        let (mut arrays, mut pending) = (Vec::new(), vec![self]);
        while let Some(part) = pending.pop() {
            match part {
                Self::Array(array) => arrays.push(array),
                Self::Tuple(parts) => pending.extend(parts.iter_mut().rev()),
            }
        }
        arrays
    }

    /// The arrays, from left to right.
    pub fn into_arrays(self) -> Vec<DeviceTensor> {
        match self {
            Self::Array(array) => vec![array],
            Self::Tuple(parts) => parts.into_iter().flat_map(Self::into_arrays).collect(),
        }
    }
}

/// A tuple of arrays.
impl FromIterator<DeviceTensor> for ShapedBuffer {
    fn from_iter<I: IntoIterator<Item = DeviceTensor>>(arrays: I) -> Self {
        Self::Tuple(arrays.into_iter().map(Self::Array).collect())
    }
}

/// The shape: `(f32[2], (i32[], f32[0]))`.
impl fmt::Display for ShapedBuffer {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Array(array) => array.shape().fmt(f),
            Self::Tuple(parts) => write!(f, "({})", parts.iter().format(", ")),
        }
    }
}
