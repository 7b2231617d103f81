use std::fmt;

use tensorkiln_error::Result;
use tensorkiln_tensor::{ByteString, Shape};

use crate::DType;

/// A dense array in row-major order. It never changes, and clones share its memory.
///
/// Two tensors are equal if their types, shapes and bits are.
#[derive(Clone, PartialEq, Eq)]
pub struct Tensor(pub(crate) tensorkiln_tensor::Tensor);

/// A Rust type that a [`Tensor`] can hold. For 16-bit floats and complex numbers, use [`Tensor::from_bytes`].
pub trait Element: tensorkiln_tensor::Element {}

macro_rules! elements {
    ($($rust:ty),*) => { $(impl Element for $rust {})* };
}

elements!(bool, i8, i16, i32, i64, u8, u16, u32, u64, f32, f64);

impl Tensor {
    /// Takes over a `Vec` without copying it. Fails unless `shape` has exactly that many elements.
    pub fn new<T: Element>(shape: &[usize], elements: impl Into<Vec<T>>) -> Result<Self> {
        tensorkiln_tensor::Tensor::from_vec(shape, elements.into()).map(Self)
    }

    /// A tensor with no axes.
    pub fn scalar<T: Element>(element: T) -> Self {
        Self(tensorkiln_tensor::Tensor::scalar(element))
    }

    /// A tensor of strings, from text or bytes.
    pub fn from_strings(shape: &[usize], strings: impl IntoIterator<Item: Into<Vec<u8>>>) -> Result<Self> {
        let strings = strings.into_iter().map(|string| ByteString::from(string.into())).collect();
        tensorkiln_tensor::Tensor::from_vec(shape, strings).map(Self)
    }

    /// Copies elements of any type but [`DType::String`], in this machine's byte order.
    pub fn from_bytes(dtype: DType, shape: &[usize], bytes: &[u8]) -> Result<Self> {
        tensorkiln_tensor::Tensor::from_bytes(Shape::new(dtype.to_internal(), shape)?, bytes).map(Self)
    }

    /// The type of the elements.
    #[inline]
    pub fn dtype(&self) -> DType {
        DType::from_internal(self.0.dtype())
    }

    /// The size of each axis.
    #[inline]
    pub fn shape(&self) -> &[usize] {
        self.0.dims()
    }

    /// The elements. Fails if they are of another type.
    pub fn as_slice<T: Element>(&self) -> Result<&[T]> {
        self.0.as_slice()
    }

    /// The elements of a tensor of strings.
    pub fn strings(&self) -> Result<impl ExactSizeIterator<Item = &[u8]>> {
        Ok(self.0.as_slice::<ByteString>()?.iter().map(|string| &string[..]))
    }

    /// The elements in this machine's byte order. Fails for strings.
    pub fn as_bytes(&self) -> Result<&[u8]> {
        self.0.as_bytes()
    }

    /// The same values as another type, by the rules that calls apply to their inputs: floats are rounded to a
    /// narrower float, and any other change of a value is an error.
    pub fn convert(self, dtype: DType) -> Result<Self> {
        crate::convert::convert(self.0, dtype.to_internal()).map(Self)
    }
}

/// The type, the shape and the first elements: `f32[2, 2] [1.0, 2.0, 3.0, 4.0]`.
impl fmt::Debug for Tensor {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.0.fmt(f)
    }
}
