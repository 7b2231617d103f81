//! The part of an epilogue that is applied while sums are still in registers.

use std::array;

use fearless_simd::{Simd, prelude::*};

use crate::gemm::TALLEST;
use crate::{MAX_LANES, load, prefetch, prefetch_for_writing, store};

/// `clamp((sum + bias + centre) * scale + shift + residual)`, where any part may be absent.
#[derive(Clone, Copy, Debug, Default)]
pub struct Finish {
    /// One value for each column, as are `centre`, `scale` and `shift`.
    pub bias: Option<*const f32>,
    /// A batch norm's negated mean, after a bias. It is added by itself, since it may cancel all before it.
    pub centre: Option<*const f32>,
    pub scale: Option<*const f32>,
    pub shift: Option<*const f32>,
    /// The distance in bytes from an element of the output to the one that is added to it.
    pub residual: Option<isize>,
    /// Neither bound is NaN; a NaN sum stays NaN.
    pub clamp: Option<(f32, f32)>,
}

impl Finish {
    /// The same for a matrix that starts at `column` of this one.
    #[must_use]
    pub fn from_column(self, column: usize) -> Self {
        let skip = |values: Option<*const f32>| values.map(|values| values.wrapping_add(column));
        let [bias, centre, scale, shift] = [self.bias, self.centre, self.scale, self.shift].map(skip);
        Self { bias, centre, scale, shift, ..self }
    }

    /// Prepares for storing to the cache lines at these addresses, which may be any.
    #[inline(always)]
    pub(crate) fn prefetch<T, const R: usize>(&self, outputs: [*mut T; R]) {
        outputs.into_iter().for_each(prefetch_for_writing);
        if let Some(distance) = self.residual {
            outputs.into_iter().for_each(|output| prefetch(output.wrapping_byte_offset(distance)));
        }
    }

    /// Finishes `V` vectors of columns, from `column` on, and stores them in each of `R` rows.
    ///
    /// # Safety
    /// The rows and the parts of the epilogue have those columns.
    #[inline(always)]
    #[allow(clippy::needless_range_loop, reason = "constant indices keep the sums in registers")]
    pub(crate) unsafe fn store<S: Simd, const R: usize, const V: usize>(
        &self,
        simd: S,
        mut sums: [[S::f32s; V]; R],
        rows: [*mut f32; R],
        column: usize,
    ) {
        macro_rules! each {
            (|$sum:ident, $row:pat_param, $at:pat_param| $update:expr) => {
                for r in 0..R {
                    for v in 0..V {
                        let ($sum, $row, $at) = (sums[r][v], rows[r], column + v * S::f32s::LEN);
                        sums[r][v] = $update;
                    }
                }
            };
        }
        // SAFETY: the caller's promise.
        unsafe {
            if let Some(bias) = self.bias {
                each!(|sum, _, at| sum + load(simd, bias.add(at)));
                if let Some(centre) = self.centre {
                    each!(|sum, _, at| sum + load(simd, centre.add(at)));
                }
            }
            match (self.scale, self.shift) {
                (Some(scale), Some(shift)) => {
                    each!(|sum, _, at| sum.mul_add(load(simd, scale.add(at)), load(simd, shift.add(at))));
                }
                (Some(scale), None) => each!(|sum, _, at| sum * load(simd, scale.add(at))),
                (None, Some(shift)) => each!(|sum, _, at| sum + load(simd, shift.add(at))),
                (None, None) => {}
            }
            if let Some(distance) = self.residual {
                each!(|sum, row, at| sum + load(simd, row.add(at).wrapping_byte_offset(distance)));
            }
            if let Some((low, high)) = self.clamp {
                let (low, high) = (S::f32s::splat(simd, low), S::f32s::splat(simd, high));
                each!(|sum, _, _| clamp::<S>(sum, low, high));
            }
            for r in 0..R {
                for v in 0..V {
                    store::<S>(sums[r][v], rows[r].add(column + v * S::f32s::LEN));
                }
            }
        }
    }
}

type Row = [f32; 2 * MAX_LANES];

/// Finishes the last columns of a matrix, which do not fill their vectors, in copies that do.
pub(crate) struct Edge {
    finish: Finish,
    pub columns: usize,
    /// The bias, the centre, the scale and the shift.
    parts: [Row; 4],
    /// The residuals, and then the results.
    rows: [[Row; TALLEST]; 2],
}

impl Edge {
    /// # Safety
    /// The parts of the epilogue have these columns, which are at most two vectors.
    #[inline(never)]
    pub unsafe fn new(finish: Finish, columns: usize) -> Self {
        let mut parts = [[0.0; 2 * MAX_LANES]; 4];
        for (copy, part) in parts.iter_mut().zip([finish.bias, finish.centre, finish.scale, finish.shift]) {
            // SAFETY: the caller's promise.
            part.inspect(|part| unsafe { part.copy_to_nonoverlapping(copy.as_mut_ptr(), columns) });
        }
        Self { finish, columns, parts, rows: [[[0.0; 2 * MAX_LANES]; TALLEST]; 2] }
    }

    /// # Safety
    /// The rows, and those of the residual, have the columns. The tile is no larger than usual.
    #[inline(always)]
    pub unsafe fn store<S: Simd, const R: usize, const V: usize>(
        &mut self,
        simd: S,
        sums: [[S::f32s; V]; R],
        rows: [*mut f32; R],
    ) {
        let Finish { bias, centre, scale, shift, residual, clamp } = self.finish;
        let copy = |part: Option<_>, index: usize| part.map(|_| self.parts[index].as_ptr());
        let in_copies = residual.map(|_| -(size_of::<[Row; TALLEST]>() as isize));
        let finish = Finish {
            bias: copy(bias, 0),
            centre: copy(centre, 1),
            scale: copy(scale, 2),
            shift: copy(shift, 3),
            residual: in_copies,
            clamp,
        };
        let first = self.rows.as_mut_ptr().cast::<Row>();
        let row = |index: usize| first.wrapping_add(index).cast::<f32>();
        // SAFETY: the caller's promise, and the copies hold whole vectors.
        unsafe {
            if let Some(distance) = residual {
                (0..R).for_each(|r| copy_few(rows[r].wrapping_byte_offset(distance), row(r), self.columns));
            }
            finish.store(simd, sums, array::from_fn(|r| row(TALLEST + r)), 0);
            (0..R).for_each(|r| copy_few(row(TALLEST + r), rows[r], self.columns));
        }
    }
}

/// Copies 1 to 32 elements in two moves that may overlap. A call would put the sums out of their registers.
#[inline(always)]
unsafe fn copy_few(from: *const f32, to: *mut f32, count: usize) {
    macro_rules! in_moves_of {
        ($size:literal) => {
            for at in [0, count - $size] {
                // SAFETY: the caller passes `count` elements on both sides.
                unsafe { from.add(at).copy_to_nonoverlapping(to.add(at), $size) }
            }
        };
    }
    match count {
        ..2 => in_moves_of!(1),
        2..4 => in_moves_of!(2),
        4..8 => in_moves_of!(4),
        8..16 => in_moves_of!(8),
        _ => in_moves_of!(16),
    }
}

#[inline(always)]
fn clamp<S: Simd>(x: S::f32s, low: S::f32s, high: S::f32s) -> S::f32s {
    // There the instructions pass on a NaN in their second operand.
    if cfg!(any(target_arch = "x86_64", target_arch = "aarch64")) {
        return high.min(low.max(x));
    }
    let raised = low.simd_gt(x).select(low, x);
    high.simd_lt(raised).select(high, raised)
}
