//! What can be said of a tensor's shape before anything runs.
//!
//! A SavedModel records the shape of every output. A frozen graph often does not, so shapes are also carried through
//! the ops that networks commonly end in. Whatever else there is has an unknown rank. Calls never rely on any of this.

use std::iter::zip;
use std::sync::Arc;

use itertools::{EitherOrBoth, Itertools};
use prost::Message;
use tensorkiln::unstable::arrays::{MAX_RANK, TensorExt};
use tensorkiln::unstable::protos::TensorProto;

use crate::op_defs::tensor_shape;
use crate::operation::Operation;
use crate::proto::{TensorHeader, Value};

/// Absent if the rank is unknown.
pub type Shape = Option<Vec<i64>>;

const UNKNOWN: i64 = -1;

const LIKE_FIRST_INPUT: &str = "Abs Assign BiasAdd Cast Ceil Elu Exp Floor FusedBatchNorm FusedBatchNormV2 \
    FusedBatchNormV3 Identity LRN LeakyRelu Log LogSoftmax Neg Relu Relu6 Round Rsqrt Selu Sigmoid Snapshot Softmax \
    Softplus Sqrt Square StopGradient Tanh";

const BROADCASTING: &str =
    "Add AddV2 Equal Greater Less Maximum Minimum Mul Pow RealDiv SquaredDifference Sub";

/// Adds the shapes of the outputs of the operations that have none yet.
pub fn extend(shapes: &mut Vec<Vec<Shape>>, operations: &[Arc<Operation>]) {
    let mut is_seen = vec![true; shapes.len()];
    let mut pending = (shapes.len()..operations.len()).rev().map(|id| (id, false)).collect_vec();
    is_seen.resize(operations.len(), false);
    shapes.resize(operations.len(), Vec::new());
    // A file's nodes may be in any order, and chains of them are too long for recursion.
    while let Some((id, are_inputs_done)) = pending.pop() {
        if are_inputs_done {
            shapes[id] = Rules { operation: &operations[id], operations, shapes }.outputs();
        } else if !std::mem::replace(&mut is_seen[id], true) {
            pending.push((id, true));
            pending.extend(operations[id].node.inputs.iter().map(|input| (input.node, false)));
        }
    }
}

struct Rules<'a> {
    operation: &'a Operation,
    operations: &'a [Arc<Operation>],
    shapes: &'a [Vec<Shape>],
}

