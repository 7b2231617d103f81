#![allow(unsafe_code)]

mod stored;

use std::any::Any;
use std::hash::{Hash, Hasher};
use std::iter::zip;
use std::ops::Range;
use std::slice;
use std::sync::Arc;

use tensorkiln_error::{Result, ensure, invalid};
use tensorkiln_limits::{Budget, Charge};

use crate::storage::Owner;
use crate::{AlignedBytes, ByteString, DType, Element, Shape};

/// A dense row-major array in host memory. Clones share the memory; writing to a shared one copies it first.
#[derive(Clone)]
pub struct Tensor {
    shape: Shape,
    /// Aligned for the element type, with `shape.len()` valid elements that `owner` keeps alive. Those of a
    /// [deferred](Self::deferred) tensor may be read once they are loaded.
    data: *mut u8,
    owner: Arc<Owner>,
}

// SAFETY: elements are `Send + Sync`, and are only written through the sole reference to their owner.
unsafe impl Send for Tensor {}
// SAFETY: as above.
unsafe impl Sync for Tensor {}

impl Tensor {
    pub fn from_vec<T: Element>(dims: &[usize], elements: Vec<T>) -> Result<Self> {
        let shape = Shape::new(T::DTYPE, dims)?;
        ensure!(shape.len() == elements.len(), "{shape} cannot hold {} elements", elements.len());
        Ok(Self::adopt(shape, elements))
    }

    pub fn scalar<T: Element>(element: T) -> Self {
        Self::adopt(Shape::scalar(T::DTYPE), vec![element])
    }

    pub fn vector<T: Element>(elements: Vec<T>) -> Self {
        Self::adopt(Shape::new(T::DTYPE, &[elements.len()]).expect("it is in memory already"), elements)
    }

    fn adopt<T: Element>(shape: Shape, mut elements: Vec<T>) -> Self {
        let data = elements.as_mut_ptr().cast();
        let tensor =
            Self { shape, data, owner: Arc::new(Owner::Other(Box::new(elements), Charge::default())) };
        #[cfg(feature = "guard-pages")]
        if let (true, Ok(bytes)) = (crate::guard::is_wanted(), tensor.as_bytes()) {
            return Self::copy_of(tensor.shape.clone(), bytes).unwrap_or(tensor);
        }
        tensor
    }

    fn aligned(shape: Shape, memory: AlignedBytes) -> Self {
        Self { shape, data: memory.as_ptr(), owner: Arc::new(Owner::Aligned(memory, Charge::default())) }
    }

    /// Zeros, `false` or empty strings.
    pub fn zeros(shape: Shape) -> Result<Self> {
        if shape.dtype() != DType::String {
            return AlignedBytes::zeroed(shape.byte_size()).map(|memory| Self::aligned(shape, memory));
        }
        let mut strings = Budget::UNLIMITED.with_room(shape.len())?;
        strings.resize_with(shape.len(), ByteString::new);
        Ok(Self::adopt(shape, strings))
    }

    /// As [`Self::zeros`], for a size that a model or its inputs choose. It counts against the call.
    pub fn zeros_within(shape: Shape, budget: &Budget) -> Result<Self> {
        let charge = budget.charge(shape.byte_size())?;
        Ok(Self::zeros(shape)?.with_charge(charge))
    }

    /// Makes a new tensor hold the charge for its memory until that is freed.
    #[inline]
    #[must_use]
    pub fn with_charge(mut self, charge: Charge) -> Self {
        if let Some(slot) = (!charge.is_none()).then(|| self.charge_mut()).flatten() {
            *slot = charge;
        }
        self
    }

    /// Counts the tensor against a call, unless it shares its memory or is counted already.
    #[inline]
    pub fn count_against(&mut self, budget: &Budget) -> Result<()> {
        let bytes = self.shape.byte_size();
        if let Some(slot) =
            budget.limits_memory().then(|| self.charge_mut()).flatten().filter(|it| it.is_none())
        {
            *slot = budget.charge(bytes)?;
        }
        Ok(())
    }

    fn charge_mut(&mut self) -> Option<&mut Charge> {
        match Arc::get_mut(&mut self.owner)? {
            Owner::Aligned(_, charge) | Owner::Other(_, charge) => Some(charge),
            Owner::Deferred(_) | Owner::Borrowed(_) => None,
        }
    }

    /// # Safety
    /// The type is not `string`, and every element is written through [`Self::as_ptr`] before it is read.
    pub unsafe fn uninitialized(shape: Shape) -> Result<Self> {
        let memory = AlignedBytes::uninitialized(shape.byte_size())?;
        Ok(Self::aligned(shape, memory))
    }

    /// # Safety
    /// As for [`Self::uninitialized`]. `data` is aligned, has room for the elements while `owner` lives, and is
    /// reached in no other way.
    pub unsafe fn from_owned(shape: Shape, data: *mut u8, owner: Box<dyn Any + Send + Sync>) -> Self {
        Self { shape, data, owner: Arc::new(Owner::Other(owner, Charge::default())) }
    }

