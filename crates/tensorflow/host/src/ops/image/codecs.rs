//! Image files to pixels; JPEG and WebP have modules of their own. Every size is checked before anything of that size is allocated.

use std::fmt::Display;
use std::io::Cursor;

use tensorkiln_error::{Error, Result, ensure, invalid};
use tensorkiln_limits::Budget;
use tensorkiln_tensor::{DType, Shape, Tensor};

use crate::rows::repeated;

/// TensorFlow's limit for JPEG, applied to every format.
const MAX_SAMPLES: usize = 1 << 29;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Format {
    Jpeg,
    Png,
    Gif,
    Bmp,
    WebP,
}

impl Format {
    pub fn of(file: &[u8]) -> Result<Self> {
        match file {
            [0xff, 0xd8, 0xff, ..] => Ok(Self::Jpeg),
            [0x89, b'P', b'N', b'G', ..] => Ok(Self::Png),
            [b'G', b'I', b'F', b'8', ..] => Ok(Self::Gif),
            [b'B', b'M', ..] => Ok(Self::Bmp),
            [b'R', b'I', b'F', b'F', _, _, _, _, b'W', b'E', b'B', b'P', ..] => Ok(Self::WebP),
            _ => Err(invalid!("the {} bytes are not a JPEG, PNG, GIF, BMP or WebP image", file.len())),
        }
    }

    pub fn damaged(self, cause: impl Display) -> Error {
        invalid!("the {self} image is damaged: {cause}")
    }
}

impl Display for Format {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        let name = format!("{self:?}");
        f.write_str(&if *self == Self::WebP { name } else { name.to_uppercase() })
    }
}

pub fn check_size(dims: &[usize]) -> Result<()> {
    let samples = dims.iter().fold(1usize, |samples, &size| samples.saturating_mul(size));
    ensure!(samples > 0, "an image of shape {dims:?} is empty");
    ensure!(samples < MAX_SAMPLES, "an image of shape {dims:?} is over the limit of {MAX_SAMPLES} samples");
    Ok(())
}

pub fn blank(dims: &[usize], budget: &Budget) -> Result<Tensor> {
    check_size(dims)?;
    Tensor::zeros_within(Shape::new(DType::U8, dims)?, budget)
}

/// Gives `u16` samples if `wide`, else `u8`.
pub fn png(file: &[u8], channels: usize, wide: bool, budget: &Budget) -> Result<Tensor> {
    let damaged = |error| Format::Png.damaged(error);
    let mut decoder = png::Decoder::new(Cursor::new(file));
    decoder.set_transformations(png::Transformations::EXPAND);
    decoder.set_ignore_text_chunk(true);
    decoder.set_ignore_iccp_chunk(true);
    let mut reader = decoder.read_info().map_err(damaged)?;
    let (info, (colors, depth)) = (reader.info(), reader.output_color_type());
    let (height, width, stored) = (info.height as usize, info.width as usize, colors.samples());
    let channels = match channels {
        0 if info.color_type == png::ColorType::Indexed => stored,
        0 => info.color_type.samples(),
        _ => channels,
    };
    let (dims, sample_size) = ([height, width, channels], depth as usize / 8);
    check_size(&[height, width, channels.max(stored)])?;
    let mut samples = repeated(0u8, &[height, width, stored, sample_size], budget)?;
    reader.next_frame(&mut samples).map_err(damaged)?;
    if sample_size == 1 {
        let samples = convert_channels(samples, stored, channels, u8::MAX, |sum| (sum >> 15) as u8);
        if wide {
            return Tensor::from_vec(&dims, samples.iter().map(|&x| u16::from(x) * 257).collect());
        }
        return Tensor::from_vec(&dims, samples);
    }
    let samples = samples.as_chunks().0.iter().copied().map(u16::from_be_bytes).collect();
    let samples =
        convert_channels(samples, stored, channels, u16::MAX, |sum| ((sum + (1 << 14)) >> 15) as u16);
    if wide {
        Tensor::from_vec(&dims, samples)
    } else {
        Tensor::from_vec(&dims, samples.iter().map(|x| x.to_be_bytes()[0]).collect())
    }
}

