//! Eigenvalues of Hermitian matrices, and singular values: reflect to a real band, then iterate on that.

use num_traits::{Float, One, Zero};
use tensorkiln_error::Result;

use super::banding::{bidiagonalize, tridiagonalize};
use super::householder::qr;
use super::iteration::Basis;
use super::vector::divide;
use super::{Matrix, Scalar, View};
use crate::{Poll, SingularVectors};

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

pub fn eigh<T: Scalar>(a: View<T>, with_vectors: bool, poll: Poll) -> Result<Spectrum<T>> {
    let n = a.rows;
    let undefined = || Spectrum::undefined(n, &[(n, n)][..usize::from(with_vectors)]);
    if n == 1 {
        return Ok(Spectrum {
            values: vec![a.at(0, 0).real().into()],
            vectors: vec![Matrix::identity(1, 1)],
        });
    }
    let mut columns = Matrix::copy_of(a.transposed()).upper_triangle();
    let Some(scale) = normalize(&mut columns) else { return Ok(undefined()) };
    let (mut bands, reflectors) = tridiagonalize(columns.view(), poll)?;
    let mut basis = Basis::<T::Real>::new(if with_vectors { n } else { 0 });
    if !bands.diagonalize_symmetric(&mut basis, poll)? {
        return Ok(undefined());
    }
    let order = ascending_order(&bands.main);
    let values = order.iter().map(|&i| bands.main[i] * scale).collect();
    if !with_vectors {
        return Ok(Spectrum { values, vectors: Vec::new() });
    }
    let mut vectors = basis.into_rows(&order, n, n);
    reflectors.apply(vectors.view_mut().block(0..n, 1..n), poll)?;
    Ok(Spectrum { values, vectors: vec![vectors] })
}

pub fn svd<T: Scalar>(a: View<T>, wanted: SingularVectors, poll: Poll) -> Result<Spectrum<T>> {
    if a.rows >= a.columns {
        return tall_svd(Matrix::copy_of(a.transposed()), wanted, poll);
    }
    let mut of_adjoint = tall_svd(Matrix::copy_of(a).conjugated(), wanted, poll)?;
    of_adjoint.vectors.reverse();
    Ok(of_adjoint)
}

/// For a matrix with no more columns than rows, given as its transpose.
fn tall_svd<T: Scalar>(mut columns: Matrix<T>, wanted: SingularVectors, poll: Poll) -> Result<Spectrum<T>> {
    let (m, n) = (columns.columns, columns.rows);
    let with_vectors = wanted != SingularVectors::None;
    let left_count = if wanted == SingularVectors::Full { m } else { n };
    let undefined = || Spectrum::undefined(n, &[(left_count, m), (n, n)][..2 * usize::from(with_vectors)]);
    let Some(scale) = normalize(&mut columns) else { return Ok(undefined()) };

    // QR runs on matrix products, so let it shorten long columns first.
    let mut shortening = None;
    if m >= 2 * n {
        let reflectors = qr(columns, poll)?;
        let r = Matrix::copy_of(reflectors.packed.view().block(0..n, 0..n).transposed()).upper_triangle();
        (columns, shortening) = (Matrix::copy_of(r.view().transposed()), Some(reflectors));
    }
    let (mut bands, left_reflectors, right_reflectors) = bidiagonalize(columns.view(), poll)?;
    let [mut left, mut right] = [(); 2].map(|()| Basis::<T::Real>::new(if with_vectors { n } else { 0 }));
    if !bands.diagonalize_bidiagonal(&mut left, &mut right, poll)? {
        return Ok(undefined());
    }
    let order = ascending_order(&bands.main.iter().map(|value| -value.abs()).collect::<Vec<_>>());
    let values = order.iter().map(|&i| bands.main[i].abs() * scale).collect();
    if !with_vectors {
        return Ok(Spectrum { values, vectors: Vec::new() });
    }

    let (mut u, mut v) = (left.into_rows::<T>(&order, left_count, m), right.into_rows(&order, n, n));
    for (row, _) in order.iter().enumerate().filter(|&(_, &i)| bands.main[i] < 0.0) {
        u.row_mut(row).iter_mut().for_each(|x| *x = -*x);
    }
    let size = left_reflectors.packed.columns;
    left_reflectors.apply(u.view_mut().block(0..left_count.min(size), 0..size), poll)?;
    if let Some(reflectors) = shortening {
        reflectors.apply(u.view_mut(), poll)?;
    }
    right_reflectors.apply(v.view_mut().block(0..n, 1..n), poll)?;
    Ok(Spectrum { values, vectors: vec![u, v] })
}
