//! Activations, pooling, resizing and normalisation of quantised tensors.

use tensorkiln_error::ensure;
use tensorkiln_hlo::{Reduction, Value};
use tensorkiln_tensor::DType::{F32, I32, I64, QI8, QI32, QU8};

use super::coding::{Coding, Quantized, output};
use crate::formula::formula;
use crate::ops::array::reshaped;
use crate::ops::math::pooling::Pooling;
use crate::ops::math::resize::{bilinear_neighbours, blend};
use crate::{Attempt, Lowering, Registry};

pub(super) fn register(ops: &mut Registry) {
    ops.add("QuantizedRelu", |cx| relu(cx, None));
    ops.add("QuantizedRelu6", |cx| {
        let six = cx.ir.scalar(F32, 6.0)?;
        relu(cx, Some(six))
    });
    ops.add("QuantizedReluX", |cx| relu(cx, Some(cx.input_of_rank("max_value", 0)?)));
    ops.add("QuantizedMaxPool", |cx| pool(cx, Reduction::Max));
    ops.add("QuantizedAvgPool", |cx| pool(cx, Reduction::Sum));
    ops.add("QuantizedReshape", |cx| {
        let results = [reshaped(cx)?, cx.input_of_rank("input_min", 0)?, cx.input_of_rank("input_max", 0)?];
        cx.set_all_outputs(results)
    });
    ops.add("QuantizedResizeBilinear", resize);
    ops.add("QuantizedInstanceNorm", instance_norm);
    ops.add("QuantizedBatchNormWithGlobalNormalization", batch_norm);
}

fn relu(cx: &mut Lowering, ceiling: Option<Value>) -> Attempt {
    let features = Quantized::input(cx, ["features", "min_features", "max_features"], &[QU8, QI32])?;
    output(cx, |sheet| {
        let (levels, coding) = features.on(sheet);
        let raised = levels.cast(I32).max(coding.encode(coding.min.constant(0.0)));
        (ceiling.map_or(raised, |ceiling| raised.min(coding.encode(sheet.term(ceiling)))), coding)
    })
}

/// A mean is rounded towards zero.
fn pool(cx: &mut Lowering, reduction: Reduction) -> Attempt {
    let input = Quantized::input(cx, ["input", "min_input", "max_input"], &[QU8, QI8])?;
    let is_mean = reduction == Reduction::Sum;
    let (pooling, levels) = if is_mean { Pooling::of_images(cx)? } else { Pooling::of(cx, "input", 4)? };
    let levels = cx.ir.convert(levels, I32)?;
    let pooled = cx.ir.reduce_window(reduction, levels, pooling.windows.clone())?;
    let pooled = if is_mean { pooling.divide_by_counts(cx.ir, pooled)? } else { pooled };
    input.output_with(cx, pooled)
}

/// Integers are interpolated with as many bits of fraction as fit twice their width.
fn resize(cx: &mut Lowering) -> Attempt {
    let images = Quantized::input(cx, ["images", "min", "max"], &[QU8, QI32, F32])?;
    let (align_corners, half_pixel_centers) = (cx.attr("align_corners")?, cx.attr("half_pixel_centers")?);
    let neighbours =
        bilinear_neighbours(cx, cx.input_of_rank("images", 4)?, align_corners, half_pixel_centers)?;
    if cx.dims(neighbours[0]) == cx.dims(images.levels) {
        return images.output_with(cx, images.levels);
    }
    let resized = formula(cx.ir, neighbours, |terms @ [a, b, c, d, down, across]| {
        let (wide, one): (_, i64) = match a.dtype() {
            F32 => return blend(terms),
            QU8 => (I32, 1 << 7),
            _ => (I64, 1 << 30),
        };
        let [a, b, c, d, down, across] = [a, b, c, d, down * one, across * one].map(|term| term.cast(wide));
        let (top, bottom) = (a * one + (b - a) * across, c * one + (d - c) * across);
        (top + (bottom - top) / one * down + one / 2) / one
    })?;
    images.output_with(cx, resized)
}

fn instance_norm(cx: &mut Lowering) -> Attempt {
    let (x, (_, [_, height, width, _])) =
        (Quantized::input(cx, ["x", "x_min", "x_max"], &[QU8])?, cx.shaped("x")?);
    let (epsilon, least_width) = (cx.attr::<f64>("variance_epsilon")?, cx.attr::<f64>("min_separation")?);
    let (low, high) = (cx.attr::<f64>("given_y_min")?, cx.attr::<f64>("given_y_max")?);
    let is_given = cx.attr::<bool>("output_range_given")?;
    ensure!(!is_given || low < high, "the given range must rise, but goes from {low} to {high}");
    output(cx, |sheet| {
        let ((levels, coding), pixels) = (x.on(sheet), (height * width) as f64);
        coding.check_width("x");
        let mean = levels.cast(F32).reduce_keeping(Reduction::Sum, &[1, 2]) / pixels;
        let centred = (coding.max - coding.min) / 255 * (levels.cast(F32) - mean);
        let y =
            centred * (centred.square().reduce_keeping(Reduction::Sum, &[1, 2]) / pixels + epsilon).rsqrt();
        let [min, max] = match is_given {
            true => [y.constant(low), y.constant(high)],
            false => [y.reduce_all(Reduction::Min), y.reduce_all(Reduction::Max)],
        };
        let coding =
            Coding { dtype: QU8, min, max: (max - min).lt(least_width).select(min + least_width, max) };
        (coding.encode_coarsely(y), coding)
    })
}

/// In fixed point, over a range that does not depend on the inputs.
fn batch_norm(cx: &mut Lowering) -> Attempt {
    const LIMIT: f64 = (1 << 20) as f64;
    let (_, [_, _, _, channels]) = cx.shaped("t")?;
    ensure!(channels > 0, "`t` must have a channel");
    let [t, mean, variance, offset, scale] = ["t", "m", "v", "beta", "gamma"].map(|name| {
        if name != "t" {
            cx.input_of_dims(name, &[channels])?;
        }
        Quantized::input(cx, [name, &format!("{name}_min"), &format!("{name}_max")], &[QU8])
    });
    let operands = [t?, mean?, variance?, offset?, scale?];
    let (epsilon, is_scaled) =
        (cx.attr::<f64>("variance_epsilon")?, cx.attr::<bool>("scale_after_normalization")?);
    output(cx, |sheet| {
        let [t, mean, variance, offset, scale] =
            operands.map(|operand| operand.on(sheet)).map(|(levels, coding)| coding.decode(levels));
        let (coding, factor) = (Coding::symmetric(t.constant(LIMIT)), 1.0 / (variance + epsilon).sqrt());
        let factor = if is_scaled { factor * scale } else { factor };
        let [t, factor, shift, one] =
            [t, factor, offset - mean.rounded_product(factor), t.constant(1.0)].map(|x| coding.encode(x));
        (t * factor / one + shift, coding)
    })
}
