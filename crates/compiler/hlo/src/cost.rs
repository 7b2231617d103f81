//! Rough measures of what instructions do, for deciding what to evaluate early, interpret or keep apart.

use crate::{BinaryOp, Computation, Family, Instruction, Op, UnaryOp, Value};

/// With more work than this, an instruction is quicker to compile and run than to interpret while building.
const COSTLY_WORK: usize = 1 << 18;

impl Computation {
    /// About how many elements, or terms of sums, the instructions from position `start` on compute.
    pub fn work_from(&self, start: usize) -> usize {
        const TRIPS_ASSUMED: usize = 100;
        let costs = self.instructions()[start..].iter().map(|instruction| {
            let nested =
                instruction.op.regions().map(|region| region.work_from(0)).fold(0, usize::saturating_add);
            match instruction.op {
                Op::While { .. } => nested.saturating_mul(TRIPS_ASSUMED).max(1 << 20),
                _ => self.own_work(instruction).saturating_add(nested),
            }
        });
        costs.fold(0, usize::saturating_add)
    }

    /// Whether the instruction, or one nested in it, is too much work to evaluate while a program is built.
    pub fn is_costly(&self, instruction: &Instruction) -> bool {
        let holds_costly = |region: &Self| region.instructions().iter().any(|inner| region.is_costly(inner));
        self.own_work(instruction) > COSTLY_WORK
            || instruction.op.regions().any(|region| holds_costly(region))
    }

    pub(crate) fn own_work(&self, instruction: &Instruction) -> usize {
        let operand = |position: usize| self.shape(instruction.operands[position]);
        let produced: usize = instruction.results().map(|result| self.shape(result).len()).sum();
        match &instruction.op {
            Op::Parameter { .. } | Op::Constant(_) | Op::Reshape { .. } | Op::Assigned { .. } => 0,
            Op::Dot => produced.saturating_mul(operand(0).dims()[operand(0).rank() - 1]),
            Op::Conv(_) => produced.saturating_mul(operand(1).dims().iter().rev().skip(1).product()),
            Op::ReduceWindow { windows, .. } | Op::ScatterToWindowMax { windows } => {
                windows.iter().fold(produced, |work, window| work.saturating_mul(window.size))
            }
            Op::Reduce { .. } => operand(0).len(),
            Op::Algorithm(_) => {
                instruction.operands.iter().map(|&x| self.shape(x).len()).fold(produced, usize::max)
            }
            // Whole runs are copied at once.
            Op::Gather { .. } => operand(1).len() + produced / 8,
            Op::Unary(_)
            | Op::Binary(_)
            | Op::Compare(_)
            | Op::Select
            | Op::Convert(_)
            | Op::Iota { .. }
            | Op::Bitcast(_)
            | Op::Broadcast { .. }
            | Op::Transpose { .. }
            | Op::Slice { .. }
            | Op::Reverse { .. }
            | Op::Concat { .. }
            | Op::Pad(_)
            | Op::DynamicSlice { .. }
            | Op::DynamicUpdateSlice
            | Op::Scatter { .. }
            | Op::While { .. }
            | Op::Case { .. }
            | Op::Check(_)
            | Op::Send { .. }
            | Op::Recv { .. } => produced,
        }
    }

    /// Whether an instruction from position `start` on does more with a float than move it. If none does, the
    /// interpreter and all compiled code give the same bits.
    pub fn computes_floats_from(&self, start: usize) -> bool {
        self.instructions()[start..].iter().any(|instruction| match &instruction.op {
            Op::While { .. } | Op::Case { .. } => {
                instruction.op.regions().any(|it| it.computes_floats_from(0))
            }
            op if only_moves(op) => false,
            _ => {
                let mut values = instruction.operands.iter().copied().chain(instruction.results());
                values.any(|value| self.dtype(value).real().is_float())
            }
        })
    }

    /// Whether a kernel that computes `value` and then uses it may round otherwise than two kernels would: it may
    /// fuse a product with a sum, and keep a 16-bit float wider.
    pub fn may_stay_unrounded(&self, mut value: Value) -> bool {
        let dtype = self.dtype(value);
        loop {
            let Instruction { op, operands, .. } = self.definition(value);
            match op {
                _ if !dtype.real().is_float() => return false,
                Op::Parameter { .. } | Op::Constant(_) => return false,
                _ if op.is_view() => value = operands[0],
                Op::Assigned { .. } | Op::Unary(UnaryOp::Neg) => value = operands[0],
                Op::Binary(BinaryOp::Mul | BinaryOp::Pow) | Op::Dot | Op::Conv(_) => return true,
                // A function's expansion may end in a product.
                Op::Unary(_) => return true,
                _ => return dtype.accumulator() != dtype,
            }
        }
    }
}

fn only_moves(op: &Op) -> bool {
    match op.family() {
        Family::View | Family::Movement | Family::Effect => true,
        Family::Source => !matches!(op, Op::Iota { .. }),
        Family::Elementwise => *op == Op::Select,
        Family::Combining | Family::Control => false,
    }
}
