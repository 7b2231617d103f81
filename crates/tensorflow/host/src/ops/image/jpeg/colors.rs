//! From a row of each component's samples to a row of grey or RGB pixels.

use std::array::from_fn;

use tensorkiln_algorithms::vectorized;
use tensorkiln_error::{Result, invalid};

use super::frame::{Colors, JpegFrame};

#[derive(Clone, Copy)]
pub enum Conversion {
    /// The first component is the brightness.
    FirstToGrey,
    RgbToGrey,
    GreyToRgb,
    RgbToRgb,
    YCbCrToRgb,
    CmykToRgb {
        is_inverted: bool,
    },
    YcckToRgb,
}

impl Conversion {
    pub fn new(frame: &JpegFrame, channels: usize) -> Result<Self> {
        Ok(match (frame.colors, channels) {
            (Colors::Grey, 0 | 1) | (Colors::YCbCr, 1) => Self::FirstToGrey,
            (Colors::Rgb, 1) => Self::RgbToGrey,
            (Colors::Grey, 3) => Self::GreyToRgb,
            (Colors::Rgb, 0 | 3) => Self::RgbToRgb,
            (Colors::YCbCr, 0 | 3) => Self::YCbCrToRgb,
            (Colors::Cmyk { is_inverted }, 0 | 3) => Self::CmykToRgb { is_inverted },
            (Colors::Ycck, 0 | 3) => Self::YcckToRgb,
            _ => {
                let count = frame.components.len();
                return Err(invalid!(
                    "a JPEG image of {count} components cannot be decoded with `channels` {channels}"
                ));
            }
        })
    }

    /// How many of the file's components it reads.
    pub fn components(self) -> usize {
        match self {
            Self::FirstToGrey | Self::GreyToRgb => 1,
            Self::RgbToGrey | Self::RgbToRgb | Self::YCbCrToRgb => 3,
            Self::CmykToRgb { .. } | Self::YcckToRgb => 4,
        }
    }

    pub fn channels(self) -> usize {
        if matches!(self, Self::FirstToGrey | Self::RgbToGrey) { 1 } else { 3 }
    }

    pub fn apply(self, samples: [&[u8]; 4], pixels: &mut [u8]) {
        match self {
            Self::FirstToGrey => pixels.copy_from_slice(samples[0]),
            Self::RgbToGrey => each(samples, pixels, |rgb| [brightness(rgb)]),
            Self::GreyToRgb => each(samples, pixels, |[grey]| [grey; 3]),
            Self::RgbToRgb => each(samples, pixels, |rgb: [u8; 3]| rgb),
            Self::YCbCrToRgb => each(samples, pixels, rgb),
            Self::CmykToRgb { is_inverted: true } => {
                each(samples, pixels, |[c, m, y, k]| darken([c, m, y], k))
            }
            Self::CmykToRgb { is_inverted: false } => {
                each(samples, pixels, |[c, m, y, k]: [u8; 4]| darken([!c, !m, !y], !k))
            }
            Self::YcckToRgb => {
                each(samples, pixels, |[y, cb, cr, k]| darken(rgb([y, cb, cr]).map(|it| !it), k))
            }
        }
    }
}

fn each<const FROM: usize, const TO: usize>(
    samples: [&[u8]; 4],
    pixels: &mut [u8],
    convert: impl Fn([u8; FROM]) -> [u8; TO],
) {
    vectorized(
        #[inline(always)]
        || {
            let pixels = pixels.as_chunks_mut::<TO>().0;
            let samples: [_; FROM] = from_fn(|component| &samples[component][..pixels.len()]);
            for (x, target) in pixels.iter_mut().enumerate() {
                let pixel = convert(from_fn(|component| samples[component][x]));
                // Stored whole, a pixel is an integer of 24 bits, which is not vectorised.
                (0..TO).for_each(|channel| target[channel] = pixel[channel]);
            }
        },
    );
}

/// JFIF's formulas, with factors in 65,536ths. Each is split into a whole number and a rest that fits 16 bits.
#[inline(always)]
fn rgb([y, cb, cr]: [u8; 3]) -> [u8; 3] {
    let (y, cb, cr) = (i16::from(y), i16::from(cb) - 128, i16::from(cr) - 128);
    let rounded = |x: i16, factor: i32| (((i32::from(2 * x) * factor) >> 16) as i16 + 1) >> 1;
    let green = ((-22554 * i32::from(cb) + 18734 * i32::from(cr) + 32768) >> 16) as i16;
    [y + cr + rounded(cr, 26345), y - cr + green, y + 2 * cb + rounded(cb, -14942)]
        .map(|it| it.clamp(0, 255) as u8)
}

#[inline(always)]
fn brightness(rgb: [u8; 3]) -> u8 {
    let [red, green, blue] = rgb.map(u32::from);
    ((19595 * red + 38470 * green + 7471 * blue + 32768) >> 16) as u8
}

#[inline(always)]
fn darken(colors: [u8; 3], light: u8) -> [u8; 3] {
    colors.map(|color| (u16::from(color) * u16::from(light) / 255) as u8)
}
