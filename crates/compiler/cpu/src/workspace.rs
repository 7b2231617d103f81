//! The memory of one call, and the interface of the kernels that work on it.
#![allow(unsafe_code)]

use std::ops::Range;
use std::ptr;

use tensorkiln_codegen::Pipeline;
use tensorkiln_error::Result;
use tensorkiln_hlo::Context;

use crate::pool::Pool;

/// A place in memory, relative to one of a call's bases.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Address {
    pub base: usize,
    pub offset: usize,
}

impl Address {
    /// Base 0 is zero, for constants.
    pub const ABSOLUTE: usize = 0;
    pub const ARENA: usize = 1;
    pub const FIRST_WINDOW: usize = 2;
    /// The arguments follow, and then the outputs.
    pub const FIRST_ARGUMENT: usize = Self::FIRST_WINDOW + Pipeline::MAX_STAGES;
    /// Stands for the running thread's scratch memory.
    pub const SCRATCH: usize = usize::MAX;
}

/// A call's memory, as one thread sees it.
#[derive(Clone, Copy)]
pub(crate) struct Workspace<'a> {
    pub bases: &'a [usize],
    pub pool: &'a Pool,
    /// The address of memory that this thread may use during a step.
    pub scratch: usize,
    pub scratch_stride: usize,
    pub context: &'a Context<'a>,
    /// Whether the step is long, and may be left unfinished.
    pub may_stop: bool,
    /// Whether this is the thread that made the call, and so the one that watches its time.
    pub is_caller: bool,
}

impl Workspace<'_> {
    #[inline]
    pub fn address(&self, address: Address) -> usize {
        self.bases.get(address.base).unwrap_or(&self.scratch).wrapping_add(address.offset)
    }

    #[inline]
    pub fn at<T>(&self, address: Address) -> *mut T {
        ptr::with_exposed_provenance_mut(self.address(address))
    }

    pub fn scratch<T>(&self) -> *mut T {
        ptr::with_exposed_provenance_mut(self.scratch)
    }

    /// Whether a kernel should leave out the rest of its work. It asks between blocks of a microsecond or more.
    #[inline]
    pub fn should_stop(&self) -> bool {
        let budget = self.context.budget;
        self.may_stop && if self.is_caller { budget.check().is_err() } else { budget.has_ended() }
    }

    /// As [`Self::should_stop`], for code that asks often, and ends with an error.
    #[inline]
    pub fn poll(&self) -> Result<()> {
        match (self.may_stop, self.is_caller) {
            (false, _) => Ok(()),
            (true, true) => self.context.budget.poll(),
            (true, false) => self.context.budget.outcome(),
        }
    }

    /// Runs tasks on the pool. Each gets the workspace of its own thread.
    #[inline]
    pub fn parallel(&self, tasks: usize, task: impl Fn(&Workspace, usize) + Sync) {
        if tasks == 1 {
            return task(self, 0);
        }
        let on_thread = |index, thread| self.on_thread(thread, |workspace| task(workspace, index));
        self.pool.run_watching(tasks, &on_thread, &|| _ = self.should_stop());
    }

    /// Divides `0..units` among the threads by their speeds, in `cuts` ranges for each. With no cuts this thread does all.
    pub fn balanced(&self, units: usize, cuts: usize, task: impl Fn(&Workspace, Range<usize>) + Sync) {
        if cuts == 0 || self.pool.threads() == 1 {
            return task(self, 0..units);
        }
        let on_thread = |range, thread| self.on_thread(thread, |workspace| task(workspace, range));
        self.pool.balance.run(self.pool, units, cuts, &on_thread);
    }

    #[inline]
    fn on_thread(&self, thread: usize, task: impl FnOnce(&Workspace)) {
        let scratch = self.scratch + thread * self.scratch_stride;
        let own = Self { scratch, is_caller: thread == 0, ..*self };
        if !own.should_stop() {
            task(&own);
        }
    }
}

/// A compiled step.
pub(crate) trait Kernel: Send + Sync {
    /// # Safety
    /// The workspace has the memory of the schedule that this was compiled from, and the steps before it have run.
    unsafe fn run(&self, workspace: &Workspace) -> Result<()>;

    /// Computes some units of a pipeline's stage or of a banded loop's step, on this thread.
    ///
    /// # Safety
    /// The workspace has what those units read and write, and no other thread writes them.
    unsafe fn run_units(&self, _: &Workspace, _units: Range<usize>) {
        unreachable!("only products, loops, bands and copies are divided into units")
    }
}
