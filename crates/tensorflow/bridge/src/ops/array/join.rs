//! Joining tensors, and cutting one into parts.

use std::iter::zip;

use itertools::Itertools;
use tensorkiln_error::{ensure, invalid};
use tensorkiln_hlo::{Reduction, Value};
use tensorkiln_tensor::{Dims, element_count};

use super::indices::{check_range, constant_vector, lenient_scalar};
use crate::{Attempt, Lowering, Registry, normalize_axis};

pub(super) fn register(ops: &mut Registry) {
    ops.add("Concat", |cx| concat(cx, "concat_dim"));
    ops.add("ConcatV2", |cx| concat(cx, "axis"));
    ops.add("ConcatOffset", concat_offset);
    ops.add("Pack", pack);
    ops.add("Unpack", unpack);
    ops.add("Split", split);
    ops.add("SplitV", split_v);
    ops.add("DynamicStitch", dynamic_stitch);
    ops.add("ParallelDynamicStitch", dynamic_stitch);
}

fn concat(cx: &mut Lowering, axis: &str) -> Attempt {
    lenient_scalar(cx, axis)?;
    let parts = cx.inputs("values")?;
    let axis = cx.constant_axis(axis, cx.rank(parts[0]))?;
    let joined = cx.ir.concat(&parts, axis)?;
    cx.output(joined)
}

fn concat_offset(cx: &mut Lowering) -> Attempt {
    cx.input_of_rank("concat_dim", 0)?;
    let mut shapes = Vec::new();
    for shape in cx.inputs("shape")? {
        ensure!(cx.rank(shape) == 1, "each shape must be a vector, but one is {}", cx.ir.shape(shape));
        shapes.push(cx.evaluate(shape)?.to_i64s()?);
    }
    let (first, dtype) = (&shapes[0], cx.attr("shape_type")?);
    let axis = cx.constant_axis("concat_dim", first.len())?;
    let (mut start, mut offsets) = (Dims::from_elem(0, first.len()), Vec::new());
    for shape in &shapes {
        let fits = shape.len() == first.len() && (0..first.len()).all(|i| i == axis || shape[i] == first[i]);
        ensure!(fits && shape[axis] >= 0, "cannot join shapes {first:?} and {shape:?} along axis {axis}");
        offsets.push(constant_vector(cx.ir, dtype, &start)?);
        start[axis] = start[axis].saturating_add(shape[axis] as usize);
    }
    cx.set_all_outputs(offsets)
}

fn pack(cx: &mut Lowering) -> Attempt {
    let parts = cx.inputs("values")?;
    if let Err(Some((one, other))) = parts.iter().map(|&part| cx.ir.shape(part)).all_equal_value() {
        return Err(invalid!("cannot stack {one} and {other}, whose shapes differ").into());
    }
    let axis = normalize_axis(cx.attr("axis")?, cx.rank(parts[0]) + 1)?;
    let stacked = cx.ir.stack(&parts, axis)?;
    cx.output(stacked)
}

fn unpack(cx: &mut Lowering) -> Attempt {
    let (x, count) = (cx.input("value")?, cx.attr::<usize>("num")?);
    let axis = normalize_axis(cx.attr("axis")?, cx.rank(x))?;
    ensure!(cx.dims(x)[axis] == count, "axis {axis} of {} does not have {count} entries", cx.ir.shape(x));
    let parts: Vec<_> = (0..count).map(|index| cx.ir.index_axis(x, axis, index)).try_collect()?;
    cx.set_all_outputs(parts)
}

fn split(cx: &mut Lowering) -> Attempt {
    cx.input_of_rank("split_dim", 0)?;
    let (x, count) = (cx.input("value")?, cx.attr::<usize>("num_split")?);
    let axis = cx.constant_axis("split_dim", cx.rank(x))?;
    let size = cx.dims(x)[axis];
    ensure!(
        size.is_multiple_of(count),
        "axis {axis}, of size {size}, does not split into {count} equal parts"
    );
    output_parts(cx, x, axis, &vec![size / count; count])
}

fn split_v(cx: &mut Lowering) -> Attempt {
    cx.input_of_rank("size_splits", 1)?;
    let (x, count) = (cx.input("value")?, cx.attr::<usize>("num_split")?);
    let (axis, asked) = (cx.constant_axis("split_dim", cx.rank(x))?, cx.constant_ints("size_splits")?);
    ensure!(asked.len() == count, "`size_splits` must have {count} entries, but is {asked:?}");
    let total = cx.dims(x)[axis];
    let mut sizes = asked.iter().map(|&size| size.max(0) as usize).collect_vec();
    let rest = sizes.iter().try_fold(total, |rest, &size| rest.checked_sub(size));
    match (rest, &asked.iter().positions(|&size| size < 0).collect_vec()[..]) {
        (Some(0), []) => {}
        (Some(rest), &[open]) if asked[open] == -1 && count > 1 => sizes[open] = rest,
        _ => {
            return Err(invalid!(
                "axis {axis}, of size {total}, does not split into parts of sizes {asked:?}"
            )
            .into());
        }
    }
    output_parts(cx, x, axis, &sizes)
}

fn output_parts(cx: &mut Lowering, x: Value, axis: usize, sizes: &[usize]) -> Attempt {
    let (mut start, mut parts) = (0, Vec::new());
    for size in sizes {
        parts.push(cx.ir.slice_axis(x, axis, start..start + size)?);
        start += size;
    }
    cx.set_all_outputs(parts)
}

/// Of two rows with one index the later wins. Rows that nothing names are zeros.
fn dynamic_stitch(cx: &mut Lowering) -> Attempt {
    let (indices, data) = (cx.inputs("indices")?, cx.inputs("data")?);
    let row: Dims = cx.dims(data[0]).into_iter().skip(cx.rank(indices[0])).collect();
    let (mut places, mut rows) = (Vec::new(), Vec::new());
    for (number, (&indices, &data)) in zip(&indices, &data).enumerate() {
        let (expected, given) = ([&cx.dims(indices)[..], &row].concat(), cx.ir.shape(data));
        ensure!(given.dims() == expected, "`data[{number}]` must have shape {expected:?}, but is {given}");
        let count = element_count(&cx.dims(indices))?;
        places.push(cx.ir.reshape(indices, &[count, 1])?);
        rows.push(cx.ir.reshape(data, &[&[count], &row[..]].concat())?);
    }
    let (places, rows) = (cx.ir.concat(&places, 0)?, cx.ir.concat(&rows, 0)?);
    let last = cx.ir.reduce_all(Reduction::Max, places)?;
    let count = usize::try_from(cx.evaluate(last)?.to_i64s()?[0] + 1).unwrap_or(0);
    for (number, &indices) in indices.iter().enumerate() {
        check_range(cx.ir, indices, &format!("indices[{number}]"), count)?;
    }
    let blank = cx.ir.zeros(cx.dtype(data[0]), &[&[count], &row[..]].concat())?;
    let merged = cx.ir.scatter(blank, places, rows, None)?;
    cx.output(merged)
}
