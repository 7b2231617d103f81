//! Biases, activation functions and their gradients.

use tensorkiln_error::{Result, ensure};
use tensorkiln_hlo::{Reduction, UnaryOp, Value};
use tensorkiln_tensor::Dims;

use super::layout::{Layout, along_axis};
use super::unary::gradient;
use crate::formula::{BinaryFormula, Term, UnaryFormula, formula};
use crate::{Attempt, Lowering, Registry};

/// From Klambauer et al., "Self-Normalizing Neural Networks": λ, and λ times α.
const SELU_SCALE: f64 = 1.050_700_987_355_480_5;
const SELU_LIMIT: f64 = 1.758_099_340_847_376_8;

pub(super) const ACTIVATIONS: &[(&str, UnaryFormula)] = &[
    ("Relu", |x| x.max(0)),
    ("Relu6", |x| x.clamp(0, 6)),
    ("Elu", |x| x.lt(0).select(x.expm1(), x)),
    ("Selu", |x| x.lt(0).select(x.expm1() * SELU_LIMIT, x * SELU_SCALE)),
    ("Softplus", |x| (x.widen().max(0) + (-x.widen().abs()).exp().log1p()).cast(x.dtype())),
    ("Softsign", |x| x / (x.abs() + 1)),
];

/// Of the gradient `dy`, and the activation's input `x` or result `y`.
const GRADIENTS: &[(&str, BinaryFormula)] = &[
    // Products, not choices, so that a NaN in `dy` stays.
    ("ReluGrad", |dy, x| dy * x.gt(0).cast(dy.dtype())),
    ("Relu6Grad", |dy, x| dy * (x.gt(0) & x.lt(6)).cast(dy.dtype())),
    ("EluGrad", |dy, y| y.lt(0).select((y + 1) * dy, dy)),
    ("SeluGrad", |dy, y| y.ge(0).select(dy * SELU_SCALE, dy * (y + SELU_LIMIT))),
    ("SoftplusGrad", |dy, x| dy * x.unary(UnaryOp::Logistic)),
    ("SoftsignGrad", |dy, x| dy / (x.abs() + 1).square()),
];

pub(crate) fn register(ops: &mut Registry) {
    for &(op, formula) in GRADIENTS {
        ops.add(op, move |cx| gradient(cx, gradient_operands(cx)?, formula));
    }
    ops.add("LeakyRelu", |cx| {
        let y = leaky_relu(cx, cx.input("features")?, cx.attr("alpha")?)?;
        cx.output(y)
    });
    ops.add("LeakyReluGrad", |cx| {
        let alpha = cx.attr("alpha")?;
        gradient(cx, gradient_operands(cx)?, |dy, x| leak(x, dy, alpha))
    });
    for op in ["BiasAdd", "BiasAddV1"] {
        ops.add(op, |cx| {
            let sum = add_bias(cx, cx.input("value")?, cx.input("bias")?)?;
            cx.output(sum)
        });
    }
    ops.add("BiasAddGrad", bias_add_grad);
}

fn gradient_operands(cx: &Lowering) -> Result<[Value; 2]> {
    cx.inputs_alike(["gradients", if cx.has_input("features") { "features" } else { "outputs" }])
}

fn leak<'s>(x: Term<'s>, signal: Term<'s>, alpha: f64) -> Term<'s> {
    x.gt(0).select(signal, signal * alpha)
}

pub(super) fn leaky_relu(cx: &mut Lowering, x: Value, alpha: f64) -> Result<Value> {
    formula(cx.ir, [x], |[x]| leak(x, x, alpha))
}

fn channel_axis(cx: &Lowering, x: Value) -> Result<usize> {
    ensure!(cx.rank(x) >= 2, "the input must have rank 2 or more, but is {}", cx.ir.shape(x));
    Ok(Layout::of(cx)?.channel_axis(cx.rank(x)))
}

pub(super) fn add_bias(cx: &mut Lowering, x: Value, bias: Value) -> Result<Value> {
    let bias = along_axis(cx, "bias", bias, x, channel_axis(cx, x)?)?;
    cx.ir.add(x, bias)
}

fn bias_add_grad(cx: &mut Lowering) -> Attempt {
    let dy = cx.input("out_backprop")?;
    let channels = channel_axis(cx, dy)?;
    let others: Dims = (0..cx.rank(dy)).filter(|&axis| axis != channels).collect();
    let sum = cx.ir.reduce(Reduction::Sum, dy, &others)?;
    cx.output(sum)
}
