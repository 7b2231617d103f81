use std::sync::Arc;

use tensorkiln_error::Result;
use tensorkiln_hlo::{Context, Program};

use crate::{Device, DeviceName, Executable};

/// A device with no hardware, whose work the host does. A tensor that two hold never changes, so its copies share
/// their memory.
pub struct VirtualDevice {
    pub name: DeviceName,
    pub host: Arc<dyn Device>,
}

impl Device for VirtualDevice {
    fn name(&self) -> &DeviceName {
        &self.name
    }

    fn compile(self: Arc<Self>, program: Program, context: &Context) -> Result<Box<dyn Executable>> {
        self.host.clone().compile(program, context)
    }
}
