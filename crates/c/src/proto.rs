//! The messages that the API takes and gives, with upstream's numbers. One declared as `Bytes` is passed on as it is.

use std::collections::BTreeMap;

use bytes::{Buf, Bytes};
use prost::{Message, Oneof};

use crate::status::{Result, failure};

/// `what` names the message in the error.
pub fn decode<M: Message + Default>(bytes: impl Buf, what: &str) -> Result<M> {
    M::decode(bytes).map_err(|error| failure!(InvalidArgument, "Invalid {what}: {error}"))
}

#[derive(Message)]
pub struct SavedModel {
    #[prost(bytes = "bytes", repeated, tag = "2")]
    pub meta_graphs: Vec<Bytes>,
}

#[derive(Message)]
pub struct MetaGraphDef {
    #[prost(message, required, tag = "1")]
    pub info: MetaInfoDef,
    #[prost(bytes = "bytes", tag = "2")]
    pub graph_def: Bytes,
}

#[derive(Message)]
pub struct MetaInfoDef {
    #[prost(string, repeated, tag = "4")]
    pub tags: Vec<String>,
}

#[derive(Clone, Message)]
pub struct GraphDef {
    #[prost(bytes = "bytes", repeated, tag = "1")]
    pub node: Vec<Bytes>,
    #[prost(message, required, tag = "2")]
    pub library: Library,
    #[prost(message, required, tag = "4")]
    pub versions: VersionDef,
}

#[derive(Clone, Message)]
pub struct Library {
    #[prost(bytes = "bytes", repeated, tag = "1")]
    pub function: Vec<Bytes>,
    #[prost(bytes = "bytes", repeated, tag = "2")]
    pub gradient: Vec<Bytes>,
}

#[derive(Message)]
pub struct FunctionDef {
    #[prost(bytes = "bytes", tag = "1")]
    pub signature: Bytes,
}

#[derive(Clone, Message)]
pub struct VersionDef {
    #[prost(int32, tag = "1")]
    pub producer: i32,
    #[prost(int32, tag = "2")]
    pub min_consumer: i32,
}

#[derive(Message)]
pub struct NodeDef {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(string, tag = "2")]
    pub op: String,
    #[prost(string, repeated, tag = "3")]
    pub input: Vec<String>,
    #[prost(string, tag = "4")]
    pub device: String,
    #[prost(btree_map = "string, message", tag = "5")]
    pub attr: BTreeMap<String, AttrValue>,
    #[prost(bytes = "bytes", optional, tag = "6")]
    pub debug_info: Option<Bytes>,
    #[prost(bytes = "bytes", optional, tag = "7")]
    pub full_type: Option<Bytes>,
}

#[derive(PartialEq, Message)]
pub struct AttrValue {
    #[prost(oneof = "Value", tags = "1, 2, 3, 4, 5, 6, 7, 8, 9, 10")]
    pub value: Option<Value>,
}

#[derive(PartialEq, Oneof)]
pub enum Value {
    #[prost(message, boxed, tag = "1")]
    List(Box<List>),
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
    #[prost(bytes = "bytes", tag = "10")]
    Func(Bytes),
}

#[derive(PartialEq, Message)]
pub struct List {
    #[prost(bytes = "bytes", repeated, tag = "2")]
    pub strings: Vec<Bytes>,
    #[prost(int64, repeated, tag = "3")]
    pub ints: Vec<i64>,
    #[prost(float, repeated, tag = "4")]
    pub floats: Vec<f32>,
    #[prost(bool, repeated, tag = "5")]
    pub bools: Vec<bool>,
    #[prost(int32, repeated, tag = "6")]
    pub types: Vec<i32>,
    #[prost(message, repeated, tag = "7")]
    pub shapes: Vec<TensorShape>,
    #[prost(bytes = "bytes", repeated, tag = "8")]
    pub tensors: Vec<Bytes>,
    #[prost(bytes = "bytes", repeated, tag = "9")]
    pub funcs: Vec<Bytes>,
}

#[derive(PartialEq, Message)]
pub struct TensorShape {
    /// A `Dim` has the layout of an `Int64Value`.
    #[prost(message, repeated, tag = "2")]
    pub dims: Vec<i64>,
    #[prost(bool, tag = "3")]
    pub unknown_rank: bool,
}

impl TensorShape {
    pub fn known(&self) -> Option<&[i64]> {
        (!self.unknown_rank).then_some(&self.dims)
    }
}

/// Just the shape of a `TensorProto`.
#[derive(Message)]
pub struct TensorHeader {
    #[prost(message, required, tag = "2")]
    pub shape: TensorShape,
}

#[derive(Message)]
pub struct OpList {
    #[prost(message, repeated, tag = "1")]
    pub op: Vec<OpDef>,
}

#[derive(Message)]
pub struct OpDef {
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
pub struct ArgDef {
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
pub struct AttrDef {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(string, tag = "2")]
    pub kind: String,
    #[prost(message, optional, tag = "3")]
    pub default_value: Option<AttrValue>,
    #[prost(bool, tag = "5")]
    pub has_minimum: bool,
    #[prost(int64, tag = "6")]
    pub minimum: i64,
    #[prost(message, optional, tag = "7")]
    pub allowed_values: Option<AttrValue>,
}

#[derive(Message)]
pub struct ConfigProto {
    #[prost(int32, tag = "2")]
    pub intra_op_parallelism_threads: i32,
    #[prost(int64, tag = "11")]
    pub operation_timeout_in_ms: i64,
}

#[derive(Message)]
pub struct RunOptions {
    #[prost(int64, tag = "2")]
    pub timeout_in_ms: i64,
}
