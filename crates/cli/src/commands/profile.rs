use std::path::PathBuf;
use std::time::Duration;

use clap::Args;
use itertools::Itertools;
use serde_json::json;
use tensorkiln::Result;
use tensorkiln_cpu::{CpuBackend, Limits};

use super::bench::parse_seconds;
use crate::arguments::LoadArguments;
use crate::call::CallArguments;
use crate::kernels::{Launch, Measurement, Recorder, Timing};
use crate::print::print_lines;
use crate::progress;

/// Time each kernel of a model on the CPU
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

    /// Also write the last call's kernels as a trace that Perfetto opens
    #[arg(long, value_name = "FILE")]
    trace: Option<PathBuf>,

    #[arg(skip)]
    pub recorder: Recorder,
}

impl Profile {
    pub fn execute(&self) -> Result<()> {
        let model = self.load.load()?;
        let call = self.call.resolve(&model)?.or_on_zeros()?;
        progress::during("compiling", || call.run())?;
        let measurement = self.recorder.measure(&call, self.seconds)?;
        if let Some(path) = &self.trace {
            tensorkiln_graph::write_whole(path, |file| {
                Ok(serde_json::to_writer(file, &trace(&measurement.last_call))?)
            })?;
        }
        print_lines(report(
            &measurement,
            &CpuBackend::from_environment(self.load.threads())?.measure_limits(),
        ))
    }
}

fn report(Measurement { call, kernels, .. }: &Measurement, limits: &Limits) -> Vec<String> {
    let in_kernels: Duration = kernels.iter().map(Timing::total).sum();
    let mut lines = vec![
        format!("call     {call:.2?}, of which {in_kernels:.2?} in {} kernels", kernels.len()),
        format!("machine  {:.0} GFLOP/s, {:.1} GB/s from memory", limits.flops / 1e9, limits.bytes / 1e9),
        String::new(),
        "      time  share   runs  GFLOP/s  of peak     GB/s  of memory  kernel".to_owned(),
    ];
    lines.extend(kernels.iter().map(|timing @ Timing { kernel, each, runs }| {
        let total = timing.total();
        let [flops, bytes] = [kernel.flops, kernel.bytes].map(|amount| amount as f64 / each.as_secs_f64());
        format!(
            "{total:>10.2?} {:>5.1}% {runs:>6.0} {:>8.1} {:>7.0}% {:>8.1} {:>9.0}%  {}  <- {}",
            100.0 * total.div_duration_f64(*call),
            flops / 1e9,
            100.0 * flops / limits.flops,
            bytes / 1e9,
            100.0 * bytes / limits.bytes,
            kernel.description,
            kernel.nodes,
        )
    }));
    lines
}

/// Chrome's trace event format, in which times are microseconds.
fn trace(launches: &[Launch]) -> serde_json::Value {
    let event = |Launch { kernel, start, time }: &Launch| {
        json!({
            "ph": "X", "pid": 1, "tid": 1, "name": kernel.description,
            "ts": start.duration_since(launches[0].start).as_secs_f64() * 1e6, "dur": time.as_secs_f64() * 1e6,
            "args": { "nodes": kernel.nodes, "flops": kernel.flops, "bytes": kernel.bytes },
        })
    };
    json!({ "traceEvents": launches.iter().map(event).collect_vec() })
}
