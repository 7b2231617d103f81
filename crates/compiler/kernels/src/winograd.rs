//! The transforms of Winograd's F(4x4, 3x3), after Lavin and Gray, "Fast Algorithms for Convolutional Neural
//! Networks" (2015). A tile of 6x6 inputs gives 4x4 outputs with 36 multiplications for each pair of channels,
//! where the direct way takes 144.
//!
//! The interpolation points are 0, ±3/4, ±3/2 and infinity. They lose less precision than the usual 0, ±1 and ±2.

use fearless_simd::{Simd, dispatch, prelude::*};

use crate::{Arithmetic, Finish, Isa, overlapping_blocks};

pub const INPUTS: usize = 6;
pub const OUTPUTS: usize = 4;
/// The number of transformed values in a tile.
pub const POINTS: usize = INPUTS * INPUTS;

const A: f64 = 0.75;
const B: f64 = 1.5;

pub type Pixels<T> = [[*const T; INPUTS]; INPUTS];

/// A type that has the transforms.
pub trait Real:
    Arithmetic<Term = Self, Weight = Self, Source = Self, Sum = Self>
    + Copy
    + Default
    + PartialEq
    + Into<f64>
    + Send
    + Sync
{
    fn nearest(number: f64) -> Self;

    /// Transforms `channels` (at least a vector) of one tile. Point `p` goes to `transformed + p * point_stride`.
    ///
    /// # Safety
    /// Each pixel, and each point of `transformed`, has that many channels.
    unsafe fn transform_input(
        isa: Isa,
        pixels: &Pixels<Self>,
        channels: usize,
        transformed: *mut Self,
        point_stride: usize,
    );

    /// Transforms a filter's nine taps, which follow each other and have `columns` (whole vectors) each.
    ///
    /// # Safety
    /// Each tap, and each point of `transformed`, has that many columns.
    unsafe fn transform_filter(
        isa: Isa,
        taps: *const Self,
        columns: usize,
        transformed: *mut Self,
        point_stride: usize,
    );

    /// For each pixel of a tile, the sum of the squares of its channels, each multiplied by its weight first.
    ///
    /// # Safety
    /// Each pixel has as many channels as there are weights, which fill at least a vector.
    unsafe fn energies(isa: Isa, pixels: &Pixels<Self>, weights: &[Self]) -> [[f32; INPUTS]; INPUTS];

    /// Stores a tile whose sums are the products at its points.
    ///
    /// # Safety
    /// Each pixel and each point has the tile's channels.
    unsafe fn transform_output(isa: Isa, tile: &OutputTile<Self>);

    /// Stores a tile whose sums are those of its output pixels, row by row.
    ///
    /// # Safety
    /// Each pixel that is present, and its sums, have the tile's channels.
    unsafe fn store_output(isa: Isa, tile: &OutputTile<Self>);
}

/// Each type has functions of its own, so that they are compiled here, and optimised in every build.
macro_rules! reals {
    ($($type:ty),*) => {$(
        impl Real for $type {
            #[inline(always)]
            fn nearest(number: f64) -> Self {
                number as $type
            }

            unsafe fn transform_input(isa: Isa, pixels: &Pixels<Self>, channels: usize, to: *mut Self, stride: usize) {
                // SAFETY: the caller's promise.
                dispatch!(isa.0, simd => unsafe { input_with::<_, $type>(simd, pixels, channels, to, stride) });
            }

            unsafe fn transform_filter(isa: Isa, taps: *const Self, columns: usize, to: *mut Self, stride: usize) {
                // SAFETY: the caller's promise.
                dispatch!(isa.0, simd => unsafe { filter_with::<_, $type>(simd, taps, columns, to, stride) });
            }

            unsafe fn energies(isa: Isa, pixels: &Pixels<Self>, weights: &[Self]) -> [[f32; INPUTS]; INPUTS] {
                // SAFETY: the caller's promise.
                dispatch!(isa.0, simd => unsafe { energies_with::<_, $type>(simd, pixels, weights) })
            }

            unsafe fn transform_output(isa: Isa, tile: &OutputTile<Self>) {
                // SAFETY: the caller's promise.
                dispatch!(isa.0, simd => unsafe { output_with::<_, $type>(simd, tile) });
            }

            unsafe fn store_output(isa: Isa, tile: &OutputTile<Self>) {
                // SAFETY: the caller's promise.
                dispatch!(isa.0, simd => unsafe { plain_output_with::<_, $type>(simd, tile) });
            }
        }
    )*};
}

reals!(f32, f64);

