//! Affine maps from a loop nest into arrays, and how they pass through ops that only move elements.
//!
//! A [`View`] addresses the row-major layout of a value, so a reshape leaves it as it is. Passing through any
//! other such op takes knowing which axis each loop walks along; a loop that crosses axes must be split first.

use std::iter::zip;

use smallvec::SmallVec;
use tensorkiln_hlo::{Computation, Instruction, Op, Window};
use tensorkiln_tensor::{Dims, row_major_strides, unravel};

pub type Strides = SmallVec<[isize; 4]>;

/// Iteration `i` of a loop nest visits the element at `offset + i · strides`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct View {
    pub offset: isize,
    pub strides: Strides,
}

/// Why a view cannot pass through an op.
#[derive(Debug, PartialEq)]
pub(crate) enum Obstacle {
    /// It could if this loop were two, the inner one with this extent.
    Split {
        level: usize,
        inner: usize,
    },
    Irregular,
}

impl View {
    /// Visits an array of `dims` in order.
    pub(crate) fn dense(dims: &[usize]) -> Self {
        Self { offset: 0, strides: row_major_strides(dims).iter().map(|&stride| stride as isize).collect() }
    }

    pub(crate) fn split(&mut self, level: usize, inner: usize) {
        self.strides.insert(level, self.strides[level] * inner as isize);
    }

    /// The lowest and highest positions visited by loops of these extents, none of which is 0.
    pub(crate) fn reach(&self, extents: &[usize]) -> (isize, isize) {
        zip(&self.strides, extents).fold((self.offset, self.offset), |(low, high), (stride, extent)| {
            let travel = stride * (*extent as isize - 1);
            (low + travel.min(0), high + travel.max(0))
        })
    }

    /// Whether loops of these extents visit consecutive elements.
    pub(crate) fn is_dense(&self, extents: &[usize]) -> bool {
        let dense = Self::dense(extents);
        (0..extents.len()).all(|level| extents[level] == 1 || self.strides[level] == dense.strides[level])
    }

    /// The same loops seen from an op's operand, given `layout`: the view of the operand that visits the elements
    /// of the op's result, of `dims`, in order.
    pub(crate) fn through(&self, extents: &[usize], dims: &[usize], layout: &View) -> Result<View, Obstacle> {
        let (dims, mapped) = merge_axes(dims, &layout.strides);
        let pitches = row_major_strides(&dims);
        let start = unravel(self.offset as usize, &dims);
        let mut reach: SmallVec<[(isize, isize); 4]> =
            start.iter().map(|&at| (at as isize, at as isize)).collect();
        let mut strides = Strides::from_elem(0, extents.len());
        for (level, (&stride, &extent)) in zip(&self.strides, extents).enumerate() {
            if stride == 0 || extent == 1 {
                continue;
            }
            let distance = stride.unsigned_abs();
            let axis = pitches.iter().position(|&pitch| pitch <= distance).ok_or(Obstacle::Irregular)?;
            if !distance.is_multiple_of(pitches[axis]) {
                return Err(Obstacle::Irregular);
            }
            let step = stride / pitches[axis] as isize;
            let travel = step * (extent as isize - 1);
            if travel.unsigned_abs() >= dims[axis] {
                let inner = dims[axis] / step.unsigned_abs();
                let even = dims[axis].is_multiple_of(step.unsigned_abs()) && extent.is_multiple_of(inner);
                return Err(if even && inner > 1 {
                    Obstacle::Split { level, inner }
                } else {
                    Obstacle::Irregular
                });
            }
            reach[axis].0 += travel.min(0);
            reach[axis].1 += travel.max(0);
            strides[level] = step * mapped[axis];
        }
        if zip(reach, &dims).any(|((low, high), &size)| low < 0 || high >= size as isize) {
            return Err(Obstacle::Irregular);
        }
        let offset =
            layout.offset + zip(start, mapped).map(|(at, stride)| at as isize * stride).sum::<isize>();
        Ok(View { offset, strides })
    }
}

/// Drops axes of size 1, and joins neighbours that one stride can walk.
pub(crate) fn merge_axes(dims: &[usize], strides: &[isize]) -> (Dims, Strides) {
    let (mut merged_dims, mut merged_strides) = (Dims::new(), Strides::new());
    for (&size, &stride) in zip(dims, strides).filter(|(size, _)| **size != 1) {
        match (merged_dims.last_mut(), merged_strides.last_mut()) {
            (Some(outer), Some(outer_stride)) if *outer_stride == stride * size as isize => {
                *outer *= size;
                *outer_stride = stride;
            }
            _ => {
                merged_dims.push(size);
                merged_strides.push(stride);
            }
        }
    }
    (merged_dims, merged_strides)
}

