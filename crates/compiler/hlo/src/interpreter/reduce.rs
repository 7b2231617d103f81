//! Reductions, one axis at a time.

use std::iter::zip;

use tensorkiln_error::Result;
use tensorkiln_tensor::{Dims, Shape, Tensor};

use super::movement::broadcast;
use super::wide::{for_wide, widened};
use super::window::taps;
use crate::elementwise::{Combine, converted};
use crate::{Reduction, Window};

pub(super) fn reduce(reduction: Reduction, x: &Tensor, axes: &[usize], shape: &Shape) -> Result<Tensor> {
    let window =
        |(axis, &size)| if axes.contains(&axis) { Window { size, ..Window::UNIT } } else { Window::UNIT };
    reduce_window(reduction, x, &x.dims().iter().enumerate().map(window).collect::<Vec<_>>(), shape)
}

pub(super) fn reduce_window(
    reduction: Reduction,
    x: &Tensor,
    windows: &[Window],
    shape: &Shape,
) -> Result<Tensor> {
    let identity = reduction.identity(x.dtype())?;
    if x.is_empty() {
        return broadcast(&identity, shape, &[]);
    }
    let (identity, mut partial) = (widened(&identity)?, widened(x)?);
    for (axis, &window) in windows.iter().enumerate().filter(|(_, window)| **window != Window::UNIT) {
        let mut dims = Dims::from_slice(partial.dims());
        dims[axis] = window.positions(dims[axis]);
        let mut next = broadcast(&identity, &Shape::new(partial.dtype(), &dims)?, &[])?;
        for_wide!(partial, along_axis(reduction, &partial, axis, window, &mut next))?;
        partial = next;
    }
    converted(&partial, x.dtype())?.reshaped(shape.dims())
}

fn along_axis<T: Combine>(
    reduction: Reduction,
    x: &Tensor,
    axis: usize,
    window: Window,
    result: &mut Tensor,
) -> Result<()> {
    let (size, positions) = (x.dims()[axis], result.dims()[axis]);
    let line = Line { window, size, positions, inner: x.dims()[axis + 1..].iter().product() };
    let (x, result) = (x.as_slice()?, result.as_mut_slice()?);
    match reduction {
        Reduction::Sum => line.fold(x, result, T::plus),
        Reduction::Product => line.fold(x, result, T::times),
        Reduction::Max => line.fold(x, result, T::larger),
        Reduction::Min => line.fold(x, result, T::smaller),
    }
    Ok(())
}

/// Slides a window along the middle axis of `[outer, size, inner]`, giving `[outer, positions, inner]`.
struct Line {
    window: Window,
    size: usize,
    positions: usize,
    inner: usize,
}

impl Line {
    fn fold<T: Copy>(&self, x: &[T], result: &mut [T], combine: impl Fn(T, T) -> T) {
        let Self { window, size, positions, inner } = *self;
        for (result, x) in zip(result.chunks_mut(positions * inner), x.chunks(size * inner)) {
            for (position, totals) in result.chunks_mut(inner).enumerate() {
                let covered = taps(window, size, position);
                if let [total] = totals {
                    *total = covered.fold(*total, |total, (_, index)| combine(total, x[index]));
                    continue;
                }
                for (_, index) in covered {
                    zip(&mut *totals, &x[index * inner..])
                        .for_each(|(total, &x)| *total = combine(*total, x));
                }
            }
        }
    }
}
