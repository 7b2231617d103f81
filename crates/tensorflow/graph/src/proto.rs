//! The fields of TensorFlow's protocol buffers that are read, with upstream's numbers.
//!
//! A nested message declared as `Bytes` is decoded later, or never.

use bytes::Bytes;
use prost::{Message, Oneof};
use tensorkiln_error::{Result, bad_model};

/// Decodes a message; `what` names it in the error.
pub(crate) fn decode<M: Message + Default>(bytes: &Bytes, what: &str) -> Result<M> {
    M::decode(bytes.clone()).map_err(|error| bad_model!("{what} is truncated or damaged ({error})"))
}

/// An entry of a `map<string, _>` whose values are strings or messages.
#[derive(Message)]
pub(crate) struct MapEntry {
    #[prost(string, tag = "1")]
    pub key: String,
    #[prost(bytes = "bytes", tag = "2")]
    pub value: Bytes,
}

#[derive(Message)]
pub(crate) struct GraphDef {
    #[prost(bytes = "bytes", repeated, tag = "1")]
    pub node: Vec<Bytes>,
    #[prost(message, optional, tag = "2")]
    pub library: Option<FunctionDefLibrary>,
    #[prost(message, optional, tag = "4")]
    pub versions: Option<VersionDef>,
}

#[derive(Message)]
pub(crate) struct VersionDef {
    #[prost(int32, tag = "1")]
    pub producer: i32,
    #[prost(int32, tag = "2")]
    pub min_consumer: i32,
}

#[derive(Message)]
pub(crate) struct NodeDef {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(string, tag = "2")]
    pub op: String,
    #[prost(string, repeated, tag = "3")]
    pub input: Vec<String>,
    #[prost(string, tag = "4")]
    pub device: String,
    #[prost(message, repeated, tag = "5")]
    pub attr: Vec<MapEntry>,
}

#[derive(Message)]
pub(crate) struct FunctionDefLibrary {
    #[prost(bytes = "bytes", repeated, tag = "1")]
    pub function: Vec<Bytes>,
    #[prost(message, repeated, tag = "2")]
    pub gradient: Vec<GradientDef>,
}

#[derive(Message)]
pub(crate) struct GradientDef {
    #[prost(string, tag = "1")]
    pub function_name: String,
    #[prost(string, tag = "2")]
    pub gradient_func: String,
}

/// Just the name of a `FunctionDef`.
#[derive(Message)]
pub(crate) struct FunctionName {
    #[prost(message, optional, tag = "1")]
    pub signature: Option<Named>,
}

/// Just the name of an `OpDef`.
#[derive(Message)]
pub(crate) struct Named {
    #[prost(string, tag = "1")]
    pub name: String,
}

/// Just the signature of a `FunctionDef`.
#[derive(Message)]
pub(crate) struct FunctionSignature {
    #[prost(message, optional, tag = "1")]
    pub signature: Option<OpDef>,
}

/// Just the attrs of a `FunctionDef`.
#[derive(Message)]
pub(crate) struct FunctionAttrs {
    #[prost(message, repeated, tag = "5")]
    pub attr: Vec<MapEntry>,
}

/// A `FunctionDef` without its signature.
#[derive(Message)]
pub(crate) struct FunctionBody {
    #[prost(bytes = "bytes", repeated, tag = "3")]
    pub node_def: Vec<Bytes>,
    #[prost(message, repeated, tag = "4")]
    pub ret: Vec<MapEntry>,
    #[prost(message, repeated, tag = "5")]
    pub attr: Vec<MapEntry>,
    #[prost(message, repeated, tag = "6")]
    pub control_ret: Vec<MapEntry>,
}

#[derive(Message)]
pub(crate) struct OpList {
    #[prost(bytes = "bytes", repeated, tag = "1")]
    pub op: Vec<Bytes>,
}

#[derive(Message)]
pub(crate) struct OpDef {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(message, repeated, tag = "2")]
    pub input_arg: Vec<ArgDef>,
    #[prost(message, repeated, tag = "3")]
    pub output_arg: Vec<ArgDef>,
    #[prost(message, repeated, tag = "4")]
    pub attr: Vec<AttrDef>,
    #[prost(bool, tag = "17")]
    pub is_stateful: bool,
}

#[derive(Message)]
pub(crate) struct ArgDef {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(int32, tag = "3")]
    pub dtype: i32,
    #[prost(string, tag = "4")]
    pub type_attr: String,
    #[prost(string, tag = "5")]
    pub number_attr: String,
    #[prost(string, tag = "6")]
    pub type_list_attr: String,
    #[prost(bool, tag = "16")]
    pub is_ref: bool,
}

#[derive(Message)]
pub(crate) struct AttrDef {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(string, tag = "2")]
    pub kind: String,
    #[prost(bytes = "bytes", optional, tag = "3")]
    pub default_value: Option<Bytes>,
    #[prost(bool, tag = "5")]
    pub has_minimum: bool,
    #[prost(int64, tag = "6")]
    pub minimum: i64,
    #[prost(bytes = "bytes", optional, tag = "7")]
    pub allowed_values: Option<Bytes>,
}

