//! Ops that move a sparse tensor's entries without computing on their values.

use std::iter::zip;

use itertools::{Itertools, izip};
use tensorkiln_error::{Result, ensure, invalid};
use tensorkiln_tensor::{DType, Shape, Tensor};

use super::{Sparse, dense_size};
use crate::indices::{self, group_positions, index_vector, positions, sizes};
use crate::ops::segment::{Reduction, reduce_segments};
use crate::rows::{concat_rows, copy_runs, flat, take_rows};
use crate::{Call, Registry};

pub(super) fn register(ops: &mut Registry) {
    ops.add("SparseReorder", |cx| {
        let sorted =
            Sparse::input(cx, ["input_indices", "input_values", "input_shape"])?.sorted(cx.budget)?;
        cx.set_all([sorted.indices, sorted.values])
    });
    ops.add("SparseReshape", reshape);
    ops.add("SparseConcat", concat);
    ops.add("SparseSlice", slice);
    ops.add("SparseSliceGrad", slice_gradient);
    ops.add("SparseSplit", split);
    ops.add("SparseFillEmptyRows", |cx| {
        let sparse = Sparse::input(cx, ["indices", "values", "dense_shape"])?;
        ensure!(sparse.rank() > 0, "a scalar has no rows to fill");
        fill_empty_rows(cx, &sparse.indices, sparse.dims[0])
    });
    for op in ["SparseFillEmptyRowsGrad", "RaggedFillEmptyRowsGrad"] {
        ops.add(op, fill_gradient);
    }
}

fn reshape(cx: &mut Call) -> Result<()> {
    let (indices, [count, rank]) = cx.shaped("input_indices")?;
    let (old, target) = (sizes(&cx.ints("input_shape")?, "input_shape")?, cx.ints("new_shape")?);
    ensure!(rank == old.len(), "the indices {} do not fit the shape {old:?}", indices.shape());
    let (size, unknown) = (dense_size(&old)?, target.iter().position(|&dim| dim == -1));
    let mut new = target.clone();
    if let Some(axis) = unknown {
        new[axis] = 1;
        let rest = dense_size(&sizes(&new, "new_shape")?)?;
        new[axis] =
            size.checked_div(rest).ok_or_else(|| invalid!("the -1 in {target:?} could be any size"))?;
    }
    let dims = sizes(&new, "new_shape")?;
    ensure!(dense_size(&dims)? == size, "the shape {old:?} cannot become {target:?}");
    if dims == old {
        return cx.set_all([indices, Tensor::vector(new)]);
    }
    ensure!(size > 0 || count == 0, "the empty shape {old:?} cannot have {count} entries");
    let (from, mut moved) =
        (indices.as_slice::<i64>()?, crate::rows::repeated(0, &[count, new.len()], cx.budget)?);
    for (entry, index) in moved.chunks_mut(new.len().max(1)).enumerate() {
        let mut offset = zip(&from[entry * rank..], &old)
            .fold(0i64, |offset, (&at, &dim)| offset.wrapping_mul(dim as i64).wrapping_add(at));
        for axis in (1..new.len()).rev() {
            (index[axis], offset) = (offset % new[axis], offset / new[axis]);
        }
        index[0] = offset;
    }
    cx.set_all([Tensor::from_vec(&[count, new.len()], moved)?, Tensor::vector(new)])
}

impl Sparse {
    /// Moves every entry by `offset` along an axis.
    fn shift(&mut self, axis: usize, offset: i64) -> Result<()> {
        let rank = self.rank();
        let along = self.indices.as_mut_slice::<i64>()?.iter_mut().skip(axis).step_by(rank);
        along.for_each(|at| *at = at.wrapping_add(offset));
        Ok(())
    }
}

fn concat(cx: &mut Call) -> Result<()> {
    let mut parts = Sparse::inputs(cx, ["indices", "values", "shapes"])?;
    let mut dims = parts[0].dims.clone();
    let axis = indices::axis(cx.attr("concat_dim")?, dims.len())?;
    dims[axis] = 0;
    for part in &mut parts {
        let alike = part.rank() == dims.len()
            && (0..dims.len()).all(|other| other == axis || part.dims[other] == dims[other]);
        ensure!(alike, "the shape {:?} differs from the first on an axis other than {axis}", part.dims);
        part.shift(axis, dims[axis] as i64)?;
        dims[axis] += part.dims[axis];
        dense_size(&dims)?;
        ensure!(dims[axis] <= i64::MAX as usize, "axis {axis} grows too long");
    }
    let join = |part: fn(&Sparse) -> &Tensor| concat_rows(&parts.iter().map(part).collect_vec(), cx.budget);
    cx.set_all(
        Sparse { indices: join(|part| &part.indices)?, values: join(|part| &part.values)?, dims }
            .sorted(cx.budget)?
            .into_tensors()?,
    )
}

fn slice(cx: &mut Call) -> Result<()> {
    let sparse = Sparse::input(cx, ["indices", "values", "shape"])?;
    dense_size(&sparse.dims)?;
    let (starts, lengths) = (cx.ints("start")?, sizes(&cx.ints("size")?, "size")?);
    let rank = sparse.rank();
    ensure!(
        starts.len() == rank && lengths.len() == rank,
        "`start` and `size` must have {rank} entries each"
    );
    let inside = |index: &[i64]| {
        izip!(index, &starts, &lengths)
            .all(|(&at, &start, &length)| at >= start && at.abs_diff(start) < length as u64)
    };
    let mut sliced = sparse.take(&sparse.entries().positions(inside).collect_vec(), cx.budget)?;
    for (axis, start, length) in izip!(0.., starts, lengths) {
        sliced.shift(axis, start.wrapping_neg())?;
        sliced.dims[axis] = (sliced.dims[axis] as i64).saturating_sub(start).clamp(0, length as i64) as usize;
    }
    cx.set_all(sliced.into_tensors()?)
}

