//! Evaluating, while building, the values that do not depend on the arguments.

use std::iter::zip;

use rustc_hash::FxHashMap;
use tensorkiln_error::Result;
use tensorkiln_tensor::{DType, Tensor};

use super::Builder;
use crate::interpreter::{Run, execute};
use crate::{Computation, Context, Instruction, Op, Value, evaluate};

/// The largest value that is followed element by element. Shapes and paddings are far smaller.
const MAX_TRACED: usize = 1024;

/// How many elements loops may compute in one evaluation: some 100,000 trips of a loop on scalars. A longer one is left
/// to run time, where it is quicker and can be ended.
const MAX_LOOP_WORK: usize = 1 << 24;

#[derive(Clone, Default)]
pub(super) struct Known {
    /// For each value, whether it depends on no parameter, no channel and no costly instruction.
    constant: Vec<bool>,
    /// For values that are not constant: which elements are known all the same, if any are.
    masks: FxHashMap<Value, Option<Tensor>>,
    /// Where an element is unknown, these hold an arbitrary one.
    tensors: FxHashMap<Value, Tensor>,
}

impl Known {
    /// Notes the instruction that was just added.
    pub fn record_last(&mut self, computation: &Computation) {
        let Some(instruction @ Instruction { op, operands, .. }) = computation.instructions().last() else {
            return;
        };
        let constant = !matches!(op, Op::Parameter { .. })
            && operands.iter().all(|operand| self.constant[operand.index()])
            && !op.uses_channels()
            && !computation.is_costly(instruction);
        self.constant.resize(computation.values().len(), constant);
    }

    fn is_constant(&self, value: Value) -> bool {
        self.constant[value.index()]
    }

    fn is_wholly_unknown(&self, value: Value) -> bool {
        !self.is_constant(value) && self.masks.get(&value).is_none_or(Option::is_none)
    }

    /// Works out the mask of `root`, and of the values that it needs for that.
    fn trace(&mut self, computation: &Computation, root: Value) -> Result<()> {
        let mut pending = vec![root];
        while let Some(&value) = pending.last() {
            let instruction = computation.definition(value);
            let done = |value: Value| self.is_constant(value) || self.masks.contains_key(&value);
            let traceable = self.is_traceable(computation, instruction);
            if done(value) {
                pending.pop();
            } else if !traceable {
                self.masks.insert(value, None);
            } else if instruction.operands.iter().all(|&operand| done(operand)) {
                let mask = self.mask(computation, instruction)?;
                self.masks.insert(value, mask);
            } else {
                pending.extend(&instruction.operands);
            }
        }
        Ok(())
    }

    fn is_traceable(&self, computation: &Computation, instruction: &Instruction) -> bool {
        let Instruction { op, operands, .. } = instruction;
        let supported = match op {
            Op::Gather { .. } | Op::DynamicSlice { .. } => operands[1..].iter().all(|&x| self.is_constant(x)),
            Op::Broadcast { .. } | Op::Reshape { .. } | Op::Transpose { .. } | Op::Slice { .. } => true,
            Op::Reverse { .. } | Op::Concat { .. } | Op::Pad(_) => true,
            _ => op.is_elementwise(),
        };
        let is_small = |value| computation.shape(value).len() <= MAX_TRACED;
        supported && operands.iter().copied().chain(instruction.results()).all(is_small)
    }

    /// An op that moves elements moves their masks in the same way; an elementwise op needs all of its operands'.
    fn mask(&mut self, computation: &Computation, instruction: &Instruction) -> Result<Option<Tensor>> {
        let Instruction { op, operands, .. } = instruction;
        let moved =
            if matches!(op, Op::Gather { .. } | Op::DynamicSlice { .. }) { 1 } else { operands.len() };
        let unknown = operands[..moved].iter().filter(|&&operand| self.is_wholly_unknown(operand)).count();
        if unknown == moved || (unknown > 0 && op.is_elementwise()) {
            return Ok(None);
        }
        let mut inputs = Vec::new();
        for &operand in &operands[..moved] {
            let shape = computation.shape(operand);
            inputs.push(match self.masks.get(&operand) {
                Some(Some(mask)) => mask.clone(),
                _ => Tensor::from_vec(shape.dims(), vec![self.is_constant(operand); shape.len()])?,
            });
        }
        for &position in &operands[moved..] {
            match self.compute(computation, position)? {
                Some(position) => inputs.push(position),
                None => return Ok(None),
            }
        }
        let mut mask = inputs[0].clone();
        if op.is_elementwise() {
            for other in &inputs[1..] {
                zip(mask.as_mut_slice::<bool>()?, other.as_slice::<bool>()?).for_each(|(x, y)| *x &= y);
            }
        } else {
            let shape = computation.shape(instruction.result()).with_dtype(DType::Bool);
            mask = evaluate(op, &inputs, &[shape])?.remove(0);
        }
        Ok(mask.as_slice::<bool>()?.contains(&true).then_some(mask))
    }

    /// Nothing, if that takes too long in loops.
    fn compute(&mut self, computation: &Computation, root: Value) -> Result<Option<Tensor>> {
        let run = Run::new(Context::ISOLATED, Some(MAX_LOOP_WORK));
        let mut pending = vec![root];
        while let Some(&value) = pending.last() {
            let instruction = computation.definition(value);
            if self.tensors.contains_key(&value) {
                pending.pop();
            } else if self.is_wholly_unknown(value) {
                self.tensors.insert(value, Tensor::zeros(computation.shape(value).clone())?);
            } else if let Some(operands) =
                instruction.operands.iter().map(|x| self.tensors.get(x).cloned()).collect()
            {
                match execute(computation, instruction, operands, &run) {
                    Err(_) if run.is_exhausted() => return Ok(None),
                    results => self.tensors.extend(zip(instruction.results(), results?)),
                }
            } else {
                pending.extend(&instruction.operands);
            }
        }
        Ok(self.tensors.get(&root).cloned())
    }
}

impl Builder {
    /// Whether `value` depends on no parameter and no channel, and is cheap to evaluate. Asking takes no time.
    pub fn is_constant(&self, value: Value) -> bool {
        self.known.is_constant(value)
    }

    /// The elements of `value`, if they are the same in every call: it is constant, or empty, or takes only known
    /// elements from values that are partly known, as a slice of a concatenation may.
    pub fn evaluate(&mut self, value: Value) -> Result<Option<Tensor>> {
        let Self { computation, known, .. } = self;
        if computation.shape(value).is_empty() {
            return Tensor::zeros(computation.shape(value).clone()).map(Some);
        }
        if !known.is_constant(value) {
            known.trace(computation, value)?;
            match &known.masks[&value] {
                Some(mask) if !mask.as_slice::<bool>()?.contains(&false) => {}
                _ => return Ok(None),
            }
        }
        known.compute(computation, value)
    }
}
