//! Has the back end compute, once, what a model derives from its large constants alone: weights that are cast,
//! dequantised, masked or joined. The passes leave those alone, since the interpreter would be slow on them.

use std::collections::BTreeSet;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use smallvec::smallvec;
use tensorkiln_error::Result;
use tensorkiln_hlo::{Builder, Computation, Context, Instruction, Op, Value};
use tensorkiln_tensor::Tensor;

use crate::fusion::{Role, operands_read, role};
use crate::{Target, Tuning};

/// Bounds the time that finding one value's instructions takes.
const MAX_INSTRUCTIONS: usize = 256;

/// A computation without parameters, and its one result.
pub struct Precomputed {
    pub recipe: Computation,
    pub value: Tensor,
}

/// The new constants are added to `made`.
pub(crate) fn precompute(
    computation: Computation,
    target: &dyn Target,
    context: &Context,
    made: &mut Vec<Arc<Precomputed>>,
) -> Result<Computation> {
    let derived = derived_constants(&computation, target.tuning());
    if derived.is_empty() && computation.instructions().iter().all(|it| it.op.regions().next().is_none()) {
        return Ok(computation);
    }
    let mut ir = Builder::new();
    let results = ir.translate(&computation, |ir, instruction, operands| {
        let mut op = instruction.op.clone();
        for region in op.regions_mut() {
            *region = Arc::new(precompute(Computation::clone(region), target, context, made)?);
        }
        let value = instruction.results().next().filter(|value| derived.contains(value));
        let Some(recipe) = value.and_then(|value| Recipe::of(&computation, value)) else {
            return ir.push_many(op, operands);
        };
        made.push(target.precompute(recipe.finish(), &context.aside())?);
        Ok(smallvec![ir.constant(made[made.len() - 1].value.clone())])
    })?;
    Ok(ir.finish(&results))
}

/// The computed values that depend only on constants, are no larger than those, and that other code reads.
fn derived_constants(computation: &Computation, tuning: Tuning) -> BTreeSet<Value> {
    // For each value that depends only on constants, the number of elements in them.
    let mut sources: Vec<Option<usize>> = vec![None; computation.values().len()];
    let mut derived = BTreeSet::new();
    for instruction in computation.instructions() {
        let op = &instruction.op;
        let mut operands = instruction.operands.iter().map(|operand| sources[operand.index()]);
        let total = match op {
            Op::Constant(tensor) => Some(tensor.len()),
            Op::Parameter { .. } => None,
            _ => operands
                .try_fold(0usize, |total, count| Some(total.saturating_add(count?)))
                .filter(|_| is_plain(instruction)),
        };
        if total.is_some() {
            sources[instruction.result().index()] = total;
            continue;
        }
        for operand in operands_read(computation, instruction, tuning) {
            let source = sources[operand.index()].map(|_| behind_views(computation, operand));
            let is_small = |value: &Value| Some(computation.shape(*value).len()) <= sources[value.index()];
            derived
                .extend(source.filter(|value| computation.as_constant(*value).is_none() && is_small(value)));
        }
    }
    derived
}

/// The value that a chain of views starts from.
pub(crate) fn behind_views(computation: &Computation, mut value: Value) -> Value {
    while role(computation, computation.definition(value)) == Role::View {
        value = computation.definition(value).operands[0];
    }
    value
}

/// Whether a value is a view of a constant, once casts of weights have been precomputed.
pub(crate) fn will_be_constant(computation: &Computation, value: Value) -> bool {
    let mut source = computation.definition(behind_views(computation, value));
    while matches!(source.op, Op::Convert(_)) {
        source = computation.definition(source.operands[0]);
    }
    matches!(source.op, Op::Constant(_))
}

/// A value and all that it is computed from, apart from the rest of its computation.
pub(crate) struct Recipe {
    pub ir: Builder,
    pub value: Value,
}

impl Recipe {
    /// Nothing, if the value depends on more than constants, or if the recipe would be too long.
    pub fn of(computation: &Computation, value: Value) -> Option<Self> {
        let (mut needed, mut pending) = (BTreeSet::from([value]), vec![value]);
        while let Some(value) = pending.pop() {
            let instruction = computation.definition(value);
            pending.extend(instruction.operands.iter().filter(|&&operand| needed.insert(operand)));
            if needed.len() > MAX_INSTRUCTIONS
                || !is_plain(instruction)
                || matches!(instruction.op, Op::Parameter { .. })
            {
                return None;
            }
        }
        let (mut ir, mut copies) = (Builder::new(), FxHashMap::default());
        for value in needed {
            let instruction = computation.definition(value);
            let operands: Vec<Value> = instruction.operands.iter().map(|operand| copies[operand]).collect();
            copies.insert(value, ir.push(instruction.op.clone(), &operands).ok()?);
        }
        Some(Self { ir, value: copies[&value] })
    }

    pub fn finish(self) -> Computation {
        self.ir.finish(&[self.value])
    }
}

fn is_plain(instruction: &Instruction) -> bool {
    !instruction.op.has_effect()
        && instruction.op.regions().next().is_none()
        && instruction.results().len() == 1
}
