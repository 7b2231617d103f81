//! TensorFlow's graphs and files, with protocol buffers kept out of sight. Internal to Tensorkiln.
//!
//! A [`Graph`] is a [`Body`] of [`Node`]s and a [`Library`] of [`Function`]s, each with a body of the same form.
#![forbid(unsafe_code)]

mod attr;
mod function;
mod graph;
mod import;
mod literal;
mod node;
mod op_def;
mod op_table;
mod proto;
mod types;

pub use attr::{Attr, Attrs, FromAttr, FuncRef};
pub use function::{Function, Library};
pub use graph::{Body, Graph, TensorName};
pub use literal::{Literal, encode_tensor};
pub use node::{Node, NodeId, Port};
pub use op_def::{ArgDef, ArgType, AttrDef, AttrKind, OpDef};
pub use types::{DataType, PartialShape};
