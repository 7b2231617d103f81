//! Steps that are compiled together, once for each set of shapes.

mod cache;
mod code;
mod cuts;
mod specialization;

use std::iter::zip;
use std::sync::atomic::Ordering;
use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use cache::Cache;
use code::Code;
use cuts::{Decision, Members};
use itertools::Itertools;
use parking_lot::{Mutex, MutexGuard};
use rustc_hash::FxHashSet;
use specialization::Body;
pub(crate) use specialization::Specialization;
use tensorkiln_bridge::{Input, Lowered, Outcome, Slot, Source, StepId, lower_cluster};
use tensorkiln_error::Result;
use tensorkiln_value::Variable;

use crate::frame::{Frame, Place};
use crate::plan::{Action, Marks, Plan, Run, partition};

/// With no more work than this, interpreting a cluster once is quicker than compiling it.
const LIGHT_WORK: usize = 1 << 14;

const POLL_INTERVAL: Duration = Duration::from_millis(20);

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
    /// Its lock is held while lowering.
    history: Mutex<History>,
    /// What runs for all inputs that are not in the cache, once a lasting cut has been made.
    lasting_parts: OnceLock<Arc<Parts>>,
}

/// What earlier lowerings of a cluster have left.
#[derive(Default)]
struct History {
    /// A hash of each step's shapes when the cluster was first lowered whole.
    first_shapes: Vec<u64>,
    parts: Vec<Weak<Parts>>,
}

impl History {
    /// Takes the program out of `lowered`.
    fn compile(&mut self, lowered: &mut Lowered, run: Run) -> Result<Body> {
        let is_first = self.first_shapes.is_empty();
        if is_first {
            self.first_shapes = lowered.costs.iter().map(|cost| cost.shapes).collect();
        }
        let code = lowered.program.take().map(|program| Code::new(program, lowered, is_first, run));
        Ok(code.transpose()?.map_or(Body::Forwarding, Body::Code))
    }
}

/// What runs in the place of a cluster that is cut, and why.
pub(crate) struct Parts {
    pub actions: Vec<Action>,
    pub marks: Marks,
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
            history: Mutex::default(),
            lasting_parts: OnceLock::new(),
        }
    }

    pub fn run(&self, plan: &Plan, frame: &mut Frame, run: Run) -> Result<()> {
        loop {
            let specialization = match (self.cache.find(self, frame), self.lasting_parts.get()) {
                (Some(found), _) => found,
                (None, Some(parts)) => return plan.run_actions(&parts.actions, frame, run),
                (None, None) => match self.specialize(plan, frame, run)? {
                    Some(made) => made,
                    None => continue,
                },
            };
            if let Some(parts) = specialization.parts() {
                return plan.run_actions(&parts.actions, frame, run);
            }
            if specialization.run(self, frame, run)? {
                self.released.iter().for_each(|&(_, place)| frame.release(place));
                return Ok(());
            }
        }
    }

    /// Those that have code.
    pub fn specializations(&self) -> Vec<Arc<Specialization>> {
        self.cache.all().into_iter().filter(|it| it.parts().is_none()).collect()
    }

    /// What new inputs run, or else what the last call ran, if that is not the whole cluster.
    pub fn current_parts(&self) -> Option<Arc<Parts>> {
        self.lasting_parts.get().cloned().or_else(|| self.cache.last_used()?.parts().cloned())
    }

    /// Compiles or cuts the cluster for the values in the frame. A cut that lasts is no specialisation.
    #[cold]
    fn specialize(&self, plan: &Plan, frame: &Frame, run: Run) -> Result<Option<Arc<Specialization>>> {
        let mut history = self.lock_history(run)?;
        // Another call may have done it meanwhile.
        let found = self.cache.find(self, frame);
        if found.is_some() || self.lasting_parts.get().is_some() {
            return Ok(found);
        }
        let epoch = Variable::epoch();
        let Outcome { mut lowered, obstacles } = self.lower(plan, frame, run)?;
        let members = Members { routine: &plan.routine, steps: &self.steps };
        let body = match members.decide(&lowered, obstacles, &history.first_shapes, run.is_strict)? {
            Decision::Compile => history.compile(&mut lowered, run)?,
            Decision::CutForTheseInputs(marks) => Body::Parts(self.parts(plan, marks, &mut history, run)),
            Decision::CutForGood(marks) => {
                self.lasting_parts.get_or_init(|| self.parts(plan, marks, &mut history, run));
                return Ok(None);
            }
        };
        let factor = if plan.is_in_loop { LOOP_CAPACITY_FACTOR } else { 1 };
        let capacity = run.shared.options.cache_capacity.saturating_mul(factor);
        let specialization = Arc::new(Specialization::new(lowered, body, epoch));
        self.cache.insert(specialization.clone(), self, frame, capacity);
        Ok(Some(specialization))
    }

    /// Waits for any other call that is compiling, but no longer than this call may take.
    fn lock_history(&self, run: Run) -> Result<MutexGuard<'_, History>> {
        loop {
            match self.history.try_lock_for(POLL_INTERVAL) {
                Some(history) => return Ok(history),
                None => run.context.budget.check()?,
            }
        }
    }

    fn lower(&self, plan: &Plan, frame: &Frame, run: Run) -> Result<Outcome> {
        let cells: Vec<_> =
            self.inputs.iter().map(|&(_, place)| frame.get(place).clone().on_host()).try_collect()?;
        let inputs = zip(&self.inputs, &cells)
            .map(|(&(slot, _), cell)| Input { slot, value: &cell.value, is_fixed: cell.is_fixed })
            .collect_vec();
        let outputs = self.outputs.iter().map(|&(slot, _)| slot).collect_vec();
        let last_node = &*plan.routine.steps[self.steps[self.steps.len() - 1]].node;
        tracing::debug!(
            "lowering {} nodes up to {last_node} for ({}){}",
            self.steps.len(),
            inputs.iter().map(|input| input.value).format(", "),
            (self.cache.last_used())
                .map_or(String::new(), |last| format!(" again, as {}", last.misfit(self, plan, frame)))
        );
        run.shared.lowerings.fetch_add(1, Ordering::Relaxed);
        lower_cluster(&run.shared.routines, &plan.routine, &self.steps, &inputs, &outputs, run.context.budget)
    }

    /// What runs in the cluster's place. Inputs that are cut alike share the parts, and so their code.
    fn parts(&self, plan: &Plan, marks: Marks, history: &mut History, run: Run) -> Arc<Parts> {
        let marks = Marks { depth: self.depth + 1, ..marks };
        history.parts.retain(|parts| parts.strong_count() > 0);
        if let Some(known) = history.parts.iter().filter_map(Weak::upgrade).find(|it| it.marks == marks) {
            return known;
        }
        for (&step, obstacle) in marks.obstacles.iter().sorted_by_key(|&(&step, _)| step) {
            tracing::debug!("cutting at {}: {obstacle}", *plan.routine.steps[step].node);
        }
        if !marks.apart.is_empty() {
            tracing::debug!("cutting off {} nodes: {}", marks.apart.len(), marks.why_apart);
        }
        let released: FxHashSet<_> = self.released.iter().collect();
        let kept = self.inputs.iter().filter(|input| !released.contains(input));
        let needed = kept.chain(&self.outputs).map(|&(slot, _)| slot).collect();
        let parts =
            Arc::new(Parts { actions: partition(run.shared, plan, &self.steps, &marks, needed), marks });
        history.parts.push(Arc::downgrade(&parts));
        parts
    }
}
