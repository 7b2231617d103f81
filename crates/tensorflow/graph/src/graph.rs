use std::fmt;
use std::ops::Index;
use std::sync::Arc;

use bytes::Bytes;
use itertools::Itertools;
use rustc_hash::FxHashMap;
use tensorkiln_error::{Result, bad_model, ensure, invalid};

use crate::{Library, Node, NodeId, Port, import};

/// A `GraphDef`: nodes, and the functions that they may call.
pub struct Graph {
    pub body: Body,
    pub library: Arc<Library>,
}

impl Graph {
    /// A graph without functions.
    pub fn new(nodes: Vec<Node>) -> Result<Self> {
        Ok(Self { body: Body::new(nodes)?, library: Arc::default() })
    }

    /// From a `GraphDef` in binary form.
    pub fn decode(graph_def: Bytes) -> Result<Self> {
        import::graph(&graph_def, &Bytes::new())
    }
}

/// The nodes of a graph or a function, in the file's order: an input may come after its user, and there may be
/// cycles. Names are unique, and every edge leads to an output that exists.
#[derive(Clone, Debug, Default)]
pub struct Body {
    nodes: Vec<Node>,
    by_name: FxHashMap<String, NodeId>,
}

impl Body {
    pub fn new(nodes: Vec<Node>) -> Result<Self> {
        let body = Self::unconnected(nodes)?;
        for node in &body.nodes {
            let exists =
                |port: &Port| body.nodes.get(port.node).is_some_and(|from| port.index < from.output_count);
            if !node.inputs.iter().all(exists) || node.control_inputs.iter().any(|&id| id >= body.nodes.len())
            {
                return Err(bad_model!("an input does not exist").note("node", node));
            }
        }
        Ok(body)
    }

    /// Leaves the edges to the caller.
    pub(crate) fn unconnected(nodes: Vec<Node>) -> Result<Self> {
        let mut by_name = FxHashMap::with_capacity_and_hasher(nodes.len(), Default::default());
        for (id, node) in nodes.iter().enumerate() {
            if by_name.insert(node.name.clone(), id).is_some() {
                return Err(bad_model!("two nodes are named {:?}", node.name));
            }
        }
        Ok(Self { nodes, by_name })
    }

    pub(crate) fn node_mut(&mut self, id: NodeId) -> &mut Node {
        &mut self.nodes[id]
    }

    pub fn nodes(&self) -> &[Node] {
        &self.nodes
    }

    pub fn find(&self, name: &str) -> Option<NodeId> {
        self.by_name.get(name).copied()
    }

    /// The node that a user means by `a`, `a:0` or `^a`.
    pub fn node_named(&self, name: &str) -> Result<NodeId> {
        self.find(TensorName::parse(name).node).ok_or_else(|| invalid!("the graph has no node {name:?}"))
    }

    /// The output that a user means by `a` or `a:1`.
    pub fn port_named(&self, name: &str) -> Result<Port> {
        let port = Port::new(self.node_named(name)?, TensorName::parse(name).index.unwrap_or(usize::MAX));
        let node = &self[port.node];
        if port.index >= node.output_count {
            node.validate().map_err(|error| error.note("node", node))?;
        }
        ensure!(
            port.index < node.output_count,
            "{name:?} is no tensor: {node} has {} outputs",
            node.output_count
        );
        Ok(port)
    }

    pub fn placeholders(&self) -> impl Iterator<Item = Port> {
        self.nodes.iter().positions(Node::is_placeholder).map(|id| Port::new(id, 0))
    }

    /// A guess at what a graph without signatures is for: the computed values that no node uses.
    pub fn likely_outputs(&self) -> Vec<Port> {
        let mut used = vec![false; self.nodes.len()];
        for node in &self.nodes {
            let sources = node.inputs.iter().map(|port| port.node).chain(node.control_inputs.iter().copied());
            sources.for_each(|source| used[source] = true);
        }
        let computes_a_value = |node: &Node| {
            const PLUMBING: [&str; 4] = ["Switch", "Exit", "Enter", "VarIsInitializedOp"];
            let is_assignment = node.output_arg(0).is_some_and(|arg| arg.is_ref);
            node.output_count > 0
                && !node.inputs.is_empty()
                && !is_assignment
                && !node.name.starts_with("save/")
                && !PLUMBING.contains(&node.op.as_str())
        };
        (0..self.nodes.len())
            .filter(|&id| !used[id] && computes_a_value(&self[id]))
            .map(|id| Port::new(id, 0))
            .collect()
    }

    /// `a:0`.
    pub fn name_of(&self, port: Port) -> String {
        format!("{}:{}", self[port.node].name, port.index)
    }
}

impl Index<NodeId> for Body {
    type Output = Node;

    fn index(&self, id: NodeId) -> &Node {
        &self.nodes[id]
    }
}

/// `a` or `a:0` for a node's first output, `a:1` for its second, and `^a` for the node itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TensorName<'a> {
    pub node: &'a str,
    /// Absent for `^a`.
    pub index: Option<usize>,
}

impl<'a> TensorName<'a> {
    pub fn parse(name: &'a str) -> Self {
        if let Some(node) = name.strip_prefix('^') {
            return Self { node, index: None };
        }
        let numbered = name.rsplit_once(':').and_then(|(node, index)| Some((node, index.parse().ok()?)));
        let (node, index) = numbered.unwrap_or((name, 0));
        Self { node, index: Some(index) }
    }
}

impl fmt::Display for TensorName<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self.index {
            Some(index) => write!(f, "{}:{index}", self.node),
            None => write!(f, "^{}", self.node),
        }
    }
}
