//! Has the back end compute, once, what a model derives from its large constants alone: weights that are cast,
//! dequantised, masked or joined. The passes leave those alone, since the interpreter would be slow on them.

use std::collections::BTreeSet;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use smallvec::smallvec;
use tensorkiln_error::Result;
use tensorkiln_hlo::{Builder, Computation, Context, Op, Value};
use tensorkiln_tensor::Tensor;

use crate::Target;
use crate::fusion::{Role, role};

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
    let derived = derived_constants(&computation);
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
        let Some(recipe) = value.and_then(|value| recipe(&computation, value)) else {
            return ir.push_many(op, operands);
        };
        made.push(target.precompute(recipe?, &context.aside())?);
        Ok(smallvec![ir.constant(made[made.len() - 1].value.clone())])
    })?;
    Ok(ir.finish(&results))
}

/// The computed values that depend only on constants, are no larger than those, and that other code reads.
fn derived_constants(computation: &Computation) -> BTreeSet<Value> {
    // For each value that depends only on constants, the number of elements in them.
    let mut sources: Vec<Option<usize>> = vec![None; computation.values().len()];
    let mut derived = BTreeSet::new();
    for instruction in computation.instructions() {
        let op = &instruction.op;
        let is_plain = !op.has_effect() && op.regions().next().is_none() && instruction.results().len() == 1;
        let mut operands = instruction.operands.iter().map(|operand| sources[operand.index()]);
        let total = match op {
            Op::Constant(tensor) => Some(tensor.len()),
            Op::Parameter { .. } => None,
            _ => operands
                .try_fold(0usize, |total, count| Some(total.saturating_add(count?)))
                .filter(|_| is_plain),
        };
        if total.is_some() {
            sources[instruction.result().index()] = total;
            continue;
        }
        for &operand in &instruction.operands {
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

pub(crate) fn is_view_of_constant(computation: &Computation, value: Value) -> bool {
    computation.as_constant(behind_views(computation, value)).is_some()
}

/// A computation without parameters that gives `value`, unless it would be too long.
fn recipe(computation: &Computation, value: Value) -> Option<Result<Computation>> {
    let (mut needed, mut pending) = (BTreeSet::from([value]), vec![value]);
    while let Some(value) = pending.pop() {
        pending
            .extend(computation.definition(value).operands.iter().filter(|&&operand| needed.insert(operand)));
        if needed.len() > MAX_INSTRUCTIONS {
            return None;
        }
    }
    let (mut ir, mut copies) = (Builder::new(), FxHashMap::default());
    let copied = needed.into_iter().try_for_each(|value| {
        let instruction = computation.definition(value);
        let operands: Vec<Value> = instruction.operands.iter().map(|operand| copies[operand]).collect();
        ir.push(instruction.op.clone(), &operands).map(|copy| _ = copies.insert(value, copy))
    });
    Some(copied.map(|()| ir.finish(&[copies[&value]])))
}