impl Rules<'_> {
    fn outputs(&self) -> Vec<Shape> {
        let mut shapes = match value_of(self.operation, "_output_shapes") {
            Some(Value::List(list)) => list.shapes.iter().map(|shape| shape.known().map(Vec::from)).collect(),
            _ => Vec::new(),
        };
        if shapes.is_empty() {
            shapes.push(None);
        }
        shapes[0] = shapes[0].take().or_else(|| self.first_output());
        shapes
    }

    fn first_output(&self) -> Shape {
        let node = &self.operation.node;
        let is_among = |ops: &str| ops.split(' ').contains(&&*node.op);
        let is_set = |attr| node.attr(attr) == Ok(true);
        match &*node.op {
            "Placeholder" | "PlaceholderV2" | "PlaceholderWithDefault" | "VariableV2" => {
                tensor_shape(node.attr("shape").ok()?).known().map(Vec::from)
            }
            "VarHandleOp" => Some(Vec::new()),
            "Const" => Some(TensorHeader::decode(tensor_of(self.operation)?.clone()).ok()?.shape.dims),
            "MatMul" => {
                let size = |input, axis: bool| self.size(input, axis.into());
                Some(vec![size(0, is_set("transpose_a")), size(1, !is_set("transpose_b"))])
            }
            "Reshape" => Some(reshaped(self.input(0), self.constant(1)?)),
            "ConcatV2" => self.concatenated(),
            "Squeeze" => {
                let axes = node.attr::<Vec<i64>>("squeeze_dims").ok().filter(|axes| !axes.is_empty())?;
                reduced(self.input(0)?, &axes, false)
            }
            "ArgMax" | "ArgMin" | "Max" | "Mean" | "Min" | "Sum" => {
                reduced(self.input(0)?, &self.constant(1)?, is_set("keep_dims"))
            }
            _ if is_among(LIKE_FIRST_INPUT) => self.input(0).map(Vec::from),
            _ if is_among(BROADCASTING) => Some(broadcast(self.input(0)?, self.input(1)?)),
            _ => None,
        }
    }

    fn input(&self, position: usize) -> Option<&[i64]> {
        let port = self.operation.node.inputs.get(position)?;
        self.shapes[port.node].get(port.index)?.as_deref()
    }

    fn size(&self, input: usize, axis: usize) -> i64 {
        self.input(input).and_then(|dims| dims.get(axis).copied()).unwrap_or(UNKNOWN)
    }

    /// An input that is a constant list of sizes or axes.
    fn constant(&self, position: usize) -> Option<Vec<i64>> {
        let source = &self.operations[self.operation.node.inputs.get(position)?.node];
        let proto = TensorProto::new(tensor_of(source)?.clone());
        let is_short = proto.unpacked_bytes().ok()? <= MAX_RANK * size_of::<i64>();
        is_short.then(|| proto.unpack().ok()?.to_i64s().ok())?
    }

    fn concatenated(&self) -> Shape {
        let count = self.operation.node.inputs.len().checked_sub(1)?;
        let mut dims = (0..count).find_map(|input| self.input(input))?.to_vec();
        let axis = axis_of(*self.constant(count)?.first()?, dims.len())?;
        let mut sizes = (0..count).map(|input| self.size(input, axis));
        let total = sizes.try_fold(0i64, |total, size| total.checked_add(size).filter(|_| size >= 0));
        dims[axis] = total.unwrap_or(UNKNOWN);
        Some(dims)
    }
}

fn value_of<'a>(operation: &'a Operation, attr: &str) -> Option<&'a Value> {
    operation.def.attr.get(attr)?.value.as_ref()
}

fn tensor_of(operation: &Operation) -> Option<&bytes::Bytes> {
    match value_of(operation, "value") {
        Some(Value::Tensor(proto)) if operation.node.op == "Const" => Some(proto),
        _ => None,
    }
}

fn axis_of(axis: i64, rank: usize) -> Option<usize> {
    usize::try_from(if axis < 0 { axis + rank as i64 } else { axis }).ok().filter(|&axis| axis < rank)
}

fn reduced(dims: &[i64], axes: &[i64], keeps_axes: bool) -> Shape {
    let axes: Vec<_> = axes.iter().map(|&axis| axis_of(axis, dims.len())).collect::<Option<_>>()?;
    let kept = |(axis, &size)| if axes.contains(&axis) { keeps_axes.then_some(1) } else { Some(size) };
    Some(zip(0.., dims).filter_map(kept).collect())
}

fn reshaped(old: Option<&[i64]>, mut new: Vec<i64>) -> Vec<i64> {
    let product =
        |dims: &[i64]| dims.iter().try_fold(1i64, |all, &size| all.checked_mul(size).filter(|_| size >= 0));
    if let Ok(open) = new.iter().positions(|&size| size < 0).exactly_one().map_err(drop) {
        new[open] = 1;
        let size = old.and_then(product).zip(product(&new)).and_then(|(all, rest)| all.checked_div(rest));
        new[open] = size.unwrap_or(UNKNOWN);
    }
    new
}

fn broadcast(a: &[i64], b: &[i64]) -> Vec<i64> {
    let size = |sizes| match sizes {
        EitherOrBoth::Both(&1, &size) | EitherOrBoth::Both(&size, &1) => size,
        EitherOrBoth::Left(&size) | EitherOrBoth::Right(&size) => size,
        // An unknown size must be 1 or the other one.
        EitherOrBoth::Both(&a, &b) => i64::max(a, b),
    };
    let mut dims = a.iter().rev().zip_longest(b.iter().rev()).map(size).collect_vec();
    dims.reverse();
    dims
}
