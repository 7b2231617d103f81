//! Makes kernels of stages. A launch costs microseconds, so each kernel takes as much as it can:
//!
//! - the phases of one stage get a range of blocks each;
//! - light stages follow each other in a single block;
//! - a loop or a branch runs whole in a cooperative kernel, with a barrier across the grid between its stages.

use std::fmt::Write;
use std::mem::take;

use itertools::Itertools;
use rustc_hash::FxHashMap;
use tensorkiln_error::{Error, ErrorKind, Result};

use super::stages::{MAX_POINTERS, Stage, Together};
use super::{Callee, Launch, StandIn, Step};
use crate::address::{Address, Space};
use crate::phases::Phase;

/// Bounds the time that NVRTC takes for one kernel, which no other thread can share.
const MAX_PHASES: usize = 64;
const MAX_LIGHT_PHASES: usize = 16;

pub(crate) fn kernel_name(position: usize) -> String {
    format!("kernel{position}")
}

/// One file with these kernels, and the parts of the prelude that they need.
pub(crate) fn module_source<'a>(kernels: impl Iterator<Item = &'a str>) -> String {
    let define = |(position, kernel)| {
        format!("\nextern \"C\" __global__ void __launch_bounds__(THREADS) {}{kernel}", kernel_name(position))
    };
    let kernels: String = kernels.enumerate().map(define).collect();
    let has_complex = kernels.contains(" c64") || kernels.contains("c64*") || kernels.contains("c128");
    let prelude = [
        include_str!("../prelude/scalars.cuh"),
        if has_complex { include_str!("../prelude/complex.cuh") } else { "" },
        include_str!("../prelude/threads.cuh"),
        include_str!("../prelude/product.cuh"),
        include_str!("../prelude/algorithms.cuh"),
    ];
    prelude.join("\n") + &kernels
}

pub(super) struct Writer {
    can_fail: bool,
    pub is_controlled: bool,
    numbers: FxHashMap<String, usize>,
    lists: usize,
}

impl Writer {
    pub fn new(can_fail: bool) -> Self {
        Self { can_fail, is_controlled: false, numbers: FxHashMap::default(), lists: 0 }
    }

    /// A kernel for each phase. As the library's, they pay no heed to checks.
    pub fn stand_in(phases: Vec<Phase>) -> Result<StandIn> {
        let mut writer = Self::new(false);
        let alone = |phase| writer.kernel(|text| text.side_by_side(&Together::of(phase)));
        let launches = phases.into_iter().map(alone).try_collect()?;
        Ok(StandIn { launches, sources: writer.into_kernels(), kernels: Default::default() })
    }

    pub fn into_kernels(self) -> Vec<String> {
        self.numbers.into_iter().sorted_by_key(|(_, number)| *number).map(|(source, _)| source).collect()
    }

    pub fn steps(&mut self, stages: Vec<Stage>) -> Result<Vec<Step>> {
        let (mut steps, mut stages) = (Vec::new(), stages.into_iter().peekable());
        let is_light = |stage: &Stage| matches!(stage, Stage::Together(it) if it.is_light());
        let mut may_be_looping = false;
        while let Some(stage) = stages.next() {
            if matches!(&stage, Stage::Together(it) if !it.calls.is_empty()) && take(&mut may_be_looping) {
                steps.push(Step::Wait);
            }
            may_be_looping |= stage.has_loop();
            let mut launches = Vec::new();
            match stage {
                first if is_light(&first) && stages.peek().is_some_and(is_light) => {
                    let (mut size, mut run) = (Size::of(&first), vec![first]);
                    while let Some(next) =
                        stages.next_if(|it| is_light(it) && size.plus(Size::of(it)).fits(MAX_LIGHT_PHASES))
                    {
                        size = size.plus(Size::of(&next));
                        run.push(next);
                    }
                    launches.push(self.kernel(|text| text.in_turn(&run))?);
                }
                Stage::Together(mut stage) => {
                    launches.append(&mut stage.calls);
                    if !stage.phases.is_empty() {
                        launches.push(self.kernel(|text| text.side_by_side(&stage))?);
                    }
                }
                control if Size::of(&control).fits(MAX_PHASES) => {
                    launches.push(self.kernel(|text| text.in_turn(&[control]))?)
                }
                Stage::OnHost(op) => steps.push(Step::OnHost(op)),
                Stage::While { condition, verdict, body } => steps.push(Step::While {
                    condition: self.steps(condition)?,
                    verdict,
                    body: self.steps(body)?,
                }),
                Stage::Case { index, branches } => steps.push(Step::Case {
                    index,
                    branches: branches.into_iter().map(|it| self.steps(it)).try_collect()?,
                }),
            }
            match steps.last_mut() {
                Some(Step::Launches(_, earlier)) => earlier.append(&mut launches),
                _ if launches.is_empty() => {}
                _ => {
                    steps.push(Step::Launches(self.lists, launches));
                    self.lists += 1;
                }
            }
        }
        Ok(steps)
    }

