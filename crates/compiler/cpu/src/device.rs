//! The host's processor as a device, and as a target for scheduling.

use std::hash::BuildHasher;
use std::num::NonZero;
use std::sync::Arc;

use itertools::Itertools;
use rustc_hash::FxBuildHasher;
use tensorkiln_codegen::{ConvShape, ConvTraits, Precomputed, Rule, Target, Tuning, schedule};
use tensorkiln_device::{Device, DeviceName, Executable, Interpreted, ShapedBuffer, has_strings};
use tensorkiln_error::{Result, invalid};
use tensorkiln_hlo::{Computation, Context, Program, optimize};
use tensorkiln_jit::Generator;
use tensorkiln_tensor::{DType, Tensor};

use crate::executable::{CpuExecutable, Machine};
use crate::pool::Pool;
use crate::products::Algorithm;
use crate::weak_cache::WeakCache;
use crate::{Isa, Peaks, stored};

pub struct CpuDevice {
    name: DeviceName,
    machine: Arc<Machine>,
}

impl CpuDevice {
    /// Names the instruction set to use in place of the default.
    const ISA_VARIABLE: &str = "TENSORKILN_ISA";

    /// By default there is a thread for each core that the process may use.
    pub fn new(threads: Option<usize>, isa: Isa) -> Arc<Self> {
        let threads = threads.unwrap_or_else(|| std::thread::available_parallelism().map_or(1, NonZero::get));
        let machine =
            Machine { isa, pool: Pool::shared(threads), arenas: <_>::default(), outputs: <_>::default() };
        Arc::new(Self { name: DeviceName::cpu(), machine: Arc::new(machine) })
    }

    /// As [`Self::new`], on the instruction set that the user chose, or else the default.
    pub fn from_environment(threads: Option<usize>) -> Result<Arc<Self>> {
        let Some(name) = std::env::var_os(Self::ISA_VARIABLE).filter(|name| !name.is_empty()) else {
            return Ok(Self::new(threads, Isa::detect()));
        };
        let available = Isa::available();
        match available.iter().find(|isa| name.eq_ignore_ascii_case(isa.name())) {
            Some(&isa) => Ok(Self::new(threads, isa)),
            None => Err(invalid!(
                "{} is {name:?}, but this processor's instruction sets are: {}",
                Self::ISA_VARIABLE,
                available.iter().format(", ")
            )),
        }
    }

    pub fn isa(&self) -> Isa {
        self.machine.isa
    }

    /// Whether fused loops become machine code, rather than run on the tile evaluator.
    pub fn generates_code(&self) -> bool {
        Generator::of(self.isa()).is_some()
    }

    /// Takes a few tenths of a second.
    pub fn measure_peaks(&self) -> Peaks {
        Peaks::measure(self.isa(), &self.machine.pool)
    }

    fn executable(&self, program: &Program, context: &Context) -> Result<CpuExecutable> {
        let evaluate = |recipe: &Computation| self.evaluate(recipe, &context.aside());
        CpuExecutable::new(&self.machine, program, schedule(program, self, context)?, &evaluate, context)
    }

    /// Runs a computation without parameters. The weights that it reads do not stay in memory.
    fn evaluate(&self, recipe: &Computation, context: &Context) -> Result<Tensor> {
        let recipe = stored::with_brief_constants(recipe)?;
        if let Some(constant) = recipe.as_constant(recipe.results()[0]) {
            return Ok(constant.clone());
        }
        self.executable(&recipe.into(), context)?
            .run(&mut ShapedBuffer::default(), context)?
            .get(0)?
            .download()
    }
}

impl Device for CpuDevice {
    fn name(&self) -> &DeviceName {
        &self.name
    }

    fn compile(self: Arc<Self>, program: Program, context: &Context) -> Result<Box<dyn Executable>> {
        let program = Program { computation: optimize(program.computation, context)?, ..program };
        Ok(match has_strings(&program.computation) {
            true => Box::new(Interpreted(program)),
            false => Box::new(self.executable(&program, context)?),
        })
    }
}

impl Target for CpuDevice {
    fn rules(&self) -> &[Rule] {
        Rule::ALL
    }

    fn tuning(&self) -> Tuning {
        let lanes = self.isa().lanes();
        Tuning {
            threads: self.machine.pool.threads(),
            lanes,
            short_row: 2 * lanes,
            band_bytes: 64 << 10,
            max_slab_iterations: usize::MAX,
            window_bytes: 192 << 10,
            unshared_bytes: 0,
            product_types: &[DType::F32, DType::F64, DType::I32, DType::U32, DType::I64, DType::U64],
            reads_narrow_operands: true,
            multiplies_bytes: self.isa().multiplies_bytes(),
            generates_code: self.generates_code(),
        }
    }

    fn conv_traits(&self, conv: ConvShape) -> ConvTraits {
        match Algorithm::choose(self.isa(), conv) {
            Algorithm::Direct => ConvTraits { pads: false, works_by_rows: true },
            // It takes an image with one spatial axis as a single row.
            Algorithm::Depthwise => ConvTraits { pads: true, works_by_rows: conv.spec.windows.len() == 2 },
            Algorithm::Winograd => ConvTraits { pads: true, works_by_rows: false },
        }
    }

    fn precompute(&self, recipe: Computation, context: &Context) -> Result<Arc<Precomputed>> {
        // By hash, since a key that held the recipe would keep a dropped model's weights alive.
        static KNOWN: WeakCache<u64, Precomputed> = WeakCache::new();
        let compute = || Ok(Precomputed { value: self.evaluate(&recipe, context)?, recipe: recipe.clone() });
        let known = KNOWN.get_or_make(FxBuildHasher.hash_one(&recipe), |_| compute())?;
        if known.recipe == recipe { Ok(known) } else { compute().map(Arc::new) }
    }
}
