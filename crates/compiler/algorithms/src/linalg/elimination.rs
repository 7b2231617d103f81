//! Gaussian elimination: triangular systems, and the Cholesky and LU factors.

use num_traits::{Float, Zero};
use tensorkiln_error::Result;

use super::matrix::panels;
use super::vector::divide;
use super::{Matrix, Scalar, View, ViewMut};
use crate::Poll;

const PANEL: usize = 32;

/// Replaces `b` with the `x` of `a x = b`.
pub fn solve_triangular<T: Scalar>(
    a: View<T>,
    mut b: ViewMut<T>,
    lower: bool,
    unit_diagonal: bool,
    poll: Poll,
) -> Result<()> {
    const SMALL: usize = 16;
    const PRODUCT_ROWS: usize = 512;
    let n = a.rows;
    if n <= SMALL {
        for i in (0..n).map(|step| if lower { step } else { n - 1 - step }) {
            let solved = if lower { 0..i } else { i + 1..n };
            solved.for_each(|j| b.add_row(i, -a.at(i, j), j, 0));
            if !unit_diagonal {
                divide(b.row_mut(i), a.at(i, i));
            }
        }
        return poll();
    }
    let middle = (n / 2).next_multiple_of(SMALL);
    let (top, bottom) = b.split_rows(middle);
    let halves = [(0..middle, top), (middle..n, bottom)];
    let [(first, mut known), (second, mut open)] = match halves {
        [top, bottom] if !lower => [bottom, top],
        halves => halves,
    };
    let all = known.block(0..first.len(), 0..known.columns);
    solve_triangular(a.block(first.clone(), first.clone()), all, lower, unit_diagonal, poll)?;
    for rows in panels(second.len(), PRODUCT_ROWS) {
        let weights = a.block(second.start + rows.start..second.start + rows.end, first.clone());
        open.block(rows, 0..known.columns).add_product(-T::one(), weights, known.view());
        poll()?;
    }
    solve_triangular(a.block(second.clone(), second), open, lower, unit_diagonal, poll)
}

/// The transpose of the lower factor.
pub fn cholesky<T: Scalar>(a: View<T>, poll: Poll) -> Result<Matrix<T>> {
    let n = a.rows;
    let mut factor = Matrix::copy_of(a.transposed());
    let mut whole = factor.view_mut();
    for panel in panels(n, PANEL) {
        poll()?;
        let (start, width) = (panel.start, panel.len());
        let (done, mut rest) = whole.split_rows(start);
        let mut rows = rest.block(0..width, start..n);
        let weights = Matrix::copy_of(done.view().block(0..start, panel)).conjugated();
        rows.add_product(-T::one(), weights.view().transposed(), done.view().block(0..start, start..n));
        for i in 0..width {
            (0..i).for_each(|j| rows.add_row(i, -rows.view().at(j, i).conjugate(), j, i));
            let row = &mut rows.row_mut(i)[i..];
            let square = row[0].real();
            if square <= T::Real::zero() {
                return Ok(Matrix::filled(n, n, T::NAN).upper_triangle());
            }
            let pivot = T::from_real(square.sqrt());
            row[0] = pivot;
            divide(&mut row[1..], pivot);
        }
    }
    Ok(factor.upper_triangle())
}

/// Factors `a` in place, and returns the row that each step swapped in: the one whose element has the largest `size`.
pub fn lu<T: Scalar>(mut a: ViewMut<T>, size: impl Fn(T) -> f64, poll: Poll) -> Result<Vec<usize>> {
    let (m, n) = (a.rows, a.columns);
    let mut pivots = Vec::with_capacity(m.min(n));
    for panel in panels(m.min(n), PANEL) {
        poll()?;
        let (start, end, width) = (panel.start, panel.end, panel.len());
        let mut columns = Matrix::copy_of(a.view().block(start..m, panel.clone()).transposed());
        for step in 0..width {
            let pivot = start + eliminate(&mut columns, step, &size);
            a.swap_rows(start + step, pivot);
            pivots.push(pivot);
        }
        let lower = columns.view().transposed();
        a.block(start..m, panel).assign(lower);
        if end < n {
            let mut right = a.block(start..m, end..n);
            solve_triangular(
                lower.block(0..width, 0..width),
                right.block(0..width, 0..n - end),
                true,
                true,
                poll,
            )?;
            let (upper, mut trailing) = right.split_rows(width);
            trailing.add_product(-T::one(), lower.block(width..m - start, 0..width), upper.view());
        }
    }
    Ok(pivots)
}

/// One step on a panel whose columns are the rows of `columns`. Returns the pivot's position.
fn eliminate<T: Scalar>(columns: &mut Matrix<T>, step: usize, size: impl Fn(T) -> f64) -> usize {
    let column = columns.row(step);
    let (mut pivot, mut largest) = (step, size(column[step]));
    for (i, element) in column.iter().enumerate().skip(step + 1) {
        if size(*element) > largest {
            (pivot, largest) = (i, size(*element));
        }
    }
    (0..columns.rows).for_each(|j| columns.row_mut(j).swap(step, pivot));
    if !largest.is_zero() {
        let divisor = columns[(step, step)];
        divide(&mut columns.row_mut(step)[step + 1..], divisor);
    }
    for j in step + 1..columns.rows {
        let scale = -columns[(j, step)];
        columns.view_mut().add_row(j, scale, step, step + 1);
    }
    pivot
}
