//! Convolutions and their gradients.

use std::iter::zip;

use tensorkiln_error::{Result, ensure};
use tensorkiln_hlo::{Builder, ConvDimensions, ConvLayout, GeneralWindow, SignedPadding, Value, Window};
use tensorkiln_tensor::{Dims, element_count};

use super::layout::{Layout, check_result_shape, positions, sliding_windows, transposed_window};
use crate::{Attempt, Lowering, Registry};

/// What an op's name says about its operands.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Kind {
    /// The filter is `[height, width, channels / groups, features]`.
    Plane,
    /// The filter is `[depth, height, width, channels / groups, features]`.
    Volume,
    /// The filter is `[height, width, channels, multiplier]`, and each channel is a group.
    Depthwise,
}

pub(crate) fn register(ops: &mut Registry) {
    use Kind::*;
    for (op, kind) in [("Conv2D", Plane), ("Conv3D", Volume), ("DepthwiseConv2dNative", Depthwise)] {
        ops.add(op, move |cx| {
            let result = convolve(cx, kind)?;
            cx.output(result)
        });
    }
    ops.add("Conv", conv);
    ops.add("Conv2DBackpropInput", |cx| backprop_input(cx, Plane));
    ops.add("Conv2DBackpropInputV2", |cx| backprop_input(cx, Plane));
    ops.add("Conv3DBackpropInput", |cx| backprop_input(cx, Volume));
    ops.add("Conv3DBackpropInputV2", |cx| backprop_input(cx, Volume));
    ops.add("DepthwiseConv2dNativeBackpropInput", |cx| backprop_input(cx, Depthwise));
    ops.add("Conv2DBackpropFilter", |cx| backprop_filter(cx, Plane));
    ops.add("Conv2DBackpropFilterV2", |cx| backprop_filter(cx, Plane));
    ops.add("Conv3DBackpropFilter", |cx| backprop_filter(cx, Volume));
    ops.add("Conv3DBackpropFilterV2", |cx| backprop_filter(cx, Volume));
    ops.add("DepthwiseConv2dNativeBackpropFilter", |cx| backprop_filter(cx, Depthwise));
}

impl Kind {
    fn rank(self) -> usize {
        if self == Self::Volume { 5 } else { 4 }
    }
}

/// The shapes of a convolution in the IR's form.
struct Geometry {
    input: Dims,
    filter: Dims,
    output: Dims,
    windows: Vec<Window>,
    groups: usize,
}

impl Geometry {
    /// `input` has its channels last, and at least one spatial axis.
    fn new(cx: &Lowering, depthwise: bool, input: &[usize], filter: &[usize]) -> Result<Self> {
        let (rank, last) = (input.len(), input.len() - 1);
        ensure!(filter.len() == rank, "the filter must have rank {rank}, but has shape {filter:?}");
        element_count(input).and(element_count(filter))?;
        let (channels, mut filter) = (input[last], Dims::from_slice(filter));
        if depthwise {
            ensure!(
                filter[last - 1] == channels,
                "a filter of shape {filter:?} does not fit {channels} channels"
            );
            (filter[last - 1], filter[last]) = (1, channels * filter[last]);
        }
        let (depth, features) = (filter[last - 1], filter[last]);
        let divides = depth > 0 && channels.is_multiple_of(depth);
        ensure!(divides, "the input's {channels} channels are no multiple of the filter's {depth}");
        let groups = (channels / depth).max(1);
        ensure!(features.is_multiple_of(groups), "{features} features cannot be split into {groups} groups");

        let attr = |name| Layout::of(cx)?.spatial_attr(cx, name, rank);
        let (strides, dilations) = (attr("strides")?, attr("dilations")?);
        let sizes = [&[1], &filter[..last - 1], &[1]].concat();
        let windows = sliding_windows(cx, input, &sizes, &strides, &dilations)?;
        let mut output = positions(&windows, input);
        output[last] = features;
        Ok(Self { input: input.into(), filter, output, windows: windows[1..last].to_vec(), groups })
    }

    /// Whether nothing is multiplied, so that every result and gradient is zeros.
    fn is_empty(&self) -> bool {
        [&self.input, &self.filter, &self.output].iter().any(|dims| dims.contains(&0))
    }

    fn forward(&self, ir: &mut Builder, input: Value, filter: Value) -> Result<Value> {
        if self.is_empty() {
            return ir.zeros(ir.dtype(input), &self.output);
        }
        let filter = ir.reshape(filter, &self.filter)?;
        ir.conv(input, filter, self.windows.clone(), self.groups)
    }

    /// Convolves the spread-out gradient with the filter, mirrored and with its channels and features swapped.
    fn input_gradient(&self, ir: &mut Builder, filter: Value, dy: Value) -> Result<Value> {
        if self.is_empty() {
            return ir.zeros(ir.dtype(dy), &self.input);
        }
        let (spatial, groups) = (self.windows.len(), self.groups);
        let (taps, depth, features) =
            (&self.filter[..spatial], self.filter[spatial], self.filter[spatial + 1]);
        let swapped = if groups == 1 {
            ir.transpose_matrices(filter)?
        } else {
            let grouped = ir.reshape(filter, &[taps.iter().product(), depth, groups, features / groups])?;
            ir.transpose(grouped, &[0, 3, 2, 1])?
        };
        let swapped = ir.reshape(swapped, &[taps, &[features / groups, groups * depth]].concat())?;
        let mirrored = ir.reverse(swapped, &Dims::from_iter(0..spatial))?;
        let windows: Vec<_> = zip(&self.windows, &self.input[1..])
            .map(|(&window, &size)| transposed_window(window, size))
            .collect();
        let (image, kernel) = self.layouts();
        let numbers = ConvDimensions {
            input: image.clone(),
            kernel,
            output: image,
            feature_groups: groups,
            batch_groups: 1,
        };
        ir.conv_general(dy, mirrored, &windows, &numbers)
    }

