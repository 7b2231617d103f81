//! `RaggedTensorToTensor`.

use std::iter::zip;

use itertools::Itertools;
use tensorkiln_error::{Result, ensure, invalid};
use tensorkiln_tensor::{element_count, row_major_strides};
use tensorkiln_value::shape_from_tensor;

use crate::Call;
use crate::indices::{Splits, group_positions, positions, sizes};
use crate::rows::{broadcast, copy_runs, row_layout, tiled};

/// The partitions, outermost first, as splits.
fn partitions(cx: &Call, value_count: usize) -> Result<Vec<Splits>> {
    let (mut kinds, mut tensors) =
        (cx.attr::<Vec<&str>>("row_partition_types")?, cx.inputs("row_partition_tensors")?);
    ensure!(kinds.len() == tensors.len(), "{} partitions have {} types", tensors.len(), kinds.len());
    let mut rows = None;
    if kinds[0] == "FIRST_DIM_SIZE" {
        kinds.remove(0);
        rows = sizes(&tensors.remove(0).to_i64s()?, "row_partition_tensors")?.first().copied();
    }
    let mut nested = Vec::<Splits>::new();
    for (kind, tensor) in zip(kinds, tensors) {
        let entries = tensor.to_i64s()?;
        let splits = match (kind, rows) {
            ("ROW_SPLITS", _) => Splits::read(&tensor, entries.last().map_or(0, |&end| end.max(0) as usize))?,
            ("VALUE_ROWIDS", Some(rows)) => {
                ensure!(entries.is_sorted(), "the row ids {} are not sorted", tensor.summary(16));
                group_positions(&positions(&entries, rows, "row_partition_tensors")?, rows, cx.budget)?.1
            }
            _ => return Err(invalid!("a partition of type {kind} cannot come here")),
        };
        ensure!(
            rows.is_none_or(|rows| rows == splits.row_count()),
            "a partition does not have the rows that the one before makes"
        );
        rows = Some(splits.total());
        nested.push(splits);
    }
    let fitting = nested.last().is_some_and(|innermost| innermost.total() <= value_count);
    ensure!(fitting, "the partitions do not divide the {value_count} values");
    Ok(nested)
}

pub(super) fn to_dense(cx: &mut Call) -> Result<()> {
    let (values, wanted) = (cx.input("values")?, shape_from_tensor(&cx.input("shape")?)?);
    let (count, width) = row_layout(&values)?;
    let (nested, element) = (partitions(cx, count)?, &values.dims()[1..]);
    let outer = std::iter::once(nested[0].row_count()).chain(nested.iter().map(Splits::longest));
    let mut dims = outer.chain(element.iter().copied()).collect_vec();
    if let Some(wanted_dims) = wanted.dims() {
        let same_rank = wanted_dims.len() == dims.len();
        zip(&mut dims, wanted_dims).for_each(|(size, wanted)| *size = wanted.unwrap_or(*size));
        ensure!(
            same_rank && dims.ends_with(element),
            "a ragged tensor of {} cannot have the shape {wanted}",
            values.shape()
        );
    }
    element_count(&dims)?;
    let mut output = tiled(&broadcast(&cx.input("default_value")?, element, cx.budget)?, &dims, cx.budget)?;

    // The rows of the current level that fit, each with its offset in the output.
    let strides = row_major_strides(&dims);
    let mut placed = (0..nested[0].row_count().min(dims[0])).map(|row| (row * strides[0], row)).collect_vec();
    let (innermost, middle) = nested.split_last().expect("there is a partition");
    for (axis, splits) in zip(1.., middle) {
        let (size, stride) = (dims[axis], strides[axis]);
        let children = |&(offset, row): &(usize, usize)| {
            zip((0..size).map(move |at| offset + at * stride), splits.row(row))
        };
        placed = placed.iter().flat_map(children).collect();
    }
    let runs = placed.into_iter().map(|(offset, row)| {
        let row = innermost.row(row);
        (offset, row.start * width..row.end.min(row.start + dims[nested.len()]) * width)
    });
    copy_runs(&mut output, &values, &runs.collect_vec())?;
    cx.output(output)
}
