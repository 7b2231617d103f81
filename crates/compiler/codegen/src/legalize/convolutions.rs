//! Convolutions that are quicker as other products.

use itertools::Itertools;
use tensorkiln_error::Result;
use tensorkiln_hlo::{Builder, Convolution, Op, Padding, Value, Window};
use tensorkiln_tensor::{DType, Dims, Shape, unravel};

use super::reductions::take_padding;
use super::{Legalizer, Node};
use crate::target::conv_traits;

const MAX_PHASES: usize = 4;

/// Where each input channel has a few filters of its own, repeating it makes a plain depthwise convolution.
pub(super) fn repeat_for_depth_multiplier(ir: &mut Legalizer, node: &Node) -> Result<Option<Value>> {
    let (Op::Conv(conv), &[input, filter]) = (node.op, node.operands) else { return Ok(None) };
    let &[.., 1, features] = ir.shape(filter).dims() else { return Ok(None) };
    let (mut dims, multiplier) = (ir.dims(input), features / conv.groups);
    if conv.groups == 1 || !(2..8).contains(&multiplier) {
        return Ok(None);
    }
    let repeated =
        ir.broadcast(input, &[&dims[..], &[multiplier]].concat(), &Dims::from_iter(0..dims.len()))?;
    dims[node.shape.rank() - 1] = features;
    let (input, conv) = (ir.reshape(repeated, &dims)?, Convolution { groups: features, ..conv.clone() });
    ir.emit(Op::Conv(conv), &[input, filter], node.shape).map(Some)
}

/// Gives a padded copy of its input to a kernel that does not pad by itself.
pub(super) fn pad_convolutions(ir: &mut Legalizer, node: &Node) -> Result<Option<Value>> {
    let (Op::Conv(conv), true) = (node.op, ir.has_product_step(node)) else { return Ok(None) };
    if conv_traits(ir.target, ir, conv, node.operands).pads {
        return Ok(None);
    }
    let (padded, Convolution { windows, groups }) = without_padding(ir, conv, node.operands[0])?;
    ir.conv(padded, node.operands[1], windows, groups).map(Some)
}

/// The padded input, and the convolution that is left to do on it.
pub(super) fn without_padding(
    ir: &mut Builder,
    conv: &Convolution,
    input: Value,
) -> Result<(Value, Convolution)> {
    let mut conv = conv.clone();
    Ok((ir.pad_with_zeros(input, take_spatial_padding(&mut conv))?, conv))
}

/// For every axis of the input.
pub(super) fn take_spatial_padding(conv: &mut Convolution) -> Vec<Padding> {
    [vec![Padding::NONE], take_padding(&mut conv.windows), vec![Padding::NONE]].concat()
}

/// Only `f32` has a depthwise kernel, and a product for each channel would fill one lane of each vector. In another
/// type, or with too few channels for that kernel, the convolution is a loop that adds up the shifted input times each tap.
pub(super) fn depthwise_as_sum(ir: &mut Legalizer, node: &Node) -> Result<Option<Value>> {
    const MAX_TAPS: usize = 128;
    let (Op::Conv(conv), &[input, filter], result) = (node.op, node.operands, node.shape) else {
        return Ok(None);
    };
    let (sizes, channels) =
        (conv.windows.iter().map(|it| it.size).collect_vec(), result.dims()[result.rank() - 1]);
    let taps: usize = sizes.iter().product();
    let is_depthwise = conv.groups == channels && ir.shape(filter).len() == taps * channels;
    let has_kernel = result.dtype() == DType::F32 && channels >= ir.target.tuning().lanes;
    if has_kernel || !is_depthwise || taps > MAX_TAPS {
        return Ok(None);
    }
    let ((padded, conv), by_tap) =
        (without_padding(ir, conv, input)?, ir.reshape(filter, &[taps, channels])?);
    let strides = itertools::chain!([1], conv.windows.iter().map(|window| window.stride), [1]).collect_vec();
    let mut sum = ir.zeros(result.dtype(), result.dims())?;
    for tap in 0..taps {
        let shifts =
            unravel(tap, &sizes).into_iter().zip(&conv.windows).map(|(at, window)| at * window.dilation);
        let pixels = ir.strided_slice(
            padded,
            &itertools::chain!([0], shifts, [0]).collect_vec(),
            &strides,
            result.dims(),
        )?;
        let weights = ir.slice_axis(by_tap, 0, tap..tap + 1)?;
        let term = ir.mul(pixels, weights)?;
        sum = ir.add(sum, term)?;
    }
    Ok(Some(sum))
}

