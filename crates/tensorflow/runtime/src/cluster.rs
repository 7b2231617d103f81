//! Steps that are compiled together, once for each set of shapes.

mod cache;
mod code;
mod specialization;

use std::iter::zip;
use std::sync::atomic::Ordering;
use std::sync::{Arc, OnceLock};

use cache::Cache;
use code::Code;
use itertools::Itertools;
use parking_lot::Mutex;
use rustc_hash::FxHashSet;
pub(crate) use specialization::Specialization;
use tensorkiln_bridge::{Input, Lowered, Obstacle, Outcome, Slot, Source, StepId, lower_cluster};
use tensorkiln_error::Result;
use tensorkiln_tensor::limits;
use tensorkiln_value::Variable;

use crate::frame::{Frame, Place};
use crate::plan::{Action, Marks, Plan, Run, partition};
use crate::strict;

/// With no more work than this, interpreting a cluster once is quicker than compiling it.
const LIGHT_WORK: usize = 1 << 14;

/// One call of a loop whose shapes grow goes through many specialisations.
const LOOP_CAPACITY_FACTOR: usize = 8;

pub(crate) struct Cluster {
    pub steps: Vec<StepId>,
    inputs: Vec<(Slot, Place)>,
    outputs: Vec<(Slot, Place)>,
    /// Inputs that nothing later needs.
    released: Vec<(Slot, Place)>,
    depth: usize,
    cache: Cache,
    /// A hash of each step's shapes when the cluster was first lowered. Its lock is held while lowering.
    first_shapes: Mutex<Vec<u64>>,
    /// What runs instead, for good, once the cluster has been cut, and why.
    pub parts: OnceLock<(Vec<Action>, Marks)>,
}

impl Cluster {
    /// `needed` has the slots that are used after the cluster, and then those that are used from it on.
    pub fn new(plan: &Plan, steps: Vec<StepId>, depth: usize, needed: &mut FxHashSet<Slot>) -> Self {
        let routine = &*plan.routine;
        let placed = |slot| (slot, plan.place(slot));
        let members = || steps.iter().map(|&step| &routine.steps[step]);
        let outputs = members()
            .flat_map(|step| step.outputs.clone())
            .filter(|slot| needed.remove(slot))
            .map(placed)
            .collect();
        let is_input = |&slot: &Slot| match routine.slots[slot].1 {
            Source::Argument => true,
            Source::Step(producer) => steps.binary_search(&producer).is_err(),
            Source::Literal(_) | Source::Variable(_) => false,
        };
        let inputs = members()
            .flat_map(|step| step.inputs.iter().copied())
            .filter(is_input)
            .unique()
            .map(placed)
            .collect_vec();
        let released = inputs.iter().copied().filter(|&(slot, _)| needed.insert(slot)).collect();
        Self {
            steps,
            inputs,
            outputs,
            released,
            depth,
            cache: Cache::default(),
            first_shapes: Mutex::default(),
            parts: OnceLock::new(),
        }
    }

    pub fn run(&self, plan: &Plan, frame: &mut Frame, run: Run) -> Result<()> {
        loop {
            if let Some((parts, _)) = self.parts.get() {
                return plan.run_actions(parts, frame, run);
            }
            let found = match self.cache.find(self, frame) {
                None => self.specialize(plan, frame, run)?,
                found => found,
            };
            if let Some(specialization) = found
                && specialization.run(self, frame, run)?
            {
                self.released.iter().for_each(|&(_, place)| frame.release(place));
                return Ok(());
            }
        }
    }

    pub fn specializations(&self) -> Vec<Arc<Specialization>> {
        self.cache.all()
    }

