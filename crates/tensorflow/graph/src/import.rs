//! Turns `GraphDef`s and `FunctionDef`s, whose edges are names, into connected nodes.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use itertools::Itertools;
use rustc_hash::FxHashMap;
use tensorkiln_error::{Result, bad_model};

use crate::attr::AttrDecoder;
use crate::op_def::{MAX_PORTS, flat_types, ranges};
use crate::proto::{self, decode};
use crate::{
    Attr, Attrs, Body, FuncRef, Function, Graph, Library, Node, NodeId, OpDef, PartialShape, Port, Size,
    TensorName, state,
};

/// Up to this version of the format, a placeholder's empty shape meant any shape.
const LAST_VERSION_WITHOUT_SCALAR_PLACEHOLDERS: i32 = 21;

pub(crate) fn graph(graph_def: &Bytes, producer_ops: &Bytes) -> Result<Graph> {
    let def: proto::GraphDef = decode(graph_def, "the graph")?;
    let library = Library::new(def.library.unwrap_or_default(), producer_ops.clone())?;
    let producer = def.versions.unwrap_or_default().producer;
    let body = library.budget.spend(|size| graph_body(&def.node, producer, &library, size))?;
    Ok(Graph { body, library: Arc::new(library) })
}

fn graph_body(encoded: &[Bytes], producer: i32, library: &Library, size: &mut Size) -> Result<Body> {
    let (mut nodes, edges) = read_nodes(encoded, &Attrs::new(), library, size)?;
    if producer <= LAST_VERSION_WITHOUT_SCALAR_PLACEHOLDERS {
        for node in nodes.iter_mut().filter(|node| node.op == "Placeholder") {
            if node.attr("shape") == Ok(PartialShape::known(&[])) {
                node.attrs.set("shape", PartialShape::UNKNOWN);
            }
        }
    }
    let mut body = Body::unconnected(nodes)?;
    for (id, edges) in edges.iter().enumerate() {
        for input in &edges.inputs {
            connect(&mut body, id, input).map_err(|error| error.note("node", &body[id]))?;
        }
    }
    Ok(body)
}

pub(crate) fn function(
    encoded: &Bytes,
    signature: &OpDef,
    bindings: &Attrs,
    library: &Library,
    size: &mut Size,
) -> Result<Function> {
    let def: proto::FunctionBody = decode(encoded, "a function")?;
    let arg_types = flat_types(&signature.inputs, bindings)?;
    let result_types = flat_types(&signature.outputs, bindings)?;
    size.grow(arg_types.len(), result_types.len())?;
    let mut scope = FunctionScope::default();

    let mut nodes = Vec::new();
    for entry in ranges(&signature.inputs, bindings) {
        let (arg, range) = entry?;
        for index in range.clone() {
            // A colon keeps these apart from the names of other nodes.
            let name = format!("{}:arg{}", arg.name, index - range.start);
            let attrs = Attrs::new().with("T", arg_types[index]).with("index", index);
            nodes.push(Node::new(name, "_Arg", Vec::new(), attrs));
        }
        scope.args.insert(&arg.name, range);
    }
    let (mut inner, edges) = read_nodes(&def.node_def, bindings, library, size)?;
    if state::is_creator(&signature.name) {
        inner.iter_mut().for_each(state::keep_table);
    }
    nodes.extend(inner);
    let mut body = Body::unconnected(nodes)?;
    for (id, edges) in (arg_types.len()..).zip(&edges) {
        if let Some(callee) = &edges.callee {
            let attrs = &body[id].attr::<&FuncRef>("f")?.attrs;
            for entry in ranges(&callee.outputs, attrs) {
                let (arg, range) = entry?;
                scope.call_results.insert((id, &arg.name), range);
            }
        }
    }
    for (id, edges) in (arg_types.len()..).zip(&edges) {
        for input in &edges.inputs {
            let added = scope.connect(&mut body, id, input).map_err(|error| error.note("node", &body[id]))?;
            size.grow(0, added)?;
        }
    }

    let returned: FxHashMap<_, _> = def.ret.iter().map(|entry| (entry.key.as_str(), &entry.value)).collect();
    let mut results = Vec::new();
    for arg in &signature.outputs {
        let source = returned
            .get(arg.name.as_str())
            .ok_or_else(|| bad_model!("result {:?} has no value", arg.name))?;
        let ports = scope.ports(&mut body, &String::from_utf8_lossy(source))?;
        size.grow(0, ports.len())?;
        results.extend(ports);
    }
    if results.len() != result_types.len() {
        return Err(bad_model!(
            "{} results are declared, but {} returned",
            result_types.len(),
            results.len()
        ));
    }
    let control_results =
        def.control_ret.iter().map(|entry| find(&body, &String::from_utf8_lossy(&entry.value)));
    Ok(Function {
        name: signature.name.clone(),
        control_results: control_results.collect::<Result<Vec<_>>>()?.into_iter().sorted().dedup().collect(),
        body,
        args: (0..arg_types.len()).collect(),
        arg_types,
        results,
        result_types,
        attrs: AttrDecoder::new(bindings).attrs(def.attr)?,
        is_stateful: signature.is_stateful,
    })
}

/// What is needed to connect a node once all its neighbours are read.
struct Edges {
    inputs: Vec<String>,
    /// The signature of the function that the node named as its op.
    callee: Option<Arc<OpDef>>,
}

