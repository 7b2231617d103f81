//! Running a routine whose steps are on several devices: a partition and a thread for each.
//!
//! An edge from one partition to another is a send and a receive. Steps are numbered with stages, which rise along
//! every such edge. A partition runs its stages in order, each of which receives, computes and sends, so no two
//! partitions can wait for each other.

mod exchange;

use std::collections::{BTreeMap, BTreeSet};
use std::iter::zip;
use std::sync::Arc;
use std::thread;

use exchange::Exchange;
use itertools::Itertools;
use rustc_hash::{FxHashMap, FxHashSet};
use tensorkiln_bridge::{Obstacle, Routine, Slot, Source, StepId};
use tensorkiln_device::{Device, DeviceName};
use tensorkiln_error::{Error, ErrorKind, Result};
use tensorkiln_hlo::Context;

use super::overview::Section;
use super::{Action, Marks, Plan, Run, partition};
use crate::devices::{arriving, leaving};
use crate::frame::{Cell, Frame, Operand};
use crate::session::Shared;

/// The number of the caller, as the end of an edge.
const CALLER: usize = usize::MAX;

pub(crate) struct Partitions {
    parts: Vec<Part>,
    /// The arguments, and the partitions that take them.
    feeds: Vec<Edge>,
    /// The results that steps give.
    fetches: BTreeSet<Slot>,
}

struct Part {
    device: Arc<dyn Device>,
    plan: Plan,
    stages: Vec<Stage>,
}

struct Stage {
    receives: Vec<Cargo>,
    actions: Vec<Action>,
    sends: Vec<(Edge, Option<Operand>)>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
enum Cargo {
    Value(Slot),
    /// Only the news that a step has run.
    Done(StepId),
}

/// What is sent, and to which partition.
type Edge = (Cargo, usize);

/// A stage before it is planned.
#[derive(Default)]
struct Outline {
    receives: Vec<Cargo>,
    steps: Vec<StepId>,
    sends: Vec<Edge>,
}

impl Plan {
    /// The plan of a routine that is called from `home`.
    pub fn placed(
        shared: &Shared,
        routine: Arc<Routine>,
        is_in_loop: bool,
        home: &DeviceName,
    ) -> Result<Self> {
        if routine.reach().devices.iter().all(|device| device == home) {
            return Ok(Self::new(shared, routine, is_in_loop));
        }
        let partitions = Partitions::new(shared, &routine, is_in_loop, home)?;
        let mut plan = Self::empty(routine, is_in_loop);
        plan.results = plan.operands(&plan.routine.results, &mut FxHashSet::default());
        plan.actions = vec![Action::Partitions(Box::new(partitions))];
        Ok(plan)
    }
}

impl Partitions {
    fn new(shared: &Shared, routine: &Arc<Routine>, is_in_loop: bool, home: &DeviceName) -> Result<Self> {
        let (names, positions) = positions(routine, home);
        let mut outlines: Vec<BTreeMap<usize, Outline>> = names.iter().map(|_| BTreeMap::new()).collect();
        for (id, &(part, stage)) in positions.iter().enumerate() {
            outlines[part].entry(stage).or_default().steps.push(id);
        }
        // Each edge is received by the first stage that needs it.
        let mut edges = BTreeMap::<Edge, usize>::new();
        for (step, &(part, stage)) in zip(&routine.steps, &positions) {
            let is_foreign = |step: StepId| positions[step].0 != part;
            let values = step.inputs.iter().filter(|&&slot| match routine.slots[slot].1 {
                Source::Step(producer) => is_foreign(producer),
                Source::Argument => true,
                Source::Literal(_) | Source::Variable(_) => false,
            });
            let news = step.after.iter().copied().filter(|&earlier| is_foreign(earlier)).map(Cargo::Done);
            for cargo in values.copied().map(Cargo::Value).chain(news) {
                let first = edges.entry((cargo, part)).or_insert(stage);
                *first = stage.min(*first);
            }
        }
        for (&(cargo, part), &stage) in &edges {
            outlines[part].entry(stage).or_default().receives.push(cargo);
        }
        let fetches: BTreeSet<_> =
            routine.results.iter().copied().filter(|&slot| routine.producer(slot).is_some()).collect();
        let mut feeds = Vec::new();
        for edge in edges.into_keys().chain(fetches.iter().map(|&slot| (Cargo::Value(slot), CALLER))) {
            let sender = match edge.0 {
                Cargo::Value(slot) => routine.producer(slot),
                Cargo::Done(step) => Some(step),
            };
            match sender.map(|step| positions[step]) {
                Some((part, stage)) => outlines[part].entry(stage).or_default().sends.push(edge),
                None => feeds.push(edge),
            }
        }
        let part = |(name, outlines): (&DeviceName, BTreeMap<usize, Outline>)| {
            let plan = Plan::empty(routine.clone(), is_in_loop);
            let mut needed = FxHashSet::default();
            let backwards = outlines.into_values().rev();
            let mut stages =
                backwards.map(|it| Stage::new(shared, &plan, name, it, &mut needed)).collect_vec();
            stages.reverse();
            Ok(Part { device: shared.devices.named(name)?, plan, stages })
        };
        Ok(Self { parts: zip(&names, outlines).map(part).collect::<Result<_>>()?, feeds, fetches })
    }

    pub fn sections(&self) -> Vec<Section> {
        let section = |part: &Part| Section {
            title: part.device.name().to_string(),
            units: part.plan.overview_of(part.stages.iter().flat_map(|stage| &stage.actions)),
        };
        self.parts.iter().map(section).collect()
    }

