//! The memory of one call, and the interface of the kernels that work on it.

use std::ops::Range;
use std::ptr;

use tensorkiln_codegen::Pipeline;
use tensorkiln_error::Result;
use tensorkiln_hlo::Environment;

use crate::pool::Pool;

/// A place in memory, relative to one of a call's bases.
#[derive(Clone, Copy, Debug)]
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
pub(crate) struct Frame<'a> {
    pub bases: &'a [usize],
    pub pool: &'a Pool,
    /// The address of memory that this thread may use during a step.
    pub scratch: usize,
    pub scratch_stride: usize,
}

impl Frame<'_> {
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

    /// Runs tasks on the pool. Each gets the frame of its own thread.
    #[inline]
    pub fn parallel(&self, tasks: usize, task: impl Fn(&Frame, usize) + Sync) {
        if tasks == 1 {
            return task(self, 0);
        }
        self.pool.run(tasks, &|index, thread| task(&self.on_thread(thread), index));
    }

    /// Divides `0..units` among the threads by their speeds, in `cuts` ranges for each. With no cuts this thread does all.
    pub fn balanced(&self, units: usize, cuts: usize, task: impl Fn(&Frame, Range<usize>) + Sync) {
        if cuts == 0 || self.pool.threads() == 1 {
            return task(self, 0..units);
        }
        self.pool.balance.run(self.pool, units, cuts, &|range, thread| task(&self.on_thread(thread), range));
    }

    fn on_thread(&self, thread: usize) -> Self {
        Self { scratch: self.scratch + thread * self.scratch_stride, ..*self }
    }
}

/// A compiled step.
pub(crate) trait Kernel: Send + Sync {
    /// # Safety
    /// The frame has the memory of the schedule that this was compiled from, and the steps before it have run.
    unsafe fn run(&self, frame: &Frame, environment: &dyn Environment) -> Result<()>;

    /// Computes some units of a pipeline's stage, on this thread.
    ///
    /// # Safety
    /// The frame has what those units read and write, and no other thread writes them.
    unsafe fn run_units(&self, _: &Frame, _units: Range<usize>) {
        unreachable!("only products, loops and bands are made stages")
    }
}

/// # Safety
/// As for [`Kernel::run`].
pub(crate) unsafe fn run_all(
    kernels: &[Box<dyn Kernel>],
    frame: &Frame,
    environment: &dyn Environment,
) -> Result<()> {
    // SAFETY: the kernels run in the order of their steps.
    kernels.iter().try_for_each(|kernel| unsafe { kernel.run(frame, environment) })
}
