//! A cluster's program, compiled or not.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use tensorkiln_bridge::Lowered;
use tensorkiln_device::{Executable, Interpreted};
use tensorkiln_error::Result;
use tensorkiln_hlo::{Context, Program};
use tensorkiln_limits::Memo;

use super::LIGHT_WORK;
use crate::plan::Run;

/// How often a light program is interpreted before it counts as reused.
const TRIAL_RUNS: u32 = 2;

pub(crate) enum Code {
    Final(Box<dyn Executable>),
    OnTrial(Box<Trial>),
}

/// A light program whose shapes may never come again.
pub(crate) struct Trial {
    interpreted: Interpreted,
    runs: AtomicU32,
    compiled: Memo<Box<dyn Executable>>,
}

impl Code {
    /// Light work on integers is interpreted until its shapes recur. For example, the index arithmetic on a sentence's
    /// tokens has a new length in most calls, and compiling it would take longer than interpreting it once.
    ///
    /// `is_first` says that the cluster has had no other shapes, so that these are likely to stay.
    pub fn new(program: Program, lowered: &Lowered, is_first: bool, run: Run) -> Result<Self> {
        // The interpreter rounds otherwise, so with floats the third call would differ from the first two.
        let is_light = lowered.work <= LIGHT_WORK && !program.computation.computes_floats_from(0);
        if lowered.has_strings {
            announce(&program, run)?;
            Ok(Self::Final(Box::new(Interpreted(program))))
        } else if is_light && !is_first && run.device.memory().is_none() {
            let trial =
                Trial { interpreted: Interpreted(program), runs: 0.into(), compiled: Memo::default() };
            Ok(Self::OnTrial(Box::new(trial)))
        } else {
            compile(program, run).map(Self::Final)
        }
    }

    /// Absent if it has not run often enough to be compiled.
    pub fn settled(&self) -> Option<&dyn Executable> {
        match self {
            Self::Final(executable) => Some(&**executable),
            Self::OnTrial(trial) => Some(&**trial.compiled.get()?),
        }
    }

    #[inline]
    pub fn for_run(&self, run: Run) -> Result<&dyn Executable> {
        let trial = match self {
            Self::Final(executable) => return Ok(&**executable),
            Self::OnTrial(trial) => trial,
        };
        if !trial.compiled.is_made() && trial.runs.fetch_add(1, Relaxed) < TRIAL_RUNS {
            return Ok(&trial.interpreted);
        }
        Ok(&**trial.compiled.get_or_make(|| compile(trial.interpreted.0.clone(), run))?)
    }
}

fn compile(program: Program, run: Run) -> Result<Box<dyn Executable>> {
    run.shared.compilations.fetch_add(1, Relaxed);
    let context = announce(&program, run)?;
    run.device.clone().compile(program, &context)
}

/// Shows a new program to the observer, and gives the context in which to compile it.
fn announce<'a>(program: &Program, run: Run<'a>) -> Result<Context<'a>> {
    let number = run.shared.programs.fetch_add(1, Relaxed) + 1;
    let context = Context { program: Some(number), ..run.context.with_lock() };
    context.end_stage("lowered", &program.computation).map(|()| context)
}
