//! Dense linear algebra, one matrix of a batch at a time. The methods are those of Golub and Van Loan's
//! *Matrix Computations*, arranged so that inner loops run along rows and the bulk of the work is matrix products.

mod balancing;
mod banding;
mod eigenvectors;
mod elimination;
mod householder;
mod iteration;
mod matrix;
mod scalar;
mod schur;
mod spectral;
mod tridiagonal;
mod vector;

use std::iter::zip;

use num_traits::Float;
use tensorkiln_error::Result;
use tensorkiln_tensor::{C64, C128, DType, Element, Tensor};

use crate::{MatrixOp, Poll};
use matrix::{Matrix, View, ViewMut};
use scalar::Scalar;

pub fn evaluate(op: MatrixOp, operands: &[Tensor], results: &mut [Tensor], poll: Poll) -> Result<()> {
    let (batch, _) = operands[0].dims().split_at(operands[0].rank() - 2);
    let entry_at = match operands[0].dtype() {
        DType::F32 => evaluate_entry::<f32>,
        DType::F64 => evaluate_entry::<f64>,
        DType::C64 => evaluate_entry::<C64>,
        _ => evaluate_entry::<C128>,
    };
    (0..batch.iter().product())
        .try_for_each(|index| entry_at(op, Entry { index, batch_rank: batch.len() }, operands, results, poll))
}

/// One position along the batch axes.
#[derive(Clone, Copy)]
struct Entry {
    index: usize,
    batch_rank: usize,
}

impl Entry {
    fn range(self, x: &Tensor) -> std::ops::Range<usize> {
        let size: usize = x.dims()[self.batch_rank..].iter().product();
        self.index * size..(self.index + 1) * size
    }

    fn elements<T: Element>(self, x: &Tensor) -> Result<&[T]> {
        Ok(&x.as_slice()?[self.range(x)])
    }

    fn elements_mut<T: Element>(self, x: &mut Tensor) -> Result<&mut [T]> {
        let range = self.range(x);
        Ok(&mut x.as_mut_slice()?[range])
    }

    fn write<T: Scalar, Source: Scalar>(self, x: &mut Tensor, elements: &[Source]) -> Result<()> {
        zip(self.elements_mut::<T>(x)?, elements).for_each(|(slot, element)| *slot = element.cast());
        Ok(())
    }

    fn write_nan<T: Scalar>(self, results: &mut [Tensor]) -> Result<()> {
        results.iter_mut().try_for_each(|x| self.elements_mut(x).map(|elements| elements.fill(T::NAN)))
    }

    fn matrix<T: Scalar>(self, x: &Tensor) -> Result<View<'_, T>> {
        Ok(View::new(self.elements(x)?, x.dims()[self.batch_rank], x.dims()[self.batch_rank + 1]))
    }

    fn matrix_mut<T: Scalar>(self, x: &mut Tensor) -> Result<ViewMut<'_, T>> {
        let (rows, columns) = (x.dims()[self.batch_rank], x.dims()[self.batch_rank + 1]);
        Ok(ViewMut::new(self.elements_mut(x)?, rows, columns))
    }
}