/// Whether the features would leave most of a vector idle, as in the last layer of a network that makes images.
fn has_few_features(ir: &Builder, conv: &Convolution, input: Value, result: &Shape) -> bool {
    let (input, last) = (ir.shape(input), result.rank() - 1);
    let (channels, features) = (input.dims()[last], result.dims()[last]);
    let taps: usize = conv.windows.iter().map(|window| window.size).product();
    let is_plain = |window: &Window| window.stride == 1 && window.padding.interior == 0;
    (result.dtype(), conv.groups) == (DType::F32, 1)
        && conv.windows.iter().all(is_plain)
        && features <= (channels / 8).min(4)
        && (4..=(4 * channels / features).min(49)).contains(&taps)
        // Every input pixel is multiplied, so most should be needed.
        && result.len() / features >= (input.len() / channels / 2).max(64)
}

/// Multiplies each pixel by all the taps at once, which fills the vectors, and adds up the shifted results.
pub(super) fn convolve_by_tap(ir: &mut Legalizer, node: &Node) -> Result<Option<Value>> {
    let (Op::Conv(conv), &[input, filter], result) = (node.op, node.operands, node.shape) else {
        return Ok(None);
    };
    if !has_few_features(ir, conv, input, result) {
        return Ok(None);
    }
    let (mut dims, last) = (ir.dims(input), result.rank() - 1);
    let sizes = conv.windows.iter().map(|window| window.size).collect_vec();
    let (channels, features, taps) = (dims[last], result.dims()[last], sizes.iter().product::<usize>());
    let by_tap = ir.reshape(filter, &[taps, channels, features])?;
    let by_channel = ir.transpose(by_tap, &[1, 0, 2])?;
    let pointwise =
        ir.reshape(by_channel, &[&vec![1; last - 1][..], &[channels, taps * features]].concat())?;
    dims[last] = taps * features;
    let op = Op::Conv(Convolution { windows: vec![Window::UNIT; last - 1], groups: 1 });
    let products = ir.emit(op, &[input, pointwise], &Shape::new(result.dtype(), &dims)?)?;
    let padding = conv.windows.iter().map(|window| window.padding);
    let padded =
        ir.pad_with_zeros(products, itertools::chain!([Padding::NONE], padding, [Padding::NONE]).collect())?;
    let mut sum = ir.slice(padded, &vec![0; last + 1], result.dims())?;
    for tap in 1..taps {
        let shifts =
            unravel(tap, &sizes).into_iter().zip(&conv.windows).map(|(at, window)| at * window.dilation);
        let starts = itertools::chain!([0], shifts, [tap * features]).collect_vec();
        let term = ir.slice(padded, &starts, result.dims())?;
        sum = ir.add(sum, term)?;
    }
    Ok(Some(sum))
}

/// Whether each position of the window meets only every so many of its taps: a transposed convolution.
fn has_phases(window: &Window) -> bool {
    (1..MAX_PHASES).contains(&window.padding.interior) && (window.stride, window.dilation) == (1, 1)
}

/// Convolves each phase of one spatial axis with the taps that meet elements there, and interleaves the results.
/// That skips the products with interior padding, which are most of them.
pub(super) fn convolve_by_phase(ir: &mut Legalizer, node: &Node) -> Result<Option<Value>> {
    let (Op::Conv(conv), &[input, filter], result) = (node.op, node.operands, node.shape) else {
        return Ok(None);
    };
    let Some(axis) = conv.windows.iter().position(has_phases) else { return Ok(None) };
    let Window { size, padding, .. } = conv.windows[axis];
    let (period, len) = (padding.interior + 1, ir.dims(input)[axis + 1] as isize);
    let mut dims = Dims::from_slice(result.dims());
    dims[axis + 1] = dims[axis + 1].div_ceil(period);
    let mut phases = Vec::new();
    for phase in 0..period {
        let first_tap = (padding.low + period - phase) % period;
        let taps = size.saturating_sub(first_tap).div_ceil(period);
        let start = ((phase + first_tap) as isize - padding.low as isize) / period as isize;
        let end = start + (dims[axis + 1] + taps) as isize - 1;
        if taps == 0 || start >= len || end <= 0 {
            phases.push(ir.zeros(result.dtype(), &dims)?);
            continue;
        }
        let part = ir.slice_axis(input, axis + 1, start.max(0) as usize..end.min(len) as usize)?;
        let (mut starts, mut strides) = (Dims::from_elem(0, dims.len()), Dims::from_elem(1, dims.len()));
        let mut sizes = ir.dims(filter);
        (starts[axis], strides[axis], sizes[axis]) = (first_tap, period, taps);
        let filter = ir.strided_slice(filter, &starts, &strides, &sizes)?;
        let (mut conv, padding) =
            (conv.clone(), Padding::edges((-start).max(0) as usize, (end - len).max(0) as usize));
        conv.windows[axis] = Window { size: taps, padding, ..Window::UNIT };
        phases.push(ir.emit(Op::Conv(conv), &[part, filter], &Shape::new(result.dtype(), &dims)?)?);
    }
    let interleaved = ir.stack(&phases, axis + 2)?;
    dims[axis + 1] *= period;
    let merged = ir.reshape(interleaved, &dims)?;
    ir.slice_axis(merged, axis + 1, 0..result.dims()[axis + 1]).map(Some)
}
