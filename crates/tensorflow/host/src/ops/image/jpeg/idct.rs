//! From a block's coefficients to its samples: the inverse cosine transform, with libjpeg-turbo's rounding.
//!
//! A transform runs down the columns and then along the rows, with a vector for each row. Sums wrap as they do in
//! libjpeg-turbo's SIMD code, which matters only for damaged data.

use std::array::from_fn;
use std::f64::consts::{PI, SQRT_2};
use std::iter::zip;

use tensorkiln_algorithms::vectorized;
use wide::{i16x8, u8x16};

use super::frame::DctBlock;

/// How a block becomes 8 by 8 samples. There is only one way to fewer.
#[derive(Clone, Copy, PartialEq)]
pub enum Method {
    Fast,
    Accurate,
}

type Rows = [i16x8; 8];

pub struct Transform {
    /// A block gives this many rows and columns: 1, 2, 4 or 8.
    side: usize,
    is_fast: bool,
    factors: Rows,
}

impl Transform {
    pub fn new(steps: &[u16; 64], side: usize, method: Method) -> Self {
        let is_fast = side == 8 && method == Method::Fast;
        // The fast method leaves out a factor for each frequency, and wants two bits of fraction.
        let scales: [f64; 8] = from_fn(|k| if k == 0 { 1.0 } else { (k as f64 * PI / 16.0).cos() * SQRT_2 });
        let factor = |y: usize, x: usize| {
            let (step, scale) =
                (u32::from(steps[8 * y + x]), (16384.0 * scales[y] * scales[x]).round() as u32);
            (if is_fast { (step * scale + 2048) >> 12 } else { step }) as i16
        };
        Self { side, is_fast, factors: from_fn(|y| i16x8::from_array(from_fn(|x| factor(y, x)))) }
    }

    /// Writes the samples of a row of blocks. Their rows start `stride` apart.
    pub fn apply(&self, blocks: &[DctBlock], samples: &mut [u8], stride: usize) {
        match self.side {
            8 if self.is_fast => self.each::<8>(blocks, samples, stride, fast),
            8 => self.each::<8>(
                blocks,
                samples,
                stride,
                #[inline(always)]
                |rows| accurate(rows, to_eight),
            ),
            4 => self.each::<4>(blocks, samples, stride, |rows| accurate(rows, to_four)),
            2 => self.each::<2>(blocks, samples, stride, |rows| accurate(rows, to_two)),
            _ => {
                let step = i32::from(self.factors[0].to_array()[0]);
                for (sample, block) in zip(samples, blocks) {
                    let in_ten_bits = (i32::from(block[0]) * step + 4) << 19 >> 22;
                    *sample = (in_ten_bits + 128).clamp(0, 255) as u8;
                }
            }
        }
    }

    fn each<const SIDE: usize>(
        &self,
        blocks: &[DctBlock],
        samples: &mut [u8],
        stride: usize,
        transform: impl Fn(Rows) -> Rows,
    ) {
        let mut lines = samples.chunks_mut(stride);
        let mut lines: [_; SIDE] =
            from_fn(|_| &mut lines.next().unwrap_or_default().as_chunks_mut::<SIDE>().0[..blocks.len()]);
        vectorized(
            #[inline(always)]
            || {
                for (column, block) in blocks.iter().enumerate() {
                    let rows =
                        transform(from_fn(|y| i16x8::from_array(block.as_chunks().0[y]) * self.factors[y]));
                    for (line, row) in zip(&mut lines, rows) {
                        let row = row.saturating_add(i16x8::splat(128));
                        line[column].copy_from_slice(&u8x16::narrow_i16x8(row, row).to_array()[..SIDE]);
                    }
                }
            },
        );
    }
}

#[inline(always)]
fn fast(rows: Rows) -> Rows {
    i16x8::transpose(fast_pass(i16x8::transpose(fast_pass(rows)))).map(|row| row >> 5)
}

