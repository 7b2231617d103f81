use std::sync::Arc;

use tensorkiln_error::Result;
use tensorkiln_hlo::{Context, Program};

use crate::{DeviceName, Executable, Memory};

/// Somewhere to run programs. The CPU is one, and so is the interpreter.
pub trait Device: Send + Sync {
    fn name(&self) -> &DeviceName;

    /// Absent if it works in the host's memory.
    fn memory(&self) -> Option<&dyn Memory> {
        None
    }

    /// Takes the program as it was lowered, and runs the passes that this device wants.
    fn compile(self: Arc<Self>, program: Program, context: &Context) -> Result<Box<dyn Executable>>;
}
