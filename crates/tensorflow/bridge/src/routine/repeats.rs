//! Merging steps that compute the same, as feature columns that share an input do.
//!
//! The IR's passes do this too, but they see neither host ops nor other clusters.
#![expect(clippy::mutable_key_type, reason = "what changes inside a tensor or a literal is not compared")]

use std::iter::zip;

use rustc_hash::FxHashMap;
use tensorkiln_graph::{DataType, Effect, Literal};
use tensorkiln_tensor::{DType, Tensor};

use super::{Routine, Slot, Source, Step};

/// Larger constants are weights, which are not worth reading to compare.
const MAX_COMPARED_BYTES: usize = 256;

/// Makes every user of a repeated step use the first one instead. Pruning then removes the repeat.
pub(super) fn merge_repeats(routine: &mut Routine) {
    let mut slots = first_of_equal_literals(routine);
    let mut steps = Vec::with_capacity(routine.steps.len());
    let mut seen = FxHashMap::default();
    for (id, step) in routine.steps.iter_mut().enumerate() {
        step.inputs.iter_mut().for_each(|slot| *slot = slots[*slot]);
        step.after.iter_mut().for_each(|earlier| *earlier = steps[*earlier]);
        let step = &*step;
        let (mut first, mut outputs) = (id, &step.outputs);
        if is_pure(step, &routine.slots) {
            let node = &*step.node;
            let key = (&node.op, &node.attrs, &step.inputs, &step.after, &step.device, step.is_jit_compiled);
            (first, outputs) = *seen.entry(key).or_insert((first, outputs));
        }
        steps.push(first);
        zip(step.outputs.clone(), outputs.clone()).for_each(|(slot, first)| slots[slot] = first);
    }
    routine.results.iter_mut().for_each(|slot| *slot = slots[*slot]);
}

/// For each slot, the one that stands for it.
fn first_of_equal_literals(routine: &Routine) -> Vec<Slot> {
    let mut seen = FxHashMap::default();
    let first = |(slot, (_, source)): (Slot, &(DataType, Source))| match source {
        Source::Literal(literal) => small(literal).map_or(slot, |value| *seen.entry(value).or_insert(slot)),
        _ => slot,
    };
    routine.slots.iter().enumerate().map(first).collect()
}

fn small(literal: &Literal) -> Option<Tensor> {
    let shape = literal.shape().ok()?;
    // Only a tensor's first string is hashed.
    let limit = if shape.dtype() == DType::String { 1 } else { MAX_COMPARED_BYTES / shape.dtype().size() };
    (shape.len() <= limit).then(|| literal.tensor().ok())?
}

/// Whether the outputs follow from the inputs' values, and the step does nothing else.
fn is_pure(step: &Step, slots: &[(DataType, Source)]) -> bool {
    let node = &*step.node;
    let is_value = |slot: Slot| matches!(slots[slot].0, DataType::Tensor(_));
    let calls = step.control.is_some() || node.named_functions().next().is_some();
    node.effect() == Effect::Pure
        && !calls
        && step.fault.is_none()
        && step.inputs.iter().copied().chain(step.outputs.clone()).all(is_value)
}
