use std::any::Any;

use tensorkiln_error::Result;
use tensorkiln_hlo::{Computation, Environment};
use tensorkiln_tensor::{DType, Tensor};

/// A computation, and which of its parameters it updates.
#[derive(Clone, Debug)]
pub struct Program {
    pub computation: Computation,
    /// Distinct parameter numbers. The computation's last results are their new values, in this order and with
    /// the same shapes; the results before those are the outputs.
    pub updated: Vec<usize>,
}

/// Strings are reference-counted, so they cannot live in an arena or on a card: only the interpreter runs them.
pub fn has_strings(computation: &Computation) -> bool {
    computation.values().any(|value| computation.dtype(value) == DType::String)
        || computation.instructions().iter().flat_map(|it| it.op.regions()).any(|region| has_strings(region))
}

/// Turns programs into executables.
pub trait Backend: Send + Sync {
    /// Takes the program as it was lowered; the back end runs the passes that it wants.
    fn compile(&self, program: Program) -> Result<Box<dyn Executable>>;
}

/// A compiled program. Any number of threads may run it at once.
pub trait Executable: Any + Send + Sync {
    /// Runs the program on one argument for each parameter, and returns its outputs.
    ///
    /// An updated argument is donated: it is written in place if nothing else holds its memory, and replaced by
    /// a new tensor otherwise. After a failure it holds either its old value or its new one.
    fn run(&self, arguments: &mut [Tensor], environment: &dyn Environment) -> Result<Vec<Tensor>>;
}
