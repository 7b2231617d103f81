//! Deciding where a cluster is cut.
//!
//! Fusion changes how floats round, so the same inputs must always meet the same cuts, whatever calls came before.
//! Hence a cut holds only for the inputs that it was found on, unless it changes no result.

use std::iter::zip;

use itertools::Itertools;
use rustc_hash::FxHashSet;
use tensorkiln_bridge::{Blending, Lowered, Obstacle, Routine, StepCost, StepId};
use tensorkiln_error::Result;

use super::LIGHT_WORK;
use crate::plan::Marks;
use crate::strict;

pub(super) enum Decision {
    Compile,
    CutForTheseInputs(Marks),
    /// Later inputs need not be lowered whole to find the cut again.
    CutForGood(Marks),
}

/// The steps of one cluster, in order.
#[derive(Clone, Copy)]
pub(super) struct Members<'a> {
    pub routine: &'a Routine,
    pub steps: &'a [StepId],
}

impl Members<'_> {
    /// What to do with a cluster that has been lowered. It changes nothing.
    ///
    /// `first_shapes` has each step's [`StepCost::shapes`] from when the cluster was first compiled whole, if it was.
    pub fn decide(
        self,
        lowered: &Lowered,
        mut obstacles: Vec<(StepId, Obstacle)>,
        first_shapes: &[u64],
        is_strict: bool,
    ) -> Result<Decision> {
        if obstacles.is_empty() {
            obstacles = if is_strict { self.on_strings(lowered) } else { self.waits_with_variables(lowered) };
        }
        match (obstacles.is_empty(), is_strict) {
            (true, true) => Ok(Decision::Compile),
            (true, false) => {
                let apart = self
                    .around_strings(lowered)
                    .or_else(|| self.around_varying_shapes(lowered, first_shapes));
                Ok(apart.map_or(Decision::Compile, |marks| self.cut(marks)))
            }
            (false, false) => {
                Ok(self.cut(Marks { obstacles: obstacles.into_iter().collect(), ..Marks::default() }))
            }
            (false, true) => {
                let reason = |&(id, why): &(StepId, _)| strict::reason(&self.routine.steps[id].node, why);
                Err(strict::refusal(&obstacles.iter().map(reason).collect_vec()))
            }
        }
    }

    /// Keeps a cut for good only where nothing rounds. For example, a branch that calls `Unique` cuts its cluster
    /// when it is taken. If the cluster works on floats, the calls that take the other branch still run it whole.
    fn cut(self, marks: Marks) -> Decision {
        if self.makes_floats() { Decision::CutForTheseInputs(marks) } else { Decision::CutForGood(marks) }
    }

    /// What strict mode refuses though it can be lowered: a `Gather` of labels, say, which only the interpreter runs.
    fn on_strings(self, lowered: &Lowered) -> Vec<(StepId, Obstacle)> {
        let steps = zip(self.steps, &lowered.costs).filter(|(_, cost)| cost.has_strings);
        steps.map(|(&id, _)| (id, Obstacle::Host("it works on strings"))).collect()
    }

    /// Keeps a wait on a channel out of code that holds variables. For example, in `v += recv()` the sender may have
    /// to read `v` before it answers, so the receive runs on its own.
    fn waits_with_variables(self, lowered: &Lowered) -> Vec<(StepId, Obstacle)> {
        if lowered.variables.is_empty() && lowered.baked.is_empty()
            || self.routine.reach().channels.is_empty()
        {
            return Vec::new();
        }
        let waiting = self.steps.iter().filter(|&&id| !self.routine.steps[id].reach().channels.is_empty());
        let obstacle = Obstacle::Host("it may wait on a channel, and must hold no variable meanwhile");
        waiting.map(|&id| (id, obstacle)).collect()
    }

    /// Keeps heavy work from going to the interpreter with strings. For example, a label that is picked from a list
    /// of strings is cut off from the network that picks it.
    fn around_strings(self, lowered: &Lowered) -> Option<Marks> {
        let is_apart = lowered.costs.iter().map(|cost| lowered.has_strings && cost.has_strings).collect_vec();
        self.apart(&lowered.costs, &is_apart, LIGHT_WORK, "strings are kept apart from heavy work")
    }

    /// Keeps heavy work from being compiled again for shapes that it does not see. For example, once pictures of two
    /// sizes have been resized for one network, the resizing is cut off from it.
    ///
    /// Which shapes have varied is history, so the cut is made only where it changes no bit.
    fn around_varying_shapes(self, lowered: &Lowered, first_shapes: &[u64]) -> Option<Marks> {
        let costs = &lowered.costs;
        let varies = zip(costs, first_shapes).map(|(cost, &first)| cost.shapes != first).collect_vec();
        let why = "shapes that vary are kept apart from heavy work";
        let marks = self.apart(costs, &varies, LIGHT_WORK.max(lowered.work / 2), why)?;
        (!self.may_round_otherwise(costs, &varies)).then_some(marks)
    }

    /// Whether float arithmetic would be compiled otherwise if some steps were set apart from the rest. For example,
    /// it would in `sum(transpose(x)[0])` if the sum were cut off, since it could no longer follow `x`'s own order. And
    /// it would in `weights / float(shape(x)[0])`, since the quotient could no longer be folded.
    fn may_round_otherwise(self, costs: &[StepCost], is_apart: &[bool]) -> bool {
        let edges = self.edges().collect_vec();
        let mut feeds_arithmetic = costs.iter().map(|cost| cost.computes_floats).collect_vec();
        let mut feeds_sum = costs.iter().map(|cost| cost.adds_up).collect_vec();
        for &(producer, user) in edges.iter().rev() {
            feeds_sum[producer] |= feeds_sum[user] && !costs[producer].convolves;
            feeds_arithmetic[producer] |= feeds_arithmetic[user];
        }
        // Steps whose outputs the compiler knows now, and would not after the cut.
        let mut is_forgotten = vec![false; costs.len()];
        edges.into_iter().any(|(producer, user)| {
            let (cost, is_cut) = (costs[producer], is_apart[producer] != is_apart[user]);
            let hides_value = cost.is_known_only_here && (is_cut || is_forgotten[producer]);
            is_forgotten[user] |= hides_value;
            let blends = match cost.blending {
                Blending::None => false,
                Blending::WithSums => feeds_sum[user],
                Blending::WithAll => feeds_arithmetic[user],
            };
            is_cut && blends || hides_value && cost.gives_floats && feeds_arithmetic[user]
        })
    }

    /// Marks some steps, if there are any and the others have more work than `least_work`.
    fn apart(
        self,
        costs: &[StepCost],
        is_apart: &[bool],
        least_work: usize,
        why: &'static str,
    ) -> Option<Marks> {
        let apart: FxHashSet<_> =
            zip(self.steps, is_apart).filter(|(_, it)| **it).map(|(&id, _)| id).collect();
        let rest = zip(costs, is_apart).filter(|(_, it)| !**it).map(|(cost, _)| cost.work);
        let pays = !apart.is_empty() && rest.fold(0, usize::saturating_add) > least_work;
        pays.then(|| Marks { apart, why_apart: why, ..Marks::default() })
    }

    /// The positions of each step that gives a value and of each that takes it, in the order of the takers.
    fn edges(self) -> impl Iterator<Item = (usize, usize)> {
        self.steps.iter().enumerate().flat_map(move |(user, &id)| {
            let producers =
                self.routine.steps[id].inputs.iter().filter_map(move |&slot| self.routine.producer(slot));
            producers.filter_map(move |producer| Some((self.steps.binary_search(&producer).ok()?, user)))
        })
    }

    /// Whether a step gives floats, or has functions that may.
    fn makes_floats(self) -> bool {
        let is_float = |slot: usize| self.routine.slots[slot].0.dtype().is_ok_and(|it| it.real().is_float());
        let mut steps = self.steps.iter().map(|&id| &self.routine.steps[id]);
        steps.any(|step| step.control.is_some() || step.outputs.clone().any(is_float))
    }
}
