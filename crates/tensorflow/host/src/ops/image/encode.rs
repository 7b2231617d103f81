//! The image encoding ops.

use itertools::Itertools;
use png::{BitDepth, ColorType, DeflateCompression};
use tensorkiln_error::{Result, ensure, invalid};
use tensorkiln_tensor::{ByteString, DType, Tensor};

use super::codecs::check_size;
use super::jpeg::{self, Settings};
use crate::{Call, Registry};

pub(super) fn register(ops: &mut Registry) {
    ops.add("EncodePng", encode_png);
    ops.add("EncodeJpeg", |cx| {
        let settings = Settings {
            quality: cx.attr("quality")?,
            is_progressive: cx.attr("progressive")?,
            optimizes_tables: cx.attr("optimize_size")?,
            halves_chroma: cx.attr("chroma_downsampling")?,
            is_metric: cx.attr::<&str>("density_unit")? == "cm",
            density: [cx.attr::<i64>("x_density")? as u16, cx.attr::<i64>("y_density")? as u16],
            xmp: cx.attr("xmp_metadata")?,
        };
        encode_jpeg(cx, "image", cx.attr("format")?, &settings)
    });
    ops.add("EncodeJpegVariableQuality", |cx| {
        encode_jpeg(cx, "images", "", &Settings { quality: cx.int("quality")?, ..Settings::USUAL })
    });
}

fn encode_jpeg(cx: &mut Call, input: &str, format: &str, settings: &Settings) -> Result<()> {
    let (image, dims @ [_, _, channels]) = cx.shaped(input)?;
    let fits = matches!((format, channels), ("" | "grayscale", 1) | ("" | "rgb", 3));
    ensure!(fits, "a JPEG image of the format {format:?} cannot have {channels} channels");
    check_size(&dims)?;
    let file = jpeg::encode(image.as_slice()?, dims, settings, cx.budget)?;
    cx.output(Tensor::scalar(ByteString::from(file)))
}

/// The axes before the last three are a batch.
fn encode_png(cx: &mut Call) -> Result<()> {
    let images = cx.input("image")?;
    let [ref batch @ .., height, width, channels] = *images.dims() else {
        return Err(invalid!("`image` must have at least rank 3, but is {}", images.shape()));
    };
    ensure!(!images.is_empty(), "`image` must not be empty, but is {}", images.shape());
    check_size(&[height, width, channels])?;
    let colours = [ColorType::Grayscale, ColorType::GrayscaleAlpha, ColorType::Rgb, ColorType::Rgba];
    let colours =
        colours.get(channels - 1).ok_or_else(|| invalid!("a PNG image cannot have {channels} channels"))?;
    let compression = match cx.attr::<i64>("compression")? {
        -1 => DeflateCompression::Level(6),
        0 => DeflateCompression::NoCompression,
        level @ 1..=9 => DeflateCompression::Level(level as u8),
        level => return Err(invalid!("`compression` must be from -1 to 9, but is {level}")),
    };
    let (depth, samples) = match images.dtype() {
        DType::U8 => (BitDepth::Eight, images.as_bytes()?),
        _ => (
            BitDepth::Sixteen,
            &images.as_slice::<u16>()?.iter().flat_map(|x| x.to_be_bytes()).collect_vec()[..],
        ),
    };
    let encode = |samples: &[u8]| {
        let mut file = Vec::new();
        let mut encoder = png::Encoder::new(&mut file, width as u32, height as u32);
        encoder.set_color(*colours);
        encoder.set_depth(depth);
        encoder.set_deflate_compression(compression);
        let mut writer = encoder.write_header()?;
        writer.write_image_data(samples)?;
        writer.finish().map(|()| ByteString::from(file))
    };
    let files = samples.chunks(height * width * channels * images.dtype().size()).map(|samples| {
        cx.budget.poll()?;
        encode(samples).map_err(|error| invalid!("the image cannot be encoded: {error}"))
    });
    let files = Tensor::from_vec(batch, files.try_collect()?)?;
    cx.output(files)
}
