//! The fields of `saved_object_graph.proto`, `trackable_object_graph.proto` and `struct.proto` that are read.

use bytes::Bytes;
use prost::{Message, Oneof};

use crate::proto::{MapEntry, Named, TensorShape};

#[derive(Message)]
pub(super) struct SavedObjectGraph {
    #[prost(message, repeated, tag = "1")]
    pub nodes: Vec<SavedObject>,
    #[prost(message, repeated, tag = "2")]
    pub concrete_functions: Vec<MapEntry>,
}

#[derive(Message)]
pub(super) struct SavedObject {
    #[prost(message, repeated, tag = "1")]
    pub children: Vec<Reference>,
    #[prost(oneof = "Kind", tags = "4, 5, 6, 7, 8, 9, 10")]
    pub kind: Option<Kind>,
}

#[derive(Oneof)]
pub(super) enum Kind {
    /// With the identifier of its class.
    #[prost(message, tag = "4")]
    User(Named),
    #[prost(message, tag = "5")]
    Asset(SavedAsset),
    #[prost(message, tag = "6")]
    Function(SavedFunction),
    #[prost(message, tag = "7")]
    Variable(SavedVariable),
    #[prost(message, tag = "8")]
    ConcreteFunction(SavedBareConcreteFunction),
    /// With the name of its node.
    #[prost(message, tag = "9")]
    Constant(Named),
    #[prost(bytes = "bytes", tag = "10")]
    Resource(Bytes),
}

#[derive(Message)]
pub(super) struct Reference {
    #[prost(uint32, tag = "1")]
    pub node_id: u32,
    #[prost(string, tag = "2")]
    pub local_name: String,
}

#[derive(Message)]
pub(super) struct SavedAsset {
    #[prost(uint32, tag = "1")]
    pub asset_file_def_index: u32,
}

#[derive(Message)]
pub(super) struct SavedFunction {
    #[prost(string, repeated, tag = "1")]
    pub concrete_functions: Vec<String>,
    #[prost(message, required, tag = "2")]
    pub function_spec: FunctionSpec,
}

#[derive(Message)]
pub(super) struct SavedBareConcreteFunction {
    #[prost(string, tag = "1")]
    pub concrete_function_name: String,
    #[prost(string, repeated, tag = "2")]
    pub argument_keywords: Vec<String>,
    #[prost(message, optional, tag = "4")]
    pub function_spec: Option<FunctionSpec>,
}

#[derive(Message)]
pub(super) struct FunctionSpec {
    #[prost(bytes = "bytes", tag = "1")]
    pub fullargspec: Bytes,
    #[prost(bool, tag = "2")]
    pub is_method: bool,
}

#[derive(Message)]
pub(super) struct SavedVariable {
    #[prost(int32, tag = "1")]
    pub dtype: i32,
    #[prost(message, required, tag = "2")]
    pub shape: TensorShape,
    #[prost(bool, tag = "3")]
    pub trainable: bool,
    #[prost(string, tag = "6")]
    pub name: String,
}

#[derive(Message)]
pub(super) struct SavedConcreteFunction {
    #[prost(uint32, repeated, tag = "2")]
    pub bound_inputs: Vec<u32>,
    #[prost(bytes = "bytes", tag = "3")]
    pub canonicalized_input_signature: Bytes,
    #[prost(bytes = "bytes", tag = "4")]
    pub output_signature: Bytes,
}

#[derive(Message)]
pub(super) struct TrackableObjectGraph {
    #[prost(message, repeated, tag = "1")]
    pub nodes: Vec<TrackableObject>,
}

#[derive(Message)]
pub(super) struct TrackableObject {
    #[prost(message, repeated, tag = "2")]
    pub attributes: Vec<SerializedTensor>,
}

#[derive(Message)]
pub(super) struct SerializedTensor {
    #[prost(string, tag = "3")]
    pub checkpoint_key: String,
}

#[derive(Message)]
pub(super) struct StructuredValue {
    #[prost(oneof = "Structure", tags = "1, 11, 12, 13, 14, 31, 32, 33, 34, 35, 51, 52, 53, 54, 55, 56")]
    pub kind: Option<Structure>,
}

#[derive(Oneof)]
pub(super) enum Structure {
    #[prost(bytes = "bytes", tag = "1")]
    None(Bytes),
    #[prost(double, tag = "11")]
    Float(f64),
    #[prost(sint64, tag = "12")]
    Int(i64),
    #[prost(string, tag = "13")]
    Text(String),
    #[prost(bool, tag = "14")]
    Bool(bool),
    #[prost(message, tag = "31")]
    Shape(TensorShape),
    #[prost(int32, tag = "32")]
    Type(i32),
    #[prost(message, tag = "33")]
    Spec(TensorSpec),
    #[prost(message, tag = "34")]
    Composite(Box<TypeSpec>),
    #[prost(message, tag = "35")]
    BoundedSpec(TensorSpec),
    #[prost(message, tag = "51")]
    List(Items),
    #[prost(message, tag = "52")]
    Tuple(Items),
    #[prost(message, tag = "53")]
    Dict(Dict),
    #[prost(message, tag = "54")]
    NamedTuple(NamedTuple),
    #[prost(bytes = "bytes", tag = "55")]
    Tensor(Bytes),
    #[prost(bytes = "bytes", tag = "56")]
    Array(Bytes),
}

#[derive(Message)]
pub(super) struct Items {
    #[prost(message, repeated, tag = "1")]
    pub values: Vec<StructuredValue>,
}

#[derive(Message)]
pub(super) struct Dict {
    #[prost(message, repeated, tag = "1")]
    pub fields: Vec<Field>,
}

#[derive(Message)]
pub(super) struct NamedTuple {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(message, repeated, tag = "2")]
    pub fields: Vec<Field>,
}

#[derive(Message)]
pub(super) struct Field {
    #[prost(string, tag = "1")]
    pub key: String,
    #[prost(message, required, tag = "2")]
    pub value: StructuredValue,
}

#[derive(Message)]
pub(super) struct TensorSpec {
    #[prost(message, required, tag = "2")]
    pub shape: TensorShape,
    #[prost(int32, tag = "3")]
    pub dtype: i32,
}

#[derive(Message)]
pub(super) struct TypeSpec {
    #[prost(int32, tag = "1")]
    pub class: i32,
    #[prost(message, required, tag = "2")]
    pub state: StructuredValue,
    #[prost(string, tag = "3")]
    pub class_name: String,
}
