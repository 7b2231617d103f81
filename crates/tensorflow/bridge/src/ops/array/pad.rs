//! Padding with a constant, or with a mirror image.

use std::ops::Range;

use tensorkiln_error::{Result, ensure};
use tensorkiln_hlo::{Builder, Padding, Value};

use super::indices::constant_pairs;
use crate::{Attempt, Lowering, Registry};

pub(super) fn register(ops: &mut Registry) {
    ops.add("Pad", pad);
    ops.add("PadV2", pad);
    ops.add("MirrorPad", |cx| mirror_padded(cx, cx.input("input")?).and_then(|x| cx.output(x)));
    ops.add("MirrorPadGrad", mirror_pad_gradient);
}

fn pad(cx: &mut Lowering) -> Attempt {
    let x = cx.input("input")?;
    let edges = constant_pairs(cx, "paddings", cx.rank(x))?;
    let fill = match cx.has_input("constant_values") {
        true => cx.input_of_rank("constant_values", 0)?,
        false => cx.ir.zeros(cx.dtype(x), &[])?,
    };
    let padded =
        cx.ir.pad(x, fill, edges.into_iter().map(|[low, high]| Padding::edges(low, high)).collect())?;
    cx.output(padded)
}

/// The entries of an axis of `size` that appear, reversed, before and after it.
fn mirrored_ranges(
    cx: &Lowering,
    axis: usize,
    size: usize,
    [low, high]: [usize; 2],
) -> Result<[Range<usize>; 2]> {
    let mode = cx.attr::<&str>("mode")?;
    let skipped = usize::from(mode == "REFLECT");
    let fits = low.max(high) + skipped <= size;
    ensure!(fits, "axis {axis}, of size {size}, is too short for {mode} padding of [{low}, {high}]");
    Ok([skipped..skipped + low, size - skipped - high..size - skipped])
}

fn reversed_range(ir: &mut Builder, x: Value, axis: usize, range: Range<usize>) -> Result<Value> {
    let part = ir.slice_axis(x, axis, range)?;
    ir.reverse(part, &[axis])
}

/// As the node's `paddings` and `mode` say.
pub(crate) fn mirror_padded(cx: &mut Lowering, mut x: Value) -> Attempt<Value> {
    for (axis, edges) in constant_pairs(cx, "paddings", cx.rank(x))?.into_iter().enumerate() {
        let [before, after] = mirrored_ranges(cx, axis, cx.dims(x)[axis], edges)?;
        if edges != [0, 0] {
            let parts = [reversed_range(cx.ir, x, axis, before)?, x, reversed_range(cx.ir, x, axis, after)?];
            x = cx.ir.concat(&parts, axis)?;
        }
    }
    Ok(x)
}

/// Folds the padding back, and adds it to what it mirrored.
fn mirror_pad_gradient(cx: &mut Lowering) -> Attempt {
    let mut x = cx.input("input")?;
    let rank = cx.rank(x);
    for (axis, [low, high]) in constant_pairs(cx, "paddings", rank)?.into_iter().enumerate() {
        let padded = cx.dims(x)[axis];
        ensure!(
            low + high <= padded,
            "axis {axis}, of size {padded}, cannot hold padding of [{low}, {high}]"
        );
        let size = padded - low - high;
        let [before, after] = mirrored_ranges(cx, axis, size, [low, high])?;
        let mut sum = cx.ir.slice_axis(x, axis, low..low + size)?;
        for (edge, source) in [(0..low, before), (low + size..padded, after)] {
            if !edge.is_empty() {
                let mut padding = vec![Padding::NONE; rank];
                padding[axis] = Padding::edges(source.start, size - source.end);
                let folded = reversed_range(cx.ir, x, axis, edge)?;
                let placed = cx.ir.pad_with_zeros(folded, padding)?;
                sum = cx.ir.add(sum, placed)?;
            }
        }
        x = sum;
    }
    cx.output(x)
}