#[derive(Message)]
pub(crate) struct AttrValue {
    #[prost(oneof = "Value", tags = "1, 2, 3, 4, 5, 6, 7, 8, 9, 10")]
    pub value: Option<Value>,
}

#[derive(Oneof)]
pub(crate) enum Value {
    #[prost(message, tag = "1")]
    List(ListValue),
    #[prost(bytes = "bytes", tag = "2")]
    String(Bytes),
    #[prost(int64, tag = "3")]
    Int(i64),
    #[prost(float, tag = "4")]
    Float(f32),
    #[prost(bool, tag = "5")]
    Bool(bool),
    #[prost(int32, tag = "6")]
    Type(i32),
    #[prost(message, tag = "7")]
    Shape(TensorShape),
    #[prost(bytes = "bytes", tag = "8")]
    Tensor(Bytes),
    #[prost(string, tag = "9")]
    Placeholder(String),
    #[prost(message, tag = "10")]
    Func(NameAttrList),
}

#[derive(Message)]
pub(crate) struct ListValue {
    #[prost(bytes = "bytes", repeated, tag = "2")]
    pub s: Vec<Bytes>,
    #[prost(int64, repeated, tag = "3")]
    pub i: Vec<i64>,
    #[prost(float, repeated, tag = "4")]
    pub f: Vec<f32>,
    #[prost(bool, repeated, tag = "5")]
    pub b: Vec<bool>,
    #[prost(int32, repeated, tag = "6")]
    pub dtype: Vec<i32>,
    #[prost(message, repeated, tag = "7")]
    pub shape: Vec<TensorShape>,
    #[prost(bytes = "bytes", repeated, tag = "8")]
    pub tensor: Vec<Bytes>,
    #[prost(message, repeated, tag = "9")]
    pub func: Vec<NameAttrList>,
}

#[derive(Message)]
pub(crate) struct NameAttrList {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(message, repeated, tag = "2")]
    pub attr: Vec<MapEntry>,
}

#[derive(Message)]
pub(crate) struct TensorShape {
    #[prost(message, repeated, tag = "2")]
    pub dim: Vec<Dim>,
    #[prost(bool, tag = "3")]
    pub unknown_rank: bool,
}

#[derive(Message)]
pub(crate) struct Dim {
    #[prost(int64, tag = "1")]
    pub size: i64,
}

/// Just the type and shape of a `TensorProto`.
#[derive(Message)]
pub(crate) struct TensorHeader {
    #[prost(int32, tag = "1")]
    pub dtype: i32,
    #[prost(message, optional, tag = "2")]
    pub shape: Option<TensorShape>,
}

#[derive(Message)]
pub(crate) struct TensorProto {
    #[prost(int32, tag = "1")]
    pub dtype: i32,
    #[prost(message, optional, tag = "2")]
    pub shape: Option<TensorShape>,
    #[prost(bytes = "bytes", tag = "4")]
    pub content: Bytes,
    #[prost(float, repeated, tag = "5")]
    pub float_val: Vec<f32>,
    #[prost(double, repeated, tag = "6")]
    pub double_val: Vec<f64>,
    #[prost(int32, repeated, tag = "7")]
    pub int_val: Vec<i32>,
    #[prost(bytes = "bytes", repeated, tag = "8")]
    pub string_val: Vec<Bytes>,
    #[prost(float, repeated, tag = "9")]
    pub scomplex_val: Vec<f32>,
    #[prost(int64, repeated, tag = "10")]
    pub int64_val: Vec<i64>,
    #[prost(bool, repeated, tag = "11")]
    pub bool_val: Vec<bool>,
    #[prost(double, repeated, tag = "12")]
    pub dcomplex_val: Vec<f64>,
    #[prost(int32, repeated, tag = "13")]
    pub half_val: Vec<i32>,
    #[prost(uint32, repeated, tag = "16")]
    pub uint32_val: Vec<u32>,
    #[prost(uint64, repeated, tag = "17")]
    pub uint64_val: Vec<u64>,
}

#[derive(Message)]
pub(crate) struct SavedModel {
    #[prost(message, repeated, tag = "2")]
    pub meta_graphs: Vec<MetaGraphDef>,
}

#[derive(Message)]
pub(crate) struct MetaGraphDef {
    #[prost(message, required, tag = "1")]
    pub info: MetaInfoDef,
    #[prost(bytes = "bytes", tag = "2")]
    pub graph_def: Bytes,
    #[prost(message, optional, tag = "3")]
    pub saver_def: Option<SaverDef>,
    #[prost(message, repeated, tag = "4")]
    pub collection_def: Vec<MapEntry>,
    #[prost(message, repeated, tag = "5")]
    pub signature_def: Vec<MapEntry>,
    #[prost(bytes = "bytes", repeated, tag = "6")]
    pub asset_file_def: Vec<Bytes>,
    #[prost(bytes = "bytes", tag = "7")]
    pub object_graph_def: Bytes,
}

