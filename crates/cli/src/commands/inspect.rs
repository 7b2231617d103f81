use std::cmp::Reverse;
use std::collections::{BTreeMap, HashSet};

use clap::Args;
use itertools::Itertools;
use tensorkiln::Result;
use tensorkiln_graph::{Attr, Body, Checkpoint, Graph, Literal, MetaGraph, NodeId, TensorInfo};
use tensorkiln_tensor::DType;

use crate::arguments::ModelPath;
use crate::print::{byte_count, print_lines};

/// Show a model's signatures, ops and weights, without running it
#[derive(Args)]
#[command(after_help = "Example:
  tensorkiln inspect examples/digits/model")]
pub struct Inspect {
    #[command(flatten)]
    model: ModelPath,
}

impl Inspect {
    pub fn execute(&self) -> Result<()> {
        let model = self.model.read()?;
        let mut lines = Vec::new();
        if !model.tensorflow_version.is_empty() {
            lines.push(format!("written by: TensorFlow {}", model.tensorflow_version));
        }
        if !model.tags.is_empty() {
            lines.push(format!("tags: {}", model.tags.join(", ")));
        }
        lines.extend(interface(&model));
        let census = Census::take(&model.graph, roots(&model)?)?;
        lines.push(census.ops_line());
        lines.extend(variables_line(&model)?);
        lines.push(format!("constants: {}", byte_count(census.constant_bytes)));
        print_lines(lines)
    }
}

fn interface(model: &MetaGraph) -> Vec<String> {
    let mut lines = Vec::new();
    for (name, signature) in &model.signatures {
        lines.push(format!("signature {name}"));
        let optional = |input: &TensorInfo| if input.default.is_some() { " (optional)" } else { "" };
        lines.extend(signature.inputs.iter().map(|input| format!("  input  {input}{}", optional(input))));
        lines.extend(signature.outputs.iter().map(|output| format!("  output {output}")));
    }
    if lines.is_empty() {
        let body = &model.graph.body;
        lines.push("no signatures; the placeholders and likely outputs are:".to_owned());
        lines.extend(body.placeholders().map(|port| format!("  input  {}", TensorInfo::of_port(body, port))));
        lines.extend(
            body.likely_outputs()
                .into_iter()
                .map(|port| format!("  output {}", TensorInfo::of_port(body, port))),
        );
    }
    lines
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

/// The nodes that the roots depend on. A function counts once, however often it is called.
#[derive(Default)]
struct Census {
    ops: BTreeMap<String, usize>,
    constant_bytes: usize,
}

impl Census {
    fn take(graph: &Graph, roots: Vec<NodeId>) -> Result<Self> {
        let mut census = Self::default();
        let mut called = census.count(&graph.body, roots);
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

    fn ops_line(&self) -> String {
        let by_count = self.ops.iter().sorted_by_key(|&(_, count)| Reverse(count));
        let counts = by_count.map(|(op, count)| format!("\n  {count:>6} {op}")).join("");
        format!("ops: {} nodes of {} kinds{counts}", self.ops.values().sum::<usize>(), self.ops.len())
    }
}

fn variables_line(model: &MetaGraph) -> Result<Option<String>> {
    let Some(saver) = &model.saver else { return Ok(None) };
    if !saver.index_file().exists() {
        return Ok(Some(format!("variables: {} is missing", saver.index_file().display())));
    }
    let checkpoint = Checkpoint::open(&saver.checkpoint)?;
    // Strings and variants in a checkpoint are bookkeeping, not weights.
    let shapes = checkpoint.names().filter_map(|name| checkpoint.shape(name).ok());
    let weights = shapes.filter(|shape| shape.dtype() != DType::String).collect_vec();
    let total = |measure: fn(&_) -> usize| weights.iter().map(measure).fold(0, usize::saturating_add);
    let (elements, bytes) =
        (total(tensorkiln_tensor::Shape::len), total(tensorkiln_tensor::Shape::byte_size));
    Ok(Some(format!("variables: {}, {elements} elements in {} tensors", byte_count(bytes), weights.len())))
}
