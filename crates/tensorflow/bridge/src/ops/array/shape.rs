//! Reading shapes, computing with them, and giving the same elements another one.

use std::iter::{repeat_n, zip};

use itertools::Itertools;
use tensorkiln_error::{ensure, invalid};
use tensorkiln_graph::PartialShape;
use tensorkiln_hlo::{Value, broadcast_dims};
use tensorkiln_tensor::{DType, Dims, element_count};

use super::indices::constant_vector;
use crate::{Attempt, Lowering, Registry, normalize_axis};

pub(super) fn register(ops: &mut Registry) {
    ops.add("Shape", shapes);
    ops.add("ShapeN", shapes);
    ops.add("Size", size);
    ops.add("Rank", rank);
    ops.add("EnsureShape", ensure_shape);
    ops.add("Reshape", |cx| reshaped(cx).and_then(|x| cx.output(x)));
    ops.add("ExpandDims", expand_dims);
    ops.add("Squeeze", squeeze);
    ops.add("Bitcast", bitcast);
    ops.add("BroadcastArgs", broadcast_args);
    ops.add("BroadcastGradientArgs", broadcast_gradient_args);
}

fn shapes(cx: &mut Lowering) -> Attempt {
    let dtype = cx.attr("out_type")?;
    let all = cx.inputs("input")?.into_iter().map(|x| cx.dims(x)).collect_vec();
    let vectors: Vec<_> = all.iter().map(|dims| constant_vector(cx.ir, dtype, dims)).try_collect()?;
    cx.set_all_outputs(vectors)
}

fn size(cx: &mut Lowering) -> Attempt {
    let (count, dtype) = (cx.ir.shape(cx.input("input")?).len(), cx.attr("out_type")?);
    ensure!(dtype == DType::I64 || i32::try_from(count).is_ok(), "the size {count} does not fit in {dtype}");
    let size = cx.ir.integer(dtype, count as i64)?;
    cx.output(size)
}

fn rank(cx: &mut Lowering) -> Attempt {
    let rank = cx.rank(cx.input("input")?);
    let rank = cx.ir.integer(DType::I32, rank as i64)?;
    cx.output(rank)
}

fn ensure_shape(cx: &mut Lowering) -> Attempt {
    let (x, expected) = (cx.input("input")?, cx.attr::<&PartialShape>("shape")?);
    ensure!(expected.accepts(&cx.dims(x)), "{} does not have the expected shape {expected}", cx.ir.shape(x));
    cx.output(x)
}

/// The input `tensor` in the dimensions that the input `shape` gives.
pub(crate) fn reshaped(cx: &mut Lowering) -> Attempt<Value> {
    let (x, shape) = (cx.input("tensor")?, cx.input("shape")?);
    ensure!(cx.rank(shape) <= 1, "`shape` must be a vector, but is {}", cx.ir.shape(shape));
    let sizes = cx.constant_ints("shape")?;
    let valid = sizes.iter().all(|&size| size >= -1) && sizes.iter().filter(|&&size| size == -1).count() <= 1;
    ensure!(valid, "`shape` may hold one -1 and nothing else negative, but is {sizes:?}");
    let mut dims: Dims = sizes.iter().map(|size| size.unsigned_abs() as usize).collect();
    let (own, asked) = (cx.ir.shape(x), element_count(&dims)?);
    if let Some(unknown) = sizes.iter().position(|&size| size == -1) {
        // Where the new shape has an empty axis, the empty axes of both shapes are left out of the division.
        let filled = |dims: &[usize]| dims.iter().filter(|&&size| size > 0).product::<usize>();
        dims[unknown] = own.len().checked_div(asked).unwrap_or(filled(own.dims()) / filled(&dims));
    }
    let count = own.len();
    ensure!(element_count(&dims)? == count, "cannot reshape {own}, which has {count} elements, to {sizes:?}");
    Ok(cx.ir.reshape(x, &dims)?)
}

fn expand_dims(cx: &mut Lowering) -> Attempt {
    let x = cx.input("input")?;
    let axis = cx.constant_axis("dim", cx.rank(x) + 1)?;
    let expanded = cx.ir.expand_dims(x, axis)?;
    cx.output(expanded)
}

fn squeeze(cx: &mut Lowering) -> Attempt {
    let x = cx.input("input")?;
    let dims = cx.dims(x);
    let named = cx.attr::<Vec<i64>>("squeeze_dims")?.into_iter().map(|axis| normalize_axis(axis, dims.len()));
    let named: Dims = named.try_collect()?;
    if let Some(axis) = named.iter().find(|&&axis| dims[axis] != 1) {
        return Err(invalid!("cannot squeeze axis {axis} of {}, whose size is not 1", cx.ir.shape(x)).into());
    }
    let stays = |axis: &usize| if named.is_empty() { dims[*axis] != 1 } else { !named.contains(axis) };
    let squeezed =
        cx.ir.reshape(x, &(0..dims.len()).filter(stays).map(|axis| dims[axis]).collect::<Dims>())?;
    cx.output(squeezed)
}

fn bitcast(cx: &mut Lowering) -> Attempt {
    let (x, dtype) = (cx.input("input")?, cx.attr("type")?);
    let cast = cx.ir.bitcast(x, dtype)?;
    cx.output(cast)
}

fn broadcast_args(cx: &mut Lowering) -> Attempt {
    let (dims, dtype) =
        (broadcast_dims(&cx.constant_sizes("s0")?, &cx.constant_sizes("s1")?)?, cx.attr("T")?);
    let shape = constant_vector(cx.ir, dtype, &dims)?;
    cx.output(shape)
}

/// The axes over which each operand's gradient is summed: all where it has size 1, unless the shapes are equal.
fn broadcast_gradient_args(cx: &mut Lowering) -> Attempt {
    let (shapes, dtype) = ([cx.constant_sizes("s0")?, cx.constant_sizes("s1")?], cx.attr("T")?);
    let rank = broadcast_dims(&shapes[0], &shapes[1])?.len();
    for (dims, name) in zip(&shapes, ["r0", "r1"]) {
        let aligned = repeat_n(&1, rank - dims.len()).chain(dims);
        let axes = aligned.positions(|&size| size == 1 && shapes[0] != shapes[1]).collect_vec();
        let axes = constant_vector(cx.ir, dtype, &axes)?;
        cx.set_output(name, axes)?;
    }
    Ok(())
}
