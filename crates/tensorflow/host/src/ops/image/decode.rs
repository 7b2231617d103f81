//! The image decoding ops. As in TensorFlow, the file's first bytes choose the codec, not the op's name.

use itertools::Itertools;
use tensorkiln_error::{Result, ensure, invalid};
use tensorkiln_tensor::{ByteString, DType, Tensor};
use zune_jpeg::JpegScale;

use super::codecs::{self, Format, JpegOptions};
use crate::indices::{index_vector, sizes};
use crate::rows::take_rows;
use crate::{Call, Registry};

pub(super) fn register(ops: &mut Registry) {
    use Format::*;
    for op in ["DecodeJpeg", "DecodePng"] {
        ops.add(op, |cx| {
            let image = decode(cx, &[Jpeg, Png, Gif], true)?;
            ensure!(image.rank() == 3 || image.dims()[0] == 1, "an animation needs DecodeGif or DecodeImage");
            cx.output(still(image)?)
        });
    }
    ops.add("DecodeGif", |cx| {
        let image = decode(cx, &[Jpeg, Png, Gif], true)?;
        cx.output(if image.rank() == 4 { image } else { image.reshaped(&[&[1], image.dims()].concat())? })
    });
    ops.add("DecodeBmp", |cx| cx.output(decode(cx, &[Bmp], true)?));
    ops.add("DecodeImage", |cx| {
        let animated = cx.attr("expand_animations")?;
        let image = decode(cx, &[Jpeg, Png, Gif, Bmp], animated)?;
        cx.output(if animated { image } else { still(image)? })
    });
    ops.add("DecodeAndCropJpeg", |cx| {
        cx.output(crop(&decode(cx, &[Jpeg], true)?, &cx.ints("crop_window")?)?)
    });
    ops.add("ExtractJpegShape", |cx| {
        let (_, dims) = codecs::open_jpeg(&cx.scalar::<ByteString>("contents")?)?;
        cx.output(index_vector(cx.attr("output_type")?, dims)?)
    });
}

/// The first frame of an animation.
fn still(image: Tensor) -> Result<Tensor> {
    if image.rank() == 4 { image.row(0) } else { Ok(image) }
}

/// A GIF gives rank 4, the others rank 3.
fn decode(cx: &Call, accepted: &[Format], all_frames: bool) -> Result<Tensor> {
    let (file, attrs) = (cx.scalar::<ByteString>("contents")?, &cx.node.attrs);
    let (channels, dtype) =
        (attrs.optional("channels")?.unwrap_or(3), attrs.optional("dtype")?.unwrap_or(DType::U8));
    ensure!(matches!(channels, 0 | 1 | 3 | 4), "`channels` must be 0, 1, 3 or 4, not {channels}");
    let (format, options) = (Format::of(&file)?, jpeg_options(cx)?);
    ensure!(accepted.contains(&format), "{} cannot decode a {format} image", cx.node.op);
    let image = match format {
        Format::Jpeg => codecs::jpeg(&file, channels, options)?,
        Format::Png => codecs::png(&file, channels, dtype != DType::U8)?,
        Format::Gif => codecs::gif(&file, channels, all_frames)?,
        Format::Bmp => codecs::bmp(&file, channels)?,
    };
    fn map<A: tensorkiln_tensor::Element + Copy, B: tensorkiln_tensor::Element>(
        image: &Tensor,
        convert: impl Fn(A) -> B,
    ) -> Result<Tensor> {
        Tensor::from_vec(image.dims(), image.as_slice()?.iter().copied().map(convert).collect())
    }
    match (image.dtype(), dtype) {
        (DType::U8, DType::U16) => map(&image, |x: u8| u16::from(x) << 8),
        (DType::U8, DType::F32) => map(&image, |x: u8| f32::from(x) * (1.0 / 255.0)),
        (DType::U16, DType::F32) => map(&image, |x: u16| f32::from(x) * (1.0 / 65535.0)),
        _ => Ok(image),
    }
}

fn jpeg_options(cx: &Call) -> Result<JpegOptions> {
    let attrs = &cx.node.attrs;
    let method = attrs.optional("dct_method")?.unwrap_or("");
    ensure!(matches!(method, "" | "INTEGER_FAST" | "INTEGER_ACCURATE"), "{method:?} is not a DCT method");
    let scale = match attrs.optional::<i64>("ratio")?.unwrap_or(1) {
        1 => None,
        2 => Some(JpegScale::Half),
        4 => Some(JpegScale::Quarter),
        8 => Some(JpegScale::Eighth),
        ratio => return Err(invalid!("`ratio` must be 1, 2, 4 or 8, not {ratio}")),
    };
    Ok(JpegOptions { scale, allow_truncated: attrs.optional("try_recover_truncated")?.unwrap_or(false) })
}

fn crop(image: &Tensor, window: &[i64]) -> Result<Tensor> {
    let outside = || invalid!("the window {window:?} is not a part of the image {}", image.shape());
    let (&[top, left, height, width], &[rows, columns, channels]) =
        (&sizes(window, "crop_window")?[..], image.dims())
    else {
        return Err(outside());
    };
    if height == 0 || width == 0 || top + height > rows || left + width > columns {
        return Err(outside());
    }
    let pixels =
        (top..top + height).flat_map(|y| y * columns + left..y * columns + left + width).collect_vec();
    take_rows(&image.reshaped(&[rows * columns, channels])?, &pixels)?.reshaped(&[height, width, channels])
}
