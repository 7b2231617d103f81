//! What a back end is given to compile.

use std::sync::Arc;

use tensorkiln_hlo::report::Temporary;
use tensorkiln_hlo::{Computation, Convolution, Op};
use tensorkiln_tensor::{DType, Dims, Shape};

use crate::{Array, Buffer, ConvShape, Course, Location, LoopKernel, Precomputed, Walk};

pub struct Schedule {
    pub steps: Vec<Step>,
    pub parameters: Vec<Shape>,
    pub outputs: Vec<Shape>,
    pub(crate) buffers: crate::Buffers,
    pub(crate) locations: Vec<Location>,
    pub temporaries: Vec<Temporary>,
    pub arena_bytes: usize,
    /// What each thread needs for [`Location::Scratch`].
    pub scratch_bytes: usize,
    /// What [`Target::precompute`](crate::Target::precompute) gave, for the executable to hold.
    pub precomputed: Vec<Arc<Precomputed>>,
}

impl Schedule {
    pub fn location(&self, buffer: Buffer) -> &Location {
        &self.locations[buffer.index()]
    }

    /// The buffer that owns the memory which this one names.
    pub fn storage(&self, buffer: Buffer) -> Buffer {
        self.buffers.storage(buffer)
    }

    /// Where a buffer starts in its storage, in bytes.
    pub fn offset_in_storage(&self, buffer: Buffer) -> usize {
        self.buffers.resolve(buffer).1
    }
}

#[derive(Clone, Debug)]
pub struct Step {
    pub action: Action,
    /// The nodes of the user's model that it computes.
    pub origins: Vec<Arc<str>>,
    pub stop: Stop,
}

/// Where a call may be ended, such that no variable is left half written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stop {
    /// Before the step, or part of the way through it.
    Anywhere,
    Before,
    Never,
}

impl Stop {
    /// For several steps that become one, of which this is the first's.
    pub(crate) fn at_most_before(self) -> Self {
        if self == Self::Never { self } else { Self::Before }
    }
}

impl Step {
    pub(crate) fn new(action: Action, origins: Vec<Arc<str>>) -> Self {
        Self { action, origins, stop: Stop::Anywhere }
    }

    /// The steps, each before those of its loops and branches.
    pub(crate) fn with_nested(steps: &[Self]) -> Vec<&Self> {
        let mut all = Vec::new();
        for step in steps {
            all.push(step);
            all.extend(step.action.blocks().into_iter().flat_map(|block| Self::with_nested(block)));
        }
        all
    }
}

/// Outputs never overlap inputs, except where that is said.
#[derive(Clone, Debug)]
pub enum Action {
    Loop(LoopKernel),
    Bands(Bands),
    Pipeline(Pipeline),
    MatMul(Box<MatMul>),
    Conv(Box<Conv>),
    NarrowProduct(Box<NarrowProduct>),
    SmallProgram(SmallProgram),
    /// An op that does not fuse. For a scatter or a dynamic update, the result already holds the first operand,
    /// and that operand is the result.
    Op {
        op: Op,
        operands: Vec<Array>,
        results: Vec<Array>,
    },
    Copy {
        from: Array,
        to: Array,
    },
    /// Runs `condition`, and then `body` and the whole step again for as long as `verdict` is true.
    While {
        condition: Vec<Step>,
        verdict: Array,
        body: Vec<Step>,
        bands: Option<RowBands>,
    },
    Case {
        index: Array,
        branches: Vec<Vec<Step>>,
    },
}

/// Kernels whose outermost loops all divide into `slabs` equal parts, such that each part depends only on the
/// same part of the kernels before it. They run `band` slabs at a time, so that what they pass on stays in cache.
#[derive(Clone, Debug)]
pub struct Bands {
    pub kernels: Vec<LoopKernel>,
    pub slabs: usize,
    pub band: usize,
}

/// Says that a loop's rows are independent: they can be divided into `bands` of whole `slabs`, each of which goes
/// through all the trips by itself. The loop's temporaries share no memory with each other.
#[derive(Clone, Debug)]
pub struct RowBands {
    pub slabs: usize,
    pub bands: usize,
    /// For each step of the body, its units: those of a pipeline, or for a copy or a dynamic row its elements. With 0,
    /// every band runs all of it, as it does the condition.
    pub units: Vec<usize>,
    /// The storages that such steps write, with their sizes. Each band needs a copy of them.
    pub private: Vec<(Buffer, usize)>,
}