/// The sums of one tile, and the output pixels that they make. Pixels outside the image are absent.
pub struct OutputTile<T> {
    /// Those of each point, or of each output pixel, are `stride` apart.
    pub sums: *const T,
    pub stride: usize,
    pub pixels: [[Option<*mut T>; OUTPUTS]; OUTPUTS],
    /// At least a vector.
    pub channels: usize,
    pub finish: Finish,
}

/// Applies a one-dimensional transform down the columns and then along the rows, giving each row to `$emit`.
macro_rules! separable {
    ($simd:ident, $line:ident, $from:expr => $to:expr, |$y:ident, $x:ident| $element:expr, |$i:ident, $row:ident| $emit:expr) => {{
        let zero = T::zero($simd);
        let mut half = [[zero; $from]; $to];
        for $x in 0..$from {
            let mut column = [zero; $from];
            for $y in 0..$from {
                column[$y] = $element;
            }
            let column = $line::<S, T>($simd, column);
            for i in 0..$to {
                half[i][$x] = column[i];
            }
        }
        for $i in 0..$to {
            let $row = $line::<S, T>($simd, half[$i]);
            $emit;
        }
    }};
}

#[inline(always)]
unsafe fn store_points<S: Simd, T: Real>(
    row: [T::Sums<S>; INPUTS],
    index: usize,
    transformed: *mut T,
    point_stride: usize,
) {
    for (x, point) in row.into_iter().enumerate() {
        // SAFETY: the caller passes a vector of every point.
        unsafe {
            transformed
                .add((index * INPUTS + x) * point_stride)
                .copy_from_nonoverlapping(point.as_slice().as_ptr(), T::Sums::<S>::LEN)
        };
    }
}

#[inline(always)]
unsafe fn input_with<S: Simd, T: Real>(
    simd: S,
    pixels: &Pixels<T>,
    channels: usize,
    transformed: *mut T,
    point_stride: usize,
) where
    T::Sums<S>: SimdFloat<S>,
{
    for channel in overlapping_blocks(channels, T::Sums::<S>::LEN) {
        // SAFETY: the vector is within the channels.
        unsafe {
            separable!(simd, input_line, INPUTS => INPUTS, |y, x| T::weights(simd, pixels[y][x].add(channel)),
                |y, row| store_points::<S, T>(row, y, transformed.add(channel), point_stride));
        }
    }
}

#[inline(always)]
unsafe fn filter_with<S: Simd, T: Real>(
    simd: S,
    taps: *const T,
    columns: usize,
    transformed: *mut T,
    point_stride: usize,
) where
    T::Sums<S>: SimdFloat<S>,
{
    for column in (0..columns).step_by(T::Sums::<S>::LEN) {
        // SAFETY: the vector is within the columns.
        unsafe {
            separable!(simd, filter_line, 3 => INPUTS, |y, x| T::weights(simd, taps.add((y * 3 + x) * columns + column)),
                |y, row| store_points::<S, T>(row, y, transformed.add(column), point_stride));
        }
    }
}

#[inline(always)]
unsafe fn output_with<S: Simd, T: Real>(simd: S, tile: &OutputTile<T>)
where
    T::Sums<S>: SimdFloat<S>,
{
    for channel in overlapping_blocks(tile.channels, T::Sums::<S>::LEN) {
        // SAFETY: the vector is within the channels.
        unsafe {
            separable!(simd, output_line, INPUTS => OUTPUTS,
            |y, x| T::weights(simd, tile.sums.add((y * INPUTS + x) * tile.stride + channel)),
            |y, row| {
                if let [Some(a), Some(b), Some(c), Some(d)] = tile.pixels[y] {
                    T::store(simd, (&tile.finish, None), row.map(|sum| [sum]), [a, b, c, d], channel);
                } else {
                    for (sum, pixel) in row.into_iter().zip(tile.pixels[y]) {
                        let Some(pixel) = pixel else { break };
                        T::store(simd, (&tile.finish, None), [[sum]], [pixel], channel);
                    }
                }
            });
        }
    }
}

#[inline(always)]
unsafe fn plain_output_with<S: Simd, T: Real>(simd: S, tile: &OutputTile<T>) {
    for (number, pixel) in tile.pixels.as_flattened().iter().enumerate() {
        let Some(pixel) = *pixel else { continue };
        for channel in overlapping_blocks(tile.channels, T::Sums::<S>::LEN) {
            // SAFETY: the vector is within the channels.
            unsafe {
                let sum = T::weights(simd, tile.sums.add(number * tile.stride + channel));
                T::store(simd, (&tile.finish, None), [[sum]], [pixel], channel);
            }
        }
    }
}

