//! Eigenvalues and eigenvectors of a general matrix: balance it, find its Schur form, and substitute backwards in that.

use std::iter::zip;

use tensorkiln_error::Result;
use tensorkiln_tensor::C128;

use super::balancing::{equilibrate, isolate};
use super::schur::{Schur, is_finite, size};
use super::vector::{divide, inner_product};
use super::{Matrix, Scalar};
use crate::Poll;

/// The elements of the eigenvalues, and of the matrices of left and right vectors that are wanted. Nothing if the matrix
/// is not finite or the iteration does not converge.
pub fn eig<T: Scalar<Real = f64>>(
    mut a: Matrix<T>,
    [left, right]: [bool; 2],
    epsilon: f64,
    poll: Poll,
) -> Result<Option<Vec<Vec<C128>>>> {
    if !is_finite(&a) {
        return Ok(None);
    }
    let (n, divisor) = (a.rows, a.bring_into_range());
    let (order, open) = isolate(&mut a, poll)?;
    let factors = equilibrate(&mut a, open, poll)?;
    let Some(form) = Schur::of(&a, left || right, epsilon, poll)? else { return Ok(None) };
    let mut results = vec![Vec::from_iter((0..n).map(|i| form.eigenvalue(i) * divisor.real()))];
    for is_left in [left.then_some(true), right.then_some(false)].into_iter().flatten() {
        let mut rows =
            if is_left { right_vectors(&adjoint(&form), poll)? } else { right_vectors(&form, poll)? };
        let mut columns = Matrix::filled(n, n, C128::ZERO);
        for j in 0..n {
            let vector = rows.row_mut(if is_left { n - 1 - j } else { j });
            zip(&mut *vector, &factors)
                .for_each(|(x, factor)| *x *= if is_left { 1.0 / factor } else { *factor });
            normalize(vector, T::IS_REAL);
            zip(&*vector, &order).for_each(|(&x, &i)| columns[(i, j)] = x);
        }
        results.push(columns.elements);
    }
    Ok(Some(results))
}

/// The Schur form of the matrix's adjoint, whose eigenvalues are the conjugates in the opposite order.
fn adjoint<T: Scalar>(form: &Schur<T>) -> Schur<T> {
    let n = form.t.rows;
    Schur {
        t: Matrix::from_fn(n, n, |i, j| form.t[(n - 1 - j, n - 1 - i)].conjugate()),
        vectors: Matrix::from_fn(n, n, |i, j| form.vectors[(n - 1 - i, j)]),
    }
}

/// As rows, of any length.
fn right_vectors<T: Scalar<Real = f64>>(form: &Schur<T>, poll: Poll) -> Result<Matrix<C128>> {
    let n = form.t.rows;
    let largest = form.t.elements.iter().fold(f64::MIN_POSITIVE, |most, &x| most.max(size(x)));
    let mut coordinates = Matrix::filled(n, n, C128::ZERO);
    for i in 0..n {
        poll()?;
        if i > 0 && form.starts_pair(i - 1) {
            (0..n).for_each(|j| coordinates[(i, j)] = coordinates[(i - 1, j)].conj());
        } else {
            substitute(form, i, largest, coordinates.row_mut(i));
        }
    }
    let (basis, mut vectors) = (Matrix::cast(form.vectors.view()), Matrix::filled(n, n, C128::ZERO));
    for rows in super::matrix::panels(n, 64) {
        poll()?;
        let coordinates = coordinates.view().block(rows.clone(), 0..n);
        vectors.view_mut().block(rows, 0..n).add_product(C128::ONE, coordinates, basis.view());
    }
    Ok(vectors)
}

/// Fills `x`, which holds zeros, with the eigenvector of `T` that belongs to the block that starts at `own`.
fn substitute<T: Scalar<Real = f64>>(form: &Schur<T>, own: usize, largest: f64, x: &mut [C128]) {
    /// A step grows `x` by at most this factor, and `x` is shrunk when it passes it, so nothing overflows.
    const GROWTH: f64 = 1e100;
    let (value, at) = (form.eigenvalue(own), |i: usize, j: usize| form.t[(i, j)].to_c128());
    // A repeated eigenvalue makes a pivot zero. Moving that by a rounding error gives nearly parallel vectors.
    let least = (f64::EPSILON * size(value)).max(largest / GROWTH).max(f64::MIN_POSITIVE);
    let pivot = |z: C128| if size(z) < least { least.into() } else { z };
    let end = own + 1 + usize::from(form.starts_pair(own));
    match &mut x[own..end] {
        [first, second] if size(at(own, own + 1)) >= size(at(own + 1, own)) => {
            (*first, *second) = (C128::ONE, C128::I * (value.im / at(own, own + 1).re));
        }
        [first, second] => (*first, *second) = ((-value.im / at(own + 1, own).re).into(), C128::I),
        alone => alone.fill(C128::ONE),
    }
    let mut solved = own;
    while solved > 0 {
        let known = |row: usize| -(solved..end).map(|j| at(row, j) * x[j]).sum::<C128>();
        let shifted = |i: usize, j: usize| if i == j { at(i, j) - value } else { at(i, j) };
        let last = solved - 1;
        if last > 0 && form.starts_pair(last - 1) {
            // Elimination in a block of two, from its largest element `(i, j)` to the opposite one `(k, l)`.
            let corners = [(last - 1, last - 1), (last - 1, last), (last, last - 1)].into_iter();
            let larger = |p: (usize, usize), q: (usize, usize)| {
                if size(shifted(q.0, q.1)) > size(shifted(p.0, p.1)) { q } else { p }
            };
            let (i, j) = corners.fold((last, last), larger);
            let (k, l, first) = (2 * last - 1 - i, 2 * last - 1 - j, pivot(shifted(i, j)));
            let (multiple, upper, lower) = (shifted(k, j).over(first), known(i), known(k));
            x[l] = (lower - multiple * upper).over(pivot(shifted(k, l) - multiple * shifted(i, l)));
            x[j] = upper.over(first) - shifted(i, l).over(first) * x[l];
            solved -= 2;
        } else {
            x[last] = known(last).over(pivot(shifted(last, last)));
            solved -= 1;
        }
        let newest = size(x[solved]).max(size(x[last]));
        if newest > GROWTH {
            divide(x, newest.into());
        }
    }
    divide(x, x.iter().fold(0.0, |most: f64, &z| most.max(size(z))).into());
}

/// To length 1, with the largest element real. That is also positive, unless its sign is to be kept.
fn normalize(x: &mut [C128], keeps_sign: bool) {
    let larger = |best: usize, i: usize| if x[i].norm() > x[best].norm() { i } else { best };
    let place = (0..x.len()).fold(0, larger);
    let sign = if keeps_sign { x[place].re.signum() } else { 1.0 };
    divide(x, x[place] * sign);
    x[place] = sign.into();
    let length = inner_product(x, x).re.sqrt();
    x.iter_mut().for_each(|z| *z /= length);
}
