//! The part of an epilogue that is applied while sums are still in registers.

use fearless_simd::{Simd, prelude::*};

use crate::{load, prefetch, prefetch_for_writing, store};

/// `clamp((sum + bias) * scale + shift + residual)`, where any part may be absent.
#[derive(Clone, Copy, Debug, Default)]
pub struct Finish {
    /// One value for each column, as are `scale` and `shift`.
    pub bias: Option<*const f32>,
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
        Self { bias: skip(self.bias), scale: skip(self.scale), shift: skip(self.shift), ..self }
    }

    /// Prepares for storing to the cache lines at these addresses, which may be any.
    #[inline(always)]
    pub(crate) fn prefetch<const R: usize>(&self, outputs: [*mut f32; R]) {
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

    /// Finishes one element and stores it.
    ///
    /// # Safety
    /// The row and the parts of the epilogue have that column.
    #[inline(always)]
    pub(crate) unsafe fn store_one(&self, mut sum: f32, row: *mut f32, column: usize) {
        // SAFETY: the caller's promise.
        unsafe {
            sum = self.bias.map_or(sum, |bias| sum + *bias.add(column));
            sum = self.scale.map_or(sum, |scale| sum * *scale.add(column));
            sum = self.shift.map_or(sum, |shift| sum + *shift.add(column));
            sum = self.residual.map_or(sum, |distance| sum + *row.add(column).wrapping_byte_offset(distance));
            if let Some((low, high)) = self.clamp {
                sum = if low > sum { low } else { sum };
                sum = if high < sum { high } else { sum };
            }
            *row.add(column) = sum;
        }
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
