//! Elementwise arithmetic on two or more operands.

use tensorkiln_error::ensure;
use tensorkiln_hlo::{Piece, broadcast_dims};
use tensorkiln_tensor::DType;

use crate::formula::{BinaryFormula, Term, formula};
use crate::{Attempt, Lowering, Registry};

const FUNCTIONS: &[(&str, BinaryFormula)] = &[
    ("Add", |x, y| x + y),
    ("AddV2", |x, y| x + y),
    ("Sub", |x, y| x - y),
    ("Mul", |x, y| x * y),
    ("Div", |x, y| x / divisor(x, y)),
    ("RealDiv", |x, y| x / divisor(x, y)),
    ("TruncateDiv", truncate_div),
    ("FloorDiv", floor_div),
    ("Mod", |x, y| x % divisor(x, y)),
    ("TruncateMod", |x, y| x % divisor(x, y)),
    ("FloorMod", floor_mod),
    ("Pow", pow),
    ("Maximum", |x, y| x.max(y)),
    ("Minimum", |x, y| x.min(y)),
    ("Atan2", |y, x| y.atan2(x)),
    ("SquaredDifference", squared_difference),
    ("MulNoNan", |x, y| unless_zero(y, x * y)),
    ("DivNoNan", div_no_nan),
    ("Xdivy", |x, y| unless_zero(x, x / y)),
    ("Xlogy", |x, y| unless_zero(x, x * y.log())),
    ("Xlog1py", |x, y| unless_zero(x, x * y.log1p())),
    ("NextAfter", next_after),
    ("BitwiseAnd", |x, y| x & y),
    ("BitwiseOr", |x, y| x | y),
    ("BitwiseXor", |x, y| x ^ y),
    ("LeftShift", |x, count| x << shift_count(count)),
    ("RightShift", |x, count| x >> shift_count(count)),
];

pub(crate) fn register(ops: &mut Registry) {
    for &(op, function) in FUNCTIONS {
        ops.add(op, move |cx| broadcasting(cx, function));
    }
    ops.add("Complex", complex);
    ops.add("AddN", add_n);
    ops.add("AccumulateNV2", add_n);
}

/// Lowers an op whose two inputs broadcast against each other.
pub(super) fn broadcasting(cx: &mut Lowering, function: BinaryFormula) -> Attempt {
    let result = formula(cx.ir, [cx.input_at(0)?, cx.input_at(1)?], |[x, y]| function(x, y))?;
    cx.output(result)
}

/// `result`, but zero where `guard` is, even if that hides a NaN.
pub(super) fn unless_zero<'s>(guard: Term<'s>, result: Term<'s>) -> Term<'s> {
    guard.eq(0).select(0, result)
}

/// Whether any element of `y` meets one of `x`.
fn meet(x: Term, y: Term) -> bool {
    broadcast_dims(&x.dims(), &y.dims()).is_ok_and(|dims| !dims.contains(&0))
}

/// `y`, checked.
fn divisor<'s>(x: Term<'s>, y: Term<'s>) -> Term<'s> {
    if y.dtype().is_integer() && meet(x, y) {
        y.ne(0).check(["integer division by zero: y".into(), Piece::Position, " is 0".into()], &[]);
    }
    y
}

fn truncate_div<'s>(x: Term<'s>, y: Term<'s>) -> Term<'s> {
    let quotient = x / divisor(x, y);
    if x.dtype().is_float() { quotient.trunc() } else { quotient }
}

/// Whether truncation rounded the quotient up, given the remainder that it left.
fn rounded_up<'s>(remainder: Term<'s>, y: Term<'s>) -> Term<'s> {
    remainder.ne(0) & remainder.lt(0).ne(y.lt(0))
}

fn floor_div<'s>(x: Term<'s>, y: Term<'s>) -> Term<'s> {
    let quotient = x / divisor(x, y);
    match x.dtype() {
        dtype if dtype.is_signed_integer() => quotient - rounded_up(x - quotient * y, y).cast(dtype),
        dtype if dtype.is_unsigned_integer() => quotient,
        _ => quotient.floor(),
    }
}

fn floor_mod<'s>(x: Term<'s>, y: Term<'s>) -> Term<'s> {
    let remainder = x % divisor(x, y);
    rounded_up(remainder, y).select(remainder + y, remainder)
}

fn pow<'s>(x: Term<'s>, y: Term<'s>) -> Term<'s> {
    if y.dtype().is_signed_integer() && meet(x, y) {
        y.ge(0).check(["an integer cannot be raised to the negative power ".into(), Piece::Element(0)], &[y]);
    }
    x.pow(y)
}

fn squared_difference<'s>(x: Term<'s>, y: Term<'s>) -> Term<'s> {
    let difference = x - y;
    difference * difference.conj()
}

fn div_no_nan<'s>(x: Term<'s>, y: Term<'s>) -> Term<'s> {
    let quotient = unless_zero(y, x / y);
    // A complex divisor too small to square also gives zero.
    if x.dtype().is_complex() { unless_zero(x * y.conj(), quotient) } else { quotient }
}

fn shift_count(count: Term) -> Term {
    count.clamp(0, 8 * count.dtype().size() - 1)
}

/// Neighbouring floats of one sign have neighbouring bit patterns. Working on those keeps subnormals.
fn next_after<'s>(from: Term<'s>, to: Term<'s>) -> Term<'s> {
    let (word, magnitude) =
        if from.dtype() == DType::F32 { (DType::I32, i32::MAX.into()) } else { (DType::I64, i64::MAX) };
    let (own, target) = (from.bitcast(word), to.bitcast(word));
    let inwards = (own & magnitude).gt(target & magnitude) | own.lt(0).ne(target.lt(0));
    let least = (target & !magnitude) | 1;
    let stepped = (own & magnitude).eq(0).select(least, inwards.select(own - 1, own + 1));
    let arrived = own.eq(target) | ((own | target) & magnitude).eq(0);
    (from.is_nan() | to.is_nan()).select(f64::NAN, arrived.select(target, stepped).bitcast(from.dtype()))
}

fn complex(cx: &mut Lowering) -> Attempt {
    let (part, whole) = (cx.attr::<DType>("T")?, cx.attr::<DType>("Tout")?);
    ensure!(whole.real() == part, "the parts of {whole} are not {part}");
    broadcasting(cx, |real, imag| real.complex(imag))
}

fn add_n(cx: &mut Lowering) -> Attempt {
    let terms = cx.inputs("inputs")?;
    let mut sum = terms[0];
    for &term in &terms[1..] {
        let (first, other) = (cx.ir.shape(sum), cx.ir.shape(term));
        ensure!(first == other, "the inputs must have one shape, but include {first} and {other}");
        sum = cx.ir.add(sum, term)?;
    }
    cx.output(sum)
}
