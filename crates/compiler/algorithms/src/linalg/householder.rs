//! Householder reflectors `I - scale * v * adjoint(v)`, with LAPACK's conventions. Vectors are stored as rows, so
//! every matrix here is the transpose of the one in the textbook.

use std::iter::zip;

use num_traits::{Float, Zero};
use tensorkiln_error::Result;

use super::matrix::panels;
use super::vector::{add_scaled, divide, inner_product};
use super::{Matrix, Scalar, View, ViewMut};
use crate::Poll;

const PANEL: usize = 32;

/// Finds the reflector whose adjoint maps `x` to a real multiple of the first unit vector, and returns its scale.
/// Leaves that multiple in `x[0]`, and after it the rest of `v`, which starts with 1.
pub fn make_reflector<T: Scalar>(x: &mut [T]) -> T {
    let (head, tail) = (x[0], &mut x[1..]);
    let imaginary = (head - T::from_real(head.real())).magnitude();
    let off_axis = inner_product(tail, tail).real() + imaginary * imaginary;
    if off_axis <= T::Real::min_positive_value() {
        tail.fill(T::zero());
        x[0] = T::from_real(head.real());
        return T::zero();
    }
    let norm = (head.real() * head.real() + off_axis).sqrt();
    let image = T::from_real(if head.real() >= T::Real::zero() { -norm } else { norm });
    divide(tail, head - image);
    x[0] = image;
    (image - head).over(image)
}

/// `x -= scale * v * adjoint(v) * x`, with 1 in place of `v[0]`.
fn reflect<T: Scalar>(v: &[T], scale: T, x: &mut [T]) {
    let weight = -scale * (x[0] + inner_product(&v[1..], &x[1..]));
    x[0] += weight;
    add_scaled(&mut x[1..], weight, &v[1..]);
}

/// Makes a reflector of row `step` from its diagonal on, applies its adjoint to the later rows, and returns its scale.
fn reflect_away<T: Scalar>(vectors: &mut ViewMut<T>, step: usize) -> T {
    let scale = make_reflector(&mut vectors.row_mut(step)[step..]);
    for later in step + 1..vectors.rows {
        let [v, x] = vectors.two_rows(step, later);
        reflect(&v[step..], scale.conjugate(), &mut x[step..]);
    }
    scale
}

/// The unitary product `Q` of reflectors. Row `i` of `packed` holds the vector of the `i`th after its diagonal.
pub struct Reflectors<T> {
    pub packed: Matrix<T>,
    pub scales: Vec<T>,
}

/// Factors the matrix whose columns are the rows of `packed`; the transpose of `R` is left up to the diagonal.
pub fn qr<T: Scalar>(mut packed: Matrix<T>, poll: Poll) -> Result<Reflectors<T>> {
    let (count, size) = (packed.rows, packed.columns);
    let mut scales = Vec::with_capacity(count.min(size));
    let divisor = packed.bring_into_range();
    let mut whole = packed.view_mut();
    for panel in panels(count.min(size), PANEL) {
        poll()?;
        let mut open = whole.block(panel.start..count, panel.start..size);
        let (mut vectors, later) = open.split_rows(panel.len());
        scales.extend((0..panel.len()).map(|step| reflect_away(&mut vectors, step)));
        apply_panel(vectors.view(), &scales[panel], later, true);
    }
    packed.scale_lower(0, divisor);
    Ok(Reflectors { packed, scales })
}

/// As `qr`, taking the columns for which `goes_first` is not zero, and then always the longest that is left. Also
/// gives the order in which they were taken.
pub fn pivoted_qr<T: Scalar>(
    mut packed: Matrix<T>,
    goes_first: &[i32],
    poll: Poll,
) -> Result<(Reflectors<T>, Vec<i32>)> {
    let (count, size, divisor) = (packed.rows, packed.columns, packed.bring_into_range());
    let (mut order, mut fixed, mut scales) = (Vec::from_iter(0..count as i32), 0, Vec::new());
    for column in (0..count).filter(|&column| goes_first[column] != 0) {
        packed.view_mut().swap_rows(fixed, column);
        order.swap(fixed, column);
        fixed += 1;
    }
    for step in 0..count.min(size) {
        poll()?;
        if step >= fixed {
            let squares =
                (step..count).map(|column| &packed.row(column)[step..]).map(|x| inner_product(x, x).real());
            let longer =
                |best: (usize, T::Real), next: (usize, T::Real)| if next.1 > best.1 { next } else { best };
            let (longest, _) = zip(step.., squares).fold((step, T::Real::zero()), longer);
            packed.view_mut().swap_rows(step, longest);
            order.swap(step, longest);
        }
        scales.push(reflect_away(&mut packed.view_mut(), step));
    }
    packed.scale_lower(0, divisor);
    Ok((Reflectors { packed, scales }, order))
}

