//! The form in which graphs are planned and lowered: the needed nodes in order, with calls inlined.

mod inline;
mod instance;
mod moves;
mod prune;
mod reach;
mod repeats;
mod site;
mod structure;

use std::ops::{Deref, Range};
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
pub use reach::Reach;
use rustc_hash::FxHashMap;
pub use site::Site;
use smallvec::SmallVec;
pub use structure::Primitive;
use tensorkiln_device::DeviceName;
use tensorkiln_error::{Error, Result};
use tensorkiln_graph::{DataType, FuncRef, Function, Graph, Invocation, Literal, Node, NodeId, Port};
use tensorkiln_limits::{Budget, Memo};
use tensorkiln_value::{Resources, Variable};

use crate::{Registry, Rule};

/// The number of one value of a routine.
pub type Slot = usize;

/// A position in [`Routine::steps`].
pub type StepId = usize;

/// Steps that all run, each listed after those that it depends on.
#[derive(Clone, Default)]
pub struct Routine {
    /// The arguments are the first slots.
    pub argument_count: usize,
    pub slots: Vec<(DataType, Source)>,
    pub steps: Vec<Step>,
    pub results: Vec<Slot>,
    /// For each result, whether it is the argument of the same number: in a loop's body, an invariant.
    pub unchanged: Vec<bool>,
    /// Whether a function that was inlined has a gradient of its own.
    pub(crate) inlines_custom_gradient: bool,
    /// The steps that a function lists as its side effects, where that is known.
    control_results: Option<Vec<StepId>>,
    reach: OnceLock<Reach>,
}

/// Where a slot's value comes from.
#[derive(Clone)]
pub enum Source {
    Argument,
    /// Constants and handles are no steps, so every cluster has them at hand.
    Literal(Literal),
    Variable(Arc<Variable>),
    Step(StepId),
}

/// One run of one node.
#[derive(Clone)]
pub struct Step {
    pub node: NodeRef,
    pub inputs: SmallVec<[Slot; 4]>,
    /// Control edges.
    pub after: SmallVec<[StepId; 2]>,
    pub outputs: Range<Slot>,
    /// Absent for an op with no compiled form.
    pub rule: Option<&'static Rule>,
    pub control: Option<Box<Control>>,
    /// What is wrong with the node's attrs or its inputs' types. It matters only if the step is reached.
    pub fault: Option<Error>,
    /// The program of an `XlaCallModule`, so that every specialisation shares one copy of its weights.
    pub(crate) module: Memo<Arc<tensorkiln_stablehlo::Module>>,
    /// How the instructions that it is lowered to name it.
    pub(crate) origin: std::sync::OnceLock<Arc<str>>,
    /// Absent unless the graph's placement is followed.
    pub device: Option<DeviceName>,
    /// As its [`Site`] has it. XLA draws other numbers from a seed than the plain kernels do.
    pub(crate) is_jit_compiled: bool,
}

#[derive(Clone)]
pub enum Control {
    /// The step's inputs are the first state.
    While { condition: Arc<Routine>, body: Arc<Routine> },
    /// The first input is taken as true or false; the others are the arguments.
    If { then: Arc<Routine>, otherwise: Arc<Routine> },
    /// The first input is an index, and picks the last branch if it is out of range.
    Case { branches: Vec<Arc<Routine>> },
    /// The inputs are a start, a limit, a step and the first state. The body takes the index and the state.
    For { body: Arc<Routine> },
    /// A routine that still has TF1's control flow in it, and so may have back edges.
    Dataflow(Arc<Routine>),
}

impl Step {
    fn new(
        node: NodeRef,
        inputs: SmallVec<[Slot; 4]>,
        after: SmallVec<[StepId; 2]>,
        outputs: Range<Slot>,
    ) -> Self {
        Self {
            rule: Registry::standard().rule(&node.op),
            module: Memo::default(),
            origin: Default::default(),
            node,
            inputs,
            after,
            outputs,
            control: None,
            fault: None,
            device: None,
            is_jit_compiled: false,
        }
    }

    /// Whether the outputs are the inputs, so that the step can run anywhere for free.
    pub fn only_forwards(&self) -> bool {
        self.fault.is_none() && self.rule.is_some_and(|rule| rule.only_forwards)
    }
}

impl Control {
    pub fn routines(&self) -> Vec<&Arc<Routine>> {
        match self {
            Self::While { condition, body } => vec![condition, body],
            Self::If { then, otherwise } => vec![then, otherwise],
            Self::Case { branches } => branches.iter().collect(),
            Self::For { body } | Self::Dataflow(body) => vec![body],
        }
    }
}

impl Routine {
    pub fn producer(&self, slot: Slot) -> Option<StepId> {
        match self.slots[slot].1 {
            Source::Step(step) => Some(step),
            _ => None,
        }
    }