fn read_nodes(
    encoded: &[Bytes],
    bindings: &Attrs,
    library: &Library,
    size: &mut Size,
) -> Result<(Vec<Node>, Vec<Edges>)> {
    size.grow(encoded.len(), 0)?;
    let read = |encoded| {
        let def: proto::NodeDef = decode(encoded, "a node")?;
        let located =
            |error: tensorkiln_error::Error| error.note("node", format_args!("{} ({})", def.name, def.op));
        let attrs = AttrDecoder::new(bindings).attrs(def.attr).map_err(located)?;
        let callee = library.signature(&def.op)?;
        let mut node = match &callee {
            Some(callee) => call_node(&def.name, callee, attrs).map_err(located)?,
            None => {
                let op_def = library.op_def(&def.op);
                Node::with_def(def.name, def.op, op_def, attrs)
            }
        };
        let declared_inputs =
            callee.as_ref().and_then(|_| node.attr::<&[Attr]>("Tin").ok()).map_or(0, <[_]>::len);
        size.grow(0, node.output_count + declared_inputs)?;
        node.device = def.device;
        Ok((node, Edges { inputs: def.input, callee }))
    };
    encoded.iter().map(read).collect()
}

/// Gives all calls one form.
fn call_node(name: &str, callee: &OpDef, mut attrs: Attrs) -> Result<Node> {
    callee.fill_defaults(&mut attrs);
    let hints = attrs.iter().filter(|(name, _)| name.starts_with('_'));
    let call_attrs = Attrs::from_iter(hints.map(|(name, value)| (name.to_owned(), value.clone())))
        .with("Tin", flat_types(&callee.inputs, &attrs)?)
        .with("Tout", flat_types(&callee.outputs, &attrs)?)
        .with("f", FuncRef { name: callee.name.clone(), attrs });
    let op = if callee.is_stateful { "StatefulPartitionedCall" } else { "PartitionedCall" };
    Ok(Node::new(name, op, Vec::new(), call_attrs))
}

fn find(body: &Body, name: &str) -> Result<NodeId> {
    body.find(name).ok_or_else(|| bad_model!("input {name:?} names a node that does not exist"))
}

/// Connects a node of a graph, where an input is `node`, `node:i` or `^node`.
fn connect(body: &mut Body, id: NodeId, input: &str) -> Result<()> {
    let name = TensorName::parse(input);
    let source = find(body, name.node)?;
    match name.index {
        Some(index) => {
            let port = claim(body, Port::new(source, index))?;
            body.node_mut(id).inputs.push(port);
        }
        None => body.node_mut(id).control_inputs.push(source),
    }
    Ok(())
}

/// Checks that an output exists. A node whose outputs cannot be counted gets as many as are used.
fn claim(body: &mut Body, port: Port) -> Result<Port> {
    let node = body.node_mut(port.node);
    if port.index >= node.output_count {
        if node.output_types().is_ok() || port.index >= MAX_PORTS {
            return Err(bad_model!("{node} has {} outputs, so no output {}", node.output_count, port.index));
        }
        node.output_count = port.index + 1;
    }
    Ok(port)
}

/// The names in a function, where an input is `arg`, `arg:i`, `node:out`, `node:out:i` or `^node`.
#[derive(Default)]
struct FunctionScope<'a> {
    args: FxHashMap<&'a str, Range<NodeId>>,
    call_results: FxHashMap<(NodeId, &'a str), Range<usize>>,
}

impl FunctionScope<'_> {
    /// Gives the number of edges that `input` stands for.
    fn connect(&self, body: &mut Body, id: NodeId, input: &str) -> Result<usize> {
        if let Some(name) = input.strip_prefix('^') {
            let sources = match self.args.get(name) {
                Some(args) => args.clone(),
                None => find(body, name).map(|source| source..source + 1)?,
            };
            body.node_mut(id).control_inputs.extend(sources.clone());
            Ok(sources.len())
        } else {
            let ports = self.ports(body, input)?;
            body.node_mut(id).inputs.extend(&ports);
            Ok(ports.len())
        }
    }

    fn ports(&self, body: &mut Body, input: &str) -> Result<Vec<Port>> {
        let missing = || bad_model!("input {input:?} names an output that does not exist");
        let numbered =
            input.rsplit_once(':').and_then(|(list, index)| Some((list, index.parse::<usize>().ok()?)));
        let (list, index) = numbered.map_or((input, None), |(list, index)| (list, Some(index)));
        let select = |mut all: Range<usize>| match index {
            Some(index) => all.nth(index).map(|one| one..one + 1).ok_or_else(missing),
            None => Ok(all),
        };
        if let Some(args) = self.args.get(list) {
            return Ok(select(args.clone())?.map(|arg| Port::new(arg, 0)).collect());
        }
        let (name, output) = list.split_once(':').ok_or_else(missing)?;
        let id = find(body, name)?;
        let outputs = match self
            .call_results
            .get(&(id, output))
            .cloned()
            .or_else(|| body[id].output_range(output).ok())
        {
            Some(outputs) => select(outputs)?,
            None if body[id].output_types().is_ok() => return Err(missing()),
            // The node fails if it is ever reached, so any output will do.
            None => 0..1,
        };
        outputs.map(|index| claim(body, Port::new(id, index))).collect()
    }
}
