//! The Schur form of a general matrix: reflect to Hessenberg form, then iterate with Francis's implicit shifts, one at a
//! time for a complex matrix and two for a real one. The shifts and the tests are those of LAPACK's `lahqr`, so that
//! eigenvalues mostly come in its order.
//!
//! The arithmetic has 64 bits. `epsilon` is that of the caller's type, and says when the iteration may end.

use std::iter::zip;
use std::ops::Range;

use tensorkiln_error::Result;
use tensorkiln_tensor::C128;

use super::balancing::isolate;
use super::householder::{Reflectors, hessenberg, make_reflector};
use super::vector::add_scaled;
use super::{Matrix, Scalar, ViewMut};
use crate::Poll;

/// `T` and `Z`, or nothing if the matrix is not finite or the iteration does not converge.
pub fn schur<T: Scalar<Real = f64>>(
    mut a: Matrix<T>,
    epsilon: f64,
    poll: Poll,
) -> Result<Option<[Matrix<T>; 2]>> {
    if !is_finite(&a) {
        return Ok(None);
    }
    let (n, divisor) = (a.rows, a.bring_into_range());
    let (order, _) = isolate(&mut a, poll)?;
    Ok(Schur::of(&a, true, epsilon, poll)?.map(|Schur { mut t, vectors }| {
        t.elements.iter_mut().for_each(|x| *x *= divisor);
        let mut z = Matrix::filled(n, n, T::zero());
        (0..n).for_each(|i| (0..n).for_each(|j| z[(order[i], j)] = vectors[(j, i)]));
        [t, z]
    }))
}

pub fn is_finite<T: Scalar>(a: &Matrix<T>) -> bool {
    a.elements.iter().all(|x| x.to_c128().is_finite())
}

/// Within a factor of two of the magnitude, and much cheaper.
pub fn size<T: Scalar>(x: T) -> f64 {
    x.to_c128().l1_norm()
}

pub struct Schur<T> {
    /// Without vectors, only the blocks on its diagonal are kept up to date.
    pub t: Matrix<T>,
    /// As rows. It is empty if they are not wanted.
    pub vectors: Matrix<T>,
}

impl<T: Scalar<Real = f64>> Schur<T> {
    /// For a finite matrix that is not empty, and whose squares do not overflow.
    pub fn of(a: &Matrix<T>, with_vectors: bool, epsilon: f64, poll: Poll) -> Result<Option<Self>> {
        let (n, mut columns) = (a.rows, Matrix::copy_of(a.view().transposed()));
        let scales = hessenberg(&mut columns, poll)?;
        let mut vectors = Matrix::identity(if with_vectors { n } else { 0 }, n);
        if with_vectors {
            let packed = Matrix::copy_of(columns.view().block(0..n - 1, 1..n));
            Reflectors { packed, scales }.apply(vectors.view_mut().block(1..n, 1..n), poll)?;
        }
        let t = Matrix::from_fn(n, n, |i, j| if i <= j + 1 { columns[(j, i)] } else { T::zero() });
        let mut form = Self { t, vectors };
        Ok(form.iterate(epsilon, poll)?.then_some(form))
    }

    /// Whether coordinates `i` and `i + 1` share a block.
    pub fn starts_pair(&self, i: usize) -> bool {
        i + 1 < self.t.rows && !self.t[(i + 1, i)].is_zero()
    }

    pub fn eigenvalue(&self, i: usize) -> C128 {
        let spread = |i: usize| size(self.t[(i, i + 1)]).sqrt() * size(self.t[(i + 1, i)]).sqrt();
        match self.t[(i, i)].to_c128() {
            centre if self.starts_pair(i) => C128::new(centre.re, spread(i)),
            centre if i > 0 && self.starts_pair(i - 1) => C128::new(centre.re, -spread(i - 1)),
            value => value,
        }
    }

