//! Implicitly shifted QR iteration on real tridiagonal and bidiagonal matrices. The iteration itself is cheap and
//! runs in `f64`; the cost lies in applying its rotations to the vectors.

use std::iter::zip;

use num_traits::Float;
use tensorkiln_error::Result;

use super::{Matrix, Scalar};
use crate::Poll;
use crate::simd::vectorized;

const MAX_SWEEPS_PER_VALUE: usize = 60;

/// A plane rotation, which takes `(x, y)` to `(cos x + sin y, cos y - sin x)`.
#[derive(Clone, Copy)]
struct Rotation<R> {
    cos: R,
    sin: R,
}

impl Rotation<f64> {
    /// The rotation that takes `(x, y)` to `(length, 0)`, and that length. The matrix was scaled: nothing overflows.
    ///
    /// The length has the sign of `x`. Otherwise one more sweep over a block that is nearly done could turn two vectors
    /// round, and their signs would hang on a rounding error.
    fn onto_axis(x: f64, y: f64) -> (Self, f64) {
        let square = x * x + y * y;
        let length = if square > 1e-280 { square.sqrt() } else { x.hypot(y) }.copysign(x);
        (
            if length == 0.0 {
                Self { cos: 1.0, sin: 0.0 }
            } else {
                Self { cos: x / length, sin: y / length }
            },
            length,
        )
    }
}

impl<R: Float> Rotation<R> {
    #[inline(always)]
    fn apply(self, x: R, y: R) -> (R, R) {
        (self.cos * x + self.sin * y, self.cos * y - self.sin * x)
    }

    #[inline(always)]
    fn apply_to_strips(self, x: &mut Strip<R>, y: &mut Strip<R>) {
        zip(&mut x.0, &mut y.0).for_each(|(x, y)| (*x, *y) = self.apply(*x, *y));
    }
}

const STRIP: usize = 64;

/// Wide enough that a rotation does not wait for the one before it, with which it usually shares a vector.
#[derive(Clone)]
#[repr(align(64))]
struct Strip<R>([R; STRIP]);

/// An orthonormal basis that starts as the identity. Rotations of its vectors are queued, and many are applied to
/// one narrow strip of coordinates at a time, which stays in cache.
pub struct Basis<R> {
    size: usize,
    /// Indexed by `strip * size + vector`.
    strips: Vec<Strip<R>>,
    queue: Vec<(u32, u32, Rotation<R>)>,
}

impl<R: Scalar + Float> Basis<R> {
    /// A basis of size 0 ignores rotations.
    pub fn new(size: usize) -> Self {
        let mut strips = vec![Strip([R::zero(); STRIP]); size.div_ceil(STRIP) * size];
        (0..size).for_each(|i| strips[i / STRIP * size + i].0[i % STRIP] = R::one());
        Self { size, strips, queue: Vec::new() }
    }

    fn rotate(&mut self, i: usize, j: usize, Rotation { cos, sin }: Rotation<f64>) {
        const QUEUE_LIMIT: usize = 8192;
        if self.size > 0 {
            self.queue.push((i as u32, j as u32, Rotation { cos: R::from_f64(cos), sin: R::from_f64(sin) }));
            if self.queue.len() == QUEUE_LIMIT {
                self.flush();
            }
        }
    }

    fn flush(&mut self) {
        for strip in self.strips.chunks_mut(self.size.max(1)) {
            vectorized(|| {
                for &(i, j, rotation) in &self.queue {
                    let [x, y] =
                        strip.get_disjoint_mut([i as usize, j as usize]).expect("the vectors differ");
                    rotation.apply_to_strips(x, y);
                }
            });
        }
        self.queue.clear();
    }

    /// An identity matrix whose top left corner holds the vectors as rows, in the given order.
    pub fn into_rows<T: Scalar<Real = R>>(
        mut self,
        order: &[usize],
        rows: usize,
        columns: usize,
    ) -> Matrix<T> {
        self.flush();
        let mut matrix = Matrix::identity(rows, columns);
        for (row, &vector) in order.iter().enumerate() {
            let coordinates = self.strips[vector..].iter().step_by(self.size).flat_map(|strip| &strip.0);
            zip(&mut matrix.row_mut(row)[..self.size], coordinates)
                .for_each(|(slot, &x)| *slot = T::from_real(x));
        }
        matrix
    }
}

/// The diagonal of a real matrix, and the band beside it. Its largest element is not far from 1.
pub struct Bands {
    pub main: Vec<f64>,
    pub side: Vec<f64>,
}

impl Bands {
    /// Calls `sweep` with the first and last index of the lowest block that is not diagonal yet, until there is
    /// none. Returns whether that happened.
    fn iterate(
        &mut self,
        epsilon: f64,
        poll: Poll,
        mut sweep: impl FnMut(&mut Self, usize, usize),
    ) -> Result<bool> {
        let mut last = self.side.len();
        for _ in 0..=MAX_SWEEPS_PER_VALUE * self.main.len() {
            let negligible = |i: usize| {
                let neighbours = self.main[i].abs() + self.main[i + 1].abs();
                self.side[i].abs() <= (0.5 * epsilon * neighbours).max(epsilon.powi(3))
            };
            while last > 0 && negligible(last - 1) {
                last -= 1;
            }
            if last == 0 {
                return Ok(true);
            }
            let first = (0..last).rfind(|&i| negligible(i)).map_or(0, |i| i + 1);
            if first > 0 {
                self.side[first - 1] = 0.0;
            }
            self.side[last..].iter_mut().take(1).for_each(|beyond| *beyond = 0.0);
            sweep(self, first, last);
            poll()?;
        }
        Ok(false)
    }

