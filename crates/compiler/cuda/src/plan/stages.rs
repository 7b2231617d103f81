//! Finds the work that can run at once. Each piece moves up to just after the last one that it must follow.

use super::steps::Work;
use super::{HostOp, Launch};
use crate::address::{Dense, Space};
use crate::phases::{Capacity, Phase, Pointer};

/// How far a piece may move, in stages. It keeps the search linear.
const REACH: usize = 32;

/// A kernel may have 512 pointers, and is slow to compile well before that.
pub(super) const MAX_POINTERS: usize = 480;
const MAX_PHASES: usize = 16;

/// One block does so many units in turn sooner than another kernel could start.
const LIGHT_UNITS: usize = 6;

pub(super) enum Stage {
    Together(Together),
    OnHost(Box<HostOp>),
    While { condition: Vec<Stage>, verdict: Dense, body: Vec<Stage> },
    Case { index: Dense, branches: Vec<Vec<Stage>> },
}

impl Stage {
    pub fn has_loop(&self) -> bool {
        match self {
            Self::While { .. } => true,
            Self::Case { branches, .. } => branches.iter().flatten().any(Self::has_loop),
            Self::Together(_) | Self::OnHost(_) => false,
        }
    }
}

/// Pieces that may run in any order.
#[derive(Default)]
pub(super) struct Together {
    pub phases: Vec<Phase>,
    pub calls: Vec<Launch>,
    touched: Vec<Pointer>,
}

impl Together {
    pub fn of(phase: Phase) -> Self {
        Self { phases: vec![phase], ..Self::default() }
    }

    pub fn units(&self) -> usize {
        self.phases.iter().map(|phase| phase.units).fold(0, usize::saturating_add)
    }

    /// Whether a single block should do it all.
    pub fn is_light(&self) -> bool {
        let is_light = |phase: &Phase| phase.work <= Capacity::LIGHT_WORK;
        self.calls.is_empty() && self.units() <= LIGHT_UNITS && self.phases.iter().all(is_light)
    }

    fn has_room_for(&self, touched: &[Pointer]) -> bool {
        self.phases.len() < MAX_PHASES && self.touched.len() + touched.len() <= MAX_POINTERS
    }

    /// Whether a piece that touches this memory must come later.
    fn precedes(&self, touched: &[Pointer]) -> bool {
        let is_variable =
            |it: &Pointer| it.is_written && matches!(it.region.address.space, Space::Argument(_));
        let is_report = |it: &Pointer| it.region.address.space == Space::Report;
        // Variables are written only if no check before them has failed, whatever checks come after.
        let is_guarded =
            |a: &Pointer, b: &Pointer| is_variable(a) && is_report(b) || is_report(a) && is_variable(b);
        let conflicts =
            |a: &Pointer, b: &Pointer| (a.is_written || b.is_written) && a.region.overlaps(&b.region);
        self.touched.iter().any(|a| touched.iter().any(|b| conflicts(a, b) || is_guarded(a, b)))
    }
}

pub(super) fn arrange(work: Vec<Work>) -> Vec<Stage> {
    let mut stages = Vec::new();
    for piece in work {
        match piece {
            Work::Phase(phase) => place(&mut stages, phase.pointers.clone()).phases.push(phase),
            Work::Library(call, touched) => place(&mut stages, touched).calls.push(call),
            Work::OnHost(op) => stages.push(Stage::OnHost(op)),
            Work::While { condition, verdict, body } => {
                stages.push(Stage::While { condition: arrange(condition), verdict, body: arrange(body) })
            }
            Work::Case { index, branches } => {
                stages.push(Stage::Case { index, branches: branches.into_iter().map(arrange).collect() })
            }
        }
    }
    stages
}

/// The earliest stage for a piece that touches this memory.
fn place(stages: &mut Vec<Stage>, touched: Vec<Pointer>) -> &mut Together {
    let mut best = stages.len();
    for (position, stage) in stages.iter().enumerate().rev().take(REACH) {
        match stage {
            Stage::Together(stage) if !stage.precedes(&touched) => {
                best = if stage.has_room_for(&touched) { position } else { best }
            }
            _ => break,
        }
    }
    if best == stages.len() {
        stages.push(Stage::Together(Together::default()));
    }
    let Stage::Together(stage) = &mut stages[best] else { unreachable!("only such a stage is chosen") };
    stage.touched.extend(touched);
    stage
}
