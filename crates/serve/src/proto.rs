//! The fields of TensorFlow Serving's requests and responses that are used, with upstream's numbers.
//!
//! A nested message declared as `Bytes` is decoded elsewhere, or passed on as it is. Classification and regression
//! have messages of one layout, and share them here.

use std::collections::BTreeMap;

use bytes::Bytes;
use prost::encoding::{self, WireType};
use prost::{Message, Oneof};
use tensorkiln::Result;
use tensorkiln::unstable::errors::invalid;

use crate::status::Status;

pub fn decode<M: Message + Default>(bytes: Bytes) -> Result<M> {
    M::decode(bytes).map_err(|error| invalid!("{error}"))
}

/// The memory that an example or a string takes beside its text, first in a decoded message and then in a tensor.
pub const ITEM_BYTES: usize = 64;

/// The memory that a request takes once decoded, beyond its own length. An empty item is sent in two bytes.
pub fn decoded_overhead(request: &[u8]) -> usize {
    /// A request holds a list of examples or a tensor at the second level, and their items at the third.
    const LEVELS: usize = 3;
    count_items(request, LEVELS).saturating_mul(ITEM_BYTES)
}

/// The fields that have a length, in a message and those nested in it, up to the first damage.
fn count_items(mut message: &[u8], levels: usize) -> usize {
    let mut count = 0;
    while levels > 0
        && !message.is_empty()
        && let Ok((tag, wire_type)) = encoding::decode_key(&mut message)
    {
        let mut field = message;
        if encoding::skip_field(wire_type, tag, &mut message, <_>::default()).is_err() {
            break;
        }
        if wire_type == WireType::LengthDelimited
            && let Ok(length) = prost::decode_length_delimiter(&mut field)
        {
            count += 1 + count_items(&field[..length], levels - 1);
        }
    }
    count
}

#[derive(Clone, Message)]
pub struct ModelSpec {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(message, optional, tag = "2")]
    pub version: Option<i64>,
    #[prost(string, tag = "3")]
    pub signature_name: String,
    #[prost(string, optional, tag = "4")]
    pub version_label: Option<String>,
}

/// A `GetModelStatusRequest` or a `GetModelMetadataRequest`.
#[derive(Message)]
pub struct ModelQuery {
    #[prost(message, optional, tag = "1")]
    pub model_spec: Option<ModelSpec>,
    #[prost(string, repeated, tag = "2")]
    pub metadata_field: Vec<String>,
}

#[derive(Message)]
pub struct PredictRequest {
    #[prost(message, optional, tag = "1")]
    pub model_spec: Option<ModelSpec>,
    #[prost(btree_map = "string, bytes", tag = "2")]
    pub inputs: BTreeMap<String, Bytes>,
    #[prost(string, repeated, tag = "3")]
    pub output_filter: Vec<String>,
}

#[derive(Message)]
pub struct PredictResponse {
    #[prost(btree_map = "string, bytes", tag = "1")]
    pub outputs: BTreeMap<String, Vec<u8>>,
    #[prost(message, required, tag = "2")]
    pub model_spec: ModelSpec,
}

/// A `ClassificationRequest` or a `RegressionRequest`.
#[derive(Message)]
pub struct ExamplesRequest {
    #[prost(message, optional, tag = "1")]
    pub model_spec: Option<ModelSpec>,
    #[prost(message, required, tag = "2")]
    pub input: Input,
}

/// A `ClassificationResponse` or a `RegressionResponse`.
#[derive(Message)]
pub struct ExamplesResponse {
    #[prost(bytes = "vec", tag = "1")]
    pub result: Vec<u8>,
    #[prost(message, required, tag = "2")]
    pub model_spec: ModelSpec,
}

#[derive(Clone, Message)]
pub struct Input {
    #[prost(message, optional, tag = "1")]
    pub example_list: Option<ExampleList>,
    #[prost(message, optional, tag = "2")]
    pub example_list_with_context: Option<ExampleList>,
}

#[derive(Clone, Message)]
pub struct ExampleList {
    #[prost(bytes = "bytes", repeated, tag = "1")]
    pub examples: Vec<Bytes>,
    #[prost(bytes = "bytes", tag = "2")]
    pub context: Bytes,
}

#[derive(Message)]
pub struct Example {
    #[prost(message, required, tag = "1")]
    pub features: Features,
}

#[derive(Message)]
pub struct Features {
    #[prost(btree_map = "string, message", tag = "1")]
    pub feature: BTreeMap<String, Feature>,
}

#[derive(PartialEq, Message)]
pub struct Feature {
    #[prost(message, optional, tag = "1")]
    pub bytes_list: Option<BytesList>,
    #[prost(message, optional, tag = "2")]
    pub float_list: Option<FloatList>,
    #[prost(message, optional, tag = "3")]
    pub int64_list: Option<Int64List>,
}

