//! The few instructions of AVX2 and AVX-512 that portable vectors cannot express.
//!
//! Each function gives nothing for other vectors. Which they are is known when a kernel is compiled.

use std::arch::asm;
use std::arch::x86_64::*;
use std::mem::transmute_copy;

use fearless_simd::{Simd, prelude::*};

/// Runs one of two expressions on a processor that has its instructions, and gives the result as a portable vector.
macro_rules! by_level {
    ($simd:ident, $avx2:expr, $avx512:expr) => {
        match S::f32s::LEN {
            8 if $simd.level().as_avx2().is_some() => {
                Some(V::load_array($simd, transmute_copy::<__m256i, _>(&$avx2)))
            }
            16 if $simd.level().as_avx512().is_some() => {
                Some(V::load_array($simd, transmute_copy::<__m512i, _>(&$avx512)))
            }
            _ => None,
        }
    };
}

/// # Safety
/// An `i8` can be read for each 16 bits of the vector, which is one of the level's own.
#[inline(always)]
pub unsafe fn widen_bytes<S: Simd, V: SimdBase<S>>(simd: S, at: *const i8) -> Option<V> {
    // SAFETY: the caller's promise.
    unsafe {
        by_level!(
            simd,
            _mm256_cvtepi8_epi16(_mm_loadu_si128(at.cast())),
            _mm512_cvtepi8_epi16(_mm256_loadu_si256(at.cast()))
        )
    }
}

/// # Safety
/// An `f16` can be read for each 32 bits of the vector, which is one of the level's own.
#[inline(always)]
pub unsafe fn widen_halves<S: Simd, V: SimdBase<S>>(simd: S, at: *const u16) -> Option<V> {
    // SAFETY: the caller's promise. Both levels include F16C.
    unsafe {
        by_level!(
            simd,
            _mm256_castps_si256(_mm256_cvtph_ps(_mm_loadu_si128(at.cast()))),
            _mm512_castps_si512(_mm512_cvtph_ps(_mm256_loadu_si256(at.cast())))
        )
    }
}

/// Adds to each `i32` the products of its two `i16` in `x` and `y`.
///
/// # Safety
/// The vectors are the level's own.
#[inline(always)]
pub unsafe fn add_pair_products<S: Simd, V: SimdBase<S>>(simd: S, [sums, x, y]: [V; 3]) -> Option<V> {
    // SAFETY: the caller's promise. This level of AVX-512 includes VNNI.
    unsafe {
        by_level!(
            simd,
            add_pairs_256(transmute_copy(&sums), transmute_copy(&x), transmute_copy(&y)),
            add_pairs_512(transmute_copy(&sums), transmute_copy(&x), transmute_copy(&y))
        )
    }
}

/// These two are written out, since the compiler would reorder a tile's additions until they no longer fit the
/// registers.
#[inline]
#[target_feature(enable = "avx2")]
fn add_pairs_256(mut sums: __m256i, x: __m256i, y: __m256i) -> __m256i {
    // SAFETY: it only computes in registers.
    unsafe {
        asm!(
            "vpmaddwd {products}, {x}, {y}",
            "vpaddd {sums}, {sums}, {products}",
            sums = inout(ymm_reg) sums,
            products = out(ymm_reg) _,
            x = in(ymm_reg) x,
            y = in(ymm_reg) y,
            options(pure, nomem, nostack, preserves_flags),
        );
    }
    sums
}

#[inline]
#[target_feature(enable = "avx512f,avx512vnni")]
fn add_pairs_512(mut sums: __m512i, x: __m512i, y: __m512i) -> __m512i {
    // SAFETY: it only computes in registers.
    unsafe {
        asm!(
            "vpdpwssd {sums}, {x}, {y}",
            sums = inout(zmm_reg) sums,
            x = in(zmm_reg) x,
            y = in(zmm_reg) y,
            options(pure, nomem, nostack, preserves_flags),
        );
    }
    sums
}
