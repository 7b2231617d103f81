//! What a plan has become after its calls so far, and why, for people to read.

use std::sync::Arc;

use itertools::Itertools;
use rustc_hash::FxHashMap;
use tensorkiln_bridge::{Obstacle, StepId};
use tensorkiln_hlo::report::{Listing, StepReport};

use super::{Action, Marks, Plan};
use crate::cluster::{Parts, Specialization};

/// Something that runs as a whole. Nodes are given as `name (Op)`.
pub enum Unit {
    Cluster {
        nodes: Vec<String>,
        /// Why it is not part of an earlier cluster, or of the one around it.
        cuts: Vec<Cut>,
        /// One for each set of shapes; none if no call has got this far.
        versions: Vec<Version>,
    },
    /// With its report, if it has been timed.
    OnHost(Cut, Option<Arc<StepReport>>),
    /// A loop or a branch on the executor, with those of its functions that have run.
    Control(Cut, Vec<Section>),
    /// A section for each device.
    Placed(Vec<Section>),
}

pub struct Cut {
    pub node: String,
    pub reason: String,
}

pub struct Section {
    pub title: String,
    pub units: Vec<Unit>,
}

/// A cluster's code for one set of shapes.
pub struct Version {
    /// The shapes that it takes.
    pub inputs: Vec<String>,
    /// Whether it computes anything, and does not just pass values along.
    pub has_code: bool,
    /// Absent unless it was compiled for the CPU while an observer timed steps.
    pub listing: Option<Arc<Listing>>,
}

impl Version {
    fn of(specialization: Arc<Specialization>) -> Self {
        let code = specialization.code();
        let listing = code.and_then(|code| code.settled()?.listing().cloned());
        Self { inputs: specialization.assumed_inputs(), has_code: code.is_some(), listing }
    }
}

impl Plan {
    pub fn overview(&self) -> Vec<Unit> {
        self.overview_of(&self.actions)
    }

    pub(super) fn overview_of<'a>(&'a self, actions: impl IntoIterator<Item = &'a Action>) -> Vec<Unit> {
        let mut walk =
            Walk { plan: self, cuts: Vec::new(), sources: FxHashMap::default(), units: Vec::new() };
        actions.into_iter().for_each(|action| walk.visit(action));
        walk.units
    }
}

struct Walk<'a> {
    plan: &'a Plan,
    /// Each cut that the walk is inside.
    cuts: Vec<Arc<Parts>>,
    /// For each step so far, the unit and the step that compute its results.
    sources: FxHashMap<StepId, (usize, StepId)>,
    units: Vec<Unit>,
}

impl Walk<'_> {
    fn marks(&self) -> impl Iterator<Item = &Marks> {
        self.cuts.iter().map(|parts| &parts.marks)
    }

    fn visit(&mut self, action: &Action) {
        let (unit, steps) = match action {
            Action::Partitions(partitions) => (Unit::Placed(partitions.sections()), &[][..]),
            Action::Single(single) if self.plan.routine.steps[single.step].only_forwards() => {
                let source = self.latest_source(&[single.step]);
                return self.sources.extend(source.map(|source| (single.step, source)));
            }
            Action::Single(single) => {
                let cut = self.cut(single.step, self.why_on_host(single.step));
                let unit = match single.nested() {
                    Some(nested) => Unit::Control(cut, nested.sections()),
                    None => Unit::OnHost(cut, single.report.get().cloned()),
                };
                (unit, std::slice::from_ref(&single.step))
            }
            Action::Cluster(cluster) => {
                if let Some(parts) = cluster.current_parts() {
                    self.cuts.push(parts.clone());
                    parts.actions.iter().for_each(|part| self.visit(part));
                    self.cuts.pop();
                    return;
                }
                let nodes = cluster.steps.iter().map(|&step| self.node(step)).collect();
                let versions = cluster.specializations().into_iter().map(Version::of).collect();
                (Unit::Cluster { nodes, cuts: self.why_cut(&cluster.steps), versions }, &cluster.steps[..])
            }
        };
        self.sources.extend(steps.iter().map(|&step| (step, (self.units.len(), step))));
        self.units.push(unit);
    }

    fn why_on_host(&self, id: StepId) -> &'static str {
        let step = &self.plan.routine.steps[id];
        let found = self.marks().find_map(|marks| match marks.obstacles.get(&id)? {
            Obstacle::Host(reason) => Some(*reason),
            Obstacle::NeedsValue => None,
        });
        found.unwrap_or(match (step.rule, &step.control) {
            (None, None) => "it has no compiled form",
            (None, Some(_)) => "it holds what has no compiled form",
            (Some(_), _) => "it spans devices",
        })
    }

    fn why_cut(&self, steps: &[StepId]) -> Vec<Cut> {
        let needs_value = |step: &&StepId| {
            self.marks().any(|marks| marks.obstacles.get(step) == Some(&Obstacle::NeedsValue))
        };
        let waiting = steps.iter().filter(needs_value).map(|&step| self.cut(step, Obstacle::NeedsValue));
        let apart = self.marks().filter_map(|marks| {
            Some(self.cut(*steps.iter().find(|step| marks.apart.contains(step))?, marks.why_apart))
        });
        let mut cuts = waiting.chain(apart).collect_vec();
        if let (true, Some((_, source))) = (cuts.is_empty(), self.latest_source(steps)) {
            cuts.push(self.cut(source, "this cluster must wait for its result"));
        }
        cuts
    }

    fn latest_source(&self, steps: &[StepId]) -> Option<(usize, StepId)> {
        let earlier = steps.iter().flat_map(|&step| self.plan.routine.predecessors(step));
        earlier.filter_map(|step| self.sources.get(&step)).max().copied()
    }

    fn cut(&self, step: StepId, reason: impl ToString) -> Cut {
        Cut { node: self.node(step), reason: reason.to_string() }
    }

    fn node(&self, step: StepId) -> String {
        self.plan.routine.steps[step].node.to_string()
    }
}
