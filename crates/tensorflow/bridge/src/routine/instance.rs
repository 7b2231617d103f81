use std::collections::VecDeque;

use rustc_hash::FxHashMap;
use smallvec::SmallVec;
use tensorkiln_error::{Result, bad_model};
use tensorkiln_graph::{Body, Node, NodeId, Port};

use super::{Primitive, Slot, StepId};

/// One inlined copy of a body.
pub(super) struct Instance<'a> {
    pub body: &'a Body,
    /// Feeds, or a function's arguments.
    pub given: FxHashMap<Port, Slot>,
    pub added: Vec<Option<Added>>,
    /// What every step must wait for: the control inputs of the call.
    pub gate: Option<StepId>,
}

#[derive(Clone)]
pub(super) struct Added {
    pub outputs: SmallVec<[Slot; 4]>,
    /// What a control edge from the node waits for.
    pub completion: Option<StepId>,
}

impl<'a> Instance<'a> {
    pub fn new(body: &'a Body, gate: Option<StepId>) -> Self {
        Self { body, given: FxHashMap::default(), added: vec![None; body.nodes().len()], gate }
    }

    pub fn needed(&self, ports: &[Port], nodes: &[NodeId]) -> Vec<NodeId> {
        let producers = ports.iter().filter(|port| !self.given.contains_key(port)).map(|port| port.node);
        producers.chain(nodes.iter().copied().filter(|&node| !self.is_replaced(node))).collect()
    }

    /// A control edge from a placeholder that is fed has nothing to wait for.
    fn is_replaced(&self, node: NodeId) -> bool {
        matches!(self.body[node].op.as_str(), "Placeholder" | "PlaceholderV2" | "_Arg")
            && self.given.contains_key(&Port::new(node, 0))
    }

    pub fn slot(&self, port: Port) -> Slot {
        let computed = || self.added[port.node].as_ref().expect("inputs are added first").outputs[port.index];
        self.given.get(&port).copied().unwrap_or_else(computed)
    }

    pub fn completion(&self, node: NodeId) -> Option<StepId> {
        self.added[node].as_ref()?.completion
    }

    pub fn is_back_edge(&self, user: &Node, port: Port) -> bool {
        Primitive::of(user) == Some(Primitive::Merge)
            && Primitive::of(&self.body[port.node]) == Some(Primitive::NextIteration)
            && !self.given.contains_key(&port)
    }

    /// The nodes that `roots` need, each after its inputs other than a loop's back edges.
    pub fn order(&self, roots: Vec<NodeId>) -> Result<Vec<NodeId>> {
        #[derive(Clone, Copy, PartialEq)]
        enum Visit {
            New,
            Open,
            Done,
        }
        let mut visits = vec![Visit::New; self.added.len()];
        let mut order = Vec::new();
        let (mut roots, mut stack) = (VecDeque::from(roots), Vec::new());
        while let Some((id, edge)) = stack.pop().or_else(|| Some((roots.pop_front()?, 0usize))) {
            let node = &self.body[id];
            match visits[id] {
                Visit::Done => continue,
                Visit::Open if edge == 0 => {
                    return Err(bad_model!("the graph has a cycle").note("node", node));
                }
                _ => visits[id] = Visit::Open,
            }
            // Control inputs come first, so that an assertion precedes what it guards.
            let next = match edge.checked_sub(node.control_inputs.len()).map(|input| node.inputs.get(input)) {
                None => Some(node.control_inputs[edge]).filter(|&from| !self.is_replaced(from)),
                Some(Some(&port)) if self.is_back_edge(node, port) => {
                    roots.push_back(port.node);
                    None
                }
                Some(Some(port)) => (!self.given.contains_key(port)).then_some(port.node),
                Some(None) => {
                    visits[id] = Visit::Done;
                    order.push(id);
                    continue;
                }
            };
            stack.push((id, edge + 1));
            stack.extend(next.map(|next| (next, 0)));
        }
        Ok(order)
    }
}
