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
            _mm256_add_epi32(
                transmute_copy(&sums),
                _mm256_madd_epi16(transmute_copy(&x), transmute_copy(&y))
            ),
            _mm512_dpwssd_epi32(transmute_copy(&sums), transmute_copy(&x), transmute_copy(&y))
        )
    }
}

/// Adds to each `i32` the products of its four `u8` in `x` and its four `i8` in `y`. AVX2 has no exact way to.
///
/// # Safety
/// The vectors are the level's own.
#[inline(always)]
pub unsafe fn add_quad_products<S: Simd, V: SimdBase<S>>(simd: S, [sums, x, y]: [V; 3]) -> Option<V> {
    simd.level().as_avx512().filter(|_| S::f32s::LEN == 16)?;
    // SAFETY: the caller's promise. This level includes VNNI.
    unsafe {
        let sums = _mm512_dpbusd_epi32(transmute_copy(&sums), transmute_copy(&x), transmute_copy(&y));
        Some(V::load_array(simd, transmute_copy(&sums)))
    }
}

/// See [`crate::settled`].
#[inline(always)]
pub fn settled<S: Simd, V: SimdBase<S>>(simd: S, vector: V) -> Option<V> {
    if size_of::<V::Array>() != size_of::<f32>() * S::f32s::LEN {
        return None;
    }
    // SAFETY: the vector has the level's size.
    unsafe { by_level!(simd, settled_256(transmute_copy(&vector)), settled_512(transmute_copy(&vector))) }
}

#[inline]
#[target_feature(enable = "avx2")]
fn settled_256(mut vector: __m256i) -> __m256i {
    // SAFETY: it has no instruction.
    unsafe { asm!("/* {} */", inout(ymm_reg) vector, options(nostack, preserves_flags)) };
    vector
}

#[inline]
#[target_feature(enable = "avx512f")]
fn settled_512(mut vector: __m512i) -> __m512i {
    // SAFETY: it has no instruction.
    unsafe { asm!("/* {} */", inout(zmm_reg) vector, options(nostack, preserves_flags)) };
    vector
}
