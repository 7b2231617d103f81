//! Converting between floats and quantised integers that stand for a range of floats.

use tensorkiln_error::{Result, ensure, unsupported};
use tensorkiln_hlo::{Piece, Value};
use tensorkiln_tensor::DType;

use super::layout::along_axis;
use crate::formula::{Term, formula, formulas};
use crate::{Attempt, Lowering, Registry};

pub(crate) fn register(ops: &mut Registry) {
    ops.add("Dequantize", dequantize);
    ops.add("QuantizeV2", quantize);
}

/// The integers that a quantised value can be.
#[derive(Clone, Copy)]
pub(super) struct Levels {
    pub least: f64,
    pub most: f64,
}

impl Levels {
    pub fn of(dtype: DType) -> Self {
        let count = 256f64.powi(dtype.size() as i32);
        let least = if dtype.is_signed_integer() { -count / 2.0 } else { 0.0 };
        Self { least, most: least + count - 1.0 }
    }

    fn narrowed(self, narrow: bool) -> Self {
        Self { least: self.least + f64::from(narrow), ..self }
    }

    pub fn steps(self) -> f64 {
        self.most - self.least
    }

    /// The factors that take `min` to the least level and `max` to the greatest. Where the signs differ none does,
    /// and the largest float stands in.
    pub fn scales<'s>(self, min: Term<'s>, max: Term<'s>) -> [Term<'s>; 2] {
        let largest = if min.dtype() == DType::F64 { f64::MAX } else { f32::MAX.into() };
        [(self.least, min), (self.most, max)]
            .map(|(level, bound)| (level * bound).gt(0).select(level / bound, largest))
    }
}

/// The axis of `x` along which the quantisation varies, if any.
pub(super) fn quantization_axis(cx: &Lowering, attr: &str, x: Value) -> Result<Option<usize>> {
    let (axis, shape) = (cx.optional_attr::<i64>(attr)?.unwrap_or(-1), cx.ir.shape(x));
    ensure!(
        (-1..shape.rank() as i64).contains(&axis),
        "`{attr}` must be -1 or an axis of {shape}, but is {axis}"
    );
    Ok(axis.try_into().ok())
}

/// Two inputs with one element, or one for each index of an axis of `x`, shaped to broadcast against `x`.
pub(super) fn range_inputs(
    cx: &mut Lowering,
    names: [&str; 2],
    x: Value,
    axis: Option<usize>,
) -> Result<[Value; 2]> {
    let [first, second] = names.map(|name| {
        let given = cx.input(name)?;
        let Some(axis) = axis else {
            ensure!(
                cx.ir.shape(given).len() == 1,
                "`{name}` must be a scalar, but is {}",
                cx.ir.shape(given)
            );
            return cx.ir.reshape(given, &[]);
        };
        along_axis(cx, name, given, x, axis)
    });
    Ok([first?, second?])
}

fn dequantize(cx: &mut Lowering) -> Attempt {
    let (x, mode, dtype) = (cx.input("input")?, cx.attr::<&str>("mode")?, cx.attr("dtype")?);
    let [min, max] = range_inputs(cx, ["min_range", "max_range"], x, quantization_axis(cx, "axis", x)?)?;
    let (levels, narrow) = (Levels::of(cx.dtype(x)), cx.attr("narrow_range")?);
    let y = formula(cx.ir, [x, min, max], |[x, min, max]| {
        let (level, step) = (x.cast(DType::F32), (max - min) / levels.steps());
        match mode {
            "MIN_COMBINED" => (level - levels.least) * step + min,
            "MIN_FIRST" => {
                let rounded_min = min.eq(max).select(min, (min / step).round_away() * step);
                rounded_min - step * levels.least + level * step
            }
            _ if levels.least == 0.0 => level * (max / levels.most),
            _ => level * (min / levels.narrowed(narrow).least).max(max / levels.most),
        }
        .cast(dtype)
    })?;
    cx.output(y)
}

fn quantize(cx: &mut Lowering) -> Attempt {
    let (x, mode, dtype) = (cx.input("input")?, cx.attr::<&str>("mode")?, cx.attr("T")?);
    let (axis, to_even) =
        (quantization_axis(cx, "axis", x)?, cx.attr::<&str>("round_mode")? == "HALF_TO_EVEN");
    ensure!(!to_even || mode == "SCALED", "rounding half to even needs the mode SCALED, not {mode}");
    if mode == "MIN_FIRST" && axis.is_some() {
        return Err(unsupported!("the mode MIN_FIRST along an axis").into());
    }
    let [min, max] = range_inputs(cx, ["min_range", "max_range"], x, axis)?;
    let (levels, narrow) = (Levels::of(dtype), cx.attr("narrow_range")?);
    let least_range = cx.attr::<f64>("ensure_minimum_range")?;
    let range_dims = Vec::from_iter(axis.map(|axis| cx.dims(x)[axis]).filter(|&count| count != 1));
    let outputs = formulas(cx.ir, [x, min, max], |[x, min, max]| {
        let message =
            ["`max_range` ".into(), Piece::Element(1), " is below `min_range` ".into(), Piece::Element(0)];
        (!max.lt(min)).check(message, &[min, max]);
        let least_width = min.abs().max(max.abs()).max(1) * least_range;
        let (mut min, mut max) = (min.min(0), max.max(min.min(0) + least_width).max(0));
        let scale = levels.steps() / (max - min);
        let level = match mode {
            "MIN_COMBINED" => ((x.clamp(min, max) - min) * scale + levels.least).round_away(),
            "MIN_FIRST" => (x * scale).round_away() - ((min * scale).round_away() - levels.least),
            _ => {
                let levels = levels.narrowed(narrow);
                let [from_min, from_max] = levels.scales(min, max);
                let scale = from_min.min(from_max);
                (min, max) = (levels.least / scale, levels.most / scale);
                let level = x.clamp(min, max) * scale;
                if to_even { level.round() } else { level.round_away() }
            }
        };
        [level.cast(dtype), min.reshape(&range_dims), max.reshape(&range_dims)]
    })?;
    cx.set_all_outputs(outputs)
}
