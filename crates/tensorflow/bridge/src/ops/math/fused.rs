//! The ops that TensorFlow's graph optimiser makes by merging a product with what follows it.

use tensorkiln_error::{invalid, unsupported};
use tensorkiln_hlo::Value;

use super::activation::{add_bias, leaky_relu};
use super::convolution::{Kind, convolve};
use super::layout::{Layout, along_axis};
use super::matmul::mat_mul;
use super::normalization::normalize;
use super::unary::apply_named;
use crate::formula::formula;
use crate::{Attempt, Lowering, Registry};

pub(crate) fn register(ops: &mut Registry) {
    ops.add("_FusedMatMul", |cx| {
        let product = mat_mul(cx)?;
        finish(cx, product)
    });
    ops.add("_FusedConv2D", |cx| match cx.attr("filter_format")? {
        "HWIO" => {
            let result = convolve(cx, Kind::Plane)?;
            finish(cx, result)
        }
        other => Err(unsupported!("the filter format {other}").into()),
    });
}

/// Applies `fused_ops` in order. Each takes its other operands from `args`.
fn finish(cx: &mut Lowering, mut y: Value) -> Attempt {
    let mut args = cx.inputs("args")?.into_iter();
    for op in cx.attr::<Vec<&str>>("fused_ops")? {
        let mut arg = || args.next().ok_or_else(|| invalid!("`args` has too few tensors for {op}"));
        y = match op {
            "BiasAdd" => add_bias(cx, y, arg()?)?,
            "Add" => cx.ir.add(y, arg()?)?,
            "LeakyRelu" => leaky_relu(cx, y, cx.attr("leakyrelu_alpha")?)?,
            "FusedBatchNorm" => {
                let (axis, epsilon) = (Layout::of(cx)?.channel_axis(cx.rank(y)), cx.attr("epsilon")?);
                let mut vector = |name| along_axis(cx, name, arg()?, y, axis);
                let operands = [y, vector("scale")?, vector("offset")?, vector("mean")?, vector("variance")?];
                formula(cx.ir, operands, |terms| normalize(terms, epsilon))?
            }
            _ => apply_named(cx, op, y)?,
        };
    }
    cx.output(y)
}
