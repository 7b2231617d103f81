//! Elementwise ops of one operand, and the gradients that have ops of their own.

use tensorkiln_error::{Result, ensure, unsupported};
use tensorkiln_hlo::{Piece, UnaryOp, Value};
use tensorkiln_tensor::DType;

use super::activation::ACTIVATIONS;
use super::binary::unless_zero;
use crate::formula::{BinaryFormula, Term, UnaryFormula, formula};
use crate::{Attempt, Lowering, Registry};

const FUNCTIONS: &[(&str, UnaryFormula)] = &[
    ("Abs", |x| x.abs()),
    ("Neg", |x| -x),
    ("Sign", |x| x.sign()),
    ("Square", |x| x.square()),
    ("Inv", |x| 1.0 / x),
    ("Reciprocal", |x| 1.0 / x),
    ("Floor", |x| x.floor()),
    ("Ceil", |x| x.ceil()),
    ("Rint", |x| x.round()),
    ("Round", |x| if x.dtype().is_integer() { x } else { x.round() }),
    ("Sqrt", |x| x.sqrt()),
    ("Rsqrt", |x| x.rsqrt()),
    ("Exp", |x| x.exp()),
    ("Expm1", |x| x.expm1()),
    ("Log", |x| x.log()),
    ("Log1p", |x| x.log1p()),
    ("Sigmoid", |x| x.unary(UnaryOp::Logistic)),
    ("Sin", |x| x.unary(UnaryOp::Sin)),
    ("Cos", |x| x.unary(UnaryOp::Cos)),
    ("Tan", |x| x.unary(UnaryOp::Tan)),
    ("Asin", |x| x.unary(UnaryOp::Asin)),
    ("Acos", |x| x.unary(UnaryOp::Acos)),
    ("Atan", |x| x.unary(UnaryOp::Atan)),
    ("Sinh", |x| x.unary(UnaryOp::Sinh)),
    ("Cosh", |x| x.unary(UnaryOp::Cosh)),
    ("Tanh", |x| x.unary(UnaryOp::Tanh)),
    ("Asinh", |x| x.unary(UnaryOp::Asinh)),
    ("Acosh", |x| x.unary(UnaryOp::Acosh)),
    ("Atanh", |x| x.unary(UnaryOp::Atanh)),
    ("Erf", |x| x.unary(UnaryOp::Erf)),
    ("Erfc", |x| x.unary(UnaryOp::Erfc)),
    ("Lgamma", |x| x.unary(UnaryOp::Lgamma)),
    ("IsNan", |x| x.is_nan()),
    ("IsInf", |x| x.abs().eq(f64::INFINITY)),
    ("IsFinite", |x| x.abs().lt(f64::INFINITY)),
    ("LogicalNot", |x| !x),
    ("Invert", |x| !x),
    ("PopulationCount", |x| x.unary(UnaryOp::PopCount).cast(DType::U8)),
    ("Conj", |x| x.conj()),
];

const COMPLEX_PARTS: &[(&str, UnaryFormula)] = &[
    ("Real", |z| z.real()),
    ("Imag", |z| z.imag()),
    ("ComplexAbs", |z| z.abs()),
    ("Angle", |z| z.imag().atan2(z.real())),
];

/// Of a function's result `y` and the gradient `dy` that reaches it.
const GRADIENTS: &[(&str, BinaryFormula)] = &[
    ("TanhGrad", |y, dy| dy * (1.0 - y.square())),
    ("SigmoidGrad", |y, dy| dy * y * (1.0 - y)),
    ("InvGrad", reciprocal_gradient),
    ("ReciprocalGrad", reciprocal_gradient),
    ("SqrtGrad", |y, dy| unless_zero(dy, 0.5 * dy / y.conj())),
    ("RsqrtGrad", |y, dy| unless_zero(dy, -0.5 * (dy * y.conj()) * y.conj().square())),
];

pub(crate) fn register(ops: &mut Registry) {
    for &(op, function) in FUNCTIONS.iter().chain(ACTIVATIONS) {
        ops.add(op, move |cx| {
            let y = apply(cx, cx.input_at(0)?, function)?;
            cx.output(y)
        });
    }
    for &(op, part) in COMPLEX_PARTS {
        ops.add(op, move |cx| complex_part(cx, part));
    }
    for &(op, formula) in GRADIENTS {
        ops.add(op, move |cx| {
            // These kernels only count the elements.
            let y = cx.input("y")?;
            let dy = cx.ir.reshape(cx.input("dy")?, &cx.dims(y))?;
            gradient(cx, [y, dy], formula)
        });
    }
    ops.add("_UnaryOpsComposition", composition);
    ops.add("CheckNumerics", check_numerics);
    ops.add("CheckNumericsV2", check_numerics);
}

fn apply(cx: &mut Lowering, x: Value, function: UnaryFormula) -> Result<Value> {
    formula(cx.ir, [x], |[x]| function(x))
}

/// Applies the op of this name, which another op has absorbed.
pub(super) fn apply_named(cx: &mut Lowering, op: &str, x: Value) -> Result<Value> {
    let known = FUNCTIONS.iter().chain(ACTIVATIONS).find(|(name, _)| *name == op);
    apply(cx, x, known.ok_or_else(|| unsupported!("{op:?} cannot be part of a {}", cx.node.op))?.1)
}

fn composition(cx: &mut Lowering) -> Attempt {
    let (x, ops) = (cx.input("x")?, cx.attr::<Vec<&str>>("op_names")?);
    ensure!(!ops.is_empty(), "`op_names` must not be empty");
    let y = ops.into_iter().try_fold(x, |x, op| apply_named(cx, op, x))?;
    cx.output(y)
}

fn complex_part(cx: &mut Lowering, part: UnaryFormula) -> Attempt {
    let (z, wanted) = (cx.input_at(0)?, cx.attr::<DType>("Tout")?);
    ensure!(cx.dtype(z).real() == wanted, "the parts of {} are not {wanted}", cx.dtype(z));
    let y = apply(cx, z, part)?;
    cx.output(y)
}

pub(super) fn gradient(
    cx: &mut Lowering,
    operands: [Value; 2],
    write: impl for<'s> FnOnce(Term<'s>, Term<'s>) -> Term<'s>,
) -> Attempt {
    let result = formula(cx.ir, operands, |[a, b]| write(a.widen(), b.widen()).cast(a.dtype()))?;
    cx.output(result)
}

fn reciprocal_gradient<'s>(y: Term<'s>, dy: Term<'s>) -> Term<'s> {
    unless_zero(dy, -y.conj().square() * dy)
}

fn check_numerics(cx: &mut Lowering) -> Attempt {
    let (x, prefix) = (cx.input("tensor")?, String::from_utf8_lossy(cx.attr("message")?));
    let message = [format!("{prefix}: element").into(), Piece::Position, " is ".into(), Piece::Element(0)];
    let finite = apply_named(cx, "IsFinite", x)?;
    cx.ir.check(finite, message, &[x])?;
    cx.output(x)
}