    /// Lowers the cluster for the values in the frame, or else cuts it.
    #[cold]
    fn specialize(&self, plan: &Plan, frame: &Frame, run: Run) -> Result<Option<Arc<Specialization>>> {
        let mut first_shapes = self.first_shapes.lock();
        let found = self.cache.find(self, frame);
        if found.is_some() || self.parts.get().is_some() {
            return Ok(found);
        }
        let cells: Vec<_> =
            self.inputs.iter().map(|&(_, place)| frame.get(place).clone().on_host()).try_collect()?;
        let inputs = zip(&self.inputs, &cells)
            .map(|(&(slot, _), cell)| Input { slot, value: &cell.value, is_fixed: cell.is_fixed })
            .collect_vec();
        let outputs = self.outputs.iter().map(|&(slot, _)| slot).collect_vec();
        let (shared, epoch) = (run.shared, Variable::epoch());
        let last_node = &*plan.routine.steps[self.steps[self.steps.len() - 1]].node;
        tracing::debug!(
            "lowering {} nodes up to {last_node} for ({}){}",
            self.steps.len(),
            inputs.iter().map(|input| input.value).format(", "),
            (self.cache.last_used())
                .map_or(String::new(), |last| format!(" again, as {}", last.misfit(self, plan, frame)))
        );
        shared.lowerings.fetch_add(1, Ordering::Relaxed);
        let mut marks = Marks { depth: self.depth + 1, ..Marks::default() };
        let outcome = lower_cluster(&shared.routines, &plan.routine, &self.steps, &inputs, &outputs);
        // Lowering takes some errors for properties of the graph, which a limit's are not.
        limits::verdict()?;
        match self.vet(plan, outcome?, run)? {
            Outcome::Obstructed(obstacles) => {
                for (step, obstacle) in &obstacles {
                    tracing::debug!("cutting at {}: {obstacle}", *plan.routine.steps[*step].node);
                }
                marks.obstacles.extend(obstacles);
            }
            Outcome::Lowered(mut lowered) => {
                if !run.is_strict {
                    (marks.apart, marks.why_apart) = self.steps_to_keep_apart(&lowered, &first_shapes);
                }
                if marks.apart.is_empty() {
                    let is_first = first_shapes.is_empty();
                    if is_first {
                        *first_shapes = lowered.costs.iter().map(|cost| cost.shapes).collect();
                    }
                    let code = lowered.program.take().map(|program| match lowered.has_strings {
                        true => Code::interpreted(program),
                        false
                            if !is_first && lowered.work <= LIGHT_WORK && run.device.shares_host_memory() =>
                        {
                            Code::compiled_if_reused(program)
                        }
                        false => Code::compiled(program, run),
                    });
                    limits::verdict()?;
                    let specialization = Arc::new(Specialization::new(*lowered, code.transpose()?, epoch));
                    let factor = if plan.is_in_loop { LOOP_CAPACITY_FACTOR } else { 1 };
                    self.cache.insert(
                        specialization.clone(),
                        self,
                        frame,
                        shared.options.cache_capacity.saturating_mul(factor),
                    );
                    return Ok(Some(specialization));
                }
                tracing::debug!("cutting off {} nodes: {}", marks.apart.len(), marks.why_apart);
            }
        }
        let released: FxHashSet<_> = self.released.iter().collect();
        let kept = self.inputs.iter().filter(|input| !released.contains(input));
        let needed = kept.chain(&self.outputs).map(|&(slot, _)| slot).collect();
        self.parts.get_or_init(|| (partition(shared, plan, &self.steps, &marks, needed), marks));
        self.cache.clear();
        Ok(None)
    }

    /// Applies the rules that lowering does not know: those of strict mode, and of waiting on a channel.
    fn vet(&self, plan: &Plan, outcome: Outcome, run: Run) -> Result<Outcome> {
        let step = |id: StepId| &plan.routine.steps[id];
        let obstacles = match &outcome {
            Outcome::Obstructed(obstacles) => obstacles.clone(),
            Outcome::Lowered(lowered) if run.is_strict => zip(&self.steps, &lowered.costs)
                .filter(|(_, cost)| cost.has_strings)
                .map(|(&id, _)| (id, Obstacle::Host("it works on strings")))
                .collect(),
            Outcome::Lowered(lowered) if lowered.variables.is_empty() && lowered.baked.is_empty() => {
                Vec::new()
            }
            // The peer may need a variable, or change it, before it answers.
            Outcome::Lowered(_) => (self.steps.iter())
                .filter(|&&id| {
                    !plan.routine.reach().channels.is_empty() && !step(id).reach().channels.is_empty()
                })
                .map(|&id| {
                    (id, Obstacle::Host("it may wait on a channel, and must hold no variable meanwhile"))
                })
                .collect(),
        };
        if obstacles.is_empty() {
            return Ok(outcome);
        }
        if run.is_strict {
            let reasons = obstacles.iter().map(|&(id, obstacle)| strict::reason(&step(id).node, obstacle));
            return Err(strict::refusal(&reasons.collect_vec()));
        }
        Ok(Outcome::Obstructed(obstacles))
    }

    /// Heavy work must neither go to the interpreter with strings, nor be compiled again for shapes that it does
    /// not see.
    fn steps_to_keep_apart(
        &self,
        lowered: &Lowered,
        first_shapes: &[u64],
    ) -> (FxHashSet<StepId>, &'static str) {
        let separate = |is_apart: &dyn Fn(usize) -> bool, least_work: usize| {
            let (apart, rest): (Vec<_>, Vec<_>) =
                (0..self.steps.len()).partition(|&position| is_apart(position));
            let work =
                rest.iter().map(|&position| lowered.costs[position].work).fold(0, usize::saturating_add);
            (work > least_work && !apart.is_empty())
                .then(|| apart.into_iter().map(|position| self.steps[position]).collect())
        };
        let on_strings =
            || separate(&|position| lowered.has_strings && lowered.costs[position].has_strings, LIGHT_WORK);
        let varies: Vec<_> =
            zip(&lowered.costs, first_shapes).map(|(cost, &first)| cost.shapes != first).collect();
        let varying =
            || separate(&|position| varies.get(position) == Some(&true), LIGHT_WORK.max(lowered.work / 2));
        (on_strings().map(|steps| (steps, "strings are kept apart from heavy work")))
            .or_else(|| Some((varying()?, "shapes that vary are kept apart from heavy work")))
            .unwrap_or_default()
    }
}
