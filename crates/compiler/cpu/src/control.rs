//! Loops and branches.

use tensorkiln_error::Result;
use tensorkiln_hlo::Environment;

use crate::frame::{Address, Frame, Kernel, run_all};

pub(crate) struct While {
    pub condition: Vec<Box<dyn Kernel>>,
    pub verdict: Address,
    pub body: Vec<Box<dyn Kernel>>,
}

impl Kernel for While {
    unsafe fn run(&self, frame: &Frame, environment: &dyn Environment) -> Result<()> {
        // SAFETY: the nested steps belong to the same schedule, and the condition writes the verdict.
        unsafe {
            loop {
                run_all(&self.condition, frame, environment)?;
                if *frame.at::<u8>(self.verdict) == 0 {
                    return Ok(());
                }
                run_all(&self.body, frame, environment)?;
                environment.poll()?;
            }
        }
    }
}

pub(crate) struct Case {
    pub index: Address,
    pub branches: Vec<Vec<Box<dyn Kernel>>>,
}

impl Kernel for Case {
    unsafe fn run(&self, frame: &Frame, environment: &dyn Environment) -> Result<()> {
        // SAFETY: the index is an `i32`, and the nested steps belong to the same schedule.
        unsafe {
            let index = *frame.at::<u32>(self.index) as usize;
            run_all(&self.branches[index.min(self.branches.len() - 1)], frame, environment)
        }
    }
}