#[inline(always)]
#[allow(clippy::needless_range_loop, reason = "constant indices keep the sums in registers")]
unsafe fn energies_with<S: Simd, T: Real>(
    simd: S,
    pixels: &Pixels<T>,
    weights: &[T],
) -> [[f32; INPUTS]; INPUTS]
where
    T::Sums<S>: SimdFloat<S>,
{
    let mut energies = [[0.0; INPUTS]; INPUTS];
    for y in 0..INPUTS {
        let mut sums = [T::zero(simd); INPUTS];
        // A channel that two blocks share counts twice, in all pixels alike.
        for channel in overlapping_blocks(weights.len(), T::Sums::<S>::LEN) {
            // SAFETY: the vector is within the channels.
            unsafe {
                let weight = T::weights(simd, weights.as_ptr().add(channel));
                for x in 0..INPUTS {
                    let weighted = T::weights(simd, pixels[y][x].add(channel)) * weight;
                    sums[x] = weighted.mul_add(weighted, sums[x]);
                }
            }
        }
        for x in 0..INPUTS {
            energies[y][x] = Into::<f64>::into(sums[x].reduce_sum()) as f32;
        }
    }
    energies
}

/// `x * factor + y`.
#[inline(always)]
fn plus<S: Simd, T: Real>(simd: S, x: T::Sums<S>, factor: f64, y: T::Sums<S>) -> T::Sums<S> {
    T::add_product(simd, y, x, T::factor(simd, T::nearest(factor)))
}

/// The rows hold the coefficients of `x(x² - A²)(x² - B²)` without each of its roots in turn, and then whole.
#[inline(always)]
fn input_line<S: Simd, T: Real>(
    simd: S,
    [d0, d1, d2, d3, d4, d5]: [T::Sums<S>; INPUTS],
) -> [T::Sums<S>; INPUTS] {
    let (product, sum, plus) = (A * A * B * B, A * A + B * B, plus::<S, T>);
    let (even_a, odd_a) = (plus(simd, d2, -B * B, d4), plus(simd, d1, -B * B, d3));
    let (even_b, odd_b) = (plus(simd, d2, -A * A, d4), plus(simd, d1, -A * A, d3));
    [
        plus(simd, d0, product, plus(simd, d2, -sum, d4)),
        plus(simd, odd_a, A, even_a),
        plus(simd, odd_a, -A, even_a),
        plus(simd, odd_b, B, even_b),
        plus(simd, odd_b, -B, even_b),
        plus(simd, d1, product, plus(simd, d3, -sum, d5)),
    ]
}

/// The filter's polynomial at each point, over the product of that point's distances to the others.
#[inline(always)]
fn filter_line<S: Simd, T: Real>(simd: S, [g0, g1, g2]: [T::Sums<S>; 3]) -> [T::Sums<S>; INPUTS]
where
    T::Sums<S>: SimdFloat<S>,
{
    let at_zero = T::factor(simd, T::nearest(1.0 / (A * A * B * B)));
    let at_a = T::factor(simd, T::nearest(1.0 / (2.0 * A * A * (A * A - B * B))));
    let at_b = T::factor(simd, T::nearest(1.0 / (2.0 * B * B * (B * B - A * A))));
    let plus = plus::<S, T>;
    let (even_a, even_b) = (plus(simd, g2, A * A, g0), plus(simd, g2, B * B, g0));
    [
        g0 * at_zero,
        plus(simd, g1, A, even_a) * at_a,
        plus(simd, g1, -A, even_a) * at_a,
        plus(simd, g1, B, even_b) * at_b,
        plus(simd, g1, -B, even_b) * at_b,
        g2,
    ]
}

/// Output `i` weighs each product with its point to the power `i`.
#[inline(always)]
fn output_line<S: Simd, T: Real>(
    simd: S,
    [m0, m1, m2, m3, m4, m5]: [T::Sums<S>; INPUTS],
) -> [T::Sums<S>; OUTPUTS]
where
    T::Sums<S>: SimdFloat<S>,
{
    let (even_a, odd_a, even_b, odd_b, plus) = (m1 + m2, m1 - m2, m3 + m4, m3 - m4, plus::<S, T>);
    [
        m0 + even_a + even_b,
        plus(simd, odd_a, A, odd_b * T::factor(simd, T::nearest(B))),
        plus(simd, even_a, A * A, even_b * T::factor(simd, T::nearest(B * B))),
        plus(simd, odd_a, A * A * A, plus(simd, odd_b, B * B * B, m5)),
    ]
}
