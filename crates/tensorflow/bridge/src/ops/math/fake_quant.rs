//! Rounding floats to the values that a quantised type could hold, as quantisation-aware training does.

use tensorkiln_error::{Result, ensure};
use tensorkiln_hlo::{Piece, Reduction, Value};
use tensorkiln_tensor::{DType, Dims};

use super::layout::along_axis;
use super::logic::clip;
use super::quantize::{Levels, quantization_axis, range_inputs};
use crate::formula::{Term, formula, formulas};
use crate::{Attempt, Lowering, Registry};

/// Where a `FakeQuantWithMinMax` op finds its range.
#[derive(Clone, Copy, PartialEq)]
enum Range {
    Attrs,
    Scalars,
    PerChannel,
}

pub(crate) fn register(ops: &mut Registry) {
    for (name, range) in
        [("Args", Range::Attrs), ("Vars", Range::Scalars), ("VarsPerChannel", Range::PerChannel)]
    {
        ops.add(&format!("FakeQuantWithMinMax{name}"), move |cx| fake_quant(cx, range));
        ops.add(&format!("FakeQuantWithMinMax{name}Gradient"), move |cx| fake_quant_gradient(cx, range));
    }
    for version in ["", "V2", "V3", "V4"] {
        ops.add(&format!("QuantizeAndDequantize{version}"), quantize_and_dequantize);
    }
    ops.add("QuantizeAndDequantizeV4Grad", quantize_and_dequantize_grad);
}

/// A range, moved so that zero is exactly one of its levels.
struct Nudged<'s> {
    min: Term<'s>,
    max: Term<'s>,
    step: Term<'s>,
    inverse_step: Term<'s>,
    /// A range from zero to zero has not been trained yet.
    is_unset: Term<'s>,
}

impl<'s> Nudged<'s> {
    fn new(min: Term<'s>, max: Term<'s>, Levels { least, most }: Levels) -> Self {
        let step = (max - min) / (most - least);
        let zero_level = (least - min / step).clamp(least, most).round_away();
        Self {
            min: (least - zero_level) * step,
            max: (most - zero_level) * step,
            step,
            inverse_step: (most - least) / (max - min),
            is_unset: min.eq(0) & max.eq(0),
        }
    }
}

fn levels_and_range(cx: &mut Lowering, range: Range, x: Value) -> Result<(Levels, [Value; 2])> {
    let bits = cx.attr::<i64>("num_bits")?;
    ensure!((2..=16).contains(&bits), "`num_bits` must be from 2 to 16, but is {bits}");
    let levels = Levels { least: cx.attr::<bool>("narrow_range")?.into(), most: ((1 << bits) - 1).into() };
    let bounds = match range {
        Range::Attrs => range_attrs(cx, ["min", "max"], DType::F32, |min, max| min < max)?,
        Range::Scalars => [cx.input_of_rank("min", 0)?, cx.input_of_rank("max", 0)?],
        Range::PerChannel => {
            ensure!(cx.rank(x) > 0, "`inputs` must have an axis of channels, but is a scalar");
            let [min, max] =
                ["min", "max"].map(|name| along_axis(cx, name, cx.input(name)?, x, cx.rank(x) - 1));
            [min?, max?]
        }
    };
    Ok((levels, bounds))
}

fn range_attrs(
    cx: &mut Lowering,
    [low, high]: [&str; 2],
    dtype: DType,
    ordered: fn(f32, f32) -> bool,
) -> Result<[Value; 2]> {
    let (min, max) = (cx.attr(low)?, cx.attr(high)?);
    ensure!(ordered(min, max), "`{low}` must be below `{high}`, but they are {min} and {max}");
    Ok([cx.ir.scalar(dtype, min.into())?, cx.ir.scalar(dtype, max.into())?])
}

fn fake_quant(cx: &mut Lowering, range: Range) -> Attempt {
    let x = cx.input("inputs")?;
    let (levels, [min, max]) = levels_and_range(cx, range, x)?;
    let y = formula(cx.ir, [x, min, max], |[x, min, max]| {
        let nudged = Nudged::new(min, max, levels);
        let zero_level = (0.5 - nudged.min * nudged.inverse_step).floor();
        let shifted = x.clamp(nudged.min, nudged.max) - nudged.min;
        // TensorFlow's kernels differ in this, which decides ties.
        let level =
            if range == Range::Scalars { shifted / nudged.step } else { shifted * nudged.inverse_step };
        nudged.is_unset.select(0, (level - zero_level + 0.5).floor() * nudged.step)
    })?;
    cx.output(y)
}

