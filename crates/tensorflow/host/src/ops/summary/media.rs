//! Summaries of images and sounds, which hold them as PNG and WAV files.

use std::iter::zip;

use prost::Message;
use tensorkiln_error::{Result, ensure};
use tensorkiln_graph::Attrs;
use tensorkiln_tensor::{ByteString, DType, Tensor};

use super::{Entry, tag};
use crate::Call;
use crate::call::Helper;

#[derive(Message)]
struct Image {
    #[prost(uint64, tag = "1")]
    height: u64,
    #[prost(uint64, tag = "2")]
    width: u64,
    #[prost(uint64, tag = "3")]
    channels: u64,
    #[prost(bytes, tag = "4")]
    file: Vec<u8>,
}

#[derive(Message)]
struct Audio {
    #[prost(float, tag = "1")]
    sample_rate: f32,
    #[prost(uint64, tag = "2")]
    channels: u64,
    #[prost(uint64, tag = "3")]
    frames: u64,
    #[prost(bytes, tag = "4")]
    file: Vec<u8>,
    #[prost(string, tag = "5")]
    content_type: String,
}

/// An entry for each of the batch's first items, whose tags are numbered if there may be several.
fn entries(
    cx: &Call,
    kind: &str,
    limit: usize,
    entry: impl Fn(Tensor) -> Result<Entry>,
) -> Result<Vec<Entry>> {
    let (batch, tag) = (cx.input("tensor")?, tag(cx)?);
    let tagged = |position| {
        let ending = if limit > 1 { format!("/{kind}/{position}") } else { format!("/{kind}") };
        Ok(Entry { tag: [&tag, ending.as_bytes()].concat(), ..entry(batch.row(position)?)? })
    };
    (0..limit.min(batch.dims()[0])).map(tagged).collect()
}

fn encoded(cx: &Call, op: &str, inputs: &[Tensor]) -> Result<Vec<u8>> {
    let inputs = inputs.iter().map(|input| input.clone().into()).collect();
    let outputs = Helper::new(cx.node, op, Attrs::new())?.run(cx.host, cx.budget, inputs)?;
    Ok(outputs[0].as_tensor()?.to_scalar::<ByteString>()?.to_vec())
}

pub(super) fn images(cx: &Call) -> Result<Vec<Entry>> {
    let batch = cx.input_of_rank("tensor", 4)?;
    let [height, width, channels] = [1, 2, 3].map(|axis| batch.dims()[axis] as u64);
    ensure!(matches!(channels, 1 | 3 | 4), "images must have 1, 3 or 4 channels, but are {}", batch.shape());
    entries(cx, "image", cx.attr("max_images")?, |image| {
        let pixels =
            if image.dtype() == DType::U8 { image } else { stretched(&image, &cx.attr("bad_color")?)? };
        let file = encoded(cx, "EncodePng", &[pixels])?;
        Ok(Entry { image: Some(Image { height, width, channels, file }.encode_to_vec()), ..Entry::default() })
    })
}

/// Scales floats to fill a byte, with zero in its middle if any is negative. A pixel that is not finite gets `bad_color`.
fn stretched(image: &Tensor, bad_color: &Tensor) -> Result<Tensor> {
    let (channels, bad_color) = (image.dims()[2], bad_color.as_slice::<u8>()?);
    ensure!(bad_color.len() >= channels, "`bad_color` must have {channels} channels");
    let values: Vec<_> = image.to_f64s()?.into_iter().map(|value| value as f32).collect();
    let is_finite = |pixel: &&[f32]| pixel.iter().all(|value| value.is_finite());
    let finite = || values.chunks(channels).filter(is_finite).flatten();
    let (range, offset) = if finite().any(|&value| value < 0.0) { (127.0, 128.0) } else { (255.0, 0.0) };
    let largest = finite().fold(0.0, |largest, value| value.abs().max(largest));
    let scale = if largest < 1e-6 { 0.0 } else { range / largest };
    let bytes = values.chunks(channels).flat_map(|pixel| {
        let is_good = is_finite(&pixel);
        zip(pixel, bad_color)
            .map(move |(value, &bad)| if is_good { (value * scale + offset) as u8 } else { bad })
    });
    Tensor::from_vec(image.dims(), bytes.collect())
}

pub(super) fn sounds(cx: &Call, sample_rate: f32) -> Result<Vec<Entry>> {
    let batch = cx.input("tensor")?;
    ensure!(matches!(batch.rank(), 2 | 3), "sounds must have rank 2 or 3, but are {}", batch.shape());
    ensure!(sample_rate > 0.0, "`sample_rate` must be positive, but is {sample_rate}");
    let (frames, channels) = (batch.dims()[1], batch.dims().get(2).copied().unwrap_or(1));
    let whole_rate = Tensor::scalar((sample_rate.round_ties_even() as i32).max(1));
    entries(cx, "audio", cx.attr("max_outputs")?, |sound| {
        let file = encoded(cx, "EncodeWav", &[sound.reshaped(&[frames, channels])?, whole_rate.clone()])?;
        let (channels, frames, content_type) = (channels as u64, frames as u64, "audio/wav".to_owned());
        let audio = Audio { sample_rate, channels, frames, file, content_type };
        Ok(Entry { audio: Some(audio.encode_to_vec()), ..Entry::default() })
    })
}