    /// A routine that runs one of this one's steps on its arguments.
    pub fn only(&self, step: StepId) -> Self {
        let step = &self.steps[step];
        let (argument_count, ty) = (step.inputs.len(), |slot: Slot| self.slots[slot].0);
        let arguments = step.inputs.iter().map(|&slot| (ty(slot), Source::Argument));
        let slots: Vec<_> =
            arguments.chain(step.outputs.clone().map(|slot| (ty(slot), Source::Step(0)))).collect();
        let outputs = argument_count..slots.len();
        let step = Step {
            inputs: (0..argument_count).collect(),
            after: SmallVec::new(),
            outputs: outputs.clone(),
            ..step.clone()
        };
        Self {
            argument_count,
            slots,
            steps: vec![step],
            unchanged: vec![false; outputs.len()],
            results: outputs.collect(),
            ..Self::default()
        }
    }

    fn add_slot(&mut self, ty: DataType, source: Source) -> Slot {
        self.slots.push((ty, source));
        self.slots.len() - 1
    }

    /// The part of this routine that computes some of its slots, and has no other effect.
    #[must_use]
    pub fn with_results(self, results: Vec<Slot>) -> Self {
        prune::prune(Self { results, control_results: None, ..self }, Vec::new())
    }

    fn find_unchanged(&mut self) {
        let mut origins: Vec<Slot> = (0..self.slots.len()).collect();
        for step in &self.steps {
            for (position, (output, &input)) in step.outputs.clone().zip(&step.inputs).enumerate() {
                let passes = match step.control.as_deref() {
                    Some(Control::While { body, .. }) => body.unchanged[position],
                    _ => step.only_forwards(),
                };
                if passes {
                    origins[output] = origins[input];
                }
            }
        }
        let unchanged =
            |(position, &slot): (usize, &Slot)| position < self.argument_count && origins[slot] == position;
        self.unchanged = self.results.iter().enumerate().map(unchanged).collect();
    }

    /// The steps that must run before this one, by data or control edges.
    pub fn predecessors(&self, step: StepId) -> impl Iterator<Item = StepId> {
        let step = &self.steps[step];
        step.inputs.iter().filter_map(|&slot| self.producer(slot)).chain(step.after.iter().copied())
    }
}

/// Keeps a node alive without copying it.
#[derive(Clone)]
pub enum NodeRef {
    InGraph(Arc<Graph>, NodeId),
    InFunction(Arc<Function>, NodeId),
    /// One that the model's files do not hold, such as the read of a reference.
    Made(Arc<Node>),
}

impl Deref for NodeRef {
    type Target = Node;

    fn deref(&self) -> &Node {
        match self {
            Self::InGraph(graph, id) => &graph.body[*id],
            Self::InFunction(function, id) => &function.body[*id],
            Self::Made(node) => node,
        }
    }
}

/// Makes the routines of one loaded model.
pub struct Routines {
    pub graph: Arc<Graph>,
    pub resources: Arc<Resources>,
    /// Of the graph's own nodes.
    pub(crate) site: Site,
    /// By the function's address.
    of_functions: Mutex<FxHashMap<(usize, Site), Arc<Routine>>>,
}

impl Routines {
    pub fn new(graph: Arc<Graph>, resources: Arc<Resources>, site: Site) -> Self {
        Self { graph, resources, site, of_functions: Mutex::default() }
    }

    /// What the graph must run to compute `fetches` from `feeds`, and to reach `targets`.
    pub fn subgraph(
        &self,
        feeds: &[Port],
        fetches: &[Port],
        targets: &[NodeId],
        budget: &Budget,
    ) -> Result<Routine> {
        inline::subgraph(self, feeds, fetches, targets, budget)
    }

    /// What a call from outside the graph runs. It takes tensors of the types `fed`, and gives the function's results
    /// at the positions `wanted`.
    pub fn invocation(
        &self,
        call: &Invocation,
        fed: &[DataType],
        wanted: &[usize],
        budget: &Budget,
    ) -> Result<Routine> {
        inline::invocation(self, call, fed, wanted, budget)
    }

    pub fn function(&self, reference: &FuncRef, budget: &Budget) -> Result<Arc<Routine>> {
        inline::function(self, reference, &self.site, &mut Vec::new(), budget)
    }

    /// The routines that a step may run: those of a loop or a branch, or the functions that its op calls.
    pub fn called_by(&self, step: &Step, budget: &Budget) -> Result<Vec<Arc<Routine>>> {
        match &step.control {
            Some(control) => Ok(control.routines().into_iter().cloned().collect()),
            None if step.fault.is_some() => Ok(Vec::new()),
            None => step.node.named_functions().map(|function| self.function(function, budget)).collect(),
        }
    }
}