#[derive(PartialEq, Message)]
pub struct BytesList {
    #[prost(bytes = "bytes", repeated, tag = "1")]
    pub value: Vec<Bytes>,
}

#[derive(PartialEq, Message)]
pub struct FloatList {
    #[prost(float, repeated, tag = "1")]
    pub value: Vec<f32>,
}

#[derive(PartialEq, Message)]
pub struct Int64List {
    #[prost(int64, repeated, tag = "1")]
    pub value: Vec<i64>,
}

#[derive(Message)]
pub struct ClassificationResult {
    #[prost(message, repeated, tag = "1")]
    pub classifications: Vec<Classifications>,
}

#[derive(Message)]
pub struct Classifications {
    #[prost(message, repeated, tag = "1")]
    pub classes: Vec<Class>,
}

#[derive(Message)]
pub struct Class {
    #[prost(bytes = "bytes", tag = "1")]
    pub label: Bytes,
    #[prost(float, tag = "2")]
    pub score: f32,
}

#[derive(Message)]
pub struct RegressionResult {
    /// A `Regression` has the layout of a `FloatValue`.
    #[prost(message, repeated, tag = "1")]
    pub regressions: Vec<f32>,
}

#[derive(Message)]
pub struct MultiInferenceRequest {
    #[prost(message, repeated, tag = "1")]
    pub tasks: Vec<InferenceTask>,
    #[prost(message, required, tag = "2")]
    pub input: Input,
}

#[derive(Message)]
pub struct InferenceTask {
    #[prost(message, optional, tag = "1")]
    pub model_spec: Option<ModelSpec>,
    #[prost(string, tag = "2")]
    pub method_name: String,
}

#[derive(Message)]
pub struct MultiInferenceResponse {
    #[prost(message, repeated, tag = "1")]
    pub results: Vec<InferenceResult>,
}

#[derive(Message)]
pub struct InferenceResult {
    #[prost(message, required, tag = "1")]
    pub model_spec: ModelSpec,
    #[prost(oneof = "Inference", tags = "2, 3")]
    pub result: Option<Inference>,
}

#[derive(Oneof)]
pub enum Inference {
    #[prost(message, tag = "2")]
    Classes(ClassificationResult),
    #[prost(message, tag = "3")]
    Values(RegressionResult),
}

#[derive(Message)]
pub struct GetModelMetadataResponse {
    #[prost(message, required, tag = "1")]
    pub model_spec: ModelSpec,
    #[prost(btree_map = "string, message", tag = "2")]
    pub metadata: BTreeMap<String, Any>,
}

#[derive(PartialEq, Message)]
pub struct Any {
    #[prost(string, tag = "1")]
    pub type_url: String,
    #[prost(bytes = "vec", tag = "2")]
    pub value: Vec<u8>,
}

#[derive(Message)]
pub struct SignatureDefMap {
    #[prost(btree_map = "string, bytes", tag = "1")]
    pub signature_def: BTreeMap<String, Bytes>,
}

#[derive(Message)]
pub struct GetModelStatusResponse {
    #[prost(message, repeated, tag = "1")]
    pub model_version_status: Vec<ModelVersionStatus>,
}

#[derive(Message)]
pub struct ModelVersionStatus {
    #[prost(int64, tag = "1")]
    pub version: i64,
    #[prost(int32, tag = "2")]
    pub state: i32,
    #[prost(message, required, tag = "3")]
    pub status: StatusProto,
}

#[derive(Message)]
pub struct StatusProto {
    #[prost(int32, tag = "1")]
    pub error_code: i32,
    #[prost(string, tag = "2")]
    pub error_message: String,
}

impl From<Option<Status>> for StatusProto {
    fn from(error: Option<Status>) -> Self {
        error.map_or_else(Self::default, |error| Self {
            error_code: error.code.into(),
            error_message: error.message,
        })
    }
}

#[derive(Message)]
pub struct ReloadConfigRequest {
    #[prost(bytes = "bytes", tag = "1")]
    pub config: Bytes,
}

#[derive(Message)]
pub struct ReloadConfigResponse {
    #[prost(message, required, tag = "1")]
    pub status: StatusProto,
}

/// A record of a warm-up file.
#[derive(Message)]
pub struct PredictionLog {
    #[prost(oneof = "Logged", tags = "2, 3, 4, 5, 6, 7")]
    pub logged: Option<Logged>,
}

#[derive(Oneof)]
pub enum Logged {
    #[prost(message, tag = "2")]
    Classify(Exchange),
    #[prost(message, tag = "3")]
    Regress(Exchange),
    #[prost(message, tag = "4")]
    MultiInference(Exchange),
    #[prost(message, tag = "5")]
    SessionRun(Exchange),
    #[prost(message, tag = "6")]
    Predict(Exchange),
    #[prost(message, tag = "7")]
    PredictStreamed(Exchange),
}

#[derive(Message)]
pub struct Exchange {
    #[prost(bytes = "bytes", tag = "1")]
    pub request: Bytes,
}
