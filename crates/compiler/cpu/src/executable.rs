//! A compiled program, and what it takes to start a call.

use std::iter::zip;
use std::sync::Arc;

use parking_lot::Mutex;
use smallvec::SmallVec;
use tensorkiln_codegen::{Precomputed, Schedule};
use tensorkiln_device::Executable;
use tensorkiln_error::{Result, internal};
use tensorkiln_hlo::Environment;
use tensorkiln_tensor::guard::GuardedLayout;
use tensorkiln_tensor::limits::{self, Charge};
use tensorkiln_tensor::{Shape, Tensor};

use crate::CpuBackend;
use crate::compiler::Compiler;
use crate::float_mode::FlushToZero;
use crate::frame::{Address, Frame, Kernel};
use crate::memory::Block;
use crate::outputs::Outputs;
use crate::pool::Pool;

/// Keeps one thread's scratch memory out of the pages that another's prefetcher walks.
const SCRATCH_ALIGNMENT: usize = 4096;

pub(crate) struct CpuExecutable {
    kernels: Vec<Box<dyn Kernel>>,
    parameters: Vec<Shape>,
    outputs: Vec<Shape>,
    updated: Vec<usize>,
    /// The kernels hold their addresses.
    _constants: Vec<Tensor>,
    /// Held so that the model's other executables find them.
    _precomputed: Vec<Arc<Precomputed>>,
    pool: Arc<Pool>,
    arena_bytes: usize,
    scratch_stride: usize,
    arenas: Arc<Arenas>,
    output_memory: Arc<Outputs>,
}

/// Arenas that no call is using. The executables of one back end share them, so that memory grows with the number
/// of concurrent calls and not with the number of shapes.
#[derive(Default)]
pub(crate) struct Arenas {
    idle: Mutex<Vec<(usize, Block)>>,
    /// Only in tests, where each executable has arenas of its own.
    guarded: Option<GuardedLayout>,
}

impl Arenas {
    fn with<T>(&self, bytes: usize, work: impl FnOnce(&Block) -> T) -> Result<T> {
        // An arena counts against the call that is using it, whichever call made it.
        let _charge = Charge::new(bytes)?;
        let idle = self.idle.lock().pop().filter(|(size, _)| *size >= bytes);
        let arena = match (idle, &self.guarded) {
            (Some(arena), _) => arena,
            (None, Some(layout)) => (bytes, Block::Guarded(layout.allocate()?)),
            (None, None) => (bytes, limits::uncounted(|| Block::new(bytes))?),
        };
        let outcome = work(&arena.1);
        self.idle.lock().push(arena);
        Ok(outcome)
    }
}

impl CpuExecutable {
    pub fn new(backend: &CpuBackend, schedule: &mut Schedule, updated: Vec<usize>) -> Result<Self> {
        let mut guarded = GuardedLayout::if_wanted();
        if let Some(layout) = &mut guarded {
            schedule.spread_temporaries(|bytes| layout.place(bytes));
        }
        let mut compiler = Compiler::new(backend, schedule, !updated.is_empty());
        let kernels = compiler.steps(&schedule.steps)?;
        drop(compiler.staging);
        crate::stored::load_all(&compiler.constants, &backend.pool)?;
        let scratch_bytes = compiler.scratch_bytes;
        let executable = Self {
            kernels,
            parameters: schedule.parameters.clone(),
            outputs: schedule.outputs.clone(),
            updated,
            pool: backend.pool.clone(),
            arena_bytes: schedule.arena_bytes,
            scratch_stride: scratch_bytes.next_multiple_of(SCRATCH_ALIGNMENT),
            _constants: compiler.constants,
            _precomputed: schedule.precomputed.clone(),
            arenas: backend.arenas.clone(),
            output_memory: backend.outputs.clone(),
        };
        Ok(guarded.into_iter().fold(executable, |it, layout| it.with_guards(layout, scratch_bytes)))
    }

    /// `layout` has the temporaries, and gets each thread's scratch memory.
    fn with_guards(self, mut layout: GuardedLayout, scratch_bytes: usize) -> Self {
        let mut place = || layout.place(scratch_bytes.next_multiple_of(align_of::<f64>()));
        let starts: Vec<_> = (0..self.pool.threads().max(2)).map(|_| place()).collect();
        let arenas = Arc::new(Arenas { guarded: Some(layout), ..Arenas::default() });
        Self { arena_bytes: starts[0], scratch_stride: starts[1] - starts[0], arenas, ..self }
    }
}

impl Executable for CpuExecutable {
    fn run(&self, arguments: &mut [Tensor], environment: &dyn Environment) -> Result<Vec<Tensor>> {
        let fits = zip(&*arguments, &self.parameters).all(|(argument, shape)| argument.shape() == shape);
        if !fits || arguments.len() != self.parameters.len() {
            return Err(internal!("an executable for {:?} was called with {arguments:?}", self.parameters));
        }
        self.updated.iter().try_for_each(|&index| arguments[index].make_unique())?;
        arguments.iter().try_for_each(Tensor::load)?;
        let mut outputs = Vec::with_capacity(self.outputs.len());
        for shape in &self.outputs {
            // SAFETY: there are no strings here, and an output is only returned once the steps have written it.
            outputs.push(unsafe { self.output_memory.allocate(shape.clone()) }?);
        }
        let bytes = self.arena_bytes.saturating_add(self.scratch_stride.saturating_mul(self.pool.threads()));
        self.arenas.with(bytes, |arena| {
            let arena = arena.as_ptr().expose_provenance();
            let mut bases = SmallVec::<[usize; 32]>::from_elem(0, Address::FIRST_ARGUMENT);
            bases[Address::ARENA] = arena;
            bases.extend(arguments.iter().chain(&outputs).map(|tensor| tensor.as_ptr().expose_provenance()));
            let scratch = arena + self.arena_bytes;
            let frame =
                Frame { bases: &bases, pool: &self.pool, scratch, scratch_stride: self.scratch_stride };
            let _mode = FlushToZero::enable();
            let _caller = self.pool.enter();
            self.kernels.iter().try_for_each(|kernel| {
                // An update may take several kernels, and must not be left half done.
                if self.updated.is_empty() {
                    environment.poll()?;
                }
                // SAFETY: the arguments have the scheduled shapes, those that are written are unique, and the outputs
                // and the arena belong to this call.
                unsafe { kernel.run(&frame, environment) }
            })
        })??;
        Ok(outputs)
    }
}
