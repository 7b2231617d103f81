//! TF1's control flow as TensorFlow runs it, for graphs in which it does not form loops and branches: a node runs
//! in an iteration of a frame once its inputs have arrived there, and is dead if one of them is.

use std::collections::VecDeque;
use std::sync::{Arc, OnceLock};

use rustc_hash::FxHashMap;
use tensorkiln_bridge::{Primitive, Routine, Slot, Source, StepId};
use tensorkiln_error::{Result, bad_model, ensure, invalid};
use tensorkiln_limits::Budget;
use tensorkiln_tensor::Tensor;
use tensorkiln_value::Value;

use super::Run;
use super::control::LazyPlan;
use super::overview::Unit;
use crate::frame::{Cell, Constant};

pub(super) struct Dataflow {
    routine: Arc<Routine>,
    /// For each slot, the steps that take it and at which position.
    users: Vec<Vec<(StepId, usize)>>,
    /// For each step, those with a control edge from it.
    followers: Vec<Vec<StepId>>,
    /// For each step, a routine of it alone.
    plans: Vec<OnceLock<LazyPlan>>,
}

/// A frame's number and an iteration of it.
type Tag = (usize, usize);

const ROOT: Tag = (0, 0);

/// What a step gave: nothing if it was dead, and otherwise each output that is not.
type Outputs = Option<Vec<Option<Cell>>>;

struct Arrivals {
    inputs: Vec<Option<Cell>>,
    missing: usize,
    has_dead_control: bool,
    /// Whether an input comes from a step that was dead, as opposed to the side of a `Switch` not taken.
    has_dead_source: bool,
}

struct Activation {
    parent: Tag,
    iterations: usize,
    /// What constant `Enter`s gave, which every iteration gets.
    invariants: Vec<(StepId, Outputs)>,
}

struct Execution<'a> {
    graph: &'a Dataflow,
    frames: Vec<Activation>,
    children: FxHashMap<(Tag, &'a [u8]), usize>,
    waiting: FxHashMap<(Tag, StepId), Arrivals>,
    ready: VecDeque<(Tag, StepId, Arrivals)>,
    results: FxHashMap<Slot, Option<Cell>>,
}

impl Dataflow {
    pub fn new(routine: &Arc<Routine>) -> Self {
        let (mut users, mut followers) =
            (vec![Vec::new(); routine.slots.len()], vec![Vec::new(); routine.steps.len()]);
        for (id, step) in routine.steps.iter().enumerate() {
            step.inputs.iter().enumerate().for_each(|(position, &slot)| users[slot].push((id, position)));
            step.after.iter().for_each(|&earlier| followers[earlier].push(id));
        }
        Self {
            routine: routine.clone(),
            users,
            followers,
            plans: routine.steps.iter().map(|_| OnceLock::new()).collect(),
        }
    }

    pub fn overview(&self) -> Vec<Unit> {
        self.plans.iter().filter_map(|plan| plan.get()?.overview()).flatten().collect()
    }

    pub fn run(&self, arguments: Vec<Cell>, run: Run) -> Result<Vec<Cell>> {
        let routine = &*self.routine;
        let mut execution = Execution {
            graph: self,
            frames: vec![Activation { parent: ROOT, iterations: 1, invariants: Vec::new() }],
            children: FxHashMap::default(),
            waiting: FxHashMap::default(),
            ready: VecDeque::new(),
            results: routine.results.iter().map(|&slot| (slot, None)).collect(),
        };
        let sources = (0..routine.steps.len()).map(|id| (ROOT, id, self.expected(id, ROOT)));
        execution.ready.extend(sources.filter(|(.., arrivals)| arrivals.missing == 0));
        for (slot, argument) in arguments.into_iter().enumerate() {
            execution.deliver_value(ROOT, slot, Some(argument), false);
        }
        while let Some((tag, id, arrivals)) = execution.ready.pop_front() {
            let blame = |error| tensorkiln_value::blame(error, &routine.steps[id].node, []);
            let outputs = self.evaluate(id, &arrivals, run).map_err(blame)?;
            execution.route(tag, id, outputs, arrivals.has_dead_source).map_err(blame)?;
        }
        let result = |&slot: &Slot| match (
            self.constant(slot, run.context.budget)?.or_else(|| execution.results[&slot].clone()),
            routine.producer(slot),
        ) {
            (Some(cell), _) => Ok(cell),
            (None, Some(step)) => {
                Err(invalid!("the result has no value: it is on a branch not taken, or in a loop")
                    .note("node", &*routine.steps[step].node))
            }
            (None, None) => Err(invalid!("a result has no value")),
        };
        routine.results.iter().map(result).collect()
    }

    fn constant(&self, slot: Slot, budget: &Budget) -> Result<Option<Cell>> {
        Constant::of(&self.routine.slots[slot].1).map(|constant| constant.cell(budget)).transpose()
    }

    /// A loop's `Merge` gets its back edge in every iteration but the first, and its other inputs only in that.
    fn arrives(&self, id: StepId, slot: Slot, tag: Tag) -> bool {
        let primitive = |step: StepId| Primitive::of(&self.routine.steps[step].node);
        let is_back_edge =
            |&slot: &Slot| self.routine.producer(slot).and_then(primitive) == Some(Primitive::NextIteration);
        let is_loop_head =
            primitive(id) == Some(Primitive::Merge) && self.routine.steps[id].inputs.iter().any(is_back_edge);
        matches!(self.routine.slots[slot].1, Source::Argument | Source::Step(_))
            && (!is_loop_head || is_back_edge(&slot) == (tag.1 > 0))
    }