    fn kernel(&mut self, write: impl FnOnce(&mut Text)) -> Result<Launch> {
        let mut text = Text { can_fail: self.can_fail, blocks: 1, ..Text::default() };
        write(&mut text);
        let mut head = format!("__shared__ __align__(16) u8 shared[{}];\n", text.shared_bytes.max(16));
        if text.is_controlled {
            let [control, signals] =
                [Space::Control, Space::Signals].map(|space| text.parameter(Address::start_of(space)));
            _ = writeln!(
                head,
                "Control* const control = (Control*){control};\nSignals* const signals = (Signals*){signals};"
            );
            head += "u32 turn = 0, trips = 0;\n";
            self.is_controlled = true;
        }
        let parameters = (0..text.pointers.len()).map(|number| format!("u8* p{number}")).join(", ");
        let (source, next) = (format!("({parameters}) {{\n{head}{}}}\n", text.body), self.numbers.len());
        let too_many = |_| {
            Error::new(ErrorKind::ResourceExhausted, format!("a kernel cannot have {} blocks", text.blocks))
        };
        let blocks = i32::try_from(text.blocks).map_err(too_many)? as u32;
        let (number, is_cooperative) =
            (*self.numbers.entry(source).or_insert(next), text.has_barriers && blocks > 1);
        Ok(Launch {
            label: text.label,
            callee: Callee::Kernel { number, blocks, is_cooperative },
            pointers: text.pointers,
        })
    }
}

/// What some stages would add to a kernel.
#[derive(Clone, Copy, Default)]
struct Size {
    phases: usize,
    pointers: usize,
    needs_host: bool,
}

impl Size {
    fn of(stage: &Stage) -> Self {
        let with = |nested: &mut dyn Iterator<Item = &Stage>| {
            nested.map(Self::of).fold(Self { pointers: 1, ..Self::default() }, Self::plus)
        };
        match stage {
            Stage::Together(Together { phases, calls, .. }) => Self {
                phases: phases.len(),
                pointers: phases.iter().map(|phase| phase.pointers.len()).sum(),
                needs_host: !calls.is_empty(),
            },
            Stage::OnHost(_) => Self { needs_host: true, ..Self::default() },
            Stage::While { condition, body, .. } => with(&mut condition.iter().chain(body)),
            Stage::Case { branches, .. } => with(&mut branches.iter().flatten()),
        }
    }

    fn plus(self, other: Self) -> Self {
        Self {
            phases: self.phases + other.phases,
            pointers: self.pointers + other.pointers,
            needs_host: self.needs_host || other.needs_host,
        }
    }

    fn fits(self, max_phases: usize) -> bool {
        !self.needs_host && self.phases <= max_phases && self.pointers <= MAX_POINTERS
    }
}

/// Who may have written since the last barrier across the grid.
#[derive(Clone, Copy, Default, PartialEq)]
enum Writers {
    #[default]
    None,
    FirstBlock,
    AllBlocks,
}

/// A kernel that is being written.
#[derive(Default)]
struct Text {
    can_fail: bool,
    label: String,
    body: String,
    pointers: Vec<Address>,
    shared_bytes: usize,
    blocks: usize,
    writers: Writers,
    is_controlled: bool,
    has_barriers: bool,
}

impl Text {
    fn parameter(&mut self, address: Address) -> String {
        let number = self.pointers.iter().position(|&known| known == address).unwrap_or(self.pointers.len());
        self.pointers.extend((number == self.pointers.len()).then_some(address));
        format!("p{number}")
    }

    /// One unit of a phase, as a single statement.
    fn phase(&mut self, phase: &Phase) -> String {
        let writes_variable = phase
            .pointers
            .iter()
            .any(|it| it.is_written && matches!(it.region.address.space, Space::Argument(_)));
        let is_guarded = writes_variable && self.can_fail;
        self.is_controlled |= is_guarded || phase.is_check;
        self.shared_bytes = self.shared_bytes.max(phase.shared_bytes);
        let statements = phase.statements(|_, pointer| self.parameter(pointer.region.address));
        if is_guarded { format!("{{ if (!has_failed(control)) {statements}}}\n") } else { statements }
    }

