//! Ops that only move elements, on tensors of lists and other variants.
//!
//! No IR type holds a variant. But such an op does not look at its elements, so it can move their numbers instead.

use tensorkiln_graph::{Attr, DataType};
use tensorkiln_tensor::DType;

use super::{NodeRef, Routine, StepId};

impl Routine {
    pub fn moves_variants(&self, step: StepId) -> bool {
        let step = &self.steps[step];
        step.rule.is_some_and(|rule| rule.only_moves)
            && step.inputs.iter().any(|&slot| self.slots[slot].0 == DataType::Variant)
    }

    /// A routine that runs one such step with `i32` elements in place of variants.
    pub fn on_numbers(&self, step: StepId) -> Self {
        let numbered = |ty| if ty == DataType::Variant { DType::I32.into() } else { ty };
        let (node, mut routine) = (&self.steps[step].node, self.only(step));
        let attrs = node.attrs.iter().map(|(name, attr)| match *attr {
            Attr::Type(ty) => (name.to_owned(), Attr::Type(numbered(ty))),
            _ => (name.to_owned(), attr.clone()),
        });
        routine.steps[0].node = NodeRef::like(node, &node.op, attrs.collect());
        routine.slots.iter_mut().for_each(|(ty, _)| *ty = numbered(*ty));
        routine
    }
}
