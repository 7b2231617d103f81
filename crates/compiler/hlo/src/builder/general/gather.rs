use std::ops::Range;

use itertools::Itertools;
use tensorkiln_error::{Result, ensure};
use tensorkiln_tensor::{DType, Dims};

use super::{other_axes, pick};
use crate::{Builder, Value};

/// How a gather or a scatter relates an operand, an array of start indices, and an array of blocks of the operand:
/// the gather's result, or the scatter's updates. The comments give StableHLO's names for each op.
#[derive(Clone, Debug, Default)]
pub struct IndexDimensions {
    /// The axes of the array of blocks that run within a block: `offset_dims`, `update_window_dims`.
    pub block_axes: Dims,
    /// The operand's axes that blocks leave out: `collapsed_slice_dims`, `inserted_window_dims`.
    pub collapsed: Dims,
    /// `operand_batching_dims`, `input_batching_dims`.
    pub operand_batch: Dims,
    /// `start_indices_batching_dims`, `scatter_indices_batching_dims`.
    pub index_batch: Dims,
    /// The operand's axis for each entry of an index vector: `start_index_map`, `scatter_dims_to_operand_dims`.
    pub index_map: Dims,
    /// `index_vector_dim`.
    pub index_vector_axis: usize,
}

/// What an axis runs over.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Label {
    /// An axis of the start indices.
    Point(usize),
    /// An axis of the operand, within a block.
    Operand(usize),
}

impl IndexDimensions {
    /// Checks the numbers against the arrays' dimensions, and labels the axes of the array of blocks.
    pub(super) fn block_labels(&self, operand: &[usize], indices: &[usize]) -> Result<Vec<Label>> {
        let vector_axis = self.index_vector_axis;
        ensure!(vector_axis <= indices.len(), "indices of shape {indices:?} have no axis {vector_axis}");
        let depth = indices.get(vector_axis).copied().unwrap_or(1);
        ensure!(depth == self.index_map.len(), "index vectors of length {depth} map to {:?}", self.index_map);
        other_axes(operand.len(), &[&self.index_map, &self.operand_batch])?;
        other_axes(indices.len().max(vector_axis + 1), &[&self.index_batch, &[vector_axis]])?;
        let batches = [pick(operand, &self.operand_batch), pick(indices, &self.index_batch)];
        ensure!(batches[0] == batches[1], "the operand's and the indices' batch sizes differ: {batches:?}");

        let within = other_axes(operand.len(), &[&self.collapsed, &self.operand_batch])?;
        let valid = within.len() == self.block_axes.len() && self.block_axes.is_sorted();
        ensure!(valid, "axes {:?} must ascend and match the operand's axes {within:?}", self.block_axes);
        let mut labels = self.point_axes(indices.len()).into_iter().map(Label::Point).collect_vec();
        other_axes(labels.len() + within.len(), &[&self.block_axes])?;
        for (&place, axis) in self.block_axes.iter().zip(within) {
            labels.insert(place, Label::Operand(axis));
        }
        Ok(labels)
    }

    /// The axes of the start indices that tell blocks apart, in order.
    pub(super) fn point_axes(&self, rank: usize) -> Dims {
        (0..rank).filter(|&axis| axis != self.index_vector_axis).collect()
    }
}

impl Builder {
    /// Blocks of `sizes` at `indices`, which are clamped so that each block fits.
    pub fn gather_general(
        &mut self,
        x: Value,
        indices: Value,
        numbers: &IndexDimensions,
        sizes: &[usize],
    ) -> Result<Value> {
        let (dims, index_dims) = (self.dims(x), self.dims(indices));
        let wanted = numbers.block_labels(&dims, &index_dims)?;
        let left_out = |axis| !wanted.contains(&Label::Operand(axis));
        let fits = |axis: usize| sizes[axis] <= dims[axis] && (sizes[axis] <= 1 || !left_out(axis));
        let valid = sizes.len() == dims.len() && (0..dims.len()).all(fits);
        ensure!(valid, "cannot gather blocks of size {sizes:?} from {} with {numbers:?}", self.shape(x));
        let size_of = |label: &Label| match *label {
            Label::Point(axis) => index_dims[axis],
            Label::Operand(axis) => sizes[axis],
        };
        if sizes.contains(&0) {
            return self.zeros(self.dtype(x), &wanted.iter().map(size_of).collect::<Dims>());
        }

        // A block that spans an axis can only start at 0, so that axis needs no index.
        let moves = |axis: &usize| numbers.index_map.contains(axis) && sizes[*axis] < dims[*axis];
        let (moving, fixed): (Dims, Dims) =
            other_axes(dims.len(), &[&numbers.operand_batch])?.into_iter().partition(moves);
        let (before, after) = fixed.split_at(fixed.partition_point(|axis| Some(axis) < moving.first()));
        let mut reachable = dims.clone();
        fixed.iter().for_each(|&axis| reachable[axis] = sizes[axis]);
        let x = self.slice(x, &vec![0; dims.len()], &reachable)?;
        let x = self.transpose(x, &[&numbers.operand_batch, before, &moving, after].concat())?;

        let mut points = numbers.point_axes(index_dims.len());
        points.retain(|axis| !numbers.index_batch.contains(axis));
        let order = [&numbers.index_batch[..], &points].concat();
        let starts = self.index_vectors(indices, numbers, &order)?;
        // Where nothing lies between, the batch is indexed too, which leaves one long run of points.
        let (kept, indexed) = match before {
            [] => (&[][..], [&numbers.operand_batch[..], &moving].concat()),
            _ => (&numbers.operand_batch[..], moving.to_vec()),
        };
        let blocks = Blocks { numbers, points: &order, axes: &indexed, dims: &dims, sizes };
        let (positions, _) = self.block_positions(starts, &blocks)?;
        let first = kept.len() + before.len();
        let x = self.merge_axes(x, first..first + indexed.len())?;
        let blocks = self.gather(x, positions, first, kept.len())?;

        let labels = itertools::chain!(
            numbers.index_batch.iter().copied().map(Label::Point),
            before.iter().copied().map(Label::Operand),
            points.iter().copied().map(Label::Point),
            indexed.iter().chain(after).copied().map(Label::Operand),
        );
        self.arrange(blocks, &labels.collect_vec(), &wanted)
    }

