//! Comparing compiled code with the reference interpreter, and naming the first node at which they differ.

mod compare;
mod locate;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use compare::Comparison;
use locate::Suspect;
use parking_lot::Mutex;
use tensorkiln_device::{Device, DeviceName, Executable, ShapedBuffer};
use tensorkiln_error::Result;
use tensorkiln_hlo::{Computation, Context, Program};

use crate::Options;

/// Has each program that a model compiles for the host also run on the interpreter. Clones share their tally.
#[derive(Clone)]
pub struct Verifier {
    tolerance: Option<f64>,
    tally: Arc<Mutex<Tally>>,
}

/// What a [`Verifier`] has seen.
#[derive(Clone, Copy, Debug, Default)]
pub struct Tally {
    /// The runs that agreed.
    pub runs: usize,
    /// Those that were not compared, since they use channels.
    pub skipped: usize,
    /// Measured as the tolerance is.
    pub largest_error: f64,
}

impl Verifier {
    /// `tolerance` is how far a float may be off, as a part of its magnitude plus its array's mean magnitude. By
    /// default the least precise type that a program computes in decides it.
    pub fn new(tolerance: Option<f64>) -> Self {
        Self { tolerance, tally: Arc::default() }
    }

    /// A call of a model with these options fails, and names the node, where the two differ.
    pub fn attach(&self, mut options: Options) -> Options {
        let verifier = self.clone();
        options.hooks.wrap_host = Some(Arc::new(move |device| verifier.checking(device)));
        options
    }

    /// Since it was made.
    pub fn tally(&self) -> Tally {
        *self.tally.lock()
    }

    fn checking(&self, device: Arc<dyn Device>) -> Arc<dyn Device> {
        Arc::new(Checking { device, verifier: self.clone() })
    }
}

/// A device whose executables fail if the interpreter gives something else for the same arguments.
struct Checking {
    device: Arc<dyn Device>,
    verifier: Verifier,
}

struct Checked {
    checking: Arc<Checking>,
    computation: Computation,
    executable: Box<dyn Executable>,
}

impl Device for Checking {
    fn name(&self) -> &DeviceName {
        self.device.name()
    }

    fn compile(self: Arc<Self>, program: Program, context: &Context) -> Result<Box<dyn Executable>> {
        let computation = program.computation.clone();
        let executable = self.device.clone().compile(program, context)?;
        Ok(Box::new(Checked { checking: self, computation, executable }))
    }
}

impl Executable for Checked {
    fn run(&self, arguments: &mut ShapedBuffer, context: &Context) -> Result<ShapedBuffer> {
        let (computation, Checking { device, verifier }) = (&self.computation, &*self.checking);
        if computation.instructions().iter().any(|it| it.op.uses_channels()) {
            // Running it twice would send and receive twice.
            verifier.tally.lock().skipped += 1;
            return self.executable.run(arguments, context);
        }
        let before = arguments.to_host()?;
        let outcome = self.executable.run(arguments, context);
        let results = outcome.as_ref().map_err(Clone::clone).and_then(ShapedBuffer::to_host);

        let tolerance = verifier.tolerance.unwrap_or_else(|| compare::default_tolerance(computation));
        let suspect = Suspect { device, context: &context.aside(), tolerance };
        match suspect.judge(computation, &before, results)? {
            Comparison::Agrees { largest_error } => {
                let mut tally = verifier.tally.lock();
                (tally.runs, tally.largest_error) = (tally.runs + 1, tally.largest_error.max(largest_error));
                outcome
            }
            Comparison::Differs(difference) => Err(suspect.locate(computation, &before, difference)?.into()),
        }
    }
}
