//! The card's memory, from a pool: the driver is slow to allocate, and waits for the card when it frees.

use std::collections::BTreeSet;
use std::ffi::c_void;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use cudarc::driver::{result as driver, sys};
use tensorkiln_error::{Error, ErrorKind, Result, internal};
use tensorkiln_tensor::Shape;

use super::Gpu;
use crate::address::BLOCK_ALIGNMENT;
use crate::ffi::{DevicePointer, failed, output};

/// Idle blocks are given back before the pool grows, once they are one part in so many of the card.
const IDLE_SHARE: usize = 8;

#[derive(Default)]
pub(super) struct Pool {
    /// By size and address. Taking the lowest makes a call's addresses recur, which lets it replay its graphs.
    idle: BTreeSet<(usize, DevicePointer)>,
    /// Blocks that another library has let go of, though its streams may still be working on them.
    returned: BTreeSet<(usize, DevicePointer)>,
    /// Of both kinds.
    idle_bytes: usize,
    /// Counts the times that blocks were given back to the driver.
    generation: u64,
}

/// It goes back to the pool when it is dropped, which may be while the stream still has work on it.
pub(crate) struct DeviceBlock {
    gpu: &'static Gpu,
    pub address: DevicePointer,
    bytes: usize,
    is_lent: AtomicBool,
}

impl DeviceBlock {
    /// From now on another library may use it, on streams that do not take turns with ours.
    pub fn lend(&self) {
        self.is_lent.store(true, Relaxed);
    }

    /// Its address, if it is large enough for an array of this shape.
    pub fn holding(&self, shape: &Shape) -> Result<DevicePointer> {
        let fits = shape.byte_size() <= self.bytes;
        fits.then_some(self.address)
            .ok_or_else(|| internal!("a block of {} bytes does not hold {shape}", self.bytes))
    }
}

impl Drop for DeviceBlock {
    fn drop(&mut self) {
        let mut pool = self.gpu.pool.lock();
        let blocks = if *self.is_lent.get_mut() { &mut pool.returned } else { &mut pool.idle };
        blocks.insert((self.bytes, self.address));
        pool.idle_bytes += self.bytes;
    }
}

/// Sizes are rounded up by at most an eighth, so that similar requests share blocks.
fn size_class(bytes: usize) -> usize {
    bytes.max(1).next_multiple_of((bytes.next_power_of_two() / 16).max(BLOCK_ALIGNMENT))
}

impl Gpu {
    /// The caller must not have the queue.
    pub(crate) fn allocate(&'static self, wanted: usize) -> Result<DeviceBlock> {
        let exhausted = || {
            let message = format!("the GPU ({}) has no room for {wanted} more bytes", self.card);
            Error::new(ErrorKind::ResourceExhausted, message)
        };
        if wanted > self.card.memory_bytes {
            return Err(exhausted());
        }
        let (bytes, mut pool) = (size_class(wanted), self.pool.lock());
        let block = |address| DeviceBlock { gpu: self, address, bytes, is_lent: false.into() };
        let fitting = (bytes, 0)..(bytes + 1, 0);
        if pool.idle.range(fitting.clone()).next().is_none()
            && pool.returned.range(fitting.clone()).next().is_some()
        {
            drop(pool);
            self.take_back()?;
            pool = self.pool.lock();
        }
        if let Some(&(_, address)) = pool.idle.range(fitting).next() {
            pool.idle.remove(&(bytes, address));
            pool.idle_bytes -= bytes;
            return Ok(block(address));
        }
        let is_hoarding = pool.idle_bytes > self.card.memory_bytes / IDLE_SHARE;
        drop(pool);
        if is_hoarding {
            self.release_idle()?;
        }
        let from_driver = || {
            let _queue = self.queue()?;
            // SAFETY: no step reads a block before another has written it.
            unsafe { driver::malloc_sync(bytes) }.map(block).map_err(failed("allocating"))
        };
        let is_exhaustion = |error: &Error| error.kind() == ErrorKind::ResourceExhausted;
        match from_driver() {
            Err(error) if is_exhaustion(&error) => self.release_idle().and_then(|()| from_driver()),
            outcome => outcome,
        }
        .map_err(|error| if is_exhaustion(&error) { exhausted() } else { error })
    }

    /// Makes the returned blocks idle, once the work of every stream is done.
    fn take_back(&'static self) -> Result<()> {
        let mut returned = std::mem::take(&mut self.pool.lock().returned);
        if !returned.is_empty() {
            // Our own work may be long, and is waited for without holding up other threads.
            self.wait()?;
            let _queue = self.queue()?;
            driver::ctx::synchronize().map_err(failed("waiting for other libraries"))?;
            self.pool.lock().idle.append(&mut returned);
        }
        Ok(())
    }

    fn release_idle(&'static self) -> Result<()> {
        self.take_back()?;
        let idle = {
            let mut pool = self.pool.lock();
            let idle = std::mem::take(&mut pool.idle);
            pool.idle_bytes -= idle.iter().map(|(bytes, _)| bytes).sum::<usize>();
            pool.generation += 1;
            idle
        };
        self.wait()?;
        let _queue = self.queue()?;
        // SAFETY: nothing holds the blocks, and the work on them is done.
        let freed = idle.into_iter().try_for_each(|(_, address)| unsafe { driver::free_sync(address) });
        freed.map_err(failed("freeing"))
    }

    /// While this stays the same, so does the block behind each address.
    pub(crate) fn memory_generation(&self) -> u64 {
        self.pool.lock().generation
    }

    /// Page-locked memory that the card can reach too. It is never freed.
    pub(super) fn allocate_pinned(&'static self, bytes: usize) -> Result<Pinned> {
        let (_queue, failed) = (self.queue()?, failed("allocating page-locked memory"));
        // SAFETY: these only give addresses.
        unsafe {
            let on_host = driver::malloc_host(bytes, sys::CU_MEMHOSTALLOC_DEVICEMAP).map_err(&failed)?;
            let on_device = output(|it| sys::cuMemHostGetDevicePointer_v2(it, on_host, 0).result());
            Ok(Pinned { on_host: on_host.expose_provenance(), on_device: on_device.map_err(&failed)? })
        }
    }
}

pub(super) struct Pinned {
    on_host: usize,
    pub on_device: DevicePointer,
}

impl Pinned {
    pub fn as_ptr(&self) -> *mut c_void {
        std::ptr::with_exposed_provenance_mut(self.on_host)
    }
}
