//! The CPU back end. Internal to Tensorkiln.
//!
//! Each step of a [`tensorkiln_codegen::Schedule`] becomes a kernel: generated machine code for fused loops, precompiled
//! SIMD kernels for products. A call runs them in order over one arena.
//!
//! Kernels work through raw pointers. They are sound because the schedule keeps every access inside its buffer,
//! and because [`executable`] checks the arguments' shapes.
#![allow(unsafe_code)]

mod balance;
mod batched;
mod compiler;
mod control;
mod executable;
mod float_mode;
mod frame;
mod indexing;
mod limits;
mod loops;
mod memory;
mod opaque;
mod outputs;
mod pipeline;
mod pool;
mod products;
mod profile;
mod stored;
mod weak_cache;

use std::hash::BuildHasher;
use std::num::NonZero;
use std::sync::Arc;

use itertools::Itertools;
use rustc_hash::FxBuildHasher;
use tensorkiln_codegen::{Conv, Precomputed, Schedule, Target};
use tensorkiln_device::{Backend, Executable, Interpreter, Program, has_strings};
use tensorkiln_error::{Result, invalid};
use tensorkiln_hlo::{Computation, Convolution, Isolated};
pub use tensorkiln_kernels::Isa;
use tensorkiln_tensor::Shape;

use executable::{Arenas, CpuExecutable};
pub use limits::Limits;
use outputs::Outputs;
use pool::Pool;
use products::Algorithm;
pub use profile::PROFILE_TARGET;
use weak_cache::WeakCache;

#[derive(Clone)]
pub struct CpuBackend {
    pool: Arc<Pool>,
    arenas: Arc<Arenas>,
    outputs: Arc<Outputs>,
    isa: Isa,
}

impl CpuBackend {
    /// Names the instruction set to use in place of the default.
    const ISA_VARIABLE: &str = "TENSORKILN_ISA";

    /// By default there is a thread for each core that the process may use.
    pub fn new(threads: Option<usize>) -> Self {
        let threads = threads.unwrap_or_else(|| std::thread::available_parallelism().map_or(1, NonZero::get));
        Self {
            pool: Pool::shared(threads),
            arenas: Arc::default(),
            outputs: Arc::default(),
            isa: Isa::detect(),
        }
    }

    #[must_use]
    pub fn with_isa(self, isa: Isa) -> Self {
        Self { isa, ..self }
    }

    /// As [`Self::new`], on the instruction set that the user chose, if any.
    pub fn from_environment(threads: Option<usize>) -> Result<Self> {
        let Some(name) = std::env::var_os(Self::ISA_VARIABLE).filter(|name| !name.is_empty()) else {
            return Ok(Self::new(threads));
        };
        let available = Isa::available();
        match available.iter().find(|isa| name.eq_ignore_ascii_case(isa.name())) {
            Some(&isa) => Ok(Self::new(threads).with_isa(isa)),
            None => Err(invalid!(
                "{} is {name:?}, but this processor's instruction sets are: {}",
                Self::ISA_VARIABLE,
                available.iter().format(", ")
            )),
        }
    }

    /// The back end as it runs on a CPU for which no code is generated, with the narrowest vectors.
    pub fn portable(threads: Option<usize>) -> Self {
        Self::new(threads).with_isa(Isa::baseline())
    }

    pub fn isa(&self) -> Isa {
        self.isa
    }

    /// Whether fused loops become machine code, rather than run on the tile evaluator.
    pub fn generates_code(&self) -> bool {
        self.isa.has_avx2()
    }

    /// As [`Backend::compile`], and also gives the schedule, unless the program is left to the interpreter.
    pub fn compile_with_schedule(&self, program: Program) -> Result<(Box<dyn Executable>, Option<Schedule>)> {
        let Program { computation, updated } = program;
        let computation = tensorkiln_hlo::optimize(computation)?;
        if has_strings(&computation) {
            return Ok((Interpreter.compile(Program { computation, updated })?, None));
        }
        let mut schedule = tensorkiln_codegen::schedule(&computation, &updated, self)?;
        Ok((Box::new(CpuExecutable::new(self, &mut schedule, updated)?), Some(schedule)))
    }
}

impl Backend for CpuBackend {
    fn compile(&self, program: Program) -> Result<Box<dyn Executable>> {
        Ok(self.compile_with_schedule(program)?.0)
    }
}

impl Target for CpuBackend {
    fn lanes(&self) -> usize {
        self.isa.lanes()
    }

    fn needs_long_rows(&self) -> bool {
        true
    }

    fn band_bytes(&self) -> usize {
        64 << 10
    }

    fn window_bytes(&self) -> usize {
        192 << 10
    }

    fn threads(&self) -> usize {
        self.pool.threads()
    }

    fn precompute(&self, recipe: Computation) -> Result<Arc<Precomputed>> {
        // By hash, since a key that held the recipe would keep a dropped model's weights alive.
        static KNOWN: WeakCache<u64, Precomputed> = WeakCache::new();
        let compute = || {
            let mut schedule =
                tensorkiln_codegen::schedule(&stored::with_brief_constants(&recipe)?, &[], self)?;
            let executable = CpuExecutable::new(self, &mut schedule, Vec::new())?;
            Ok(Precomputed { value: executable.run(&mut [], &Isolated)?.remove(0), recipe: recipe.clone() })
        };
        let known = KNOWN.get_or_make(FxBuildHasher.hash_one(&recipe), |_| compute())?;
        if known.recipe == recipe { Ok(known) } else { compute().map(Arc::new) }
    }

    fn convolves_by_rows(&self, conv: &Conv) -> bool {
        match Algorithm::of(self.isa, conv) {
            Algorithm::Direct => true,
            // It takes an image with one spatial axis as a single row.
            Algorithm::Depthwise => conv.spec.windows.len() == 2,
            Algorithm::Winograd => false,
        }
    }

    fn pads_conv(&self, conv: &Convolution, input: &Shape, filter: &Shape, is_filter_fixed: bool) -> bool {
        Algorithm::choose(self.isa, conv, input.dims(), filter.dims(), is_filter_fixed) != Algorithm::Direct
    }
}
