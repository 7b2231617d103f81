//! Finds the values of a loop's region that are the same on every trip, and computes them before the loop. That is
//! safe even if the loop never runs, since ops are total.

use tensorkiln_error::Result;

use crate::passes::fold::SMALL;
use crate::passes::rewriter::Rewriter;
use crate::{Computation, Instruction, Op, Value};

pub(super) struct Invariants<'a> {
    pub region: &'a Computation,
    /// For each value of the region, the one outside that it always equals.
    hoisted: Vec<Option<Value>>,
}

impl<'a> Invariants<'a> {
    /// `fixed` has the value of each parameter that never changes.
    pub fn hoist(outer: &mut Rewriter, region: &'a Computation, fixed: &[Option<Value>]) -> Result<Self> {
        let mut hoisted = vec![None; region.values().len()];
        for instruction in region.instructions() {
            if let Op::Parameter { index, .. } = instruction.op {
                hoisted[instruction.result().index()] = fixed[index];
            } else if let Some(operands) =
                instruction.operands.iter().map(|x| hoisted[x.index()]).collect::<Option<Vec<_>>>()
                // An assignment happens only if its trip gets that far.
                && !matches!(instruction.op, Op::Assigned { .. })
                && is_worth_hoisting(outer, region, instruction, &operands)
            {
                outer.copy(instruction, &mut hoisted)?;
            }
        }
        Ok(Self { region, hoisted })
    }

    pub fn outside(&self, value: Value) -> Option<Value> {
        self.hoisted[value.index()]
    }

    /// Whether the instruction is still needed in the region.
    pub fn stays(&self, instruction: &Instruction) -> bool {
        instruction.results().next().is_none_or(|result| self.outside(result).is_none())
    }

    /// The hoisted values that the region still uses, each with its counterpart outside. Some come more than once.
    pub fn boundary(&self) -> impl Iterator<Item = (Value, Value)> {
        let staying = self.region.instructions().iter().filter(|instruction| self.stays(instruction));
        let used = staying.flat_map(|instruction| &instruction.operands).chain(self.region.results());
        used.filter_map(|&value| Some((value, self.outside(value)?)))
    }

    pub fn needed(&self) -> impl Iterator<Item = Value> {
        self.boundary().map(|(_, outside)| outside)
    }
}

/// A large array that is cheaply made from small ones is better made again than stored and read.
fn is_worth_hoisting(
    outer: &Rewriter,
    region: &Computation,
    instruction: &Instruction,
    operands: &[Value],
) -> bool {
    let stored = |&operand: &Value| match outer.source(operand) {
        Some((Op::Broadcast { .. }, small)) => outer.shape(small).len(),
        _ => outer.shape(operand).len(),
    };
    match &instruction.op {
        op if op.has_effect() || op.regions().next().is_some() => false,
        op if op.is_elementwise() => {
            region.shape(instruction.result()).len() <= operands.iter().map(stored).sum::<usize>().max(SMALL)
        }
        _ => true,
    }
}
