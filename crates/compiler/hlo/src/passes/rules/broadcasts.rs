//! Broadcasts come last, so that everything before them works on fewer elements. The operand of a simplified
//! broadcast has no axis of size 1 and is not a broadcast itself.

use itertools::Itertools;
use tensorkiln_tensor::{Dims, Shape};

use super::{Node, Rewriter, at, long_axes, order, reshape_groups};
use crate::passes::rewriter::Values;
use crate::{Op, Value};

/// The operand and axes of a broadcast that stretches no axis.
fn as_broadcast(ir: &Rewriter, value: Value) -> Option<(Value, Dims)> {
    match ir.source(value)? {
        (Op::Broadcast { axes, .. }, x) if !ir.shape(x).dims().contains(&1) => Some((x, axes.clone())),
        _ => None,
    }
}

pub(super) fn broadcast(ir: &mut Rewriter, node: &Node) -> Option<Value> {
    let (Op::Broadcast { dims, axes }, &[x]) = (node.op, node.operands) else { return None };
    if ir.shape(x).len() == node.shape.len() {
        return ir.reshape(x, dims);
    }
    if let Some((inner, inner_axes)) = as_broadcast(ir, x) {
        return ir.broadcast(inner, dims, &at::<_, Dims>(axes, &inner_axes));
    }
    let long = long_axes(ir.shape(x).dims());
    let squeezed = (long.len() < axes.len()).then(|| ir.reshape(x, &at::<_, Dims>(&ir.dims(x), &long)))??;
    ir.broadcast(squeezed, dims, &at::<_, Dims>(axes, &long))
}

/// Only one axis is counted; the others repeat it.
pub(super) fn iota(ir: &mut Rewriter, node: &Node) -> Option<Value> {
    let (&Op::Iota { axis, .. }, 2..) = (node.op, node.shape.rank()) else { return None };
    let shape = Shape::new(node.shape.dtype(), &[node.shape.dims()[axis]]).ok()?;
    let line = ir.emit(Op::Iota { shape, axis: 0 }, &[])?;
    ir.broadcast(line, node.shape.dims(), &[axis])
}

/// Along an axis on which every operand repeats itself, so does the result.
pub(super) fn elementwise(ir: &mut Rewriter, node: &Node) -> Option<Value> {
    let sources: Vec<_> = node.operands.iter().map(|&x| as_broadcast(ir, x)).collect::<Option<_>>()?;
    let varying: Dims = sources.iter().flat_map(|(_, axes)| axes).copied().sorted().dedup().collect();
    let dims: Dims = at(node.shape.dims(), &varying);
    if dims.iter().product::<usize>() == node.shape.len() {
        return None;
    }
    let narrowed = sources.iter().map(|(x, axes)| {
        let axes: Dims = axes.iter().map(|axis| varying.partition_point(|other| other < axis)).collect();
        ir.broadcast(*x, &dims, &axes)
    });
    let operands: Values = narrowed.collect::<Option<_>>()?;
    let small = ir.emit(node.op.clone(), &operands)?;
    ir.broadcast(small, node.shape.dims(), &varying)
}

/// Holds unless the reshape merges an axis that repeats with one that does not.
pub(super) fn reshape(ir: &mut Rewriter, node: &Node) -> Option<Value> {
    let (x, axes) = as_broadcast(ir, node.operands[0])?;
    let mut new_axes = Dims::new();
    for group in reshape_groups(ir.shape(node.operands[0]).dims(), node.shape.dims()) {
        if group.from.iter().map(|axis| axes.contains(axis)).all_equal_value().ok()? {
            new_axes.extend(group.to);
        }
    }
    let small = ir.reshape(x, &at::<_, Dims>(node.shape.dims(), &new_axes))?;
    ir.broadcast(small, node.shape.dims(), &new_axes)
}

pub(super) fn transpose(ir: &mut Rewriter, node: &Node) -> Option<Value> {
    let (Op::Transpose { permutation }, (x, axes)) = (node.op, as_broadcast(ir, node.operands[0])?) else {
        return None;
    };
    let moved: Dims = at(&order(permutation), &axes);
    let small = ir.transpose(x, &order(&moved))?;
    ir.broadcast(small, node.shape.dims(), &moved.into_iter().sorted().collect::<Dims>())
}

pub(super) fn slice(ir: &mut Rewriter, node: &Node) -> Option<Value> {
    let (Op::Slice { starts, strides, dims }, (x, axes)) = (node.op, as_broadcast(ir, node.operands[0])?)
    else {
        return None;
    };
    let small = ir.slice(x, at(starts, &axes), at(strides, &axes), &at::<_, Dims>(dims, &axes))?;
    ir.broadcast(small, dims, &axes)
}
