//! Taking parts of arrays, and joining them.

use std::iter::zip;

use itertools::{Itertools, izip};
use tensorkiln_tensor::Dims;

use super::{Node, Rewriter};
use crate::passes::fold::SMALL;
use crate::passes::rewriter::Values;
use crate::{Op, Value};

/// Each slice of a concatenation looks through its parts, so their number is limited.
const MAX_SEARCHED_PARTS: usize = 512;

pub(super) fn slice(ir: &mut Rewriter, node: &Node) -> Option<Value> {
    let (Op::Slice { starts, strides, dims }, &[x]) = (node.op, node.operands) else { return None };
    if ir.shape(x) == node.shape {
        return Some(x);
    }
    let (Op::Slice { starts: first_starts, strides: first_strides, .. }, whole) = ir.source(x)? else {
        return None;
    };
    let starts =
        izip!(first_starts, first_strides, starts).map(|(first, stride, start)| first + stride * start);
    // A stride that is never taken may be too large to multiply.
    let strides = izip!(first_strides, strides, dims)
        .map(|(first, stride, &size)| if size > 1 { first * stride } else { 1 });
    ir.slice(whole, starts.collect(), strides.collect(), dims)
}

/// A slice that lies within one part.
pub(super) fn of_concat(ir: &mut Rewriter, node: &Node) -> Option<Value> {
    let concat = ir.definition(node.operands[0]);
    let (Op::Slice { starts, strides, dims }, &Op::Concat { axis }) = (node.op, &concat.op) else {
        return None;
    };
    let mut starts = starts.clone();
    for &part in concat.operands.iter().take(MAX_SEARCHED_PARTS) {
        let size = ir.shape(part).dims()[axis];
        if starts[axis] < size {
            let inside = starts[axis] + (dims[axis] - 1) * strides[axis] < size;
            return inside.then(|| ir.slice(part, starts, strides.clone(), dims))?;
        }
        starts[axis] -= size;
    }
    None
}

/// A slice that takes none of the padding.
pub(super) fn of_pad(ir: &mut Rewriter, node: &Node) -> Option<Value> {
    let (Op::Slice { starts, strides, dims }, (Op::Pad(padding), x)) =
        (node.op, ir.source(node.operands[0])?)
    else {
        return None;
    };
    let inner_start = |axis: usize| {
        let start = starts[axis].checked_sub(padding[axis].low)?;
        let end = start + (dims[axis] - 1) * strides[axis];
        (padding[axis].interior == 0 && end < ir.shape(x).dims()[axis]).then_some(start)
    };
    let starts = (0..dims.len()).map(inner_start).collect::<Option<_>>()?;
    ir.slice(x, starts, strides.clone(), dims)
}

/// Reversing an axis twice, or one of size 1, changes nothing.
pub(super) fn reverse(ir: &mut Rewriter, node: &Node) -> Option<Value> {
    let (Op::Reverse { axes }, &[x]) = (node.op, node.operands) else { return None };
    let (original, before) = match ir.source(x) {
        _ if ir.splat(x).is_some() => return Some(x),
        Some((Op::Reverse { axes }, original)) => (original, &axes[..]),
        _ => (x, &[][..]),
    };
    let flips = |axis: &usize| node.shape.dims()[*axis] > 1 && axes.contains(axis) != before.contains(axis);
    let flipped: Dims = (0..node.shape.rank()).filter(flips).collect();
    if flipped.is_empty() {
        return Some(original);
    }
    (original != x || flipped != *axes).then(|| ir.emit(Op::Reverse { axes: flipped }, &[original]))?
}

/// Empty parts add nothing, and parts that all repeat one element make a larger such array.
pub(super) fn concat(ir: &mut Rewriter, node: &Node) -> Option<Value> {
    let parts: Values = node.operands.iter().copied().filter(|&part| !ir.shape(part).is_empty()).collect();
    match parts[..] {
        [only] => Some(only),
        _ if parts.len() < node.operands.len() => ir.emit(node.op.clone(), &parts),
        _ => {
            let element = parts.iter().map(|&part| ir.splat(part)).all_equal_value().ok()??;
            ir.fill(element.clone(), node.shape.dims())
        }
    }
}

/// Where every start is known after clamping, the slice is static.
pub(super) fn dynamic_slice(ir: &mut Rewriter, node: &Node) -> Option<Value> {
    let ([x, starts @ ..], dims) = (node.operands, node.shape.dims()) else { return None };
    if let Some(element) = ir.splat(*x) {
        return ir.fill(element.clone(), dims);
    }
    let starts = zip(starts, zip(ir.shape(*x).dims(), dims)).map(|(&start, (whole, part))| {
        let (range, last) = (ir.range(start)?, (whole - part) as i128);
        [range.low, range.high].map(|end| end.clamp(0, last) as usize).into_iter().all_equal_value().ok()
    });
    ir.slice(*x, starts.collect::<Option<_>>()?, Dims::from_elem(1, dims.len()), dims)
}

/// An update replaces nothing if it is empty, and everything if it has the operand's size.
pub(super) fn dynamic_update_slice(ir: &mut Rewriter, node: &Node) -> Option<Value> {
    let &[x, update, ..] = node.operands else { return None };
    if ir.shape(update).is_empty() { Some(x) } else { (ir.shape(update) == node.shape).then_some(update) }
}

/// Constant indices that count upwards within one axis are a slice.
pub(super) fn gather(ir: &mut Rewriter, node: &Node) -> Option<Value> {
    let (&Op::Gather { axis, batch: 0 }, &[x, indices]) = (node.op, node.operands) else { return None };
    let indices = ir
        .as_constant(indices)
        .filter(|indices| indices.len() <= SMALL && indices.dims().last() == Some(&1))?;
    let (indices, mut dims) = (indices.to_i64s().ok()?, ir.dims(x));
    let start = usize::try_from(*indices.first()?).ok()?;
    if start + indices.len() > dims[axis]
        || !zip(&indices, start as i64..).all(|(&index, wanted)| index == wanted)
    {
        return None;
    }
    let mut starts = Dims::from_elem(0, dims.len());
    (starts[axis], dims[axis]) = (start, indices.len());
    let slice = ir.slice(x, starts, Dims::from_elem(1, dims.len()), &dims)?;
    ir.reshape(slice, node.shape.dims())
}
