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
    /// never win. A loop takes the filter's rows in turn, and the taps of each are one fused expression.
    fn search(&self, ir: &mut Builder) -> Result<[Value; 2]> {
        let (dtype, dims, output) = (ir.dtype(self.images), ir.dims(self.images), &self.output);
        let state = [ir.full(dtype, output, lowest_finite(dtype))?, ir.zeros(I64, output)?];
        if output.contains(&0) {
            return Ok(state);
        }
        let (down, across) = (self.windows[1], self.windows[2]);
        let padding: Vec<Padding> = self.windows.iter().map(|window| window.padding).collect();
        let inside = ir.full(Bool, &[1, dims[1], dims[2], 1], 1.0)?;
        let fixed = [ir.pad_with_zeros(self.images, padding.clone())?, ir.pad_with_zeros(inside, padding)?];
        let sequences = [self.filter, ir.iota(I64, &[down.size], 0)?];
        let rows = Recurrence { state, sequences, fixed, trips: None, is_reversed: false };
        let (found, []) = rows.run(ir, |ir, mut found, [weights, row], padded| {
            let starts = [ir.integer(I64, 0)?, ir.mul(row, down.dilation)?];
            let [images, inside] = padded.map(|x| {
                let mut band = ir.dims(x);
                band[1] = (output[1] - 1) * down.stride + 1;
                ir.dynamic_slice(x, &starts, &band)
            });
            let bands = [images?, inside?];
            for column in 0..across.size {
                let [x, inside] = bands.map(|band| {
                    let dims = [ir.dims(band)[0], output[1], output[2], ir.dims(band)[3]];
                    ir.strided_slice(
                        band,
                        &[0, 0, column * across.dilation, 0],
                        &[1, down.stride, across.stride, 1],
                        &dims,
                    )
                });
                let operands = [found[0], found[1], x?, inside?, ir.index_axis(weights, 0, column)?, row];
                found = formulas(ir, operands, |[largest, tap, x, inside, weight, row]| {
                    let wins = inside & (x + weight).gt(largest);
                    [wins.select(x + weight, largest), wins.select(row * across.size + column, tap)]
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
