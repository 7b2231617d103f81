//! The inner loops.

use std::iter::zip;

use super::Scalar;
use crate::simd::vectorized;

/// `y += scale * x`.
#[inline]
pub fn add_scaled<T: Scalar>(y: &mut [T], scale: T, x: &[T]) {
    vectorized(|| zip(y, x).for_each(|(y, &x)| *y += scale * x));
}

/// The sum of `conjugate(x) * y`.
#[inline]
pub fn inner_product<T: Scalar>(x: &[T], y: &[T]) -> T {
    sum_of(x, y, |x, y| x.conjugate() * y)
}

/// The sum of `term` over the pairs of two slices of one length.
#[inline]
pub fn sum_of<T: Scalar>(x: &[T], y: &[T], term: impl Fn(T, T) -> T) -> T {
    const LANES: usize = 16;
    let ((x_blocks, x_rest), (y_blocks, y_rest)) = (x.as_chunks::<LANES>(), y.as_chunks::<LANES>());
    let rest = zip(x_rest, y_rest).fold(T::zero(), |sum, (&x, &y)| sum + term(x, y));
    if x_blocks.is_empty() {
        return rest;
    }
    let sums = vectorized(|| {
        let mut sums = [T::zero(); LANES];
        for (x, y) in zip(x_blocks, y_blocks) {
            (0..LANES).for_each(|lane| sums[lane] += term(x[lane], y[lane]));
        }
        sums
    });
    let quarter = |i: usize| (sums[i] + sums[i + 4]) + (sums[i + 8] + sums[i + 12]);
    rest + ((quarter(0) + quarter(1)) + (quarter(2) + quarter(3)))
}

/// `x /= divisor`, rounded as single divisions are, so that exact cancellations stay exact.
#[inline]
pub fn divide<T: Scalar>(x: &mut [T], divisor: T) {
    vectorized(|| x.iter_mut().for_each(|x| *x = x.over(divisor)));
}
