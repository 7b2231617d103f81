//! The attrs that convolution, pooling and normalisation share: where the channels are, and how a window slides.

use std::iter::zip;

use itertools::izip;
use tensorkiln_error::{Result, ensure, invalid, unsupported};
use tensorkiln_hlo::{Builder, GeneralWindow, Padding, SignedPadding, Value, Window};
use tensorkiln_tensor::{Dims, element_count};

use crate::{Attempt, Lowering};

/// The `data_format` attr. Lowerings work with the channels last, and transpose on the way in and out.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Layout {
    ChannelsLast,
    ChannelsFirst,
}

impl Layout {
    pub fn of(cx: &Lowering) -> Result<Self> {
        match cx.optional_attr("data_format")? {
            None | Some("NHWC" | "NDHWC" | "CHANNELS_LAST") => Ok(Self::ChannelsLast),
            Some("NCHW" | "NCDHW" | "CHANNELS_FIRST") => Ok(Self::ChannelsFirst),
            Some(other) => Err(unsupported!("the data format {other}")),
        }
    }

    pub fn channel_axis(self, rank: usize) -> usize {
        if self == Self::ChannelsFirst { 1 } else { rank - 1 }
    }

    pub fn enter(self, ir: &mut Builder, x: Value) -> Result<Value> {
        ir.move_axis(x, self.channel_axis(ir.rank(x)), ir.rank(x) - 1)
    }

    pub fn leave(self, ir: &mut Builder, x: Value) -> Result<Value> {
        ir.move_axis(x, ir.rank(x) - 1, self.channel_axis(ir.rank(x)))
    }

    /// An input of this rank, channels last.
    pub fn input(self, cx: &mut Lowering, name: &str, rank: usize) -> Result<Value> {
        self.enter(cx.ir, cx.input_of_rank(name, rank)?)
    }

    pub fn output(self, cx: &mut Lowering, result: Value) -> Attempt {
        let result = self.leave(cx.ir, result)?;
        cx.output(result)
    }

    /// A list with an entry for each axis, channels last.
    pub fn per_axis<T: Copy>(self, name: &str, list: &[T], rank: usize) -> Result<Vec<T>> {
        ensure!(list.len() == rank, "`{name}` must describe {rank} axes, not {}", list.len());
        let mut list = list.to_vec();
        list[self.channel_axis(rank)..].rotate_left(1);
        Ok(list)
    }

    /// As [`Self::per_axis`], for strides and the like.
    pub fn positive(self, name: &str, list: &[i64], rank: usize) -> Result<Dims> {
        let valid = list.iter().all(|&entry| entry > 0 && entry <= i32::MAX.into());
        ensure!(valid, "`{name}` must hold positive 32-bit integers, but is {list:?}");
        Ok(self.per_axis(name, list, rank)?.into_iter().map(|entry| entry as usize).collect())
    }

    /// As [`Self::positive`], for an attr that must be 1 for the batch and the channels. Rates default to 1.
    pub fn spatial_attr(self, cx: &Lowering, name: &str, rank: usize) -> Result<Dims> {
        let given = cx.optional_attr::<Vec<i64>>(name)?.unwrap_or_default();
        if given.is_empty() && matches!(name, "dilations" | "rates") {
            return Ok(Dims::from_elem(1, rank));
        }
        let list = self.positive(name, &given, rank)?;
        ensure!(
            [list[0], list[rank - 1]] == [1, 1],
            "`{name}` must be 1 for the batch and the channels: {given:?}"
        );
        Ok(list)
    }
}

/// A vector with an entry for each index of an axis of `x`, shaped to broadcast against `x`.
pub(super) fn along_axis(
    cx: &mut Lowering,
    name: &str,
    vector: Value,
    x: Value,
    axis: usize,
) -> Result<Value> {
    let (given, mut dims) = (cx.ir.shape(vector), Dims::from_slice(&cx.dims(x)[axis..]));
    let size = dims[0];
    ensure!(
        given.dims() == [size],
        "`{name}` must have shape [{size}], for {}, but is {given}",
        cx.ir.shape(x)
    );
    dims[1..].fill(1);
    cx.ir.reshape(vector, &dims)
}

