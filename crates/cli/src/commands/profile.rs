mod recorder;

use std::cmp::Reverse;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use clap::Args;
use itertools::Itertools;
use serde_json::json;
use tensorkiln::Result;
use tk_cpu::{CpuBackend, Limits};

use super::bench::parse_seconds;
use crate::arguments::LoadArguments;
use crate::call::CallArguments;
use crate::print::print_lines;
use recorder::{Launch, Recorder};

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
}

/// Bounds the memory that the samples take.
const MAX_LAUNCHES: usize = 1_000_000;

impl Profile {
    pub fn execute(&self) -> Result<()> {
        let model = self.load.load()?;
        let call = self.call.resolve(&model)?.or_on_zeros()?;
        let recorder = Arc::new(Recorder::default());
        let (mut calls, mut launches, mut last_call) = (Vec::new(), Vec::new(), 0);
        tracing::subscriber::with_default(recorder.clone(), || -> Result<()> {
            call.run()?;
            recorder.take();
            let start = Instant::now();
            while calls.is_empty() || (start.elapsed() < self.seconds && launches.len() < MAX_LAUNCHES) {
                let before = Instant::now();
                call.run()?;
                calls.push(before.elapsed());
                last_call = launches.len();
                launches.append(&mut recorder.take());
            }
            Ok(())
        })?;
        if let Some(path) = &self.trace {
            tk_graph::write_whole(path, |file| {
                Ok(serde_json::to_writer(file, &trace(&launches[last_call..]))?)
            })?;
        }
        let limits = CpuBackend::new(self.load.threads()).measure_limits();
        print_lines(report(&launches, calls, &limits))
    }
}

fn median(mut times: Vec<Duration>) -> Duration {
    times.sort_unstable();
    times[times.len() / 2]
}

fn report(launches: &[Launch], calls: Vec<Duration>, limits: &Limits) -> Vec<String> {
    let kernels = launches.iter().into_group_map_by(|launch| launch.kernel.id).into_values().map(|runs| {
        let (each, count) =
            (median(runs.iter().map(|run| run.time).collect()), runs.len() as f64 / calls.len() as f64);
        (each.mul_f64(count), each, count, &runs[0].kernel)
    });
    let kernels = kernels.sorted_by_key(|&(total, ..)| Reverse(total)).collect_vec();
    let (in_kernels, call) = (kernels.iter().map(|(total, ..)| total).sum::<Duration>(), median(calls));
    let mut lines = vec![
        format!("call     {call:.2?}, of which {in_kernels:.2?} in {} kernels", kernels.len()),
        format!("machine  {:.0} GFLOP/s, {:.1} GB/s from memory", limits.flops / 1e9, limits.bytes / 1e9),
        String::new(),
        "      time  share   runs  GFLOP/s  of peak     GB/s  of memory  kernel".to_owned(),
    ];
    lines.extend(kernels.into_iter().map(|(total, each, count, kernel)| {
        let [flops, bytes] = [kernel.flops, kernel.bytes].map(|amount| amount as f64 / each.as_secs_f64());
        format!(
            "{total:>10.2?} {:>5.1}% {count:>6.0} {:>8.1} {:>7.0}% {:>8.1} {:>9.0}%  {}  <- {}",
            100.0 * total.div_duration_f64(call),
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
