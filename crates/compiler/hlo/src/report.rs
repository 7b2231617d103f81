//! What the compiler and the runtime tell about their work, as values.

use std::fmt;
use std::ops::{Range, RangeInclusive};
use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::Computation;

/// Watches the calls of a model. Any of their threads may call it.
pub trait Observer: Send + Sync {
    /// A stage of compiling has ended.
    fn compiled_stage(&self, _: Dump) {}

    /// Whether programs should keep a [`Listing`], and steps be timed. That slows small steps down.
    fn times_steps(&self) -> bool {
        false
    }

    /// A step has run.
    fn ran(&self, _: Launch) {}
}

/// A program as one stage of compiling left it. It displays as the IR's text.
#[derive(Clone, Copy)]
pub struct Dump<'a> {
    /// A model's programs are numbered from 1.
    pub program: usize,
    /// Such as `lowered` or `simplify`.
    pub stage: &'static str,
    pub(crate) computation: &'a Computation,
}

impl fmt::Display for Dump<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.computation.fmt(f)
    }
}

/// What one step of a call does: a kernel of a compiled program, a loop or a branch there, or an op on the host.
#[derive(Debug, Default)]
pub struct StepReport {
    /// Such as `conv`, `loop` or `host`.
    pub kind: &'static str,
    /// What it works on, with an entry for each of the stages that are fused.
    pub stages: Vec<String>,
    /// The nodes of the model that it computes.
    pub nodes: Vec<Arc<str>>,
    /// The arithmetic that it stands for, counted as the direct algorithm does it.
    pub flops: usize,
    /// The memory that it reads and writes, each element counted once.
    pub bytes: usize,
}

/// `conv [1, 8, 8, 3] [3, 3, 3, 16] then add`, or `bands of [4, 9] exp | [4, 9] div`.
impl fmt::Display for StepReport {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match &self.stages[..] {
            [] => f.write_str(self.kind),
            [only] => write!(f, "{} {only}", self.kind),
            several => write!(f, "{} of {}", self.kind, several.join(" | ")),
        }
    }
}

/// One run of a step. Runs of the same step share its report.
#[derive(Clone, Debug)]
pub struct Launch {
    pub step: Arc<StepReport>,
    pub start: Instant,
    pub time: Duration,
}

impl Launch {
    /// Runs a step, and tells the observer how long it took.
    pub fn time<T>(step: &Arc<StepReport>, observer: &dyn Observer, run: impl FnOnce() -> T) -> T {
        let (start, outcome) = (Instant::now(), run());
        observer.ran(Self { step: step.clone(), start, time: start.elapsed() });
        outcome
    }
}

/// A compiled program's steps and its plan of memory.
#[derive(Debug, Default)]
pub struct Listing {
    /// Each step, before those nested in it.
    pub rows: Vec<Row>,
    pub temporaries: Vec<Temporary>,
    pub arena_bytes: usize,
}

#[derive(Debug)]
pub struct Row {
    pub step: Arc<StepReport>,
    /// How many loops and branches it is in.
    pub depth: usize,
    /// Whether it is timed. A loop or a branch is not, unless it runs as one kernel, and then its steps are not.
    pub is_kernel: bool,
}

/// A part of the arena, and when it is in use.
#[derive(Clone, Debug)]
pub struct Temporary {
    pub bytes: Range<usize>,
    /// Steps are numbered from 1, each before those nested in it.
    pub steps: RangeInclusive<usize>,
}
