//! Builds one loop kernel by walking back from the value that it stores to values that are in memory.

use std::iter::zip;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use smallvec::{SmallVec, smallvec};
use tensorkiln_hlo::{Computation, Op, Reduction, Value};
use tensorkiln_tensor::{DType, Dims};

use crate::fusion::MAX_OPS;
use crate::view::{Footprint, Obstacle, View, layout};
use crate::{Access, Body, Buffer, Expr, LoopKernel, Node};

/// Past this many values a kernel loads the rest, which bounds its code and the depth of the walk. Views count too.
const MAX_VALUES: usize = 2 * MAX_OPS;

/// What a kernel is to do: visit `source` through `view`, and write each element to `store`.
pub(crate) struct Request {
    pub extents: Dims,
    pub source: Value,
    pub view: View,
    pub store: Access,
    pub reduction: Option<Reduction>,
}

pub(crate) struct KernelBuilder<'a> {
    pub computation: &'a Computation,
    /// The buffer that each value has if it is stored.
    pub buffers: &'a [Buffer],
    /// Grows when a value turns out not to fuse.
    pub stored: &'a mut [bool],
    /// Receives the origins of what is fused.
    pub origins: &'a mut Vec<Arc<str>>,
}

/// One attempt at a kernel, with a fixed set of loops.
#[derive(Default)]
struct Draft {
    extents: Dims,
    loads: Vec<Access>,
    body: Body,
    nodes: FxHashMap<(Value, View), usize>,
    visited: usize,
}

/// The draft must start again with this loop split in two.
struct Split {
    level: usize,
    inner: usize,
}

impl KernelBuilder<'_> {
    /// `root` is the value being stored: it is computed here even though other kernels load it.
    pub fn build(&mut self, root: Value, request: Request) -> LoopKernel {
        let Request { mut extents, source, mut view, mut store, reduction } = request;
        // As passing through a view does, so that equal accesses compare equal.
        zip(&mut view.strides, &extents)
            .filter(|(_, extent)| **extent == 1)
            .for_each(|(stride, _)| *stride = 0);
        self.stored[root.index()] = false;
        let draft = loop {
            let mut draft = Draft { extents: extents.clone(), ..Draft::default() };
            let Err(Split { level, inner }) = self.node(&mut draft, source, &view) else { break draft };
            extents[level] /= inner;
            extents.insert(level + 1, inner);
            view.split(level, inner);
            store.view.split(level, inner);
        };
        self.stored[root.index()] = true;
        let mut kernel = LoopKernel {
            extents,
            loads: draft.loads,
            body: draft.body,
            store,
            also_stored: Vec::new(),
            reduction,
        };
        kernel.merge_loops();
        kernel
    }

    fn node(&mut self, draft: &mut Draft, value: Value, view: &View) -> Result<usize, Split> {
        if let Some(&node) = draft.nodes.get(&(value, view.clone())) {
            return Ok(node);
        }
        draft.visited += 1;
        let dtype = self.computation.dtype(value);
        let node = match self.computation.as_constant(value) {
            Some(tensor) if tensor.len() == 1 => draft.push(Expr::Constant(tensor.clone()), dtype),
            _ if self.stored[value.index()] => self.load(draft, value, view),
            _ if draft.visited > MAX_VALUES && !self.is_view_of_stored(value) => {
                self.load(draft, value, view)
            }
            _ => match self.compute(draft, value, view) {
                Ok(node) => node,
                Err(Obstacle::Irregular) => self.load(draft, value, view),
                Err(Obstacle::Split { level, inner }) => return Err(Split { level, inner }),
            },
        };
        draft.nodes.insert((value, view.clone()), node);
        Ok(node)
    }

    /// Storing such a value would only expand a broadcast or repeat a copy.
    fn is_view_of_stored(&self, value: Value) -> bool {
        let instruction = self.computation.definition(value);
        layout(self.computation, instruction).is_some() && self.stored[instruction.operands[0].index()]
    }

    fn compute(&mut self, draft: &mut Draft, value: Value, view: &View) -> Result<usize, Obstacle> {
        let computation = self.computation;
        let (instruction, shape) = (computation.definition(value), computation.shape(value));
        let first = instruction.operands[0];
        if let Some(layout) = layout(computation, instruction) {
            let view = view.through(&draft.extents, shape.dims(), &layout)?;
            return Ok(self.node(draft, first, &view)?);
        }
        if let Op::Reduce { reduction, .. } | Op::ReduceWindow { reduction, .. } = instruction.op {
            let footprint = Footprint::of(computation, instruction).expect("a reduction has a footprint");
            let view = view.through(&draft.extents, shape.dims(), &footprint.first)?;
            let mut total = self.node(draft, first, &view)?;
            for offset in footprint.offsets().skip(1) {
                let term = self.node(draft, first, &View { offset: view.offset + offset, ..view.clone() })?;
                total = draft.push(
                    Expr::Apply(Op::Binary(reduction.combiner()), smallvec![total, term]),
                    shape.dtype(),
                );
            }
            return Ok(total);
        }
        let operands = instruction.operands.iter().map(|&operand| self.node(draft, operand, view));
        let operands = operands.collect::<Result<SmallVec<_>, _>>()?;
        self.origins.extend(instruction.origin.clone());
        Ok(draft.push(Expr::Apply(instruction.op.clone(), operands), shape.dtype()))
    }

    fn load(&mut self, draft: &mut Draft, value: Value, view: &View) -> usize {
        self.stored[value.index()] = true;
        let dtype = self.computation.dtype(value);
        draft.loads.push(Access { buffer: self.buffers[value.index()], dtype, view: view.clone() });
        draft.push(Expr::Load(draft.loads.len() - 1), dtype)
    }
}

impl Draft {
    fn push(&mut self, expr: Expr, dtype: DType) -> usize {
        self.body.push(Node { expr, dtype });
        self.body.len() - 1
    }
}

impl From<Split> for Obstacle {
    fn from(Split { level, inner }: Split) -> Self {
        Self::Split { level, inner }
    }
}