/// Between grey, grey with alpha, RGB and RGBA. `round` finishes libpng's 15-bit sum for a grey value.
fn convert_channels<T: Copy + Into<u32>>(
    samples: Vec<T>,
    from: usize,
    to: usize,
    opaque: T,
    round: fn(u32) -> T,
) -> Vec<T> {
    if from == to {
        return samples;
    }
    let mut converted = Vec::with_capacity(samples.len() / from * to);
    for pixel in samples.chunks_exact(from) {
        match (from >= 3, to >= 3) {
            (true, true) => converted.extend_from_slice(&pixel[..3]),
            (true, false) => converted
                .push(round(9797 * pixel[0].into() + 19234 * pixel[1].into() + 3737 * pixel[2].into())),
            (false, true) => converted.extend([pixel[0]; 3]),
            (false, false) => converted.push(pixel[0]),
        }
        if to.is_multiple_of(2) {
            converted.push(if from.is_multiple_of(2) { pixel[from - 1] } else { opaque });
        }
    }
    converted
}

/// All frames, or the first alone. As in TensorFlow, the largest frame sets the size, and each frame is drawn over
/// the one before whatever its disposal method.
pub fn gif(file: &[u8], channels: usize, all_frames: bool, budget: &Budget) -> Result<Tensor> {
    ensure!(channels == 0 || channels == 3, "a GIF image has 3 channels, not {channels}");
    let damaged = |error| Format::Gif.damaged(error);
    let open = || gif::DecodeOptions::new().read_info(file).map_err(damaged);
    let (mut count, mut height, mut width) = (0, 0, 0);
    let mut decoder = open()?;
    while let Some(frame) = decoder.next_frame_info().map_err(damaged)? {
        count = if all_frames { count + 1 } else { 1 };
        (height, width) = (height.max(frame.height.into()), width.max(frame.width.into()));
    }
    let mut image = blank(&[count, height, width, 3], budget)?;
    let (pixels, _) = image.as_mut_slice::<u8>()?.as_chunks_mut::<3>();
    let mut decoder = open()?;
    let shared_palette = decoder.global_palette().unwrap_or_default().to_vec();
    for start in (0..pixels.len()).step_by(height * width) {
        let frame = decoder
            .read_next_frame()
            .map_err(damaged)?
            .ok_or_else(|| Format::Gif.damaged("a frame is missing"))?;
        let (palette, _) = frame.palette.as_ref().unwrap_or(&shared_palette).as_chunks::<3>();
        pixels.copy_within(start.saturating_sub(height * width)..start, start);
        let rows = frame.buffer.chunks_exact(usize::from(frame.width).max(1));
        for (y, row) in (frame.top.into()..height).zip(rows) {
            for (x, &color) in
                (frame.left.into()..width).zip(row).filter(|&(_, &color)| Some(color) != frame.transparent)
            {
                let rgb = palette.get(usize::from(color));
                pixels[start + y * width + x] =
                    *rgb.ok_or_else(|| Format::Gif.damaged("a colour is not in the palette"))?;
            }
        }
    }
    Ok(image)
}

/// Uncompressed rows only, with 8 bits read as grey: all that TensorFlow reads.
pub fn bmp(file: &[u8], channels: usize) -> Result<Tensor> {
    ensure!(channels != 1, "a BMP image cannot be decoded to 1 channel");
    let header = file.first_chunk::<32>().ok_or_else(|| Format::Bmp.damaged("its header is cut short"))?;
    let field = |at: usize| i32::from_le_bytes([header[at], header[at + 1], header[at + 2], header[at + 3]]);
    let (stored, top_down) = (usize::from(field(28) as u16 / 8), field(22) < 0);
    ensure!(matches!(stored, 1 | 3 | 4), "a BMP image has {stored} bytes a pixel, not 1, 3 or 4");
    let (height, width) = (field(22).unsigned_abs() as usize, field(18).max(0) as usize);
    let channels = if channels == 0 { stored } else { channels };
    check_size(&[height, width, channels.max(stored)])?;
    let row_size = (width * stored).next_multiple_of(4);
    let rows = file.get(field(10) as u32 as usize..).filter(|rows| rows.len() == height * row_size);
    let rows = rows.ok_or_else(|| {
        Format::Bmp.damaged(format_args!("its size does not fit {width} by {height} pixels"))
    })?;
    let mut samples = Vec::with_capacity(height * width * stored);
    for y in 0..height {
        samples.extend_from_slice(
            &rows[if top_down { y } else { height - 1 - y } * row_size..][..width * stored],
        );
    }
    if stored >= 3 {
        samples.chunks_exact_mut(stored).for_each(|bgr| bgr.swap(0, 2));
    }
    Tensor::from_vec(&[height, width, channels], convert_channels(samples, stored, channels, u8::MAX, |_| 0))
}
