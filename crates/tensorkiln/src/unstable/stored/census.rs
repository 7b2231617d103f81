//! Counting a model's ops and weights.

use std::collections::{BTreeMap, HashSet};
use std::path::PathBuf;

use itertools::Itertools;
use tensorkiln_error::Result;
use tensorkiln_graph::{Attr, Body, Checkpoint, FuncRef, Graph, Literal, MetaGraph, NodeId};
use tensorkiln_tensor::{DType, Shape};

use super::StoredModel;

/// The nodes that calls can reach. A function counts once, however often it is called.
#[derive(Default)]
pub struct Census {
    /// How many nodes have each op.
    pub ops: BTreeMap<String, usize>,
    /// The size of their constants.
    pub constant_bytes: usize,
}

/// What a model's checkpoint holds.
pub enum Variables {
    /// Its index is not at this path.
    Missing(PathBuf),
    /// Its weights.
    Stored {
        /// How many there are.
        tensors: usize,
        /// In all of them.
        elements: usize,
        /// Of all of them.
        bytes: usize,
    },
}

impl StoredModel {
    /// Leaves out saving and restoring, if the model has signatures or functions. Its functions count only if it has no
    /// signatures.
    pub fn census(&self) -> Result<Census> {
        let paths = if self.0.signatures.is_empty() { self.function_names()? } else { Vec::new() };
        let mut called = Vec::new();
        for path in &paths {
            called.extend(
                self.function(path)?.1.traces.iter().map(|it| Attr::from(FuncRef::new(&it.function))),
            );
        }
        Census::take(&self.0.graph, if called.is_empty() { roots(&self.0)? } else { Vec::new() }, called)
    }

    /// Reads the checkpoint's index. Nothing, if the graph has no saver.
    pub fn variables(&self) -> Result<Option<Variables>> {
        let Some(saver) = &self.0.saver else { return Ok(None) };
        if !saver.index_file().exists() {
            return Ok(Some(Variables::Missing(saver.index_file())));
        }
        let checkpoint = Checkpoint::open(&saver.checkpoint)?;
        // Strings and variants in a checkpoint are bookkeeping, not weights.
        let shapes = checkpoint.names().filter_map(|name| checkpoint.shape(name).ok());
        let weights = shapes.filter(|shape| shape.dtype() != DType::String).collect_vec();
        let total = |measure: fn(&_) -> usize| weights.iter().map(measure).fold(0, usize::saturating_add);
        Ok(Some(Variables::Stored {
            tensors: weights.len(),
            elements: total(Shape::len),
            bytes: total(Shape::byte_size),
        }))
    }
}

/// The nodes that calls may ask for, which leaves out saving and restoring.
fn roots(model: &MetaGraph) -> Result<Vec<NodeId>> {
    let body = &model.graph.body;
    if model.signatures.is_empty() {
        return Ok((0..body.nodes().len()).collect());
    }
    model
        .signatures
        .values()
        .flat_map(|signature| &signature.outputs)
        .map(|output| body.node_named(&output.tensor))
        .collect()
}

impl Census {
    fn take(graph: &Graph, roots: Vec<NodeId>, mut called: Vec<Attr>) -> Result<Self> {
        let mut census = Self::default();
        called.extend(census.count(&graph.body, roots));
        let mut seen = HashSet::new();
        while let Some(attr) = called.pop() {
            match attr {
                Attr::List(items) => called.extend_from_slice(&items),
                // By name, since a recursive function may vary its attrs for ever.
                Attr::Func(reference)
                    if graph.library.contains(&reference.name) && seen.insert(reference.name.clone()) =>
                {
                    let body = &graph.library.function(&reference)?.body;
                    called.extend(census.count(body, (0..body.nodes().len()).collect()));
                }
                _ => {}
            }
        }
        Ok(census)
    }

    /// Returns the attrs that may name functions.
    fn count(&mut self, body: &Body, mut pending: Vec<NodeId>) -> Vec<Attr> {
        let mut seen = vec![false; body.nodes().len()];
        let mut attrs = Vec::new();
        while let Some(id) = pending.pop() {
            let node = &body[id];
            if std::mem::replace(&mut seen[id], true) || node.op == "_Arg" {
                continue;
            }
            pending
                .extend(node.inputs.iter().map(|port| port.node).chain(node.control_inputs.iter().copied()));
            *self.ops.entry(node.op.clone()).or_default() += 1;
            if let Ok(shape) = node.attr::<&Literal>("value").and_then(Literal::shape) {
                self.constant_bytes = self.constant_bytes.saturating_add(shape.byte_size());
            }
            let declared = node.attrs.iter().filter(|(name, _)| !name.starts_with('_')).map(|(_, attr)| attr);
            attrs.extend(declared.filter(|attr| matches!(attr, Attr::Func(_) | Attr::List(_))).cloned());
        }
        attrs
    }
}
