use std::time::{Duration, Instant};

use clap::Args;
use itertools::Itertools;
use tensorkiln::unstable::arrays::TensorExt;
use tensorkiln::{Options, Result};

use crate::arguments::LoadArguments;
use crate::call::CallArguments;
use crate::print::print_lines;
use crate::progress;

/// Time loading, compiling and calling a model
#[derive(Args)]
#[command(
    after_help = "With no inputs, a signature is called on zeros, with 1 for each size that it leaves open.

Examples:
  tensorkiln bench examples/digits/model
  tensorkiln bench my_model --inputs in.npz --threads 4 --seconds 10"
)]
pub struct Bench {
    #[command(flatten)]
    load: LoadArguments,

    #[command(flatten)]
    call: CallArguments,

    /// How long to keep calling
    #[arg(long, default_value = "2", value_parser = parse_seconds)]
    seconds: Duration,
}

pub fn parse_seconds(text: &str) -> Result<Duration, &'static str> {
    text.parse()
        .ok()
        .and_then(|seconds| Duration::try_from_secs_f64(seconds).ok())
        .ok_or("expected seconds, as in 0.5")
}

/// Bounds the memory that the samples take.
const MAX_CALLS: usize = 5_000_000;

impl Bench {
    pub fn execute(&self, options: Options) -> Result<()> {
        let (model, load) = timed(|| self.load.load(options))?;
        let call = self.call.resolve(&model)?.or_on_zeros()?;
        let (_, first) = progress::during("compiling", || timed(|| call.run()))?;

        let mut calls = 0;
        let mut times = progress::repeat(self.seconds, || {
            calls += 1;
            Ok((timed(|| call.run())?.1, calls < MAX_CALLS))
        })?;
        times.sort_unstable();
        let (fastest, median, slow) = (times[0], times[times.len() / 2], times[times.len() * 99 / 100]);

        let inputs = call.inputs.iter().map(|(name, tensor)| format!("{name} {}", tensor.label()));
        print_lines([
            format!("inputs   {}", inputs.format(", ")),
            format!("load     {load:.2?}"),
            format!("compile  {:.2?} (the first call took {first:.2?})", first.saturating_sub(median)),
            format!(
                "call     {median:.2?} (median of {}; fastest {fastest:.2?}, 99th percentile {slow:.2?})",
                times.len()
            ),
        ])
    }
}

fn timed<T>(work: impl FnOnce() -> Result<T>) -> Result<(T, Duration)> {
    let start = Instant::now();
    Ok((work()?, start.elapsed()))
}
