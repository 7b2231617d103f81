use std::sync::Arc;

use rustc_hash::FxHashSet;
use tensorkiln_graph::Node;
use tensorkiln_tensor::{Shape, Tensor};

use super::{Control, Routine, Source, StepId};

/// Drops the steps that neither a result nor a `required` step needs, such as those behind a call's unused outputs.
pub(super) fn prune(mut routine: Routine, required: Vec<StepId>) -> Routine {
    let mut live = vec![false; routine.steps.len()];
    let mut pending = required;
    pending.extend(routine.results.iter().filter_map(|&slot| routine.producer(slot)));
    while let Some(step) = pending.pop() {
        if !std::mem::replace(&mut live[step], true) {
            pending.extend(routine.predecessors(step));
        }
    }
    let numbering = |kept: &mut usize, &live: &bool| Some(std::mem::replace(kept, *kept + usize::from(live)));
    let renumbered: Vec<_> = live.iter().scan(0, numbering).collect();
    let mut live = live.into_iter();
    routine.steps.retain(|_| live.next() == Some(true));
    for (id, step) in routine.steps.iter_mut().enumerate() {
        step.after.iter_mut().for_each(|earlier| *earlier = renumbered[*earlier]);
        step.outputs.clone().for_each(|slot| routine.slots[slot].1 = Source::Step(id));
    }
    routine.control_results.iter_mut().flatten().for_each(|step| *step = renumbered[*step]);
    routine.find_unchanged();
    routine.reach.take();
    routine
}

/// TensorFlow prunes a graph's own `If` as it would the switches and merges that it stands for: unless something
/// waits for the whole node, what only its unused outputs need does not run.
pub(super) fn prune_branches(mut routine: Routine, targets: &[&Node]) -> Routine {
    if routine.steps.iter().all(|step| step.control.is_none()) {
        return routine;
    }
    let used: FxHashSet<_> =
        routine.steps.iter().flat_map(|step| &step.inputs).chain(&routine.results).copied().collect();
    let awaited: FxHashSet<_> = routine.steps.iter().flat_map(|step| &step.after).copied().collect();
    let targets: FxHashSet<_> = targets.iter().map(|node| &node.name).collect();
    for (id, step) in routine.steps.iter_mut().enumerate() {
        let is_prunable = matches!(step.node, super::NodeRef::InGraph(..))
            && step.node.attr("_lower_using_switch_merge") == Ok(true)
            && !awaited.contains(&id)
            && !targets.contains(&step.node.name);
        let unused: Vec<_> =
            (0..step.outputs.len()).filter(|index| !used.contains(&(step.outputs.start + index))).collect();
        if let (Some(Control::If { then, otherwise }), true) =
            (step.control.as_deref_mut(), is_prunable && !unused.is_empty())
        {
            for branch in [then, otherwise] {
                without_results(branch, &unused);
            }
        }
    }
    routine
}

/// Makes zeros of some results, and drops what only they needed.
fn without_results(branch: &mut Arc<Routine>, unused: &[usize]) {
    let Some(required) = branch.control_results.clone() else { return };
    let mut narrowed = Routine::clone(branch);
    for &index in unused {
        let ty = narrowed.slots[narrowed.results[index]].0;
        if let Ok(zero) = ty.dtype().and_then(|dtype| Tensor::zeros(Shape::scalar(dtype))) {
            narrowed.results[index] = narrowed.add_slot(ty, Source::Literal(zero.into()));
        }
    }
    *branch = Arc::new(prune(narrowed, required));
}
