use std::fmt;

use itertools::Itertools;
use smallvec::SmallVec;
use tensorkiln_error::{Error, Result, internal};
use tensorkiln_tensor::Tensor;

use crate::DeviceTensor;

/// The arguments or the results of an executable: a tuple of arrays. It owns them, and frees those that were not
/// released when it is dropped.
#[derive(Clone, Default)]
pub struct ShapedBuffer(SmallVec<[Option<DeviceTensor>; 2]>);

impl ShapedBuffer {
    #[inline]
    pub fn push(&mut self, array: DeviceTensor) {
        self.0.push(Some(array));
    }

    #[inline]
    pub fn get(&self, position: usize) -> Result<&DeviceTensor> {
        self.0.get(position).and_then(Option::as_ref).ok_or_else(|| missing(position))
    }

    #[inline]
    pub fn get_mut(&mut self, position: usize) -> Result<&mut DeviceTensor> {
        self.0.get_mut(position).and_then(Option::as_mut).ok_or_else(|| missing(position))
    }

    /// Hands one array to another owner. The others keep their positions.
    #[inline]
    pub fn release(&mut self, position: usize) -> Result<DeviceTensor> {
        self.0.get_mut(position).and_then(Option::take).ok_or_else(|| missing(position))
    }

    /// The arrays that it still has, in order.
    #[inline]
    pub fn arrays(&self) -> impl Iterator<Item = &DeviceTensor> {
        self.0.iter().flatten()
    }

    /// The arrays that it still has, on the host.
    pub fn to_host(&self) -> Result<Vec<Tensor>> {
        self.arrays().map(DeviceTensor::download).collect()
    }
}

#[cold]
fn missing(position: usize) -> Error {
    internal!("a shaped buffer has no array at {position}")
}

impl<T: Into<DeviceTensor>> FromIterator<T> for ShapedBuffer {
    #[inline]
    fn from_iter<I: IntoIterator<Item = T>>(arrays: I) -> Self {
        Self(arrays.into_iter().map(|array| Some(array.into())).collect())
    }
}

/// The shapes: `(f32[2], released, i32[])`.
impl fmt::Display for ShapedBuffer {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let shape = |array: &Option<DeviceTensor>| {
            array.as_ref().map_or("released".into(), |it| it.shape().to_string())
        };
        write!(f, "({})", self.0.iter().map(shape).format(", "))
    }
}
