use std::sync::Arc;

use tensorkiln_error::{Result, internal};
use tensorkiln_hlo::report::Listing;
use tensorkiln_hlo::{Context, Program};
use tensorkiln_limits::Budget;
use tensorkiln_tensor::Shape;

use crate::{Device, DeviceTensor, ShapedBuffer};

/// A compiled program. Any number of threads may run it at once.
pub trait Executable: Send + Sync {
    /// Takes an array for each parameter, and gives one for each result. A check that fails must fail the call itself,
    /// though the results may still be on their way when it returns.
    ///
    /// An argument that a result [reuses](Program::aliases) is released from `arguments` and becomes that result. A
    /// caller donates its memory by keeping no other hold on it; otherwise it is copied first. After a failure it
    /// is still in `arguments`, with its old value or one that the program assigned.
    fn run(&self, arguments: &mut ShapedBuffer, context: &Context) -> Result<ShapedBuffer>;

    /// The device in whose own memory its arrays are. Absent if they are in the host's.
    fn home(&self) -> Option<&Arc<dyn Device>> {
        None
    }

    /// Its steps, if it was compiled for an observer that [times them](tensorkiln_hlo::report::Observer::times_steps).
    fn listing(&self) -> Option<&Arc<Listing>> {
        None
    }
}

/// The two ends of a run, which are the same on every device.
pub struct Interface {
    pub parameters: Vec<Shape>,
    /// The results that need memory of their own.
    pub outputs: Vec<Shape>,
    /// For each result, the argument that it reuses.
    reused: Vec<Option<usize>>,
}

impl Interface {
    pub fn of(program: &Program) -> Self {
        let parameters = program.computation.shapes(program.computation.parameters());
        Self { parameters, outputs: program.outputs(), reused: program.reused_arguments() }
    }

    /// Checks the arguments' shapes, and makes those that results reuse safe to write.
    #[inline]
    pub fn accept(&self, arguments: &mut ShapedBuffer, budget: &Budget) -> Result<()> {
        if !arguments.arrays().map(DeviceTensor::shape).eq(&self.parameters) {
            return Err(internal!("an executable for {:?} was called with {arguments}", self.parameters));
        }
        self.reused
            .iter()
            .flatten()
            .try_for_each(|&argument| arguments.get_mut(argument)?.make_unique(budget))
    }

    /// The results of a run that has filled one array for each of [`Self::outputs`].
    #[inline]
    pub fn deliver(&self, arguments: &mut ShapedBuffer, mut outputs: ShapedBuffer) -> Result<ShapedBuffer> {
        if self.outputs.len() == self.reused.len() {
            return Ok(outputs);
        }
        let mut fresh = 0..;
        let result = |reused: &Option<usize>| match *reused {
            Some(argument) => arguments.release(argument),
            None => outputs.release(fresh.next().expect("it has no end")),
        };
        self.reused.iter().map(result).collect()
    }
}
