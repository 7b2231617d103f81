//! XLA's ways to move elements. Starts out of range are clamped or skipped, and are never an error.

use itertools::{Itertools, izip};
use tensorkiln_error::{Result, ensure, unsupported};
use tensorkiln_hlo::{Op, SignedPadding, Value};
use tensorkiln_tensor::Dims;

use super::messages::index_dimensions;
use super::reductions::scalar_body;
use crate::ops::array::entry;
use crate::{Attempt, Lowering, Registry};

pub(super) fn register(ops: &mut Registry) {
    ops.add("XlaDynamicSlice", dynamic_slice);
    ops.add("XlaDynamicUpdateSlice", dynamic_update_slice);
    ops.add("XlaGather", gather);
    ops.add("XlaScatter", scatter);
    ops.add("XlaPad", pad);
    ops.add("XlaBroadcastHelper", broadcast_helper);
    ops.add("XlaSetDynamicDimensionSize", set_dynamic_size);
    ops.add("XlaRemoveDynamicDimensionSize", remove_dynamic_size);
}

/// The entries of an input that has one for each axis of `x`.
fn starts(cx: &mut Lowering, name: &str, x: Value) -> Result<Vec<Value>> {
    let (vector, rank) = (cx.input(name)?, cx.rank(x));
    ensure!(
        cx.dims(vector)[..] == [rank],
        "`{name}` must have {rank} entries, but is {}",
        cx.ir.shape(vector)
    );
    (0..rank).map(|axis| entry(cx.ir, vector, axis)).collect()
}

fn dynamic_slice(cx: &mut Lowering) -> Attempt {
    let (x, sizes) = (cx.input("input")?, cx.constant_sizes("size_indices")?);
    let starts = starts(cx, "start_indices", x)?;
    let block = cx.ir.dynamic_slice(x, &starts, &sizes)?;
    cx.output(block)
}

fn dynamic_update_slice(cx: &mut Lowering) -> Attempt {
    let (x, update) = (cx.input("input")?, cx.input("update")?);
    let starts = starts(cx, "indices", x)?;
    let updated = cx.ir.dynamic_update_slice(x, update, &starts)?;
    cx.output(updated)
}

fn gather(cx: &mut Lowering) -> Attempt {
    let (x, indices, sizes) =
        (cx.input("operand")?, cx.input("start_indices")?, cx.constant_sizes("slice_sizes")?);
    let blocks = cx.ir.gather_general(x, indices, &index_dimensions(cx)?, &sizes)?;
    cx.output(blocks)
}

fn scatter(cx: &mut Lowering) -> Attempt {
    let (x, indices, updates) = (cx.input("operand")?, cx.input("scatter_indices")?, cx.input("updates")?);
    let (numbers, combine) = (index_dimensions(cx)?, scalar_body(cx, "update_computation", &[x])?);
    let updated = cx.ir.scatter_general(&[x], indices, &[updates], &numbers, &combine)?;
    cx.set_all_outputs(updated)
}

fn pad(cx: &mut Lowering) -> Attempt {
    let (x, fill) = (cx.input("input")?, cx.input_of_rank("padding_value", 0)?);
    let (low, high) = (cx.constant_ints("padding_low")?, cx.constant_ints("padding_high")?);
    let (interior, rank) = (cx.constant_sizes("padding_interior")?, cx.rank(x));
    ensure!([low.len(), high.len(), interior.len()] == [rank; 3], "each padding must have {rank} entries");
    let padding =
        izip!(low, high, interior).map(|(low, high, interior)| SignedPadding { low, high, interior });
    let padded = cx.ir.pad_general(x, fill, &padding.collect_vec())?;
    cx.output(padded)
}

/// Gives the operand of lower rank axes of size 1, so that NumPy's broadcasting does what XLA's would.
fn broadcast_helper(cx: &mut Lowering) -> Attempt {
    let mut operands = [cx.input("lhs")?, cx.input("rhs")?];
    let (ranks, axes) = (operands.map(|x| cx.rank(x)), cx.constant_ints("broadcast_dims")?);
    let smaller = usize::from(ranks[1] <= ranks[0]);
    let (low_rank, rank) = (ranks[smaller], ranks[1 - smaller]);
    if !axes.is_empty() || (low_rank != rank && low_rank != 0) {
        let inside = axes.iter().all(|axis| (0..rank as i64).contains(axis));
        let valid = inside && axes.len() == low_rank && axes.is_sorted_by(|a, b| a < b);
        ensure!(valid, "`broadcast_dims` must be {low_rank} ascending axes below {rank}, but is {axes:?}");
        let mut dims = Dims::from_elem(1, rank);
        izip!(axes, cx.dims(operands[smaller])).for_each(|(axis, size)| dims[axis as usize] = size);
        operands[smaller] = cx.ir.reshape(operands[smaller], &dims)?;
    }
    cx.set_all_outputs(operands)
}

/// Shapes are exact here, so the axis is cut to its size.
fn set_dynamic_size(cx: &mut Lowering) -> Attempt {
    let x = cx.input("input")?;
    let (mut dims, axis, size) =
        (cx.dims(x), cx.constant_axis("dim_index", cx.rank(x))?, cx.constant_size("size")?);
    ensure!(size <= dims[axis], "`size` is {size}, but axis {axis} has only {} entries", dims[axis]);
    dims[axis] = size;
    // Also where nothing is cut, since `remove_dynamic_size` looks for this instruction.
    let [starts, strides] = [0, 1].map(|each| Dims::from_elem(each, dims.len()));
    let cut = cx.ir.push(Op::Slice { starts, strides, dims }, &[x])?;
    cx.output(cut)
}

/// What was cut off can only be brought back if nothing has been computed from the rest.
fn remove_dynamic_size(cx: &mut Lowering) -> Attempt {
    let x = cx.input("input")?;
    let axis = cx.constant_axis("dim_index", cx.rank(x))?;
    let definition = cx.ir.definition(x);
    let was_cut =
        definition.origin.as_ref().is_some_and(|node| node.ends_with("(XlaSetDynamicDimensionSize)"));
    if !was_cut {
        return Err(unsupported!("removing a dynamic size anywhere but right after it is set").into());
    }
    let (whole, mut dims) = (definition.operands[0], cx.dims(x));
    dims[axis] = cx.dims(whole)[axis];
    let restored = cx.ir.slice(whole, &vec![0; dims.len()], &dims)?;
    cx.output(restored)
}
