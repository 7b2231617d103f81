//! Maximum and average pooling, and their gradients.

use std::iter::zip;

use tensorkiln_error::{Result, ensure};
use tensorkiln_hlo::{Builder, Op, Padding, Reduction, Value, Window};
use tensorkiln_tensor::{DType, Dims, element_count};

use super::layout::{Layout, check_result_shape, positions, sliding_windows, transposed_window};
use super::patches::{gather_patches, sum_patches};
use crate::formula::formula;
use crate::{Attempt, Lowering, Registry};

pub(crate) fn register(ops: &mut Registry) {
    ops.add("MaxPool", |cx| max_pool(cx, 4));
    ops.add("MaxPoolV2", |cx| max_pool(cx, 4));
    ops.add("MaxPool3D", |cx| max_pool(cx, 5));
    ops.add("MaxPoolGrad", max_pool_grad);
    ops.add("MaxPoolGradV2", max_pool_grad);
    ops.add("MaxPool3DGrad", max_pool_3d_grad);
    ops.add("MaxPoolGradGrad", |cx| max_pool_grad_grad(cx, 4));
    ops.add("MaxPoolGradGradV2", |cx| max_pool_grad_grad(cx, 4));
    ops.add("MaxPool3DGradGrad", |cx| max_pool_grad_grad(cx, 5));
    ops.add("AvgPool", |cx| avg_pool(cx, "value", 4));
    ops.add("AvgPool3D", |cx| avg_pool(cx, "input", 5));
    ops.add("AvgPoolGrad", |cx| avg_pool_grad(cx, 4));
    ops.add("AvgPool3DGrad", |cx| avg_pool_grad(cx, 5));
}

/// A pooling's shapes and windows, channels last.
pub(super) struct Pooling {
    layout: Layout,
    pub input: Dims,
    pub output: Dims,
    pub windows: Vec<Window>,
}

impl Pooling {
    fn new(cx: &mut Lowering, input: &[usize]) -> Attempt<Self> {
        let (layout, rank) = (Layout::of(cx)?, input.len());
        element_count(input)?;
        let mut list = |name| -> Attempt<_> {
            let given = if cx.has_input(name) { cx.constant_ints(name)? } else { cx.attr(name)? };
            Ok(layout.positive(name, &given, rank)?)
        };
        let (sizes, mut strides) = (list("ksize")?, list("strides")?);
        if sizes[rank - 1] == 1 {
            // TensorFlow only reads the channels' stride when it pools over them.
            strides[rank - 1] = 1;
        }
        let windows = sliding_windows(cx, input, &sizes, &strides, &vec![1; rank])?;
        for Window { size, padding, .. } in &windows {
            let edge = padding.low.max(padding.high);
            ensure!(edge < *size, "a padding of {edge} must be smaller than its window of {size}");
        }
        let output = positions(&windows, input);
        let windows = zip(windows, input).map(|(window, &size)| trimmed(window, size)).collect();
        Ok(Self { layout, input: input.into(), output, windows })
    }

    /// The pooling of an input, and that input.
    pub fn of(cx: &mut Lowering, name: &str, rank: usize) -> Attempt<(Self, Value)> {
        let x = Layout::of(cx)?.input(cx, name, rank)?;
        Ok((Self::new(cx, &cx.dims(x))?, x))
    }

    /// For the ops that pool only the rows and the columns of images.
    pub fn of_images(cx: &mut Lowering) -> Attempt<(Self, Value)> {
        let (pooling, x) = Self::of(cx, "input", 4)?;
        let spatial = [pooling.windows[0], pooling.windows[3]] == [Window::UNIT; 2];
        ensure!(spatial, "`ksize` and `strides` must be 1 for the batch and the channels");
        Ok((pooling, x))
    }

    fn operand(&self, cx: &mut Lowering, name: &str, dims: &[usize]) -> Result<Value> {
        let operand = self.layout.input(cx, name, dims.len())?;
        check_result_shape(cx, name, operand, dims).map(|()| operand)
    }

    /// Divides each element of a result by the number of input elements in its window.
    pub fn divide_by_counts(&self, ir: &mut Builder, sums: Value) -> Result<Value> {
        let mut counts = ir.scalar(ir.dtype(sums), 1.0)?;
        for (axis, (window, &size)) in zip(&self.windows, &self.input).enumerate() {
            if window.padding == Padding::NONE {
                counts = ir.mul(counts, window.size)?;
                continue;
            }
            let mut dims = Dims::from_elem(1, self.input.len() - axis);
            dims[0] = self.output[axis];
            let positions = ir.iota(DType::I64, &dims, 0)?;
            counts = formula(ir, [counts, positions], |[counts, position]| {
                let start = position * window.stride - window.padding.low;
                counts * ((start + window.size).min(size) - start.max(0)).cast(counts.dtype())
            })?;
        }
        ir.div(sums, counts)
    }

    /// A result, shaped to broadcast against the input's patches.
    fn beside_patches(&self, ir: &mut Builder, result: Value) -> Result<Value> {
        ir.reshape(result, &self.output.iter().flat_map(|&count| [count, 1]).collect::<Dims>())
    }
}

