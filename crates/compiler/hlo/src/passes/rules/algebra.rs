//! Identities of arithmetic. None applies to complex products, where even `z * 1` turns an infinity's other part to NaN.

use tensorkiln_tensor::DType;

use super::{Node, Range, Rewriter};
use crate::{BinaryOp, Comparison, Op, UnaryOp, Value};

/// The real number that every element of `value` equals.
fn number(ir: &Rewriter, value: Value) -> Option<f64> {
    ir.splat(value)?.to_f64s().ok()?.pop()
}

pub(super) fn unary(ir: &mut Rewriter, node: &Node) -> Option<Value> {
    use UnaryOp::*;
    let (&Op::Unary(op), &[x]) = (node.op, node.operands) else { return None };
    let inner = ir.definition(x);
    match (op, &inner.op) {
        // Both flip bits back; the most negative integer is its own negation.
        (Neg, Op::Unary(Neg)) | (Not, Op::Unary(Not)) => Some(inner.operands[0]),
        (Real, Op::Binary(BinaryOp::Complex)) => Some(inner.operands[0]),
        (Imag, Op::Binary(BinaryOp::Complex)) => Some(inner.operands[1]),
        // The most negative integer, the only negative result of `abs`, stays as it is.
        (Abs, Op::Unary(Abs)) => Some(x),
        (Abs, _) if ir.range(x)?.low >= 0 => Some(x),
        _ => None,
    }
}

pub(super) fn binary(ir: &mut Rewriter, node: &Node) -> Option<Value> {
    use BinaryOp::*;
    let (&Op::Binary(op), &[x, y]) = (node.op, node.operands) else { return None };
    if x == y && matches!(op, Max | Min | And | Or) {
        return Some(x);
    }
    let commutes = matches!(op, Add | Mul | Max | Min | And | Or | Xor);
    if leaves_unchanged(ir, op, x, y) {
        return Some(x);
    }
    if commutes && leaves_unchanged(ir, op, y, x) {
        return Some(y);
    }
    if let Some(stronger) = [(x, y), (y, x)].into_iter().find(|&(x, y)| op == And && implies(ir, x, y)) {
        return Some(stronger.0);
    }
    // A power of two has an exact reciprocal, so the product rounds as the quotient does. The limits keep both
    // numbers normal in every type.
    let divisor = (op == Div && node.shape.dtype().is_float()).then(|| number(ir, y))??;
    let is_power_of_two = libm::frexp(divisor).0.abs() == 0.5 && (1e-4..1e4).contains(&divisor.abs());
    let reciprocal = is_power_of_two.then(|| ir.full(node.shape, divisor.recip()))??;
    ir.emit(Op::Binary(Mul), &[x, reciprocal])
}

/// Whether `x` is `a < b` or `a > b`, and `y` is `a != b`. A remainder that rounds down tests both.
fn implies(ir: &Rewriter, x: Value, y: Value) -> bool {
    let (x, y) = (ir.definition(x), ir.definition(y));
    matches!((&x.op, &y.op), (Op::Compare(Comparison::Lt | Comparison::Gt), Op::Compare(Comparison::Ne)))
        && x.operands == y.operands
}

/// Whether `op(x, y)` is `x`.
fn leaves_unchanged(ir: &Rewriter, op: BinaryOp, x: Value, y: Value) -> bool {
    use BinaryOp::*;
    if let (Some(x_range), Some(y_range)) = (ir.range(x), ir.range(y)) {
        let is_bool = ir.dtype(x) == DType::Bool;
        return match op {
            Add | Sub | Or | Xor | ShiftLeft | ShiftRight => y_range == Range::point(0),
            Mul | Div => y_range == Range::point(1),
            And => is_bool && y_range == Range::TRUE,
            Max => x_range.low >= y_range.high,
            Min => x_range.high <= y_range.low,
            Rem => x_range.low >= 0 && x_range.high < y_range.low,
            _ => false,
        };
    }
    number(ir, y).is_some_and(|y| match op {
        // Only these zeros: `-0 + 0` is `0`.
        Add => y == 0.0 && y.is_sign_negative(),
        Sub => y == 0.0 && y.is_sign_positive(),
        Mul | Div => y == 1.0,
        // A NaN in `x` is the result either way.
        Max => y == f64::NEG_INFINITY,
        Min => y == f64::INFINITY,
        _ => false,
    })
}

/// Powers with a small constant exponent. Products wrap, overflow and keep signs as `pow` does.
pub(super) fn power(ir: &mut Rewriter, node: &Node) -> Option<Value> {
    let (Op::Binary(BinaryOp::Pow), &[x, exponent]) = (node.op, node.operands) else { return None };
    let (dtype, multiply) = (node.shape.dtype(), Op::Binary(BinaryOp::Mul));
    match number(ir, exponent)? {
        // Also for NaN.
        0.0 => ir.full(node.shape, 1.0),
        1.0 => Some(x),
        2.0 => ir.emit(multiply, &[x, x]),
        // A 16-bit float would be rounded twice.
        3.0 if dtype.accumulator() == dtype => {
            let square = ir.emit(multiply.clone(), &[x, x])?;
            ir.emit(multiply, &[square, x])
        }
        -1.0 if dtype.is_float() => {
            let one = ir.full(node.shape, 1.0)?;
            ir.emit(Op::Binary(BinaryOp::Div), &[one, x])
        }
        // Unlike `sqrt`, `pow` gives 0 for -0 and infinity for minus infinity.
        0.5 => {
            let (lowest, highest) =
                (ir.full(node.shape, f64::NEG_INFINITY)?, ir.full(node.shape, f64::INFINITY)?);
            let is_lowest = ir.emit(Op::Compare(Comparison::Eq), &[x, lowest])?;
            let root = ir.emit(Op::Unary(UnaryOp::Sqrt), &[x])?;
            let root = ir.emit(Op::Unary(UnaryOp::Abs), &[root])?;
            ir.emit(Op::Select, &[is_lowest, highest, root])
        }
        _ => None,
    }
}

pub(super) fn select(ir: &mut Rewriter, node: &Node) -> Option<Value> {
    let &[condition, x, y] = node.operands else { return None };
    match (ir.range(condition)?, ir.source(condition)) {
        _ if x == y => Some(x),
        (Range::TRUE, _) => Some(x),
        (Range::FALSE, _) => Some(y),
        (_, Some((Op::Unary(UnaryOp::Not), opposite))) => ir.emit(Op::Select, &[opposite, y, x]),
        _ => None,
    }
}

/// A conversion that changes no value can be left out before another.
pub(super) fn convert(ir: &mut Rewriter, node: &Node) -> Option<Value> {
    let x = node.operands[0];
    if ir.shape(x) == node.shape {
        return Some(x);
    }
    let (Op::Convert(middle), original) = ir.source(x)? else { return None };
    let lossless = match (ir.range(original), Range::of_type(*middle)) {
        (Some(values), Some(capacity)) => capacity.contains(values),
        _ => ir.dtype(original).is_float() && middle.is_float() && middle.size() > ir.dtype(original).size(),
    };
    lossless.then(|| ir.emit(node.op.clone(), &[original]))?
}

/// `x != false` is `x`.
pub(super) fn compare(ir: &mut Rewriter, node: &Node) -> Option<Value> {
    let (Op::Compare(Comparison::Ne), &[x, y]) = (node.op, node.operands) else { return None };
    (ir.dtype(x) == DType::Bool && ir.range(y)? == Range::FALSE).then_some(x)
}
