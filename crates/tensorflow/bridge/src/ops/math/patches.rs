//! The elements under each position of a sliding window, as an array.

use tensorkiln_error::Result;
use tensorkiln_hlo::{Builder, Reduction, Value, Window};
use tensorkiln_tensor::{DType, Dims, element_count};

use super::layout::{Layout, positions, sliding_windows};
use crate::formula::formula;
use crate::{Attempt, Lowering, Registry};

pub(super) fn register(ops: &mut Registry) {
    ops.add("ExtractImagePatches", |cx| extract_patches(cx, cx.input_of_rank("images", 4)?));
    ops.add("ExtractVolumePatches", |cx| extract_patches(cx, cx.input_of_rank("input", 5)?));
}

/// Each window's pixels become the channels of one pixel.
fn extract_patches(cx: &mut Lowering, x: Value) -> Attempt {
    let (dims, rank) = (cx.dims(x), cx.rank(x));
    let [sizes, strides, rates] =
        ["ksizes", "strides", "rates"].map(|name| Layout::ChannelsLast.spatial_attr(cx, name, rank));
    let sizes = sizes?;
    let windows = sliding_windows(cx, &dims, &sizes, &strides?, &rates?)?;
    let patches = gather_patches(cx.ir, x, &windows)?;
    let (position, tap, channel) = (|axis| 2 * axis, |axis| 2 * axis + 1, rank - 1);
    let order: Dims =
        (0..channel).map(position).chain((0..rank).map(tap)).chain([position(channel)]).collect();
    let mut result = positions(&windows, &dims);
    result[channel] = element_count(&[&sizes, &dims[channel..]].concat())?;
    let patches = cx.ir.transpose(patches, &order)?;
    let patches = cx.ir.reshape(patches, &result)?;
    cx.output(patches)
}

/// For `[position, tap]`, the index along the padded axis.
fn tap_indices(ir: &mut Builder, window: Window, size: usize) -> Result<Value> {
    let dims = [window.positions(size), window.size];
    let (positions, taps) = (ir.iota(DType::I64, &dims, 0)?, ir.iota(DType::I64, &dims, 1)?);
    formula(ir, [positions, taps], |[position, tap]| position * window.stride + tap * window.dilation)
}

/// Turns each axis into two, `[position, tap]`. Padding holds zeros.
pub(super) fn gather_patches(ir: &mut Builder, x: Value, windows: &[Window]) -> Result<Value> {
    let dims = ir.dims(x);
    let mut patches = ir.pad_with_zeros(x, windows.iter().map(|window| window.padding).collect())?;
    for (axis, &window) in windows.iter().enumerate().rev() {
        patches = if window == Window::UNIT {
            ir.expand_dims(patches, axis + 1)?
        } else {
            let indices = tap_indices(ir, window, dims[axis])?;
            ir.take(patches, indices, axis)?
        };
    }
    Ok(patches)
}

/// The transpose of [`gather_patches`]: adds each patch to where it lies in an array of `dims`.
pub(super) fn sum_patches(
    ir: &mut Builder,
    patches: Value,
    windows: &[Window],
    dims: &[usize],
) -> Result<Value> {
    let mut sums = patches;
    // Each round turns the two leading axes into one, and moves it to the end.
    for (&window, &size) in windows.iter().zip(dims) {
        let padded = [&[window.padding.padded(size)], &ir.dims(sums)[2..]].concat();
        let summed = if window == Window::UNIT {
            ir.reshape(sums, &padded)?
        } else {
            let (zeros, indices) = (ir.zeros(ir.dtype(sums), &padded)?, tap_indices(ir, window, size)?);
            let indices = ir.expand_dims(indices, 2)?;
            let scattered = ir.scatter(zeros, indices, sums, Some(Reduction::Sum))?;
            ir.slice_axis(scattered, 0, window.padding.low..window.padding.low + size)?
        };
        sums = ir.move_axis(summed, 0, padded.len() - 1)?;
    }
    Ok(sums)
}
