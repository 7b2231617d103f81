//! The image decoding ops. As in TensorFlow, the file's first bytes choose the codec, not the op's name.

use tensorkiln_error::{Result, ensure, invalid};
use tensorkiln_tensor::{ByteString, DType, Tensor};

use super::codecs::{self, Format};
use super::{jpeg, webp};
use crate::indices::{index_vector, sizes};
use crate::{Call, Registry};

pub(super) fn register(ops: &mut Registry) {
    use Format::*;
    for op in ["DecodeJpeg", "DecodePng"] {
        ops.add(op, |cx| {
            let (image, format) = decode(cx, &[Jpeg, Png, Gif, WebP], true)?;
            if format != Gif {
                return cx.output(image);
            }
            ensure!(image.dims()[0] == 1, "an animation needs DecodeGif or DecodeImage");
            cx.output(still(image)?)
        });
    }
    ops.add("DecodeGif", |cx| {
        let (image, _) = decode(cx, &[Jpeg, Png, Gif, WebP], true)?;
        cx.output(if image.rank() == 4 { image } else { image.reshaped(&[&[1], image.dims()].concat())? })
    });
    ops.add("DecodeBmp", |cx| cx.output(decode(cx, &[Bmp, WebP], true)?.0));
    ops.add("DecodeWebP", |cx| cx.output(decode(cx, &[Jpeg, Png, WebP], true)?.0));
    ops.add("DecodeImage", |cx| {
        let animated = cx.attr("expand_animations")?;
        let (image, _) = decode(cx, &[Jpeg, Png, Gif, Bmp, WebP], animated)?;
        cx.output(if animated { image } else { still(image)? })
    });
    ops.add("DecodeAndCropJpeg", |cx| cx.output(decode(cx, &[Jpeg], true)?.0));
    ops.add("ExtractJpegShape", |cx| {
        let dims = jpeg::shape(&cx.scalar::<ByteString>("contents")?)?;
        cx.output(index_vector(cx.attr("output_type")?, dims)?)
    });
}

/// The first frame of an animation.
fn still(image: Tensor) -> Result<Tensor> {
    if image.rank() == 4 { image.row(0) } else { Ok(image) }
}

/// A GIF or a WebP image gives rank 4, the others rank 3.
fn decode(cx: &Call, accepted: &[Format], all_frames: bool) -> Result<(Tensor, Format)> {
    let (file, attrs) = (cx.scalar::<ByteString>("contents")?, &cx.node.attrs);
    let (channels, dtype) =
        (attrs.optional("channels")?.unwrap_or(3), attrs.optional("dtype")?.unwrap_or(DType::U8));
    ensure!(matches!(channels, 0 | 1 | 3 | 4), "`channels` must be 0, 1, 3 or 4, not {channels}");
    let (format, options) = (Format::of(&file)?, jpeg_options(cx, channels)?);
    ensure!(accepted.contains(&format), "{} cannot decode a {format} image", cx.node.op);
    let image = match format {
        Format::Jpeg => jpeg::decode(&file, &options, cx.budget)?,
        Format::Png => codecs::png(&file, channels, dtype != DType::U8, cx.budget)?,
        Format::Gif => codecs::gif(&file, channels, all_frames, cx.budget)?,
        Format::Bmp => codecs::bmp(&file, channels)?,
        Format::WebP => {
            ensure!(dtype == DType::U8, "a WebP image can be decoded only to u8, not {dtype}");
            webp::decode(&file, channels, all_frames, cx.budget)?
        }
    };
    fn map<A: tensorkiln_tensor::Element + Copy, B: tensorkiln_tensor::Element>(
        image: &Tensor,
        convert: impl Fn(A) -> B,
    ) -> Result<Tensor> {
        Tensor::from_vec(image.dims(), image.as_slice()?.iter().copied().map(convert).collect())
    }
    let image = match (image.dtype(), dtype) {
        (DType::U8, DType::U16) => map(&image, |x: u8| u16::from(x) << 8),
        (DType::U8, DType::F32) => map(&image, |x: u8| f32::from(x) * (1.0 / 255.0)),
        (DType::U16, DType::F32) => map(&image, |x: u16| f32::from(x) * (1.0 / 65535.0)),
        _ => Ok(image),
    };
    Ok((image?, format))
}

/// The ops that lack these attrs decode as their defaults do.
fn jpeg_options(cx: &Call, channels: usize) -> Result<jpeg::Options> {
    let attrs = &cx.node.attrs;
    let method = match attrs.optional("dct_method")?.unwrap_or("") {
        "" | "INTEGER_FAST" => jpeg::Method::Fast,
        "INTEGER_ACCURATE" => jpeg::Method::Accurate,
        method => return Err(invalid!("{method:?} is not a DCT method")),
    };
    let ratio = attrs.optional::<i64>("ratio")?.unwrap_or(1);
    ensure!(matches!(ratio, 1 | 2 | 4 | 8), "`ratio` must be 1, 2, 4 or 8, not {ratio}");
    Ok(jpeg::Options {
        channels,
        ratio: ratio as usize,
        method,
        interpolates: attrs.optional("fancy_upscaling")?.unwrap_or(true),
        recovers: attrs.optional("try_recover_truncated")?.unwrap_or(false),
        acceptable_fraction: attrs.optional("acceptable_fraction")?.unwrap_or(1.0),
        crop: (cx.node.op == "DecodeAndCropJpeg").then(|| crop_window(cx)).transpose()?,
    })
}

fn crop_window(cx: &Call) -> Result<[usize; 4]> {
    let window = sizes(&cx.ints("crop_window")?, "crop_window")?;
    window.try_into().map_err(|window| invalid!("`crop_window` must be 4 numbers, but is {window:?}"))
}
