//! Padding, and the ops that combine many elements.

use std::iter::zip;

use itertools::Itertools;
use tensorkiln_tensor::{DType, Shape, Tensor};

use super::{Node, Rewriter};
use crate::{Algorithm, Convolution, Fold, Op, Padding, Reduction, Scan, Value, Window};

/// The operand and padding of a pad with `fill`, bit for bit.
fn as_pad<'a>(ir: &'a Rewriter, value: Value, fill: &Tensor) -> Option<(Value, &'a [Padding])> {
    let instruction = ir.definition(value);
    match (&instruction.op, &instruction.operands[..]) {
        (Op::Pad(padding), &[x, own]) if ir.as_constant(own) == Some(fill) => Some((x, padding)),
        _ => None,
    }
}

/// One padding for two with the same fill, unless the second puts gaps into the first.
fn merged(first: Padding, second: Padding) -> Option<Padding> {
    let (low, high) = (first.low + second.low, first.high + second.high);
    if first == Padding::NONE {
        Some(second)
    } else {
        (second.interior == 0).then_some(Padding { low, high, ..first })
    }
}

fn padded_windows(padding: &[Padding], windows: &[Window]) -> Option<Vec<Window>> {
    zip(padding, windows)
        .map(|(&first, &window)| Some(Window { padding: merged(first, window.padding)?, ..window }))
        .collect()
}

pub(super) fn pad(ir: &mut Rewriter, node: &Node) -> Option<Value> {
    let (Op::Pad(padding), &[x, fill]) = (node.op, node.operands) else { return None };
    if ir.shape(x) == node.shape {
        return Some(x);
    }
    if ir.shape(x).is_empty() {
        return ir.broadcast(fill, node.shape.dims(), &[]);
    }
    let (original, first) = as_pad(ir, x, ir.as_constant(fill)?)?;
    let padding =
        zip(first, padding).map(|(&first, &second)| merged(first, second)).collect::<Option<_>>()?;
    ir.emit(Op::Pad(padding), &[original, fill])
}

/// No elements give the identity, and one gives itself: nothing says that a sum starts from zero.
pub(super) fn reduce(ir: &mut Rewriter, node: &Node) -> Option<Value> {
    let (Op::Reduce { reduction, .. }, &[x]) = (node.op, node.operands) else { return None };
    if ir.shape(x).is_empty() {
        return ir.fill(reduction.identity(node.shape.dtype()).ok()?, node.shape.dims());
    }
    (ir.shape(x).len() == node.shape.len()).then(|| ir.reshape(x, node.shape.dims()))?
}

/// Windows pad with the reduction's identity, so they can take over such a pad.
pub(super) fn reduce_window(ir: &mut Rewriter, node: &Node) -> Option<Value> {
    let (&Op::ReduceWindow { reduction, ref windows }, &[x]) = (node.op, node.operands) else { return None };
    if windows.iter().all(|&window| window == Window::UNIT) {
        return Some(x);
    }
    let (original, padding) = as_pad(ir, x, &reduction.identity(node.shape.dtype()).ok()?)?;
    ir.emit(Op::ReduceWindow { reduction, windows: padded_windows(padding, windows)? }, &[original])
}

/// A window as long as its axis, padded to slide in from one end or out at the other, covers each prefix or suffix:
/// JAX writes cumulative sums so. A scan takes linear time for that, and only the order of a sum differs.
pub(super) fn cumulative(ir: &mut Rewriter, node: &Node) -> Option<Value> {
    let (Op::ReduceWindow { reduction, windows }, &[x]) = (node.op, node.operands) else { return None };
    let (axis, window) =
        windows.iter().enumerate().filter(|(_, window)| **window != Window::UNIT).exactly_one().ok()?;
    let (size, dtype) = (ir.shape(x).dims()[axis], node.shape.dtype());
    let sliding = |low, high| Window { size, padding: Padding::edges(low, high), ..Window::UNIT };
    let reverse =
        [sliding(size.checked_sub(1)?, 0), sliding(0, size - 1)].iter().position(|form| form == window)? == 1;
    let fold = match reduction {
        Reduction::Sum => Fold::Sum,
        Reduction::Product => Fold::Product,
        Reduction::Max => Fold::Max,
        Reduction::Min => Fold::Min,
    };
    let wide = if dtype == DType::Bool { DType::U8 } else { dtype.accumulator() };
    let x = ir.emit(Op::Convert(wide), &[x])?;
    let totals =
        ir.emit(Op::Algorithm(Algorithm::Scan(Scan { fold, axis, reverse, exclusive: false })), &[x])?;
    ir.emit(Op::Convert(dtype), &[totals])
}

/// A convolution pads with zeros, so it can take over such a pad of the spatial axes. NaN and infinity in the input
/// are unaffected. A filter that holds one may no longer meet the zeros, as is so for any padding of its own.
pub(super) fn conv(ir: &mut Rewriter, node: &Node) -> Option<Value> {
    let (Op::Conv(Convolution { windows, groups }), &[input, filter]) = (node.op, node.operands) else {
        return None;
    };
    let zero = Tensor::zeros(Shape::scalar(node.shape.dtype())).ok()?;
    let (original, [Padding::NONE, spatial @ .., Padding::NONE]) = as_pad(ir, input, &zero)? else {
        return None;
    };
    ir.emit(
        Op::Conv(Convolution { windows: padded_windows(spatial, windows)?, groups: *groups }),
        &[original, filter],
    )
}
