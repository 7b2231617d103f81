//! Collects the events in which the CPU back end reports its kernels.

use std::collections::HashMap;
use std::fmt::Debug;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use tracing::field::{Field, Visit};
use tracing::span::{Attributes, Id, Record};
use tracing::{Event, Metadata, Subscriber};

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

#[derive(Default)]
pub struct Recorder(Mutex<Recorded>);

#[derive(Default)]
struct Recorded {
    kernels: HashMap<u64, Arc<Kernel>>,
    launches: Vec<Launch>,
}

impl Recorder {
    /// The launches since the last time.
    pub fn take(&self) -> Vec<Launch> {
        std::mem::take(&mut self.0.lock().expect("recording does not panic").launches)
    }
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

impl Subscriber for Recorder {
    fn enabled(&self, metadata: &Metadata) -> bool {
        metadata.target() == tk_cpu::PROFILE_TARGET
    }

    fn event(&self, event: &Event) {
        let (now, mut fields) = (Instant::now(), Fields::default());
        event.record(&mut fields);
        let Recorded { kernels, launches } = &mut *self.0.lock().expect("recording does not panic");
        match (fields.time, kernels.get(&fields.kernel.id)) {
            (Some(time), Some(kernel)) => {
                launches.push(Launch { kernel: kernel.clone(), start: now - time, time })
            }
            _ => _ = kernels.insert(fields.kernel.id, Arc::new(fields.kernel)),
        }
    }

    fn new_span(&self, _: &Attributes) -> Id {
        Id::from_u64(1)
    }

    fn record(&self, _: &Id, _: &Record) {}
    fn record_follows_from(&self, _: &Id, _: &Id) {}
    fn enter(&self, _: &Id) {}
    fn exit(&self, _: &Id) {}
}