/// Arai, Agui and Nakajima's factorisation, in 16 bits. The constants are in 256ths.
#[inline(always)]
fn fast_pass([x0, x1, x2, x3, x4, x5, x6, x7]: Rows) -> Rows {
    #[inline(always)]
    fn times(x: i16x8, constant: i16) -> i16x8 {
        (x << 2u32).mul_keep_high(i16x8::splat(constant << 6))
    }
    let (outer, inner) = (x2 + x6, times(x2 - x6, 362) - (x2 + x6));
    let [e0, e1, e2, e3] = [x0 + x4 + outer, x0 - x4 + inner, x0 - x4 - inner, x0 + x4 - outer];

    let (near, far) = (x5 - x3, x1 - x7);
    let shared = times(near + far, 473);
    let o0 = (x1 + x7) + (x5 + x3);
    let o1 = times(near, -413) - near + shared - o0;
    let o2 = times((x1 + x7) - (x5 + x3), 362) - o1;
    let o3 = shared - times(far, 277) - o2;
    [e0 + o0, e1 + o1, e2 + o2, e3 + o3, e3 - o3, e2 - o2, e1 - o1, e0 - o0]
}

/// For each of the first half of the samples, the sums of the even and of the odd frequencies. The second half mirrors
/// it, with the odd ones negated.
type Sums<const HALF: usize> = [[i32; 2]; HALF];

#[inline(always)]
fn dot<const N: usize>(values: [i16; N], weights: [i32; N]) -> i32 {
    (0..N).fold(0, |sum, at| sum.wrapping_add(i32::from(values[at]) * weights[at]))
}

/// Loeffler, Ligtenberg and Moschytz's factorisation. The weights are in 8,192ths.
#[inline(always)]
fn to_eight([x0, x1, x2, x3, x4, x5, x6, x7]: [i16; 8]) -> Sums<4> {
    let (sum, difference) = (x0.wrapping_add(x4), x0.wrapping_sub(x4));
    let (p, q) = (x7.wrapping_add(x3), x5.wrapping_add(x1));
    [
        [dot([sum, x2, x6], [8192, 10703, 4433]), dot([p, q, x1, x7], [9633, 6437, 4926, -7373])],
        [dot([difference, x2, x6], [8192, 4433, -10704]), dot([p, q, x3, x5], [-6436, 9633, 4177, -20995])],
        [dot([difference, x2, x6], [8192, -4433, 10704]), dot([p, q, x3, x5], [9633, 6437, -20995, -4176])],
        [dot([sum, x2, x6], [8192, -10703, -4433]), dot([p, q, x1, x7], [-6436, 9633, -7373, -4927])],
    ]
}

/// In 16,384ths.
#[inline(always)]
fn to_four([x0, x1, x2, x3, _, x5, x6, x7]: [i16; 8]) -> Sums<2> {
    [
        [dot([x0, x2, x6], [16384, 15137, -6270]), dot([x1, x3, x5, x7], [20995, 7373, -4926, -4176])],
        [dot([x0, x2, x6], [16384, -15137, 6270]), dot([x1, x3, x5, x7], [8697, -17799, 11893, -1730])],
    ]
}

/// In 32,768ths.
#[inline(always)]
fn to_two([x0, x1, _, x3, _, x5, _, x7]: [i16; 8]) -> Sums<1> {
    [[i32::from(x0) << 15, dot([x1, x3, x5, x7], [29692, -10426, 6967, -5906])]]
}

/// The first pass keeps two bits of fraction. The second drops them, and divides by 8.
#[inline(always)]
fn accurate<const HALF: usize>(rows: Rows, sums: impl Fn([i16; 8]) -> Sums<HALF> + Copy) -> Rows {
    let weight_bits = 15 - HALF.ilog2();
    let varies_down = (1..8).filter(|&y| HALF == 4 || y != 4).fold(i16x8::ZERO, |any, y| any | rows[y]);
    let columns = match HALF > 1 && varies_down == i16x8::ZERO {
        true => [rows[0] << 2u32; 8],
        false => accurate_pass(rows, sums, weight_bits - 2),
    };
    i16x8::transpose(accurate_pass(i16x8::transpose(columns), sums, weight_bits + 5))
}

#[inline(always)]
fn accurate_pass<const HALF: usize>(rows: Rows, sums: impl Fn([i16; 8]) -> Sums<HALF>, shift: u32) -> Rows {
    let (rows, mut results) = (rows.map(i16x8::to_array), [[0; 8]; 8]);
    let narrow = |sum: i32| (sum.wrapping_add(1 << (shift - 1)) >> shift).clamp(-32768, 32767) as i16;
    for lane in 0..8 {
        for (sample, [even, odd]) in sums(from_fn(|y| rows[y][lane])).into_iter().enumerate() {
            results[sample][lane] = narrow(even.wrapping_add(odd));
            results[2 * HALF - 1 - sample][lane] = narrow(even.wrapping_sub(odd));
        }
    }
    results.map(i16x8::from_array)
}
