//! Replays a list of launches as one CUDA graph.
//!
//! A graph holds the addresses of its launches. The pool makes those recur, so a list is recorded when it is run
//! for the second time on the same ones, and no array is ever copied for a graph's sake.

use std::collections::VecDeque;

use cudarc::driver::result::{graph, stream};
use cudarc::driver::sys::{CUgraphExec, CUgraphInstantiate_flags, CUstreamCaptureMode};
use tensorkiln_error::Result;

use super::{Gpu, Queue};
use crate::ffi::{DevicePointer, Handle, Stream, failed};

/// How many sets of addresses one list remembers.
const CAPACITY: usize = 16;

struct Graph {
    gpu: &'static Gpu,
    handle: Handle<CUgraphExec>,
}

impl Drop for Graph {
    fn drop(&mut self) {
        if let Ok(_current) = self.gpu.enter() {
            // SAFETY: nothing else has the graph. If it is running, the driver frees it afterwards.
            _ = unsafe { graph::exec_destroy(self.handle.0) };
        }
    }
}

#[derive(Default)]
pub(crate) struct Replays {
    /// The most recently used first.
    seen: VecDeque<(Vec<DevicePointer>, Option<Graph>)>,
    /// How many recordings have failed in a row, and how many chances to let pass before the next one.
    failures: u32,
    pause: u64,
}

impl Queue {
    pub fn stream(&self) -> Stream {
        self.gpu.stream
    }

    /// Does what `launch` would on the stream. For the same `key` it must always launch the same.
    pub fn replay(
        &self,
        replays: &mut Replays,
        key: &[DevicePointer],
        launch: impl Fn(Stream) -> Result<()>,
    ) -> Result<()> {
        let known = replays.seen.iter().position(|(seen, _)| seen == key);
        let entry = known.and_then(|position| replays.seen.remove(position));
        replays.seen.truncate(CAPACITY - 1);
        replays.seen.push_front(entry.unwrap_or_else(|| (key.to_vec(), None)));
        let (_, graph) = &mut replays.seen[0];
        if known.is_some() && graph.is_none() {
            if replays.pause > 0 {
                replays.pause -= 1;
            } else {
                // Another thread spoils a recording by waiting for the whole card, which need not happen again. A
                // library may never let itself be recorded, so each pause is twice as long as the one before it.
                let recorded = self.record(&launch);
                *graph = recorded.inspect_err(|why| tracing::debug!("launching without a graph: {why}")).ok();
                replays.failures = if graph.is_some() { 0 } else { replays.failures + 1 };
                replays.pause = 2u64.saturating_pow(replays.failures) / 2;
            }
        }
        let Some(graph) = graph else { return launch(self.stream()) };
        // SAFETY: the graph does what `launch` does.
        unsafe { graph::launch(graph.handle.0, self.stream().0) }.map_err(failed("launching a graph"))
    }

    fn record(&self, launch: &impl Fn(Stream) -> Result<()>) -> Result<Graph> {
        let (stream, failed) = (self.gpu.capture_stream, failed("recording a graph"));
        // SAFETY: only the holder of the queue uses this stream, and the recording is ended whatever happens.
        unsafe {
            // The relaxed mode leaves other threads free to allocate.
            let relaxed = CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED;
            stream::begin_capture(stream.0, relaxed).map_err(&failed)?;
            let launched = launch(stream);
            let recording = stream::end_capture(stream.0).map_err(&failed)?;
            let made = launched
                .and_then(|()| graph::instantiate(recording, CUgraphInstantiate_flags(0)).map_err(&failed));
            _ = graph::destroy(recording);
            made.map(|handle| Graph { gpu: self.gpu, handle: Handle(handle) })
        }
    }
}