/// Steps of which each reads the output of the one before it, run a band at a time. The output of stage `i`,
/// other than the last, exists only as [`Location::Window`] `i`.
#[derive(Clone, Debug)]
pub struct Pipeline {
    pub stages: Vec<Step>,
    pub course: Course,
    /// Any ranges of units can be computed apart, but each computes again the rows that it shares with its neighbour.
    pub tasks_per_thread: usize,
}

impl Pipeline {
    pub const MAX_STAGES: usize = 4;
}

/// Small steps, loops and branches that are compiled as one function. Its temporaries share no memory with each other.
#[derive(Clone, Debug)]
pub struct SmallProgram {
    pub steps: Vec<Step>,
    /// The storages that no other step uses.
    pub private: Vec<Buffer>,
}

impl SmallProgram {
    /// Each step, before those nested in it.
    pub fn members(&self) -> Vec<&Step> {
        Step::with_nested(&self.steps)
    }

    pub fn checks(&self) -> Vec<&Step> {
        let is_check = |step: &&Step| matches!(step.action, Action::Op { op: Op::Check(_), .. });
        self.members().into_iter().filter(is_check).collect()
    }
}

/// An `f32` matrix times weights that are stored in fewer bits.
#[derive(Clone, Debug)]
pub struct NarrowProduct {
    pub lhs: Array,
    pub weights: NarrowWeights,
    pub output: Array,
    /// As for a [`MatMul`].
    pub epilogue: Option<LoopKernel>,
}

/// Computations without parameters, for the back end to run while it packs the weights.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct NarrowWeights {
    /// A matrix of `f16` or `bf16`, or with a scaling of `i8` or `u8`.
    pub codes: Computation,
    pub scaling: Option<Scaling>,
}

impl NarrowWeights {
    /// That of the codes.
    pub fn shape(&self) -> &Shape {
        self.codes.shape(self.codes.results()[0])
    }
}

/// A weight is `(code - zero) * scale`. Each table has a row of `f32` for each `group` rows of codes.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Scaling {
    pub group: usize,
    /// Integers of 16 bits at most.
    pub zeros: Option<Computation>,
    pub scales: Option<Computation>,
}

/// A product of `[batch, m, k]` and `[batch, k, n]`, summed in the output's type.
///
/// The operands have that type too, but for one case. With sums of `i32`, the left operand may be a dense array of
/// `i16` whose terms come in pairs, and the right one `i8` or `i16`.
#[derive(Clone, Debug)]
pub struct MatMul {
    pub lhs: Strided,
    pub rhs: Strided,
    pub output: Array,
    /// Finishes the output in place, as loops over all its rows and over its columns. It may store another type of
    /// the same size.
    pub epilogue: Option<LoopKernel>,
}

impl MatMul {
    /// How many rows, counted through the whole batch, a pipeline takes as one unit: a whole product of a batch if
    /// that fits in cache, since each part of one packs the right operand again.
    pub fn unit_rows(&self) -> usize {
        const MAX_UNIT_FLOATS: usize = 96 << 10;
        let [batch @ .., rows, depth] = &self.lhs.dims()[..] else { unreachable!("a matrix has two axes") };
        let widest = self.output.shape.dims()[batch.len() + 1].max(*depth);
        if batch.iter().any(|&size| size > 1) && rows * widest <= MAX_UNIT_FLOATS { *rows } else { 1 }
    }
}

/// A convolution, with types as for a [`MatMul`].
#[derive(Clone, Debug)]
pub struct Conv {
    pub spec: Convolution,
    /// Each axis has at most one stride. If the kernel pads the input itself, the input is dense.
    pub input: Strided,
    pub filter: Strided,
    /// Whether the filter is a constant.
    pub is_filter_fixed: bool,
    pub output: Array,
    /// Finishes the output in place, as loops over all its pixels and over its channels.
    pub epilogue: Option<LoopKernel>,
}