    fn expected(&self, id: StepId, tag: Tag) -> Arrivals {
        let step = &self.routine.steps[id];
        let missing =
            step.inputs.iter().filter(|&&slot| self.arrives(id, slot, tag)).count() + step.after.len();
        Arrivals {
            inputs: vec![None; step.inputs.len()],
            missing,
            has_dead_control: false,
            has_dead_source: false,
        }
    }

    fn evaluate(&self, id: StepId, arrivals: &Arrivals, run: Run) -> Result<Outputs> {
        let step = &self.routine.steps[id];
        let primitive = Primitive::of(&step.node).filter(|_| step.fault.is_none());
        let inputs =
            step.inputs.iter().zip(&arrivals.inputs).map(|(&slot, arrived)| {
                Ok(self.constant(slot, run.context.budget)?.or_else(|| arrived.clone()))
            });
        let inputs: Vec<Option<Cell>> = inputs.collect::<Result<_>>()?;
        match primitive {
            Some(Primitive::ControlTrigger) => return Ok(Some(Vec::new())),
            Some(Primitive::Merge) => {
                let live = inputs
                    .into_iter()
                    .enumerate()
                    .find_map(|(index, cell)| Some((index as i32, cell?.value)));
                return Ok(live.map(|(index, value)| {
                    vec![Some(value.into()), Some(Value::from(Tensor::scalar(index)).into())]
                }));
            }
            Some(Primitive::NextIteration) => run.context.poll()?,
            _ => {}
        }
        let Some(mut inputs) =
            inputs.into_iter().collect::<Option<Vec<_>>>().filter(|_| !arrivals.has_dead_control)
        else {
            return Ok(None);
        };
        Ok(Some(match primitive {
            Some(Primitive::Switch) => {
                let predicate = inputs[1].value.as_tensor()?;
                ensure!(predicate.rank() == 0, "`pred` must be a scalar, but is {}", predicate.shape());
                let mut outputs = vec![None, None];
                let side = usize::from(predicate.to_scalar::<bool>()?);
                outputs[side] = Some(inputs.swap_remove(0));
                outputs
            }
            Some(_) => vec![inputs.pop()],
            None => {
                let plan =
                    self.plans[id].get_or_init(|| LazyPlan::new(&Arc::new(self.routine.only(id)), true));
                plan.call(inputs.into_iter(), run)?.into_iter().map(Some).collect()
            }
        }))
    }
}

impl Execution<'_> {
    /// Sends a step's outputs to the iteration that they belong to.
    fn route(&mut self, tag: Tag, id: StepId, outputs: Outputs, has_dead_source: bool) -> Result<()> {
        let node = &*self.graph.routine.steps[id].node;
        match Primitive::of(node) {
            Some(Primitive::Enter) => {
                let frame =
                    *self.children.entry((tag, node.attr("frame_name")?)).or_insert(self.frames.len());
                if frame == self.frames.len() {
                    self.frames.push(Activation { parent: tag, iterations: 1, invariants: Vec::new() });
                }
                let is_constant = node.attr("is_constant")?;
                for iteration in 0..if is_constant { self.frames[frame].iterations } else { 1 } {
                    self.deliver((frame, iteration), id, &outputs);
                }
                self.frames[frame].invariants.extend(is_constant.then_some((id, outputs)));
            }
            Some(Primitive::Exit | Primitive::NextIteration) if tag == ROOT => {
                return Err(bad_model!("the node is in no loop"));
            }
            // An `Exit` is dead in every iteration but the last, and that counts only if the whole loop is.
            Some(Primitive::Exit) if outputs.is_none() && !(has_dead_source && tag.1 == 0) => {}
            Some(Primitive::Exit) => self.deliver(self.frames[tag.0].parent, id, &outputs),
            Some(Primitive::NextIteration) if outputs.is_none() => {}
            Some(Primitive::NextIteration) => {
                let (next, frame) = ((tag.0, tag.1 + 1), &mut self.frames[tag.0]);
                if frame.iterations == next.1 {
                    frame.iterations += 1;
                    frame
                        .invariants
                        .clone()
                        .iter()
                        .for_each(|(enter, outputs)| self.deliver(next, *enter, outputs));
                }
                self.deliver(next, id, &outputs);
            }
            _ => self.deliver(tag, id, &outputs),
        }
        Ok(())
    }

    fn deliver(&mut self, tag: Tag, id: StepId, outputs: &Outputs) {
        for (index, slot) in self.graph.routine.steps[id].outputs.clone().enumerate() {
            self.deliver_value(
                tag,
                slot,
                outputs.as_ref().and_then(|outputs| outputs[index].clone()),
                outputs.is_none(),
            );
        }
        for &follower in &self.graph.followers[id] {
            self.arrive(tag, follower, |arrivals| arrivals.has_dead_control |= outputs.is_none());
        }
    }

    fn deliver_value(&mut self, tag: Tag, slot: Slot, cell: Option<Cell>, has_dead_source: bool) {
        if tag == ROOT
            && let Some(result) = self.results.get_mut(&slot)
        {
            result.clone_from(&cell);
        }
        let graph = self.graph;
        for &(user, position) in graph.users[slot].iter().filter(|(user, _)| graph.arrives(*user, slot, tag))
        {
            self.arrive(tag, user, |arrivals| {
                arrivals.inputs[position].clone_from(&cell);
                arrivals.has_dead_source |= has_dead_source;
            });
        }
    }

    fn arrive(&mut self, tag: Tag, id: StepId, record: impl FnOnce(&mut Arrivals)) {
        let mut arrivals = self.waiting.remove(&(tag, id)).unwrap_or_else(|| self.graph.expected(id, tag));
        record(&mut arrivals);
        arrivals.missing -= 1;
        match arrivals.missing {
            0 => self.ready.push_back((tag, id, arrivals)),
            _ => drop(self.waiting.insert((tag, id), arrivals)),
        }
    }
}
