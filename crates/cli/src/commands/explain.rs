mod charts;
mod page;

use std::io::Write;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use clap::Args;
use itertools::Itertools;
use tensorkiln::unstable::files::write_whole;
use tensorkiln::unstable::reports::{observed, overview};
use tensorkiln::{Options, Result};

use super::parse_seconds;
use crate::arguments::LoadArguments;
use crate::call::CallArguments;
use crate::print::print_lines;
use crate::progress;
use crate::timing::Recorder;
use page::Page;

/// Write a page that shows how a call is compiled: clusters, cuts, kernels, memory and times
#[derive(Args)]
#[command(
    after_help = "With no inputs, a signature is called on zeros, with 1 for each size that it leaves open,
and nothing is timed.

Examples:
  tensorkiln explain examples/digits/model
  tensorkiln explain my_model --inputs in.npz --output my_model.html"
)]
pub struct Explain {
    #[command(flatten)]
    load: LoadArguments,

    #[command(flatten)]
    call: CallArguments,

    /// Where to write the page
    #[arg(long, value_name = "PAGE.html", default_value = "explain.html")]
    output: PathBuf,

    /// How long to keep calling, if inputs are given
    #[arg(long, default_value = "1", value_parser = parse_seconds)]
    seconds: Duration,
}

impl Explain {
    pub fn execute(&self, options: Options) -> Result<()> {
        let recorder = Arc::<Recorder>::default();
        let model = self.load.load(observed(options, recorder.clone()))?;
        let call = self.call.resolve(&model)?;
        let has_inputs = !call.inputs.is_empty();
        let call = call.or_on_zeros()?;
        let outcome = progress::during("compiling", || call.run());
        let measurement = match &outcome {
            Ok(_) if has_inputs => Some(recorder.measure(&call, self.seconds)?),
            _ => None,
        };
        let (units, outputs, failure) = match (overview(&model), outcome) {
            (units, Ok(outputs)) => (units.unwrap_or_default(), outputs, None),
            // Zeros are not valid for every model, but the plan is of interest as far as it got.
            (Some(units), Err(error)) if !has_inputs => (units, Vec::new(), Some(error)),
            (_, Err(error)) => return Err(error),
        };
        let outputs = call.output_names.iter().cloned().zip(outputs).collect_vec();
        let page = Page {
            model: self.load.model.path.display().to_string(),
            signature: call.signature.as_ref().map(|signature| signature.name()),
            device: self.load.device,
            inputs: &call.inputs,
            outputs: &outputs,
            failure: failure.as_ref(),
            measurement: measurement.as_ref(),
            units: &units,
        };
        write_whole(&self.output, |file| file.write_all(page.render().0.as_bytes()))?;
        let caveat = failure.map(|_| "; the call on zeros failed, so give inputs to see all of it");
        print_lines([format!("wrote {}{}", self.output.display(), caveat.unwrap_or_default())])
    }
}
