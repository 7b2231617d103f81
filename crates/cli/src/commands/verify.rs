mod compare;
mod locate;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use clap::Args;
use parking_lot::Mutex;
use tensorkiln::{Device, Result};
use tensorkiln_device::{Backend, Executable, Program};
use tensorkiln_error::unsupported;
use tensorkiln_hlo::{Computation, Environment, Op};
use tensorkiln_tensor::Tensor;

use crate::arguments::LoadArguments;
use crate::call::CallArguments;
use crate::print::{counted, print_lines};
use crate::progress;
use compare::Comparison;
use locate::Suspect;

/// Compare compiled code with the reference interpreter, and name the first node that differs
#[derive(Args)]
#[command(
    after_help = "With no inputs, a signature is called on zeros, with 1 for each size that it leaves open.

Examples:
  tensorkiln verify examples/digits/model --input images=examples/digits/images.npy
  tensorkiln verify my_model --inputs in.npz --tolerance 1e-5"
)]
pub struct Verify {
    #[command(flatten)]
    load: LoadArguments,

    #[command(flatten)]
    call: CallArguments,

    /// How far a float may be off, as a part of its magnitude plus its array's mean magnitude [default: 0.001 for float32]
    #[arg(long, value_name = "PART", value_parser = parse_tolerance)]
    tolerance: Option<f64>,
}

fn parse_tolerance(text: &str) -> Result<f64, &'static str> {
    text.parse().ok().filter(|part| (0.0..=1.0).contains(part)).ok_or("expected a number from 0 to 1")
}

impl Verify {
    pub fn execute(&self) -> Result<()> {
        if self.load.device != Device::Cpu {
            return Err(unsupported!("verify checks the cpu device, and not {}", self.load.device));
        }
        let Tally { runs, skipped, largest_error } = self.check(|backend| backend)?;
        let agreement = match runs {
            0 => "the call ran no compiled code that can be compared".to_owned(),
            _ => format!(
                "compiled code agrees with the interpreter in {}; the largest difference is {largest_error:.1e}",
                counted(runs, "run")
            ),
        };
        let skipped = (skipped > 0).then(|| format!("runs not compared, as they use channels: {skipped}"));
        print_lines([agreement].into_iter().chain(skipped))
    }

    /// Makes the call on the back end that `choose` gives in place of the usual one.
    fn check(&self, choose: impl FnOnce(Arc<dyn Backend>) -> Arc<dyn Backend>) -> Result<Tally> {
        let tally = Arc::<Mutex<Tally>>::default();
        let model = self.load.load_adjusted(|options| {
            let backend = choose(options.backend.clone());
            options.backend = Arc::new(Checking { backend, tolerance: self.tolerance, tally: tally.clone() });
        })?;
        let call = self.call.resolve(&model)?.or_on_zeros()?;
        progress::during("comparing", || call.run())?;
        Ok(*tally.lock())
    }
}

#[derive(Clone, Copy, Debug, Default)]
struct Tally {
    runs: usize,
    skipped: usize,
    largest_error: f64,
}

/// A back end whose executables fail if the interpreter gives something else for the same arguments.
#[derive(Clone)]
struct Checking {
    backend: Arc<dyn Backend>,
    tolerance: Option<f64>,
    tally: Arc<Mutex<Tally>>,
}

struct Checked {
    checking: Checking,
    program: Program,
    executable: Box<dyn Executable>,
}

impl Backend for Checking {
    fn compile(&self, program: Program) -> Result<Box<dyn Executable>> {
        let executable = self.backend.compile(program.clone())?;
        Ok(Box::new(Checked { checking: self.clone(), program, executable }))
    }
}

impl Executable for Checked {
    fn run(&self, arguments: &mut [Tensor], environment: &dyn Environment) -> Result<Vec<Tensor>> {
        let (Program { computation, updated }, Checking { backend, tolerance, tally }) =
            (&self.program, &self.checking);
        if uses_channels(computation) {
            // Running it twice would send and receive twice.
            tally.lock().skipped += 1;
            return self.executable.run(arguments, environment);
        }
        let before = arguments.to_vec();
        let outputs = self.executable.run(arguments, environment);
        let new_values = updated.iter().map(|&parameter| arguments[parameter].clone());
        let results = outputs.clone().map(|outputs| outputs.into_iter().chain(new_values).collect());

        let tolerance = tolerance.unwrap_or_else(|| compare::default_tolerance(computation));
        let suspect = Suspect { backend: &**backend, environment, tolerance };
        match suspect.judge(computation, &before, results)? {
            Comparison::Agrees { largest_error } => {
                let mut tally = tally.lock();
                (tally.runs, tally.largest_error) = (tally.runs + 1, tally.largest_error.max(largest_error));
                outputs
            }
            Comparison::Differs(difference) => Err(suspect.locate(computation, &before, difference)?.into()),
        }
    }
}

fn uses_channels(computation: &Computation) -> bool {
    computation.instructions().iter().any(|it| {
        matches!(it.op, Op::Send { .. } | Op::Recv { .. })
            || it.op.regions().any(|region| uses_channels(region))
    })
}
