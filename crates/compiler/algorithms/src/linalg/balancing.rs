//! Exact similarity transforms that make eigenvalues easier to find, after Parlett and Reinsch. They are made in the
//! order of LAPACK's `gebal`, which decides the order of the eigenvalues.

use std::ops::Range;

use tensorkiln_error::Result;

use super::{Matrix, Scalar};
use crate::Poll;

/// Moves to the ends the coordinates whose eigenvalues can be read off the diagonal. Gives the coordinate that ends in
/// each place, and the places that are left between those ends.
pub fn isolate<T: Scalar>(a: &mut Matrix<T>, poll: Poll) -> Result<(Vec<usize>, Range<usize>)> {
    let (mut order, mut open) = (Vec::from_iter(0..a.rows), 0..a.rows);
    let mut exchange = |a: &mut Matrix<T>, i, j| {
        a.view_mut().swap_rows(i, j);
        (0..a.rows).for_each(|row| a.row_mut(row).swap(i, j));
        order.swap(i, j);
    };
    for by_rows in [true, false] {
        loop {
            poll()?;
            let before = open.clone();
            for step in 0..before.len() {
                let i = if by_rows { before.end - 1 - step } else { before.start + step };
                if !open.clone().all(|j| i == j || a[if by_rows { (i, j) } else { (j, i) }].is_zero()) {
                    continue;
                }
                if let Some(end) = if by_rows { open.next_back() } else { open.next() } {
                    exchange(a, i, end);
                }
            }
            if open == before {
                break;
            }
        }
    }
    Ok((order, open))
}

/// Multiplies each of the `open` columns by a power of two, and divides its row by the same, until the two are about
/// as long. Returns those factors.
pub fn equilibrate<T: Scalar<Real = f64>>(
    a: &mut Matrix<T>,
    open: Range<usize>,
    poll: Poll,
) -> Result<Vec<f64>> {
    /// Keeps what lies outside the open block finite.
    const LARGEST_FACTOR: f64 = 1e150;
    let (mut factors, mut changed) = (vec![1.0f64; a.rows], true);
    while std::mem::take(&mut changed) {
        poll()?;
        for i in open.clone() {
            let column = open.clone().fold(0.0, |length: f64, j| length.hypot(a[(j, i)].magnitude()));
            let row = open.clone().fold(0.0, |length: f64, j| length.hypot(a[(i, j)].magnitude()));
            if column == 0.0 || row == 0.0 {
                continue;
            }
            let mut factor = 1.0;
            while column * factor < row / factor / 2.0 && factors[i] * factor < LARGEST_FACTOR {
                factor *= 2.0;
            }
            while column * factor / 2.0 >= row / factor && factors[i] * factor > 1.0 / LARGEST_FACTOR {
                factor /= 2.0;
            }
            if column * factor + row / factor < 0.95 * (column + row) {
                for j in (0..a.rows).filter(|&j| j != i) {
                    a[(j, i)] *= T::from_f64(factor);
                    a[(i, j)] *= T::from_f64(1.0 / factor);
                }
                (factors[i], changed) = (factors[i] * factor, true);
            }
        }
    }
    Ok(factors)
}
