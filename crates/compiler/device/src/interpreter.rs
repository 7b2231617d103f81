use std::iter::zip;

use tensorkiln_error::Result;
use tensorkiln_hlo::Environment;
use tensorkiln_tensor::Tensor;

use crate::{Backend, Executable, Program};

/// Runs programs as they were lowered, on the reference interpreter.
#[derive(Clone, Copy, Debug, Default)]
pub struct Interpreter;

impl Backend for Interpreter {
    fn compile(&self, program: Program) -> Result<Box<dyn Executable>> {
        Ok(Box::new(program))
    }
}

/// A program that is run as it stands is interpreted.
impl Executable for Program {
    fn run(&self, arguments: &mut [Tensor], environment: &dyn Environment) -> Result<Vec<Tensor>> {
        let Program { computation, updated } = self;
        let mut outputs = tensorkiln_hlo::interpret(computation, arguments, environment)?;
        let new_values = outputs.split_off(outputs.len() - updated.len());
        for (&parameter, value) in zip(updated, new_values) {
            arguments[parameter] = value;
        }
        Ok(outputs)
    }
}
