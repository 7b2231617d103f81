//! Convolution in which each channel has a filter of its own, with the channels last.

use std::array;

use fearless_simd::{Simd, dispatch, prelude::*};

use crate::{Finish, Isa, load, overlapping_blocks, prefetch};

/// Where one element of the filter applies, relative to a pixel's window, and where its weights start.
#[derive(Clone, Copy, Debug)]
pub struct Tap {
    pub input: isize,
    pub weights: isize,
}

/// An output pixel, and the corner of its window, which may lie outside the image.
#[derive(Clone, Copy, Debug)]
pub struct Pixel {
    pub window: *const f32,
    pub output: *mut f32,
}

/// Pixels whose windows have the same taps inside the image.
pub struct Block<'a> {
    pub pixels: &'a [Pixel],
    pub taps: &'a [Tap],
    pub weights: *const f32,
    /// At least one vector.
    pub channels: usize,
    pub finish: Finish,
}

const PIXELS: usize = 4;

/// # Safety
/// Every element that the block describes can be read, and those of the output written.
pub unsafe fn convolve(isa: Isa, block: &Block) {
    // SAFETY: the caller's promise.
    dispatch!(isa.0, simd => unsafe { convolve_with(simd, block) });
}

#[inline(always)]
unsafe fn convolve_with<S: Simd>(simd: S, block: &Block) {
    let lanes = S::f32s::LEN;
    let group = |first: usize| array::from_fn(|p| block.pixels[(first + p).min(block.pixels.len() - 1)]);
    for first in (0..block.pixels.len()).step_by(PIXELS) {
        let (pixels, next) = (group(first), group(first + PIXELS));
        // SAFETY: the pixels and the channels are the block's.
        unsafe {
            if block.channels >= 2 * lanes {
                for channel in overlapping_blocks(block.channels, 2 * lanes) {
                    fetch(block, &next, channel);
                    tile::<S, 2>(simd, block, &pixels, channel);
                }
            } else {
                for channel in overlapping_blocks(block.channels, lanes) {
                    tile::<S, 1>(simd, block, &pixels, channel);
                }
            }
        }
    }
}

/// Of a window's inputs, only those of its last tap have not been read for an earlier pixel.
#[inline(always)]
fn fetch(block: &Block, pixels: &[Pixel; PIXELS], channel: usize) {
    let last = block.taps.last().map_or(0, |tap| tap.input) + channel as isize;
    pixels.iter().for_each(|pixel| prefetch(pixel.window.wrapping_offset(last)));
    block.finish.prefetch(pixels.map(|pixel| pixel.output.wrapping_add(channel)));
}

#[inline(always)]
#[allow(clippy::needless_range_loop, reason = "constant indices keep the sums in registers")]
unsafe fn tile<S: Simd, const V: usize>(simd: S, block: &Block, pixels: &[Pixel; PIXELS], channel: usize) {
    let lanes = S::f32s::LEN;
    let mut sums = [[S::f32s::splat(simd, 0.0); V]; PIXELS];
    let windows = pixels.map(|pixel| pixel.window.wrapping_add(channel));
    // SAFETY: the block's taps are inside the image for each of its pixels.
    unsafe {
        for tap in block.taps {
            for v in 0..V {
                let weights = load(simd, block.weights.offset(tap.weights).add(channel + v * lanes));
                for p in 0..PIXELS {
                    let x = load(simd, windows[p].wrapping_offset(tap.input).add(v * lanes));
                    sums[p][v] = x.mul_add(weights, sums[p][v]);
                }
            }
        }
        block.finish.store(simd, sums, pixels.map(|pixel| pixel.output), channel);
    }
}
