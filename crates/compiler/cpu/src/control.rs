//! Runs kernels in order, in loops and in branches, and ends a call between them when its time is up.
#![allow(unsafe_code)]

use std::sync::Arc;

use tensorkiln_error::Result;
use tensorkiln_hlo::report::{Launch, StepReport};

use crate::workspace::{Address, Kernel, Workspace};

/// When a step asks whether the call should end.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Pause {
    None,
    Before,
    /// Between its blocks too, after which its results may be left unfinished.
    Throughout,
}

#[derive(Default)]
pub(crate) struct Sequence(Vec<Entry>);

struct Entry {
    kernel: Box<dyn Kernel>,
    pause: Pause,
    /// Present if its runs are timed.
    report: Option<Arc<StepReport>>,
}

impl Sequence {
    pub fn push(&mut self, kernel: Box<dyn Kernel>, pause: Pause, report: Option<Arc<StepReport>>) {
        self.0.push(Entry { kernel, pause, report });
    }

    /// # Safety
    /// As for [`Kernel::run`], of the first kernel.
    #[inline]
    pub unsafe fn run(&self, workspace: &Workspace) -> Result<()> {
        // SAFETY: the kernels run in the order of their steps, and none runs after one that is unfinished.
        self.0.iter().try_for_each(|entry| unsafe {
            match (entry.pause, &entry.report) {
                (Pause::None, None) => entry.kernel.run(workspace),
                _ => entry.run_watched(workspace),
            }
        })
    }
}

impl Entry {
    unsafe fn run_watched(&self, workspace: &Workspace) -> Result<()> {
        let context = workspace.context;
        if self.pause != Pause::None {
            context.check()?;
        }
        let workspace = &Workspace { may_stop: self.pause == Pause::Throughout, ..*workspace };
        // SAFETY: the caller's promise.
        let run = || unsafe { self.kernel.run(workspace) };
        match (&self.report, context.observer) {
            (Some(report), Some(observer)) => Launch::time(report, observer, run)?,
            _ => run()?,
        }
        if workspace.may_stop && context.budget.has_ended() { context.check() } else { Ok(()) }
    }
}

pub(crate) struct While {
    pub condition: Sequence,
    pub verdict: Address,
    pub body: Sequence,
}

impl Kernel for While {
    unsafe fn run(&self, workspace: &Workspace) -> Result<()> {
        // SAFETY: the nested steps belong to the same schedule, and the condition writes the verdict.
        unsafe {
            loop {
                self.condition.run(workspace)?;
                if *workspace.at::<u8>(self.verdict) == 0 {
                    return Ok(());
                }
                self.body.run(workspace)?;
                workspace.context.poll()?;
            }
        }
    }
}

pub(crate) struct Case {
    pub index: Address,
    pub branches: Vec<Sequence>,
}

impl Kernel for Case {
    unsafe fn run(&self, workspace: &Workspace) -> Result<()> {
        // SAFETY: the index is an `i32`, and the nested steps belong to the same schedule.
        unsafe {
            let index = *workspace.at::<u32>(self.index) as usize;
            self.branches[index.min(self.branches.len() - 1)].run(workspace)
        }
    }
}
