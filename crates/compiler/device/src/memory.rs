//! Memory that a device has of its own.

use std::any::Any;
use std::sync::Arc;

use tensorkiln_error::{Result, internal};
use tensorkiln_tensor::{Shape, Tensor};

/// Its methods are never asked about an empty array.
///
/// A copy may return before it has finished. It then reports its end, or its failure, through the [`Event`] of the
/// buffer that it fills, or through its [`Download`]. The device keeps the source alive until then, and orders
/// its own work after the events of the buffers that the work reads.
pub trait Memory {
    /// Room for an array. What it holds at first is not defined.
    fn allocate(&self, shape: &Shape) -> Result<Buffer>;

    fn copy_to_device(&self, source: &Tensor) -> Result<Buffer>;

    fn copy_to_host(&self, source: &Buffer, shape: &Shape) -> Result<Download>;

    fn copy_within(&self, source: &Buffer, shape: &Shape) -> Result<Buffer>;

    /// Waits for all the work that was started.
    fn sync(&self) -> Result<()>;
}

/// The end of some work that a device does in the background.
pub trait Event: Send + Sync {
    /// Gives the work's error, if any, as often as it is asked.
    fn wait(&self) -> Result<()>;
}

/// A copy to the host that has been started. Calling it waits for the tensor.
pub type Download = Box<dyn FnOnce() -> Result<Tensor> + Send>;

/// A block of a device's memory. Clones share it, and the last one to be dropped frees it.
#[derive(Clone)]
pub struct Buffer {
    /// Of a type that its device chooses.
    memory: Arc<dyn Any + Send + Sync>,
    /// Absent if the contents are there already.
    written: Option<Arc<dyn Event>>,
}

impl Buffer {
    pub fn new(memory: impl Any + Send + Sync) -> Self {
        Self { memory: Arc::new(memory), written: None }
    }

    /// The same block, whose contents are there after `event`.
    #[must_use]
    pub fn written_by(self, event: Arc<dyn Event>) -> Self {
        Self { written: Some(event), ..self }
    }

    pub fn memory<T: Any>(&self) -> Result<&T> {
        self.memory.downcast_ref().ok_or_else(|| internal!("the buffer belongs to another device"))
    }

    /// Whether no clone shares the block.
    pub fn is_unique(&self) -> bool {
        Arc::strong_count(&self.memory) == 1
    }

    /// Waits for the contents.
    pub fn wait(&self) -> Result<()> {
        self.written.as_ref().map_or(Ok(()), |event| event.wait())
    }
}
