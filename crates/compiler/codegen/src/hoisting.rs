//! Moves a small loop out from between larger ones over the same elements, which can then be banded and joined.
//!
//! Programs compute a scalar, such as a step size or a round's key, just before its first use.

use crate::buffers::{Buffers, Home};
use crate::{Access, Action, LoopKernel, Step};

/// How many steps are examined on each side, which keeps the pass linear.
const REACH: usize = 64;

pub(crate) fn hoist_small_loops(steps: &mut [Step], buffers: &Buffers) {
    // Where the loops start that are as large as the last large one.
    let mut run = 0;
    for at in 0..steps.len() {
        steps[at].action.blocks_mut().into_iter().for_each(|block| hoist_small_loops(block, buffers));
        match (as_loop(&steps[run]), as_loop(&steps[at])) {
            (Some(large), Some(next)) if large.iterations() == next.iterations() => {}
            (Some(large), Some(_))
                if interrupts(large, &steps[at..]) && may_pass(&steps[run..=at], buffers) =>
            {
                steps[run..=at].rotate_right(1);
                run += 1;
            }
            _ => run = at,
        }
    }
}

fn as_loop(step: &Step) -> Option<&LoopKernel> {
    if let Action::Loop(kernel) = &step.action { Some(kernel) } else { None }
}

/// Whether only smaller loops come before the next one of this size.
fn interrupts(large: &LoopKernel, steps: &[Step]) -> bool {
    let mut loops = steps.iter().take(REACH).map_while(as_loop);
    loops
        .find(|it| it.iterations() >= large.iterations())
        .is_some_and(|it| it.iterations() == large.iterations())
}

/// Whether the last of these loops may run before the others.
fn may_pass(steps: &[Step], buffers: &Buffers) -> bool {
    let mut loops = steps.iter().filter_map(as_loop);
    let Some(small) = loops.next_back().filter(|_| steps.len() <= REACH) else { return false };
    let touches = |kernel: &LoopKernel, store: &Access| {
        kernel.accesses().any(|access| buffers.storage(access.buffer) == buffers.storage(store.buffer))
    };
    matches!(buffers.home(buffers.storage(small.store.buffer)), Home::Temporary)
        && loops.all(|large| !touches(large, &small.store) && !touches(small, &large.store))
}