    /// The indices as `[order.., k]`.
    pub(super) fn index_vectors(
        &mut self,
        indices: Value,
        numbers: &IndexDimensions,
        order: &[usize],
    ) -> Result<Value> {
        ensure!(self.dtype(indices).is_integer(), "indices must be integers, not {}", self.shape(indices));
        let axis = numbers.index_vector_axis;
        let explicit = if axis == self.rank(indices) { self.expand_dims(indices, axis)? } else { indices };
        self.transpose(explicit, &[order, &[axis]].concat())
    }

    pub(super) fn merge_axes(&mut self, x: Value, axes: Range<usize>) -> Result<Value> {
        let dims = self.dims(x);
        self.reshape(
            x,
            &[&dims[..axes.start], &[dims[axes.clone()].iter().product()], &dims[axes.end..]].concat(),
        )
    }

    /// From the blocks' starts `[points.., k]`, each element's position once the indexed axes are merged into one, as
    /// `[points.., block.., 1]`. Kernels are far quicker with one index than with several, and this arithmetic fuses.
    ///
    /// The starts are clamped so that each block fits. The second value says which did already, unless the IR's own ops
    /// confine the positions in the same way.
    pub(super) fn block_positions(
        &mut self,
        starts: Value,
        blocks: &Blocks,
    ) -> Result<(Value, Option<Value>)> {
        let &Blocks { numbers, points, axes, dims, sizes } = blocks;
        let spread = [&self.dims(starts)[..points.len()], &pick(sizes, axes), &[1]].concat();
        if matches!(*axes, [axis] if numbers.index_map[..] == [axis] && sizes[axis] == 1) {
            return Ok((self.reshape(starts, &spread)?, None));
        }
        let is_small = i32::try_from(pick(dims, axes).iter().product::<usize>()).is_ok();
        let dtype = if is_small { DType::I32 } else { DType::I64 };
        let starts = if self.dtype(starts) == dtype { starts } else { self.wide_indices(starts)? };
        let (mut positions, mut fits) = (self.zeros(dtype, &spread)?, self.full(DType::Bool, &spread, 1.0)?);
        for (place, &axis) in axes.iter().enumerate() {
            let place_in = |list: &[usize], axis| list.iter().position(|&listed| listed == axis);
            let of_batch = place_in(&numbers.operand_batch, axis);
            let counted = of_batch.and_then(|batch| place_in(points, numbers.index_batch[batch]));
            let mut index = self.iota(dtype, &spread, counted.unwrap_or(points.len() + place))?;
            if let Some(entry) = place_in(&numbers.index_map, axis) {
                let start = self.index_axis(starts, points.len(), entry)?;
                let start = self.broadcast(start, &spread, &(0..points.len()).collect::<Dims>())?;
                let clamped = self.clamp(start, 0, dims[axis].saturating_sub(sizes[axis]))?;
                let (is_inside, clamped) = (self.eq(start, clamped)?, self.convert(clamped, dtype)?);
                (fits, index) = (self.and(fits, is_inside)?, self.add(clamped, index)?);
            }
            let outer = self.mul(positions, dims[axis])?;
            positions = self.add(outer, index)?;
        }
        Ok((positions, Some(fits)))
    }
}

/// Where the blocks of a gather or a scatter lie in its operand.
pub(super) struct Blocks<'a> {
    pub numbers: &'a IndexDimensions,
    /// The axes of the start indices, in the order that they now have.
    pub points: &'a [usize],
    /// The operand's axes that are indexed.
    pub axes: &'a [usize],
    /// Those of the operand, and of one block.
    pub dims: &'a [usize],
    pub sizes: &'a [usize],
}
