//! A step that runs outside compiled code.

use std::sync::{Arc, OnceLock};

use rustc_hash::FxHashSet;
use smallvec::{SmallVec, smallvec};
use tensorkiln_bridge::{Slot, StepId, channel_end};
use tensorkiln_device::ChannelEnd;
use tensorkiln_error::Result;
use tensorkiln_graph::{DataType, Node};
use tensorkiln_hlo::report::{Launch, StepReport};
use tensorkiln_host::{Call, HostFunction, Numbering, Surroundings};
use tensorkiln_value::Value;

use super::control::{LazyPlan, Nested};
use super::{Plan, Run};
use crate::channels;
use crate::frame::{Cell, Frame, Operand, Place};
use crate::session::Shared;

pub(crate) struct Single {
    pub step: StepId,
    inputs: Vec<Operand>,
    /// Absent for an output that nothing uses.
    outputs: Vec<Option<Place>>,
    /// An error here is raised when the step is reached.
    work: Result<Work>,
    /// Made when a host op is first timed.
    pub report: OnceLock<Arc<StepReport>>,
}

enum Work {
    Forward,
    Host(HostFunction),
    /// An op that only moves elements, given tensors of variants. It runs on their numbers instead.
    Move(Box<LazyPlan>),
    Control(Nested),
    Channel(ChannelEnd),
}

impl Single {
    /// `needed` has the slots that are used after the step, and then those that are used from it on.
    pub fn new(shared: &Shared, plan: &Plan, id: StepId, needed: &mut FxHashSet<Slot>) -> Self {
        let step = &plan.routine.steps[id];
        let work = match (&step.fault, &step.control) {
            (Some(fault), _) => Err(fault.clone()),
            (None, Some(control)) => Ok(Work::Control(Nested::new(control, plan.is_in_loop))),
            (None, None) if step.only_forwards() => Ok(Work::Forward),
            (None, None) if plan.routine.moves_variants(id) => Ok(Work::Move(Box::new(LazyPlan::new(
                &Arc::new(plan.routine.on_numbers(id)),
                plan.is_in_loop,
            )))),
            (None, None) => match channel_end(&step.node) {
                Some(end) => Ok(Work::Channel(end)),
                None => shared.options.host_ops.function(&step.node).map(Work::Host),
            },
        };
        let outputs =
            step.outputs.clone().map(|slot| needed.remove(&slot).then(|| plan.place(slot))).collect();
        let inputs = plan.operands(&step.inputs, needed);
        Self {
            step: id,
            inputs,
            outputs,
            report: OnceLock::new(),
            work: work.map_err(|error| tensorkiln_value::blame(error, &step.node, [])),
        }
    }

    pub fn run(&self, plan: &Plan, frame: &mut Frame, run: Run) -> Result<()> {
        let node = &*plan.routine.steps[self.step].node;
        let blame = |error| tensorkiln_value::blame(error, node, []);
        let inputs = self.inputs.iter().map(|input| frame.fetch(input, run.context.budget).map_err(blame));
        match self.work.as_ref().map_err(Clone::clone)? {
            Work::Forward => {
                let cells: SmallVec<[Cell; 2]> = inputs.collect::<Result<_>>()?;
                self.store(frame, cells.into_iter());
            }
            Work::Host(kernel) => {
                let mut inputs: SmallVec<[Value; 4]> =
                    inputs.map(|cell| Ok(cell?.value)).collect::<Result<_>>()?;
                let mut outputs: SmallVec<[Option<Value>; 3]> = smallvec![None; self.outputs.len()];
                let (host, budget) = (&run.shared.host, run.context.budget);
                let around =
                    Surroundings { functions: &run, is_read: &|output| self.outputs[output].is_some() };
                let mut call =
                    || Call::run_with(around, kernel, node, host, budget, &mut inputs, &mut outputs);
                match run.context.observer.filter(|observer| observer.times_steps()) {
                    Some(observer) => Launch::time(self.report.get_or_init(|| report(node)), observer, call)?,
                    None => call()?,
                }
                self.store(frame, outputs.into_iter().flatten().map(Cell::from));
            }
            Work::Move(moving) => {
                let (mut numbering, budget) = (Numbering::default(), run.context.budget);
                let numbered = inputs.map(|cell| numbering.numbers_of(cell?.value, budget).map(Cell::from));
                let moved = moving.call(numbered.collect::<Result<Vec<_>>>()?.into_iter(), run)?;
                let result = |(cell, slot): (Cell, Slot)| match plan.routine.slots[slot].0 {
                    DataType::Variant => {
                        numbering.variants_at(cell.value.as_tensor()?, budget).map(Cell::from)
                    }
                    _ => Ok(cell),
                };
                let results =
                    moved.into_iter().zip(plan.routine.steps[self.step].outputs.clone()).map(result);
                self.store(frame, results.collect::<Result<Vec<_>>>()?.into_iter());
            }
            Work::Channel(end) => {
                let input = inputs.last().transpose()?.map(|cell| cell.value);
                let received = channels::run_step(node, end, input, run).map_err(blame)?;
                self.store(frame, received.into_iter().map(Cell::from));
            }
            Work::Control(nested) => {
                let cells = nested.run(inputs.collect::<Result<_>>()?, run).map_err(blame)?;
                self.store(frame, cells.into_iter());
            }
        }
        Ok(())
    }

    pub(super) fn nested(&self) -> Option<&Nested> {
        if let Ok(Work::Control(nested)) = &self.work { Some(nested) } else { None }
    }

    fn store(&self, frame: &mut Frame, cells: impl Iterator<Item = Cell>) {
        for (place, cell) in self.outputs.iter().zip(cells) {
            if let Some(place) = *place {
                frame.set(place, cell);
            }
        }
    }
}

fn report(node: &Node) -> Arc<StepReport> {
    let (stages, nodes) = (vec![node.op.to_string()], vec![node.to_string().into()]);
    Arc::new(StepReport { kind: "host", stages, nodes, ..StepReport::default() })
}
