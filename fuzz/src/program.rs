use tensorkiln_cpu::CpuBackend;
use tensorkiln_device::{Backend, Executable, Program};
use tensorkiln_error::{Result, unsupported};
use tensorkiln_hlo::{Computation, Isolated};
use tensorkiln_tensor::Tensor;

/// A timeout does not end an op that has begun, and one on more elements than this may take long.
const MAX_ELEMENTS: usize = 1 << 16;

/// The CPU back end, which compiles any program but lets only modest ones run.
pub(crate) struct Modest;

impl Backend for Modest {
    fn compile(&self, program: Program) -> Result<Box<dyn Executable>> {
        let may_run = is_modest(&program.computation);
        let executable = CpuBackend::new(Some(1)).compile(program)?;
        if may_run { Ok(executable) } else { Err(unsupported!("it is too much work")) }
    }
}

fn is_modest(computation: &Computation) -> bool {
    let mut regions = computation.instructions().iter().flat_map(|instruction| instruction.op.regions());
    computation.values().all(|value| computation.shape(value).len() <= MAX_ELEMENTS)
        && regions.all(|region| is_modest(region))
}

/// Compiles a computation, and runs it on arguments with both valid and wild indices.
pub(crate) fn compile_and_run(computation: Computation) -> Result<()> {
    let shapes = computation.shapes(computation.parameters());
    let executable = Modest.compile(Program { computation, updated: Vec::new() })?;
    for byte in [0x00, 0x7f, 0xff] {
        let mut arguments = shapes.iter().cloned().map(Tensor::zeros).collect::<Result<Vec<_>>>()?;
        for bytes in arguments.iter_mut().flat_map(Tensor::as_mut_bytes) {
            bytes.fill(byte);
        }
        executable.run(&mut arguments, &Isolated)?;
    }
    Ok(())
}
