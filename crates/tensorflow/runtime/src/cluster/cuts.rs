//! Deciding where a cluster is cut.
//!
//! Fusion changes how floats round, so the same inputs must always meet the same cuts, whatever calls came before.
//! Hence a cut holds only for the inputs that it was found on, unless it changes no result.

use std::iter::zip;

use itertools::Itertools;
use rustc_hash::FxHashSet;
use tensorkiln_bridge::{Lowered, Obstacle, Routine, StepCost, StepId};

use super::LIGHT_WORK;
use crate::plan::Marks;

pub(super) struct Cut {
    pub marks: Marks,
    /// Whether it holds for all later inputs, which then need not be lowered whole to find it again.
    pub lasts: bool,
}

/// The steps of one cluster, in order.
#[derive(Clone, Copy)]
pub(super) struct Members<'a> {
    pub routine: &'a Routine,
    pub steps: &'a [StepId],
}

impl Members<'_> {
    pub fn at_obstacles(self, obstacles: Vec<(StepId, Obstacle)>) -> Cut {
        let marks = Marks { obstacles: obstacles.into_iter().collect(), ..Marks::default() };
        Cut { marks, lasts: !self.makes_floats() }
    }

    /// The obstacles that lowering does not know: those of strict mode, and of waiting on a channel.
    pub fn late_obstacles(self, lowered: &Lowered, is_strict: bool) -> Vec<(StepId, Obstacle)> {
        if is_strict {
            let on_strings = zip(self.steps, &lowered.costs).filter(|(_, cost)| cost.has_strings);
            return on_strings.map(|(&id, _)| (id, Obstacle::Host("it works on strings"))).collect();
        }
        if lowered.variables.is_empty() && lowered.baked.is_empty()
            || self.routine.reach().channels.is_empty()
        {
            return Vec::new();
        }
        // The peer may need a variable, or change it, before it answers.
        let waiting = self.steps.iter().filter(|&&id| !self.routine.steps[id].reach().channels.is_empty());
        let obstacle = Obstacle::Host("it may wait on a channel, and must hold no variable meanwhile");
        waiting.map(|&id| (id, obstacle)).collect()
    }

    /// Keeps heavy work from going to the interpreter with strings. For example, a label that is picked from a list
    /// of strings is cut off from the network that picks it.
    pub fn around_strings(self, lowered: &Lowered) -> Option<Cut> {
        let is_apart = lowered.costs.iter().map(|cost| lowered.has_strings && cost.has_strings).collect_vec();
        let marks =
            self.apart(&lowered.costs, &is_apart, LIGHT_WORK, "strings are kept apart from heavy work")?;
        Some(Cut { marks, lasts: !self.makes_floats() })
    }

    /// Keeps heavy work from being compiled again for shapes that it does not see. For example, once pictures of two
    /// sizes have been resized for one network, the resizing is cut off from it.
    ///
    /// `first_shapes` has each step's [`StepCost::shapes`] from the first lowering. Since that is history, the cut is
    /// made only where nothing that is fused across it rounds otherwise.
    pub fn around_varying_shapes(self, lowered: &Lowered, first_shapes: &[u64]) -> Option<Cut> {
        let costs = &lowered.costs;
        let varies = zip(costs, first_shapes).map(|(cost, &first)| cost.shapes != first).collect_vec();
        let why = "shapes that vary are kept apart from heavy work";
        let marks = self.apart(costs, &varies, LIGHT_WORK.max(lowered.work / 2), why)?;
        let is_exact = zip(costs, &varies).all(|(cost, varies)| !(cost.computes_floats && *varies));
        let is_fused_across = |(producer, user): (usize, usize)| {
            varies[producer] != varies[user] && costs[producer].may_stay_unrounded
        };
        (is_exact || !self.edges().any(is_fused_across)).then_some(Cut { marks, lasts: true })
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

    /// The positions of each step that gives a value and of each that takes it.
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
