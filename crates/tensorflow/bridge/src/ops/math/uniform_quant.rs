//! Ops on integers that stand for `(integer - zero point) * scale`.

use itertools::izip;
use prost::Message;
use tensorkiln_error::{Result, ensure, invalid};
use tensorkiln_hlo::{
    Builder, ConvDimensions, ConvLayout, GeneralWindow, Padding, Piece, Reduction, SignedPadding, Value,
    Window, broadcast_dims,
};
use tensorkiln_tensor::DType::{F32, F64, I32, I64};
use tensorkiln_tensor::Dims;

use super::layout::same_padding;
use super::quantize::{quantization_axis, range_inputs};
use crate::formula::{Term, formula, formulas};
use crate::{Attempt, Lowering, Registry};

pub(crate) fn register(ops: &mut Registry) {
    ops.add("UniformQuantize", quantize);
    ops.add("UniformDequantize", dequantize);
    ops.add("UniformRequantize", requantize);
    ops.add("UniformQuantizedClipByValue", clip_by_value);
    ops.add("UniformQuantizedAdd", add);
    ops.add("UniformQuantizedDot", dot);
    ops.add("UniformQuantizedDotHybrid", hybrid_dot);
    ops.add("UniformQuantizedConvolution", convolution);
    ops.add("UniformQuantizedConvolutionHybrid", hybrid_convolution);
}

/// One tensor's quantisation, shaped to broadcast against it.
struct Affine {
    axis: Option<usize>,
    scale: Value,
    zero_point: Value,
    least: i64,
    most: i64,
}

impl Affine {
    /// From the inputs and attrs whose names start with `prefix`.
    fn of(cx: &mut Lowering, prefix: &str, x: Value) -> Result<Self> {
        let [axis, least, most] =
            ["axis", "min_val", "max_val"].map(|name| format!("{prefix}quantization_{name}"));
        let (axis, [scales, zero_points]) = (
            quantization_axis(cx, &axis, x)?,
            ["scales", "zero_points"].map(|name| format!("{prefix}{name}")),
        );
        for name in [&scales, &zero_points] {
            cx.input_of_rank(name, axis.is_some().into())?;
        }
        let [scale, zero_point] = range_inputs(cx, [&scales, &zero_points], x, axis)?;
        Ok(Self { axis, scale, zero_point, least: cx.attr(&least)?, most: cx.attr(&most)? })
    }

    /// The integers' distances from the zero point.
    fn centre(&self, ir: &mut Builder, x: Value) -> Result<Value> {
        formula(ir, [x, self.zero_point], |[x, zero_point]| x.cast(I32) - zero_point)
    }

    /// Sets the op's output from distances to the zero point.
    fn output(&self, cx: &mut Lowering, centred: Value) -> Attempt {
        let dtype = cx.optional_attr("Tout")?.map_or_else(|| cx.attr("T"), Ok)?;
        let y = formula(cx.ir, [centred, self.zero_point], |[centred, zero_point]| {
            (centred + zero_point).min(self.most).max(self.least).cast(dtype)
        })?;
        cx.output(y)
    }

    /// Expresses `i32` multiples of the product of `scales` as multiples of this scale.
    fn rescale(&self, ir: &mut Builder, centred: Value, scales: &[Value]) -> Result<Value> {
        for &scale in scales.iter().chain([&self.scale]) {
            check_positive(ir, scale)?;
        }
        let mut product = ir.scalar(F64, 1.0)?;
        for &scale in scales {
            product = formula(ir, [product, scale], |[product, scale]| product * scale.cast(F64))?;
        }
        formula(ir, [centred, product, self.scale], |[x, from, to]| {
            multiply_fixed_point(x, from / to.cast(F64))
        })
    }
}

fn check_positive(ir: &mut Builder, scale: Value) -> Result<()> {
    let positive = ir.gt(scale, 0)?;
    ir.check(positive, ["scales must be positive, but one is ".into(), Piece::Element(0)], &[scale])
}

/// Multiplies integers by a positive `f64` that is first rounded to 31 bits. Ties go up.
fn multiply_fixed_point<'s>(x: Term<'s>, factor: Term<'s>) -> Term<'s> {
    const MANTISSA_BITS: i64 = 52;
    let bits = factor.min(f64::from(i32::MAX) / 2.0).bitcast(I64);
    let mantissa = (bits & ((1i64 << MANTISSA_BITS) - 1)) | (1i64 << MANTISSA_BITS);
    let multiplier = (mantissa + (1 << 21)) >> 22;
    // The factor is `multiplier / 2^shift`.
    let shift = -(bits >> MANTISSA_BITS) + (1022 + 31);
    let product = (((x.cast(I64) * multiplier) >> (shift - 1)) + 1) >> 1;
    shift.gt(62).select(0, product).clamp(i32::MIN, i32::MAX).cast(I32)
}

