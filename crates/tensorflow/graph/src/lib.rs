//! TensorFlow's graphs and files, with protocol buffers kept out of sight. Internal to Tensorkiln.
//!
//! A [`Graph`] is a [`Body`] of [`Node`]s and a [`Library`] of [`Function`]s, each with a body of the same form.
//! A [`MetaGraph`] adds what a SavedModel holds beside the graph, and a [`Checkpoint`] gives the weights.
#![forbid(unsafe_code)]

mod access;
mod attr;
mod budget;
mod checkpoint;
mod effect;
mod files;
mod function;
mod graph;
mod import;
mod literal;
mod locate;
mod meta_graph;
mod nest;
mod node;
mod objects;
mod op_def;
mod op_table;
mod origin;
mod proto;
mod replace;
mod signature;
mod state;
mod text;
mod types;

pub use access::Files;
pub use attr::{Attr, Attrs, FromAttr, FuncRef};
pub use budget::Size;
pub use checkpoint::{
    Checkpoint, Merging, SingleFile, checksum, join_slices, merge_checkpoints, write_checkpoint,
};
pub use effect::Effect;
pub use files::read_error;
pub use function::{Function, Library};
pub use graph::{Body, Graph, TensorName};
pub use literal::{Literal, encode_tensor, encode_tensor_packed, encode_tensor_typed};
pub use locate::graph_file;
pub use meta_graph::{Asset, MetaGraph, Saver};
pub use nest::Nest;
pub use node::{Node, NodeId, Port};
pub use objects::{Invocation, ObjectId, ObjectKind, Objects, Operand, Parameters, SavedFunction, Trace};
pub use op_def::{ArgDef, ArgType, AttrDef, AttrKind, OpDef};
pub use origin::with_advice;
pub use replace::{replace_whole, write_whole};
pub use signature::{SignatureDef, TensorInfo};
pub use state::VariablePart;
pub use text::{message_type, text_to_binary};
pub use types::{DataType, PartialShape};
