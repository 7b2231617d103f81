//! Convolution in which each channel has a filter of its own, with the channels last.
//!
//! A tile is a few pixels of one row, and one vector of channels, or with NEON two. Neighbouring pixels read mostly the same inputs,
//! so each is loaded once and meets several taps while it is in a register.

use std::array;
use std::iter::zip;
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
pub struct DepthwiseBlock<'a> {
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

/// # Safety
/// Every element that the block describes can be read, and those of the output written.
pub unsafe fn convolve(isa: Isa, block: &DepthwiseBlock) {
    // SAFETY: the caller's promise.
    dispatch!(isa.0, simd => unsafe {
        match block.pixels {
            8 => by_pattern::<_, 8>(simd, block),
            7 => by_pattern::<_, 7>(simd, block),
            4 => tiles::<_, 4, 0, 0>(simd, block),
            _ => tiles::<_, 1, 0, 0>(simd, block),
        }
    });
}

/// The inputs of a run that are not among its first or last two.
const fn middle(pixels: usize, taps: usize) -> u32 {
    ((1 << (pixels + taps).saturating_sub(3)) - 1) & !0b11
}

/// Filters of 3 and 5 taps across, with a stride of 1 or 2, get code of their own, with fewer branches.
#[inline(always)]
unsafe fn by_pattern<S: Simd, const P: usize>(simd: S, block: &DepthwiseBlock) {
    let repeats = |pattern: &[usize]| {
        let is_like = |(run, first): (&Run, &Run)| (run.taps, run.inside) == (first.taps, first.inside);
        let fits = |(run, &taps): (&Run, &usize)| run.taps == taps && !run.inside & middle(P, taps) == 0;
        block.runs.len() >= pattern.len()
            && block.runs.len().is_multiple_of(pattern.len())
            && zip(block.runs, pattern).all(fits)
            && zip(&block.runs[pattern.len()..], block.runs).all(is_like)
    };
    // SAFETY: the caller's promise, and the runs have the pattern.
    unsafe {
        if repeats(&[3]) {
            tiles::<S, P, 3, 0>(simd, block)
        } else if repeats(&[5]) {
            tiles::<S, P, 5, 0>(simd, block)
        } else if repeats(&[2, 1]) {
            tiles::<S, P, 2, 1>(simd, block)
        } else if repeats(&[3, 2]) {
            tiles::<S, P, 3, 2>(simd, block)
        } else {
            tiles::<S, P, 0, 0>(simd, block)
        }
    }
}

/// Unless `A` is 0, each row of the filter has a run of `A` taps and then one of `B`, if any. Their middles are inside
/// the image, and their ends are in every row or in none.
#[inline(never)]
unsafe fn tiles<S: Simd, const P: usize, const A: usize, const B: usize>(simd: S, block: &DepthwiseBlock) {
    let DepthwiseBlock { input_steps, output_steps, .. } = *block;
    simd.vectorize(
        #[inline(always)]
        || {
            for pixel in (0..block.across).map(|tile| tile * P) {
                let mut input = block.input.wrapping_offset(input_steps[0].wrapping_mul(pixel as isize));
                let mut output = block.output.wrapping_add(pixel * output_steps[0]);
                for _ in 0..block.down {
                    // SAFETY: the tile is the block's.
                    unsafe {
                        if cfg!(target_arch = "aarch64") && block.channels.len() >= 2 * S::f32s::LEN {
                            tile::<S, P, 2, A, B>(simd, block, input, output)
                        } else {
                            tile::<S, P, 1, A, B>(simd, block, input, output)
                        }
                    }
                    input = input.wrapping_offset(input_steps[1]);
                    output = output.wrapping_add(output_steps[1]);
                }
            }
        },
    );
}

/// Computes a tile for each `V` vectors of the block's channels.
#[inline(always)]
unsafe fn tile<S: Simd, const P: usize, const V: usize, const A: usize, const B: usize>(
    simd: S,
    block: &DepthwiseBlock,
    corner: *const f32,
    output: *mut f32,
) {
    let (first, count) = (block.channels.start, block.channels.len());
    let outputs: [_; P] = array::from_fn(|p| output.wrapping_add(p * block.output_steps[0]));
    for line in (first..first + count).step_by(16) {
        block.finish.prefetch(outputs.map(|output| output.wrapping_add(block.output_steps[1] + line)));
    }
    let inside = |run: usize, taps: usize| block.runs.get(run).map_or(0, |run| run.inside) | middle(P, taps);
    let (inside_a, inside_b) = (inside(0, A), inside(1, B));
    let steps = (block.input_steps[0], block.weights_step);
    for channel in overlapping_blocks(count, V * S::f32s::LEN).map(|start| first + start) {
        let mut sums = [[S::f32s::splat(simd, 0.0); V]; P];
        let (input, weights) = (corner.wrapping_add(channel), block.weights.wrapping_add(channel));
        macro_rules! add {
            ($run:expr, $taps:tt, $inside:expr) => {{
                let (input, weights) = (input.wrapping_offset($run.input), weights.add($run.weights));
                add_run::<S, P, V, $taps>(simd, steps, $inside, input, weights, &mut sums)
            }};
        }
        // SAFETY: the caller's promise.
        unsafe {
            if B > 0 {
                for [a, b] in block.runs.as_chunks().0 {
                    add!(a, A, inside_a);
                    add!(b, B, inside_b);
                }
            } else {
                for run in block.runs {
                    match run.taps {
                        _ if A > 0 => add!(run, A, inside_a),
                        1 => add!(run, 1, run.inside),
                        2 => add!(run, 2, run.inside),
                        3 => add!(run, 3, run.inside),
                        4 => add!(run, 4, run.inside),
                        _ => add!(run, MAX_RUN, run.inside),
                    }
                }
            }
            block.finish.store(simd, sums, outputs, channel);
        }
    }
}

#[inline(always)]
#[allow(clippy::needless_range_loop, reason = "constant indices keep the sums in registers")]
unsafe fn add_run<S: Simd, const P: usize, const V: usize, const TAPS: usize>(
    simd: S,
    (input_step, weights_step): (isize, usize),
    inside: u32,
    mut input: *const f32,
    first_weights: *const f32,
    sums: &mut [[S::f32s; V]; P],
) {
    let mut weights = [[S::f32s::splat(simd, 0.0); V]; TAPS];
    for tap in 0..TAPS {
        for v in 0..V {
            // SAFETY: the run has these taps.
            weights[tap][v] = unsafe { load(simd, first_weights.add(tap * weights_step + v * S::f32s::LEN)) };
        }
    }
    macro_rules! inputs {
        ($($index:literal)*) => {$(
            if $index + 1 < P + TAPS && inside >> $index & 1 == 1 {
                for v in 0..V {
                    // SAFETY: the input is inside the image.
                    let x = unsafe { load(simd, input.add(v * S::f32s::LEN)) };
                    for tap in 0..TAPS {
                        if let Some(sums) = sums.get_mut(usize::wrapping_sub($index, tap)) {
                            sums[v] = x.mul_add(weights[tap][v], sums[v]);
                        }
                    }
                }
            }
            input = input.wrapping_offset(input_step);
        )*};
    }
    inputs!(0 1 2 3 4 5 6 7 8 9 10 11);
    let _ = input;
}
