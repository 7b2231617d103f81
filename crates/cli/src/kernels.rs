//! Times kernels, by collecting the events in which the CPU back end reports them.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::fmt::Debug;
use std::sync::Arc;
use std::time::{Duration, Instant};

use itertools::Itertools;
use parking_lot::Mutex;
use tensorkiln::Result;
use tracing::field::{Field, Visit};
use tracing::{Event, Subscriber};
use tracing_subscriber::layer::{Context, Layer};

use crate::call::Call;
use crate::progress;

/// Bounds the memory that the samples take.
const MAX_LAUNCHES: usize = 1_000_000;

#[derive(Default)]
pub struct Kernel {
    pub id: u64,
    pub description: String,
    pub nodes: String,
    pub flops: u64,
    pub bytes: u64,
}

pub struct Launch {
    pub kernel: Arc<Kernel>,
    pub start: Instant,
    pub time: Duration,
}

/// Clones share what is recorded.
#[derive(Clone, Default)]
pub struct Recorder(Arc<Mutex<Recorded>>);

#[derive(Default)]
struct Recorded {
    kernels: BTreeMap<u64, Arc<Kernel>>,
    launches: Vec<Launch>,
}

/// What repeating a call has shown.
pub struct Measurement {
    /// The median.
    pub call: Duration,
    /// The slowest first.
    pub kernels: Vec<Timing>,
    pub last_call: Vec<Launch>,
}

pub struct Timing {
    pub kernel: Arc<Kernel>,
    /// The median of its runs.
    pub each: Duration,
    /// How often it runs in a call.
    pub runs: f64,
}

impl Timing {
    pub fn total(&self) -> Duration {
        self.each.mul_f64(self.runs)
    }
}

impl Recorder {
    /// The ids of the last `count` kernels that were compiled, in order.
    pub fn latest(&self, count: usize) -> Vec<u64> {
        self.0.lock().kernels.keys().rev().take(count).rev().copied().collect()
    }

    /// Repeats a call that has been made before, for about as long as `duration`.
    pub fn measure(&self, call: &Call, duration: Duration) -> Result<Measurement> {
        let take = || std::mem::take(&mut self.0.lock().launches);
        let (mut launches, mut last_call) = (Vec::new(), 0);
        take();
        let calls = progress::repeat(duration, || {
            let start = Instant::now();
            call.run()?;
            let time = start.elapsed();
            last_call = launches.len();
            launches.append(&mut take());
            Ok((time, launches.len() < MAX_LAUNCHES))
        })?;
        let timing = |runs: Vec<&Launch>| Timing {
            kernel: runs[0].kernel.clone(),
            each: median(runs.iter().map(|run| run.time).collect()),
            runs: runs.len() as f64 / calls.len() as f64,
        };
        let kernels = launches.iter().into_group_map_by(|launch| launch.kernel.id).into_values().map(timing);
        let kernels = kernels.sorted_by_key(|timing| Reverse(timing.total())).collect();
        Ok(Measurement { call: median(calls), kernels, last_call: launches.split_off(last_call) })
    }
}

fn median(mut times: Vec<Duration>) -> Duration {
    times.sort_unstable();
    times[times.len() / 2]
}

/// An event describes a kernel when it is compiled, and gives only its time when it has run.
#[derive(Default)]
struct Fields {
    kernel: Kernel,
    time: Option<Duration>,
}

impl Visit for Fields {
    fn record_u64(&mut self, field: &Field, value: u64) {
        match field.name() {
            "id" => self.kernel.id = value,
            "flops" => self.kernel.flops = value,
            "bytes" => self.kernel.bytes = value,
            "nanoseconds" => self.time = Some(Duration::from_nanos(value)),
            _ => {}
        }
    }

    fn record_debug(&mut self, field: &Field, value: &dyn Debug) {
        match field.name() {
            "kernel" => self.kernel.description = format!("{value:?}"),
            "nodes" => self.kernel.nodes = format!("{value:?}"),
            _ => {}
        }
    }
}

impl<S: Subscriber> Layer<S> for Recorder {
    fn on_event(&self, event: &Event, _: Context<S>) {
        if event.metadata().target() != tensorkiln_cpu::PROFILE_TARGET {
            return;
        }
        let (now, mut fields) = (Instant::now(), Fields::default());
        event.record(&mut fields);
        let Recorded { kernels, launches } = &mut *self.0.lock();
        match (fields.time, kernels.get(&fields.kernel.id)) {
            (Some(time), Some(kernel)) => {
                launches.push(Launch { kernel: kernel.clone(), start: now - time, time })
            }
            _ => _ = kernels.insert(fields.kernel.id, Arc::new(fields.kernel)),
        }
    }
}
