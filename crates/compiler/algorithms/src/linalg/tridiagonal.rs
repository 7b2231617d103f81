//! Tridiagonal systems, by elimination as in LAPACK's `gtsv`, and with perturbed pivots as in its `lagts`.

use num_traits::{Float, One, Zero};

use super::{Scalar, View, ViewMut};
use crate::Pivoting;

/// A row of the matrix, from the column being eliminated on.
type Row<T> = [T; 3];

/// Replaces `b` with the solution.
pub fn solve<T: Scalar>(diagonals: View<T>, mut b: ViewMut<T>, pivoting: Pivoting) {
    let upper = eliminate(diagonals, &mut b, pivoting);
    let mut nudge = T::Real::zero();
    if pivoting == Pivoting::Perturbed {
        nudge = largest(upper.as_flattened()) * T::Real::epsilon();
    } else if upper.iter().any(|row| row[0].is_zero()) {
        return (0..b.rows).for_each(|i| b.row_mut(i).fill(T::NAN));
    }
    for (i, row) in upper.iter().enumerate().rev() {
        (i + 1..b.rows.min(i + 3)).for_each(|j| subtract(&mut b, i, row[j - i], j));
        let x = b.row_mut(i);
        let pivot =
            if pivoting == Pivoting::Perturbed { perturbed(row[0], nudge, largest(x)) } else { row[0] };
        x.iter_mut().for_each(|x| *x = x.over(pivot));
    }
}

/// Gives the rows of the upper factor, and applies the same steps to `b`.
fn eliminate<T: Scalar>(diagonals: View<T>, b: &mut ViewMut<T>, pivoting: Pivoting) -> Vec<Row<T>> {
    let n = diagonals.columns;
    let right_of = |i: usize| if i + 1 < n { diagonals.at(0, i) } else { T::zero() };
    let size = |row: Row<T>| row[0].magnitude() + row[1].magnitude() + row[2].magnitude();
    let mut upper = Vec::with_capacity(n);
    let mut current = [diagonals.at(1, 0), right_of(0), T::zero()];
    let mut current_size = size(current);
    for i in 1..n {
        let mut next = [diagonals.at(2, i), diagonals.at(1, i), right_of(i)];
        let swap = match pivoting {
            Pivoting::None => false,
            Pivoting::Partial => next[0].magnitude() > current[0].magnitude(),
            // Each candidate is measured against its own row.
            Pivoting::Perturbed => {
                let larger = next[0].magnitude() / size(next) > current[0].magnitude() / current_size;
                larger || (current[0].is_zero() && !next[0].is_zero())
            }
        };
        if swap {
            std::mem::swap(&mut current, &mut next);
            b.swap_rows(i - 1, i);
        } else if pivoting == Pivoting::Perturbed {
            current_size = size(next);
        }
        let factor = if next[0].is_zero() { T::zero() } else { next[0].over(current[0]) };
        subtract(b, i, factor, i - 1);
        upper.push(current);
        current = [next[1] - factor * current[1], next[2] - factor * current[2], T::zero()];
    }
    upper.push(current);
    upper
}

/// Rows are short here, and usually hold one element.
#[inline]
fn subtract<T: Scalar>(b: &mut ViewMut<T>, target: usize, factor: T, source: usize) {
    let [target, source] = b.two_rows(target, source);
    target.iter_mut().zip(source).for_each(|(y, x)| *y -= factor * *x);
}

fn largest<T: Scalar>(elements: &[T]) -> T::Real {
    elements.iter().fold(T::Real::zero(), |most, x| most.max(x.magnitude()))
}

/// Moves `pivot` away from zero, by ever larger steps, until dividing `dividend` by it does not overflow.
fn perturbed<T: Scalar>(mut pivot: T, nudge: T::Real, dividend: T::Real) -> T {
    let tiny = T::Real::min_positive_value();
    let mut nudge = nudge.max(tiny).copysign(pivot.real());
    while pivot.is_zero() || pivot.magnitude() < (dividend * tiny).min(T::Real::one()) {
        pivot += T::from_real(nudge);
        nudge += nudge;
    }
    pivot
}