/// Drops the taps that are padding at every position, so that a huge window costs no more than its input.
fn trimmed(window: Window, size: usize) -> Window {
    let Some(last) = window.positions(size).checked_sub(1) else { return window };
    let Padding { low, high, .. } = window.padding;
    let (before, after) = (low.saturating_sub(last * window.stride), window.size.saturating_sub(low + size));
    Window {
        size: window.size - before - after,
        padding: Padding::edges(low - before, high - after),
        ..window
    }
}

fn max_pool(cx: &mut Lowering, rank: usize) -> Attempt {
    let (pooling, x) = Pooling::of(cx, "input", rank)?;
    let y = cx.ir.reduce_window(Reduction::Max, x, pooling.windows)?;
    pooling.layout.output(cx, y)
}

fn max_pool_grad(cx: &mut Lowering) -> Attempt {
    let (pooling, x) = Pooling::of(cx, "orig_input", 4)?;
    pooling.operand(cx, "orig_output", &pooling.output)?;
    let dy = pooling.operand(cx, "grad", &pooling.output)?;
    let dx = cx.ir.push(Op::ScatterToWindowMax { windows: pooling.windows }, &[x, dy])?;
    pooling.layout.output(cx, dx)
}

/// Unlike in two dimensions, every element that is nearly its window's maximum gets the whole gradient.
fn max_pool_3d_grad(cx: &mut Lowering) -> Attempt {
    const TIE: f64 = 1e-5;
    let (pooling, x) = Pooling::of(cx, "orig_input", 5)?;
    let y = pooling.operand(cx, "orig_output", &pooling.output)?;
    let dy = pooling.operand(cx, "grad", &pooling.output)?;
    let patches = gather_patches(cx.ir, x, &pooling.windows)?;
    let operands = [patches, pooling.beside_patches(cx.ir, y)?, pooling.beside_patches(cx.ir, dy)?];
    let shares = formula(cx.ir, operands, |[x, y, dy]| (x - y).abs().lt(TIE).select(dy, 0))?;
    let dx = sum_patches(cx.ir, shares, &pooling.windows, &pooling.input)?;
    pooling.layout.output(cx, dx)
}

/// For each window, the element of `grad` at the first place where the input equals the window's result.
fn max_pool_grad_grad(cx: &mut Lowering, rank: usize) -> Attempt {
    let (pooling, x) = Pooling::of(cx, "orig_input", rank)?;
    let y = pooling.operand(cx, "orig_output", &pooling.output)?;
    let grad = pooling.operand(cx, "grad", &pooling.input)?;
    // Places count from 1, so that padding has none.
    let count = cx.ir.shape(x).len();
    let places = cx.ir.iota(DType::I64, &[count], 0)?;
    let places = formula(cx.ir, [places], |[place]| (place + 1).reshape(&pooling.input))?;
    let (x, places) =
        (gather_patches(cx.ir, x, &pooling.windows)?, gather_patches(cx.ir, places, &pooling.windows)?);
    let operands = [x, places, pooling.beside_patches(cx.ir, y)?, cx.ir.flatten(grad)?];
    let taps = Dims::from_iter((1..2 * rank).step_by(2));
    let result = formula(cx.ir, operands, |[x, place, y, grad]| {
        let first = (x.eq(y) & place.gt(0)).select(place - 1, count).reduce(Reduction::Min, &taps);
        first.lt(count).select(first.then(|ir, first| ir.take(grad.value, first, 0)), 0)
    })?;
    pooling.layout.output(cx, result)
}

fn avg_pool(cx: &mut Lowering, input: &str, rank: usize) -> Attempt {
    let (pooling, x) = Pooling::of(cx, input, rank)?;
    let wide = cx.ir.convert(x, cx.dtype(x).accumulator())?;
    let sums = cx.ir.reduce_window(Reduction::Sum, wide, pooling.windows.clone())?;
    let means = pooling.divide_by_counts(cx.ir, sums)?;
    let y = cx.ir.convert(means, cx.dtype(x))?;
    pooling.layout.output(cx, y)
}

fn avg_pool_grad(cx: &mut Lowering, rank: usize) -> Attempt {
    let input =
        Layout::of(cx)?.per_axis("orig_input_shape", &cx.constant_sizes("orig_input_shape")?, rank)?;
    let pooling = Pooling::new(cx, &input)?;
    let dy = pooling.operand(cx, "grad", &pooling.output)?;
    let dtype = cx.dtype(dy);
    let dx = if pooling.output.contains(&0) {
        cx.ir.zeros(dtype, &input)?
    } else {
        let transposed = |(&window, &size): (&Window, &usize)| {
            // Every window covers some input, so no edge is negative.
            let edges = transposed_window(window, size).padding;
            let padding =
                Padding { low: edges.low as usize, high: edges.high as usize, interior: edges.interior };
            Window { stride: 1, padding, ..window }
        };
        let wide = cx.ir.convert(dy, dtype.accumulator())?;
        let shares = pooling.divide_by_counts(cx.ir, wide)?;
        let sums = cx.ir.reduce_window(
            Reduction::Sum,
            shares,
            zip(&pooling.windows, &input).map(transposed).collect(),
        )?;
        cx.ir.convert(sums, dtype)?
    };
    pooling.layout.output(cx, dx)
}