impl Conv {
    pub fn with_shape<T>(&self, ask: impl FnOnce(ConvShape) -> T) -> T {
        let (input, filter) = (&self.input.dims(), &self.filter.dims());
        ask(ConvShape {
            spec: &self.spec,
            dtype: self.output.shape.dtype(),
            input,
            filter,
            is_filter_fixed: self.is_filter_fixed,
        })
    }
}

/// An array read where it lies, through whatever transposes, reshapes and slices define it.
#[derive(Clone, Debug)]
pub struct Strided {
    pub buffer: Buffer,
    pub dtype: DType,
    pub offset: usize,
    pub axes: Vec<Walk>,
}

impl Strided {
    pub fn dims(&self) -> Dims {
        self.axes.iter().map(Walk::len).collect()
    }

    /// The lowest and the highest element that it visits in its buffer.
    pub fn reach(&self) -> (isize, isize) {
        Walk::nested(&self.axes).reach(self.offset)
    }
}

impl Action {
    /// The lists of steps nested in this one, in order.
    pub fn blocks(&self) -> Vec<&Vec<Step>> {
        match self {
            Action::While { condition, body, .. } => vec![condition, body],
            Action::Case { branches, .. } => branches.iter().collect(),
            _ => Vec::new(),
        }
    }

    pub(crate) fn blocks_mut(&mut self) -> Vec<&mut Vec<Step>> {
        match self {
            Action::While { condition, body, .. } => vec![condition, body],
            Action::Case { branches, .. } => branches.iter_mut().collect(),
            _ => Vec::new(),
        }
    }

    /// The buffers that this step writes, but not those of nested steps.
    pub(crate) fn written(&self) -> Vec<Buffer> {
        match self {
            Action::Loop(kernel) => kernel.stores().map(|store| store.buffer).collect(),
            Action::Bands(bands) => {
                bands.kernels.iter().flat_map(LoopKernel::stores).map(|store| store.buffer).collect()
            }
            Action::Pipeline(it) => it.stages.iter().flat_map(|stage| stage.action.written()).collect(),
            Action::MatMul(it) => vec![it.output.buffer],
            Action::Conv(it) => vec![it.output.buffer],
            Action::NarrowProduct(it) => vec![it.output.buffer],
            Action::SmallProgram(it) => it.members().iter().flat_map(|step| step.action.written()).collect(),
            Action::Op { results, .. } => results.iter().map(|result| result.buffer).collect(),
            Action::Copy { to, .. } => vec![to.buffer],
            Action::While { .. } | Action::Case { .. } => Vec::new(),
        }
    }

    /// Visits every buffer that this step reads or writes, but not those of nested steps.
    pub(crate) fn for_each_buffer(&self, visit: &mut dyn FnMut(Buffer)) {
        let (buffers, kernels): (Vec<Buffer>, &[LoopKernel]) = match self {
            Action::Loop(kernel) => (vec![], std::slice::from_ref(kernel)),
            Action::Bands(bands) => (vec![], &bands.kernels),
            Action::Pipeline(it) => {
                return it.stages.iter().for_each(|stage| stage.action.for_each_buffer(visit));
            }
            Action::MatMul(it) => {
                (vec![it.lhs.buffer, it.rhs.buffer, it.output.buffer], it.epilogue.as_slice())
            }
            Action::Conv(it) => {
                (vec![it.input.buffer, it.filter.buffer, it.output.buffer], it.epilogue.as_slice())
            }
            Action::NarrowProduct(it) => (vec![it.lhs.buffer, it.output.buffer], it.epilogue.as_slice()),
            Action::SmallProgram(it) => {
                return it.members().iter().for_each(|step| step.action.for_each_buffer(visit));
            }
            Action::Op { operands, results, .. } => {
                (operands.iter().chain(results).map(|x| x.buffer).collect(), &[])
            }
            Action::Copy { from, to } => (vec![from.buffer, to.buffer], &[]),
            Action::While { verdict: array, .. } | Action::Case { index: array, .. } => {
                (vec![array.buffer], &[])
            }
        };
        buffers
            .into_iter()
            .chain(kernels.iter().flat_map(|k| k.accesses().map(|x| x.buffer)))
            .for_each(visit);
    }
}
