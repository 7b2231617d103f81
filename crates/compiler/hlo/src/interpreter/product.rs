//! Matrix products and convolutions.

use std::iter::zip;

use tensorkiln_error::Result;
use tensorkiln_limits::Budget;
use tensorkiln_tensor::{Shape, Tensor};

use super::wide::{for_wide, widened};
use super::window::{Overlap, for_each_overlap};
use crate::Convolution;
use crate::elementwise::{Combine, converted};

/// `totals += vector · matrix`, where the matrix's rows start `stride` apart.
fn accumulate<T: Combine>(totals: &mut [T], vector: &[T], matrix: &[T], stride: usize) {
    for (&factor, row) in zip(vector, matrix.chunks(stride)) {
        zip(&mut *totals, row).for_each(|(total, &weight)| *total = total.plus(factor.times(weight)));
    }
}

pub(super) fn dot(x: &Tensor, y: &Tensor, shape: &Shape, budget: &Budget) -> Result<Tensor> {
    fn typed<T: Combine>(x: &Tensor, y: &Tensor, shape: &Shape, budget: &Budget) -> Result<Tensor> {
        let (m, k, n) = (x.dims()[x.rank() - 2], x.dims()[x.rank() - 1], y.dims()[y.rank() - 1]);
        let mut result = Tensor::zeros(shape.with_dtype(T::DTYPE))?;
        let (rows, y) =
            (zip(result.as_mut_slice::<T>()?.chunks_mut(n), x.as_slice()?.chunks(k)), y.as_slice()?);
        for (row, (totals, x)) in rows.enumerate() {
            budget.poll()?;
            accumulate(totals, x, &y[row / m * k * n..], n);
        }
        Ok(result)
    }
    if x.is_empty() {
        return Tensor::zeros(shape.clone());
    }
    let (x, y) = (widened(x)?, widened(y)?);
    converted(&for_wide!(x, typed(&x, &y, shape, budget))?, shape.dtype())
}

pub(super) fn conv(
    spec: &Convolution,
    input: &Tensor,
    filter: &Tensor,
    shape: &Shape,
    budget: &Budget,
) -> Result<Tensor> {
    fn typed<T: Combine>(
        spec: &Convolution,
        input: &Tensor,
        filter: &Tensor,
        shape: &Shape,
        budget: &Budget,
    ) -> Result<Tensor> {
        let last = input.rank() - 1;
        let (batch, spatial) = (input.dims()[0], &input.dims()[1..last]);
        let (channels, features) = (input.dims()[last], shape.dims()[last]);
        let (group_channels, group_features) = (channels / spec.groups, features / spec.groups);
        let mut result = Tensor::zeros(shape.with_dtype(T::DTYPE))?;
        let (images, filter) = (input.as_slice::<T>()?.chunks(input.len() / batch), filter.as_slice::<T>()?);
        for (output, image) in zip(result.as_mut_slice::<T>()?.chunks_mut(shape.len() / batch), images) {
            for_each_overlap(&spec.windows, spatial, budget, |Overlap { window, tap, element }| {
                let totals = output[window * features..][..features].chunks_mut(group_features);
                let (pixel, weights) =
                    (&image[element * channels..], &filter[tap * group_channels * features..]);
                for (group, (totals, pixel)) in zip(totals, pixel.chunks(group_channels)).enumerate() {
                    accumulate(totals, pixel, &weights[group * group_features..], features);
                }
            })?;
        }
        Ok(result)
    }
    if input.is_empty() || filter.is_empty() {
        return Tensor::zeros(shape.clone());
    }
    let (input, filter) = (widened(input)?, widened(filter)?);
    converted(&for_wide!(input, typed(spec, &input, &filter, shape, budget))?, shape.dtype())
}
