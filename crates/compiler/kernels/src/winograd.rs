//! The transforms of Winograd's F(4x4, 3x3), after Lavin and Gray, "Fast Algorithms for Convolutional Neural
//! Networks" (2015). A tile of 6x6 inputs gives 4x4 outputs with 36 multiplications for each pair of channels,
//! where the direct way takes 144.
//!
//! The interpolation points are 0, ±3/4, ±3/2 and infinity. They lose less precision than the usual 0, ±1 and ±2.

use fearless_simd::{Simd, dispatch, prelude::*};

use crate::{Finish, Isa, load, overlapping_blocks, store};

pub const INPUTS: usize = 6;
pub const OUTPUTS: usize = 4;
/// The number of transformed values in a tile.
pub const POINTS: usize = INPUTS * INPUTS;

const A: f32 = 0.75;
const B: f32 = 1.5;

/// Transforms `channels` (at least a vector) of one tile. Point `p` goes to `transformed + p * point_stride`.
///
/// # Safety
/// Each pixel, and each point of `transformed`, has that many channels.
pub unsafe fn transform_input(
    isa: Isa,
    pixels: &[[*const f32; INPUTS]; INPUTS],
    channels: usize,
    transformed: *mut f32,
    point_stride: usize,
) {
    // SAFETY: the caller's promise.
    dispatch!(isa.0, simd => unsafe { input_with(simd, pixels, channels, transformed, point_stride) });
}

/// Transforms `columns` (whole vectors) of a filter's nine taps.
///
/// # Safety
/// Each tap, and each point of `transformed`, has that many columns.
pub unsafe fn transform_filter(
    isa: Isa,
    taps: *const f32,
    tap_stride: usize,
    columns: usize,
    transformed: *mut f32,
    point_stride: usize,
) {
    // SAFETY: the caller's promise.
    dispatch!(isa.0, simd => unsafe { filter_with(simd, taps, tap_stride, columns, transformed, point_stride) });
}

/// For each pixel of a tile, the sum of the squares of its channels, each multiplied by its weight first.
///
/// # Safety
/// Each pixel has as many channels as there are weights, which fill at least a vector.
pub unsafe fn energies(
    isa: Isa,
    pixels: &[[*const f32; INPUTS]; INPUTS],
    weights: &[f32],
) -> [[f32; INPUTS]; INPUTS] {
    // SAFETY: the caller's promise.
    dispatch!(isa.0, simd => unsafe { energies_with(simd, pixels, weights) })
}

/// The sums of one tile, and the output pixels that they make. Pixels outside the image are absent.
pub struct OutputTile {
    /// Those of each point, or of each output pixel, are `stride` apart.
    pub sums: *const f32,
    pub stride: usize,
    pub pixels: [[Option<*mut f32>; OUTPUTS]; OUTPUTS],
    /// At least a vector.
    pub channels: usize,
    pub finish: Finish,
}

/// Stores a tile whose sums are the products at its points.
///
/// # Safety
/// Each pixel and each point has the tile's channels.
pub unsafe fn transform_output(isa: Isa, tile: &OutputTile) {
    // SAFETY: the caller's promise.
    dispatch!(isa.0, simd => unsafe { output_with(simd, tile) });
}

/// Stores a tile whose sums are those of its output pixels, row by row.
///
/// # Safety
/// Each pixel that is present, and its sums, have the tile's channels.
pub unsafe fn store_output(isa: Isa, tile: &OutputTile) {
    // SAFETY: the caller's promise.
    dispatch!(isa.0, simd => unsafe { plain_output_with(simd, tile) });
}

/// Applies a one-dimensional transform down the columns and then along the rows, giving each row to `$emit`.
macro_rules! separable {
    ($simd:ident, $line:ident, $from:expr => $to:expr, |$y:ident, $x:ident| $element:expr, |$i:ident, $row:ident| $emit:expr) => {{
        let zero = S::f32s::splat($simd, 0.0);
        let mut half = [[zero; $from]; $to];
        for $x in 0..$from {
            let mut column = [zero; $from];
            for $y in 0..$from {
                column[$y] = $element;
            }
            let column = $line::<S>(column);
            for i in 0..$to {
                half[i][$x] = column[i];
            }
        }
        for $i in 0..$to {
            let $row = $line::<S>(half[$i]);
            $emit;
        }
    }};
}

#[inline(always)]
unsafe fn store_points<S: Simd>(
    row: [S::f32s; INPUTS],
    index: usize,
    transformed: *mut f32,
    point_stride: usize,
) {
    for (x, point) in row.into_iter().enumerate() {
        // SAFETY: the caller passes a vector of every point.
        unsafe { store::<S>(point, transformed.add((index * INPUTS + x) * point_stride)) };
    }
}

#[inline(always)]
unsafe fn input_with<S: Simd>(
    simd: S,
    pixels: &[[*const f32; INPUTS]; INPUTS],
    channels: usize,
    transformed: *mut f32,
    point_stride: usize,
) {
    for channel in overlapping_blocks(channels, S::f32s::LEN) {
        // SAFETY: the vector is within the channels.
        unsafe {
            separable!(simd, input_line, INPUTS => INPUTS, |y, x| load(simd, pixels[y][x].add(channel)),
                |y, row| store_points::<S>(row, y, transformed.add(channel), point_stride));
        }
    }
}