fn evaluate_entry<T: Scalar>(
    op: MatrixOp,
    at: Entry,
    operands: &[Tensor],
    results: &mut [Tensor],
    poll: Poll,
) -> Result<()> {
    let a = at.matrix::<T>(&operands[0])?;
    let (first, rest) = results.split_at_mut(1);
    let first = &mut first[0];
    let mut write_spectrum = |spectrum: spectral::Spectrum<T>, values: &mut Tensor| {
        zip(at.elements_mut::<T::Real>(values)?, spectrum.values)
            .for_each(|(slot, value)| *slot = Scalar::from_f64(value));
        zip(&mut *rest, spectrum.vectors).try_for_each(|(result, rows)| {
            at.matrix_mut(result).map(|mut x| x.assign(rows.view().transposed()))
        })
    };
    match op {
        MatrixOp::Cholesky => {
            at.matrix_mut(first)?.assign(elimination::cholesky(a, poll)?.view().transposed())
        }
        MatrixOp::TriangularSolve { lower, unit_diagonal } => {
            let mut x = at.matrix_mut(first)?;
            x.assign(at.matrix(&operands[1])?);
            elimination::solve_triangular(a, x, lower, unit_diagonal, poll)?;
        }
        MatrixOp::Lu | MatrixOp::LapackLu => {
            let mut factors = at.matrix_mut(first)?;
            factors.assign(a);
            let pivots = match op == MatrixOp::LapackLu && !T::IS_REAL {
                true => elimination::lu(factors, schur::size, poll)?,
                false => elimination::lu(factors, |x| x.magnitude().into(), poll)?,
            };
            zip(at.elements_mut::<i32>(&mut rest[0])?, &pivots).for_each(|(slot, &row)| *slot = row as i32);
            let permutation = at.elements_mut::<i32>(&mut rest[1])?;
            zip(&mut *permutation, 0..).for_each(|(slot, row)| *slot = row);
            pivots.iter().enumerate().for_each(|(step, &row)| permutation.swap(step, row));
        }
        MatrixOp::Qr => {
            let reflectors = householder::qr(Matrix::copy_of(a.transposed()), poll)?;
            at.matrix_mut(first)?.assign(reflectors.packed.view().transposed());
            at.elements_mut(&mut rest[0])?.copy_from_slice(&reflectors.scales);
        }
        MatrixOp::HouseholderProduct { columns } => {
            let (packed, scales) = (Matrix::copy_of(a.transposed()), at.elements(&operands[1])?.to_vec());
            let q = householder::Reflectors { packed, scales }.first_columns(columns, poll)?;
            at.matrix_mut(first)?.assign(q.view().transposed());
        }
        MatrixOp::HouseholderApply { adjoint } => {
            let (packed, scales) = (Matrix::copy_of(a.transposed()), at.elements(&operands[1])?.to_vec());
            let q = householder::Reflectors { packed, scales };
            let mut columns = Matrix::copy_of(at.matrix(&operands[2])?.transposed());
            if adjoint {
                q.apply_adjoint(columns.view_mut(), poll)?
            } else {
                q.apply(columns.view_mut(), poll)?
            }
            at.matrix_mut(first)?.assign(columns.view().transposed());
        }
        MatrixOp::PivotedQr => {
            let (reflectors, order) =
                householder::pivoted_qr(Matrix::copy_of(a.transposed()), at.elements(&operands[1])?, poll)?;
            at.matrix_mut(first)?.assign(reflectors.packed.view().transposed());
            at.elements_mut(&mut rest[0])?.copy_from_slice(&reflectors.scales);
            at.elements_mut(&mut rest[1])?.copy_from_slice(&order);
        }
        MatrixOp::Hessenberg => {
            let mut columns = Matrix::copy_of(a.transposed());
            at.elements_mut(&mut rest[0])?.copy_from_slice(&householder::hessenberg(&mut columns, poll)?);
            at.matrix_mut(first)?.assign(columns.view().transposed());
        }
        MatrixOp::Tridiagonal => {
            let mut packed = at.matrix_mut(first)?;
            packed.assign(a);
            at.elements_mut(&mut rest[0])?.copy_from_slice(&banding::tridiagonalize_in_place(packed, poll)?);
        }
        MatrixOp::Schur => match schur::schur::<T::Wide>(Matrix::cast(a), T::Real::epsilon().into(), poll)? {
            Some([t, z]) => {
                at.write::<T, _>(first, &t.elements)?;
                at.write::<T, _>(&mut rest[0], &z.elements)?;
            }
            None => at.write_nan::<T>(results)?,
        },
        MatrixOp::Eig { left, right } => {
            match eigenvectors::eig::<T::Wide>(
                Matrix::cast(a),
                [left, right],
                T::Real::epsilon().into(),
                poll,
            )? {
                Some(all) => {
                    zip(results, all).try_for_each(|(x, elements)| at.write::<T::Complex, _>(x, &elements))?
                }
                None => at.write_nan::<T::Complex>(results)?,
            }
        }
        MatrixOp::Eigh { vectors } => return write_spectrum(spectral::eigh(a, vectors, poll)?, first),
        MatrixOp::Svd { vectors } => return write_spectrum(spectral::svd(a, vectors, poll)?, first),
        MatrixOp::TridiagonalSolve { pivoting } => {
            let mut x = at.matrix_mut(first)?;
            x.assign(at.matrix(&operands[1])?);
            tridiagonal::solve(a, x, pivoting);
        }
    }
    Ok(())
}
