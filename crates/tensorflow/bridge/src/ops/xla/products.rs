//! XLA's products and convolutions, and its number formats.

use tensorkiln_error::ensure;
use tensorkiln_hlo::{ConvDimensions, Value};
use tensorkiln_tensor::{DType, Dims, Tensor};

use super::messages::{conv_layouts, dot_dimensions};
use super::windows;
use crate::formula::formula;
use crate::{Attempt, Lowering, Registry};

pub(super) fn register(ops: &mut Registry) {
    for version in ["", "V2"] {
        ops.add(&format!("XlaDot{version}"), |cx| in_preferred_type(cx, dot));
        ops.add(&format!("XlaConv{version}"), |cx| in_preferred_type(cx, convolution));
    }
    ops.add("XlaReducePrecision", reduce_precision);
    ops.add("XlaDequantize", dequantize);
}

/// Computes in the widest of the operands' and the result's types.
fn in_preferred_type(
    cx: &mut Lowering,
    product: fn(&mut Lowering, Value, Value) -> Attempt<Value>,
) -> Attempt {
    let (lhs, rhs) = (cx.input("lhs")?, cx.input("rhs")?);
    let preferred = cx.optional_attr("preferred_element_type")?.unwrap_or(cx.dtype(lhs));
    let width = |dtype: DType| (dtype.is_complex(), dtype.is_float(), dtype.size());
    let wider = |a, b| if width(b) > width(a) { b } else { a };
    let working = wider(wider(preferred, cx.dtype(lhs)), cx.dtype(rhs));
    let (lhs, rhs) = (cx.ir.convert(lhs, working)?, cx.ir.convert(rhs, working)?);
    let result = product(cx, lhs, rhs)?;
    let result = cx.ir.convert(result, preferred)?;
    cx.output(result)
}

fn dot(cx: &mut Lowering, lhs: Value, rhs: Value) -> Attempt<Value> {
    Ok(cx.ir.dot_general(lhs, rhs, &dot_dimensions(cx)?)?)
}

fn convolution(cx: &mut Lowering, lhs: Value, rhs: Value) -> Attempt<Value> {
    let [input, kernel, output] = conv_layouts(cx)?;
    let windows = windows(cx, input.spatial.len(), None, Some(["lhs_dilation", "rhs_dilation"]))?;
    let feature_groups = cx.constant_size("feature_group_count")?;
    let batch_groups = cx.optional_attr("batch_group_count")?.unwrap_or(1);
    Ok(cx.ir.conv_general(
        lhs,
        rhs,
        &windows,
        &ConvDimensions { input, kernel, output, feature_groups, batch_groups },
    )?)
}

fn reduce_precision(cx: &mut Lowering) -> Attempt {
    let rounded =
        cx.ir.reduce_precision(cx.input("operand")?, cx.attr("exponent_bits")?, cx.attr("mantissa_bits")?)?;
    cx.output(rounded)
}

/// Each word packs four neighbours along the last axis, from its highest byte down.
fn dequantize(cx: &mut Lowering) -> Attempt {
    let (words, mode) = (cx.input("input")?, cx.attr::<&str>("mode")?);
    ensure!(mode == "MIN_COMBINED", "`mode` must be MIN_COMBINED, not {mode:?}");
    let (low, high, mut dims) = (cx.attr::<f64>("min_range")?, cx.attr::<f64>("max_range")?, cx.dims(words));
    ensure!(!dims.is_empty(), "`input` must have at least one axis");
    let (words, shifts) =
        (cx.ir.expand_dims(words, dims.len())?, cx.ir.constant(Tensor::vector(vec![24u32, 16, 8, 0])));
    let shifted = cx.ir.shr(words, shifts)?;
    let last = dims.len() - 1;
    dims[last] *= 4;
    let mut values = formula(cx.ir, [shifted], |[x]| {
        ((x & 0xff).cast(DType::BF16) * ((high - low) / 255.0) + low).reshape(&dims)
    })?;
    if cx.attr("transpose_output")? {
        values = cx.ir.transpose(values, &(0..dims.len()).rev().collect::<Dims>())?;
    }
    cx.output(values)
}
