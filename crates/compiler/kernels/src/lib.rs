//! Precompiled kernels, each written once and built for every SIMD instruction set. Internal to Tensorkiln.
//!
//! A kernel does one block of work on one thread, through raw pointers. The CPU back end chooses the blocks.
#![allow(unsafe_code)]

mod arithmetic;
#[cfg(target_arch = "aarch64")]
mod arm;
mod depth;
pub mod depthwise;
mod finish;
pub mod gemm;
mod isa;
pub mod lanes;
pub mod math;
pub mod narrow;
pub mod pack;
pub mod unpacked;
pub mod wide_math;
pub mod window_max;
pub mod winograd;
#[cfg(target_arch = "x86_64")]
mod x86;

use fearless_simd::{Simd, prelude::*};

#[cfg(target_arch = "aarch64")]
use arm as native;
#[cfg(target_arch = "x86_64")]
use x86 as native;

pub use arithmetic::{Arithmetic, Pairs, Quads};
pub use depth::Depth;
pub use finish::Finish;
pub use isa::Isa;

/// The most `f32` that any vector holds.
const MAX_LANES: usize = 16;

/// Whether an instruction set with so many lanes has 32 vector registers, as NEON and AVX-512 do, rather than 16.
const fn has_many_registers(lanes: usize) -> bool {
    cfg!(target_arch = "aarch64") || lanes == MAX_LANES
}

/// # Safety
/// A whole vector can be read at `at`.
#[inline(always)]
unsafe fn load<S: Simd>(simd: S, at: *const f32) -> S::f32s {
    // SAFETY: the caller's promise.
    unsafe { read(simd, at) }
}

/// As [`load`], for a vector of any type.
#[inline(always)]
unsafe fn read<S: Simd, V: SimdBase<S>>(simd: S, at: *const V::Element) -> V {
    // SAFETY: the caller's promise.
    V::load_array(simd, unsafe { at.cast::<V::Array>().read_unaligned() })
}

/// # Safety
/// A whole vector can be written at `at`.
#[inline(always)]
unsafe fn store<S: Simd>(vector: S::f32s, at: *mut f32) {
    // SAFETY: the caller's promise.
    unsafe { at.copy_from_nonoverlapping(vector.as_slice().as_ptr(), S::f32s::LEN) }
}

/// The same vector, which is computed before any later load. Without this the compiler may begin an unrolled tile with
/// all its loads, which then do not fit the registers.
#[inline(always)]
fn settled<S: Simd, V: SimdBase<S>>(simd: S, vector: V) -> V {
    #[cfg(target_arch = "x86_64")]
    if let Some(vector) = x86::settled(simd, vector) {
        return vector;
    }
    let _ = simd;
    vector
}

/// Where the blocks of `width` start that cover `len`. The last one overlaps its neighbour rather than overrun.
#[inline(always)]
fn overlapping_blocks(len: usize, width: usize) -> impl Iterator<Item = usize> {
    (0..len.div_ceil(width)).map(move |block| (block * width).min(len - width))
}

/// Starts to fetch `len` elements, all at once. Any addresses will do.
pub fn prefetch_range(start: *const f32, len: usize) {
    (0..len).step_by(16).for_each(|at| prefetch(start.wrapping_add(at)));
}

/// Starts to bring a cache line into the second-level cache. Any address will do.
#[inline(always)]
fn prefetch<T>(address: *const T) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch never faults, and SSE is part of x86-64.
    unsafe {
        std::arch::x86_64::_mm_prefetch(address.cast(), std::arch::x86_64::_MM_HINT_T1);
    }
    #[cfg(target_arch = "aarch64")]
    // SAFETY: a prefetch never faults.
    unsafe {
        std::arch::asm!("prfm pldl2keep, [{}]", in(reg) address.addr(), options(nomem, nostack, preserves_flags));
    }
    #[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
    let _ = address;
}

/// Starts to take a cache line away from other cores, so that a store to it will not wait. Any address will do.
#[inline(always)]
fn prefetch_for_writing<T>(address: *mut T) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch never faults, and a CPU without this one does nothing for it.
    unsafe {
        std::arch::asm!("prefetchw [{}]", in(reg) address.addr(), options(nomem, nostack, preserves_flags));
    }
    #[cfg(target_arch = "aarch64")]
    // SAFETY: a prefetch never faults.
    unsafe {
        std::arch::asm!("prfm pstl1keep, [{}]", in(reg) address.addr(), options(nomem, nostack, preserves_flags));
    }
    #[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
    let _ = address;
}
