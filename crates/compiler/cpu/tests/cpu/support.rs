use std::sync::Arc;
use std::sync::atomic::{AtomicIsize, Ordering::Relaxed};

use tensorkiln_cpu::{CpuDevice, Isa};
use tensorkiln_device::{Device, Executable, ShapedBuffer};
use tensorkiln_error::{Error, ErrorKind, Result};
use tensorkiln_hlo::report::{Launch, Observer};
use tensorkiln_hlo::{Context, Program};
use tensorkiln_limits::Budget;
use tensorkiln_tensor::Tensor;

pub fn device(threads: usize) -> Arc<CpuDevice> {
    CpuDevice::new(Some(threads), Isa::detect())
}

/// On what every processor of this architecture has.
pub fn portable(threads: usize) -> Arc<CpuDevice> {
    CpuDevice::new(Some(threads), Isa::baseline())
}

pub fn compile(device: &Arc<CpuDevice>, program: impl Into<Program>) -> Box<dyn Executable> {
    device.clone().compile(program.into(), Context::ISOLATED).unwrap()
}

pub fn shared(arguments: &[Tensor]) -> ShapedBuffer {
    arguments.iter().cloned().collect()
}

pub fn run(executable: &dyn Executable, arguments: &[Tensor]) -> Result<Vec<Tensor>> {
    executable.run(&mut shared(arguments), Context::ISOLATED)?.to_host()
}

/// Ends a call once so many of its kernels have run, as a timeout would at that moment.
pub struct Fuse {
    kernels_left: AtomicIsize,
    budget: Budget,
}

impl Fuse {
    pub fn after(kernels: isize) -> Self {
        Self { kernels_left: kernels.into(), budget: Budget::UNLIMITED.for_threads() }
    }

    /// For compiling as well, since only then are kernels observed.
    pub fn context(&self) -> Context<'_> {
        Context { observer: Some(self), ..Context::new(&self.budget) }
    }
}

impl Observer for Fuse {
    fn times_steps(&self) -> bool {
        true
    }

    fn ran(&self, _: Launch) {
        if self.kernels_left.fetch_sub(1, Relaxed) == 1 {
            self.budget.end(Error::new(ErrorKind::Timeout, "the time is up"));
        }
    }
}
