//! The reference interpreter as a device.

use std::sync::Arc;

use tensorkiln_error::Result;
use tensorkiln_hlo::{Computation, Context, Program, interpret};
use tensorkiln_tensor::DType;

use crate::{Device, DeviceName, Executable, ShapedBuffer};

/// Runs programs as they were lowered.
pub struct Interpreter(DeviceName);

impl Default for Interpreter {
    fn default() -> Self {
        Self(DeviceName::cpu())
    }
}

impl Device for Interpreter {
    fn name(&self) -> &DeviceName {
        &self.0
    }

    fn compile(self: Arc<Self>, program: Program, _: &Context) -> Result<Box<dyn Executable>> {
        Ok(Box::new(Interpreted(program)))
    }
}

pub struct Interpreted(pub Program);

impl Executable for Interpreted {
    fn run(&self, arguments: &mut ShapedBuffer, context: &Context) -> Result<ShapedBuffer> {
        let results = interpret(&self.0.computation, &arguments.to_host()?, context)?;
        self.0.aliases.iter().try_for_each(|alias| arguments.release(alias.argument).map(drop))?;
        Ok(results.into_iter().collect())
    }
}

/// Strings are reference-counted, so they cannot live in an arena or on a card: only the interpreter runs them.
pub fn has_strings(computation: &Computation) -> bool {
    computation.values().any(|value| computation.dtype(value) == DType::String)
        || computation.instructions().iter().flat_map(|it| it.op.regions()).any(|region| has_strings(region))
}
