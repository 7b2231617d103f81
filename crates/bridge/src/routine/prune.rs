use super::{Routine, Source, StepId};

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
    let mut count = 0;
    let renumbered: Vec<_> = live.iter().map(|&live| (count, count += usize::from(live)).0).collect();
    let mut live = live.into_iter();
    routine.steps.retain(|_| live.next() == Some(true));
    for (id, step) in routine.steps.iter_mut().enumerate() {
        step.after.iter_mut().for_each(|earlier| *earlier = renumbered[*earlier]);
        step.outputs.clone().for_each(|slot| routine.slots[slot].1 = Source::Step(id));
    }
    routine.find_unchanged();
    routine
}
