//! WebP files (RFC 9649) to the pixels that libwebp gives. `image-webp` decodes each picture. The frames of an
//! animation are put together here, since that crate blends them with another rounding.

use std::io::Cursor;
use std::iter::{from_fn, zip};
use std::ops::Range;

use image_webp::WebPDecoder;
use itertools::Itertools;
use tensorkiln_error::{Error, Result, ensure};
use tensorkiln_limits::Budget;
use tensorkiln_tensor::Tensor;

use super::codecs::{Format, blank};

type Pixel = [u8; 4];

fn damaged(cause: impl std::fmt::Display) -> Error {
    Format::WebP.damaged(cause)
}

/// `[frames, height, width, channels]`, with all frames or the first alone. An animation always has four channels.
pub fn decode(file: &[u8], channels: usize, all_frames: bool, budget: &Budget) -> Result<Tensor> {
    let mut decoder = WebPDecoder::new(Cursor::new(file)).map_err(damaged)?;
    let ((width, height), stored) = (decoder.dimensions(), 3 + usize::from(decoder.has_alpha()));
    ensure!(channels == 0 || channels == stored, "the WebP image has {stored} channels, not {channels}");
    let (height, width) = (height as usize, width as usize);
    if !decoder.is_animated() {
        let mut image = blank(&[1, height, width, stored], budget)?;
        decoder.read_image(image.as_mut_slice()?).map_err(damaged)?;
        return Ok(image);
    }
    let frames =
        chunks(&file[12..]).filter(|(tag, _)| tag == b"ANMF").take(if all_frames { usize::MAX } else { 1 });
    let frames: Vec<_> = frames.map(|(_, body)| Frame::read(body, height, width)).try_collect()?;
    ensure!(!all_frames || frames.len() == decoder.num_frames() as usize, "the WebP animation is cut short");
    let mut image = blank(&[frames.len(), height, width, 4], budget)?;
    animate(&frames, image.as_mut_slice()?.as_chunks_mut().0, [height, width], budget)?;
    Ok(image)
}

/// The tags and bodies of a run of RIFF chunks.
fn chunks(mut bytes: &[u8]) -> impl Iterator<Item = ([u8; 4], &[u8])> {
    from_fn(move || {
        let (&tag, rest) = bytes.split_first_chunk()?;
        let (&size, rest) = rest.split_first_chunk()?;
        let (body, rest) = rest.split_at_checked(u32::from_le_bytes(size) as usize)?;
        bytes = rest.get(body.len() % 2..).unwrap_or_default();
        Some((tag, body))
    })
}

struct Frame<'a> {
    rows: Range<usize>,
    columns: Range<usize>,
    blends: bool,
    /// Whether its area is cleared before the next frame.
    is_erased: bool,
    /// The width and the height, as the file has them.
    size: &'a [u8],
    picture: &'a [u8],
}

impl<'a> Frame<'a> {
    fn read(body: &'a [u8], height: usize, width: usize) -> Result<Self> {
        let (header, picture) =
            body.split_first_chunk::<16>().ok_or_else(|| damaged("a frame is cut short"))?;
        let field =
            |k: usize| u32::from_le_bytes([header[3 * k], header[3 * k + 1], header[3 * k + 2], 0]) as usize;
        let [columns, rows] = [0, 1].map(|k| 2 * field(k)..2 * field(k) + field(k + 2) + 1);
        if rows.end > height || columns.end > width {
            return Err(damaged("a frame lies outside the canvas"));
        }
        Ok(Self {
            rows,
            columns,
            blends: header[15] & 2 == 0,
            is_erased: header[15] & 1 != 0,
            size: &header[6..12],
            picture,
        })
    }

    fn has_alpha(&self) -> bool {
        chunks(self.picture).any(|(tag, body)| {
            &tag == b"ALPH" || (&tag == b"VP8L" && body.get(4).is_some_and(|bits| bits & 16 != 0))
        })
    }

    /// Decodes the frame as a file of its own.
    fn pixels(&self, budget: &Budget) -> Result<Vec<Pixel>> {
        let is_lossless = chunks(self.picture).any(|(tag, _)| &tag == b"VP8L");
        let flags = [if is_lossless || self.has_alpha() { 16 } else { 0 }, 0, 0, 0];
        let length = (self.picture.len() as u32).saturating_add(22).to_le_bytes();
        let file = [b"RIFF", &length[..], b"WEBPVP8X\x0a\0\0\0", &flags, self.size, self.picture].concat();
        let mut decoder = WebPDecoder::new(Cursor::new(file)).map_err(damaged)?;
        let channels = 3 + usize::from(decoder.has_alpha());
        let mut samples = blank(&[self.rows.len(), self.columns.len(), channels], budget)?;
        decoder.read_image(samples.as_mut_slice()?).map_err(damaged)?;
        let widen =
            |pixel: &[u8]| std::array::from_fn(|channel| pixel.get(channel).copied().unwrap_or(u8::MAX));
        Ok(samples.as_slice()?.chunks(channels).map(widen).collect())
    }

    fn covers(&self, [height, width]: [usize; 2]) -> bool {
        self.rows.len() == height && self.columns.len() == width
    }
}

/// Draws each frame on a canvas of its own, which starts as zeros.
fn animate(
    frames: &[Frame],
    canvases: &mut [Pixel],
    size @ [height, width]: [usize; 2],
    budget: &Budget,
) -> Result<()> {
    // A key frame owes nothing to those before it, and is not blended.
    let (mut is_key, mut erased) = (true, None::<&Frame>);
    for (frame, start) in zip(frames, (0..).step_by(height * width)) {
        budget.poll()?;
        is_key = start == 0
            || (frame.covers(size) && !(frame.blends && frame.has_alpha()))
            || erased.is_some_and(|previous| is_key || previous.covers(size));
        if !is_key {
            canvases.copy_within(start - height * width..start, start);
        }
        let canvas = &mut canvases[start..];
        if let Some(Frame { rows, columns, .. }) = erased {
            rows.clone().for_each(|y| canvas[y * width..][columns.clone()].fill([0; 4]));
        }
        for ((y, x), pixel) in
            zip(frame.rows.clone().cartesian_product(frame.columns.clone()), frame.pixels(budget)?)
        {
            let is_bare =
                is_key || erased.is_some_and(|area| area.rows.contains(&y) && area.columns.contains(&x));
            let place = &mut canvas[y * width + x];
            *place = if frame.blends && !is_bare { blend(pixel, *place) } else { pixel };
        }
        erased = frame.is_erased.then_some(frame);
    }
    Ok(())
}

fn blend(over: Pixel, under: Pixel) -> Pixel {
    let own = match over[3] {
        0 => return under,
        u8::MAX => return over,
        alpha => u32::from(alpha),
    };
    let other = (u32::from(under[3]) * (256 - own)) >> 8;
    let mixed = |channel: usize| u32::from(over[channel]) * own + u32::from(under[channel]) * other;
    let [r, g, b] = [0, 1, 2].map(|channel| ((mixed(channel) * ((1 << 24) / (own + other))) >> 24) as u8);
    [r, g, b, (own + other) as u8]
}