fn quantize(cx: &mut Lowering) -> Attempt {
    let x = cx.input("input")?;
    let affine = Affine::of(cx, "", x)?;
    let centred =
        formula(cx.ir, [x, affine.scale], |[x, scale]| (x * (1.0 / scale) + 0.5).floor().cast(I32))?;
    affine.output(cx, centred)
}

fn dequantize(cx: &mut Lowering) -> Attempt {
    let x = cx.input("input")?;
    let affine = Affine::of(cx, "", x)?;
    let centred = affine.centre(cx.ir, x)?;
    let y = formula(cx.ir, [centred, affine.scale], |[centred, scale]| centred.cast(F32) * scale)?;
    cx.output(y)
}

fn requantize(cx: &mut Lowering) -> Attempt {
    let x = cx.input("input")?;
    let (from, to) = (Affine::of(cx, "input_", x)?, Affine::of(cx, "output_", x)?);
    if let (Some(first), Some(second)) = (from.axis, to.axis) {
        ensure!(first == second, "the input is quantised along axis {first}, but the output along {second}");
    }
    let centred = from.centre(cx.ir, x)?;
    let rescaled = to.rescale(cx.ir, centred, &[from.scale])?;
    to.output(cx, rescaled)
}

fn clip_by_value(cx: &mut Lowering) -> Attempt {
    let (x, _) = (cx.input("operand")?, cx.inputs_alike(["min", "max"])?);
    let axis = quantization_axis(cx, "quantization_axis", x)?;
    Affine::of(cx, "", x)?;
    let [min, max] = range_inputs(cx, ["min", "max"], x, axis)?;
    let clipped = cx.ir.clamp(x, min, max)?;
    cx.output(clipped)
}

fn add(cx: &mut Lowering) -> Attempt {
    let (lhs, rhs) = (cx.input("lhs")?, cx.input("rhs")?);
    let mut sum = cx.ir.zeros(I32, &broadcast_dims(&cx.dims(lhs), &cx.dims(rhs))?)?;
    let to = Affine::of(cx, "output_", sum)?;
    for (prefix, x) in [("lhs_", lhs), ("rhs_", rhs)] {
        let from = Affine::of(cx, prefix, x)?;
        let aligned = from.axis.map(|axis| axis + cx.rank(sum) - cx.rank(x));
        ensure!(
            to.axis.is_none() || to.axis == aligned,
            "`{prefix}quantization_axis` must match the output's"
        );
        let centred = from.centre(cx.ir, x)?;
        let term = to.rescale(cx.ir, centred, &[from.scale])?;
        sum = cx.ir.add(sum, term)?;
    }
    to.output(cx, sum)
}

/// A product in which only the features may have their own scales. `features` has their axis in `rhs` and in the
/// result.
fn product(
    cx: &mut Lowering,
    features: [usize; 2],
    multiply: impl FnOnce(&mut Builder, Value, Value) -> Result<Value>,
) -> Attempt {
    let (lhs, rhs) = (cx.input("lhs")?, cx.input("rhs")?);
    let (left, right) = (Affine::of(cx, "lhs_", lhs)?, Affine::of(cx, "rhs_", rhs)?);
    let (lhs, rhs) = (left.centre(cx.ir, lhs)?, right.centre(cx.ir, rhs)?);
    let sums = multiply(cx.ir, lhs, rhs)?;
    let to = Affine::of(cx, "output_", sums)?;
    let axes = [left.axis, right.axis, to.axis];
    let allowed = [[None; 3], [None, Some(features[0]), None], [None, Some(features[0]), Some(features[1])]];
    ensure!(allowed.contains(&axes), "only the features may have their own scales, not the axes {axes:?}");
    let mut dims = Dims::from_elem(1, cx.rank(sums) - features[1]);
    dims[0] = cx.ir.shape(right.scale).len();
    let feature_scales = cx.ir.reshape(right.scale, &dims)?;
    let rescaled = to.rescale(cx.ir, sums, &[left.scale, feature_scales])?;
    to.output(cx, rescaled)
}