    pub fn run(&self, plan: &Plan, frame: &mut Frame, run: Run) -> Result<()> {
        let exchange = &Exchange::new(run.context.budget.for_threads());
        for &edge in &self.feeds {
            let Cargo::Value(slot) = edge.0 else { continue };
            exchange.send(edge, Some(frame.get(plan.place(slot)).clone()));
        }
        let context = &Context { budget: &exchange.budget, ..*run.context };
        thread::scope(|scope| {
            for (number, part) in self.parts.iter().enumerate() {
                let work = move || {
                    let _running = exchange.running();
                    if let Err(error) =
                        part.run(number, exchange, Run { context, device: &part.device, ..run })
                    {
                        let is_placed = error.has_note("device");
                        exchange.fail(if is_placed {
                            error
                        } else {
                            error.note("device", part.device.name())
                        });
                    }
                };
                let builder = thread::Builder::new().name(part.device.name().to_string());
                // As much as a main thread has, since lowering recurses into nested functions.
                if let Err(error) = builder.stack_size(8 << 20).spawn_scoped(scope, work) {
                    exchange.fail(Error::new(
                        ErrorKind::ResourceExhausted,
                        format!("cannot start a thread: {error}"),
                    ));
                }
            }
            // The partitions may hold locks.
            exchange.supervise(self.parts.len(), run.context.budget);
        });
        exchange.outcome()?;
        for &slot in &self.fetches {
            let cell = exchange.receive((Cargo::Value(slot), CALLER))?;
            frame.set(plan.place(slot), cell.expect("a value is sent with its cell"));
        }
        Ok(())
    }
}

/// The devices, and for each step its device's number and its stage.
fn positions(routine: &Routine, home: &DeviceName) -> (Vec<DeviceName>, Vec<(usize, usize)>) {
    let mut names = Vec::<DeviceName>::new();
    let mut numbers = FxHashMap::default();
    let mut positions = Vec::<(usize, usize)>::with_capacity(routine.steps.len());
    let mut last_stage = 0;
    for (id, step) in routine.steps.iter().enumerate() {
        let earlier = || routine.predecessors(id).map(|earlier| positions[earlier]);
        let reach = step.reach();
        // A step that only passes values on, or that was made from TF1's control flow, has no device of its own.
        let name =
            step.device.as_ref().or(reach.devices.first()).or_else(|| Some(&names[earlier().next()?.0]));
        let part = *numbers.entry(name.unwrap_or(home).clone()).or_insert_with_key(|name: &DeviceName| {
            names.push(name.clone());
            names.len() - 1
        });
        let stage = match reach.receives() {
            // It may wait, and must not hold up the sends of the steps before it.
            true => last_stage + 1,
            false => earlier().map(|(other, stage)| stage + usize::from(other != part)).max().unwrap_or(0),
        };
        last_stage = last_stage.max(stage);
        positions.push((part, stage));
    }
    (names, positions)
}

impl Stage {
    /// `needed` has the slots that are used after the stage, and then those that are used from it on.
    fn new(
        shared: &Shared,
        plan: &Plan,
        device: &DeviceName,
        outline: Outline,
        needed: &mut FxHashSet<Slot>,
    ) -> Self {
        let Outline { receives, steps, sends } = outline;
        let send = |edge: Edge| match edge.0 {
            Cargo::Value(slot) => (edge, plan.operands(&[slot], needed).pop()),
            Cargo::Done(_) => (edge, None),
        };
        let mut sends = sends.into_iter().map(send).collect_vec();
        sends.reverse();
        let members = || steps.iter().map(|&id| &plan.routine.steps[id]);
        let touched = members().flat_map(|step| step.inputs.iter().copied().chain(step.outputs.clone()));
        let kept = touched.filter(|slot| needed.contains(slot)).collect();
        needed.extend(members().flat_map(|step| &step.inputs));
        let spanning =
            zip(&steps, members()).filter(|(_, step)| step.reach().devices.iter().any(|it| it != device));
        let obstacles = spanning.map(|(&id, _)| (id, Obstacle::Host("it spans devices"))).collect();
        let actions = partition(shared, plan, &steps, &Marks { obstacles, ..Marks::default() }, kept);
        Self { receives, actions, sends }
    }
}

impl Part {
    fn run(&self, number: usize, exchange: &Exchange, run: Run) -> Result<()> {
        // Code holds a fixed value as a constant, so that does not travel.
        let carry = |cell: Cell, transfer: fn(&_, _) -> Result<_>| match cell.is_fixed {
            true => Ok(cell),
            false => transfer(&self.device, cell.value).map(Cell::from),
        };
        let mut frame = self.plan.frame();
        for stage in &self.stages {
            for &cargo in &stage.receives {
                if let (Cargo::Value(slot), Some(cell)) = (cargo, exchange.receive((cargo, number))?) {
                    frame.set(self.plan.place(slot), carry(cell, arriving)?);
                }
            }
            self.plan.run_actions(&stage.actions, &mut frame, run)?;
            for (edge, operand) in &stage.sends {
                let cell = operand
                    .as_ref()
                    .map(|operand| carry(frame.fetch_in_place(operand, run.context.budget)?, leaving));
                if cell.is_none() {
                    // The step's work may still be under way.
                    self.device.memory().map_or(Ok(()), |memory| memory.sync())?;
                }
                exchange.send(*edge, cell.transpose()?);
            }
        }
        Ok(())
    }
}
