//! Finds where a call that updates variables may be stopped: wherever each of them holds a value that was assigned.
//!
//! Take `matmul; scatter into v; loop; scatter into v; matmul`, where only the second scatter gives a value that is
//! assigned. The call may stop anywhere in the products and before the first scatter, but not from there to the end
//! of the second.

use std::iter::zip;

use rustc_hash::{FxHashMap, FxHashSet};

use crate::buffers::{Buffers, Home};
use crate::{Buffer, Step, Stop};

/// `unassigned` has the values that lie in a variable on the way to one that is assigned.
pub(crate) fn mark_stops(steps: &mut [Step], buffers: &Buffers, unassigned: &FxHashSet<Buffer>) {
    Marker { buffers, unassigned }.block(steps, FxHashSet::default());
}

struct Marker<'a> {
    buffers: &'a Buffers,
    unassigned: &'a FxHashSet<Buffer>,
}

impl Marker<'_> {
    /// Takes the variables that are half written before the block, and gives those that are after it.
    fn block(&self, steps: &mut [Step], mut torn: FxHashSet<Buffer>) -> FxHashSet<Buffer> {
        let writes: Vec<_> = steps.iter().map(|step| self.variable_writes(step)).collect();
        // A value may take several steps, as a concatenation does.
        let last_writes: FxHashMap<Buffer, usize> = writes
            .iter()
            .enumerate()
            .flat_map(|(at, values)| values.iter().map(move |&it| (it, at)))
            .collect();
        for (position, (step, written)) in zip(steps, writes).enumerate() {
            step.stop = match (torn.is_empty(), written.is_empty()) {
                (false, _) => Stop::Never,
                (true, false) => Stop::Before,
                (true, true) => Stop::Anywhere,
            };
            for value in written {
                match self.unassigned.contains(&value) || last_writes[&value] > position {
                    true => torn.insert(self.buffers.storage(value)),
                    false => torn.remove(&self.buffers.storage(value)),
                };
            }
            let nested =
                step.action.blocks_mut().into_iter().flat_map(|block| self.block(block, torn.clone()));
            let still_torn: Vec<_> = nested.collect();
            torn.extend(still_torn);
        }
        torn
    }

    /// The values that a step writes into arguments.
    fn variable_writes(&self, step: &Step) -> Vec<Buffer> {
        let is_in_argument =
            |it: &Buffer| matches!(self.buffers.home(self.buffers.storage(*it)), Home::Argument(_));
        step.action.written().into_iter().filter(is_in_argument).collect()
    }
}
