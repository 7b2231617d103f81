use tensorkiln_error::{Result, bad_model};
use tensorkiln_hlo::{BinaryOp, Builder, Comparison, Op, Special, UnaryOp, Value};
use tensorkiln_tensor::DType;

use super::{Lowered, Table, one};
use crate::context::Cx;
use crate::{ElementType, narrow};

pub(super) fn register(ops: &mut Table) {
    macro_rules! direct {
        ($lower:ident $enum:ident: $($op:ident $names:literal,)*) => {$(ops.arithmetic($names, "", |cx| $lower(cx, $enum::$op));)*};
    }
    // The second versions ask for an accuracy, and get the best that there is.
    direct!(unary UnaryOp:
        Abs "abs_v1", Cbrt "cbrt_v1 cbrt_v2", Ceil "ceil_v1", Cos "cosine_v1 cosine_v2", Exp "exponential_v1 exponential_v2",
        Expm1 "exponential_minus_one_v1 exponential_minus_one_v2", Floor "floor_v1",
        Log "log_v1 log_v2", Log1p "log_plus_one_v1 log_plus_one_v2", Logistic "logistic_v1 logistic_v2", Neg "negate_v1",
        Not "not_v1", Round "round_nearest_even_v1", Rsqrt "rsqrt_v1 rsqrt_v2", Sign "sign_v1",
        Sin "sine_v1 sine_v2", Sqrt "sqrt_v1 sqrt_v2", Tan "tan_v1 tan_v2", Tanh "tanh_v1 tanh_v2", Real "real_v1",
        Imag "imag_v1",
    );
    direct!(binary BinaryOp:
        Add "add_v1", And "and_v1", Atan2 "atan2_v1", Complex "complex_v1", Div "divide_v1", Max "maximum_v1",
        Min "minimum_v1", Mul "multiply_v1", Or "or_v1", Pow "power_v1", Rem "remainder_v1", ShiftLeft "shift_left_v1",
        Sub "subtract_v1", Xor "xor_v1",
    );
    ops.arithmetic("shift_right_arithmetic_v1", "", |cx| shift_right(cx, SIGNED));
    ops.arithmetic("shift_right_logical_v1", "", |cx| shift_right(cx, UNSIGNED));
    ops.arithmetic("popcnt_v1", "", |cx| one(count_bits(cx, UnaryOp::PopCount)));
    ops.arithmetic("count_leading_zeros_v1", "", |cx| one(count_bits(cx, UnaryOp::LeadingZeros)));
    ops.arithmetic("exp2_v1", "", |cx| one(cx.ir.pow(2.0, cx.operands::<1>()?[0])));
    ops.arithmetic("log2_v1", "", |cx| one(log2(cx)));
    ops.arithmetic("fma_v1", "", |cx| one(cx.ir.special(Special::FusedMultiplyAdd, &cx.operands::<3>()?)));
    ops.arithmetic("round_nearest_afz_v1", "", |cx| one(round_away_from_zero(cx)));
    ops.arithmetic("compare_v1", "compare_type comparison_direction", compare);
    ops.arithmetic("is_finite_v1", "", |cx| {
        let magnitude = cx.ir.abs(cx.operands::<1>()?[0])?;
        one(cx.ir.lt(magnitude, f64::INFINITY))
    });
    ops.add("select_v1", "", |cx| {
        let [condition, x, y] = cx.operands()?;
        one(cx.ir.select(condition, x, y))
    });
    ops.arithmetic("clamp_v1", "", |cx| {
        let [low, x, high] = cx.operands()?;
        let raised = combine(cx.ir, BinaryOp::Max, x, low)?;
        one(combine(cx.ir, BinaryOp::Min, raised, high))
    });
    ops.arithmetic("convert_v1", "", |cx| match (cx.operands()?, cx.result_type(0)?) {
        ([x], ElementType::Plain(dtype)) => one(cx.ir.convert(x, dtype)),
        // It is encoded straight from the operand's type.
        ([x], ElementType::Narrow(_)) => Ok(vec![x]),
    });
    ops.add("bitcast_convert_v1", "", |cx| {
        let ([x], from, to) = (cx.operands()?, cx.operand_type(0)?, cx.result_type(0)?);
        one(narrow::bitcast(cx.ir, x, from, to))
    });
    ops.arithmetic("reduce_precision_v1", "exponent_bits mantissa_bits", |cx| {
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
    if op == BinaryOp::Mul
        && let Some((counts, steps, span)) = as_ramp(cx.ir, x, y).or_else(|| as_ramp(cx.ir, y, x))
    {
        let step = cx.ir.div(span, steps)?;
        return one(cx.ir.mul(counts, step));
    }
    one(combine(cx.ir, op, x, y))
}

/// Takes apart `(iota / steps) * span`, which is how `linspace` is written. XLA divides the span first, and programs
/// count on the whole numbers that this gives, for instance as a histogram's edges.
fn as_ramp(ir: &Builder, fractions: Value, span: Value) -> Option<(Value, Value, Value)> {
    let quotient = ir.definition(fractions);
    let (Op::Binary(BinaryOp::Div), &[counts, steps]) = (&quotient.op, &quotient.operands[..]) else {
        return None;
    };
    let spread =
        |x: Value| matches!(ir.definition(x).op, Op::Broadcast { .. }).then(|| ir.definition(x).operands[0]);
    let is_ramp = matches!(ir.definition(counts).op, Op::Iota { .. }) && ir.dtype(counts).is_float();
    let constant = ir.as_constant(spread(steps)?).filter(|constant| is_ramp && constant.len() == 1)?;
    // With at least one step, the quotient cannot overflow.
    (spread(span).is_some() && constant.to_f64s().ok()?[0] >= 1.0).then_some((counts, steps, span))
}

/// With the types for which XLA has the op and the IR does not.
fn combine(ir: &mut Builder, op: BinaryOp, x: Value, y: Value) -> Result<Value> {
    match (op, ir.dtype(x)) {
        (BinaryOp::Add, DType::Bool) => ir.or(x, y),
        (BinaryOp::Mul, DType::Bool) => ir.and(x, y),
        (BinaryOp::Max | BinaryOp::Min, dtype) if dtype.is_complex() => {
            let keeps_first =
                ordered(ir, if op == BinaryOp::Max { Comparison::Ge } else { Comparison::Le }, x, y)?;
            ir.select(keeps_first, x, y)
        }
        (BinaryOp::Atan2, dtype) if dtype.is_complex() => complex_atan2(ir, x, y),
        _ => ir.binary(op, x, y),
    }
}

/// Complex numbers are ordered by their real parts, and then by their imaginary ones.
fn ordered(ir: &mut Builder, comparison: Comparison, x: Value, y: Value) -> Result<Value> {
    if comparison.accepts(ir.dtype(x)) {
        return ir.compare(comparison, x, y);
    }
    let (real, imag) = ([ir.real(x)?, ir.real(y)?], [ir.imag(x)?, ir.imag(y)?]);
    let (by_real, by_imag) =
        (ir.compare(comparison, real[0], real[1])?, ir.compare(comparison, imag[0], imag[1])?);
    let tied = ir.eq(real[0], real[1])?;
    ir.select(tied, by_imag, by_real)
}

/// `-i log((x + i y) / sqrt(x² + y²))`.
fn complex_atan2(ir: &mut Builder, y: Value, x: Value) -> Result<Value> {
    let times_i = |ir: &mut Builder, z: Value| {
        let (real, imag) = (ir.real(z)?, ir.imag(z)?);
        let negated = ir.neg(imag)?;
        ir.complex(negated, real)
    };
    let (squares, turned) = ([ir.mul(x, x)?, ir.mul(y, y)?], times_i(ir, y)?);
    let (point, square) = (ir.add(x, turned)?, ir.add(squares[0], squares[1])?);
    let length = ir.sqrt(square)?;
    let direction = ir.div(point, length)?;
    let logarithm = ir.log(direction)?;
    let opposite = times_i(ir, logarithm)?;
    ir.neg(opposite)
}

const SIGNED: [DType; 4] = [DType::I8, DType::I16, DType::I32, DType::I64];
const UNSIGNED: [DType; 4] = [DType::U8, DType::U16, DType::U32, DType::U64];

/// The bits of the first operand, seen as the member of `family` that has their size.
fn bits_as(cx: &mut Cx, x: Value, family: [DType; 4]) -> Result<Value> {
    let (own, bits) = (cx.ir.dtype(x), cx.operand_type(0)?.bits());
    let seen_as = family.into_iter().find(|dtype| own.is_integer() && dtype.size() == own.size());
    narrow::low_bits(cx.ir, x, bits, seen_as.ok_or_else(|| bad_model!("{own} is not an integer"))?)
}

/// The IR shifts as the type's sign says.
fn shift_right(cx: &mut Cx, family: [DType; 4]) -> Lowered {
    let [x, count] = cx.operands()?;
    let bits = bits_as(cx, x, family)?;
    let count = cx.ir.convert(count, cx.ir.dtype(bits))?;
    let shifted = cx.ir.shr(bits, count)?;
    one(cx.ir.convert(shifted, cx.ir.dtype(x)))
}

/// A narrow integer's spare bits do not count.
fn count_bits(cx: &mut Cx, op: UnaryOp) -> Result<Value> {
    let [x] = cx.operands()?;
    let (bits, own) = (bits_as(cx, x, UNSIGNED)?, cx.ir.dtype(x));
    let mut count = cx.ir.unary(op, bits)?;
    if op == UnaryOp::LeadingZeros {
        count = cx.ir.sub(count, 8 * own.size() - cx.operand_type(0)?.bits())?;
    }
    cx.ir.convert(count, own)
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
    one(ordered(cx.ir, comparison.ok_or_else(|| bad_model!("there is no comparison {direction}"))?, x, y))
}

/// Exact for powers of two, where a quotient of logarithms may miss the integer.
fn log2(cx: &mut Cx) -> Result<Value> {
    let ([narrow], ir) = (cx.operands()?, &mut *cx.ir);
    let dtype = ir.dtype(narrow);
    let x = ir.convert(narrow, dtype.accumulator())?;
    let natural = ir.unary(UnaryOp::Log, x)?;
    let near = ir.mul(natural, std::f64::consts::LOG2_E)?;
    if dtype.is_complex() {
        return Ok(near);
    }
    let whole = ir.unary(UnaryOp::Round, near)?;
    let power = ir.pow(2.0, whole)?;
    let is_power = ir.eq(power, x)?;
    let logarithm = ir.select(is_power, whole, near)?;
    ir.convert(logarithm, dtype)
}
