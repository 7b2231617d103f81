//! Which elements a sliding window covers.

use std::iter::zip;

use tensorkiln_error::Result;
use tensorkiln_limits::Budget;
use tensorkiln_tensor::{DType, Tensor};

use super::wide::{for_wide, widened};
use crate::Window;
use crate::elementwise::{Combine, converted};

/// The taps of the window at `position` that fall on an axis's `size` elements, each with that element's index.
pub(super) fn taps(window: Window, size: usize, position: usize) -> impl Iterator<Item = (usize, usize)> {
    let Window { stride, dilation, padding, .. } = window;
    let (start, spacing) = (position * stride, padding.interior.saturating_add(1));
    let first_tap_from = |place: usize| place.saturating_sub(start).div_ceil(dilation).min(window.size);
    (first_tap_from(padding.low)..first_tap_from(padding.padded(size) - padding.high)).filter_map(
        move |tap| {
            let place = start + tap * dilation - padding.low;
            if spacing == 1 {
                Some((tap, place))
            } else {
                place.is_multiple_of(spacing).then(|| (tap, place / spacing))
            }
        },
    )
}

/// The row-major numbers of a window, of one of its taps, and of the element under that tap.
#[derive(Clone, Copy, Default)]
pub(super) struct Overlap {
    pub window: usize,
    pub tap: usize,
    pub element: usize,
}

/// Visits every tap that is not on padding. Each window's taps come in row-major order.
pub(super) fn for_each_overlap(
    windows: &[Window],
    dims: &[usize],
    budget: &Budget,
    mut visit: impl FnMut(Overlap),
) -> Result<()> {
    fn descend(
        outer: Overlap,
        windows: &[Window],
        dims: &[usize],
        budget: &Budget,
        visit: &mut impl FnMut(Overlap),
    ) -> Result<()> {
        let (Some(&window), Some(&size)) = (windows.first(), dims.first()) else {
            visit(outer);
            return Ok(());
        };
        let positions = window.positions(size);
        for position in 0..positions {
            budget.poll()?;
            for (tap, index) in taps(window, size, position) {
                let inner = Overlap {
                    window: outer.window * positions + position,
                    tap: outer.tap * window.size + tap,
                    element: outer.element * size + index,
                };
                descend(inner, &windows[1..], &dims[1..], budget, visit)?;
            }
        }
        Ok(())
    }
    descend(Overlap::default(), windows, dims, budget, &mut visit)
}

pub(super) fn scatter_to_max(
    x: &Tensor,
    source: &Tensor,
    windows: &[Window],
    budget: &Budget,
) -> Result<Tensor> {
    fn typed<T: Combine>(x: &Tensor, source: &Tensor, windows: &[Window], budget: &Budget) -> Result<Tensor> {
        let mut result = Tensor::zeros(x.shape().clone())?;
        if source.is_empty() {
            return Ok(result);
        }
        // For each window, one more than the position of its largest element so far.
        let mut largest = Tensor::zeros(source.shape().with_dtype(DType::U64))?;
        let (largest, elements) = (largest.as_mut_slice::<u64>()?, x.as_slice::<T>()?);
        for_each_overlap(windows, x.dims(), budget, |Overlap { window, element, .. }| {
            if largest[window]
                .checked_sub(1)
                .is_none_or(|at| elements[at as usize].is_below(elements[element]))
            {
                largest[window] = element as u64 + 1;
            }
        })?;
        let totals = result.as_mut_slice::<T>()?;
        for (&mut at, &share) in zip(largest, source.as_slice::<T>()?).filter(|(at, _)| **at > 0) {
            totals[at as usize - 1] = totals[at as usize - 1].plus(share);
        }
        Ok(result)
    }
    let (wide, source) = (widened(x)?, widened(source)?);
    converted(&for_wide!(wide, typed(&wide, &source, windows, budget))?, x.dtype())
}
