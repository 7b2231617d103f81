use clap::Args;
use tensorkiln::unstable::errors::unsupported;
use tensorkiln::unstable::verify::{Tally, Verifier};
use tensorkiln::{Device, Options, Result};

use crate::arguments::LoadArguments;
use crate::call::CallArguments;
use crate::print::{counted, print_lines};
use crate::progress;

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
    pub fn execute(&self, options: Options) -> Result<()> {
        if self.load.device != Device::Cpu {
            return Err(unsupported!("verify checks the cpu device, and not {}", self.load.device));
        }
        let verifier = Verifier::new(self.tolerance);
        let model = self.load.load(verifier.attach(options))?;
        let call = self.call.resolve(&model)?.or_on_zeros()?;
        progress::during("comparing", || call.run())?;
        let Tally { runs, skipped, largest_error } = verifier.tally();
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
}
