//! What a program launches, and in which order.

pub(crate) mod kernels;
mod products;
mod stages;
mod steps;

use std::fmt;
use std::sync::{Arc, OnceLock};

use tensorkiln_codegen::{ConvShape, ConvTraits, Precomputed, Rule, Target, Tuning};
use tensorkiln_device::Interface;
use tensorkiln_error::Result;
use tensorkiln_hlo::{Computation, Context, Op, Padding, Program, optimize};
use tensorkiln_tensor::Tensor;

use crate::CudaDevice;
use crate::address::{Address, Dense};
use crate::ffi::cublas::PreparedGemm;
use crate::ffi::cudnn::PreparedConv;
use crate::gpu::modules::LoadedKernel;
use crate::phases::bands;
use crate::phases::check::Report;

/// A program, ready to be compiled and loaded. It displays as one line for each launch.
pub struct Plan {
    pub(crate) steps: Vec<Step>,
    /// The source of each distinct kernel, after its name.
    pub(crate) kernels: Vec<String>,
    pub(crate) constants: Vec<Tensor>,
    pub(crate) interface: Interface,
    /// One for each check. A call fails with one more than its number.
    pub(crate) reports: Vec<Report>,
    /// With the report at its end.
    pub(crate) arena_bytes: usize,
    pub(crate) report_offset: usize,
    /// Whether kernels use `Control` and `Signals`.
    pub(crate) is_controlled: bool,
    /// Held so that the model's other plans find them.
    _precomputed: Vec<Arc<Precomputed>>,
}

pub(crate) enum Step {
    /// The host has no part in them, so they replay as a graph. They are numbered through the plan.
    Launches(usize, Vec<Launch>),
    /// The host waits for a loop on the card, where it can cancel it. A library that loads a kernel may wait for the
    /// whole card, and that wait could not be ended.
    Wait,
    OnHost(Box<HostOp>),
    While {
        condition: Vec<Step>,
        verdict: Dense,
        body: Vec<Step>,
    },
    Case {
        index: Dense,
        branches: Vec<Vec<Step>>,
    },
}

pub(crate) struct Launch {
    pub label: String,
    pub callee: Callee,
    pub pointers: Vec<Address>,
}

pub(crate) enum Callee {
    Kernel { number: usize, blocks: u32, is_cooperative: bool },
    Library(Box<Prepared>, Box<StandIn>),
}

#[expect(clippy::large_enum_variant, reason = "it is always boxed")]
pub(crate) enum Prepared {
    Gemm(PreparedGemm),
    Conv(PreparedConv),
}

/// Generated kernels that do the work of one call of a library, should that refuse to launch.
pub(crate) struct StandIn {
    pub sources: Vec<String>,
    /// Their numbers are those of `sources`.
    pub launches: Vec<Launch>,
    /// Compiled at the first refusal, and used from then on.
    pub kernels: OnceLock<Vec<Arc<LoadedKernel>>>,
}

/// An op with no kernel. Its operands travel to the host, and its results back.
pub(crate) struct HostOp {
    pub op: Op,
    pub operands: Vec<Dense>,
    pub results: Vec<Dense>,
    /// Whether the call's limits may end it. Otherwise that could leave an update half done.
    pub may_fail: bool,
}

impl Plan {
    pub(crate) fn new(device: &CudaDevice, program: Program, context: &Context) -> Result<Self> {
        let program = Program { computation: optimize(program.computation, context)?, ..program };
        let schedule = tensorkiln_codegen::schedule(&program, device, context)?;
        let mut planner = steps::Planner::new(device, &schedule, context);
        let work = planner.steps(&schedule.steps)?;
        let mut writer = kernels::Writer::new(planner.can_fail);
        let steps = writer.steps(stages::arrange(work))?;
        let report_offset = planner.arena_bytes.next_multiple_of(16);
        Ok(Self {
            steps,
            is_controlled: writer.is_controlled,
            kernels: writer.into_kernels(),
            constants: planner.constants,
            interface: Interface::of(&program),
            arena_bytes: report_offset + planner.reports.iter().map(|report| report.bytes).max().unwrap_or(0),
            report_offset,
            reports: planner.reports,
            _precomputed: [&schedule.precomputed[..], &planner.precomputed].concat(),
        })
    }

    /// All its kernels as one file of CUDA C.
    pub fn source(&self) -> String {
        kernels::module_source(self.kernels.iter().map(String::as_str))
    }
}

impl fmt::Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write_steps(f, &self.steps, "")
    }
}

fn write_steps(f: &mut fmt::Formatter, steps: &[Step], indent: &str) -> fmt::Result {
    let nested = |f: &mut fmt::Formatter, heading: &str, steps: &[Step]| {
        writeln!(f, "{indent}{heading}").and_then(|()| write_steps(f, steps, &format!("{indent}  ")))
    };
    steps.iter().try_for_each(|step| match step {
        Step::Launches(_, launches) => {
            launches.iter().try_for_each(|Launch { label, callee, .. }| match callee {
                Callee::Kernel { blocks, .. } => writeln!(f, "{indent}kernel<{blocks}> {label}"),
                Callee::Library(..) => writeln!(f, "{indent}{label}"),
            })
        }
        Step::Wait => writeln!(f, "{indent}wait"),
        Step::OnHost(it) => writeln!(f, "{indent}on the host: {}", it.op.name()),
        Step::While { condition, body, .. } => {
            nested(f, "while", condition).and_then(|()| nested(f, "do", body))
        }
        Step::Case { branches, .. } => branches.iter().try_for_each(|branch| nested(f, "case", branch)),
    })
}

impl Target for CudaDevice {
    /// Its threads do not mind short rows, and its products take 16-bit floats as they are.
    fn rules(&self) -> &[Rule] {
        &[
            Rule::WIDEN_NARROW_SUMS,
            Rule::STAGE_LONG_REDUCTIONS,
            Rule::WINDOWS_BY_AXES,
            Rule::SPLIT_COMPLEX_PRODUCTS,
            Rule::MATRIX_VECTOR_AS_REDUCTION,
            Rule::SPLIT_DEEP_PRODUCTS,
            Rule::REPEAT_FOR_DEPTH_MULTIPLIER,
            Rule::CONVOLVE_BY_PHASE,
        ]
    }

    fn tuning(&self) -> Tuning {
        Tuning {
            threads: 1,
            lanes: 4,
            short_row: 0,
            // The phase sizes its bands itself.
            band_bytes: 0,
            max_slab_iterations: bands::MAX_ITERATIONS,
            window_bytes: 0,
            unshared_bytes: 256 << 10,
            product_types: &[tensorkiln_tensor::DType::F32],
            reads_narrow_operands: false,
            multiplies_bytes: false,
            generates_code: false,
        }
    }

    /// With nothing to pad, saying that it does not lets the input be read through its views.
    fn conv_traits(&self, conv: ConvShape) -> ConvTraits {
        let pads = conv.spec.windows.iter().any(|window| window.padding != Padding::NONE);
        ConvTraits { pads, works_by_rows: false }
    }

    fn precompute(&self, recipe: Computation, context: &Context) -> Result<Arc<Precomputed>> {
        self.host.precompute(recipe, context)
    }
}
