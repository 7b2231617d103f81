//! The ops that TensorFlow's graph optimisers make by merging a product with what follows it, or comes before it.

use tensorkiln_error::{ensure, invalid, unsupported};
use tensorkiln_hlo::Value;

use super::activation::{add_bias, leaky_relu};
use super::convolution::{Kind, convolve, convolve_batch};
use super::layout::{Layout, along_axis};
use super::matmul::mat_mul;
use super::normalization::normalize;
use super::resize::{bilinear_neighbours, blend};
use super::unary::apply_named;
use crate::formula::formula;
use crate::ops::array::mirror_padded;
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
    ops.add("FusedPadConv2D", |cx| pad_and_convolve(cx, cx.input_of_rank("input", 4)?));
    ops.add("FusedResizeAndPadConv2D", |cx| {
        let images = cx.input_of_rank("input", 4)?;
        let (dtype, align_corners) = (cx.dtype(images), cx.attr("resize_align_corners")?);
        let neighbours = bilinear_neighbours(cx, images, align_corners, false)?;
        let resized = formula(cx.ir, neighbours, |terms| {
            blend(terms.map(|term| term.cast(dtype.accumulator()))).cast(dtype)
        })?;
        pad_and_convolve(cx, resized)
    });
}

fn pad_and_convolve(cx: &mut Lowering, images: Value) -> Attempt {
    ensure!(!cx.ir.shape(images).is_empty(), "the images {} are empty", cx.ir.shape(images));
    let (padded, (filter, [_, _, channels, _])) = (mirror_padded(cx, images)?, cx.shaped("filter")?);
    let (before, after) = (cx.dims(images), cx.dims(padded));
    ensure!(
        [before[0], before[3]] == [after[0], after[3]],
        "`paddings` must not pad the batch or the channels"
    );
    ensure!(channels == before[3], "the filter has {channels} channels, but the images have {}", before[3]);
    let result = convolve_batch(cx, padded, filter, false)?;
    cx.output(result)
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
