//! How each node of some calls would run, found without running any.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};
use tensorkiln_bridge::{Primitive, Routine, Routines, Site, Source, Step};
use tensorkiln_device::DeviceName;
use tensorkiln_error::Result;
use tensorkiln_graph::{Attr, DataType, Graph, Node};
use tensorkiln_limits::Budget;
use tensorkiln_tensor::DType;

use crate::{FunctionCall, OpSet, TypeConstraints, Way, host_ops};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Verdict {
    Compiled,
    OnHost,
    Missing,
}

/// The nodes that some calls of a graph can reach, in every branch.
pub struct Survey {
    routines: Routines,
    op_set: OpSet,
    constraints: FxHashMap<String, Option<TypeConstraints>>,
    /// The names of the nodes, by their verdict and their op. The op comes with what is wrong, if that is not all.
    pub findings: BTreeMap<Verdict, BTreeMap<String, BTreeSet<String>>>,
    /// What would travel within a call if the device had memory of its own, in words.
    pub transfers: BTreeSet<String>,
}

impl Survey {
    pub fn new(graph: Arc<Graph>, op_set: &OpSet) -> Self {
        let site = Site { device: DeviceName::new(op_set.device_kind, 0), ..Site::default() };
        let routines = Routines::new(graph, Arc::default(), site);
        Self {
            routines,
            op_set: *op_set,
            constraints: FxHashMap::default(),
            findings: BTreeMap::new(),
            transfers: BTreeSet::new(),
        }
    }

    /// Adds a call that is fed some tensors and wants some tensors or nodes.
    pub fn add_call(&mut self, feeds: &[&str], wanted: &[&str]) -> Result<()> {
        let body = &self.routines.graph.body;
        let feeds: Vec<_> = feeds.iter().map(|name| body.port_named(name)).collect::<Result<_>>()?;
        let (mut fetches, mut targets) = (Vec::new(), Vec::new());
        for name in wanted {
            match body.port_named(name) {
                Ok(port) => fetches.push(port),
                Err(_) => targets.push(body.node_named(name)?),
            }
        }
        self.add_routine(self.routines.subgraph(&feeds, &fetches, &targets, Budget::UNLIMITED)?)
    }

    pub fn add_function(&mut self, call: &FunctionCall) -> Result<()> {
        self.add_routine(call.routine(&self.routines, Budget::UNLIMITED)?)
    }

    fn add_routine(&mut self, root: Routine) -> Result<()> {
        let (mut pending, mut seen): (Vec<Arc<Routine>>, _) = (vec![Arc::new(root)], FxHashSet::default());
        // Held so that no address in `seen` is used again.
        let mut visited = Vec::new();
        while let Some(routine) = pending.pop() {
            if !seen.insert(Arc::as_ptr(&routine)) {
                continue;
            }
            let verdicts: Vec<_> = routine.steps.iter().map(|step| self.add_step(step)).collect();
            self.add_transfers(&routine, &verdicts);
            for step in &routine.steps {
                pending.extend(self.routines.called_by(step, Budget::UNLIMITED)?);
            }
            visited.push(routine);
        }
        Ok(())
    }

    fn add_transfers(&mut self, routine: &Routine, verdicts: &[Option<Verdict>]) {
        // Each step's own, or those of the step whose result it passes on.
        let mut makers: Vec<Option<(&Step, Verdict)>> = Vec::new();
        for (step, &verdict) in std::iter::zip(&routine.steps, verdicts) {
            let made = step.inputs.iter().filter_map(|&slot| match routine.slots[slot] {
                (DataType::Tensor(dtype), Source::Step(maker)) if dtype != DType::String => {
                    *makers.get(maker)?
                }
                _ => None,
            });
            let (made, node): (Vec<_>, _) = (made.collect(), &*step.node);
            for &(maker, side) in &made {
                match (side, verdict) {
                    (Verdict::Compiled, Some(Verdict::OnHost)) => {
                        self.transfers.insert(format!("to the host: from {} to {node}", *maker.node))
                    }
                    (Verdict::OnHost, Some(Verdict::Compiled)) => {
                        self.transfers.insert(format!("to the device: from {} to {node}", *maker.node))
                    }
                    _ => false,
                };
            }
            if verdict == Some(Verdict::Compiled) && step.rule.is_some_and(|rule| rule.needs_host_algorithm) {
                self.transfers.insert(format!("there and back: {node}, which has no kernel"));
            }
            makers.push(verdict.map(|side| (step, side)).or(made.first().copied()));
        }
    }

    /// Nothing for a step that does no work.
    fn add_step(&mut self, step: &Step) -> Option<Verdict> {
        let node = &*step.node;
        if step.only_forwards() || node.is_placeholder() {
            return None;
        }
        let is_known = step.rule.is_some()
            || step.control.is_some()
            || Primitive::of(node).is_some()
            || host_ops().contains(&node.op);
        let lacking = types(node).find(|(_, ty)| matches!(ty, DataType::Other(_)));
        let (verdict, label) = match (&step.fault, lacking) {
            _ if !is_known => (Verdict::Missing, node.op.clone()),
            (Some(fault), _) => (Verdict::Missing, format!("{} ({})", node.op, fault.message())),
            (_, Some((_, ty))) => (Verdict::Missing, format!("{} (of {ty})", node.op)),
            _ if Way::of(&node.op) == Some(Way::Lowering) && self.takes_types(node) => {
                (Verdict::Compiled, node.op.clone())
            }
            _ => (Verdict::OnHost, node.op.clone()),
        };
        self.findings.entry(verdict).or_default().entry(label).or_default().insert(node.name.clone());
        Some(verdict)
    }

    fn takes_types(&mut self, node: &Node) -> bool {
        let constraints =
            self.constraints.entry(node.op.clone()).or_insert_with(|| self.op_set.constraints(&node.op));
        let Some(constraints) = constraints else { return false };
        // Handles and lists are no arrays, so whether they compile is not up to the back end.
        let mut elements = types(node).filter(|(_, ty)| matches!(ty, DataType::Tensor(_)));
        elements.all(|(attr, ty)| constraints.get(attr).is_none_or(|allowed| allowed.contains(&ty)))
    }
}

/// Each type in the attrs that the node's op declares.
fn types(node: &Node) -> impl Iterator<Item = (&str, DataType)> {
    node.attrs.iter().filter(|(name, _)| !name.starts_with('_')).flat_map(|(name, attr)| {
        let items = if let Attr::List(items) = attr { items } else { std::slice::from_ref(attr) };
        // Zero is an optional type that is not set.
        items.iter().filter_map(move |item| match *item {
            Attr::Type(ty) if ty != DataType::Other(0) => Some((name, ty)),
            _ => None,
        })
    })
}
