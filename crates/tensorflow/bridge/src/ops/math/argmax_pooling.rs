//! Maximum pooling that says where each maximum lies, and the gradients that use those places.

use tensorkiln_error::{Result, ensure};
use tensorkiln_hlo::{Reduction, Value};
use tensorkiln_tensor::DType::{I32, I64};

use super::pooling::Pooling;
use crate::formula::{formula, formulas};
use crate::ops::array::check_range;
use crate::{Attempt, Lowering, Registry};

pub(super) fn register(ops: &mut Registry) {
    ops.add("MaxPoolWithArgmax", max_pool_with_argmax);
    ops.add("MaxPoolGradWithArgmax", |cx| {
        let (pooling, x) = Pooling::of_images(cx)?;
        let (dy, places) = (cx.input_of_dims("grad", &pooling.output)?, places_in_batch(cx, &pooling)?);
        let (zeros, places) =
            (cx.ir.zeros(cx.dtype(x), &[cx.ir.shape(x).len()])?, cx.ir.expand_dims(places, 4)?);
        let dx = cx.ir.scatter(zeros, places, dy, Some(Reduction::Sum))?;
        let dx = cx.ir.reshape(dx, &pooling.input)?;
        cx.output(dx)
    });
    ops.add("MaxPoolGradGradWithArgmax", |cx| {
        let (pooling, _) = Pooling::of_images(cx)?;
        let (grad, places) = (cx.input_of_dims("grad", &pooling.input)?, places_in_batch(cx, &pooling)?);
        let flat = cx.ir.flatten(grad)?;
        let picked = cx.ir.take(flat, places, 0)?;
        cx.output(picked)
    });
}

/// The first maximum of each window wins. As in TensorFlow, a NaN wins only if it is the window's first element.
fn max_pool_with_argmax(cx: &mut Lowering) -> Attempt {
    const TAPS: [usize; 2] = [2, 4];
    let (pooling, x) = Pooling::of_images(cx)?;
    ensure!(!cx.ir.shape(x).is_empty(), "`input` must not be empty, but is {}", cx.ir.shape(x));
    let [batch, height, width, channels] = std::array::from_fn(|axis| pooling.input[axis]);
    let (counts_batch, index_type) = (cx.attr("include_batch_in_index")?, cx.attr("Targmax")?);
    let counter = if i32::try_from(cx.ir.shape(x).len()).is_ok() { I32 } else { I64 };
    let results = formulas(cx.ir, [x], |[x]| {
        // `[position, tap]`. A tap in the padding repeats the nearest element, which changes no winner.
        let [rows, columns] = [1, 2].map(|axis| {
            let window = pooling.windows[axis];
            let starts = x.indices(I64, pooling.output[axis], 1) * window.stride - window.padding.low;
            (starts + x.indices(I64, window.size, 0)).clamp(0, pooling.input[axis] as i64 - 1).cast(counter)
        });
        let patches = x.take(rows, 1).take(columns, 3);
        let pixels = rows.reshape(&[&rows.dims()[..], &[1, 1, 1]].concat()) * width
            + columns.reshape(&[&columns.dims()[..], &[1]].concat());
        let numbers = patches.is_nan().select(f64::NEG_INFINITY, patches);
        let largest = numbers.reduce_keeping(Reduction::Max, &TAPS);
        let winner = numbers.eq(largest).select(pixels, f64::INFINITY).reduce_keeping(Reduction::Min, &TAPS);
        let (first, first_pixel) =
            (patches.slice_axis(2, 0..1).slice_axis(4, 0..1), pixels.slice_axis(1, 0..1).slice_axis(3, 0..1));
        let mut place =
            first.is_nan().select(first_pixel, winner) * channels + x.indices(counter, channels, 0);
        if counts_batch {
            place = place + x.indices(counter, batch, 5) * (height * width * channels);
        }
        [first.is_nan().select(first, largest), place.cast(index_type)]
            .map(|result| result.reshape(&pooling.output))
    })?;
    cx.set_all_outputs(results)
}

/// The input `argmax`, counted from the start of the batch.
fn places_in_batch(cx: &mut Lowering, pooling: &Pooling) -> Result<Value> {
    let (argmax, counts_batch) =
        (cx.input_of_dims("argmax", &pooling.output)?, cx.attr("include_batch_in_index")?);
    let (batch, image) = (pooling.input[0], pooling.input[1..].iter().product::<usize>());
    check_range(cx.ir, argmax, "argmax", if counts_batch { batch * image } else { image })?;
    formula(cx.ir, [argmax], |[argmax]| match counts_batch {
        true => argmax,
        false => argmax.cast(I64) + argmax.indices(I64, batch, 3) * image,
    })
}
