use std::sync::Arc;

use tensorkiln_cpu::{CpuDevice, Isa};
use tensorkiln_device::{Device, DeviceName, Executable};
use tensorkiln_error::{Result, unsupported};
use tensorkiln_hlo::{Computation, Context, Program};
use tensorkiln_tensor::Tensor;

/// Larger values would use up the time that could go to other inputs.
const MAX_ELEMENTS: usize = 1 << 16;

/// The CPU back end, which compiles any program but lets only modest ones run.
pub(crate) struct Modest(Arc<CpuDevice>);

impl Default for Modest {
    fn default() -> Self {
        Self(CpuDevice::new(Some(1), Isa::detect()))
    }
}

impl Device for Modest {
    fn name(&self) -> &DeviceName {
        self.0.name()
    }

    fn compile(self: Arc<Self>, program: Program, context: &Context) -> Result<Box<dyn Executable>> {
        let may_run = is_modest(&program.computation);
        let executable = self.0.clone().compile(program, context)?;
        if may_run { Ok(executable) } else { Err(unsupported!("it is too much work")) }
    }
}

fn is_modest(computation: &Computation) -> bool {
    let mut regions = computation.instructions().iter().flat_map(|instruction| instruction.op.regions());
    computation.values().all(|value| computation.shape(value).len() <= MAX_ELEMENTS)
        && regions.all(|region| is_modest(region))
}

/// Compiles a computation, and runs it on arguments with both valid and wild indices.
pub(crate) fn compile_and_run(computation: Computation, context: &Context) -> Result<()> {
    let shapes = computation.shapes(computation.parameters());
    let executable = Arc::new(Modest::default()).compile(computation.into(), context)?;
    for byte in [0x00, 0x7f, 0xff] {
        let mut arguments = shapes.iter().cloned().map(Tensor::zeros).collect::<Result<Vec<_>>>()?;
        for bytes in arguments.iter_mut().flat_map(Tensor::as_mut_bytes) {
            bytes.fill(byte);
        }
        executable.run(&mut arguments.into_iter().collect(), context)?;
    }
    Ok(())
}
