//! Tensors that repeat a value, or count.

use std::iter::zip;

use itertools::Itertools;
use tensorkiln_error::{ensure, invalid};
use tensorkiln_hlo::Value;
use tensorkiln_tensor::{Dims, element_count};

use super::indices::{constant_shape, lenient_scalar, widened};
use crate::{Attempt, Lowering, Registry};

pub(super) fn register(ops: &mut Registry) {
    ops.add("Fill", fill);
    ops.add("Empty", empty);
    ops.add("ZerosLike", zeros_like);
    ops.add("OnesLike", ones_like);
    ops.add("BroadcastTo", broadcast_to);
    ops.add("Tile", tile);
    ops.add("Range", range);
    ops.add("LinSpace", linspace);
    ops.add("OneHot", one_hot);
}

fn fill(cx: &mut Lowering) -> Attempt {
    let (value, dims) = (lenient_scalar(cx, "value")?, constant_shape(cx, "dims")?);
    let filled = cx.ir.broadcast_to(value, &dims)?;
    cx.output(filled)
}

fn empty(cx: &mut Lowering) -> Attempt {
    let (dtype, dims) = (cx.attr("dtype")?, cx.constant_sizes("shape")?);
    let zeros = cx.ir.zeros(dtype, &dims)?;
    cx.output(zeros)
}

fn zeros_like(cx: &mut Lowering) -> Attempt {
    let x = cx.input("x")?;
    let zeros = cx.ir.zeros(cx.dtype(x), &cx.dims(x))?;
    cx.output(zeros)
}

fn ones_like(cx: &mut Lowering) -> Attempt {
    let x = cx.input("x")?;
    let ones = cx.ir.full(cx.dtype(x), &cx.dims(x), 1.0)?;
    cx.output(ones)
}

fn broadcast_to(cx: &mut Lowering) -> Attempt {
    let (x, dims) = (cx.input("input")?, cx.constant_sizes("shape")?);
    let broadcast = cx.ir.broadcast_to(x, &dims)?;
    cx.output(broadcast)
}

fn tile(cx: &mut Lowering) -> Attempt {
    let (x, multiples) = (cx.input("input")?, cx.constant_sizes("multiples")?);
    let dims = cx.dims(x);
    let (count, rank) = (multiples.len(), dims.len());
    ensure!(count == rank, "`multiples` has {count} entries, but `input` has rank {rank}");
    // [d0, d1] -> [m0, d0, m1, d1] -> [m0 * d0, m1 * d1], with no new axis where the old one can stretch.
    let merged: Dims = zip(&multiples, &dims).map(|(&m, &d)| element_count(&[m, d])).try_collect()?;
    let (mut spread, mut input_axes) = (Dims::new(), Dims::new());
    for (&multiple, &size) in zip(&multiples, &dims) {
        let stretches = multiple == 1 || size == 1;
        spread.extend(if stretches { vec![multiple * size] } else { vec![multiple, size] });
        input_axes.push(spread.len() - 1);
    }
    let repeated = cx.ir.broadcast(x, &spread, &input_axes)?;
    let tiled = cx.ir.reshape(repeated, &merged)?;
    cx.output(tiled)
}

fn range(cx: &mut Lowering) -> Attempt {
    let bounds @ [start, _, delta] =
        [lenient_scalar(cx, "start")?, lenient_scalar(cx, "limit")?, lenient_scalar(cx, "delta")?];
    let count = range_length(cx, bounds)?;
    let steps = cx.ir.iota(cx.dtype(start), &[count], 0)?;
    let distances = cx.ir.mul(steps, delta)?;
    let range = cx.ir.add(start, distances)?;
    cx.output(range)
}

fn range_length(cx: &mut Lowering, bounds: [Value; 3]) -> Attempt<usize> {
    let dtype = cx.dtype(bounds[0]);
    let known: Vec<_> = bounds.iter().map(|&bound| cx.evaluate(bound)).try_collect()?;
    let length = if dtype.is_integer() {
        let numbers: Vec<_> =
            known.iter().map(|bound| bound.to_i64s().map(|x| i128::from(x[0]))).try_collect()?;
        let (distance, delta) = (numbers[1] - numbers[0], numbers[2]);
        let heads_there = delta != 0 && distance * delta.signum() >= 0;
        heads_there.then(|| distance.unsigned_abs().div_ceil(delta.unsigned_abs()) as usize)
    } else {
        // The count is rounded as the type's own arithmetic does it.
        let [start, limit, delta] = [0, 1, 2].map(|i| cx.ir.constant(known[i].clone()));
        let distance = cx.ir.sub(limit, start)?;
        let steps = cx.ir.div(distance, delta)?;
        let steps = cx.evaluate(steps)?.to_f64s()?[0];
        (steps >= 0.0 && steps.is_finite()).then(|| steps.ceil() as usize)
    };
    Ok(length.ok_or_else(|| {
        let [start, limit, delta] = [0, 1, 2].map(|i| known[i].format_element(0));
        invalid!("a range from {start} does not reach {limit} in steps of {delta}")
    })?)
}

fn linspace(cx: &mut Lowering) -> Attempt {
    let (start, stop) = (cx.input_of_rank("start", 0)?, cx.input_of_rank("stop", 0)?);
    cx.input_of_rank("num", 0)?;
    let count = cx.constant_size("num")?;
    ensure!(count > 0, "`num` must be positive, but is 0");
    let mut parts = vec![cx.ir.reshape(start, &[1])?];
    if count > 1 {
        // Both ends are exact.
        let distance = cx.ir.sub(stop, start)?;
        let step = cx.ir.div(distance, count - 1)?;
        let steps = cx.ir.iota(cx.dtype(start), &[count], 0)?;
        let inner = cx.ir.slice_axis(steps, 0, 1..count - 1)?;
        let distances = cx.ir.mul(inner, step)?;
        parts.extend([cx.ir.add(start, distances)?, cx.ir.reshape(stop, &[1])?]);
    }
    let points = cx.ir.concat(&parts, 0)?;
    cx.output(points)
}

/// An index out of range is hot nowhere.
fn one_hot(cx: &mut Lowering) -> Attempt {
    let (indices, on, off) =
        (cx.input("indices")?, cx.input_of_rank("on_value", 0)?, cx.input_of_rank("off_value", 0)?);
    cx.input_of_rank("depth", 0)?;
    let (depth, mut dims) = (cx.constant_size("depth")?, cx.dims(indices));
    let axis = match cx.attr::<i64>("axis")? {
        -1 => dims.len(),
        axis if (0..=dims.len() as i64).contains(&axis) => axis as usize,
        axis => return Err(invalid!("`axis` must be -1 or in [0, {}], but is {axis}", dims.len()).into()),
    };
    dims.insert(axis, depth);
    let indices = widened(cx.ir, indices, depth)?;
    let indices = cx.ir.expand_dims(indices, axis)?;

    let classes = cx.ir.iota(cx.dtype(indices), &dims, axis)?;
    let is_hot = cx.ir.eq(indices, classes)?;
    let encoded = cx.ir.select(is_hot, on, off)?;
    cx.output(encoded)
}
