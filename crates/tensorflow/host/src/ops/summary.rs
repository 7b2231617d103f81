//! Summaries for TensorBoard. TensorFlow 2's writers write nothing; TensorFlow 1's ops give their `Summary` messages.

mod media;

use std::iter::zip;
use std::sync::{Arc, LazyLock};

use itertools::Itertools;
use prost::Message;
use tensorkiln_error::{Result, ensure, invalid};
use tensorkiln_graph::encode_tensor;
use tensorkiln_tensor::{ByteString, Tensor};
use tensorkiln_value::Resource;

use crate::{Call, Registry};

const WRITER_OPS: &[&str] = &[
    "CloseSummaryWriter",
    "CreateSummaryDbWriter",
    "CreateSummaryFileWriter",
    "FlushSummaryWriter",
    "WriteAudioSummary",
    "WriteGraphSummary",
    "WriteHistogramSummary",
    "WriteImageSummary",
    "WriteRawProtoSummary",
    "WriteScalarSummary",
    "WriteSummary",
];

pub(crate) fn register(ops: &mut Registry) {
    ops.add("SummaryWriter", |cx| cx.output(Resource::new(Arc::new(()))));
    WRITER_OPS.iter().for_each(|op| ops.add(op, |_| Ok(())));
    let mut add = |op, entries: fn(&Call) -> Result<Vec<Entry>>| {
        ops.add(op, move |cx| {
            let encoded = Summary { entries: entries(cx)? }.encode_to_vec();
            cx.output(Tensor::scalar(ByteString::counted(encoded, cx.budget)?))
        });
    };
    add("ScalarSummary", scalars);
    add("HistogramSummary", histogram);
    add("TensorSummary", |cx| Ok(vec![Entry { node_name: cx.node.name.clone(), ..of_tensor(cx)? }]));
    add("TensorSummaryV2", |cx| {
        let metadata = Some(cx.scalar::<ByteString>("serialized_summary_metadata")?.to_vec());
        Ok(vec![Entry { tag: tag(cx)?, metadata, ..of_tensor(cx)? }])
    });
    add("ImageSummary", media::images);
    add("AudioSummary", |cx| media::sounds(cx, cx.attr("sample_rate")?));
    add("AudioSummaryV2", |cx| media::sounds(cx, cx.scalar("sample_rate")?));
    add("MergeSummary", merged);
}

/// With the numbers of TensorFlow's `summary.proto`.
#[derive(Message)]
struct Summary {
    #[prost(message, repeated, tag = "1")]
    entries: Vec<Entry>,
}

/// Each of its optional bytes is an encoded message.
#[derive(Message)]
struct Entry {
    #[prost(bytes, tag = "1")]
    tag: Vec<u8>,
    #[prost(float, optional, tag = "2")]
    scalar: Option<f32>,
    #[prost(bytes, optional, tag = "4")]
    image: Option<Vec<u8>>,
    #[prost(bytes, optional, tag = "5")]
    histogram: Option<Vec<u8>>,
    #[prost(bytes, optional, tag = "6")]
    audio: Option<Vec<u8>>,
    #[prost(string, tag = "7")]
    node_name: String,
    #[prost(bytes, optional, tag = "8")]
    tensor: Option<Vec<u8>>,
    #[prost(bytes, optional, tag = "9")]
    metadata: Option<Vec<u8>>,
}

#[derive(Message)]
struct Histogram {
    #[prost(double, tag = "1")]
    min: f64,
    #[prost(double, tag = "2")]
    max: f64,
    #[prost(double, tag = "3")]
    count: f64,
    #[prost(double, tag = "4")]
    sum: f64,
    #[prost(double, tag = "5")]
    sum_of_squares: f64,
    #[prost(double, repeated, tag = "6")]
    limits: Vec<f64>,
    #[prost(double, repeated, tag = "7")]
    counts: Vec<f64>,
}

fn tag(cx: &Call) -> Result<Vec<u8>> {
    Ok(cx.scalar::<ByteString>("tag")?.to_vec())
}

fn of_tensor(cx: &Call) -> Result<Entry> {
    Ok(Entry { tensor: Some(encode_tensor(&cx.input("tensor")?)?), ..Entry::default() })
}

fn scalars(cx: &Call) -> Result<Vec<Entry>> {
    let (tags, values) = (cx.input("tags")?, cx.input("values")?);
    ensure!(
        tags.dims() == values.dims(),
        "the tags are {}, but the values are {}",
        tags.shape(),
        values.shape()
    );
    let entry = |(tag, value): (&ByteString, f64)| Entry {
        tag: tag.to_vec(),
        scalar: Some(value as f32),
        ..Entry::default()
    };
    Ok(zip(tags.as_slice()?, values.to_f64s()?).map(entry).collect())
}

/// The upper ends of TensorFlow's buckets, each a tenth wider than the last.
static LIMITS: LazyLock<Vec<f64>> = LazyLock::new(|| {
    let positive =
        std::iter::successors(Some(1e-12), |limit| Some(limit * 1.1)).take_while(|&limit| limit < 1e20);
    let positive = positive.chain([f64::MAX]).collect_vec();
    positive.iter().rev().map(|limit| -limit).chain([0.0]).chain(positive.iter().copied()).collect()
});

fn histogram(cx: &Call) -> Result<Vec<Entry>> {
    let values = cx.input("values")?.to_f64s()?;
    let mut counts = vec![0.0; LIMITS.len()];
    for &value in &values {
        ensure!(value.is_finite(), "a histogram cannot hold {value}");
        counts[LIMITS.partition_point(|&limit| limit <= value).min(LIMITS.len() - 1)] += 1.0;
    }
    // A run of empty buckets becomes one.
    let buckets = zip(LIMITS.iter().copied(), counts)
        .coalesce(|a, b| if a.1 + b.1 == 0.0 { Ok(b) } else { Err((a, b)) });
    let (limits, counts) = buckets.unzip();
    let histogram = Histogram {
        min: values.iter().copied().fold(f64::MAX, f64::min),
        max: values.iter().copied().fold(f64::MIN, f64::max),
        count: values.len() as f64,
        sum: values.iter().fold(0.0, |sum, value| sum + value),
        sum_of_squares: values.iter().fold(0.0, |sum, value| sum + value * value),
        limits,
        counts,
    };
    Ok(vec![Entry { tag: tag(cx)?, histogram: Some(histogram.encode_to_vec()), ..Entry::default() }])
}

fn merged(cx: &Call) -> Result<Vec<Entry>> {
    let mut entries = Vec::new();
    for input in cx.inputs("inputs")? {
        for encoded in input.as_slice::<ByteString>()? {
            entries.extend(
                Summary::decode(&encoded[..])
                    .map_err(|error| invalid!("an input is no summary: {error}"))?
                    .entries,
            );
        }
    }
    match entries.iter().map(|entry| &entry.tag).filter(|tag| !tag.is_empty()).duplicates().next() {
        Some(tag) => Err(invalid!("two summaries have the tag {:?}", String::from_utf8_lossy(tag))),
        None => Ok(entries),
    }
}