    fn side_by_side(&mut self, stage: &Together) {
        self.body += "u32 unit = blockIdx.x;\n";
        self.dispatch(stage);
    }

    /// Does the unit of the stage that `unit` names.
    fn dispatch(&mut self, stage: &Together) {
        self.label += &stage.phases.iter().map(|phase| &phase.label).join(" | ");
        self.blocks = self.blocks.max(stage.units());
        let (last, others) = stage.phases.split_last().expect("a stage has a phase");
        let mut subtraction = String::new();
        for phase in others {
            let statements = self.phase(phase);
            _ = write!(self.body, "if ({subtraction}unit < {}) {statements}else ", phase.units);
            subtraction = format!("unit -= {}, ", phase.units);
        }
        let statements = self.phase(last);
        _ = write!(self.body, "if ({subtraction}true) {statements}");
    }

    fn in_turn(&mut self, stages: &[Stage]) {
        for (position, stage) in stages.iter().enumerate() {
            self.label += if position > 0 { ", " } else { "" };
            match stage {
                Stage::Together(stage) if stage.is_light() => {
                    self.show_first_block();
                    self.label += &stage.phases.iter().map(|phase| &phase.label).join(" | ");
                    self.body += "if (blockIdx.x == 0) {\n";
                    for phase in &stage.phases {
                        let statements = self.phase(phase);
                        _ = write!(
                            self.body,
                            "#pragma unroll 1\nfor (u32 unit = 0; unit < {}; ++unit) {statements}",
                            phase.units
                        );
                    }
                    self.body += "}\n";
                }
                Stage::Together(stage) => {
                    self.show_all_blocks();
                    _ = writeln!(
                        self.body,
                        "for (u32 slot = blockIdx.x; slot < {}; slot += gridDim.x) {{\nu32 unit = slot;",
                        stage.units()
                    );
                    self.dispatch(stage);
                    self.body += "}\n";
                    self.writers = Writers::AllBlocks;
                }
                Stage::While { condition, verdict, body } => {
                    // The loop is entered from above and from its end, and both must look alike.
                    self.leave_to_first_block();
                    self.body += "for (;;) {\n";
                    self.nested("while ", condition);
                    let verdict = format!("(bool*){}", self.parameter(verdict.address));
                    let goes_on = self.decision(&format!("goes_on(control, signals, trips, {verdict})"));
                    _ = writeln!(self.body, "if (!{goes_on}) break;");
                    self.nested(" do ", body);
                    self.leave_to_first_block();
                    self.body += "}\n";
                    self.writers = Writers::None;
                }
                Stage::Case { index, branches } => {
                    let index = format!("*(u32*){}", self.parameter(index.address));
                    let chosen = self.decision(&format!("op_min({index}, {}u)", branches.len() - 1));
                    _ = writeln!(self.body, "switch ({chosen}) {{");
                    for (number, branch) in branches.iter().enumerate() {
                        _ = writeln!(self.body, "case {number}: {{");
                        self.writers = Writers::None;
                        self.nested(if number == 0 { "case " } else { " or " }, branch);
                        self.leave_to_first_block();
                        self.body += "} break;\n";
                    }
                    self.body += "}\n";
                }
                Stage::OnHost(_) => unreachable!("a kernel holds no work for the host"),
            }
        }
    }

    fn nested(&mut self, heading: &str, stages: &[Stage]) {
        self.label += &format!("{heading}(");
        self.in_turn(stages);
        self.label += ")";
    }

    /// An expression that gives all threads what the first makes of `choice`.
    fn decision(&mut self, choice: &str) -> String {
        self.show_first_block();
        (self.writers, self.is_controlled, self.has_barriers) = (Writers::None, true, true);
        format!("decide(control, turn, [&] {{ return (u32){choice}; }})")
    }

    /// Lets every block see what has been written, and overwrite what has been read.
    fn show_all_blocks(&mut self) {
        if take(&mut self.writers) != Writers::None {
            self.body += "grid_barrier(control);\n";
        }
    }

    /// The same for the first block, which then works alone.
    fn show_first_block(&mut self) {
        if self.writers == Writers::FirstBlock {
            self.body += "__syncthreads();\n";
        }
        self.leave_to_first_block();
    }

    fn leave_to_first_block(&mut self) {
        if self.writers == Writers::AllBlocks {
            self.show_all_blocks();
        }
        self.writers = Writers::FirstBlock;
    }
}