/// The gradient goes to the input where that is in range, and otherwise to the bound that it passed.
fn fake_quant_gradient(cx: &mut Lowering, range: Range) -> Attempt {
    let [dy, x] = cx.inputs_alike(["gradients", "inputs"])?;
    let (levels, [min, max]) = levels_and_range(cx, range, x)?;
    let axes = Dims::from_iter(0..cx.rank(x) - cx.rank(min));
    let gradients = formulas(cx.ir, [dy, x, min, max], |[dy, x, min, max]| {
        let nudged = Nudged::new(min, max, levels);
        let [inside, below, above] =
            [x.ge(nudged.min) & x.le(nudged.max), x.lt(nudged.min), x.gt(nudged.max)]
                .map(|place| dy * place.cast(DType::F32));
        let [d_min, d_max] =
            [below, above].map(|part| nudged.is_unset.select(0, part.reduce(Reduction::Sum, &axes)));
        [nudged.is_unset.select(dy, inside), d_min, d_max]
    })?;
    cx.set_all_outputs(gradients.into_iter().take(cx.node.output_count))
}

fn symmetric_levels(cx: &mut Lowering) -> Attempt<Levels> {
    let bits = match cx.optional_attr("num_bits")? {
        Some(bits) => bits,
        None => {
            cx.input_of_rank("num_bits", 0)?;
            cx.constant_int("num_bits")?
        }
    };
    let signed = cx.attr::<bool>("signed_input")?;
    let limit = 63 - i64::from(signed);
    ensure!((1..limit).contains(&bits), "`num_bits` must be positive and below {limit}, but is {bits}");
    let count = 1i64 << (bits - i64::from(signed));
    let narrow = cx.optional_attr("narrow_range")? == Some(true);
    Ok(Levels {
        least: if signed { (i64::from(narrow) - count) as f64 } else { 0.0 },
        most: (count - 1) as f64,
    })
}

fn quantize_and_dequantize(cx: &mut Lowering) -> Attempt {
    let (x, levels, range_given) =
        (cx.input("input")?, symmetric_levels(cx)?, cx.attr::<bool>("range_given")?);
    let axis = quantization_axis(cx, "axis", x)?;
    let [min, max] = if !range_given {
        let others: Dims = (0..cx.rank(x)).filter(|&other| Some(other) != axis).collect();
        [cx.ir.reduce_keeping(Reduction::Min, x, &others)?, cx.ir.reduce_keeping(Reduction::Max, x, &others)?]
    } else if cx.has_input("input_min") {
        range_inputs(cx, ["input_min", "input_max"], x, axis)?
    } else {
        range_attrs(cx, ["input_min", "input_max"], cx.dtype(x), |min, max| min <= max)?
    };
    let half_up = cx.optional_attr("round_mode")? == Some("HALF_UP");
    let y = formula(cx.ir, [x, min, max], |terms| {
        let [x, min, max] = terms.map(Term::widen);
        if range_given && axis.is_none() {
            let message = [
                "the range ".into(),
                Piece::Element(0),
                " to ".into(),
                Piece::Element(1),
                " is empty".into(),
            ];
            min.le(max).check(message, &[min, max]);
        }
        // The side that leaves less room sets the step, and the other side grows to match.
        let [from_min, from_max] = levels.scales(min, max);
        let by_min = from_min.lt(from_max);
        let step = by_min.select(min / levels.least, max / levels.most);
        let (min, max) = (by_min.select(min, step * levels.least), by_min.select(step * levels.most, max));
        let level = if range_given { clip(x, min, max) } else { x } * by_min.select(from_min, from_max);
        (if half_up { (level + 0.5).floor() } else { level.round() } * step).cast(terms[0].dtype())
    })?;
    cx.output(y)
}

fn quantize_and_dequantize_grad(cx: &mut Lowering) -> Attempt {
    let [dy, x] = cx.inputs_alike(["gradients", "input"])?;
    let [min, max] = range_inputs(cx, ["input_min", "input_max"], x, quantization_axis(cx, "axis", x)?)?;
    let dx =
        formula(cx.ir, [dy, x, min, max], |[dy, x, min, max]| dy * (x.ge(min) & x.le(max)).cast(dy.dtype()))?;
    let none = cx.ir.zeros(cx.dtype(x), &cx.dims(cx.input("input_min")?))?;
    cx.set_all_outputs([dx, none, none])
}