    /// Works on the lowest block that is not finished, until there is none. Returns whether that happened.
    fn iterate(&mut self, epsilon: f64, poll: Poll) -> Result<bool> {
        let (mut end, mut sweeps) = (self.t.rows, 0);
        while end > 0 {
            let start = (1..end).rfind(|&i| self.splits_before(i, epsilon)).unwrap_or(0);
            if start > 0 {
                self.t[(start, start - 1)] = T::zero();
            }
            match end - start {
                1 => (end, sweeps) = (start, 0),
                2 if T::IS_REAL => {
                    self.standardize(start);
                    (end, sweeps) = (start, 0);
                }
                _ if sweeps == 30 * self.t.rows.max(10) => return Ok(false),
                _ => {
                    poll()?;
                    sweeps += 1;
                    self.sweep(start..end, self.shift(start..end, sweeps));
                }
            }
        }
        Ok(true)
    }

    /// The test of Ahues and Tisseur, which spares the small eigenvalues of a graded matrix.
    fn splits_before(&self, i: usize, epsilon: f64) -> bool {
        const TINY: f64 = f64::MIN_POSITIVE / f64::EPSILON;
        let t = &self.t;
        let (below, above, last) = (size(t[(i, i - 1)]), size(t[(i - 1, i)]), size(t[(i, i)]));
        let mut neighbours = size(t[(i - 1, i - 1)]) + last;
        if neighbours == 0.0 {
            neighbours = [i - 1, i + 1]
                .into_iter()
                .filter(|j| (1..t.rows).contains(j))
                .map(|j| size(t[(j, j - 1)]))
                .sum();
        }
        let gap = size(t[(i - 1, i - 1)] - t[(i, i)]);
        let scale = below.max(above).max(last).max(gap);
        below <= TINY
            || (below <= epsilon * neighbours
                && below * (above / scale) <= TINY.max(epsilon * last * (gap / scale)))
    }

    /// The eigenvalue of the last two coordinates that is nearer to the corner. Every tenth is made up, to break cycles.
    fn shift(&self, block: Range<usize>, sweeps: usize) -> C128 {
        let (at, last) = (|i: usize, j: usize| self.t[(i, j)].to_c128(), block.end - 1);
        if sweeps.is_multiple_of(10) {
            let (corner, bands) = match sweeps % 20 {
                0 => (last, [last, last - 1]),
                _ => (block.start, [block.start + 1, block.start + 2]),
            };
            let (count, direction) =
                if T::IS_REAL { (2, C128::new(0.75, 0.4375f64.sqrt())) } else { (1, 0.75.into()) };
            return at(corner, corner)
                + direction * bands[..count].iter().map(|&i| size(at(i, i - 1))).sum::<f64>();
        }
        let half_gap = (at(last - 1, last - 1) - at(last, last)) / 2.0;
        let scale = size(half_gap) + size(at(last - 1, last)) + size(at(last, last - 1));
        let (half_gap, product) =
            (half_gap / scale, (at(last - 1, last) / scale) * (at(last, last - 1) / scale));
        let root = (half_gap * half_gap + product).sqrt();
        let far = if (half_gap.conj() * root).re < 0.0 { half_gap - root } else { half_gap + root };
        at(last, last) - if size(far) == 0.0 { far } else { product.over(far) * scale }
    }

    /// Makes a bulge at the top of `block`, and chases it off the bottom. A real matrix is also shifted by the conjugate.
    fn sweep(&mut self, block: Range<usize>, shift: C128) {
        let at = |i: usize, j: usize| self.t[(block.start + i, block.start + j)];
        let (head, width) = (at(0, 0).to_c128() - shift, if T::IS_REAL { 3 } else { 2 });
        let mut bulge = [T::from_c128(head), at(1, 0), T::zero()];
        if T::IS_REAL {
            let scale = size(head) + size(at(1, 0));
            let below = at(1, 0) / T::from_f64(scale);
            bulge = [
                below * at(0, 1) + T::from_c128(head * (head.conj() / scale)),
                below * (at(0, 0) + at(1, 1) - T::from_f64(2.0 * shift.re)),
                below * at(2, 1),
            ];
        }
        // The last step of a complex matrix has one coordinate, and makes the band real again.
        for i in block.start..block.end - usize::from(T::IS_REAL) {
            let v = &mut bulge[..width.min(block.end - i)];
            if i > block.start {
                zip(&mut *v, i..).for_each(|(slot, row)| *slot = self.t[(row, i - 1)]);
            }
            let length = T::from_f64(v.iter().map(|&x| size(x)).sum());
            if length.is_zero() {
                continue;
            }
            v.iter_mut().for_each(|x| *x = x.over(length));
            let scale = make_reflector(v);
            if i > block.start {
                self.t[(i, i - 1)] = v[0] * length;
                (i + 1..i + v.len()).for_each(|row| self.t[(row, i - 1)] = T::zero());
            }
            v[0] = T::one();
            self.reflect(&block, i, v, scale);
        }
    }

