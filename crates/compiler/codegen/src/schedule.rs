//! What a back end is given to compile.

use std::sync::Arc;

use tensorkiln_hlo::report::Temporary;
use tensorkiln_hlo::{Convolution, Op};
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

impl Step {
    pub(crate) fn new(action: Action, origins: Vec<Arc<str>>) -> Self {
        Self { action, origins, stop: Stop::Anywhere }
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

/// An `f32` product of `[batch, m, k]` and `[batch, k, n]`.
#[derive(Clone, Debug)]
pub struct MatMul {
    pub lhs: Strided,
    pub rhs: Strided,
    pub output: Array,
    /// Finishes the output in place, as loops over all its rows and over its columns.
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

/// An `f32` convolution.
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
        ask(ConvShape { spec: &self.spec, input, filter, is_filter_fixed: self.is_filter_fixed })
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
            Action::Loop(kernel) => vec![kernel.store.buffer],
            Action::Bands(bands) => bands.kernels.iter().map(|kernel| kernel.store.buffer).collect(),
            Action::Pipeline(it) => it.stages.iter().flat_map(|stage| stage.action.written()).collect(),
            Action::MatMul(it) => vec![it.output.buffer],
            Action::Conv(it) => vec![it.output.buffer],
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
