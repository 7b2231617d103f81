//! Grey-scale dilation, which is a convolution with `max` for the sum and `+` for the product, and its gradients.

use tensorkiln_error::{Result, ensure};
use tensorkiln_hlo::{Builder, Padding, Reduction, Value, Window};
use tensorkiln_tensor::DType::{self, Bool, I64};
use tensorkiln_tensor::Dims;

use super::layout::{Layout, positions, sliding_windows};
use crate::formula::{formula, formulas};
use crate::ops::recurrence::Recurrence;
use crate::{Attempt, Lowering, Registry};

pub(super) fn register(ops: &mut Registry) {
    ops.add("Dilation2D", |cx| {
        let [largest, _] = Dilation::of(cx)?.search(cx.ir)?;
        cx.output(largest)
    });
    ops.add("Dilation2DBackpropInput", backprop_input);
    ops.add("Dilation2DBackpropFilter", backprop_filter);
}

/// Where TensorFlow starts a search for a maximum. For an integer type, infinity stands for its extreme.
pub(super) fn lowest_finite(dtype: DType) -> f64 {
    match dtype {
        DType::F16 => -65504.0,
        DType::BF16 => f32::from_bits(0xff7f_0000).into(),
        DType::F32 => f32::MIN.into(),
        DType::F64 => f64::MIN,
        _ => f64::NEG_INFINITY,
    }
}

struct Dilation {
    images: Value,
    filter: Value,
    /// For each axis of the images.
    windows: Vec<Window>,
    output: Dims,
}

impl Dilation {
    fn of(cx: &Lowering) -> Result<Self> {
        let ((images, dims), (filter, [rows, columns, channels])) =
            (cx.shaped::<4>("input")?, cx.shaped("filter")?);
        ensure!(channels == dims[3], "the filter has {channels} channels, but the images have {}", dims[3]);
        ensure!(rows > 0 && columns > 0, "the filter must not be empty, but is {}", cx.ir.shape(filter));
        let [strides, rates] =
            ["strides", "rates"].map(|name| Layout::ChannelsLast.spatial_attr(cx, name, 4));
        let windows = sliding_windows(cx, &dims, &[1, rows, columns, 1], &strides?, &rates?)?;
        Ok(Self { images, filter, output: positions(&windows, &dims), windows })
    }

    /// The largest sum under each window, and the row-major number of the first tap that gives it. Padding and NaN
    /// never win. A loop takes a row of the filter at a time, as one fused expression, or a tap if rows are very long.
    fn search(&self, ir: &mut Builder) -> Result<[Value; 2]> {
        const LONGEST_RUN: usize = 128;
        let (dtype, dims, output) = (ir.dtype(self.images), ir.dims(self.images), &self.output);
        let state = [ir.full(dtype, output, lowest_finite(dtype))?, ir.zeros(I64, output)?];
        if output.contains(&0) {
            return Ok(state);
        }
        let (down, across) = (self.windows[1], self.windows[2]);
        let run = Window { size: if across.size <= LONGEST_RUN { across.size } else { 1 }, ..across };
        let trips = down.size * across.size / run.size;
        let padding: Vec<Padding> = self.windows.iter().map(|window| window.padding).collect();
        let inside = ir.full(Bool, &[1, dims[1], dims[2], 1], 1.0)?;
        let fixed = [ir.pad_with_zeros(self.images, padding.clone())?, ir.pad_with_zeros(inside, padding)?];
        let sequences = [ir.reshape(self.filter, &[trips, run.size, dims[3]])?, ir.iota(I64, &[trips], 0)?];
        let runs = Recurrence { state, sequences, fixed, trips: None, is_reversed: false };
        let (found, []) = runs.run(ir, |ir, mut found, [weights, trip], padded| {
            let first = ir.mul(trip, run.size)?;
            let starts = formulas(ir, [first], |[first]| {
                [
                    first.constant(0.0),
                    first / across.size * down.dilation,
                    first % across.size * across.dilation,
                ]
            })?;
            let [images, inside] = padded.map(|x| {
                let mut part = ir.dims(x);
                (part[1], part[2]) =
                    ((output[1] - 1) * down.stride + 1, (output[2] - 1) * across.stride + run.span());
                ir.dynamic_slice(x, &starts, &part)
            });
            let (parts, strides) = ([images?, inside?], [1, down.stride, across.stride, 1]);
            for step in 0..run.size {
                let [x, inside] = parts.map(|part| {
                    let dims = [ir.dims(part)[0], output[1], output[2], ir.dims(part)[3]];
                    ir.strided_slice(part, &[0, 0, step * across.dilation, 0], &strides, &dims)
                });
                let operands = [found[0], found[1], x?, inside?, ir.index_axis(weights, 0, step)?, first];
                found = formulas(ir, operands, |[largest, tap, x, inside, weight, first]| {
                    let wins = inside & (x + weight).gt(largest);
                    [wins.select(x + weight, largest), wins.select(first + step, tap)]
                })?;
            }
            Ok((found, []))
        })?;
        Ok(found)
    }

    /// Sets the output to the gradient of `operand`, given the flat place in it that each result came from.
    fn propagate(&self, cx: &mut Lowering, operand: Value, places: Value) -> Attempt {
        let (dy, shape) = (cx.input_of_dims("out_backprop", &self.output)?, cx.ir.shape(operand).clone());
        let (zeros, places) = (cx.ir.zeros(shape.dtype(), &[shape.len()])?, cx.ir.expand_dims(places, 4)?);
        let gradient = cx.ir.scatter(zeros, places, dy, Some(Reduction::Sum))?;
        let gradient = cx.ir.reshape(gradient, shape.dims())?;
        cx.output(gradient)
    }
}

fn backprop_input(cx: &mut Lowering) -> Attempt {
    let dilation = Dilation::of(cx)?;
    let ([_, taps], dims) = (dilation.search(cx.ir)?, cx.dims(dilation.images));
    let places = formula(cx.ir, [taps], |[taps]| {
        let columns = dilation.windows[2].size;
        let [row, column] = [(1, taps / columns), (2, taps % columns)].map(|(axis, tap)| {
            let window = dilation.windows[axis];
            let start =
                taps.indices(I64, dilation.output[axis], 3 - axis) * window.stride - window.padding.low;
            (start + tap * window.dilation).max(0)
        });
        ((taps.indices(I64, dims[0], 3) * dims[1] + row) * dims[2] + column) * dims[3]
            + taps.indices(I64, dims[3], 0)
    })?;
    dilation.propagate(cx, dilation.images, places)
}

fn backprop_filter(cx: &mut Lowering) -> Attempt {
    let dilation = Dilation::of(cx)?;
    let ([_, taps], channels) = (dilation.search(cx.ir)?, dilation.output[3]);
    let places = formula(cx.ir, [taps], |[taps]| taps * channels + taps.indices(I64, channels, 0))?;
    dilation.propagate(cx, dilation.filter, places)
}
