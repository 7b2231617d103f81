//! Convolution in which each channel has a filter of its own, with the channels last.
//!
//! A tile is a few pixels of one row, and one vector of channels. Neighbouring pixels read mostly the same inputs,
//! so each is loaded once and meets several taps while it is in a register.

use std::array;
use std::ops::Range;

use fearless_simd::{Simd, dispatch, prelude::*};

use crate::{Finish, Isa, load, overlapping_blocks};

/// The numbers of pixels that a tile can have.
pub const TILE_PIXELS: [usize; 4] = [8, 7, 4, 1];
/// As many weights as fit in registers beside the sums.
pub const MAX_RUN: usize = 5;

/// Taps of one row of the filter that are as far apart as the pixels' windows are: tap `t` of a tile's pixel `p`
/// reads the run's input `p + t`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Run {
    pub taps: usize,
    /// Where the first input is, from the corner of the tile's first window.
    pub input: isize,
    /// Where the first tap's weights start.
    pub weights: usize,
    /// A bit for each input that is inside the image. The others are not read.
    pub inside: u32,
}

/// A grid of tiles that all have the same runs. Distances are in elements.
pub struct Block<'a> {
    pub runs: &'a [Run],
    /// One of [`TILE_PIXELS`].
    pub pixels: usize,
    pub across: usize,
    pub down: usize,
    /// The corner of the first window, which may lie outside the image.
    pub input: *const f32,
    /// From a window to the next across, and to the next down.
    pub input_steps: [isize; 2],
    pub weights: *const f32,
    /// From a tap of a run to the next.
    pub weights_step: usize,
    pub output: *mut f32,
    pub output_steps: [usize; 2],
    /// At least one vector.
    pub channels: Range<usize>,
    pub finish: Finish,
}

/// Channels taken at a time, so that a tile finds the inputs of the one above it in the first-level cache.
const CHANNELS: usize = 64;

/// # Safety
/// Every element that the block describes can be read, and those of the output written.
pub unsafe fn convolve(isa: Isa, block: &Block) {
    // SAFETY: the caller's promise.
    dispatch!(isa.0, simd => unsafe {
        match block.pixels {
            8 => tiles::<_, 8>(simd, block),
            7 => tiles::<_, 7>(simd, block),
            4 => tiles::<_, 4>(simd, block),
            _ => tiles::<_, 1>(simd, block),
        }
    });
}

#[inline(never)]
unsafe fn tiles<S: Simd, const P: usize>(simd: S, block: &Block) {
    let Block { ref channels, input_steps, output_steps, .. } = *block;
    let chunks = (channels.len() / CHANNELS).max(1);
    simd.vectorize(
        #[inline(always)]
        || {
            for chunk in 0..chunks {
                let first = channels.start + chunk * CHANNELS;
                let count = if chunk + 1 == chunks { channels.end - first } else { CHANNELS };
                for pixel in (0..block.across).map(|tile| tile * P) {
                    let mut input = block.input.wrapping_offset(input_steps[0].wrapping_mul(pixel as isize));
                    let mut output = block.output.wrapping_add(pixel * output_steps[0]);
                    for _ in 0..block.down {
                        // SAFETY: the tile and the channels are the block's.
                        unsafe { tile::<S, P>(simd, block, input, output, first, count) };
                        input = input.wrapping_offset(input_steps[1]);
                        output = output.wrapping_add(output_steps[1]);
                    }
                }
            }
        },
    );
}

/// Computes `count` channels of a tile.
#[inline(always)]
unsafe fn tile<S: Simd, const P: usize>(
    simd: S,
    block: &Block,
    corner: *const f32,
    output: *mut f32,
    first: usize,
    count: usize,
) {
    let outputs: [_; P] = array::from_fn(|p| output.wrapping_add(p * block.output_steps[0]));
    for line in (first..first + count).step_by(16) {
        block.finish.prefetch(outputs.map(|output| output.wrapping_add(block.output_steps[1] + line)));
    }
    for channel in overlapping_blocks(count, S::f32s::LEN).map(|start| first + start) {
        let mut sums = [[S::f32s::splat(simd, 0.0)]; P];
        // SAFETY: the caller's promise.
        unsafe {
            for run in block.runs {
                let input = corner.wrapping_offset(run.input).wrapping_add(channel);
                let weights = block.weights.add(run.weights + channel);
                match run.taps {
                    1 => add_run::<S, P, 1>(simd, block, run.inside, input, weights, &mut sums),
                    2 => add_run::<S, P, 2>(simd, block, run.inside, input, weights, &mut sums),
                    3 => add_run::<S, P, 3>(simd, block, run.inside, input, weights, &mut sums),
                    4 => add_run::<S, P, 4>(simd, block, run.inside, input, weights, &mut sums),
                    _ => add_run::<S, P, MAX_RUN>(simd, block, run.inside, input, weights, &mut sums),
                }
            }
            block.finish.store(simd, sums, outputs, channel);
        }
    }
}

#[inline(always)]
#[allow(clippy::needless_range_loop, reason = "constant indices keep the sums in registers")]
unsafe fn add_run<S: Simd, const P: usize, const TAPS: usize>(
    simd: S,
    block: &Block,
    inside: u32,
    mut input: *const f32,
    first_weights: *const f32,
    sums: &mut [[S::f32s; 1]; P],
) {
    let mut weights = [S::f32s::splat(simd, 0.0); TAPS];
    for tap in 0..TAPS {
        // SAFETY: the run has these taps.
        weights[tap] = unsafe { load(simd, first_weights.add(tap * block.weights_step)) };
    }
    macro_rules! inputs {
        ($($index:literal)*) => {$(
            if $index < P + TAPS - 1 && inside >> $index & 1 == 1 {
                // SAFETY: the input is inside the image.
                let x = unsafe { load(simd, input) };
                for tap in 0..TAPS {
                    if let Some([sum]) = sums.get_mut(usize::wrapping_sub($index, tap)) {
                        *sum = x.mul_add(weights[tap], *sum);
                    }
                }
            }
            input = input.wrapping_offset(block.input_steps[0]);
        )*};
    }
    inputs!(0 1 2 3 4 5 6 7 8 9 10 11);
    let _ = input;
}
