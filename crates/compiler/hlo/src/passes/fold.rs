//! Constant folding. Weights are never copied, and broadcasts never grow into large constants.

use tensorkiln_tensor::{ByteString, DType, Shape, Tensor};

use crate::{Computation, Op, Value, evaluate};

/// A constant with more elements than this is a weight: it is only ever viewed.
pub(super) const LARGE: usize = 1 << 16;

/// An array of up to this many elements costs next to nothing, however it came about.
pub(super) const SMALL: usize = 1 << 12;

/// The most multiplications or window taps that one fold may take.
const MAX_WORK: usize = 1 << 20;

/// The results of `op`, if its operands are known and computing them now is worth it.
pub(super) fn fold(ir: &Computation, op: &Op, operands: &[Value], results: &[Shape]) -> Option<Vec<Tensor>> {
    if matches!(op, Op::Constant(_) | Op::Broadcast { .. }) {
        return None;
    }
    let stored: usize = operands.iter().map(|&operand| stored_elements(ir, operand)).sum::<Option<_>>()?;
    if let Some(view) = operands.first().and_then(|&x| shared_view(op, ir.as_constant(x)?)) {
        return Some(vec![view]);
    }
    let made: usize = results.iter().map(Shape::len).sum();
    let read = match op {
        Op::Slice { .. } | Op::Gather { .. } if made <= SMALL && ir.as_constant(operands[0]).is_some() => {
            &operands[1..]
        }
        _ => operands,
    };
    let affordable = made <= stored.clamp(SMALL, LARGE)
        && read.iter().all(|&operand| ir.shape(operand).len() <= LARGE)
        && made.saturating_mul(work_per_element(ir, op, operands)) <= MAX_WORK;
    let operands: Vec<_> =
        affordable.then(|| operands.iter().map(|&x| expanded(ir, x)).collect::<Option<_>>())??;
    evaluate(op, &operands, results).ok()
}

/// How many elements are kept for a known value.
fn stored_elements(ir: &Computation, value: Value) -> Option<usize> {
    let instruction = ir.definition(value);
    match &instruction.op {
        Op::Constant(tensor) => Some(tensor.len()),
        Op::Iota { .. } => Some(0),
        Op::Broadcast { .. } => ir.as_constant(instruction.operands[0]).map(Tensor::len),
        _ => None,
    }
}

fn expanded(ir: &Computation, value: Value) -> Option<Tensor> {
    let instruction = ir.definition(value);
    let operands: Vec<_> =
        instruction.operands.iter().map(|&x| ir.as_constant(x).cloned()).collect::<Option<_>>()?;
    evaluate(&instruction.op, &operands, std::slice::from_ref(ir.shape(value))).ok()?.pop()
}

/// The result of an op that can use its operand's memory as it is.
fn shared_view(op: &Op, x: &Tensor) -> Option<Tensor> {
    match op {
        Op::Reshape { dims } => x.reshaped(dims).ok(),
        Op::Slice { starts, strides, dims } if strides.first() == Some(&1) && dims[1..] == x.dims()[1..] => {
            x.rows(starts[0]..starts[0] + dims[0]).ok()
        }
        _ => None,
    }
}

fn work_per_element(ir: &Computation, op: &Op, operands: &[Value]) -> usize {
    let last = |value: Value| ir.shape(value).dims().last().map_or(1, |&size| size.max(1));
    match op {
        Op::Dot | Op::Algorithm(_) => last(operands[0]),
        Op::Conv(_) => ir.shape(operands[1]).len() / last(operands[1]),
        Op::ReduceWindow { windows, .. } | Op::ScatterToWindowMax { windows } => {
            windows.iter().fold(1, |taps, window| taps.saturating_mul(window.size))
        }
        _ => 1,
    }
}

/// The scalar that every element of `tensor` equals, bit for bit. Looking stops at the first difference.
pub(super) fn repeated_element(tensor: &Tensor) -> Option<Tensor> {
    let repeats = match tensor.dtype() {
        DType::String => tensor.as_slice::<ByteString>().ok()?.windows(2).all(|pair| pair[0] == pair[1]),
        dtype => {
            let first = tensor.bytes_in(0..dtype.size()).ok()?;
            let repeats = |bytes: &[u8]| bytes.starts_with(first) && bytes.starts_with(&bytes[first.len()..]);
            tensor.byte_chunks().all(|chunk| chunk.is_ok_and(|chunk| repeats(&chunk)))
        }
    };
    repeats.then(|| tensor.reshaped(&[tensor.len()])?.row(0)?.copied())?.ok()
}
