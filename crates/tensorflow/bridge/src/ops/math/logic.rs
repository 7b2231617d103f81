//! Comparing and choosing.

use tensorkiln_error::ensure;
use tensorkiln_hlo::{Comparison, Value, broadcast_dims};
use tensorkiln_tensor::{DType, Tensor};

use super::binary::broadcasting;
use crate::formula::{Term, formula};
use crate::{Attempt, Lowering, Registry};

pub(crate) fn register(ops: &mut Registry) {
    ops.add("Equal", |cx| equality(cx, Comparison::Eq));
    ops.add("NotEqual", |cx| equality(cx, Comparison::Ne));
    ops.add("Less", |cx| broadcasting(cx, |x, y| x.lt(y)));
    ops.add("LessEqual", |cx| broadcasting(cx, |x, y| x.le(y)));
    ops.add("Greater", |cx| broadcasting(cx, |x, y| x.gt(y)));
    ops.add("GreaterEqual", |cx| broadcasting(cx, |x, y| x.ge(y)));
    ops.add("LogicalAnd", |cx| broadcasting(cx, |x, y| x & y));
    ops.add("LogicalOr", |cx| broadcasting(cx, |x, y| x | y));
    ops.add("ApproximateEqual", approximate_equal);
    ops.add("Select", select);
    ops.add("SelectV2", |cx| choose(cx, cx.input("condition")?));
    ops.add("ClipByValue", clip_by_value);
    ops.add("Bucketize", bucketize);
}

fn equality(cx: &mut Lowering, comparison: Comparison) -> Attempt {
    let (x, y) = (cx.input("x")?, cx.input("y")?);
    let lenient = !cx.attr::<bool>("incompatible_shape_error")?;
    let result = if lenient && broadcast_dims(&cx.dims(x), &cx.dims(y)).is_err() {
        cx.ir.constant(Tensor::scalar(comparison == Comparison::Ne))
    } else {
        cx.ir.compare(comparison, x, y)?
    };
    cx.output(result)
}

fn approximate_equal(cx: &mut Lowering) -> Attempt {
    let ([x, y], tolerance) = (cx.inputs_alike(["x", "y"])?, cx.attr::<f64>("tolerance")?);
    let close = formula(cx.ir, [x, y], |[x, y]| (x - y).abs().le(tolerance))?;
    cx.output(close)
}

fn choose(cx: &mut Lowering, condition: Value) -> Attempt {
    let chosen = cx.ir.select(condition, cx.input("t")?, cx.input("e")?)?;
    cx.output(chosen)
}

/// The condition picks everything, whole rows or single elements.
fn select(cx: &mut Lowering) -> Attempt {
    let (condition, [t, _]) = (cx.input("condition")?, cx.inputs_alike(["t", "e"])?);
    let (picks, dims) = (cx.dims(condition), cx.dims(t));
    let fits = dims.starts_with(&picks) && (picks.len() <= 1 || picks.len() == dims.len());
    ensure!(fits, "a condition of shape {picks:?} cannot choose between tensors of shape {dims:?}");
    let condition = cx.ir.broadcast(condition, &dims, &Vec::from_iter(0..picks.len()))?;
    choose(cx, condition)
}

fn clip_by_value(cx: &mut Lowering) -> Attempt {
    let (x, low, high) = (cx.input("t")?, cx.input("clip_value_min")?, cx.input("clip_value_max")?);
    for bound in [low, high] {
        let (own, given) = (cx.ir.shape(x), cx.ir.shape(bound));
        ensure!(
            given.rank() == 0 || given == own,
            "a bound of {own} must be alike or a scalar, but is {given}"
        );
    }
    let clipped = formula(cx.ir, [x, low, high], |[x, low, high]| {
        if x.dtype().is_complex() {
            clip(x.real(), low.real(), high.real()).complex(clip(x.imag(), low.imag(), high.imag()))
        } else {
            clip(x, low, high)
        }
    })?;
    cx.output(clipped)
}

/// As C++'s `max(min(x, high), low)`: a NaN stays, but a NaN bound does nothing.
pub(super) fn clip<'s>(x: Term<'s>, low: Term<'s>, high: Term<'s>) -> Term<'s> {
    let capped = high.lt(x).select(high, x);
    capped.lt(low).select(low, capped)
}

/// A binary search, one bit of the result at a time. NaN is above every boundary.
fn bucketize(cx: &mut Lowering) -> Attempt {
    let (x, boundaries) = (cx.input("input")?, cx.attr::<Vec<f32>>("boundaries")?);
    let descent = boundaries.windows(2).find(|pair| pair[1] < pair[0]);
    ensure!(descent.is_none(), "`boundaries` must be sorted, but holds {:?}", descent.unwrap_or_default());
    let count = boundaries.len();
    let table = cx.ir.constant(Tensor::vector(boundaries));
    let none = cx.ir.zeros(DType::I32, &cx.dims(x))?;
    let compared_as = if cx.dtype(x) == DType::F64 { DType::F64 } else { DType::F32 };
    let buckets = formula(cx.ir, [x, table, none], |[x, table, none]| {
        let x = x.cast(compared_as);
        (0..usize::BITS - count.leading_zeros()).rev().fold(none, |passed, bit| {
            let further = passed + (1usize << bit);
            let boundary = (further - 1).then(|ir, index| ir.take(table.value, index, 0)).cast(compared_as);
            (further.le(count) & !x.lt(boundary)).select(further, passed)
        })
    })?;
    cx.output(buckets)
}
