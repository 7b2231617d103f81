//! Grouping steps into the fewest clusters that the cuts allow, in linear time.
//!
//! Time is a sequence of phases, which go round three kinds: steps that run singly, a cluster of steps that are kept
//! apart, and a cluster of all others. Each step takes the first phase of its kind that its inputs allow.

use itertools::Itertools;
use rustc_hash::{FxHashMap, FxHashSet};
use tensorkiln_bridge::{Obstacle, Routine, Slot, Source, Step, StepId};

use super::single::Single;
use super::{Action, Plan};
use crate::cluster::Cluster;
use crate::session::Shared;

const KINDS: usize = 3;
const SINGLE: usize = 0;
const APART: usize = 1;
const MAIN: usize = 2;

/// What lowering a cluster has shown about its steps.
#[derive(Default, PartialEq)]
pub(crate) struct Marks {
    pub obstacles: FxHashMap<StepId, Obstacle>,
    /// Steps on strings, or with shapes that vary, which must not share a cluster with the others.
    pub apart: FxHashSet<StepId>,
    pub why_apart: &'static str,
    /// How many cuts the cluster is already inside.
    pub depth: usize,
}

/// The actions that run `steps`, after which the slots in `needed` are still there.
pub(crate) fn partition(
    shared: &Shared,
    plan: &Plan,
    steps: &[StepId],
    marks: &Marks,
    mut needed: FxHashSet<Slot>,
) -> Vec<Action> {
    let routine = &*plan.routine;
    let phases = phases(routine, steps, marks);
    let mut order = phases.into_iter().zip(steps.iter().copied()).collect_vec();
    order.sort_by_key(|&(phase, _)| phase);
    let mut actions = Vec::new();
    for group in order.chunk_by(|a, b| a.0 == b.0).rev() {
        let steps = group.iter().map(|&(_, step)| step);
        if group[0].0 % KINDS != SINGLE && !steps.clone().all(|step| routine.steps[step].only_forwards()) {
            actions.push(Action::Cluster(Box::new(Cluster::new(
                plan,
                steps.collect(),
                marks.depth,
                &mut needed,
            ))));
            continue;
        }

        for step in steps.rev().filter(|&step| !is_join(&routine.steps[step])) {
            actions.push(Action::Single(Single::new(shared, plan, step, &mut needed)));
        }
    }
    actions.reverse();
    actions
}

/// Whether a step does nothing but gather control edges.
fn is_join(step: &Step) -> bool {
    step.only_forwards() && step.outputs.is_empty()
}

fn phases(routine: &Routine, steps: &[StepId], marks: &Marks) -> Vec<usize> {
    // Cuts are found one at a time along a chain. Halving as well keeps a long one from nesting deeply.
    const DEEPEST_BEFORE_HALVING: usize = 24;
    let earlier = |step| routine.predecessors(step).filter_map(|earlier| steps.binary_search(&earlier).ok());
    let is_cut = |step| marks.obstacles.get(&step) == Some(&Obstacle::NeedsValue);
    let mut phases: Vec<usize> = Vec::with_capacity(steps.len());
    // Steps that depend on nothing from outside, such as reads of weights.
    let mut floats: Vec<bool> = Vec::with_capacity(steps.len());
    let mut floor = 0;
    for (position, &id) in steps.iter().enumerate() {
        if marks.depth > DEEPEST_BEFORE_HALVING && position == steps.len() / 2 {
            floor = phases.iter().max().map_or(0, |last| last + 1);
        }
        let step = &routine.steps[id];
        let ready = earlier(id).map(|earlier| phases[earlier] + usize::from(is_cut(id))).max();
        let kind = match ready {
            _ if step.rule.is_none() || matches!(marks.obstacles.get(&id), Some(Obstacle::Host(_))) => SINGLE,
            Some(ready) if step.only_forwards() => ready % KINDS,
            _ if marks.apart.contains(&id) => APART,
            _ => MAIN,
        };
        let ready = ready.unwrap_or(0).max(floor);
        phases.push(ready + (kind + KINDS - ready % KINDS) % KINDS);
        let is_inside = |&slot: &Slot| match routine.slots[slot].1 {
            Source::Step(producer) => steps.binary_search(&producer).is_ok(),
            Source::Argument => false,
            Source::Literal(_) | Source::Variable(_) => true,
        };
        let is_unanchored = step.inputs.iter().all(is_inside) && earlier(id).all(|earlier| floats[earlier]);
        floats.push(kind == MAIN && is_unanchored && !is_cut(id));
    }
    // Those join their first user instead, so that no weight passes from cluster to cluster.
    let mut deadlines = vec![usize::MAX; steps.len()];
    for (position, &id) in steps.iter().enumerate().rev() {
        if is_join(&routine.steps[id]) {
            // It only passes its users' deadline on, and catches up below.
            earlier(id).for_each(|earlier| deadlines[earlier] = deadlines[earlier].min(deadlines[position]));
            continue;
        }
        if floats[position] && deadlines[position] != usize::MAX && floor == 0 {
            phases[position] += (deadlines[position] - phases[position]) / KINDS * KINDS;
        }
        for earlier in earlier(id) {
            deadlines[earlier] = deadlines[earlier].min(phases[position] - usize::from(is_cut(id)));
        }
    }
    for (position, &id) in steps.iter().enumerate().filter(|&(_, &id)| is_join(&routine.steps[id])) {
        phases[position] = earlier(id).map(|earlier| phases[earlier]).fold(phases[position], usize::max);
    }
    phases
}