    /// Copies elements in the host's byte order. Any non-zero byte is a true `bool`.
    pub fn from_bytes(shape: Shape, bytes: &[u8]) -> Result<Self> {
        ensure!(shape.dtype() != DType::String, "strings have no fixed-size form");
        ensure!(
            shape.byte_size() == bytes.len(),
            "{shape} takes {} bytes, not {}",
            shape.byte_size(),
            bytes.len()
        );
        if shape.dtype() == DType::Bool {
            return Ok(Self::adopt(shape, bytes.iter().map(|&byte| byte != 0).collect()));
        }
        Self::copy_of(shape, bytes)
    }

    /// The bytes are valid elements, and as many as the shape has.
    fn copy_of(shape: Shape, bytes: &[u8]) -> Result<Self> {
        let memory = AlignedBytes::uninitialized(bytes.len())?;
        // SAFETY: the block is new and as long as `bytes`.
        unsafe { memory.as_ptr().copy_from_nonoverlapping(bytes.as_ptr(), bytes.len()) };
        Ok(Self::aligned(shape, memory))
    }

    /// Uses a caller's memory in place where it is aligned. Whoever keeps such a tensor beyond the call that it
    /// was lent to calls [`Self::detached`].
    ///
    /// # Safety
    /// `bytes` stays valid while `owner` lives, and is not written while the tensor is read.
    pub unsafe fn from_borrowed(
        shape: Shape,
        bytes: &[u8],
        owner: Box<dyn Any + Send + Sync>,
    ) -> Result<Self> {
        let dtype = shape.dtype();
        let aligned = bytes.as_ptr().addr().is_multiple_of(dtype.real().size());
        if dtype.is_number() && aligned && bytes.len() == shape.byte_size() {
            Ok(Self { shape, data: bytes.as_ptr().cast_mut(), owner: Arc::new(Owner::Borrowed(owner)) })
        } else {
            Self::from_bytes(shape, bytes)
        }
    }

    pub fn shape(&self) -> &Shape {
        &self.shape
    }

    pub fn dtype(&self) -> DType {
        self.shape.dtype()
    }

    pub fn dims(&self) -> &[usize] {
        self.shape.dims()
    }

    pub fn rank(&self) -> usize {
        self.shape.rank()
    }

    pub fn len(&self) -> usize {
        self.shape.len()
    }

    pub fn is_empty(&self) -> bool {
        self.shape.is_empty()
    }

    /// Names the elements' memory. To read there, [`Self::load`] them first.
    pub fn as_ptr(&self) -> *const u8 {
        self.data
    }

    fn check_type<T: Element>(&self) -> Result<()> {
        ensure!(self.dtype().storage() == T::DTYPE, "expected {} elements, but got {}", T::DTYPE, self.shape);
        Ok(())
    }

    pub fn as_slice<T: Element>(&self) -> Result<&[T]> {
        self.check_type::<T>()?;
        self.load()?;
        // SAFETY: the type matches, and `data` holds that many valid elements.
        Ok(unsafe { slice::from_raw_parts(self.data.cast(), self.len()) })
    }

    pub fn as_mut_slice<T: Element>(&mut self) -> Result<&mut [T]> {
        self.check_type::<T>()?;
        self.make_unique()?;
        // SAFETY: the type matches, and nothing else refers to the memory.
        Ok(unsafe { slice::from_raw_parts_mut(self.data.cast(), self.len()) })
    }

    /// The only element of a tensor of any rank.
    pub fn to_scalar<T: Element>(&self) -> Result<T> {
        match self.as_slice::<T>()? {
            [element] => Ok(element.clone()),
            _ => Err(invalid!("expected one element, but got {}", self.shape)),
        }
    }

    /// The elements in the host's byte order.
    pub fn as_bytes(&self) -> Result<&[u8]> {
        self.bytes_in(0..self.shape.byte_size())
    }

    /// The bytes of a tensor of numbers, the only types for which every pattern of bits is an element.
    pub fn as_mut_bytes(&mut self) -> Result<&mut [u8]> {
        ensure!(self.dtype().is_number(), "the bytes of {} cannot be written", self.shape);
        self.make_unique()?;
        // SAFETY: any bytes are valid numbers, and nothing else refers to the memory.
        Ok(unsafe { slice::from_raw_parts_mut(self.data, self.shape.byte_size()) })
    }

    /// The same memory with other dimensions.
    pub fn reshaped(&self, dims: &[usize]) -> Result<Self> {
        self.reinterpreted(Shape::new(self.dtype(), dims)?)
    }

