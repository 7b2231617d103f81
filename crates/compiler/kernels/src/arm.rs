//! The instructions of NEON that portable vectors cannot express, and the loops of a product that need them.

use std::arch::aarch64::*;
use std::arch::{asm, is_aarch64_feature_detected};
use std::array;
use std::mem::transmute_copy;

use fearless_simd::{Simd, prelude::*};

use crate::depth::RUN;
use crate::{Arithmetic, Depth, read};

/// # Safety
/// An `i8` can be read for each 16 bits of the vector, which has 128.
#[inline(always)]
pub unsafe fn widen_bytes<S: Simd, V: SimdBase<S>>(simd: S, at: *const i8) -> Option<V> {
    // SAFETY: the caller's promise.
    unsafe { Some(V::load_array(simd, transmute_copy(&vmovl_s8(vld1_s8(at))))) }
}

/// # Safety
/// An `f16` can be read for each 32 bits of the vector, which has 128.
#[inline(always)]
pub unsafe fn widen_halves<S: Simd, V: SimdBase<S>>(simd: S, at: *const u16) -> Option<V> {
    let floats: float32x4_t;
    // SAFETY: the caller's promise. The instruction only computes in registers.
    unsafe {
        asm!("fcvtl {:v}.4s, {:v}.4h", lateout(vreg) floats, in(vreg) vld1_u16(at), options(pure, nomem, nostack));
        Some(V::load_array(simd, transmute_copy(&floats)))
    }
}

/// Adds to each `i32` the products of its two `i16` in `x` and `y`. All the lanes of `x` are alike.
///
/// # Safety
/// The vectors have 128 bits.
#[inline(always)]
pub unsafe fn add_pair_products<S: Simd, V: SimdBase<S>>(simd: S, [sums, x, y]: [V; 3]) -> Option<V> {
    // SAFETY: the caller's promise.
    unsafe {
        let (x, y): (int16x8_t, int32x4_t) = (transmute_copy(&x), transmute_copy(&y));
        let firsts = vmlal_laneq_s16::<0>(transmute_copy(&sums), vmovn_s32(y), x);
        Some(V::load_array(simd, transmute_copy(&vmlal_laneq_s16::<1>(firsts, vshrn_n_s32::<16>(y), x))))
    }
}

/// The same vector, whole and in a register before any later load. Otherwise the compiler splits a load into one for
/// each lane, or makes loads so early that they do not fit the registers.
///
/// # Safety
/// The vector has 128 bits.
#[inline(always)]
unsafe fn settled<V>(vector: V) -> V {
    // SAFETY: the caller's promise. The assembly has no instruction.
    unsafe {
        let mut vector: float32x4_t = transmute_copy(&vector);
        asm!("/* {:v} */", inout(vreg) vector, options(nostack, preserves_flags));
        transmute_copy(&vector)
    }
}

/// One lane in all: that of the first number if there are four, and of the second if there are two.
///
/// # Safety
/// The vector has 128 bits.
#[inline(always)]
unsafe fn spread<S: Simd, V: SimdBase<S>, const OF_FOUR: i32, const OF_TWO: i32>(_: S, vector: V) -> V {
    // SAFETY: the caller's promise.
    unsafe {
        match V::LEN {
            4 => transmute_copy(&vdupq_laneq_f32::<OF_FOUR>(transmute_copy(&vector))),
            _ => transmute_copy(&vdupq_laneq_f64::<OF_TWO>(transmute_copy(&vector))),
        }
    }
}

/// Whether the processor has the instruction that adds four products of bytes.
pub fn has_dot_products() -> bool {
    is_aarch64_feature_detected!("dotprod")
}

/// The terms of a tile, and the panels that they meet.
pub struct Terms<'a, A: Arithmetic, const R: usize> {
    pub rows: [*const A::Term; R],
    pub depth: &'a Depth,
    pub panel: *const A::Weight,
    pub panel_len: usize,
}

