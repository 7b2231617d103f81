//! Adds a `GraphDef` to a graph. Its nodes are renamed and connected as the options say, and the whole is read again.

mod options;

use std::collections::{HashMap, HashSet};
use std::ffi::c_int;

use bytes::Bytes;
use itertools::Itertools;
use prost::Message;
use tensorkiln::unstable::errors::ensure;
use tensorkiln::unstable::graphs::{Node, Port, TensorName};
use tensorkiln::unstable::stored::StoredModel;

use crate::abi::{c_string, fill};
use crate::buffer::Buffer;
use crate::graph::{Contents, Graph, Handle};
use crate::op_defs::signature_of;
use crate::operation::Endpoint;
use crate::proto::{GraphDef, NodeDef, Value, decode};
use crate::status::{Outcome, Result, failure, report};
use options::{CONTROL, Options, Results};

/// The graph changes only if all goes well.
fn import(graph: &Handle, graph_def: &[u8], options: &Options) -> Result<Results> {
    let mut added: GraphDef = decode(graph_def, "GraphDef")?;
    let mut contents = graph.write();
    let nodes: Vec<NodeDef> = added.node.drain(..).map(|node| decode(node, "NodeDef")).try_collect()?;
    let editor = Editor::new(graph, &contents, &nodes, options)?;
    for node in nodes {
        added.node.push(editor.edit(node)?.encode_to_vec().into());
    }
    let (encoded, is_empty) = {
        let whole = merged(&contents.def, added)?;
        (Bytes::from(whole.encode_to_vec()), whole.node.is_empty())
    };
    let stored = (!is_empty).then(|| StoredModel::from_graph_def(encoded.clone())).transpose();
    let stored = stored.map_err(|error| failure!(InvalidArgument, "{error}"))?;
    let nodes = stored.as_ref().map_or(&[][..], StoredModel::nodes);
    for node in &nodes[contents.operations.len()..] {
        node.def().map_err(|_| failure!(NotFound, "Op type not registered '{}', in {node}", node.op))?;
        node.validate().map_err(|error| failure!(InvalidArgument, "{node}: {error}"))?;
    }

    let absent =
        |name: &str| failure!(InvalidArgument, "{name:?} is to be returned, but is not in the GraphDef");
    let output = |(name, index): &(String, c_int)| match options.mappings.get(&(name.clone(), *index)) {
        Some(&mapped) => graph.port(mapped),
        None => editor.port(nodes, name, *index).ok_or_else(|| absent(&format!("{name}:{index}"))),
    };
    let operation = |name: &String| editor.renamed.get(name).map(|it| it.id).ok_or_else(|| absent(name));
    let outputs: Vec<_> = options.returned_outputs.iter().map(output).try_collect()?;
    let operations: Vec<_> = options.returned_operations.iter().map(operation).try_collect()?;

    contents.grow(graph, encoded, nodes)?;
    let mut results = Results::default();
    results.outputs.extend(outputs.into_iter().map(|port| contents.endpoint(port)));
    results.operations.extend(operations.into_iter().map(|id| contents.address(id)));
    for (name, index) in options.mappings.keys() {
        let exists = *index == CONTROL && editor.renamed.contains_key(name);
        if !exists && editor.port(nodes, name, *index).is_none() {
            results.add_missing(c_string(name), *index);
        }
    }
    Ok(results)
}

fn merged(old: &GraphDef, added: GraphDef) -> Result<GraphDef> {
    if old.node.is_empty() && old.library.function.is_empty() {
        return Ok(added);
    }
    let mut whole = old.clone();
    let named = |function| Ok((signature_of(function)?.0, function));
    let known: HashMap<_, _> = old.library.function.iter().map(named).collect::<Result<_>>()?;
    for function in added.library.function {
        let (name, _) = signature_of(&function)?;
        match known.get(&name) {
            Some(&known) => ensure!(*known == function, "the graph has another function named {name:?}"),
            None => whole.library.function.push(function),
        }
    }
    whole.node.extend(added.node);
    whole.library.gradient =
        whole.library.gradient.into_iter().chain(added.library.gradient).unique().collect();
    whole.versions.producer = whole.versions.producer.min(added.versions.producer);
    whole.versions.min_consumer = whole.versions.min_consumer.max(added.versions.min_consumer);
    Ok(whole)
}

/// Rewrites the nodes of a `GraphDef` for their place in the graph.
struct Editor<'a> {
    options: &'a Options,
    /// By a node's name in the `GraphDef`.
    renamed: HashMap<String, Renamed>,
    /// The inputs that the options' mappings and dependencies stand for.
    mappings: HashMap<(&'a str, c_int), String>,
    dependencies: Vec<String>,
}

struct Renamed {
    id: usize,
    name: String,
}

