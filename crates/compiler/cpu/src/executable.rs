//! A compiled program, and what it takes to start a call.
#![allow(unsafe_code)]

use std::sync::Arc;

use smallvec::SmallVec;
use tensorkiln_codegen::{Precomputed, Schedule};
use tensorkiln_device::{Executable, Interface, ShapedBuffer};
use tensorkiln_error::{Result, internal};
use tensorkiln_hlo::report::Listing;
use tensorkiln_hlo::{Context, Program};
use tensorkiln_tensor::Tensor;

use crate::arenas::{ArenaLayout, Arenas};
use crate::compiler::Compiler;
use crate::control::Sequence;
use crate::float_mode::FlushToZero;
use crate::outputs::Outputs;
use crate::pool::Pool;
use crate::setup::{Evaluate, Setup};
use crate::workspace::{Address, Workspace};
use crate::{Isa, stored};

/// What the executables of one device share.
pub(crate) struct Machine {
    pub isa: Isa,
    pub pool: Arc<Pool>,
    pub arenas: Arenas,
    pub outputs: Arc<Outputs>,
}

pub(crate) struct CpuExecutable {
    machine: Arc<Machine>,
    interface: Interface,
    kernels: Sequence,
    layout: ArenaLayout,
    listing: Option<Arc<Listing>>,
    /// The kernels hold their addresses.
    _constants: Vec<Tensor>,
    /// Held so that the model's other executables find them.
    _precomputed: Vec<Arc<Precomputed>>,
}

impl CpuExecutable {
    pub fn new(
        machine: &Arc<Machine>,
        program: &Program,
        schedule: Schedule,
        evaluate: Evaluate,
        context: &Context,
    ) -> Result<Self> {
        #[cfg(feature = "guard-pages")]
        let (schedule, guarded) = with_guards_if_wanted(schedule);
        let setup = Setup::new(machine.isa, &machine.pool, context.budget, &schedule, evaluate);
        let is_timed = context.observer.is_some_and(|observer| observer.times_steps());
        let mut compiler = Compiler { setup, rows: is_timed.then(Vec::new) };
        let kernels = compiler.sequence(&schedule.steps, 0)?;
        let Compiler { setup: Setup { constants, staging, scratch_bytes, .. }, rows } = compiler;
        drop(staging);
        stored::load_all(&constants, &machine.pool)?;

        let (Schedule { temporaries, arena_bytes, precomputed, .. }, threads) =
            (schedule, machine.pool.threads());
        let layout = ArenaLayout::new(arena_bytes, scratch_bytes, threads);
        #[cfg(feature = "guard-pages")]
        let layout = guarded.map_or(layout, |it| ArenaLayout::guarded(it, scratch_bytes, threads));
        Ok(Self {
            machine: machine.clone(),
            interface: Interface::of(program),
            kernels,
            layout,
            listing: rows.map(|rows| Arc::new(Listing { rows, temporaries, arena_bytes })),
            _constants: constants,
            _precomputed: precomputed,
        })
    }
}

#[cfg(feature = "guard-pages")]
fn with_guards_if_wanted(
    mut schedule: Schedule,
) -> (Schedule, Option<tensorkiln_tensor::guard::GuardedLayout>) {
    let mut guarded = tensorkiln_tensor::guard::GuardedLayout::if_wanted();
    if let Some(layout) = &mut guarded {
        schedule.spread_temporaries(|bytes| layout.place(bytes));
    }
    (schedule, guarded)
}

impl Executable for CpuExecutable {
    fn run(&self, arguments: &mut ShapedBuffer, context: &Context) -> Result<ShapedBuffer> {
        let Machine { pool, arenas, .. } = &*self.machine;
        self.interface.accept(arguments, context.budget)?;
        let mut bases = SmallVec::<[usize; 32]>::from_elem(0, Address::FIRST_ARGUMENT);
        for argument in arguments.arrays() {
            let tensor =
                argument.in_host_memory().ok_or_else(|| internal!("{argument:?} is not on the host"))?;
            tensor.load()?;
            bases.push(tensor.as_ptr().expose_provenance());
        }
        let mut outputs = ShapedBuffer::default();
        for shape in &self.interface.outputs {
            let charge = context.budget.charge(shape.byte_size())?;
            // SAFETY: there are no strings here, and an output is only returned once the steps have written it.
            let output = unsafe { self.machine.outputs.allocate(shape.clone()) }?.with_charge(charge);
            bases.push(output.as_ptr().expose_provenance());
            outputs.push(output.into());
        }
        arenas.with(&self.layout, context.budget, |arena| {
            bases[Address::ARENA] = arena;
            let (scratch, scratch_stride) = (arena + self.layout.scratch, self.layout.scratch_stride);
            let workspace = Workspace {
                bases: &bases,
                pool,
                scratch,
                scratch_stride,
                context,
                may_stop: false,
                is_caller: true,
            };
            let (_mode, _caller) = (FlushToZero::enable(), pool.enter());
            tensorkiln_jit::see_new_code();
            // SAFETY: the arguments have the scheduled shapes, those that are written are unique, and the outputs
            // and the arena belong to this call.
            unsafe { self.kernels.run(&workspace) }
        })?;
        self.interface.deliver(arguments, outputs)
    }

    fn listing(&self) -> Option<&Arc<Listing>> {
        self.listing.as_ref()
    }
}