fn dot(cx: &mut Lowering) -> Attempt {
    cx.input_of_rank("lhs", 2).and(cx.input_of_rank("rhs", 2))?;
    product(cx, [1, 1], Builder::dot)
}

/// Quantises each entry of a batch of floats to eight bits, over its own range. Gives the integers' distances from
/// the zero point, and a scale for each entry.
fn quantize_batch(ir: &mut Builder, x: Value, batch_axis: usize) -> Result<[Value; 2]> {
    let others: Dims = (0..ir.rank(x)).filter(|&axis| axis != batch_axis).collect();
    formulas(ir, [x], |[x]| {
        let min = x.reduce_keeping(Reduction::Min, &others).min(0).cast(F64);
        let max = x.reduce_keeping(Reduction::Max, &others).max(0).cast(F64);
        let (scale, inverse) = (((max - min) / 255).cast(F32), (255.0 / (max - min)).cast(F32));
        let is_blank = scale.eq(0) | !inverse.lt(f64::INFINITY);
        // The zero point is counted from the end of the range that is nearer to it.
        let (below, above) = (-min / scale.cast(F64), max / scale.cast(F64));
        let zero_point =
            (below + 128).lt(above + 127).select(below - 128, 127.0 - above).round_away().cast(I32);
        let zero_point = zero_point.clamp(-128, 127);
        let level = ((x.rounded_product(inverse) + 0.5).floor().cast(I32) + zero_point).clamp(-128, 127);
        [is_blank.select(0, level - zero_point), is_blank.select(1, scale)]
    })
}

/// A product of floats, which are quantised on the way, with quantised weights. `batch` has the batch's axis in `lhs`
/// and in the result, and `features` has theirs in `rhs` and in the result.
fn hybrid_product(
    cx: &mut Lowering,
    batch: [usize; 2],
    features: [usize; 2],
    batch_groups: usize,
    multiply: impl FnOnce(&mut Builder, Value, Value) -> Result<Value>,
) -> Attempt {
    let (lhs, rhs) = (cx.input("lhs")?, cx.input("rhs")?);
    let right = Affine::of(cx, "rhs_", rhs)?;
    ensure!(right.axis.is_none_or(|axis| axis == features[0]), "only the features may have their own scales");
    check_positive(cx.ir, right.scale)?;
    let ([lhs, batch_scales], rhs) = (quantize_batch(cx.ir, lhs, batch[0])?, right.centre(cx.ir, rhs)?);
    let sums = multiply(cx.ir, lhs, rhs)?;
    let (dims, ir) = (cx.dims(sums), &mut *cx.ir);
    // Each group of features reads its own part of the batch.
    let (entries, count) = (dims[batch[1]], dims[features[1]]);
    let grouped = ir.reshape(batch_scales, &[batch_groups, 1, entries])?;
    let grouped = ir.broadcast_to(grouped, &[batch_groups, count / batch_groups, entries])?;
    let by_feature = ir.reshape(grouped, &[count, entries])?;
    let batch_scales = match features[1] < batch[1] {
        true => ir.broadcast(by_feature, &dims, &[features[1], batch[1]])?,
        false => ir
            .transpose_matrices(by_feature)
            .and_then(|x| ir.broadcast(x, &dims, &[batch[1], features[1]]))?,
    };
    let feature_scales = ir.flatten(right.scale)?;
    let feature_scales = ir.broadcast(feature_scales, &dims, &[features[1]])?;
    let y = formula(ir, [sums, batch_scales, feature_scales], |[sums, left, right]| {
        sums.cast(F32) * left * right
    })?;
    cx.output(y)
}

fn hybrid_dot(cx: &mut Lowering) -> Attempt {
    cx.input_of_rank("lhs", 2).and(cx.input_of_rank("rhs", 2))?;
    hybrid_product(cx, [0, 0], [1, 1], 1, Builder::dot)
}

/// TensorFlow's `UniformQuantizedConvolutionDimensionNumbersAttr`.
#[derive(Message)]
struct DimensionNumbers {
    #[prost(uint32, tag = "1")]
    input_batch: u32,
    #[prost(uint32, tag = "2")]
    input_feature: u32,
    #[prost(uint32, repeated, tag = "3")]
    input_spatial: Vec<u32>,
    #[prost(uint32, tag = "4")]
    kernel_input_feature: u32,
    #[prost(uint32, tag = "5")]
    kernel_output_feature: u32,
    #[prost(uint32, repeated, tag = "6")]
    kernel_spatial: Vec<u32>,
    #[prost(uint32, tag = "7")]
    output_batch: u32,
    #[prost(uint32, tag = "8")]
    output_feature: u32,
    #[prost(uint32, repeated, tag = "9")]
    output_spatial: Vec<u32>,
}

