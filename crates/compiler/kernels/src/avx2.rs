//! The few instructions of AVX2 that portable vectors cannot express.

use std::arch::asm;
use std::arch::x86_64::*;
use std::mem::transmute_copy;

use fearless_simd::{Simd, prelude::*};

/// Whether these are the vectors of AVX2. It is known when the kernel is compiled.
#[inline(always)]
pub fn is_level_of<S: Simd>(simd: S) -> bool {
    S::f32s::LEN == 8 && simd.level().as_avx2().is_some()
}

/// # Safety
/// The vector is one of AVX2.
#[inline(always)]
pub unsafe fn into<V>(vector: V) -> __m256i {
    // SAFETY: the caller's promise.
    unsafe { transmute_copy(&vector) }
}

/// # Safety
/// As for [`into`].
#[inline(always)]
pub unsafe fn from<S: Simd, V: SimdBase<S>>(simd: S, vector: __m256i) -> V {
    // SAFETY: the caller's promise.
    V::load_array(simd, unsafe { transmute_copy(&vector) })
}

/// # Safety
/// Sixteen `i8` can be read.
#[inline]
#[target_feature(enable = "avx2")]
pub unsafe fn widen_bytes(at: *const i8) -> __m256i {
    // SAFETY: the caller's promise.
    _mm256_cvtepi8_epi16(unsafe { _mm_loadu_si128(at.cast()) })
}

/// # Safety
/// Eight `f16` can be read.
#[inline]
#[target_feature(enable = "avx2,f16c")]
pub unsafe fn widen_halves(at: *const u16) -> __m256i {
    // SAFETY: the caller's promise.
    _mm256_castps_si256(_mm256_cvtph_ps(unsafe { _mm_loadu_si128(at.cast()) }))
}

/// Written out, since the compiler would reorder a tile's additions until they no longer fit the registers.
#[inline]
#[target_feature(enable = "avx2")]
pub fn add_pair_products(mut sums: __m256i, x: __m256i, y: __m256i) -> __m256i {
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
