use std::sync::atomic::{AtomicU32, Ordering};

use tensorkiln_bridge::Lowered;
use tensorkiln_device::{Backend, Compiled, DeviceExecutable, Executable, Interpreter, Program};
use tensorkiln_error::{Result, internal};
use tensorkiln_hlo::FIRST_STAGE;
use tensorkiln_tensor::limits::Memo;

use super::LIGHT_WORK;
use crate::plan::Run;
use crate::session::Shared;

/// How often a light program is interpreted before it counts as reused.
const TRIAL_RUNS: u32 = 2;

pub(crate) enum Code {
    Final(Box<dyn Executable>),
    OnTrial(Box<Trial>),
    OnDevice(Box<dyn DeviceExecutable>),
}

/// A light program whose shapes may never come again.
pub(crate) struct Trial {
    program: Program,
    runs: AtomicU32,
    compiled: Memo<Box<dyn Executable>>,
}

impl Code {
    /// `is_first` says that the cluster has had no other shapes, so that these are likely to stay.
    pub fn new(program: Program, lowered: &Lowered, is_first: bool, run: Run) -> Result<Self> {
        // The interpreter rounds otherwise, so with floats the third call would differ from the first two.
        let is_light = lowered.work <= LIGHT_WORK && !program.computation.computes_floats_from(0);
        if lowered.has_strings {
            Self::interpreted(program)
        } else if is_light && !is_first && run.device.shares_host_memory() {
            Ok(Self::OnTrial(Box::new(Trial { program, runs: AtomicU32::new(0), compiled: Memo::default() })))
        } else {
            Self::compiled(program, run)
        }
    }

    fn compiled(program: Program, run: Run) -> Result<Self> {
        run.shared.compilations.fetch_add(1, Ordering::Relaxed);
        program.computation.dump(FIRST_STAGE);
        Ok(match run.device.clone().compile(program)? {
            Compiled::OnHost(executable) => Self::Final(executable),
            Compiled::OnDevice(executable) => Self::OnDevice(executable),
        })
    }

    fn interpreted(program: Program) -> Result<Self> {
        program.computation.dump(FIRST_STAGE);
        Interpreter.compile(program).map(Self::Final)
    }

    /// The executable, if there is one that runs on the host.
    pub fn on_host(&self) -> Option<&dyn Executable> {
        match self {
            Self::Final(executable) => Some(&**executable),
            Self::OnTrial(trial) => Some(&**trial.compiled.get()?),
            Self::OnDevice(_) => None,
        }
    }

    /// Calls `run` with the executable for this run.
    #[inline]
    pub fn with<T>(&self, shared: &Shared, run: impl FnOnce(&dyn Executable) -> T) -> Result<T> {
        let trial = match self {
            Self::Final(executable) => return Ok(run(&**executable)),
            Self::OnTrial(trial) => trial,
            Self::OnDevice(_) => return Err(internal!("a device's code was run on the host")),
        };
        if !trial.compiled.is_made() && trial.runs.fetch_add(1, Ordering::Relaxed) < TRIAL_RUNS {
            return Ok(run(&trial.program));
        }
        let compiled = trial.compiled.get_or_make(|| compile(trial.program.clone(), shared))?;
        Ok(run(&**compiled))
    }
}

fn compile(program: Program, shared: &Shared) -> Result<Box<dyn Executable>> {
    shared.compilations.fetch_add(1, Ordering::Relaxed);
    program.computation.dump(FIRST_STAGE);
    shared.options.backend.compile(program)
}
