//! Reductions, one axis at a time.

use std::iter::zip;

use tensorkiln_error::Result;
use tensorkiln_limits::Budget;
use tensorkiln_tensor::{Dims, Shape, Tensor};

use super::movement::broadcast;
use super::wide::{for_wide, widened};
use super::window::taps;
use crate::elementwise::{Combine, converted};
use crate::{Reduction, Window};

pub(super) fn reduce(
    reduction: Reduction,
    x: &Tensor,
    axes: &[usize],
    shape: &Shape,
    budget: &Budget,
) -> Result<Tensor> {
    let window =
        |(axis, &size)| if axes.contains(&axis) { Window { size, ..Window::UNIT } } else { Window::UNIT };
    reduce_window(reduction, x, &x.dims().iter().enumerate().map(window).collect::<Vec<_>>(), shape, budget)
}

pub(super) fn reduce_window(
    reduction: Reduction,
    x: &Tensor,
    windows: &[Window],
    shape: &Shape,
    budget: &Budget,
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
        for_wide!(partial, along_axis(reduction, &partial, axis, window, &mut next, budget))?;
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
    budget: &Budget,
) -> Result<()> {
    let (size, positions) = (x.dims()[axis], result.dims()[axis]);
    let line = Line { window, size, positions, inner: x.dims()[axis + 1..].iter().product() };
    let (x, result) = (x.as_slice()?, result.as_mut_slice()?);
    match reduction {
        Reduction::Sum => line.fold(x, result, budget, T::plus),
        Reduction::Product => line.fold(x, result, budget, T::times),
        Reduction::Max => line.fold(x, result, budget, T::larger),
        Reduction::Min => line.fold(x, result, budget, T::smaller),
    }
}

/// Slides a window along the middle axis of `[outer, size, inner]`, giving `[outer, positions, inner]`.
struct Line {
    window: Window,
    size: usize,
    positions: usize,
    inner: usize,
}

impl Line {
    fn fold<T: Copy>(
        &self,
        x: &[T],
        result: &mut [T],
        budget: &Budget,
        combine: impl Fn(T, T) -> T,
    ) -> Result<()> {
        let Self { window, size, positions, inner } = *self;
        for (result, x) in zip(result.chunks_mut(positions * inner), x.chunks(size * inner)) {
            for (position, totals) in result.chunks_mut(inner).enumerate() {
                budget.poll()?;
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
        Ok(())
    }
}