/// Reflects the square matrix whose columns are the rows of `columns` from both sides, until it is zero below its
/// first lower band. The vectors take the place of those zeros, and their scales are returned.
pub fn hessenberg<T: Scalar>(columns: &mut Matrix<T>, poll: Poll) -> Result<Vec<T>> {
    let (n, divisor) = (columns.rows, columns.bring_into_range());
    let (mut scales, mut image) = (Vec::new(), vec![T::zero(); n]);
    for start in 1..n {
        poll()?;
        let scale = make_reflector(&mut columns.row_mut(start - 1)[start..]);
        scales.push(scale);
        let v = [&[T::one()], &columns.row(start - 1)[start + 1..]].concat();
        image.fill(T::zero());
        zip(start.., &v).for_each(|(j, &weight)| add_scaled(&mut image, weight, columns.row(j)));
        for (j, weight) in zip(start.., &v) {
            add_scaled(columns.row_mut(j), -scale * weight.conjugate(), &image);
            reflect(&v, scale.conjugate(), &mut columns.row_mut(j)[start..]);
        }
    }
    columns.scale_lower(1, divisor);
    Ok(scales)
}

impl<T: Scalar> Reflectors<T> {
    /// Multiplies each row of `targets`, as a column vector, by `Q`.
    pub fn apply(&self, targets: ViewMut<T>, poll: Poll) -> Result<()> {
        self.apply_from(targets, |_| 0, poll)
    }

    /// Multiplies each row of `targets`, as a column vector, by the adjoint of `Q`.
    pub fn apply_adjoint(&self, mut targets: ViewMut<T>, poll: Poll) -> Result<()> {
        let (count, size) = (targets.rows, targets.columns);
        for panel in panels(self.scales.len(), PANEL) {
            poll()?;
            let vectors = self.packed.view().block(panel.clone(), panel.start..size);
            apply_panel(
                vectors,
                &self.scales[panel.clone()],
                targets.block(0..count, panel.start..size),
                true,
            );
        }
        Ok(())
    }

    pub fn first_columns(&self, count: usize, poll: Poll) -> Result<Matrix<T>> {
        let mut columns = Matrix::identity(count, self.packed.columns);
        // Reflectors from `start` on leave the earlier unit vectors as they are.
        self.apply_from(columns.view_mut(), |start| start, poll)?;
        Ok(columns)
    }

    fn apply_from(
        &self,
        mut targets: ViewMut<T>,
        first_target: fn(usize) -> usize,
        poll: Poll,
    ) -> Result<()> {
        let (count, size) = (targets.rows, targets.columns);
        for panel in panels(self.scales.len(), PANEL).rev() {
            poll()?;
            let vectors = self.packed.view().block(panel.clone(), panel.start..size);
            let affected = targets.block(first_target(panel.start)..count, panel.start..size);
            apply_panel(vectors, &self.scales[panel], affected, false);
        }
        Ok(())
    }
}

/// Multiplies each row of `targets` by the product of a few reflectors, or by its adjoint.
fn apply_panel<T: Scalar>(packed: View<T>, scales: &[T], mut targets: ViewMut<T>, adjoint: bool) {
    const FEW_TARGETS: usize = 16;
    let width = scales.len();
    let steps = (0..width)
        .map(|i| if adjoint { (i, scales[i].conjugate()) } else { (width - 1 - i, scales[width - 1 - i]) });
    if targets.rows <= FEW_TARGETS {
        for (i, scale) in steps {
            (0..targets.rows)
                .for_each(|row| reflect(&packed.row(i)[i..], scale, &mut targets.row_mut(row)[i..]));
        }
        return;
    }
    let mut vectors = Matrix::copy_of(packed).upper_triangle();
    (0..width).for_each(|i| vectors[(i, i)] = T::one());
    let conjugates = Matrix::copy_of(vectors.view()).conjugated();
    let project = |rows: View<T>| {
        let mut products = Matrix::filled(width, rows.rows, T::zero());
        products.view_mut().add_product(T::one(), conjugates.view(), rows.transposed());
        products
    };
    // Each reflector takes a multiple of its vector away, which changes the projections onto those that follow.
    let (overlaps, mut weights) = (project(vectors.view()), project(targets.view()));
    for (i, scale) in steps {
        let earlier = if adjoint { 0..i } else { i + 1..width };
        earlier.for_each(|j| weights.view_mut().add_row(i, -overlaps[(i, j)], j, 0));
        weights.row_mut(i).iter_mut().for_each(|weight| *weight *= scale);
    }
    targets.add_product(-T::one(), weights.view().transposed(), vectors.view());
}