/// The padding that gives a result with `size / stride` positions, rounded up. An odd element goes to the end.
pub(super) fn same_padding(window: Window, size: usize) -> Padding {
    let last_start = size.div_ceil(window.stride).saturating_sub(1) * window.stride;
    let total = if size == 0 { 0 } else { window.span().saturating_add(last_start).saturating_sub(size) };
    Padding::edges(total / 2, total - total / 2)
}

/// A window for each of `dims`, padded as the node's `padding` and `explicit_paddings` say. All are channels last.
pub(super) fn sliding_windows(
    cx: &Lowering,
    dims: &[usize],
    sizes: &[usize],
    strides: &[usize],
    dilations: &[usize],
) -> Result<Vec<Window>> {
    let rule = cx.attr::<&str>("padding")?;
    let explicit = explicit_padding(cx, rule, dims.len())?;
    let padded = |(&extent, &size, &stride, &dilation, padding)| {
        let mut window = Window { size, stride, dilation, padding };
        if rule == "SAME" {
            window.padding = same_padding(window, extent);
        }
        // TensorFlow rounds the number of positions towards zero, so a window that nearly fits gives none.
        let (span, room) = (window.span(), element_count(&[window.padding.padded(extent)])?);
        let fits = rule == "SAME" || span < room.saturating_add(2 * stride);
        ensure!(fits, "a window of {span} does not fit in an axis of {room}");
        Ok(window)
    };
    izip!(dims, sizes, strides, dilations, explicit).map(padded).collect()
}

fn explicit_padding(cx: &Lowering, rule: &str, rank: usize) -> Result<Vec<Padding>> {
    let edges = cx.optional_attr::<Vec<usize>>("explicit_paddings")?.unwrap_or_default();
    if rule != "EXPLICIT" {
        ensure!(edges.is_empty(), "`explicit_paddings` must be empty when `padding` is {rule}");
        return Ok(vec![Padding::NONE; rank]);
    }
    let (pairs, []) = edges.as_chunks::<2>() else {
        return Err(invalid!("`explicit_paddings` must hold pairs, but is {edges:?}"));
    };
    let pairs = Layout::of(cx)?.per_axis("explicit_paddings", pairs, rank)?;
    let spatial = [pairs[0], pairs[rank - 1]] == [[0, 0]; 2];
    ensure!(spatial, "`explicit_paddings` must not pad the batch or the channels, but is {edges:?}");
    Ok(pairs.into_iter().map(|[low, high]| Padding::edges(low, high)).collect())
}

pub(super) fn positions(windows: &[Window], dims: &[usize]) -> Dims {
    zip(windows, dims).map(|(window, &size)| window.positions(size)).collect()
}

/// The window that slides over a result of `window` and meets, at each of the `size` input elements, the positions
/// that covered it. The result must not be empty.
pub(super) fn transposed_window(window: Window, size: usize) -> GeneralWindow {
    let (low, last_start) = (window.padding.low as i64, (window.positions(size) - 1) * window.stride);
    let padding = SignedPadding {
        low: window.span() as i64 - 1 - low,
        high: size as i64 - 1 + low - last_start as i64,
        interior: window.stride - 1,
    };
    GeneralWindow { size: window.size, stride: 1, dilation: window.dilation, padding }
}

/// Checks the gradient that reaches a result of shape `dims`.
pub(super) fn check_result_shape(cx: &Lowering, name: &str, given: Value, dims: &[usize]) -> Result<()> {
    let given = cx.dims(given);
    ensure!(
        given[..] == *dims,
        "with the channels last, `{name}` must have shape {dims:?}, but has {given:?}"
    );
    Ok(())
}
