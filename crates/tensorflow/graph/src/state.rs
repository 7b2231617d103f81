//! What it takes for a stored model's variables and tables to get their values, where its saver is not enough.

use itertools::Itertools;
use rustc_hash::FxHashSet;

use crate::proto::SaveSliceInfo;
use crate::{Body, Node, NodeId};

/// A variable that holds a slice of a tensor in a checkpoint.
#[derive(Clone)]
pub struct VariablePart {
    pub node: String,
    pub key: String,
    /// In the notation of `RestoreV2`.
    pub slice: String,
}

impl VariablePart {
    pub(crate) fn new(variable_name: &str, info: SaveSliceInfo) -> Self {
        let extents =
            info.var_offset.iter().zip(&info.var_shape).map(|(start, len)| format!("{start},{len}"));
        let slice = format!("{} {}", info.full_shape.iter().format(" "), extents.format(":"));
        Self { node: crate::TensorName::parse(variable_name).node.to_owned(), key: info.full_name, slice }
    }
}

/// The three ops that make one kind of table.
struct TableOps {
    by_reference: &'static str,
    by_handle: &'static str,
    anonymous: &'static str,
    is_mutable: bool,
}

const TABLES: [TableOps; 4] = [
    TableOps {
        by_reference: "HashTable",
        by_handle: "HashTableV2",
        anonymous: "AnonymousHashTable",
        is_mutable: false,
    },
    TableOps {
        by_reference: "MutableHashTable",
        by_handle: "MutableHashTableV2",
        anonymous: "AnonymousMutableHashTable",
        is_mutable: true,
    },
    TableOps {
        by_reference: "MutableHashTableOfTensors",
        by_handle: "MutableHashTableOfTensorsV2",
        anonymous: "AnonymousMutableHashTableOfTensors",
        is_mutable: true,
    },
    TableOps {
        by_reference: "MutableDenseHashTable",
        by_handle: "MutableDenseHashTableV2",
        anonymous: "AnonymousMutableDenseHashTable",
        is_mutable: true,
    },
];

impl Node {
    /// Whether it makes a table whose entries a saver keeps.
    pub fn is_mutable_table(&self) -> bool {
        TABLES
            .iter()
            .any(|it| it.is_mutable && [it.by_reference, it.by_handle, it.anonymous].contains(&&*self.op))
    }
}

/// The nodes that run when those of these names do.
pub(crate) fn needed_by<'a>(body: &Body, names: impl IntoIterator<Item = &'a String>) -> FxHashSet<NodeId> {
    let mut pending: Vec<_> = names.into_iter().filter_map(|name| body.node_named(name).ok()).collect();
    let mut needed = FxHashSet::from_iter(pending.clone());
    while let Some(id) = pending.pop() {
        let sources =
            body[id].inputs.iter().map(|port| port.node).chain(body[id].control_inputs.iter().copied());
        pending.extend(sources.filter(|&source| needed.insert(source)));
    }
    needed
}

/// An anonymous table is a new one each time that its node runs. Python's loader runs the node of a model's own
/// table once and keeps the handle; here the node becomes one that keeps its table.
pub(crate) fn keep_table(node: &mut Node) {
    let Some(kind) = TABLES.iter().find(|kind| kind.anonymous == node.op) else {
        return;
    };
    let mut kept = Node::new(node.name.clone(), kind.by_handle, node.inputs.clone(), node.attrs.clone());
    (kept.device, kept.control_inputs) = (node.device.clone(), node.control_inputs.clone());
    if kept.output_count == node.output_count {
        *node = kept;
    }
}

/// Whether TensorFlow traced this function to make one of a model's resources. A model that was loaded and saved
/// again calls it in place of the resource's own node.
pub(crate) fn is_creator(function: &str) -> bool {
    function.starts_with("__inference__creator_")
}