fn slice_gradient(cx: &mut Call) -> Result<()> {
    let (grad, starts) = (cx.input_of_rank("backprop_val_grad", 1)?, cx.ints("input_start")?);
    let ((whole, [count, rank]), sliced) = (cx.shaped("input_indices")?, cx.input("output_indices")?);
    let fitting = rank > 0 && starts.len() == rank && sliced.dims() == [grad.len(), rank];
    ensure!(fitting, "the indices, the start and the gradient do not fit each other");
    let mut entries = whole.as_slice::<i64>()?.chunks(rank).enumerate();
    let runs = sliced.as_slice::<i64>()?.chunks(rank).enumerate().map(|(from, index)| {
        let found = entries.find(|(_, original)| {
            izip!(*original, index, &starts).all(|(a, b, start)| *a == b.wrapping_add(*start))
        });
        Ok((
            found.ok_or_else(|| invalid!("the sliced index {index:?} is not in the input"))?.0,
            from..from + 1,
        ))
    });
    let mut output = Tensor::zeros_within(Shape::new(grad.dtype(), &[count])?, cx.budget)?;
    copy_runs(&mut output, &grad, &runs.collect::<Result<Vec<_>>>()?)?;
    cx.output(output)
}

/// The first parts are one longer when the axis does not divide evenly.
fn split(cx: &mut Call) -> Result<()> {
    let sparse = Sparse::input(cx, ["indices", "values", "shape"])?;
    dense_size(&sparse.dims)?;
    let (axis, count) = (indices::axis(cx.int("split_dim")?, sparse.rank())?, cx.attr::<usize>("num_split")?);
    let size = sparse.dims[axis];
    ensure!(count <= size, "an axis of {size} cannot be split into {count} parts");
    let starts = (0..=count).map(|part| part * (size / count) + part.min(size % count)).collect_vec();
    let along = positions(&sparse.entries().map(|index| index[axis]).collect_vec(), size, "indices")?;
    let parts = along.iter().map(|at| starts.partition_point(|start| start <= at) - 1).collect_vec();
    let (order, groups) = group_positions(&parts, count, cx.budget)?;
    let pieces = groups.rows().enumerate().map(|(part, members)| {
        let mut piece = sparse.take(&order[members], cx.budget)?;
        piece.shift(axis, -(starts[part] as i64))?;
        piece.dims[axis] = starts[part + 1] - starts[part];
        piece.into_tensors()
    });
    let pieces: Vec<_> = pieces.try_collect()?;
    cx.set_all((0..3).flat_map(|component| pieces.iter().map(move |piece| piece[component].clone())))
}

/// Sorts entries by row, and gives each empty row the default. The row is the first element of each of `indices`.
pub(in crate::ops) fn fill_empty_rows(cx: &mut Call, indices: &Tensor, row_count: usize) -> Result<()> {
    let (values, default) = (cx.input_of_rank("values", 1)?, cx.input_of_rank("default_value", 0)?);
    let ((count, rank), given) = (crate::rows::row_layout(indices)?, indices.as_slice::<i64>()?);
    ensure!(count == values.len(), "there are {count} indices for {} values", values.len());
    let rows = positions(&given.iter().copied().step_by(rank).collect_vec(), row_count, "indices")?;
    let (order, groups) = group_positions(&rows, row_count, cx.budget)?;
    let empty = groups.lengths().map(|length| length == 0).collect_vec();
    if rows.is_sorted() && !empty.contains(&true) {
        return cx.set_all([
            indices.clone(),
            values,
            Tensor::vector(empty),
            index_vector(DType::I64, order)?,
        ]);
    }
    let (mut filled, mut sources) = (
        cx.budget.with_room((count + row_count).saturating_mul(rank))?,
        cx.budget.with_room(count + row_count)?,
    );
    let mut destinations = vec![0; count];
    for (row, members) in groups.rows().enumerate() {
        if members.is_empty() {
            filled.extend((0..rank).map(|axis| if axis == 0 { row as i64 } else { 0 }));
            sources.push(count);
        }
        for &entry in &order[members] {
            destinations[entry] = sources.len();
            filled.extend_from_slice(&given[entry * rank..][..rank]);
            sources.push(entry);
        }
    }
    cx.set_all([
        Tensor::from_vec(&crate::rows::with_leading(&[sources.len()], indices), filled)?,
        take_rows(&concat_rows(&[&values, &flat(&default)?], cx.budget)?, &sources, cx.budget)?,
        Tensor::vector(empty),
        index_vector(DType::I64, destinations)?,
    ])
}

fn fill_gradient(cx: &mut Call) -> Result<()> {
    let grad = cx.input_of_rank("grad_values", 1)?;
    let given = positions(&cx.ints("reverse_index_map")?, grad.len(), "reverse_index_map")?;
    let mut is_default = vec![true; grad.len()];
    given.iter().for_each(|&entry| is_default[entry] = false);
    let defaults = is_default.into_iter().positions(|is_default| is_default).collect_vec();
    let total = reduce_segments(&grad, &defaults, &vec![0; defaults.len()], 1, Reduction::Sum, cx.budget)?;
    cx.set_all([take_rows(&grad, &given, cx.budget)?, total.reshaped(&[])?])
}
