//! What the runtime must know of each lowered step, to decide where a cluster is cut.

use std::hash::{Hash, Hasher};

use rustc_hash::{FxHashMap, FxHasher};
use tensorkiln_hlo::{Builder, Instruction, Op, Value};

use super::dependence::Dependence;
use super::scope::SMALL_CONSTANT;
use super::{Bindings, Symbol, Tracer, handles_strings};
use crate::Step;

#[derive(Clone, Copy)]
pub struct StepCost {
    /// A hash of the shapes of the step's inputs and outputs.
    pub shapes: u64,
    /// About how many elements it computes from data.
    pub work: usize,
    pub has_strings: bool,
    pub computes_floats: bool,
    pub gives_floats: bool,
    /// Whether it has a sum of floats whose order follows the way its operands lie in memory.
    pub adds_up: bool,
    /// A convolution takes its input from memory, so nothing before it is fused with anything after it.
    pub convolves: bool,
    pub blending: Blending,
    /// Whether the compiler knows an output that a later cluster would take as data, such as a shape.
    pub is_known_only_here: bool,
}

/// Which arithmetic on a value may round otherwise when it is compiled together with what computes the value.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Blending {
    None,
    /// A sum reads it through the strides of what it was sliced or broadcast from, and so may take another order.
    WithSums,
    /// It is a product that may be fused with a sum, or a view that passes may move past its users.
    WithAll,
}

/// The costs of a cluster's steps so far.
#[derive(Default)]
pub(super) struct Costs {
    pub steps: Vec<StepCost>,
    /// For each value that is not simply an array in memory, row by row, what that does to its users.
    layouts: FxHashMap<Value, Blending>,
}

impl Costs {
    /// Adds the step that was lowered to the instructions from position `start` on. `varies` says whether it depends
    /// on anything that differs between calls.
    pub fn add(
        &mut self,
        tracer: &mut Tracer,
        ir: &Builder,
        step: &Step,
        bindings: &Bindings,
        start: usize,
        varies: bool,
    ) {
        let instructions = &ir.instructions()[start..];
        for instruction in instructions {
            let blending = self.layout_after(ir, instruction);
            self.layouts.extend(
                instruction.results().filter(|_| blending != Blending::None).map(|it| (it, blending)),
            );
        }
        let is_float = |value: Value| ir.dtype(value).real().is_float();
        let outputs = || step.outputs.clone().filter_map(|slot| bindings[&slot].as_tensor());
        let floats = || outputs().filter(|&value| is_float(value));
        let adds_up = |it: &Instruction| {
            let may_add = matches!(
                it.op,
                Op::Reduce { .. } | Op::ReduceWindow { .. } | Op::Dot | Op::While { .. } | Op::Case { .. }
            );
            may_add && it.operands.iter().any(|&operand| is_float(operand))
        };
        let blending = |value| match ir.may_stay_unrounded(value) || is_spread(ir, value) {
            true => Blending::WithAll,
            false => self.layout(value),
        };
        let stays_constant =
            |value| !varies && (ir.as_constant(value).is_some() || ir.shape(value).len() <= SMALL_CONSTANT);
        let cost = StepCost {
            shapes: shapes(ir, step, bindings),
            work: if varies { ir.work_from(start) } else { 0 },
            has_strings: handles_strings(ir, start),
            computes_floats: ir.computes_floats_from(start),
            gives_floats: floats().next().is_some(),
            adds_up: instructions.iter().any(adds_up),
            convolves: instructions.iter().any(|it| matches!(it.op, Op::Conv(_))),
            blending: floats().map(blending).max().unwrap_or(Blending::None),
            is_known_only_here: outputs().any(|it| {
                matches!(tracer.dependence(ir, it), Dependence::Nothing | Dependence::Costly)
                    && !stays_constant(it)
            }),
        };
        self.steps.push(cost);
    }

    fn layout(&self, value: Value) -> Blending {
        self.layouts.get(&value).copied().unwrap_or(Blending::None)
    }

    fn layout_after(&self, ir: &Builder, instruction: &Instruction) -> Blending {
        let operands = instruction.operands.iter().map(|&operand| self.layout(operand));
        let inherited = operands.max().unwrap_or(Blending::None);
        match instruction.op {
            Op::Transpose { .. } | Op::Reverse { .. } => Blending::WithAll,
            Op::Broadcast { .. } if ir.shape(instruction.operands[0]).len() == 1 => Blending::None,
            Op::Broadcast { .. }
            | Op::Slice { .. }
            | Op::DynamicSlice { .. }
            | Op::Concat { .. }
            | Op::Pad(_)
            | Op::Gather { .. } => inherited.max(Blending::WithSums),
            Op::Reshape { .. }
            | Op::Unary(_)
            | Op::Binary(_)
            | Op::Compare(_)
            | Op::Select
            | Op::Convert(_)
            | Op::Bitcast(_)
            | Op::Assigned { .. }
            | Op::DynamicUpdateSlice
            | Op::Scatter { .. } => inherited,
            // Its result is written to memory, but a transposition may be moved past it.
            Op::Reduce { .. } | Op::ReduceWindow { .. } if inherited == Blending::WithAll => inherited,
            Op::Reduce { .. }
            | Op::ReduceWindow { .. }
            | Op::ScatterToWindowMax { .. }
            | Op::Dot
            | Op::Conv(_)
            | Op::Algorithm(_)
            | Op::While { .. }
            | Op::Case { .. } => Blending::None,
            Op::Parameter { .. }
            | Op::Constant(_)
            | Op::Iota { .. }
            | Op::Check(_)
            | Op::Send { .. }
            | Op::Recv { .. } => Blending::None,
        }
    }
}

/// Whether a value is a view of a smaller one that is repeated or padded.
fn is_spread(ir: &Builder, mut value: Value) -> bool {
    loop {
        let definition = ir.definition(value);
        if matches!(definition.op, Op::Broadcast { .. } | Op::Pad(_)) {
            return true;
        } else if !definition.op.is_view() {
            return false;
        }
        value = definition.operands[0];
    }
}

fn shapes(ir: &Builder, step: &Step, bindings: &Bindings) -> u64 {
    let mut hasher = FxHasher::default();
    for slot in step.inputs.iter().copied().chain(step.outputs.clone()) {
        match &bindings[&slot] {
            Symbol::Tensor(value) => ir.shape(*value).dims().hash(&mut hasher),
            Symbol::List(list) => list.len.hash(&mut hasher),
            Symbol::Variable(_) | Symbol::Optional(_) | Symbol::Opaque(_) | Symbol::Local(_) => {}
        }
    }
    hasher.finish()
}
