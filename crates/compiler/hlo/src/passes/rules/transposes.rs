//! Transposes sink towards the results, until they meet and cancel. A channels-first network, which has one on each
//! side of every convolution, is left with one at its start and at most one at its end.

use tensorkiln_tensor::Dims;

use super::{Node, Rewriter, at, long_axes, order, reshape_groups};
use crate::passes::fold::LARGE;
use crate::passes::rewriter::Values;
use crate::{Op, Value};

fn as_transpose(ir: &Rewriter, value: Value) -> Option<(Value, Dims)> {
    match ir.source(value)? {
        (Op::Transpose { permutation }, x) => Some((x, permutation.clone())),
        _ => None,
    }
}

/// Whether transposing an array of `dims` only moves axes of size 1.
fn keeps_order(dims: &[usize], permutation: &[usize]) -> bool {
    permutation.iter().filter(|&&axis| dims[axis] != 1).is_sorted()
}

pub(super) fn transpose(ir: &mut Rewriter, node: &Node) -> Option<Value> {
    let (Op::Transpose { permutation }, &[x]) = (node.op, node.operands) else { return None };
    if keeps_order(ir.shape(x).dims(), permutation) {
        return ir.reshape(x, node.shape.dims());
    }
    let (original, first) = as_transpose(ir, x)?;
    ir.transpose(original, &at::<_, Dims>(&first, permutation))
}

/// A permutation by which some operand is transposed, and all operands as they would be before it, if that takes
/// no transpose that is not there already.
fn untransposed(ir: &mut Rewriter, operands: &[Value]) -> Option<(Values, Dims)> {
    // More candidates would make a long concatenation quadratic.
    let (_, permutation) =
        operands.iter().filter_map(|&x| as_transpose(ir, x)).take(3).find(|(leader, permutation)| {
            let inverse = order(permutation);
            operands.iter().all(|&x| match ir.op(x) {
                _ if keeps_order(ir.shape(x).dims(), &inverse) => true,
                Op::Transpose { permutation: own }
                    if keeps_order(
                        &at::<_, Dims>(ir.shape(x).dims(), &order(own)),
                        &at::<_, Dims>(own, &inverse),
                    ) =>
                {
                    true
                }
                Op::Broadcast { .. } => true,
                Op::Constant(tensor) => tensor.len() <= LARGE,
                // The input of a residual block. It must be the older one, or two operands could take turns for ever.
                _ => x < *leader && ir.find(&Op::Transpose { permutation: inverse.clone() }, &[x]).is_some(),
            })
        })?;
    let inverse = order(&permutation);
    Some((operands.iter().map(|&x| ir.transpose(x, &inverse)).collect::<Option<_>>()?, permutation))
}

pub(super) fn elementwise(ir: &mut Rewriter, node: &Node) -> Option<Value> {
    let (operands, permutation) = untransposed(ir, node.operands)?;
    let result = ir.emit(node.op.clone(), &operands)?;
    ir.transpose(result, &permutation)
}

pub(super) fn concat(ir: &mut Rewriter, node: &Node) -> Option<Value> {
    let (&Op::Concat { axis }, (parts, permutation)) = (node.op, untransposed(ir, node.operands)?) else {
        return None;
    };
    let result = ir.emit(Op::Concat { axis: permutation[axis] }, &parts)?;
    ir.transpose(result, &permutation)
}

/// Sinks a transpose below an op that keeps the rank. `before` gets the permutation and its inverse, and gives the op
/// that does the same to the transpose's operand.
fn sink(ir: &mut Rewriter, node: &Node, before: impl FnOnce(&[usize], &[usize]) -> Op) -> Option<Value> {
    let (x, permutation) = as_transpose(ir, node.operands[0])?;
    let result =
        ir.emit(before(&permutation, &order(&permutation)), &[&[x], &node.operands[1..]].concat())?;
    ir.transpose(result, &permutation)
}

pub(super) fn pad(ir: &mut Rewriter, node: &Node) -> Option<Value> {
    let Op::Pad(padding) = node.op else { return None };
    sink(ir, node, |_, inverse| Op::Pad(at(padding, inverse)))
}

pub(super) fn slice(ir: &mut Rewriter, node: &Node) -> Option<Value> {
    let Op::Slice { starts, strides, dims } = node.op else { return None };
    sink(ir, node, |_, inverse| Op::Slice {
        starts: at(starts, inverse),
        strides: at(strides, inverse),
        dims: at(dims, inverse),
    })
}

pub(super) fn reverse(ir: &mut Rewriter, node: &Node) -> Option<Value> {
    let Op::Reverse { axes } = node.op else { return None };
    sink(ir, node, |permutation, _| Op::Reverse { axes: original_axes(permutation, axes) })
}

/// Only the order of a sum changes.
pub(super) fn reduce_window(ir: &mut Rewriter, node: &Node) -> Option<Value> {
    let &Op::ReduceWindow { reduction, ref windows } = node.op else { return None };
    sink(ir, node, |_, inverse| Op::ReduceWindow { reduction, windows: at(windows, inverse) })
}

/// Only the order of a sum changes.
pub(super) fn reduce(ir: &mut Rewriter, node: &Node) -> Option<Value> {
    let (&Op::Reduce { reduction, ref axes }, (x, permutation)) =
        (node.op, as_transpose(ir, node.operands[0])?)
    else {
        return None;
    };
    let result = ir.emit(Op::Reduce { reduction, axes: original_axes(&permutation, axes) }, &[x])?;
    let kept: Dims =
        (0..permutation.len()).filter(|axis| !axes.contains(axis)).map(|axis| permutation[axis]).collect();
    ir.transpose(result, &order(&order(&kept)))
}

fn original_axes(permutation: &[usize], axes: &[usize]) -> Dims {
    let mut original: Dims = at(permutation, axes);
    original.sort_unstable();
    original
}

/// Holds if the axes that the reshape merges were neighbours, in the same order, before the transpose.
pub(super) fn reshape(ir: &mut Rewriter, node: &Node) -> Option<Value> {
    let ((x, permutation), dims) = (as_transpose(ir, node.operands[0])?, node.shape.dims());
    let long = long_axes(ir.shape(x).dims());
    let place = |axis: usize| long.partition_point(|&other| other < permutation[axis]);
    let mut groups = reshape_groups(ir.shape(node.operands[0]).dims(), dims);
    if groups.iter().any(|group| group.from.windows(2).any(|pair| place(pair[0]) + 1 != place(pair[1]))) {
        return None;
    }
    groups.sort_by_key(|group| place(group.from[0]));
    // The result's axes in the order of the elements in `x`, with those of size 1 staying where they are.
    let mut moved = groups.iter().flat_map(|group| &group.to);
    let layout: Dims = (0..dims.len())
        .map(|axis| if dims[axis] == 1 { Some(axis) } else { moved.next().copied() })
        .collect::<Option<_>>()?;
    let reshaped = ir.reshape(x, &at::<_, Dims>(dims, &layout))?;
    ir.transpose(reshaped, &order(&layout))
}
