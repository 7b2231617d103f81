//! The CPU back end, with a listing kept of each program that it compiles.

use std::any::Any;

use itertools::Itertools;
use parking_lot::Mutex;
use tensorkiln::Result;
use tensorkiln_codegen::{Action, Schedule, Step, Temporary};
use tensorkiln_cpu::CpuBackend;
use tensorkiln_device::{Backend, Executable, Program};
use tensorkiln_hlo::Environment;
use tensorkiln_runtime::Version;
use tensorkiln_tensor::Tensor;

use crate::kernels::Recorder;

pub struct Listing {
    /// Each step, before those nested in it.
    pub rows: Vec<Row>,
    pub temporaries: Vec<Temporary>,
    pub arena_bytes: usize,
}

pub struct Row {
    /// How many loops and branches it is in.
    pub depth: usize,
    /// The recorder's id for it. A loop or a branch has none.
    pub kernel: Option<u64>,
    /// Such as `conv` or `loop`.
    pub kind: String,
    /// A line for each of the stages that are fused.
    pub stages: Vec<String>,
    pub nodes: Vec<String>,
    pub flops: usize,
    pub bytes: usize,
}

impl Listing {
    /// Absent unless the CPU back end compiled it.
    pub fn of(version: &Version) -> Option<&Self> {
        (version.executable()? as &dyn Any).downcast_ref().map(|listed: &Listed| &listed.listing)
    }

    fn new(schedule: Schedule, recorder: &Recorder) -> Self {
        let mut steps = Vec::new();
        flatten(&schedule.steps, 0, &mut steps);
        let is_kernel = |step: &Step| step.action.blocks().is_empty();
        let mut ids = recorder.latest(steps.iter().filter(|(step, _)| is_kernel(step)).count()).into_iter();
        let row = |(step, depth): (&Step, usize)| {
            let (action, description) = (&step.action, step.action.to_string());
            let (kind, rest) = description.split_once(' ').unwrap_or((&description, ""));
            let stages = match action {
                Action::Pipeline(it) => it.stages.iter().map(|stage| stage.action.to_string()).collect(),
                Action::Bands(it) => it.kernels.iter().map(ToString::to_string).collect(),
                _ => vec![rest.to_owned()],
            };
            Row {
                depth,
                kernel: is_kernel(step).then(|| ids.next()).flatten(),
                kind: kind.to_owned(),
                stages,
                nodes: step.origins.iter().unique().map(ToString::to_string).collect(),
                flops: action.flops(),
                bytes: action.bytes(),
            }
        };
        let rows = steps.into_iter().map(row).collect();
        Self { rows, temporaries: schedule.temporaries, arena_bytes: schedule.arena_bytes }
    }

    pub fn kernels(&self) -> impl Iterator<Item = u64> {
        self.rows.iter().filter_map(|row| row.kernel)
    }
}

fn flatten<'a>(steps: &'a [Step], depth: usize, flat: &mut Vec<(&'a Step, usize)>) {
    for step in steps {
        flat.push((step, depth));
        step.action.blocks().into_iter().for_each(|block| flatten(block, depth + 1, flat));
    }
}

pub struct ListingBackend {
    cpu: CpuBackend,
    /// Locked while compiling, so that its latest kernels are those of one program.
    recorder: Mutex<Recorder>,
}

impl ListingBackend {
    pub fn new(cpu: CpuBackend, recorder: Recorder) -> Self {
        Self { cpu, recorder: Mutex::new(recorder) }
    }
}

impl Backend for ListingBackend {
    fn compile(&self, program: Program) -> Result<Box<dyn Executable>> {
        let recorder = self.recorder.lock();
        Ok(match self.cpu.compile_with_schedule(program)? {
            (executable, Some(it)) => Box::new(Listed { executable, listing: Listing::new(it, &recorder) }),
            (interpreted, None) => interpreted,
        })
    }
}

struct Listed {
    executable: Box<dyn Executable>,
    listing: Listing,
}

impl Executable for Listed {
    fn run(&self, arguments: &mut [Tensor], environment: &dyn Environment) -> Result<Vec<Tensor>> {
        self.executable.run(arguments, environment)
    }
}
