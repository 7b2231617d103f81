//! Runs the generated code of a small program, and says why if it ends early.
#![allow(unsafe_code)]

use tensorkiln_codegen::{Action, Buffer};
use tensorkiln_error::{Result, internal};
use tensorkiln_jit::{Ending, Layout, SmallProgramCode};
use tensorkiln_tensor::Tensor;

use crate::opaque;
use crate::setup::Setup;
use crate::workspace::{Address, Kernel, Workspace};

pub(crate) struct SmallProgram {
    code: SmallProgramCode,
    /// The code only tests them. One that fails runs again, to make its error.
    checks: Vec<Box<dyn Kernel>>,
}

impl SmallProgram {
    pub fn new(setup: &mut Setup, small_program: &tensorkiln_codegen::SmallProgram) -> Result<Self> {
        let generator = setup.generator.ok_or_else(|| internal!("a small program needs generated code"))?;
        let checks = small_program.checks().into_iter().map(|step| {
            let Action::Op { op, operands, results } = &step.action else { unreachable!("a check is an op") };
            opaque::kernel(setup, op, operands, results, &step.origins.first().cloned())
        });
        Ok(Self { checks: checks.collect(), code: generator.small_program(small_program, setup)? })
    }
}

impl Kernel for SmallProgram {
    unsafe fn run(&self, workspace: &Workspace) -> Result<()> {
        let context = workspace.context;
        // SAFETY: the caller's promise. A check that has failed has its operands in memory.
        unsafe {
            match self.code.run(workspace.bases, &|| context.check().is_ok()) {
                Ending::Done => return Ok(()),
                Ending::Stopped => context.check()?,
                Ending::Failed(check) => self.checks[check].run(workspace)?,
            }
        }
        Err(internal!("a small program ended early without a cause"))
    }
}

impl Layout for Setup<'_> {
    fn arena(&self) -> usize {
        Address::ARENA
    }

    fn address(&mut self, buffer: Buffer) -> tensorkiln_jit::Address {
        let Address { base, offset } = Setup::address(self, buffer, 0);
        tensorkiln_jit::Address { base, offset }
    }

    fn storage(&self, buffer: Buffer) -> Buffer {
        self.schedule.storage(buffer)
    }

    fn constant(&self, buffer: Buffer) -> Option<(&Tensor, usize)> {
        Setup::constant(self, buffer)
    }
}
