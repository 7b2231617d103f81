use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use clap::Args;
use itertools::Itertools;
use serde_json::json;
use tensorkiln::unstable::files::write_whole;
use tensorkiln::unstable::machine::{Peaks, measure_peaks};
use tensorkiln::unstable::reports::{Launch, observed};
use tensorkiln::{Options, Result};

use super::bench::parse_seconds;
use crate::arguments::LoadArguments;
use crate::call::CallArguments;
use crate::print::{counted, print_lines};
use crate::progress;
use crate::timing::{Measurement, Recorder, Timing};

/// Time each kernel of a model on the CPU, and each op on the host
#[derive(Args)]
#[command(
    after_help = "With no inputs, a signature is called on zeros, with 1 for each size that it leaves open.

Examples:
  tensorkiln profile examples/digits/model
  tensorkiln profile my_model --inputs in.npz --trace call.json"
)]
pub struct Profile {
    #[command(flatten)]
    load: LoadArguments,

    #[command(flatten)]
    call: CallArguments,

    /// How long to keep calling
    #[arg(long, default_value = "1", value_parser = parse_seconds)]
    seconds: Duration,

    /// Also write the last call's steps as a trace that Perfetto opens
    #[arg(long, value_name = "FILE")]
    trace: Option<PathBuf>,
}

impl Profile {
    pub fn execute(&self, options: Options) -> Result<()> {
        let recorder = Arc::<Recorder>::default();
        let model = self.load.load(observed(options, recorder.clone()))?;
        let call = self.call.resolve(&model)?.or_on_zeros()?;
        progress::during("compiling", || call.run())?;
        let measurement = recorder.measure(&call, self.seconds)?;
        if let Some(path) = &self.trace {
            write_whole(path, |file| Ok(serde_json::to_writer(file, &trace(&measurement.last_call))?))?;
        }
        print_lines(report(&measurement, &measure_peaks(self.load.threads())?))
    }
}

fn report(measurement @ Measurement { call, steps, .. }: &Measurement, peaks: &Peaks) -> Vec<String> {
    let (kernels, host_ops) = (measurement.kernels().collect_vec(), measurement.host_ops().collect_vec());
    let total = |timings: &[&Timing]| timings.iter().map(|timing| timing.total()).sum::<Duration>();
    let on_host = match host_ops.len() {
        0 => String::new(),
        count => format!(" and {:.2?} in {}", total(&host_ops), counted(count, "host op")),
    };
    let mut lines = vec![
        format!(
            "call     {call:.2?}, of which {:.2?} in {} kernels{on_host}",
            total(&kernels),
            kernels.len()
        ),
        format!("machine  {:.0} GFLOP/s, {:.1} GB/s from memory", peaks.flops / 1e9, peaks.bytes / 1e9),
        String::new(),
        "      time  share   runs  GFLOP/s  of peak     GB/s  of memory  kernel".to_owned(),
    ];
    lines.extend(steps.iter().map(|timing @ Timing { step, each, runs }| {
        let total = timing.total();
        let [flops, bytes] = [step.flops, step.bytes].map(|amount| amount as f64 / each.as_secs_f64());
        format!(
            "{total:>10.2?} {:>5.1}% {runs:>6.0} {:>8.1} {:>7.0}% {:>8.1} {:>9.0}%  {step}  <- {}",
            100.0 * total.div_duration_f64(*call),
            flops / 1e9,
            100.0 * flops / peaks.flops,
            bytes / 1e9,
            100.0 * bytes / peaks.bytes,
            step.nodes.iter().format(", "),
        )
    }));
    lines
}

/// Chrome's trace event format, in which times are microseconds.
fn trace(launches: &[Launch]) -> serde_json::Value {
    let event = |Launch { step, start, time }: &Launch| {
        json!({
            "ph": "X", "pid": 1, "tid": 1, "name": step.to_string(),
            "ts": start.duration_since(launches[0].start).as_secs_f64() * 1e6, "dur": time.as_secs_f64() * 1e6,
            "args": { "nodes": step.nodes.iter().join(", "), "flops": step.flops, "bytes": step.bytes },
        })
    };
    json!({ "traceEvents": launches.iter().map(event).collect_vec() })
}
