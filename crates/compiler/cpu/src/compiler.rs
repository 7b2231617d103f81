//! Picks the kernel for each step.

use tensorkiln_codegen::{Action, Array, Buffer, Location, Schedule, Step};
use tensorkiln_error::Result;
use tensorkiln_hlo::Op;
use tensorkiln_kernels::Isa;
use tensorkiln_tensor::Tensor;

use crate::frame::{Address, Kernel};
use crate::pipeline::Pipeline;
use crate::pool::Pool;
use crate::stored::{OnDemand, Staging};
use crate::{CpuBackend, control, indexing, loops, opaque, products, profile};

/// Less work than this, in simple operations on single elements, is not worth another thread's cache misses.
const WORK_PER_TASK: usize = 1 << 16;

/// More tasks than threads let one that is running take over from one that is not.
const TASKS_PER_THREAD: usize = 8;

pub(crate) struct Compiler<'a> {
    pub backend: &'a CpuBackend,
    schedule: &'a Schedule,
    /// The constants whose addresses have been taken. They must be loaded before a kernel runs.
    pub constants: Vec<Tensor>,
    pub staging: Staging,
    /// Whether a kernel may fail for want of a constant. That could leave an update half done.
    loads_on_demand: bool,
    /// The most that a step needs for one thread.
    pub scratch_bytes: usize,
}

impl<'a> Compiler<'a> {
    pub fn new(backend: &'a CpuBackend, schedule: &'a Schedule, has_updates: bool) -> Self {
        Self {
            backend,
            schedule,
            constants: Vec::new(),
            staging: Staging::default(),
            loads_on_demand: !has_updates,
            scratch_bytes: schedule.scratch_bytes,
        }
    }

    pub fn steps(&mut self, steps: &[Step]) -> Result<Vec<Box<dyn Kernel>>> {
        steps.iter().map(|step| Ok(profile::observed(self.step(step)?, step))).collect()
    }

    pub fn step(&mut self, step: &Step) -> Result<Box<dyn Kernel>> {
        Ok(match &step.action {
            Action::Loop(kernel) => Box::new(loops::Loop::new(self, kernel)?),
            Action::Bands(bands) => Box::new(loops::Banded::new(self, bands)?),
            Action::Pipeline(pipeline) => Box::new(Pipeline::new(self, pipeline)?),
            Action::MatMul(product) => products::matmul(self, product)?,
            Action::Conv(conv) => products::conv(self, conv)?,
            Action::Op { op: Op::Dot, operands, results }
                if let Some(product) =
                    products::Dense::new(self, &operands[0], &operands[1], &results[0]) =>
            {
                Box::new(product)
            }
            Action::Op { op, operands, results } => match indexing::kernel(self, op, operands, results) {
                Some(kernel) => kernel,
                None => opaque::kernel(self, op, operands, results, &step.origins.first().cloned()),
            },
            Action::Copy { from, to } => Box::new(indexing::WholeCopy::new(self, from, to)),
            Action::While { condition, verdict, body } => Box::new(control::While {
                condition: self.steps(condition)?,
                verdict: self.array(verdict),
                body: self.steps(body)?,
            }),
            Action::Case { index, branches } => Box::new(control::Case {
                index: self.array(index),
                branches: branches.iter().map(|branch| self.steps(branch)).collect::<Result<_>>()?,
            }),
        })
    }

    pub fn isa(&self) -> Isa {
        self.backend.isa
    }

    pub fn pool(&self) -> &'a Pool {
        &self.backend.pool
    }

    /// How many tasks to make of so many simple operations: one, or a multiple of the threads if there are enough.
    pub fn tasks_for(&self, work: usize) -> usize {
        let (threads, worthwhile) = (self.pool().threads(), work / WORK_PER_TASK);
        match threads {
            1 => 1,
            _ if worthwhile < threads => worthwhile.max(1),
            _ => (worthwhile / threads).min(TASKS_PER_THREAD) * threads,
        }
    }

    pub fn need_scratch(&mut self, floats: usize) {
        self.scratch_bytes = self.scratch_bytes.max(floats.saturating_mul(size_of::<f32>()));
    }

    /// Compiles kernels whose scratch memory comes after so many bytes of it.
    pub fn after_scratch<T>(&mut self, bytes: usize, compile: impl FnOnce(&mut Self) -> T) -> T {
        let others = std::mem::replace(&mut self.scratch_bytes, self.schedule.scratch_bytes);
        let compiled = compile(self);
        self.scratch_bytes = others.max(self.scratch_bytes.saturating_add(bytes));
        compiled
    }

    /// The constant that a buffer lies in, and the byte offset there.
    pub fn constant(&self, buffer: Buffer) -> Option<(&'a Tensor, usize)> {
        match self.schedule.location(buffer) {
            Location::Constant { tensor, offset } => Some((tensor, *offset)),
            _ => None,
        }
    }

    pub fn address(&mut self, buffer: Buffer, bytes_in: usize) -> Address {
        let (base, offset) = match self.schedule.location(buffer) {
            Location::Argument { index, offset } => (Address::FIRST_ARGUMENT + index, *offset),
            Location::Output { index, offset } => {
                (Address::FIRST_ARGUMENT + self.schedule.parameters.len() + index, *offset)
            }
            Location::Window { index, offset } => (Address::FIRST_WINDOW + index, *offset),
            Location::Arena { offset } => (Address::ARENA, *offset),
            Location::Scratch { offset } => (Address::SCRATCH, *offset),
            Location::Constant { tensor, offset } => {
                self.constants.push(tensor.clone());
                (Address::ABSOLUTE, tensor.as_ptr().expose_provenance() + offset)
            }
        };
        Address { base, offset: offset + bytes_in }
    }

    /// As [`Self::address`], but a constant that is still in storage stays there.
    pub fn on_demand(&mut self, buffer: Buffer, bytes_in: usize) -> OnDemand {
        match self.constant(buffer).filter(|(tensor, _)| self.loads_on_demand && !tensor.is_loaded()) {
            Some((tensor, offset)) => {
                let start = tensor.as_ptr().expose_provenance() + offset + bytes_in;
                let address = Address { base: Address::ABSOLUTE, offset: start };
                OnDemand::new(address, Some((tensor.clone(), offset + bytes_in)))
            }
            None => OnDemand::new(self.address(buffer, bytes_in), None),
        }
    }

    pub fn array(&mut self, array: &Array) -> Address {
        self.address(array.buffer, array.byte_offset())
    }
}