    /// Leaves the eigenvalues of a symmetric tridiagonal matrix on its diagonal. Returns whether it converged.
    pub fn diagonalize_symmetric<R: Scalar + Float + Into<f64>>(
        &mut self,
        basis: &mut Basis<R>,
        poll: Poll,
    ) -> Result<bool> {
        self.iterate(R::epsilon().into(), poll, |Self { main, side }, first, last| {
            let shift = wilkinson_shift(main[last - 1], side[last - 1], main[last]);
            let (mut lead, mut bulge) = (main[first] - shift, side[first]);
            for i in first..last {
                let (rotation, length) = Rotation::onto_axis(lead, bulge);
                if i > first {
                    side[i - 1] = length;
                }
                let (top_left, bottom_left) = rotation.apply(main[i], side[i]);
                let (top_right, bottom_right) = rotation.apply(side[i], main[i + 1]);
                (main[i], side[i]) = rotation.apply(top_left, top_right);
                main[i + 1] = rotation.apply(bottom_left, bottom_right).1;
                lead = side[i];
                if i + 1 < last {
                    (bulge, side[i + 1]) = rotation.apply(0.0, side[i + 1]);
                }
                basis.rotate(i, i + 1, rotation);
            }
        })
    }

    /// Leaves the singular values of an upper bidiagonal matrix, with signs, on its diagonal. Returns whether it
    /// converged.
    pub fn diagonalize_bidiagonal<R: Scalar + Float + Into<f64>>(
        &mut self,
        left: &mut Basis<R>,
        right: &mut Basis<R>,
        poll: Poll,
    ) -> Result<bool> {
        let epsilon: f64 = R::epsilon().into();
        self.iterate(epsilon, poll, |bands, first, last| {
            let tiny = |i: usize| {
                let beside = bands.side[i.max(first + 1) - 1].abs() + bands.side[i.min(last - 1)].abs();
                bands.main[i].abs() <= 0.5 * epsilon * beside
            };
            match (first..=last).rfind(|&i| tiny(i)) {
                Some(zero) if zero == last => bands.chase_from_zero(zero, (first..last).rev(), right),
                Some(zero) => bands.chase_from_zero(zero, zero + 1..=last, left),
                None => bands.golub_kahan_sweep(first, last, left, right),
            }
        })
    }

    /// Splits the matrix at a zero of the diagonal, by pushing the element beside it along `path` and off the end.
    fn chase_from_zero<R: Scalar + Float>(
        &mut self,
        zero: usize,
        path: impl Iterator<Item = usize>,
        basis: &mut Basis<R>,
    ) {
        self.main[zero] = 0.0;
        let mut rotation = Rotation { cos: 0.0, sin: -1.0 };
        for i in path {
            let side = &mut self.side[if i > zero { i - 1 } else { i }];
            let bulge;
            (*side, bulge) = rotation.apply(*side, 0.0);
            (rotation, self.main[i]) = Rotation::onto_axis(self.main[i], bulge);
            basis.rotate(i, zero, rotation);
        }
    }

    fn golub_kahan_sweep<R: Scalar + Float>(
        &mut self,
        first: usize,
        last: usize,
        left: &mut Basis<R>,
        right: &mut Basis<R>,
    ) {
        let Self { main, side } = self;
        let above = if last - 1 > first { side[last - 2] } else { 0.0 };
        let shift = wilkinson_shift(
            main[last - 1].powi(2) + above.powi(2),
            main[last - 1] * side[last - 1],
            main[last].powi(2) + side[last - 1].powi(2),
        );
        let (mut lead, mut bulge) = (main[first].powi(2) - shift, main[first] * side[first]);
        for i in first..last {
            let (rotation, length) = Rotation::onto_axis(lead, bulge);
            if i > first {
                side[i - 1] = length;
            }
            (lead, side[i]) = rotation.apply(main[i], side[i]);
            (bulge, main[i + 1]) = rotation.apply(0.0, main[i + 1]);
            right.rotate(i, i + 1, rotation);

            let (rotation, length) = Rotation::onto_axis(lead, bulge);
            main[i] = length;
            (side[i], main[i + 1]) = rotation.apply(side[i], main[i + 1]);
            lead = side[i];
            if i + 1 < last {
                (bulge, side[i + 1]) = rotation.apply(0.0, side[i + 1]);
            }
            left.rotate(i, i + 1, rotation);
        }
    }
}

/// The eigenvalue of `[[a, b], [b, c]]` that is nearer to `c`.
fn wilkinson_shift(a: f64, b: f64, c: f64) -> f64 {
    let half_gap = (a - c) / 2.0;
    if b == 0.0 { c } else { c - b * (b / (half_gap + half_gap.hypot(b).copysign(half_gap))) }
}
