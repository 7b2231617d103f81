//! Times the steps of a call: its kernels, and its ops on the host.

use std::cmp::Reverse;
use std::sync::Arc;
use std::time::{Duration, Instant};

use itertools::Itertools;
use parking_lot::Mutex;
use tensorkiln::Result;
use tensorkiln::unstable::reports::{Launch, Observer, StepReport};

use crate::call::Call;
use crate::progress;

/// The kind of a step that is no compiled code.
const HOST_OP: &str = "host";

/// Bounds the memory that the samples take.
const MAX_LAUNCHES: usize = 1_000_000;

/// Keeps the launches of the model that it observes.
#[derive(Default)]
pub struct Recorder(Mutex<Vec<Launch>>);

impl Observer for Recorder {
    fn times_steps(&self) -> bool {
        true
    }

    fn ran(&self, launch: Launch) {
        self.0.lock().push(launch);
    }
}

/// What repeating a call has shown.
pub struct Measurement {
    /// The median.
    pub call: Duration,
    /// The slowest first.
    pub steps: Vec<Timing>,
    pub last_call: Vec<Launch>,
}

pub struct Timing {
    pub step: Arc<StepReport>,
    /// The median of its runs.
    pub each: Duration,
    /// How often it runs in a call.
    pub runs: f64,
}

impl Measurement {
    /// Those of compiled code.
    pub fn kernels(&self) -> impl Iterator<Item = &Timing> {
        self.steps.iter().filter(|timing| timing.step.kind != HOST_OP)
    }

    pub fn host_ops(&self) -> impl Iterator<Item = &Timing> {
        self.steps.iter().filter(|timing| timing.step.kind == HOST_OP)
    }
}

impl Timing {
    pub fn total(&self) -> Duration {
        self.each.mul_f64(self.runs)
    }
}

impl Recorder {
    /// Repeats a call that has been made before, for about as long as `duration`.
    pub fn measure(&self, call: &Call, duration: Duration) -> Result<Measurement> {
        let take = || std::mem::take(&mut *self.0.lock());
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
            step: runs[0].step.clone(),
            each: median(runs.iter().map(|run| run.time).collect()),
            runs: runs.len() as f64 / calls.len() as f64,
        };
        let steps =
            launches.iter().into_group_map_by(|launch| Arc::as_ptr(&launch.step)).into_values().map(timing);
        let steps = steps.sorted_by_key(|timing| Reverse(timing.total())).collect();
        Ok(Measurement { call: median(calls), steps, last_call: launches.split_off(last_call) })
    }
}

fn median(mut times: Vec<Duration>) -> Duration {
    times.sort_unstable();
    times[times.len() / 2]
}