impl<'a> Editor<'a> {
    fn new(graph: &Graph, contents: &Contents, nodes: &[NodeDef], options: &'a Options) -> Result<Self> {
        // A name is taken by a node, and by the scopes that the node is in.
        let names = contents.operations.iter().map(|operation| &*operation.node.name);
        let taken: HashSet<_> = names
            .flat_map(|name| name.match_indices('/').map(|(end, _)| &name[..end]).chain([name]))
            .collect();
        let own: HashSet<_> = nodes.iter().map(|node| &*node.name).collect();
        let unique = |name: &str, is_wanted: bool| {
            let mut numbered = (1..).map(|number| format!("{name}_{number}"));
            let free = || numbered.find(|name| !taken.contains(&**name) && !own.contains(&**name));
            (is_wanted && taken.contains(name)).then(free).flatten().unwrap_or_else(|| name.into())
        };
        let prefix = unique(options.prefix.trim_end_matches('/'), options.uniquifies_prefix);
        let mut renamed = HashMap::new();
        for (id, node) in (contents.operations.len()..).zip(nodes) {
            let name = match prefix.is_empty() {
                true => unique(&node.name, options.uniquifies_names),
                false => format!("{prefix}/{}", node.name),
            };
            ensure!(contents.find(&name).is_none(), "Node name '{name}' already exists in the Graph");
            renamed.insert(node.name.clone(), Renamed { id, name });
        }
        let input = |source: &Endpoint| match source.index {
            CONTROL => Ok(format!("^{}", graph.member(source.operation())?.node.name)),
            _ => graph.port(*source).map(|port| contents.name_of(port)),
        };
        let mapping = |((name, index), to): (&'a (String, c_int), &Endpoint)| {
            ensure!((*index == CONTROL) == (to.index == CONTROL), "{name:?} maps between control and data");
            Ok(((name.as_str(), *index), input(to)?))
        };
        let mappings = options.mappings.iter().map(mapping).collect::<Result<_>>()?;
        let dependencies = options.dependencies.iter().map(input).try_collect()?;
        Ok(Self { options, renamed, mappings, dependencies })
    }

    fn edit(&self, mut node: NodeDef) -> Result<NodeDef> {
        let mut follows_import = false;
        for input in &mut node.input {
            let source = TensorName::parse(input);
            let index = source.index.map_or(CONTROL, |index| index.try_into().unwrap_or(c_int::MAX));
            *input = match (self.mappings.get(&(source.node, index)), self.renamed.get(source.node)) {
                (Some(mapped), _) => mapped.clone(),
                (None, Some(renamed)) => {
                    follows_import = true;
                    input.replacen(source.node, &renamed.name, 1)
                }
                (None, None) => {
                    return Err(failure!(
                        InvalidArgument,
                        "Node '{}': Unknown input node '{input}'",
                        node.name
                    ));
                }
            };
        }
        // The other nodes wait for these.
        if !follows_import {
            node.input.extend_from_slice(&self.dependencies);
        }
        if node.device.is_empty() {
            node.device.clone_from(&self.options.default_device);
        }
        let name = self.renamed[&node.name].name.clone();
        let prefix =
            name.strip_suffix(&node.name).filter(|_| !self.options.prefix.is_empty()).unwrap_or_default();
        for (attr, value) in &mut node.attr {
            match (attr.as_str(), &mut value.value) {
                // Two imports of one loop must not share a frame.
                ("frame_name", Some(Value::String(frame))) => {
                    *frame = [prefix.as_bytes(), frame].concat().into()
                }
                ("_class", Some(Value::List(list))) => {
                    list.strings.iter_mut().for_each(|it| self.relocate(it))
                }
                _ => {}
            }
        }
        Ok(NodeDef { name, ..node })
    }

    /// Renames the node in `loc:@node`.
    fn relocate(&self, class: &mut Bytes) {
        let node = str::from_utf8(class).ok().and_then(|class| class.strip_prefix("loc:@"));
        if let Some(renamed) = node.and_then(|node| self.renamed.get(node)) {
            *class = format!("loc:@{}", renamed.name).into();
        }
    }

    /// Where an output of the `GraphDef` is among all the graph's `nodes`.
    fn port(&self, nodes: &[Node], name: &str, index: c_int) -> Option<Port> {
        let port = Port::new(self.renamed.get(name)?.id, index.try_into().ok()?);
        (port.index < nodes[port.node].output_count).then_some(port)
    }
}

#[unsafe(no_mangle)]
extern "C" fn TF_GraphImportGraphDefWithResults(
    graph: &Handle,
    graph_def: &Buffer,
    options: &Options,
    status: Outcome,
) -> Option<Box<Results>> {
    report(status, || import(graph, graph_def.bytes(), options).map(Box::new))
}

#[unsafe(no_mangle)]
extern "C" fn TF_GraphImportGraphDef(graph: &Handle, graph_def: &Buffer, options: &Options, status: Outcome) {
    report(status, || import(graph, graph_def.bytes(), options));
}

#[unsafe(no_mangle)]
unsafe extern "C" fn TF_GraphImportGraphDefWithReturnOutputs(
    graph: &Handle,
    graph_def: &Buffer,
    options: &Options,
    outputs: *mut Endpoint,
    count: c_int,
    status: Outcome,
) {
    let results = report(status, || {
        let wanted = options.returned_outputs.len();
        ensure!(count as usize == wanted, "the options return {wanted} outputs, not {count}");
        import(graph, graph_def.bytes(), options)
    });
    // SAFETY: the header's promise.
    unsafe { fill(outputs, count, results.unwrap_or_default().outputs) };
}