#[inline(always)]
unsafe fn filter_with<S: Simd>(
    simd: S,
    taps: *const f32,
    tap_stride: usize,
    columns: usize,
    transformed: *mut f32,
    point_stride: usize,
) {
    for column in (0..columns).step_by(S::f32s::LEN) {
        // SAFETY: the vector is within the columns.
        unsafe {
            separable!(simd, filter_line, 3 => INPUTS, |y, x| load(simd, taps.add((y * 3 + x) * tap_stride + column)),
                |y, row| store_points::<S>(row, y, transformed.add(column), point_stride));
        }
    }
}

#[inline(always)]
unsafe fn output_with<S: Simd>(simd: S, tile: &OutputTile) {
    for channel in overlapping_blocks(tile.channels, S::f32s::LEN) {
        // SAFETY: the vector is within the channels.
        unsafe {
            separable!(simd, output_line, INPUTS => OUTPUTS,
            |y, x| load(simd, tile.sums.add((y * INPUTS + x) * tile.stride + channel)),
            |y, row| {
                if let [Some(a), Some(b), Some(c), Some(d)] = tile.pixels[y] {
                    tile.finish.store(simd, row.map(|sum| [sum]), [a, b, c, d], channel);
                } else {
                    for (sum, pixel) in row.into_iter().zip(tile.pixels[y]) {
                        let Some(pixel) = pixel else { break };
                        tile.finish.store(simd, [[sum]], [pixel], channel);
                    }
                }
            });
        }
    }
}

#[inline(always)]
unsafe fn plain_output_with<S: Simd>(simd: S, tile: &OutputTile) {
    for (number, pixel) in tile.pixels.as_flattened().iter().enumerate() {
        let Some(pixel) = *pixel else { continue };
        for channel in overlapping_blocks(tile.channels, S::f32s::LEN) {
            // SAFETY: the vector is within the channels.
            unsafe {
                let sum = load(simd, tile.sums.add(number * tile.stride + channel));
                tile.finish.store(simd, [[sum]], [pixel], channel);
            }
        }
    }
}

#[inline(always)]
#[allow(clippy::needless_range_loop, reason = "constant indices keep the sums in registers")]
unsafe fn energies_with<S: Simd>(
    simd: S,
    pixels: &[[*const f32; INPUTS]; INPUTS],
    weights: &[f32],
) -> [[f32; INPUTS]; INPUTS] {
    let mut energies = [[0.0; INPUTS]; INPUTS];
    for y in 0..INPUTS {
        let mut sums = [S::f32s::splat(simd, 0.0); INPUTS];
        // A channel that two blocks share counts twice, in all pixels alike.
        for channel in overlapping_blocks(weights.len(), S::f32s::LEN) {
            // SAFETY: the vector is within the channels.
            unsafe {
                let weight = load(simd, weights.as_ptr().add(channel));
                for x in 0..INPUTS {
                    let weighted = load(simd, pixels[y][x].add(channel)) * weight;
                    sums[x] = weighted.mul_add(weighted, sums[x]);
                }
            }
        }
        for x in 0..INPUTS {
            energies[y][x] = sums[x].reduce_sum();
        }
    }
    energies
}

/// The rows hold the coefficients of `x(x² - A²)(x² - B²)` without each of its roots in turn, and then whole.
#[inline(always)]
fn input_line<S: Simd>([d0, d1, d2, d3, d4, d5]: [S::f32s; INPUTS]) -> [S::f32s; INPUTS] {
    let (product, sum) = (A * A * B * B, A * A + B * B);
    let (even_a, odd_a) = (d2.mul_add(-B * B, d4), d1.mul_add(-B * B, d3));
    let (even_b, odd_b) = (d2.mul_add(-A * A, d4), d1.mul_add(-A * A, d3));
    [
        d0.mul_add(product, d2.mul_add(-sum, d4)),
        odd_a.mul_add(A, even_a),
        odd_a.mul_add(-A, even_a),
        odd_b.mul_add(B, even_b),
        odd_b.mul_add(-B, even_b),
        d1.mul_add(product, d3.mul_add(-sum, d5)),
    ]
}

/// The filter's polynomial at each point, over the product of that point's distances to the others.
#[inline(always)]
fn filter_line<S: Simd>([g0, g1, g2]: [S::f32s; 3]) -> [S::f32s; INPUTS] {
    let (at_a, at_b) = (1.0 / (2.0 * A * A * (A * A - B * B)), 1.0 / (2.0 * B * B * (B * B - A * A)));
    let (even_a, even_b) = (g2.mul_add(A * A, g0), g2.mul_add(B * B, g0));
    [
        g0 * (1.0 / (A * A * B * B)),
        g1.mul_add(A, even_a) * at_a,
        g1.mul_add(-A, even_a) * at_a,
        g1.mul_add(B, even_b) * at_b,
        g1.mul_add(-B, even_b) * at_b,
        g2,
    ]
}

/// Output `i` weighs each product with its point to the power `i`.
#[inline(always)]
fn output_line<S: Simd>([m0, m1, m2, m3, m4, m5]: [S::f32s; INPUTS]) -> [S::f32s; OUTPUTS] {
    let (even_a, odd_a, even_b, odd_b) = (m1 + m2, m1 - m2, m3 + m4, m3 - m4);
    [
        m0 + even_a + even_b,
        odd_a.mul_add(A, odd_b * B),
        even_a.mul_add(A * A, even_b * (B * B)),
        odd_a.mul_add(A * A * A, odd_b.mul_add(B * B * B, m5)),
    ]
}
