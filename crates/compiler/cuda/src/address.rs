//! Places in the card's memory, as they are known before a call.

use std::iter::zip;
use std::ops::Range;

use tensorkiln_codegen::{Buffer, Walk};
use tensorkiln_tensor::{DType, Shape};

/// A block whose address each call supplies. All start on a multiple of [`BLOCK_ALIGNMENT`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Space {
    Argument(usize),
    Output(usize),
    Constant(usize),
    Arena,
    /// Where a check that fails leaves what its message shows.
    Report,
    /// The prelude's `Control` and `Signals`.
    Control,
    Signals,
    /// Holds one band of a buffer, and is known only to the phase of those bands.
    Band(usize),
}

pub(crate) const BLOCK_ALIGNMENT: usize = 256;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Address {
    pub space: Space,
    /// In bytes.
    pub offset: usize,
}

impl Address {
    pub fn start_of(space: Space) -> Self {
        Self { space, offset: 0 }
    }

    pub fn plus(self, bytes: usize) -> Self {
        Self { offset: self.offset + bytes, ..self }
    }

    /// The largest power of two that is known to divide it.
    pub fn alignment(self) -> usize {
        common_alignment(BLOCK_ALIGNMENT, self.offset)
    }
}

/// What is left of an alignment after steps of so many bytes.
pub(crate) fn common_alignment(alignment: usize, step: usize) -> usize {
    1 << (alignment | step).trailing_zeros()
}

/// The memory that may be reached through one pointer.
#[derive(Clone)]
pub(crate) struct Region {
    pub address: Address,
    pub dtype: DType,
    /// Within the address's space.
    pub bytes: Range<usize>,
    /// Set for a store that skips some of those bytes. Such parts of one buffer share no element.
    pub part_of: Option<Buffer>,
}

impl Region {
    /// What loops, each with an extent and a stride, visit from `address`.
    pub fn visited(address: Address, dtype: DType, loops: impl IntoIterator<Item = (usize, isize)>) -> Self {
        let mut bytes = address.offset..address.offset + dtype.size();
        for (extent, stride) in loops {
            let travel = (extent - 1) * stride.unsigned_abs() * dtype.size();
            if stride < 0 { bytes.start -= travel } else { bytes.end += travel }
        }
        Self { address, dtype, bytes, part_of: None }
    }

    pub fn overlaps(&self, other: &Self) -> bool {
        self.address.space == other.address.space
            && self.bytes.start < other.bytes.end
            && other.bytes.start < self.bytes.end
            && (self.part_of.is_none() || self.part_of != other.part_of)
    }
}

/// A row-major array.
#[derive(Clone)]
pub(crate) struct Dense {
    pub address: Address,
    pub shape: Shape,
}

impl Dense {
    pub fn region(&self) -> Region {
        let bytes = self.address.offset..self.address.offset + self.shape.byte_size();
        Region { address: self.address, dtype: self.dtype(), bytes, part_of: None }
    }

    pub fn dtype(&self) -> DType {
        self.shape.dtype()
    }

    pub fn dims(&self) -> &[usize] {
        self.shape.dims()
    }

    pub fn len(&self) -> usize {
        self.shape.len()
    }

    pub fn strides(&self) -> Vec<isize> {
        tensorkiln_tensor::row_major_strides(self.dims()).iter().map(|&stride| stride as isize).collect()
    }

    pub fn viewed(&self) -> Viewed {
        let axes =
            zip(self.dims(), self.strides()).map(|(&size, stride)| Walk::linear(size, stride)).collect();
        Viewed { address: self.address, dtype: self.dtype(), axes }
    }
}

/// An array that is read through a walk for each axis.
#[derive(Clone)]
pub(crate) struct Viewed {
    pub address: Address,
    pub dtype: DType,
    pub axes: Vec<Walk>,
}

impl Viewed {
    pub fn region(&self) -> Region {
        Region::visited(self.address, self.dtype, self.axes.iter().flat_map(Walk::loops))
    }

    pub fn dims(&self) -> Vec<usize> {
        self.axes.iter().map(Walk::len).collect()
    }

    pub fn is_dense(&self) -> bool {
        Walk::nested(&self.axes).stride() == Some(1)
    }

    /// Whether every `width` elements along `axis`, from a multiple of that on, are one aligned vector.
    pub fn has_vectors(&self, axis: usize, width: usize) -> bool {
        let others = self
            .axes
            .iter()
            .enumerate()
            .flat_map(|(at, walk)| walk.loops().rev().skip(usize::from(at == axis)));
        matches!(self.axes[axis].loops().next_back(), Some((extent, 1)) if extent.is_multiple_of(width))
            && is_aligned(self.address.alignment(), self.dtype, width, others.map(|(_, stride)| stride))
    }
}

/// Whether vectors of `width` elements may be moved at a pointer of this alignment, and after these strides.
pub(crate) fn is_aligned(
    alignment: usize,
    dtype: DType,
    width: usize,
    strides: impl IntoIterator<Item = isize>,
) -> bool {
    let steps = strides.into_iter().map(|stride| stride.unsigned_abs() * dtype.size());
    steps.fold(alignment, common_alignment) >= (width * dtype.size()).min(16)
}
