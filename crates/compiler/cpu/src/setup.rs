//! What a kernel may ask for while it is being made: addresses, scratch memory, threads and constants.

use rustc_hash::FxHashMap;
use tensorkiln_codegen::{Array, Buffer, Location, Schedule};
use tensorkiln_error::Result;
use tensorkiln_hlo::Computation;
use tensorkiln_jit::Generator;
use tensorkiln_kernels::Isa;
use tensorkiln_limits::Budget;
use tensorkiln_tensor::Tensor;

use crate::pool::Pool;
use crate::stored::{OnDemand, Staging};
use crate::workspace::Address;

/// Less work than this, in simple operations on single elements, is not worth another thread's cache misses.
const WORK_PER_TASK: usize = 1 << 16;

/// More tasks than threads let one that is running take over from one that is not.
const TASKS_PER_THREAD: usize = 8;

/// A call that is to end waits for the tasks under way, so none should have more work than this.
const MAX_WORK_PER_TASK: usize = 1 << 27;

/// Runs a computation that has no parameters and one result.
pub(crate) type Evaluate<'a> = &'a dyn Fn(&Computation) -> Result<Tensor>;

pub(crate) struct Setup<'a> {
    pub isa: Isa,
    /// Absent if the instruction set has none.
    pub generator: Option<Generator>,
    pub pool: &'a Pool,
    pub budget: &'a Budget,
    pub schedule: &'a Schedule,
    pub evaluate: Evaluate<'a>,
    /// The constants whose addresses have been taken. They must be loaded before a kernel runs.
    pub constants: Vec<Tensor>,
    pub staging: Staging,
    /// Whether this kernel may fail for want of a constant. Otherwise that could leave an update half done.
    pub may_fail: bool,
    /// The most that a step needs for one thread.
    pub scratch_bytes: usize,
    /// The storages of which these kernels use a copy in the first window, and its offset there.
    pub in_window: FxHashMap<Buffer, usize>,
}

impl<'a> Setup<'a> {
    pub fn new(
        isa: Isa,
        pool: &'a Pool,
        budget: &'a Budget,
        schedule: &'a Schedule,
        evaluate: Evaluate<'a>,
    ) -> Self {
        let (constants, staging, scratch_bytes) = (Vec::new(), Staging::default(), schedule.scratch_bytes);
        Self {
            isa,
            generator: Generator::of(isa),
            pool,
            budget,
            schedule,
            evaluate,
            constants,
            staging,
            may_fail: false,
            scratch_bytes,
            in_window: FxHashMap::default(),
        }
    }

    /// How many tasks to make of so many simple operations: one, or a multiple of the threads if there are enough.
    pub fn tasks_for(&self, work: usize) -> usize {
        let (threads, worthwhile) = (self.pool.threads(), work / WORK_PER_TASK);
        let for_sharing = match threads {
            1 => 1,
            _ if worthwhile < threads => worthwhile.max(1),
            _ => (worthwhile / threads).min(TASKS_PER_THREAD) * threads,
        };
        for_sharing.max(work / MAX_WORK_PER_TASK / threads * threads)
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
            _ if let Some(copy) = self.in_window.get(&self.schedule.storage(buffer)) => {
                (Address::FIRST_WINDOW, copy + self.schedule.offset_in_storage(buffer))
            }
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
        match self.constant(buffer).filter(|(tensor, _)| self.may_fail && !tensor.is_loaded()) {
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
