//! Recipes for the layers of networks.

use tensorkiln_error::Result;
use tensorkiln_tensor::{DType, Dims};

use super::arithmetic::{extend, reduction};
use super::scope::Scope;
use super::structure::padding;
use crate::{Op, Padding, Reduction, Value, Window};

fn layer_type(scope: &mut Scope) -> DType {
    if scope.one_in(3) { scope.dtype(DType::is_number) } else { DType::F32 }
}

/// What follows a product in a network: some of bias, scale, residual, clamp and activation.
fn epilogue(scope: &mut Scope, mut x: Value, channel_axis: usize) -> Result<Value> {
    let (dtype, dims) = (scope.ir.dtype(x), scope.ir.dims(x));
    for _ in 0..scope.rng.usize(..5) {
        let step = scope.rng.usize(..8);
        x = match step {
            0..4 => {
                let vector = scope.weights(dtype, &[dims[channel_axis]])?;
                let spread = scope.ir.broadcast(vector, &dims, &[channel_axis])?;
                if step < 3 { scope.ir.add(x, spread)? } else { scope.ir.mul(x, spread)? }
            }
            4 => {
                let residual = scope.like(x)?;
                scope.ir.add(residual, x)?
            }
            5 => scope.ir.max(x, 0)?,
            6 => scope.ir.clamp(x, 0, 6)?,
            _ => extend(scope, x, 2),
        };
    }
    Ok(x)
}

/// Weights whose last two axes may be stored swapped.
fn matrices(scope: &mut Scope, dtype: DType, dims: &[usize]) -> Result<Value> {
    if !scope.one_in(4) {
        return scope.weights(dtype, dims);
    }
    let mut swapped = Dims::from_slice(dims);
    swapped.swap(dims.len() - 2, dims.len() - 1);
    let stored = scope.weights(dtype, &swapped)?;
    scope.ir.transpose_matrices(stored)
}

pub(super) fn dot(scope: &mut Scope) -> Result<Vec<Value>> {
    let size = scope.size.min(20_000);
    let old = scope.existing(|shape| shape.rank() >= 2 && shape.dtype().is_number() && shape.len() <= size);
    let x = match old.filter(|_| scope.rng.bool()) {
        Some(old) => old,
        None => {
            let (dtype, rank) = (layer_type(scope), scope.choose(&[2, 2, 2, 3, 4]));
            let dims = scope.dims_of_rank(rank, 2 * size);
            if scope.rng.bool() { matrices(scope, dtype, &dims)? } else { scope.fresh(dtype, &dims)? }
        }
    };
    let (dtype, dims) = (scope.ir.dtype(x), scope.ir.dims(x));
    let last = dims.len() - 1;
    let batch = if scope.one_in(3) { &[] } else { &dims[..last - 1] };
    let columns = scope.extent(size.isqrt().clamp(20, 100));
    let y_dims = [batch, &[dims[last], columns]].concat();
    let y = if scope.one_in(4) { scope.shaped(dtype, &y_dims)? } else { matrices(scope, dtype, &y_dims)? };
    let product = scope.ir.dot(x, y)?;
    Ok(vec![epilogue(scope, product, last)?])
}

fn window(scope: &mut Scope) -> Window {
    let size = scope.choose(&[1, 1, 2, 3, 3, 3, 3, 4, 5]);
    let (stride, dilation) = (scope.choose(&[1, 1, 1, 2, 2, 3]), scope.choose(&[1, 1, 1, 1, 2]));
    let same = Padding::edges((size - 1) / 2, size / 2);
    let odd = padding(scope);
    Window { size, stride, dilation, padding: scope.choose(&[Padding::NONE, same, same, odd]) }
}

fn windows(scope: &mut Scope, count: usize) -> Vec<Window> {
    match scope.rng.usize(..6) {
        0 => vec![Window::UNIT; count],
        1 => vec![Window { size: 3, padding: Padding::edges(1, 1), ..Window::UNIT }; count],
        2 | 3 => vec![window(scope); count],
        _ => (0..count).map(|_| window(scope)).collect(),
    }
}

/// `[N, spatial.., C]`.
fn images(scope: &mut Scope) -> Result<Value> {
    let size = (4 * scope.size).clamp(600, 12_000);
    let old = scope.existing(|shape| shape.rank() >= 3 && shape.dtype().is_float() && shape.len() <= size);
    if let Some(old) = old.filter(|_| scope.one_in(3)) {
        return Ok(old);
    }
    let (batch, channels) = (scope.choose(&[1, 1, 1, 2, 3]), scope.extent(size.isqrt().min(80) / 2));
    let rank = scope.choose(&[1, 2, 2, 2, 2, 2, 3]);
    let spatial = scope.dims_of_rank(rank, size / batch / channels.max(1));
    let dtype = layer_type(scope);
    scope.fresh(dtype, &[&[batch], &spatial[..], &[channels]].concat())
}

