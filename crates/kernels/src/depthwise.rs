//! Convolution in which each channel has a filter of its own, with the channels last.

use std::array;
use std::ops::Range;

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

/// Channels taken at a time, so that neighbouring windows find their inputs in the first-level cache.
const CHANNELS: usize = 128;

/// # Safety
/// Every element that the block describes can be read, and those of the output written.
pub unsafe fn convolve(isa: Isa, block: &Block) {
    // SAFETY: the caller's promise.
    dispatch!(isa.0, simd => unsafe { convolve_with(simd, block) });
}

#[inline(always)]
unsafe fn convolve_with<S: Simd>(simd: S, block: &Block) {
    let (lanes, chunks) = (S::f32s::LEN, (block.channels / CHANNELS).max(1));
    for chunk in 0..chunks {
        let channels =
            chunk * CHANNELS..if chunk + 1 == chunks { block.channels } else { (chunk + 1) * CHANNELS };
        let mut first = 0;
        while first < block.pixels.len() {
            // SAFETY: the pixels and the channels are the block's.
            first += unsafe {
                // Too few pixels to fill a tile take more channels instead.
                match (block.pixels.len() - first, channels.len() / lanes) {
                    (1, 4..) => tiles::<S, 1, 4>(simd, block, first, &channels),
                    (2, 4..) => tiles::<S, 2, 4>(simd, block, first, &channels),
                    (_, 2..) => tiles::<S, 4, 2>(simd, block, first, &channels),
                    _ => tiles::<S, 4, 1>(simd, block, first, &channels),
                }
            };
        }
    }
}

/// Computes `P` pixels, `V` vectors of channels at a time, and returns `P`.
#[inline(always)]
#[allow(clippy::needless_range_loop, reason = "constant indices keep the sums in registers")]
unsafe fn tiles<S: Simd, const P: usize, const V: usize>(
    simd: S,
    block: &Block,
    first: usize,
    channels: &Range<usize>,
) -> usize {
    let lanes = S::f32s::LEN;
    let group = |first: usize| -> [Pixel; P] {
        array::from_fn(|p| block.pixels[(first + p).min(block.pixels.len() - 1)])
    };
    let (pixels, next) = (group(first), group(first + P));
    // Of a window's inputs, only those of its last tap have not been read for an earlier pixel.
    let unread = block.taps.last().map_or(0, |tap| tap.input);
    for channel in overlapping_blocks(channels.len(), V * lanes).map(|start| channels.start + start) {
        next.iter().for_each(|pixel| prefetch(pixel.window.wrapping_offset(unread).wrapping_add(channel)));
        block.finish.prefetch(next.map(|pixel| pixel.output.wrapping_add(channel)));
        let mut sums = [[S::f32s::splat(simd, 0.0); V]; P];
        let windows = pixels.map(|pixel| pixel.window.wrapping_add(channel));
        // SAFETY: the block's taps are inside the image for each of its pixels.
        unsafe {
            let filter = block.weights.add(channel);
            for tap in block.taps {
                for v in 0..V {
                    let weights = load(simd, filter.offset(tap.weights).add(v * lanes));
                    for p in 0..P {
                        let x = load(simd, windows[p].wrapping_offset(tap.input).add(v * lanes));
                        sums[p][v] = x.mul_add(weights, sums[p][v]);
                    }
                }
            }
            block.finish.store(simd, sums, pixels.map(|pixel| pixel.output), channel);
        }
    }
    P
}
