//! From pixels to quantised coefficients, with libjpeg's rounding.

use std::array::from_fn;

use tensorkiln_error::Result;
use tensorkiln_limits::Budget;

use super::ZIGZAG;

/// The steps of T.81's annex K, for the brightness and for the colour.
#[rustfmt::skip]
const USUAL_STEPS: [[u8; 64]; 2] = [
    [
        16, 11, 10, 16,  24,  40,  51,  61,
        12, 12, 14, 19,  26,  58,  60,  55,
        14, 13, 16, 24,  40,  57,  69,  56,
        14, 17, 22, 29,  51,  87,  80,  62,
        18, 22, 37, 56,  68, 109, 103,  77,
        24, 35, 55, 64,  81, 104, 113,  92,
        49, 64, 78, 87, 103, 121, 120, 101,
        72, 92, 95, 98, 112, 100, 103,  99,
    ],
    [
        17, 18, 24, 47, 99, 99, 99, 99,
        18, 21, 26, 66, 99, 99, 99, 99,
        24, 26, 56, 99, 99, 99, 99, 99,
        47, 66, 99, 99, 99, 99, 99, 99,
        99, 99, 99, 99, 99, 99, 99, 99,
        99, 99, 99, 99, 99, 99, 99, 99,
        99, 99, 99, 99, 99, 99, 99, 99,
        99, 99, 99, 99, 99, 99, 99, 99,
    ],
];

/// The weights of red, green and blue, and an offset, in 65,536ths.
const YCBCR: [[i32; 4]; 3] =
    [[19595, 38470, 7471, 0x8000], [-11059, -21709, 32768, 0x80_7fff], [32768, -27439, -5329, 0x80_7fff]];

pub fn quantization_steps(quality: i64) -> [[u8; 64]; 2] {
    let percent = if quality < 50 { 5000 / quality.max(1) } else { 200 - 2 * quality };
    USUAL_STEPS.map(|steps| steps.map(|step| ((i64::from(step) * percent + 50) / 100).clamp(1, 255) as u8))
}

pub struct Component {
    /// From 1.
    pub id: u8,
    /// How many blocks it has along each side of a unit of all components.
    pub side: usize,
    pub rows: usize,
    pub columns: usize,
    /// Row by row, each with its coefficients in the order of the file.
    pub blocks: Vec<[i16; 64]>,
}

impl Component {
    /// The number of its quantisation and Huffman tables.
    pub fn table(&self) -> usize {
        usize::from(self.id > 1)
    }
}

/// The last row and the last column are repeated to fill the blocks at the edges.
pub fn components(
    pixels: &[u8],
    [height, width, channels]: [usize; 3],
    halves_chroma: bool,
    steps: &[[u8; 64]; 2],
    budget: &Budget,
) -> Result<Vec<Component>> {
    let most = if halves_chroma && channels == 3 { 2 } else { 1 };
    let component = |channel: usize| {
        let [red, green, blue, offset] = YCBCR[channel];
        let full = |y: usize, x: usize| match pixels
            [(y.min(height - 1) * width + x.min(width - 1)) * channels..][..channels]
        {
            [r, g, b] => (red * i32::from(r) + green * i32::from(g) + blue * i32::from(b) + offset) >> 16,
            ref grey => grey[0].into(),
        };
        let (side, shrink) = if channel == 0 { (most, 1) } else { (1, most) };
        let sample = |y: usize, x: usize| {
            if shrink == 1 {
                return full(y, x);
            }
            // Rounding down and up in turn leaves the means without a bias.
            let (top, left, bias) = (2 * y.min((height - 1) / 2), 2 * x, 1 + x as i32 % 2);
            (full(top, left) + full(top, left + 1) + full(top + 1, left) + full(top + 1, left + 1) + bias)
                >> 2
        };
        let (rows, columns) = (height.div_ceil(8 * shrink), width.div_ceil(8 * shrink));
        let mut blocks = budget.with_room(rows * columns)?;
        for row in 0..rows {
            budget.poll()?;
            blocks.extend((0..columns).map(|column| {
                let samples = from_fn(|y| from_fn(|x| sample(8 * row + y, 8 * column + x) - 128));
                quantized(samples, &steps[channel.min(1)])
            }));
        }
        Ok(Component { id: channel as u8 + 1, side, rows, columns, blocks })
    };
    (0..channels).map(component).collect()
}

/// The first pass keeps two bits of fraction, and the second leaves a factor of 8.
fn quantized(samples: [[i32; 8]; 8], steps: &[u8; 64]) -> [i16; 64] {
    let rows = samples.map(|row| transform(row, 11));
    let columns: [_; 8] = from_fn(|x| transform(rows.map(|row| row[x]), 15));
    from_fn(|k| {
        let place = usize::from(ZIGZAG[k]);
        let (value, step) = (columns[place % 8][place / 8], 8 * i32::from(steps[place]));
        ((value.abs() + step / 2) / step * value.signum()) as i16
    })
}

/// The cosine transform as Loeffler, Ligtenberg and Moschytz factor it. The constants have 13 bits of fraction, and
/// `shift` bits are rounded off.
fn transform(x: [i32; 8], shift: u32) -> [i32; 8] {
    let ([s0, s1, s2, s3], [d0, d1, d2, d3]) = (from_fn(|k| x[k] + x[7 - k]), from_fn(|k| x[k] - x[7 - k]));
    let (outer, inner) = (s0 - s3, s1 - s2);
    let (even, odd) = ((outer + inner) * 4433, (d0 + d1 + d2 + d3) * 9633);
    let (ends, middles) = ((d0 + d3) * -7373, (d1 + d2) * -20995);
    let (of_even, of_odd) = (odd - (d0 + d2) * 3196, odd - (d1 + d3) * 16069);
    [
        (s0 + s1 + s2 + s3) << 13,
        d0 * 12299 + ends + of_even,
        even + outer * 6270,
        d1 * 25172 + middles + of_odd,
        (s0 - s1 - s2 + s3) << 13,
        d2 * 16819 + middles + of_even,
        even - inner * 15137,
        d3 * 2446 + ends + of_odd,
    ]
    .map(|sum| (sum + (1 << (shift - 1))) >> shift)
}
