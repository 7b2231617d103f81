//! Ways through arrays: nested strides, and even parts of a range.

use std::iter::zip;
use std::ops::Range;

use tensorkiln_error::Result;
use tensorkiln_limits::Budget;
use tensorkiln_tensor::Dims;

use tensorkiln_hlo::{Computation, Value};

use crate::view::{Obstacle, Strides, View, layout, merge_axes};

/// The way along one axis, or several: nested loops, outermost first, with strides in elements.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Walk {
    extents: Dims,
    strides: Strides,
}

impl Walk {
    pub fn new(extents: &[usize], strides: &[isize]) -> Self {
        let (extents, strides) = merge_axes(extents, strides);
        Self { extents, strides }
    }

    pub fn linear(len: usize, stride: isize) -> Self {
        Self::new(&[len], &[stride])
    }

    /// Walks each of `parts` within the one before it.
    pub fn nested<'a>(parts: impl IntoIterator<Item = &'a Walk>) -> Self {
        let (extents, strides): (Dims, Strides) =
            parts.into_iter().flat_map(|part| zip(part.extents.clone(), part.strides.clone())).unzip();
        Self::new(&extents, &strides)
    }

    #[expect(clippy::len_without_is_empty, reason = "steps never walk an empty axis")]
    pub fn len(&self) -> usize {
        self.extents.iter().product()
    }

    /// The distance between neighbours, if it is the same everywhere. A single element counts as contiguous.
    pub fn stride(&self) -> Option<isize> {
        match self.strides[..] {
            [] => Some(1),
            [stride] => Some(stride),
            _ => None,
        }
    }

    /// The extent and the stride of each loop, outermost first. None has a single iteration.
    pub fn loops(&self) -> impl DoubleEndedIterator<Item = (usize, isize)> {
        zip(self.extents.iter().copied(), self.strides.iter().copied())
    }

    pub fn offset(&self, mut index: usize) -> isize {
        let mut offset = 0;
        for (&extent, &stride) in zip(&self.extents, &self.strides).skip(1).rev() {
            offset += (index % extent) as isize * stride;
            index /= extent;
        }
        offset + index as isize * self.strides.first().unwrap_or(&0)
    }

    /// The lowest and highest positions visited from `start`.
    pub(crate) fn reach(&self, start: usize) -> (isize, isize) {
        View { offset: start as isize, strides: self.strides.clone() }.reach(&self.extents)
    }

    /// The offsets of all the elements. A broadcast can make them more than memory holds.
    pub fn table(&self, budget: &Budget) -> Result<Vec<isize>> {
        let mut table = budget.with_room(self.len())?;
        table.extend(self.offsets(0));
        Ok(table)
    }

    /// The offsets of the elements from `start` on.
    pub fn offsets(&self, start: usize) -> impl Iterator<Item = isize> {
        let (run, stride) = (*self.extents.last().unwrap_or(&1), *self.strides.last().unwrap_or(&0));
        let (mut offset, mut left) = (0, 0);
        (start..self.len()).map(move |index| {
            if left == 0 {
                (offset, left) =
                    (self.offset(index) - stride, run - if index == start { start % run } else { 0 });
            }
            left -= 1;
            offset += stride;
            offset
        })
    }
}

/// `value` as seen in whatever its views are views of, or in the first value on the way that `is_stored`: that source,
/// the offset there, and the way along each axis.
pub(crate) fn walks(
    computation: &Computation,
    value: Value,
    is_stored: impl Fn(Value) -> bool,
) -> Option<(Value, usize, Vec<Walk>)> {
    let shape = computation.shape(value);
    let (mut source, mut view) = (value, View::dense(shape.dims()));
    let mut extents = Dims::from_slice(shape.dims());
    let mut axis_of_loop: Dims = (0..shape.rank()).collect();
    while !is_stored(source)
        && let instruction = computation.definition(source)
        && let Some(layout) = layout(computation, instruction)
    {
        match view.through(&extents, computation.shape(source).dims(), &layout) {
            Ok(inner) => (source, view) = (instruction.operands[0], inner),
            Err(Obstacle::Irregular) => return None,
            Err(Obstacle::Split { level, inner }) => {
                extents[level] /= inner;
                extents.insert(level + 1, inner);
                axis_of_loop.insert(level, axis_of_loop[level]);
                view.split(level, inner);
            }
        }
    }
    let walk = |axis: usize| {
        let loops = axis_of_loop.partition_point(|&a| a < axis)..axis_of_loop.partition_point(|&a| a <= axis);
        Walk::new(&extents[loops.clone()], &view.strides[loops])
    };
    Some((source, view.offset as usize, (0..shape.rank()).map(walk).collect()))
}

/// One of `parts` ranges that cover `0..len`, and whose lengths differ by at most one.
pub fn part(len: usize, parts: usize, index: usize) -> Range<usize> {
    let (size, longer) = (len / parts, len % parts);
    let start = |index: usize| index * size + index.min(longer);
    start(index)..start(index + 1)
}

/// All the parts of a range.
pub fn parts(range: Range<usize>, count: usize) -> impl Iterator<Item = Range<usize>> + Clone {
    let (start, len) = (range.start, range.len());
    (0..count).map(move |index| part(len, count, index)).map(move |part| start + part.start..start + part.end)
}

/// Cuts a range that counts through blocks of `len`: each block that it meets, and its range within that block.
pub fn by_block(range: Range<usize>, len: usize) -> impl Iterator<Item = (usize, Range<usize>)> {
    let Range { start, end } = range;
    let within = move |block: usize| start.saturating_sub(block * len)..len.min(end - block * len);
    (start / len..end.div_ceil(len)).map(move |block| (block, within(block)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_range_is_cut_where_blocks_end() {
        assert_eq!(Vec::from_iter(by_block(7..16, 5)), [(1, 2..5), (2, 0..5), (3, 0..1)]);
        assert_eq!(Vec::from_iter(by_block(5..10, 5)), [(1, 0..5)]);
    }

    #[test]
    fn a_walk_can_start_in_the_middle_of_a_run() {
        let walk = Walk::new(&[2, 1, 3], &[10, 7, -1]);
        assert_eq!(walk.offsets(1).collect::<Vec<_>>(), [-1, -2, 10, 9, 8]);
        assert_eq!(walk.stride(), None);
        assert_eq!(Walk::new(&[2, 3], &[6, 2]).stride(), Some(2));
    }
}