/// For an op that only moves the elements of one operand: the view of the operand that visits the result in order.
pub(crate) fn layout(computation: &Computation, instruction: &Instruction) -> Option<View> {
    let operand = computation.shape(*instruction.operands.first()?).dims();
    let mut view = View::dense(operand);
    match &instruction.op {
        Op::Assigned { .. } => {}
        Op::Reshape { dims } => view = View::dense(dims),
        Op::Broadcast { dims, axes } => {
            let mut strides = Strides::from_elem(0, dims.len());
            for (from, &to) in axes.iter().enumerate().filter(|&(from, _)| operand[from] != 1) {
                strides[to] = view.strides[from];
            }
            view.strides = strides;
        }
        Op::Transpose { permutation } => {
            view.strides = permutation.iter().map(|&axis| view.strides[axis]).collect()
        }
        Op::Slice { starts, strides, dims } if !dims.contains(&0) => {
            for axis in 0..dims.len() {
                view.offset += starts[axis] as isize * view.strides[axis];
                view.strides[axis] *= if dims[axis] > 1 { strides[axis] as isize } else { 0 };
            }
        }
        Op::Reverse { axes } => {
            for &axis in axes {
                view.offset += (operand[axis] as isize - 1) * view.strides[axis];
                view.strides[axis] *= -1;
            }
        }
        _ => return None,
    }
    Some(view)
}

/// Which elements of its operand a reduction, plain or over unpadded windows, combines.
pub(crate) struct Footprint {
    /// Visits the first element for each element of the result.
    pub first: View,
    /// Loops from a first element to all that belong with it.
    pub extents: Dims,
    pub strides: Strides,
}

impl Footprint {
    pub fn of(computation: &Computation, instruction: &Instruction) -> Option<Self> {
        let operand = computation.shape(*instruction.operands.first()?).dims();
        let pitches = View::dense(operand).strides;
        let (mut first, mut extents, mut strides) = (Strides::new(), Dims::new(), Strides::new());
        match &instruction.op {
            Op::Reduce { axes, .. } => {
                first = (0..operand.len())
                    .filter(|axis| !axes.contains(axis))
                    .map(|axis| pitches[axis])
                    .collect();
                (extents, strides) = axes.iter().map(|&axis| (operand[axis], pitches[axis])).unzip();
            }
            Op::ReduceWindow { windows, .. } => {
                for (axis, &Window { size, stride, dilation, .. }) in windows.iter().enumerate() {
                    // A step beyond the axis is never taken, and could overflow.
                    first.push(pitches[axis] * stride.min(operand[axis]) as isize);
                    strides.push(pitches[axis] * dilation.min(operand[axis]) as isize);
                    extents.push(size);
                }
            }
            _ => return None,
        }
        Some(Self { first: View { offset: 0, strides: first }, extents, strides })
    }

    pub fn len(&self) -> usize {
        self.extents.iter().fold(1, |count, &extent| count.saturating_mul(extent))
    }

    /// The distance from a first element to each that belongs with it.
    pub fn offsets(&self) -> impl Iterator<Item = isize> {
        (0..self.len())
            .map(|tap| zip(unravel(tap, &self.extents), &self.strides).map(|(i, s)| i as isize * s).sum())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn view(offset: isize, strides: &[isize]) -> View {
        View { offset, strides: strides.into() }
    }

    #[test]
    fn a_flat_loop_over_a_transpose_is_split() {
        let transposed = view(0, &[1, 4]); // [3, 4] seen as [4, 3]
        let mut flat = View::dense(&[12]);
        assert_eq!(flat.through(&[12], &[4, 3], &transposed), Err(Obstacle::Split { level: 0, inner: 3 }));
        flat.split(0, 3);
        assert_eq!(flat.through(&[4, 3], &[4, 3], &transposed), Ok(transposed));
    }

    #[test]
    fn a_loop_that_wraps_part_way_is_irregular() {
        assert_eq!(view(2, &[1]).through(&[3], &[4, 3], &view(0, &[1, 4])), Err(Obstacle::Irregular));
    }

    #[test]
    fn a_reversed_loop_passes_through_a_broadcast() {
        assert_eq!(view(11, &[-3, -1]).through(&[4, 3], &[4, 3], &view(0, &[0, 1])), Ok(view(2, &[0, -1])));
    }
}
