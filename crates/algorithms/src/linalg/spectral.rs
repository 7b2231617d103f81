//! Eigenvalues of Hermitian matrices, and singular values: reflect to a real band, then iterate on that.

use std::iter::zip;

use num_traits::{Float, One, Zero};

use super::householder::{Reflectors, make_reflector, qr, reflect_away};
use super::iteration::{Bands, Basis};
use super::vector::{add_scaled, divide, inner_product};
use super::{Matrix, Scalar, View};
use crate::SingularVectors;

pub struct Spectrum<T> {
    pub values: Vec<f64>,
    /// The matrices that were asked for, each with its vectors as rows.
    pub vectors: Vec<Matrix<T>>,
}

impl<T: Scalar> Spectrum<T> {
    fn undefined(count: usize, shapes: &[(usize, usize)]) -> Self {
        let vectors = shapes.iter().map(|&(rows, columns)| Matrix::filled(rows, columns, T::NAN)).collect();
        Self { values: vec![f64::NAN; count], vectors }
    }
}

/// Divides a finite matrix by a power of two near its largest element, and returns that.
fn normalize<T: Scalar>(matrix: &mut Matrix<T>) -> Option<f64> {
    let sizes = matrix.elements.iter().map(|x| x.magnitude());
    let (largest, finite) =
        sizes.fold((T::Real::zero(), true), |(most, finite), x| (most.max(x), finite & x.is_finite()));
    let largest: f64 = if largest < T::Real::min_positive_value() { T::Real::one() } else { largest }.into();
    let scale = libm::ldexp(1.0, libm::ilogb(largest));
    divide(&mut matrix.elements, T::from_f64(scale));
    finite.then_some(scale)
}

fn ascending_order(values: &[f64]) -> Vec<usize> {
    let mut order: Vec<_> = (0..values.len()).collect();
    order.sort_by(|&i, &j| values[i].total_cmp(&values[j]));
    order
}

pub fn eigh<T: Scalar>(a: View<T>, with_vectors: bool) -> Spectrum<T> {
    let n = a.rows;
    let undefined = || Spectrum::undefined(n, &[(n, n)][..usize::from(with_vectors)]);
    if n == 1 {
        return Spectrum { values: vec![a.at(0, 0).real().into()], vectors: vec![Matrix::identity(1, 1)] };
    }
    let mut columns = Matrix::copy_of(a.transposed()).upper_triangle();
    let Some(scale) = normalize(&mut columns) else { return undefined() };
    let (mut bands, scales) = tridiagonalize(&mut columns);
    let mut basis = Basis::<T::Real>::new(if with_vectors { n } else { 0 });
    if !bands.diagonalize_symmetric(&mut basis) {
        return undefined();
    }
    let order = ascending_order(&bands.main);
    let values = order.iter().map(|&i| bands.main[i] * scale).collect();
    if !with_vectors {
        return Spectrum { values, vectors: Vec::new() };
    }
    let mut vectors = basis.into_rows(&order, n, n);
    let packed = Matrix::copy_of(columns.view().block(0..n - 1, 1..n));
    Reflectors { packed, scales }.apply(vectors.view_mut().block(0..n, 1..n));
    Spectrum { values, vectors: vec![vectors] }
}

/// Row `i` of `columns` is the matrix's column `i` from the diagonal on. Leaves the reflectors there, one place
/// further right than `Reflectors` has them, and returns their scales.
fn tridiagonalize<T: Scalar>(columns: &mut Matrix<T>) -> (Bands, Vec<T>) {
    let n = columns.rows;
    let (mut v, mut w, mut scales) = (Vec::new(), Vec::new(), Vec::new());
    for start in 1..n {
        let below = &mut columns.row_mut(start - 1)[start..];
        let scale = make_reflector(below);
        scales.push(scale);
        v.clear();
        v.extend_from_slice(below);
        v[0] = T::one();
        // Reflecting both sides of the trailing block `a` takes away `v w* + w v*`, with `w` made from `a v`.
        w.clear();
        w.resize(v.len(), T::zero());
        for i in 0..v.len() {
            let column = &columns.row(start + i)[start + i..];
            w[i] += T::from_real(column[0].real()) * v[i] + inner_product(&column[1..], &v[i + 1..]);
            add_scaled(&mut w[i + 1..], v[i], &column[1..]);
        }
        w.iter_mut().for_each(|x| *x *= scale);
        let correction = T::from_f64(-0.5) * scale * inner_product(&w, &v);
        add_scaled(&mut w, correction, &v);
        for i in 0..v.len() {
            let column = &mut columns.row_mut(start + i)[start + i..];
            add_scaled(column, -w[i].conjugate(), &v[i..]);
            add_scaled(column, -v[i].conjugate(), &w[i..]);
        }
    }
    let band = |offset: usize| (offset..n).map(|i| columns[(i - offset, i)].real().into()).collect();
    (Bands { main: band(0), side: band(1) }, scales)
}