fn convolve(scope: &mut Scope, mut x: Value, windows: Vec<Window>, features: Option<usize>) -> Result<Value> {
    let (dtype, channels) = (scope.ir.dtype(x), scope.ir.dims(x)[windows.len() + 1]);
    let (groups, features) = match (scope.rng.usize(..6), features) {
        (0 | 1, Some(features)) if features == channels => (channels.max(1), features),
        (_, Some(features)) => (1, features),
        (0 | 1, None) => (channels.max(1), channels * scope.choose(&[1, 1, 1, 2, 3])),
        (2, None) => {
            let groups = (2..5).find(|&groups| channels.is_multiple_of(groups)).unwrap_or(1);
            (groups, groups * scope.extent(9))
        }
        _ => (1, scope.extent(scope.size.isqrt().clamp(18, 40))),
    };
    if scope.one_in(5) {
        let spatial = (0..windows.len()).map(|_| padding(scope)).collect::<Vec<_>>();
        x = scope.ir.pad_with_zeros(x, [&[Padding::NONE], &spatial[..], &[Padding::NONE]].concat())?;
    }
    let taps = windows.iter().map(|window| window.size);
    let filter = matrices(scope, dtype, &taps.chain([channels / groups, features]).collect::<Dims>())?;
    scope.ir.conv(x, filter, windows, groups)
}

pub(super) fn conv(scope: &mut Scope) -> Result<Vec<Value>> {
    let mut x = images(scope)?;
    let last = scope.ir.rank(x) - 1;
    for _ in 0..scope.choose(&[1, 1, 1, 2]) {
        let windows = windows(scope, last - 1);
        let features = convolve(scope, x, windows, None)?;
        x = epilogue(scope, features, last)?;
    }
    Ok(vec![x])
}

/// Layers on `[N, C, spatial..]`, with a transpose on each side of every convolution.
pub(super) fn channels_first_network(scope: &mut Scope) -> Result<Vec<Value>> {
    let x = images(scope)?;
    let last = scope.ir.rank(x) - 1;
    let mut x = scope.ir.move_axis(x, last, 1)?;
    for _ in 0..2 {
        let (channels, input) = (scope.ir.dims(x)[1], scope.ir.move_axis(x, 1, last)?);
        let features = convolve(scope, input, vec![Window::UNIT; last - 1], Some(channels))?;
        let features = scope.ir.move_axis(features, last, 1)?;
        let y = epilogue(scope, features, 1)?;
        x = match scope.rng.usize(..5) {
            0 | 1 if scope.ir.shape(x) == scope.ir.shape(y) => scope.ir.add(x, y)?,
            2 if scope.ir.shape(x) == scope.ir.shape(y) => scope.ir.concat(&[x, y], 1)?,
            3 => {
                let windows = [vec![Window::UNIT; 2], windows(scope, last - 1)].concat();
                scope.ir.reduce_window(Reduction::Sum, y, windows)?
            }
            4 => {
                let total = scope.ir.reduce_keeping(Reduction::Max, y, &(2..=last).collect::<Dims>())?;
                scope.ir.sub(y, total)?
            }
            _ => y,
        };
    }
    Ok(vec![x])
}

pub(super) fn pool(scope: &mut Scope) -> Result<Vec<Value>> {
    let (x, windows) = if scope.rng.bool() {
        let x = images(scope)?;
        (x, [vec![Window::UNIT], windows(scope, scope.ir.rank(x) - 2), vec![Window::UNIT]].concat())
    } else {
        let x = scope.pick(|shape| (1..4).contains(&shape.rank()))?;
        (
            x,
            (0..scope.ir.rank(x))
                .map(|_| if scope.one_in(3) { Window::UNIT } else { window(scope) })
                .collect(),
        )
    };
    let reduction = reduction(scope, x);
    let pooled = scope.ir.reduce_window(reduction, x, windows.clone())?;
    if !scope.one_in(4) {
        return Ok(vec![pooled]);
    }
    let source = scope.like(pooled)?;
    Ok(vec![scope.ir.push(Op::ScatterToWindowMax { windows }, &[x, source])?])
}
