//! The rewrite rules. Each takes an op that is about to be added and may give a simpler value with the same elements.
//!
//! No rule but the first sees an empty result. A rule that computes says why it holds for NaN, infinity, signed zero
//! and wrap-around; one that only moves elements needs no such argument.

mod algebra;
mod broadcasts;
mod slices;
mod transposes;
mod windows;

use tensorkiln_tensor::{Dims, Shape, Tensor};

use super::fold::repeated_element;
use super::range::Range;
use super::rewriter::Rewriter;
use crate::{Op, Value};

pub(super) struct Node<'a> {
    pub op: &'a Op,
    pub operands: &'a [Value],
    pub shape: &'a Shape,
    pub range: Option<Range>,
}

type Rule = fn(&mut Rewriter, &Node) -> Option<Value>;

pub(super) fn rewrite(ir: &mut Rewriter, node: &Node) -> Option<Value> {
    let rules: &[Rule] = match node.op {
        Op::Constant(_) => return constant(ir, node),
        _ if node.shape.is_empty() => {
            return ir.emit(Op::Constant(Tensor::zeros(node.shape.clone()).ok()?), &[]);
        }
        Op::Broadcast { .. } => return broadcasts::broadcast(ir, node),
        Op::Iota { .. } => &[broadcasts::iota],
        Op::Unary(_) => &[algebra::unary, broadcasts::elementwise, transposes::elementwise],
        Op::Binary(_) => &[algebra::binary, algebra::power, broadcasts::elementwise, transposes::elementwise],
        Op::Compare(_) => &[algebra::compare, broadcasts::elementwise, transposes::elementwise],
        Op::Select => &[algebra::select, broadcasts::elementwise, transposes::elementwise],
        Op::Convert(_) => &[algebra::convert, broadcasts::elementwise, transposes::elementwise],
        Op::Reshape { .. } => &[reshape, broadcasts::reshape, transposes::reshape],
        Op::Transpose { .. } => &[transposes::transpose, broadcasts::transpose],
        Op::Slice { .. } => {
            &[slices::slice, slices::of_concat, slices::of_pad, broadcasts::slice, transposes::slice]
        }
        Op::Reverse { .. } => &[slices::reverse, transposes::reverse],
        Op::Concat { .. } => &[slices::concat, transposes::concat],
        Op::Pad(_) => &[windows::pad, transposes::pad],
        Op::DynamicSlice { .. } => &[slices::dynamic_slice],
        Op::DynamicUpdateSlice => &[slices::dynamic_update_slice],
        Op::Gather { .. } => &[slices::gather],
        Op::Reduce { .. } => &[windows::reduce, transposes::reduce],
        Op::ReduceWindow { .. } => &[windows::reduce_window, windows::cumulative, transposes::reduce_window],
        Op::Conv(_) => &[windows::conv],
        Op::Parameter { .. }
        | Op::Bitcast(_)
        | Op::Scatter { .. }
        | Op::Assigned { .. }
        | Op::ScatterToWindowMax { .. }
        | Op::Dot
        | Op::Algorithm(_)
        | Op::While { .. }
        | Op::Case { .. }
        | Op::Check(_)
        | Op::Send { .. }
        | Op::Recv { .. } => &[],
    };
    match node.range.and_then(Range::as_point) {
        // A view of a constant is left to the rules, since a broadcast of one element is such a view itself.
        Some(number) if !node.op.is_view() => ir.full_of_integer(node.shape, number),
        _ => rules.iter().find_map(|rule| rule(ir, node)),
    }
}

/// A constant whose elements are all the same is a broadcast scalar.
fn constant(ir: &mut Rewriter, node: &Node) -> Option<Value> {
    match node.op {
        Op::Constant(tensor) if tensor.len() > 1 => ir.fill(repeated_element(tensor)?, tensor.dims()),
        _ => None,
    }
}

/// Reshapes keep the order of the elements, so only the last of a chain matters.
fn reshape(ir: &mut Rewriter, node: &Node) -> Option<Value> {
    match (node.operands[0], ir.source(node.operands[0])) {
        (x, _) if ir.shape(x) == node.shape => Some(x),
        (_, Some((Op::Reshape { .. }, x))) => ir.reshape(x, node.shape.dims()),
        _ => None,
    }
}

/// Axes on the two sides of a reshape that hold the same elements.
struct Group {
    from: Dims,
    to: Dims,
}

/// Splits a reshape of an array that is not empty into the smallest groups, in order. They leave out axes of size 1.
fn reshape_groups(from: &[usize], to: &[usize]) -> Vec<Group> {
    let (mut from_axes, mut to_axes) = (long_axes(from).into_iter(), long_axes(to).into_iter());
    let mut groups = Vec::new();
    while let Some(first) = from_axes.next() {
        let (mut group, mut from_size, mut to_size) =
            (Group { from: [first][..].into(), to: Dims::new() }, from[first], 1);
        while from_size != to_size {
            let (axes, members, size, dims) = match from_size < to_size {
                true => (&mut from_axes, &mut group.from, &mut from_size, from),
                false => (&mut to_axes, &mut group.to, &mut to_size, to),
            };
            let axis = axes.next().expect("both sides have the same number of elements");
            members.push(axis);
            *size *= dims[axis];
        }
        groups.push(group);
    }
    groups
}

/// The axes whose size is not 1.
fn long_axes(dims: &[usize]) -> Dims {
    (0..dims.len()).filter(|&axis| dims[axis] != 1).collect()
}

/// `values[axes[0]], values[axes[1]], ..`
fn at<T: Copy, C: FromIterator<T>>(values: &[T], axes: &[usize]) -> C {
    axes.iter().map(|&axis| values[axis]).collect()
}

/// The positions of `keys` from the smallest to the largest. For a permutation, that is its inverse.
fn order(keys: &[usize]) -> Dims {
    let mut positions: Dims = (0..keys.len()).collect();
    positions.sort_by_key(|&position| keys[position]);
    positions
}
