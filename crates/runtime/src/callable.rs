use std::collections::BTreeSet;
use std::sync::Arc;

use itertools::Itertools;
use tk_bridge::{Control, Primitive, Routine};
use tk_error::{Result, ensure, invalid, unsupported};
use tk_graph::{NodeId, Port};
use tk_hlo::{Environment, Isolated};
use tk_tensor::Tensor;
use tk_value::Value;

use crate::frame::Cell;
use crate::plan::{Plan, Run};
use crate::session::Shared;

/// One way of calling a graph. Any number of threads may call it at once.
pub struct Callable {
    shared: Arc<Shared>,
    feeds: Vec<Port>,
    fetches: Vec<Port>,
    plan: Plan,
}

impl Callable {
    pub(crate) fn new(
        shared: &Arc<Shared>,
        feeds: &[Port],
        fetches: &[Port],
        targets: &[NodeId],
    ) -> Result<Self> {
        let routine = shared.routines.subgraph(feeds, fetches, targets)?;
        check_support(shared, &routine)?;
        let plan = Plan::new(shared, Arc::new(routine), false);
        Ok(Self { shared: shared.clone(), feeds: feeds.to_vec(), fetches: fetches.to_vec(), plan })
    }

    /// Takes a tensor for each feed, and returns one for each fetch.
    pub fn call(&self, feeds: Vec<Tensor>) -> Result<Vec<Tensor>> {
        self.call_in(feeds, &Isolated)
    }

    /// As [`Self::call`], with channels and a way to interrupt loops.
    pub fn call_in(&self, feeds: Vec<Tensor>, environment: &dyn Environment) -> Result<Vec<Tensor>> {
        let name = |port| self.shared.routines.graph.body.name_of(port);
        ensure!(
            feeds.len() == self.feeds.len(),
            "the call takes {} tensors, not {}",
            self.feeds.len(),
            feeds.len()
        );
        let mut frame = self.plan.frame();
        for (position, tensor) in feeds.into_iter().enumerate() {
            let expected = self.plan.routine.slots[position].0;
            if expected != tensor.dtype().into() {
                return Err(invalid!(
                    "{:?} takes {expected}, but was fed {}",
                    name(self.feeds[position]),
                    tensor.shape()
                ));
            }
            frame.push(Cell::from(Value::Tensor(tensor)));
        }
        self.plan.run(&mut frame, Run { shared: &self.shared, environment })?;
        let mut fetched = Vec::with_capacity(self.fetches.len());
        for (result, &port) in self.plan.results(&mut frame).zip(&self.fetches) {
            match result?.value {
                Value::Tensor(tensor) => fetched.push(tensor.detached()?),
                other => {
                    return Err(unsupported!("{:?} is a {other}; only tensors can be fetched", name(port)));
                }
            }
        }
        Ok(fetched)
    }
}

/// Names at once every op that is missing from a routine and its loops. A branch is looked at when it is taken.
pub(crate) fn check_support(shared: &Shared, routine: &Routine) -> Result<()> {
    let (mut pending, mut seen) = (vec![routine], BTreeSet::new());
    let mut missing = Vec::new();
    while let Some(routine) = pending.pop() {
        for step in &routine.steps {
            match step.control.as_deref() {
                Some(control @ (Control::While { .. } | Control::For { .. } | Control::Dataflow(_))) => {
                    let unseen =
                        control.routines().into_iter().filter(|nested| seen.insert(Arc::as_ptr(nested)));
                    pending.extend(unseen.map(Arc::as_ref));
                }
                None if Primitive::of(&step.node).is_some() => {}
                None if step.rule.is_none() && !shared.options.host_ops.contains(&step.node.op) => {
                    missing.push(&step.node)
                }
                _ => {}
            }
        }
    }
    let Some(first) = missing.first() else { return Ok(()) };
    let ops = missing.iter().map(|node| &node.op).sorted().dedup().collect_vec();
    let subject = if ops.len() == 1 { "op is" } else { "ops are" };
    Err(unsupported!("{} {subject} not supported: {}", ops.len(), ops.iter().join(", "))
        .note("node", &***first))
}