    /// The same bytes as another shape. Shares the memory where the new type allows it.
    pub fn reinterpreted(&self, shape: Shape) -> Result<Self> {
        ensure!(shape.byte_size() == self.shape.byte_size(), "cannot view {} as {shape}", self.shape);
        let (from, to) = (self.dtype(), shape.dtype());
        if from == to
            || (from.is_number() && to.is_number() && self.data.addr().is_multiple_of(to.real().size()))
        {
            Ok(Self { shape, data: self.data, owner: self.owner.clone() })
        } else {
            Self::from_bytes(shape, self.as_bytes()?)
        }
    }

    /// A range of the first axis, sharing the memory.
    pub fn rows(&self, range: Range<usize>) -> Result<Self> {
        let mut dims = crate::Dims::from_slice(self.dims());
        let inside = dims.first().is_some_and(|&rows| range.start <= range.end && range.end <= rows);
        ensure!(inside, "{} has no rows {range:?}", self.shape);
        dims[0] = range.len();
        let skipped = range.start * dims[1..].iter().product::<usize>() * self.dtype().size();
        let shape = Shape::new(self.dtype(), &dims)?;
        Ok(Self { shape, data: self.data.wrapping_add(skipped), owner: self.owner.clone() })
    }

    /// One entry of the first axis, without that axis, sharing the memory.
    pub fn row(&self, index: usize) -> Result<Self> {
        self.rows(index..index.saturating_add(1))?.reshaped(&self.dims()[1..])
    }

    /// Whether the memory may be written: it is this tensor's own, and nothing else refers to it.
    pub fn is_unique(&mut self) -> bool {
        matches!(Arc::get_mut(&mut self.owner), Some(Owner::Aligned(..) | Owner::Other(..)))
    }

    /// Copies the elements unless the memory may be written already.
    pub fn make_unique(&mut self) -> Result<()> {
        if !self.is_unique() {
            *self = self.copied()?;
        }
        Ok(())
    }

    /// The same elements in new memory.
    pub fn copied(&self) -> Result<Self> {
        match self.dtype() {
            DType::String => Ok(Self::adopt(self.shape.clone(), self.as_slice::<ByteString>()?.to_vec())),
            _ if self.is_loaded() => Self::from_bytes(self.shape.clone(), self.as_bytes()?),
            _ => {
                let mut copy = Self::zeros(self.shape.clone())?;
                self.read_bytes(0, copy.as_mut_bytes()?).map(|()| copy)
            }
        }
    }

    /// A tensor that does not depend on a caller's memory.
    pub fn detached(self) -> Result<Self> {
        if matches!(*self.owner, Owner::Borrowed(_)) { self.copied() } else { Ok(self) }
    }
}

/// Bit for bit: NaN equals itself, and the two zeros differ. A tensor that cannot be read equals only itself.
impl PartialEq for Tensor {
    fn eq(&self, other: &Self) -> bool {
        self.shape == other.shape
            && (self.data == other.data
                || match self.dtype() {
                    DType::String => self.as_slice::<ByteString>() == other.as_slice::<ByteString>(),
                    _ if self.is_loaded() && other.is_loaded() => self.as_bytes() == other.as_bytes(),
                    _ => zip(self.byte_chunks(), other.byte_chunks()).all(|(a, b)| a.is_ok() && a == b),
                })
    }
}

impl Eq for Tensor {}

/// Reads only the first elements, so hashing a weight costs nothing.
impl Hash for Tensor {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.shape.hash(state);
        match self.dtype() {
            DType::String => self.as_slice::<ByteString>().unwrap_or_default().first().hash(state),
            _ => self.head().unwrap_or_default().hash(state),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn writing_leaves_other_holders_unchanged() {
        let original = Tensor::vector(vec![1i32, 2, 3]);
        let mut changed = original.clone();
        changed.as_mut_slice::<i32>().unwrap()[0] = 9;
        assert_eq!(original.as_slice::<i32>().unwrap(), [1, 2, 3]);
        assert_eq!(changed.as_slice::<i32>().unwrap(), [9, 2, 3]);
    }

    #[test]
    fn a_row_shares_memory() {
        let matrix = Tensor::from_vec(&[2, 2], vec![1.0f32, 2.0, 3.0, 4.0]).unwrap();
        let row = matrix.row(1).unwrap();
        assert_eq!(row, Tensor::vector(vec![3.0f32, 4.0]));
        assert_eq!(row.as_ptr(), matrix.as_ptr().wrapping_add(8));
        assert!(matrix.row(2).is_err());
    }

    #[test]
    fn any_non_zero_byte_is_true() {
        let flags = Tensor::from_bytes(Shape::new(DType::Bool, &[3]).unwrap(), &[0, 1, 200]).unwrap();
        assert_eq!(flags.as_bytes().unwrap(), [0, 1, 1]);
    }

    #[test]
    fn an_impossible_allocation_is_an_error() {
        let error = Tensor::zeros(Shape::new(DType::F64, &[1 << 47]).unwrap()).unwrap_err();
        assert_eq!(error.kind(), tensorkiln_error::ErrorKind::ResourceExhausted);
    }
}
