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
        let vectors = self.index_vectors(indices, numbers, &order)?;
        let clamp = |ir: &mut Builder, start, axis: usize| ir.clamp(start, 0, dims[axis] - sizes[axis]);
        let vectors = self.block_elements(vectors, numbers, &moving, sizes, clamp)?;
        let batch = numbers.operand_batch.len();
        let blocks = self.gather(x, vectors, batch + before.len(), batch)?;

        let labels = itertools::chain!(
            numbers.index_batch.iter().copied().map(Label::Point),
            before.iter().copied().map(Label::Operand),
            points.iter().copied().map(Label::Point),
            moving.iter().chain(after).copied().map(Label::Operand),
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

    /// From the blocks' starts `[points.., k]`, the index along `axes` of each element: `[points.., block.., axes]`.
    /// `confine` deals with the starts along an axis at which a block would not fit.
    pub(super) fn block_elements(
        &mut self,
        starts: Value,
        numbers: &IndexDimensions,
        axes: &[usize],
        sizes: &[usize],
        confine: impl Fn(&mut Builder, Value, usize) -> Result<Value>,
    ) -> Result<Value> {
        let rank = self.rank(starts) - 1;
        let spread = [&self.dims(starts)[..rank], &pick(sizes, axes)].concat();
        let result = [&spread[..], &[axes.len()]].concat();
        if axes.is_empty() {
            return self.zeros(DType::I32, &result);
        }
        if numbers.index_map[..] == *axes && axes.iter().all(|&axis| sizes[axis] == 1) {
            // The IR's own ops confine single elements in the same way.
            return self.reshape(starts, &result);
        }
        let starts = self.wide_indices(starts)?;
        let mut entries = Vec::new();
        for (place, &axis) in axes.iter().enumerate() {
            let place_in = |list: &[usize]| list.iter().position(|&listed| listed == axis);
            let counted = place_in(&numbers.operand_batch).map_or(rank + place, |batch| {
                let index_axis = numbers.index_batch[batch];
                index_axis - usize::from(index_axis > numbers.index_vector_axis)
            });
            let mut index = self.iota(DType::I64, &spread, counted)?;
            if let Some(entry) = place_in(&numbers.index_map) {
                let start = self.index_axis(starts, rank, entry)?;
                let start = confine(self, start, axis)?;
                let start = self.broadcast(start, &spread, &(0..rank).collect::<Dims>())?;
                index = self.add(start, index)?;
            }
            entries.push(index);
        }
        self.stack(&entries, spread.len())
    }
}
