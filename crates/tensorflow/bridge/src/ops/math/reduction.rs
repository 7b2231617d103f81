//! Reductions over axes.

use itertools::Itertools;
use tensorkiln_error::ensure;
use tensorkiln_hlo::Reduction;
use tensorkiln_tensor::{DType, Dims};

use crate::formula::{Term, formula};
use crate::{Attempt, Lowering, Registry};

pub(crate) fn register(ops: &mut Registry) {
    ops.add("Sum", |cx| reduce(cx, |x, axes| x.reduce(Reduction::Sum, axes)));
    ops.add("Prod", |cx| reduce(cx, |x, axes| x.reduce(Reduction::Product, axes)));
    ops.add("Max", |cx| reduce(cx, |x, axes| x.reduce(Reduction::Max, axes)));
    ops.add("Min", |cx| reduce(cx, |x, axes| x.reduce(Reduction::Min, axes)));
    ops.add("Any", |cx| reduce(cx, |x, axes| x.reduce(Reduction::Max, axes)));
    ops.add("All", |cx| reduce(cx, |x, axes| x.reduce(Reduction::Min, axes)));
    ops.add("Mean", |cx| reduce(cx, mean));
    ops.add("EuclideanNorm", |cx| reduce(cx, euclidean_norm));
    ops.add("L2Loss", l2_loss);
}

fn reduce(cx: &mut Lowering, over: for<'s> fn(Term<'s>, &[usize]) -> Term<'s>) -> Attempt {
    let x = cx.input("input")?;
    let axes = cx.constant_axes("reduction_indices", cx.rank(x))?;
    ensure!(axes.iter().all_unique(), "axes {axes:?} include a duplicate");
    let mut reduced = formula(cx.ir, [x], |[x]| over(x, &axes))?;
    if cx.attr("keep_dims")? {
        let mut dims = cx.dims(x);
        axes.iter().for_each(|&axis| dims[axis] = 1);
        reduced = cx.ir.reshape(reduced, &dims)?;
    }
    cx.output(reduced)
}

/// Integers are summed in 64 bits. Of no elements, the mean is NaN for floats and zero otherwise.
pub(super) fn mean<'s>(x: Term<'s>, axes: &[usize]) -> Term<'s> {
    let (dtype, dims) = (x.dtype(), x.dims());
    let wide = match dtype {
        _ if dtype.is_signed_integer() => DType::I64,
        _ if dtype.is_unsigned_integer() => DType::U64,
        _ => dtype.accumulator(),
    };
    let count: usize = axes.iter().map(|&axis| dims[axis]).product();
    let sum = x.cast(wide).reduce(Reduction::Sum, axes);
    if count == 1 || (count == 0 && !dtype.is_float()) { sum } else { sum / count }.cast(dtype)
}

fn euclidean_norm<'s>(x: Term<'s>, axes: &[usize]) -> Term<'s> {
    let squares = (x.widen() * x.widen().conj()).reduce(Reduction::Sum, axes);
    if x.dtype().is_integer() { squares.cast(DType::F64) } else { squares }.sqrt().cast(x.dtype())
}

fn l2_loss(cx: &mut Lowering) -> Attempt {
    let x = cx.input("t")?;
    let axes = Dims::from_iter(0..cx.rank(x));
    let loss =
        formula(cx.ir, [x], |[x]| (x.widen().square().reduce(Reduction::Sum, &axes) * 0.5).cast(x.dtype()))?;
    cx.output(loss)
}
