//! Gets the reads of an array done before it is updated. A read that came later would need the old elements, and so
//! a copy of them all.

use std::collections::BTreeSet;

use rustc_hash::{FxHashMap, FxHashSet};
use tensorkiln_hlo::{Computation, Op};

use super::Task;
use crate::Buffer;
use crate::updates::{original, updated_operand};

/// A smaller array is copied whole as quickly as a part of it.
const LARGE_BYTES: usize = 1 << 10;

/// The most tasks that move for the sake of one read. It keeps the search linear.
const MAX_MOVED: usize = 32;

/// Stores the small slices of arrays that are updated. As views they would be read wherever they are used.
pub(super) fn store_slices(computation: &Computation, stored: &mut [bool]) {
    let updated = computation.values().filter_map(|value| updated_operand(computation, value));
    let large = updated.filter(|&array| computation.shape(array).byte_size() >= LARGE_BYTES);
    let updated: FxHashSet<_> = large.map(|array| original(computation, array)).collect();
    for slice in computation.instructions().iter().filter(|it| matches!(it.op, Op::Slice { .. })) {
        let (part, whole) = (slice.result(), original(computation, slice.operands[0]));
        let is_small = computation.shape(part).len() <= computation.shape(whole).len() / 2;
        stored[part.index()] |= is_small && updated.contains(&whole);
    }
}

/// Moves each task that reads an array after its update to just before that, if it can run there.
pub(super) fn hoist(tasks: Vec<Task>) -> Vec<Task> {
    if tasks.iter().all(|task| task.seeds().next().is_none()) {
        return tasks;
    }
    let (mut writers, mut readers) = (FxHashMap::default(), FxHashMap::<_, Vec<_>>::default());
    for (position, task) in tasks.iter().enumerate() {
        writers.extend(task.results.iter().map(|outcome| (outcome.array.buffer, position)));
        task.reads.iter().for_each(|&buffer| readers.entry(buffer).or_default().push(position));
    }
    let mut order = Order { tasks: &tasks, writers, is_placed: vec![false; tasks.len()], placed: Vec::new() };
    for (update, task) in tasks.iter().enumerate() {
        for &reader in task.seeds().flat_map(|seed| &readers[&seed.buffer]) {
            order.movable_with(reader).into_iter().flatten().for_each(|position| order.place(position));
        }
        order.place(update);
    }
    let placed = order.placed;
    let mut tasks: Vec<_> = tasks.into_iter().map(Some).collect();
    placed.into_iter().filter_map(|position| tasks[position].take()).collect()
}

/// A new order for tasks, which are named by their old positions.
struct Order<'a> {
    tasks: &'a [Task<'a>],
    writers: FxHashMap<Buffer, usize>,
    is_placed: Vec<bool>,
    placed: Vec<usize>,
}

impl Order<'_> {
    fn place(&mut self, position: usize) {
        if !std::mem::replace(&mut self.is_placed[position], true) {
            self.placed.push(position);
        }
    }

    /// What is yet to be placed of a task and of those that it needs, unless one of them must keep its turn.
    fn movable_with(&self, task: usize) -> Option<BTreeSet<usize>> {
        let (mut moved, mut pending) = (BTreeSet::new(), vec![task]);
        while let Some(position) = pending.pop() {
            if self.is_placed[position] || !moved.insert(position) {
                continue;
            }
            let task = &self.tasks[position];
            if task.can_fail() || task.seeds().next().is_some() || moved.len() > MAX_MOVED {
                return None;
            }
            pending.extend(task.reads.iter().filter_map(|buffer| self.writers.get(buffer)));
        }
        Some(moved)
    }
}
