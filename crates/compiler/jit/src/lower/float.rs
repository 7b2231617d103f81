//! Real floats of every width.

use tensorkiln_hlo::{BinaryOp, Comparison, UnaryOp};
use tensorkiln_kernels::lanes::Primitive;
use tensorkiln_tensor::DType;

use super::{Value, call, math};
use crate::formula::{Float, Int, Like};
use crate::library::{Function, Number};
use crate::program::{Operation, Width};

pub(super) fn unary(op: UnaryOp, x: Float) -> Float {
    match op {
        UnaryOp::Neg => -x,
        UnaryOp::Abs => x.abs(),
        UnaryOp::Sign => x.abs().gt(0.0).pick(1.0.like(x).with_sign_of(x), x),
        UnaryOp::Floor => x.unary(Primitive::Floor),
        UnaryOp::Ceil => x.unary(Primitive::Ceil),
        UnaryOp::Round => x.unary(Primitive::Round),
        UnaryOp::Sqrt => x.unary(Primitive::Sqrt),
        UnaryOp::Rsqrt => 1.0.like(x) / x.unary(Primitive::Sqrt),
        _ => math::function(op, x)
            .unwrap_or_else(|| Float(call(Function::Unary(op, Number::Float(x.width())), &[x.0]))),
    }
}

pub(super) fn binary<'p>(op: BinaryOp, x: Float<'p>, y: Float<'p>) -> Float<'p> {
    match op {
        BinaryOp::Add => x + y,
        BinaryOp::Sub => x - y,
        BinaryOp::Mul => x * y,
        BinaryOp::Div => x / y,
        BinaryOp::Max => x.max(y),
        BinaryOp::Min => x.min(y),
        BinaryOp::Pow => math::power(x, y),
        _ => Float(call(Function::Binary(op, Number::Float(x.width())), &[x.0, y.0])),
    }
}

pub(super) fn compare<'p>(op: Comparison, x: Float<'p>, y: Float<'p>) -> Int<'p> {
    match op {
        Comparison::Eq => x.eq(y),
        Comparison::Ne => x.ne(y),
        Comparison::Lt => x.lt(y),
        Comparison::Le => x.le(y),
        Comparison::Gt => x.gt(y),
        Comparison::Ge => x.ge(y),
    }
}

pub(super) fn half_unary(op: UnaryOp, x: Float, dtype: DType) -> Value {
    use UnaryOp::{Abs, Ceil, Floor, Neg, Round, Sign};
    let finish = if matches!(op, Neg | Abs | Sign | Floor | Ceil | Round) { exactly } else { rounded };
    finish(unary(op, x), dtype)
}

pub(super) fn half_binary<'p>(op: BinaryOp, x: Float<'p>, y: Float<'p>, dtype: DType) -> Value<'p> {
    let finish = if matches!(op, BinaryOp::Max | BinaryOp::Min) { exactly } else { rounded };
    finish(binary(op, x, y), dtype)
}

/// An `f32` that a 16-bit type can hold, as that type.
pub(super) fn exactly(number: Float, dtype: DType) -> Value {
    let bits = if dtype == DType::F16 {
        number.0.cast(Operation::FloatToHalf, Width::Single)
    } else {
        number.0 >> 16
    };
    Value::Half { bits, number }
}

/// The 16-bit float that is nearest to an `f32`.
pub(super) fn rounded(x: Float, dtype: DType) -> Value {
    if dtype == DType::F16 {
        let [bits, number] =
            [Operation::FloatToHalf, Operation::RoundToHalf].map(|it| x.0.cast(it, Width::Single));
        return Value::Half { bits, number: Float(number) };
    }
    const QUIET: u64 = 1 << 22;
    let raised = x.ne(x).select(x.0 | QUIET, x.0 + 0x7fff + (x.0 >> 16 & 1));
    Value::Half { bits: raised >> 16, number: Float(raised & 0xffff_0000) }
}

/// The 16-bit float with these bits, which are extended with zeros.
pub(super) fn of_bits(bits: Int, dtype: DType) -> Value {
    let number =
        if dtype == DType::F16 { bits.cast(Operation::HalfToFloat, Width::Single) } else { bits << 16 };
    Value::Half { bits, number: Float(number) }
}