#[derive(Message)]
pub(crate) struct MetaInfoDef {
    #[prost(bytes = "bytes", tag = "2")]
    pub stripped_op_list: Bytes,
    #[prost(string, repeated, tag = "4")]
    pub tags: Vec<String>,
    #[prost(string, tag = "5")]
    pub tensorflow_version: String,
}

#[derive(Message)]
pub(crate) struct SaverDef {
    #[prost(string, tag = "1")]
    pub filename_tensor_name: String,
    #[prost(string, tag = "2")]
    pub save_tensor_name: String,
    #[prost(string, tag = "3")]
    pub restore_op_name: String,
}

#[derive(Message)]
pub(crate) struct CollectionDef {
    #[prost(message, required, tag = "1")]
    pub node_list: NodeList,
    #[prost(message, required, tag = "2")]
    pub bytes_list: BytesList,
    #[prost(message, required, tag = "5")]
    pub any_list: AnyList,
}

#[derive(Message)]
pub(crate) struct NodeList {
    #[prost(string, repeated, tag = "1")]
    pub value: Vec<String>,
}

#[derive(Message)]
pub(crate) struct BytesList {
    #[prost(bytes = "bytes", repeated, tag = "1")]
    pub value: Vec<Bytes>,
}

#[derive(Message)]
pub(crate) struct VariableDef {
    #[prost(string, tag = "1")]
    pub variable_name: String,
    #[prost(message, optional, tag = "4")]
    pub save_slice_info: Option<SaveSliceInfo>,
}

#[derive(Message)]
pub(crate) struct SaveSliceInfo {
    #[prost(string, tag = "1")]
    pub full_name: String,
    #[prost(int64, repeated, tag = "2")]
    pub full_shape: Vec<i64>,
    #[prost(int64, repeated, tag = "3")]
    pub var_offset: Vec<i64>,
    #[prost(int64, repeated, tag = "4")]
    pub var_shape: Vec<i64>,
}

/// An `Any` has the same two fields as a map's entry.
#[derive(Message)]
pub(crate) struct AnyList {
    #[prost(message, repeated, tag = "1")]
    pub value: Vec<MapEntry>,
}

#[derive(Message)]
pub(crate) struct SignatureDef {
    #[prost(message, repeated, tag = "1")]
    pub inputs: Vec<MapEntry>,
    #[prost(message, repeated, tag = "2")]
    pub outputs: Vec<MapEntry>,
    #[prost(string, tag = "3")]
    pub method_name: String,
    #[prost(message, repeated, tag = "4")]
    pub defaults: Vec<MapEntry>,
}

#[derive(Message)]
pub(crate) struct TensorInfo {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(int32, tag = "2")]
    pub dtype: i32,
    #[prost(message, optional, tag = "3")]
    pub shape: Option<TensorShape>,
    #[prost(message, optional, tag = "4")]
    pub coo_sparse: Option<CooSparse>,
    #[prost(message, optional, tag = "5")]
    pub composite: Option<CompositeTensor>,
}

#[derive(Message)]
pub(crate) struct CooSparse {
    #[prost(string, tag = "1")]
    pub values: String,
    #[prost(string, tag = "2")]
    pub indices: String,
    #[prost(string, tag = "3")]
    pub dense_shape: String,
}

#[derive(Message)]
pub(crate) struct CompositeTensor {
    #[prost(message, repeated, tag = "2")]
    pub components: Vec<TensorInfo>,
}

#[derive(Message)]
pub(crate) struct AssetFileDef {
    #[prost(message, required, tag = "1")]
    pub tensor_info: TensorInfo,
    #[prost(string, tag = "2")]
    pub filename: String,
}

#[derive(Message)]
pub(crate) struct BundleHeader {
    #[prost(int32, tag = "1")]
    pub num_shards: i32,
    /// An enum upstream: little-endian is 0, and big-endian 1.
    #[prost(bool, tag = "2")]
    pub big_endian: bool,
    #[prost(message, required, tag = "3")]
    pub version: VersionDef,
}

#[derive(Message)]
pub(crate) struct BundleEntry {
    #[prost(int32, tag = "1")]
    pub dtype: i32,
    #[prost(message, optional, tag = "2")]
    pub shape: Option<TensorShape>,
    #[prost(int32, tag = "3")]
    pub shard_id: i32,
    #[prost(uint64, tag = "4")]
    pub offset: u64,
    #[prost(uint64, tag = "5")]
    pub size: u64,
    #[prost(fixed32, tag = "6")]
    pub crc32c: u32,
    #[prost(message, repeated, tag = "7")]
    pub slices: Vec<TensorSlice>,
}

#[derive(Message)]
pub(crate) struct TensorSlice {
    #[prost(message, repeated, tag = "1")]
    pub extent: Vec<Extent>,
}

#[derive(Message)]
pub(crate) struct Extent {
    #[prost(int64, tag = "1")]
    pub start: i64,
    /// Absent for a whole axis.
    #[prost(int64, optional, tag = "2")]
    pub length: Option<i64>,
}
