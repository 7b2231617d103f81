use tensorkiln_error::{Result, bad_model};
use tensorkiln_hlo::{BinaryOp, Comparison, UnaryOp, Value};
use tensorkiln_tensor::DType;

use super::{Lowered, Table, one};
use crate::context::Cx;

pub(super) fn register(ops: &mut Table) {
    macro_rules! direct {
        ($lower:ident $enum:ident: $($op:ident $names:literal,)*) => {$(ops.add($names, "", |cx| $lower(cx, $enum::$op));)*};
    }
    // The second versions ask for an accuracy, and get the best that there is.
    direct!(unary UnaryOp:
        Abs "abs_v1", Cbrt "cbrt_v1 cbrt_v2", Ceil "ceil_v1", Cos "cosine_v1 cosine_v2", Exp "exponential_v1 exponential_v2",
        Expm1 "exponential_minus_one_v1 exponential_minus_one_v2", Floor "floor_v1", LeadingZeros "count_leading_zeros_v1",
        Log "log_v1 log_v2", Log1p "log_plus_one_v1 log_plus_one_v2", Logistic "logistic_v1 logistic_v2", Neg "negate_v1",
        Not "not_v1", PopCount "popcnt_v1", Round "round_nearest_even_v1", Rsqrt "rsqrt_v1 rsqrt_v2", Sign "sign_v1",
        Sin "sine_v1 sine_v2", Sqrt "sqrt_v1 sqrt_v2", Tan "tan_v1 tan_v2", Tanh "tanh_v1 tanh_v2", Real "real_v1",
        Imag "imag_v1",
    );
    direct!(binary BinaryOp:
        Add "add_v1", And "and_v1", Atan2 "atan2_v1", Complex "complex_v1", Div "divide_v1", Max "maximum_v1",
        Min "minimum_v1", Mul "multiply_v1", Or "or_v1", Pow "power_v1", Rem "remainder_v1", ShiftLeft "shift_left_v1",
        Sub "subtract_v1", Xor "xor_v1",
    );
    ops.add("shift_right_arithmetic_v1", "", |cx| {
        shift_right(cx, [DType::I8, DType::I16, DType::I32, DType::I64])
    });
    ops.add("shift_right_logical_v1", "", |cx| {
        shift_right(cx, [DType::U8, DType::U16, DType::U32, DType::U64])
    });
    ops.add("round_nearest_afz_v1", "", |cx| one(round_away_from_zero(cx)));
    ops.add("compare_v1", "compare_type comparison_direction", compare);
    ops.add("is_finite_v1", "", |cx| {
        let magnitude = cx.ir.abs(cx.operands::<1>()?[0])?;
        one(cx.ir.lt(magnitude, f64::INFINITY))
    });
    ops.add("select_v1", "", |cx| {
        let [condition, x, y] = cx.operands()?;
        one(cx.ir.select(condition, x, y))
    });
    ops.add("clamp_v1", "", |cx| {
        let [low, x, high] = cx.operands()?;
        one(cx.ir.clamp(x, low, high))
    });
    ops.add("convert_v1", "", |cx| one(cx.ir.convert(cx.operands::<1>()?[0], cx.result_dtype(0)?)));
    ops.add("bitcast_convert_v1", "", |cx| one(cx.ir.bitcast(cx.operands::<1>()?[0], cx.result_dtype(0)?)));
    ops.add("reduce_precision_v1", "exponent_bits mantissa_bits", |cx| {
        one(cx.ir.reduce_precision(
            cx.operands::<1>()?[0],
            cx.size("exponent_bits")?,
            cx.size("mantissa_bits")?,
        ))
    });
}

pub(super) fn unary(cx: &mut Cx, op: UnaryOp) -> Lowered {
    let [x] = cx.operands()?;
    one(match (op, cx.ir.dtype(x)) {
        (UnaryOp::Real, dtype) if dtype.is_float() => Ok(x),
        (UnaryOp::Imag, dtype) if dtype.is_float() => cx.ir.zeros(dtype, &cx.ir.dims(x)),
        _ => cx.ir.unary(op, x),
    })
}

fn binary(cx: &mut Cx, op: BinaryOp) -> Lowered {
    let [x, y] = cx.operands()?;
    let op = match (op, cx.ir.dtype(x)) {
        (BinaryOp::Add, DType::Bool) => BinaryOp::Or,
        (BinaryOp::Mul, DType::Bool) => BinaryOp::And,
        _ => op,
    };
    one(cx.ir.binary(op, x, y))
}

/// The IR shifts as the type's sign says, so the bits are seen as the member of `family` that has their size.
fn shift_right(cx: &mut Cx, family: [DType; 4]) -> Lowered {
    let [x, count] = cx.operands()?;
    let own = cx.ir.dtype(x);
    let seen_as =
        family.into_iter().find(|dtype| own.is_integer() && dtype.size() == own.size()).unwrap_or(own);
    let (bits, count) = (cx.ir.convert(x, seen_as)?, cx.ir.convert(count, seen_as)?);
    let shifted = cx.ir.shr(bits, count)?;
    one(cx.ir.convert(shifted, own))
}

/// Adding a half before rounding down would be wrong just below one half.
fn round_away_from_zero(cx: &mut Cx) -> Result<Value> {
    let ([x], ir) = (cx.operands()?, &mut *cx.ir);
    let (sign, magnitude) = (ir.sign(x)?, ir.abs(x)?);
    let (below, above) = (ir.floor(magnitude)?, ir.ceil(magnitude)?);
    let fraction = ir.sub(magnitude, below)?;
    let rounds_up = ir.ge(fraction, 0.5)?;
    let rounded = ir.select(rounds_up, above, below)?;
    ir.mul(sign, rounded)
}

fn compare(cx: &mut Cx) -> Lowered {
    use Comparison::*;
    const TOTAL_ORDER: i64 = 2;
    let ([mut x, mut y], direction) = (cx.operands()?, cx.size("comparison_direction")?);
    let comparison = [Eq, Ne, Ge, Gt, Le, Lt].get(direction).copied();
    if cx.integer("compare_type")? == TOTAL_ORDER {
        (x, y) = (cx.ir.total_order_key(x)?, cx.ir.total_order_key(y)?);
    }
    one(cx.ir.compare(comparison.ok_or_else(|| bad_model!("there is no comparison {direction}"))?, x, y))
}
