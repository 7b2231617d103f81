use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicIsize, Ordering::Relaxed};

use tensorkiln_cpu::{CpuDevice, Isa};
use tensorkiln_device::{Device, Executable, ShapedBuffer};
use tensorkiln_error::{Error, ErrorKind, Result};
use tensorkiln_hlo::report::{Launch, Observer};
use tensorkiln_hlo::{Builder, Computation, Context, Program, Value};
use tensorkiln_limits::Budget;
use tensorkiln_tensor::{DType, Shape, Tensor};

/// Runs the calling test again in a process of its own, through the emulator that runs this one, if any.
pub fn this_test_again() -> Command {
    let program = std::env::current_exe().unwrap().into_os_string();
    let mut words = std::env::var_os("TENSORKILN_TEST_EMULATOR").into_iter().chain([program]);
    let mut command = Command::new(words.next().unwrap());
    command.args(words);
    command.args([std::thread::current().name().unwrap(), "--exact", "--nocapture"]);
    command
}

pub fn device(threads: usize) -> Arc<CpuDevice> {
    CpuDevice::new(Some(threads), Isa::detect())
}

/// On what every processor of this architecture has.
pub fn portable(threads: usize) -> Arc<CpuDevice> {
    CpuDevice::new(Some(threads), Isa::baseline())
}

/// One for each instruction set that this processor has.
pub fn devices() -> Vec<Arc<CpuDevice>> {
    Isa::available().into_iter().map(|isa| CpuDevice::new(Some(2), isa)).collect()
}

/// The default one, and each other that has a code generator.
pub fn generating_devices() -> Vec<Arc<CpuDevice>> {
    let mut devices = devices();
    devices.retain(|device| device.generates_code() || device.isa().name() == Isa::detect().name());
    devices
}

/// What each step of a program does on the default instruction set.
pub fn steps_of(computation: Computation) -> Vec<String> {
    let executable = device(2).compile(computation.into(), &Fuse::after(0).context()).unwrap();
    executable.listing().unwrap().rows.iter().map(|row| row.step.to_string()).collect()
}

/// Computes a value like `start` in a loop, whose one trip must be passed as a new last argument. The operands are
/// reversed after each trip, so that nothing can be moved out of it.
pub fn repeated_once(
    ir: &mut Builder,
    start: Value,
    operands: &[Value],
    compute: impl Fn(&mut Builder, &[Value]) -> Result<Value>,
) -> Result<Value> {
    let trips = ir.parameter(Shape::scalar(DType::I32));
    let body = |ir: &mut Builder, state: &[Value]| {
        let [trips, _, operands @ ..] = state else { unreachable!() };
        let mut next = vec![ir.sub(*trips, 1.0)?, compute(ir, operands)?];
        operands.iter().try_for_each(|&it| ir.reverse(it, &[0]).map(|it| next.push(it))).map(|()| next)
    };
    Ok(ir.while_loop(&[&[trips, start], operands].concat(), |ir, state| ir.gt(state[0], 0.0), body)?[1])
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
