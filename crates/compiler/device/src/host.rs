use std::sync::Arc;

use tensorkiln_error::Result;
use tensorkiln_tensor::{Shape, Tensor};

use crate::{Backend, Buffer, Compiled, Device, DeviceName, Download, Program};

/// The CPU or, under any other name, a virtual device: one with no hardware, whose work the CPU does.
///
/// Its tensors live on the host. A tensor that two hold never changes, so a copy shares the memory.
pub struct HostDevice {
    name: DeviceName,
    backend: Arc<dyn Backend>,
}

impl HostDevice {
    pub fn new(name: DeviceName, backend: Arc<dyn Backend>) -> Self {
        Self { name, backend }
    }
}

impl Device for HostDevice {
    fn name(&self) -> &DeviceName {
        &self.name
    }

    fn shares_host_memory(&self) -> bool {
        true
    }

    fn allocate(&self, shape: &Shape) -> Result<Buffer> {
        Tensor::zeros(shape.clone()).map(Buffer::new)
    }

    fn copy_to_device(&self, source: &Tensor) -> Result<Buffer> {
        Ok(Buffer::new(source.clone()))
    }

    fn copy_to_host(&self, source: &Buffer, shape: &Shape) -> Result<Download> {
        let tensor = source.memory::<Tensor>()?.reinterpreted(shape.clone());
        Ok(Box::new(|| tensor))
    }

    fn copy_within(&self, source: &Buffer, _: &Shape) -> Result<Buffer> {
        Ok(source.clone())
    }

    fn sync(&self) -> Result<()> {
        Ok(())
    }

    fn compile(self: Arc<Self>, program: Program) -> Result<Compiled> {
        self.backend.compile(program).map(Compiled::OnHost)
    }
}