    /// Convolves the input with the gradient, summing over the batch in place of the channels.
    fn filter_gradient(&self, ir: &mut Builder, input: Value, dy: Value) -> Result<Value> {
        if self.is_empty() {
            return ir.zeros(ir.dtype(dy), &self.filter);
        }
        let window_of = |(window, &size): (&Window, &usize)| {
            let (count, low) = (window.positions(size), window.padding.low as i64);
            let covered = (count - 1) * window.stride + window.span();
            let padding = SignedPadding { low, high: covered as i64 - size as i64 - low, interior: 0 };
            GeneralWindow { size: count, stride: window.dilation, dilation: window.stride, padding }
        };
        let windows: Vec<_> = zip(&self.windows, &self.input[1..]).map(window_of).collect();
        let swapped =
            |layout: ConvLayout| ConvLayout { batch: layout.feature, feature: layout.batch, ..layout };
        let (image, kernel) = self.layouts();
        let numbers = ConvDimensions {
            input: swapped(image.clone()),
            kernel: swapped(image),
            output: swapped(kernel),
            feature_groups: 1,
            batch_groups: self.groups,
        };
        ir.conv_general(input, dy, &windows, &numbers)
    }

    /// The IR's own order of axes, for an image and for a filter.
    fn layouts(&self) -> (ConvLayout, ConvLayout) {
        let spatial = self.windows.len();
        (
            ConvLayout { batch: 0, feature: spatial + 1, spatial: (1..=spatial).collect() },
            ConvLayout { batch: spatial + 1, feature: spatial, spatial: (0..spatial).collect() },
        )
    }
}

pub(super) fn convolve(cx: &mut Lowering, kind: Kind) -> Result<Value> {
    convolve_batch(cx, cx.input_of_rank("input", kind.rank())?, cx.input("filter")?, kind == Kind::Depthwise)
}

/// Slides `filter` as the node's attrs say.
pub(super) fn convolve_batch(
    cx: &mut Lowering,
    input: Value,
    filter: Value,
    depthwise: bool,
) -> Result<Value> {
    let layout = Layout::of(cx)?;
    let input = layout.enter(cx.ir, input)?;
    let geometry = Geometry::new(cx, depthwise, &cx.dims(input), &cx.dims(filter))?;
    let has_work = !geometry.input.contains(&0) && !geometry.output.contains(&0);
    ensure!(
        !has_work || !geometry.is_empty(),
        "the filter must not be empty, but is {}",
        cx.ir.shape(filter)
    );
    let groups = cx.optional_attr("groups")?.unwrap_or(geometry.groups);
    ensure!(groups == geometry.groups, "`groups` is {groups}, but the shapes imply {}", geometry.groups);
    let result = geometry.forward(cx.ir, input, filter)?;
    layout.leave(cx.ir, result)
}

/// Any number of batch and spatial axes.
fn conv(cx: &mut Lowering) -> Attempt {
    let (input, batch_dims) = (cx.input("input")?, cx.attr::<usize>("batch_dims")?);
    let dims = cx.dims(input);
    ensure!(
        batch_dims + 2 <= dims.len(),
        "shape {dims:?} has no spatial axis beside {batch_dims} batch axes"
    );
    let (batch, image) = dims.split_at(batch_dims);
    let input = cx.ir.reshape(input, &[&[batch.iter().product()], image].concat())?;
    let result = convolve_batch(cx, input, cx.input("filter")?, false)?;
    let result = cx.ir.reshape(result, &[batch, &cx.dims(result)[1..]].concat())?;
    cx.output(result)
}

/// The shape of the operand whose gradient is wanted. Some ops take the operand, and others its sizes.
fn operand_dims(cx: &mut Lowering, name: &str) -> Attempt<Dims> {
    if cx.has_input(name) {
        Ok(cx.dims(cx.input(name)?))
    } else {
        cx.constant_sizes(&format!("{name}_sizes"))
    }
}

fn backprop_input(cx: &mut Lowering, kind: Kind) -> Attempt {
    let layout = Layout::of(cx)?;
    let (filter, dy) =
        (cx.input_of_rank("filter", kind.rank())?, layout.input(cx, "out_backprop", kind.rank())?);
    let input = match operand_dims(cx, "input")?[..] {
        [height, width] if kind == Kind::Plane => vec![cx.dims(dy)[0], height, width, cx.dims(filter)[2]],
        ref sizes => layout.per_axis("input_sizes", sizes, kind.rank())?,
    };
    let geometry = Geometry::new(cx, kind == Kind::Depthwise, &input, &cx.dims(filter))?;
    check_result_shape(cx, "out_backprop", dy, &geometry.output)?;
    let filter = cx.ir.reshape(filter, &geometry.filter)?;
    let gradient = geometry.input_gradient(cx.ir, filter, dy)?;
    layout.output(cx, gradient)
}

fn backprop_filter(cx: &mut Lowering, kind: Kind) -> Attempt {
    let (layout, filter) = (Layout::of(cx)?, operand_dims(cx, "filter")?);
    let (input, dy) =
        (layout.input(cx, "input", kind.rank())?, layout.input(cx, "out_backprop", kind.rank())?);
    let geometry = Geometry::new(cx, kind == Kind::Depthwise, &cx.dims(input), &filter)?;
    check_result_shape(cx, "out_backprop", dy, &geometry.output)?;
    let gradient = geometry.filter_gradient(cx.ir, input, dy)?;
    let gradient = cx.ir.reshape(gradient, &filter)?;
    cx.output(gradient)
}