fn conv_dimensions(cx: &Lowering, rank: usize) -> Result<ConvDimensions> {
    let encoded = cx.attr::<&[u8]>("dimension_numbers")?;
    let given =
        DimensionNumbers::decode(encoded).map_err(|error| invalid!("`dimension_numbers`: {error}"))?;
    let layout = |batch: u32, feature: u32, spatial: &[u32]| {
        if encoded.is_empty() {
            return Ok(ConvLayout { batch: 0, feature: 1, spatial: (2..rank).collect() });
        }
        let axes: Dims = [batch, feature].iter().chain(spatial).map(|&axis| axis as usize).collect();
        ensure!(axes.len() == rank && axes.iter().all(|&axis| axis < rank), "{axes:?} are not {rank} axes");
        Ok(ConvLayout { batch: axes[0], feature: axes[1], spatial: axes[2..].into() })
    };
    Ok(ConvDimensions {
        input: layout(given.input_batch, given.input_feature, &given.input_spatial)?,
        kernel: layout(given.kernel_output_feature, given.kernel_input_feature, &given.kernel_spatial)?,
        output: layout(given.output_batch, given.output_feature, &given.output_spatial)?,
        feature_groups: cx.attr("feature_group_count")?,
        batch_groups: cx.attr("batch_group_count")?,
    })
}

fn conv_geometry(cx: &Lowering) -> Result<(Vec<GeneralWindow>, ConvDimensions)> {
    let input = cx.dims(cx.input("lhs")?);
    let (kernel, count) = (cx.dims(cx.input_of_rank("rhs", input.len())?), input.len().saturating_sub(2));
    ensure!(count > 0, "`lhs` must have a spatial axis, but has shape {input:?}");
    let numbers = conv_dimensions(cx, input.len())?;
    let [strides, spreads, dilations] =
        ["window_strides", "lhs_dilation", "rhs_dilation"].map(|name| -> Result<_> {
            let given = cx.attr::<Vec<usize>>(name)?;
            let valid = given.is_empty() || (given.len() == count && !given.contains(&0));
            ensure!(valid, "`{name}` must be {count} positive numbers, but is {given:?}");
            Ok(if given.is_empty() { vec![1; count] } else { given })
        });
    let (rule, edges) = (cx.attr::<&str>("padding")?, cx.attr::<Vec<i64>>("explicit_padding")?);
    let expected = if rule == "EXPLICIT" { 2 * count } else { 0 };
    let valid = matches!(rule, "SAME" | "VALID" | "EXPLICIT") && edges.len() == expected;
    ensure!(
        valid && edges.iter().all(|&edge| edge >= 0),
        "{rule:?} with {edges:?} is no padding of {count} axes"
    );
    let window = |(i, stride, spread, dilation): (usize, usize, usize, usize)| {
        let (size, interior) = (kernel[numbers.kernel.spatial[i]], spread - 1);
        let extent = Padding { interior, ..Padding::NONE }.padded(input[numbers.input.spatial[i]]);
        let same = same_padding(Window { size, stride, dilation, padding: Padding::NONE }, extent);
        let (low, high) = match rule {
            "SAME" => (same.low as i64, same.high as i64),
            "VALID" => (0, 0),
            _ => (edges[2 * i], edges[2 * i + 1]),
        };
        GeneralWindow { size, stride, dilation, padding: SignedPadding { low, high, interior } }
    };
    Ok((izip!(0..count, strides?, spreads?, dilations?).map(window).collect(), numbers))
}

fn convolution(cx: &mut Lowering) -> Attempt {
    let (windows, numbers) = conv_geometry(cx)?;
    let features = [numbers.kernel.batch, numbers.output.feature];
    product(cx, features, |ir, lhs, rhs| ir.conv_general(lhs, rhs, &windows, &numbers))
}

fn hybrid_convolution(cx: &mut Lowering) -> Attempt {
    let (windows, numbers) = conv_geometry(cx)?;
    let (batch, features) =
        ([numbers.input.batch, numbers.output.batch], [numbers.kernel.batch, numbers.output.feature]);
    hybrid_product(cx, batch, features, numbers.batch_groups, |ir, lhs, rhs| {
        ir.conv_general(lhs, rhs, &windows, &numbers)
    })
}