pub fn svd<T: Scalar>(a: View<T>, wanted: SingularVectors) -> Spectrum<T> {
    if a.rows >= a.columns {
        return tall_svd(Matrix::copy_of(a.transposed()), wanted);
    }
    let mut of_adjoint = tall_svd(Matrix::copy_of(a).conjugated(), wanted);
    of_adjoint.vectors.reverse();
    of_adjoint
}

/// For a matrix with no more columns than rows, given as its transpose.
fn tall_svd<T: Scalar>(mut columns: Matrix<T>, wanted: SingularVectors) -> Spectrum<T> {
    let (m, n) = (columns.columns, columns.rows);
    let with_vectors = wanted != SingularVectors::None;
    let left_count = if wanted == SingularVectors::Full { m } else { n };
    let undefined = || Spectrum::undefined(n, &[(left_count, m), (n, n)][..2 * usize::from(with_vectors)]);
    let Some(scale) = normalize(&mut columns) else { return undefined() };

    // QR runs on matrix products, so let it shorten long columns first.
    let mut shortening = None;
    if m >= 2 * n {
        let reflectors = qr(columns);
        let r = Matrix::copy_of(reflectors.packed.view().block(0..n, 0..n).transposed()).upper_triangle();
        (columns, shortening) = (Matrix::copy_of(r.view().transposed()), Some(reflectors));
    }
    let (mut bands, left_reflectors, right_reflectors) = bidiagonalize(columns);
    let [mut left, mut right] = [(); 2].map(|()| Basis::<T::Real>::new(if with_vectors { n } else { 0 }));
    if !bands.diagonalize_bidiagonal(&mut left, &mut right) {
        return undefined();
    }
    let order = ascending_order(&bands.main.iter().map(|value| -value.abs()).collect::<Vec<_>>());
    let values = order.iter().map(|&i| bands.main[i].abs() * scale).collect();
    if !with_vectors {
        return Spectrum { values, vectors: Vec::new() };
    }

    let (mut u, mut v) = (left.into_rows::<T>(&order, left_count, m), right.into_rows(&order, n, n));
    for (row, _) in order.iter().enumerate().filter(|&(_, &i)| bands.main[i] < 0.0) {
        u.row_mut(row).iter_mut().for_each(|x| *x = -*x);
    }
    let size = left_reflectors.packed.columns;
    left_reflectors.apply(u.view_mut().block(0..left_count.min(size), 0..size));
    if let Some(reflectors) = shortening {
        reflectors.apply(u.view_mut());
    }
    right_reflectors.apply(v.view_mut().block(0..n, 1..n));
    Spectrum { values, vectors: vec![u, v] }
}

/// Gives the bands, and the reflectors of the left side and of the right side, which skip the first coordinate.
fn bidiagonalize<T: Scalar>(mut columns: Matrix<T>) -> (Bands, Reflectors<T>, Reflectors<T>) {
    let (m, n) = (columns.columns, columns.rows);
    let mut rows = Matrix::filled(n.saturating_sub(1), n.saturating_sub(1), T::zero());
    let (mut left_scales, mut right_scales, mut side) = (Vec::new(), Vec::new(), Vec::new());
    let mut image = Vec::new();
    for step in 0..n {
        left_scales.push(reflect_away(&mut columns.view_mut(), step));
        let later = step + 1..n;
        if later.is_empty() {
            break;
        }
        let v = &mut rows.row_mut(step)[step..];
        zip(&mut *v, later.clone()).for_each(|(slot, j)| *slot = columns[(j, step)].conjugate());
        let scale = make_reflector(v);
        right_scales.push(scale);
        side.push(std::mem::replace(&mut v[0], T::one()).real().into());
        image.clear();
        image.resize(m - later.start, T::zero());
        // Backwards, to start on the columns that are still in cache.
        for (j, &weight) in zip(later.clone(), &*v).rev() {
            add_scaled(&mut image, weight, &columns.row(j)[later.start..]);
        }
        for (j, &weight) in zip(later.clone(), &*v) {
            add_scaled(&mut columns.row_mut(j)[later.start..], -scale * weight.conjugate(), &image);
        }
    }
    let main = (0..n).map(|i| columns[(i, i)].real().into()).collect();
    let left = Reflectors { packed: columns, scales: left_scales };
    (Bands { main, side }, left, Reflectors { packed: rows, scales: right_scales })
}
