//! Replays a list of launches as one CUDA graph.
//!
//! A graph holds the addresses of its launches. The pool makes those recur, so a list is recorded when it is run
//! for the second time on the same ones, and no array is ever copied for a graph's sake.

use std::collections::VecDeque;

use tensorkiln_error::Result;

use super::{Gpu, Queue};
use crate::ffi::{DevicePointer, Handle, call, driver};

/// How many sets of addresses one list remembers.
const CAPACITY: usize = 16;

struct Graph {
    gpu: &'static Gpu,
    handle: Handle,
}

impl Drop for Graph {
    fn drop(&mut self) {
        if let Ok(_current) = self.gpu.enter() {
            // SAFETY: nothing else has the graph. If it is running, the driver frees it afterwards.
            unsafe { (self.gpu.driver.api.cuGraphExecDestroy)(self.handle) };
        }
    }
}

#[derive(Default)]
pub(crate) struct Replays {
    /// The most recently used first.
    seen: VecDeque<(Vec<DevicePointer>, Option<Graph>)>,
    /// The driver or a library would not record the list.
    is_refused: bool,
}

impl Queue {
    pub fn stream(&self) -> Handle {
        self.gpu.stream
    }

    /// Does what `launch` would on the stream. For the same `key` it must always launch the same.
    pub fn replay(
        &self,
        replays: &mut Replays,
        key: &[DevicePointer],
        launch: impl Fn(Handle) -> Result<()>,
    ) -> Result<()> {
        let known = replays.seen.iter().position(|(seen, _)| seen == key);
        let entry = known.and_then(|position| replays.seen.remove(position));
        replays.seen.truncate(CAPACITY - 1);
        replays.seen.push_front(entry.unwrap_or_else(|| (key.to_vec(), None)));
        let (_, graph) = &mut replays.seen[0];
        if known.is_some() && graph.is_none() && !replays.is_refused {
            let recorded = self.record(&launch);
            *graph =
                recorded.inspect_err(|error| tracing::warn!("launching without a CUDA graph: {error}")).ok();
            replays.is_refused = graph.is_none();
        }
        match graph {
            // SAFETY: the graph does what `launch` does.
            Some(graph) => unsafe { call!(self.gpu.driver, cuGraphLaunch(graph.handle, self.stream())) },
            None => launch(self.stream()),
        }
    }

    fn record(&self, launch: &impl Fn(Handle) -> Result<()>) -> Result<Graph> {
        let (driver, stream) = (&self.gpu.driver, self.gpu.capture_stream);
        let [mut recording, mut handle] = [Handle::default(); 2];
        // SAFETY: only the holder of the queue uses this stream, and the recording is ended whatever happens.
        unsafe {
            // The relaxed mode leaves other threads free to allocate.
            call!(driver, cuStreamBeginCapture_v2(stream, driver::CAPTURE_RELAXED))?;
            let launched = launch(stream);
            call!(driver, cuStreamEndCapture(stream, &mut recording))?;
            let made =
                launched.and_then(|()| call!(driver, cuGraphInstantiateWithFlags(&mut handle, recording, 0)));
            (driver.api.cuGraphDestroy)(recording);
            made.map(|()| Graph { gpu: self.gpu, handle })
        }
    }
}