    /// Applies from both sides a reflector of the few coordinates from `i` on.
    fn reflect(&mut self, block: &Range<usize>, i: usize, v: &[T], scale: T) {
        let n = self.t.rows;
        let kept = if self.vectors.rows > 0 { 0..n } else { block.clone() };
        reflect_rows(self.t.view_mut().block(i..i + v.len(), i..kept.end), |k| v[k], scale.conjugate());
        for row in kept.start..block.end.min(i + v.len() + 1) {
            let part = &mut self.t.row_mut(row)[i..i + v.len()];
            let weight = scale * zip(&*part, v).fold(T::zero(), |sum, (&x, &v)| sum + x * v);
            zip(part, v).for_each(|(x, v)| *x -= weight * v.conjugate());
        }
        if self.vectors.rows > 0 {
            reflect_rows(self.vectors.view_mut().block(i..i + v.len(), 0..n), |k| v[k].conjugate(), scale);
        }
    }

    /// Makes the real block at `i` triangular, or else gives it equal elements on its diagonal, as LAPACK's `lanv2`.
    fn standardize(&mut self, i: usize) {
        let places = [(i, i), (i, i + 1), (i + 1, i), (i + 1, i + 1)];
        let read = |form: &Self| places.map(|place| form.t[place].real());
        // The root of the discriminant, if that is at least `margin` times the square of the block's size.
        let root = |[a, b, c, d]: [f64; 4], margin: f64| {
            let scale = ((a - d) / 2.0).abs().max(b.abs()).max(c.abs());
            let discriminant = ((a - d) / 2.0 / scale).powi(2) + (b / scale) * (c / scale);
            (discriminant >= margin).then(|| discriminant.sqrt() * scale)
        };
        let [a, b, c, d] = read(self);
        if a != d && root([a, b, c, d], 4.0 * f64::EPSILON).is_none() {
            let length = (b + c).hypot(a - d);
            let cos = (0.5 + 0.5 * (b + c).abs() / length).sqrt();
            self.rotate(i, cos, (d - a) / (2.0 * length * cos) * (b + c).signum());
            (self.t[places[0]], self.t[places[3]]) = (T::from_f64((a + d) / 2.0), T::from_f64((a + d) / 2.0));
        }
        let [a, b, c, d] = read(self);
        if let Some(root) = root([a, b, c, d], 0.0).filter(|_| c != 0.0) {
            let far = (a - d) / 2.0 + root.copysign(a - d);
            let near = if far == 0.0 { 0.0 } else { b / far * c };
            self.rotate(i, far / far.hypot(c), c / far.hypot(c));
            zip(places, [d + far, b - c, 0.0, d - near])
                .for_each(|(place, x)| self.t[place] = T::from_f64(x));
        }
    }

    fn rotate(&mut self, i: usize, cos: f64, sin: f64) {
        let (cos, sin) = (T::from_f64(cos), T::from_f64(sin));
        let turn = |matrix: &mut Matrix<T>, first, second| {
            let (x, y) = (matrix[first], matrix[second]);
            (matrix[first], matrix[second]) = (cos * x + sin * y, cos * y - sin * x);
        };
        (i..self.t.rows).for_each(|j| turn(&mut self.t, (i, j), (i + 1, j)));
        (0..i + 2).for_each(|j| turn(&mut self.t, (j, i), (j, i + 1)));
        (0..self.vectors.rows).for_each(|j| turn(&mut self.vectors, (i, j), (i + 1, j)));
    }
}

/// `rows -= scale * v * adjoint(v) * rows`, where `v(0)` is 1.
fn reflect_rows<T: Scalar>(mut rows: ViewMut<T>, v: impl Fn(usize) -> T, scale: T) {
    let mut sum = rows.row_mut(0).to_vec();
    (1..rows.rows).for_each(|k| add_scaled(&mut sum, v(k).conjugate(), rows.row_mut(k)));
    (0..rows.rows).for_each(|k| add_scaled(rows.row_mut(k), -scale * v(k), &sum));
}