impl<A: Arithmetic, const R: usize> Terms<'_, A, R> {
    /// All the terms, if they are quads of bytes and there are dot products. `fetch` is called for each run.
    ///
    /// # Safety
    /// The terms can be read, and as many rows of the panels that `V` vectors take.
    #[inline(always)]
    pub unsafe fn sum_if_quads<S: Simd, const V: usize>(
        &self,
        fetch: impl FnMut(),
    ) -> Option<[[A::Sums<S>; V]; R]> {
        // SAFETY: the caller's promise. Those are `Quads`, whose sums are vectors of four `i32`.
        (A::ELEMENTS == 4 && has_dot_products())
            .then(|| unsafe { transmute_copy(&self.sum_quads::<V>(fetch)) })
    }

    /// The terms that lie in runs. A load brings a vector of a row's terms, and each multiply-add picks its lane.
    ///
    /// # Safety
    /// As for [`Self::sum_if_quads`].
    #[inline(always)]
    #[allow(clippy::needless_range_loop, reason = "constant indices keep the sums in registers")]
    pub unsafe fn sum_runs<S: Simd, const V: usize>(
        &self,
        simd: S,
        mut fetch: impl FnMut(),
    ) -> [[A::Sums<S>; V]; R] {
        if A::ELEMENTS == 2 && size_of::<A::Weight>() == 2 && has_dot_products() {
            // SAFETY: the caller's promise. Those are `Pairs<i8>`, whose sums are vectors of four `i32`.
            return unsafe { transmute_copy(&self.sum_pairs::<V>(fetch)) };
        }
        let (lanes, mut panel, mut sums) = (A::Sums::<S>::LEN, self.panel, [[A::zero(simd); V]; R]);
        let mut terms = [A::zero(simd); R];
        // The loops over a run are written out, so that each lane is a constant.
        macro_rules! steps {
            ($start:ident; $($term:literal)*) => {$(
                // SAFETY: the caller's promise. A term is as large as a sum.
                unsafe {
                    if usize::is_multiple_of($term, lanes) {
                        for r in 0..R {
                            for v in 0..V {
                                sums[r][v] = settled(sums[r][v]);
                            }
                            terms[r] = settled(read(simd, self.rows[r].offset($start + $term).cast()));
                        }
                    }
                    for v in 0..V {
                        let weights = A::weights(simd, panel.add(v / 2 * self.panel_len + v % 2 * lanes));
                        for r in 0..R {
                            let x = spread::<S, _, { $term % 4 }, { $term % 2 }>(simd, terms[r]);
                            sums[r][v] = A::add_product(simd, sums[r][v], x, weights);
                        }
                    }
                    panel = panel.add(2 * lanes);
                }
            )*};
        }
        for &start in &self.depth.runs {
            fetch();
            steps!(start; 0 1 2 3 4 5 6 7);
        }
        sums
    }

    /// A dot product wants a sign on both sides, so a `u8` is taken as `128 + (byte ^ 0x80)`.
    ///
    /// # Safety
    /// As for [`Self::sum_if_quads`], and the arithmetic is `Quads`.
    #[target_feature(enable = "dotprod")]
    unsafe fn sum_quads<const V: usize>(&self, mut fetch: impl FnMut()) -> [[int32x4_t; V]; R] {
        let (mut sums, mut of_weights) = ([[vdupq_n_s32(0); V]; R], [[vdupq_n_s32(0); V]]);
        let (mut panel, sign) = (self.panel, vdupq_n_s8(i8::MIN));
        // SAFETY: the caller's promise. A row of a panel has eight weights.
        unsafe {
            macro_rules! steps {
                ($terms:expr; $($lane:literal)*) => {
                    let terms = $terms.map(|bytes| veorq_s8(bytes, sign));
                    $(
                        let weights = array::from_fn(|v| vld1q_s8(panel.add(v / 2 * self.panel_len + v % 2 * 4).cast()));
                        add_quads::<R, V, $lane>(&mut sums, terms, weights);
                        add_quads::<1, V, 0>(&mut of_weights, [sign], weights);
                        panel = panel.add(8);
                    )*
                };
            }
            for &start in &self.depth.runs {
                fetch();
                for first in [start, start + 4] {
                    steps!(self.rows.map(|row| vld1q_s8(row.offset(first).cast())); 0 1 2 3);
                }
            }
            for &single in &self.depth.singles {
                let term =
                    |row: *const A::Term| vdupq_n_s32(row.offset(single).cast::<i32>().read_unaligned());
                steps!(self.rows.map(|row| vreinterpretq_s8_s32(term(row))); 0);
            }
        }
        sums.map(|row| array::from_fn(|v| vsubq_s32(row[v], of_weights[0][v])))
    }

    /// The runs of `i16`, with dot products. Each is `256 * high + 128 + (low ^ 0x80)`, where both
    /// bytes have a sign, so one pass takes the high bytes and the sums of the weights, and another the low bytes.
    ///
    /// # Safety
    /// As for [`Self::sum_if_quads`], and the arithmetic is `Pairs<i8>`.
    #[target_feature(enable = "dotprod")]
    unsafe fn sum_pairs<const V: usize>(&self, mut fetch: impl FnMut()) -> [[int32x4_t; V]; R] {
        let (mut sums, mut of_weights) = ([[vdupq_n_s32(0); V]; R], [[vdupq_n_s32(0); V]]);
        // SAFETY: the caller's promise.
        unsafe {
            for run in 0..self.depth.runs.len() {
                fetch();
                let high = self.rows.map(|row| self.bytes(row, run).1);
                macro_rules! steps {
                    ($($lane:literal)*) => {$(
                        let weights = self.quads::<V>(run, $lane);
                        add_quads::<R, V, $lane>(&mut sums, high, weights);
                        add_quads::<1, V, 0>(&mut of_weights, [vdupq_n_s8(1)], weights);
                    )*};
                }
                steps!(0 1 2 3);
            }
            let raised = |row: [int32x4_t; V]| {
                array::from_fn(|v| vaddq_s32(vshlq_n_s32::<8>(row[v]), vshlq_n_s32::<7>(of_weights[0][v])))
            };
            sums = sums.map(raised);
            for run in 0..self.depth.runs.len() {
                let low = self.rows.map(|row| veorq_s8(self.bytes(row, run).0, vdupq_n_s8(i8::MIN)));
                macro_rules! steps {
                    ($($lane:literal)*) => {$(add_quads::<R, V, $lane>(&mut sums, low, self.quads(run, $lane));)*};
                }
                steps!(0 1 2 3);
            }
        }
        sums
    }

    /// The low and the high bytes of the sixteen `i16` in a run.
    #[inline(always)]
    unsafe fn bytes(&self, row: *const A::Term, run: usize) -> (int8x16_t, int8x16_t) {
        // SAFETY: the caller names one of the rows and one of the runs.
        unsafe {
            let [a, b] =
                row.offset(*self.depth.runs.get_unchecked(run)).cast::<[int8x16_t; 2]>().read_unaligned();
            (vuzp1q_s8(a, b), vuzp2q_s8(a, b))
        }
    }

    /// For each column, the four weights of one quarter of a run. They are two rows of a panel, which are 16 bytes each.
    #[inline(always)]
    unsafe fn quads<const V: usize>(&self, run: usize, quarter: usize) -> [int8x16_t; V] {
        // SAFETY: the caller names one of the runs.
        array::from_fn(|v| unsafe {
            let panel = self.panel.add(v / 2 * self.panel_len).cast::<[int16x8_t; 2]>();
            let [a, b] = panel.add(run * RUN / 2 + quarter).read_unaligned();
            vreinterpretq_s8_s16(if v % 2 == 0 { vzip1q_s16(a, b) } else { vzip2q_s16(a, b) })
        })
    }
}

/// Adds to each sum the products of its column's four weights with the four bytes in a lane of its row.
#[inline]
#[target_feature(enable = "dotprod")]
#[allow(clippy::needless_range_loop, reason = "constant indices keep the sums in registers")]
fn add_quads<const R: usize, const V: usize, const LANE: usize>(
    sums: &mut [[int32x4_t; V]; R],
    rows: [int8x16_t; R],
    weights: [int8x16_t; V],
) {
    for v in 0..V {
        for r in 0..R {
            // SAFETY: it only computes in registers.
            unsafe {
                asm!(
                    "sdot {sums:v}.4s, {weights:v}.16b, {row:v}.4b[{lane}]",
                    sums = inout(vreg) sums[r][v],
                    weights = in(vreg) weights[v],
                    row = in(vreg) rows[r],
                    lane = const LANE,
                    options(pure, nomem, nostack, preserves_flags),
                );
            }
        }
    }
}
