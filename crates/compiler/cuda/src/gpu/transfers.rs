//! Copies between the host and the card, a chunk at a time through page-locked memory.

use std::collections::VecDeque;

use cudarc::driver::result::{self as driver, event};
use cudarc::driver::sys::{self, CUevent};
use tensorkiln_error::Result;
use tensorkiln_tensor::{Shape, Tensor};

use super::Gpu;
use super::memory::{DeviceBlock, Pinned};
use crate::ffi::{DevicePointer, Handle, failed};

const CHUNK_BYTES: usize = 1 << 20;

/// With so many stages at rest, a copy waits for the oldest rather than make another.
const STAGES: usize = 4;

/// Room for one chunk, and the event of the last copy that used it.
pub(super) struct Stage {
    memory: Pinned,
    copied: Handle<CUevent>,
}

/// The stages that no thread is filling or reading, the oldest first.
pub(super) type Staging = VecDeque<Stage>;

/// A stage that this thread has to itself.
struct Taken(&'static Gpu, Option<Stage>);

impl Taken {
    fn new(gpu: &'static Gpu) -> Result<Self> {
        let oldest = Some(gpu.staging.lock())
            .filter(|idle| idle.len() >= STAGES)
            .and_then(|mut idle| idle.pop_front());
        let stage = match oldest {
            Some(stage) => stage,
            None => Stage { memory: gpu.allocate_pinned(CHUNK_BYTES)?, copied: super::new_event()? },
        };
        Ok(Self(gpu, Some(stage)))
    }

    fn stage(&self) -> &Stage {
        self.1.as_ref().expect("it is there until the drop")
    }

    /// Marks the end of the copy that has just been queued.
    fn record(&self) -> Result<()> {
        // SAFETY: no other thread has the event.
        unsafe { event::record(self.stage().copied.0, self.0.stream.0) }.map_err(failed("marking a copy"))
    }

    /// The memory, once the card is done with it.
    fn when_free(&self) -> Result<*mut u8> {
        // SAFETY: no other thread has the event. One that was never recorded counts as done.
        unsafe { event::synchronize(self.stage().copied.0) }.map_err(failed("waiting for a copy"))?;
        Ok(self.stage().memory.as_ptr().cast())
    }
}

impl Drop for Taken {
    fn drop(&mut self) {
        self.0.staging.lock().extend(self.1.take());
    }
}

impl Gpu {
    /// A new block with these bytes. They have been read when it returns, but may still be on their way.
    pub(crate) fn upload(&'static self, bytes: &[u8]) -> Result<DeviceBlock> {
        let block = self.allocate(bytes.len())?;
        // SAFETY: the block is new and large enough.
        unsafe { self.write(block.address, bytes) }.map(|()| block)
    }

    /// # Safety
    /// There is room for the bytes at `to`, and the caller may write there.
    pub(crate) unsafe fn write(&'static self, to: DevicePointer, bytes: &[u8]) -> Result<()> {
        let _current = self.enter()?;
        for (to, chunk) in (to..).step_by(CHUNK_BYTES).zip(bytes.chunks(CHUNK_BYTES)) {
            let taken = Taken::new(self)?;
            let staged = taken.when_free()?;
            // SAFETY: the stage holds a chunk, and is not touched again before its event.
            unsafe {
                staged.copy_from_nonoverlapping(chunk.as_ptr(), chunk.len());
                let staged = std::slice::from_raw_parts(staged, chunk.len());
                driver::memcpy_htod_async(to, staged, self.stream.0)
                    .map_err(failed("copying to the card"))?;
            }
            self.note_work();
            taken.record()?;
        }
        Ok(())
    }

    /// Waits for the work that is queued, and then for the copy.
    ///
    /// # Safety
    /// `from` holds an array of this shape, which is not one of strings.
    pub(crate) unsafe fn read(&'static self, from: DevicePointer, shape: &Shape) -> Result<Tensor> {
        let (_current, bytes) = (self.enter()?, shape.byte_size());
        // SAFETY: the chunks below cover it.
        let tensor = unsafe { Tensor::uninitialized(shape.clone()) }?;
        let start = |offset: usize| {
            let (taken, len) = (Taken::new(self)?, CHUNK_BYTES.min(bytes - offset));
            let (to, from) = (taken.stage().memory.as_ptr(), from + offset as u64);
            // SAFETY: the stage holds a chunk, and the stream puts this copy after any earlier one from it.
            let queued = unsafe { sys::cuMemcpyDtoHAsync_v2(to, from, len, self.stream.0) };
            queued.result().map_err(failed("copying from the card"))?;
            taken.record().map(|()| (taken, offset, len))
        };
        let mut copies = (0..bytes).step_by(CHUNK_BYTES).map(start).peekable();
        while let Some(copy) = copies.next() {
            // The next chunk travels while this one is unloaded.
            copies.peek();
            let (taken, offset, len) = copy?;
            // SAFETY: the tensor is new, and the chunk lies within it.
            unsafe {
                tensor.as_ptr().cast_mut().add(offset).copy_from_nonoverlapping(taken.when_free()?, len)
            };
        }
        Ok(tensor)
    }

    /// A new block with a copy of some of the card's memory.
    ///
    /// # Safety
    /// `from` holds so many bytes until the stream has done the copy.
    pub(crate) unsafe fn duplicate(&'static self, from: DevicePointer, bytes: usize) -> Result<DeviceBlock> {
        let (block, _current) = (self.allocate(bytes)?, self.enter()?);
        // SAFETY: the caller's promise.
        unsafe { driver::memcpy_dtod_async(block.address, from, bytes, self.stream.0) }
            .map_err(failed("copying"))?;
        self.note_work();
        Ok(block)
    }
}
