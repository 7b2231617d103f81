//! Decides which values share memory: results are computed where they must end up, and updates happen in place
//! when the old value is no longer needed. Where neither works, a copy is added.

use std::iter::zip;

use rustc_hash::FxHashMap;
use tensorkiln_error::Result;
use tensorkiln_hlo::{Computation, Op};
use tensorkiln_tensor::{DType, Shape};

use crate::buffers::{Buffers, Home};
use crate::legalize::passes_through;
use crate::tasks::{self, Block, Outcome, Task};
use crate::{Action, Array, Buffer, Step, Target};

/// Where a result of a computation must end up. The array may be one of its arguments.
#[derive(Clone)]
pub(crate) enum Destination {
    Plain(Array),
    /// Whenever the call can fail, this must hold either its old value or the result.
    Variable(Array),
    /// The result is an argument that stays where it is.
    Unchanged,
}

pub(crate) struct Placer<'a> {
    pub buffers: &'a mut Buffers,
    pub target: &'a dyn Target,
}

/// After every task.
const END: usize = usize::MAX;

impl Placer<'_> {
    pub fn block(
        &mut self,
        computation: &Computation,
        arguments: &[Array],
        ends: &[Destination],
    ) -> Result<Vec<Step>> {
        let block = tasks::block(computation, self.buffers, self.target);
        zip(&block.parameters, arguments)
            .for_each(|(&parameter, argument)| self.buffers.alias(parameter, argument));
        let mut sharing = Sharing::new(&block, ends, self.buffers);

        let mut steps = Vec::new();
        for (position, task) in block.tasks.into_iter().enumerate() {
            for outcome in &task.results {
                let in_place = sharing.place(outcome, &task, position, self.buffers);
                if let (Some(seed), false) = (&outcome.seed, in_place) {
                    steps.extend(copy(seed, &outcome.array));
                }
            }
            if let Some(action) = self.control_flow(&task)? {
                steps.push(Step { action, origins: Vec::new() });
            }
            steps.extend(task.steps);
        }
        self.deliver(&block.results, ends, &mut steps);
        Ok(steps)
    }

    fn control_flow(&mut self, task: &Task) -> Result<Option<Action>> {
        let mut results = task.results.iter().map(|outcome| outcome.array.clone());
        Ok(Some(match &task.instruction.op {
            Op::While { condition, body } => {
                let mut state = task.operands.clone();
                let mut next = vec![Destination::Unchanged; state.len()];
                for (index, array) in zip((0..next.len()).filter(|&i| !passes_through(body, i)), &mut results)
                {
                    (state[index], next[index]) = (array.clone(), Destination::Plain(array));
                }
                let verdict = self.buffers.array(&Shape::scalar(DType::Bool), Home::Temporary);
                let condition = self.block(condition, &state, &[Destination::Plain(verdict.clone())])?;
                Action::While { condition, verdict, body: self.block(body, &state, &next)? }
            }
            Op::Case { branches } => {
                let ends: Vec<_> = results.map(Destination::Plain).collect();
                let branches = branches.iter().map(|branch| self.block(branch, &task.operands[1..], &ends));
                Action::Case { index: task.operands[0].clone(), branches: branches.collect::<Result<_>>()? }
            }
            _ => return Ok(None),
        }))
    }

    /// Copies the results that are not in their place yet, all as if at once.
    fn deliver(&mut self, results: &[Array], ends: &[Destination], steps: &mut Vec<Step>) {
        let buffers = &mut *self.buffers;
        let moves = zip(results, ends).filter_map(|(result, end)| Some((result.clone(), end.array()?)));
        let is_elsewhere =
            |(from, to): &(Array, &Array)| buffers.storage(from.buffer) != buffers.storage(to.buffer);
        let mut moves: Vec<_> = moves.filter(is_elsewhere).collect();
        let overwritten: rustc_hash::FxHashSet<_> =
            moves.iter().map(|(_, to)| buffers.storage(to.buffer)).collect();
        for (from, _) in &mut moves {
            if overwritten.contains(&buffers.storage(from.buffer)) {
                let saved = buffers.array(&from.shape, Home::Temporary);
                steps.extend(copy(from, &saved));
                *from = saved;
            }
        }
        steps.extend(moves.iter().filter_map(|(from, to)| copy(from, to)));
    }
}

fn copy(from: &Array, to: &Array) -> Option<Step> {
    let action = Action::Copy { from: from.clone(), to: to.clone() };
    (!from.shape.is_empty()).then_some(Step { action, origins: Vec::new() })
}

impl Destination {
    fn array(&self) -> Option<&Array> {
        match self {
            Destination::Plain(array) | Destination::Variable(array) => Some(array),
            Destination::Unchanged => None,
        }
    }
}

/// The state of the memory that one block may write.
struct Sharing {
    /// The position of the last task that reads each of the block's buffers.
    last_reads: FxHashMap<Buffer, usize>,
    /// The storage in which a buffer is best placed.
    wishes: FxHashMap<Buffer, Buffer>,
    writable: FxHashMap<Buffer, Storage>,
}

struct Storage {
    /// The position of the last task that needs what it holds now.
    needed_until: Option<usize>,
    is_destination: bool,
}

impl Sharing {
    fn new(block: &Block, ends: &[Destination], buffers: &Buffers) -> Self {
        let mut last_reads = FxHashMap::default();
        for (position, task) in block.tasks.iter().enumerate() {
            last_reads.extend(task.reads.iter().map(|&buffer| (buffer, position)));
        }
        last_reads.extend(block.results.iter().map(|result| (result.buffer, END)));

        let destinations =
            ends.iter().filter_map(Destination::array).map(|array| buffers.storage(array.buffer));
        let mut writable: FxHashMap<_, _> = destinations
            .map(|storage| (storage, Storage { needed_until: None, is_destination: true }))
            .collect();
        for parameter in &block.parameters {
            if let Some(storage) = writable.get_mut(&buffers.storage(*parameter)) {
                storage.needed_until = storage.needed_until.max(last_reads.get(parameter).copied());
            }
        }
        let wishes = Self::wishes(block, ends, buffers, &last_reads);
        Self { last_reads, wishes, writable }
    }

    /// A result wishes for its destination, and so does whatever becomes that result by updates in place.
    fn wishes(
        block: &Block,
        ends: &[Destination],
        buffers: &Buffers,
        last_reads: &FxHashMap<Buffer, usize>,
    ) -> FxHashMap<Buffer, Buffer> {
        // For a variable, also the number of later tasks that can fail once the value is its last: no task
        // that can fail may come between the first write and the last.
        let mut pending: FxHashMap<Buffer, (&Destination, Option<usize>)> = FxHashMap::default();
        for (result, end) in zip(&block.results, ends).rev().filter(|(result, _)| buffers.is_whole(result)) {
            pending.insert(result.buffer, (end, None));
        }
        let (mut wishes, mut later_failures) = (FxHashMap::default(), 0);
        for (position, task) in block.tasks.iter().enumerate().rev() {
            let op = &task.instruction.op;
            let can_fail = op.has_effect() || matches!(op, Op::While { .. } | Op::Case { .. });
            for Outcome { array, seed } in &task.results {
                let Some(&(end, failures_at_last)) = pending.get(&array.buffer) else { continue };
                let exposed = can_fail || failures_at_last.is_some_and(|count| count != later_failures);
                let destination = match end {
                    Destination::Plain(destination) => destination,
                    Destination::Variable(destination) if !exposed => destination,
                    _ => continue,
                };
                wishes.insert(array.buffer, buffers.storage(destination.buffer));
                if let Some(seed) = seed
                    && buffers.is_whole(seed)
                    && last_reads[&seed.buffer] == position
                    && task.reads.iter().filter(|&&read| read == seed.buffer).count() == 1
                {
                    pending.insert(seed.buffer, (end, Some(later_failures)));
                }
            }
            later_failures += usize::from(can_fail);
        }
        wishes
    }

    /// Gives a result its memory, and says whether that already holds the result's seed.
    fn place(&mut self, outcome: &Outcome, task: &Task, position: usize, buffers: &mut Buffers) -> bool {
        let own = outcome.array.buffer;
        let wish = self.wishes.get(&own).copied();
        let reusable_seed =
            outcome.seed.as_ref().map(|seed| (seed, buffers.storage(seed.buffer))).filter(|(seed, at)| {
                let is_free = |state: &Storage| {
                    state.needed_until == Some(position) && (!state.is_destination || wish == Some(*at))
                };
                self.writable.get(at).is_some_and(is_free)
                    && seed.shape.byte_size() == buffers.bytes(*at)
                    && task.reads.iter().filter(|&&read| buffers.storage(read) == *at).count() == 1
            });
        let is_free = |at: &Buffer| match self.writable[at].needed_until {
            Some(until) if until == position => overwrites_as_it_reads(task, *at, buffers),
            until => until < Some(position),
        };
        let storage = reusable_seed.map(|(_, at)| at).or(wish.filter(is_free)).unwrap_or(own);
        if storage != own {
            buffers.set_home(own, Home::Within(storage, 0));
        }
        let state =
            self.writable.entry(storage).or_insert(Storage { needed_until: None, is_destination: false });
        state.needed_until = Some(self.last_reads.get(&own).map_or(position, |&last| last));
        reusable_seed.is_some()
    }
}

/// Whether the task could write its result over `storage`, since it only reads each element just before.
fn overwrites_as_it_reads(task: &Task, storage: Buffer, buffers: &Buffers) -> bool {
    let [Step { action: Action::Loop(kernel), .. }] = &task.steps[..] else { return false };
    let mut loads = kernel.loads.iter().filter(|load| buffers.storage(load.buffer) == storage);
    kernel.reduction.is_none()
        && loads.all(|load| load.view == kernel.store.view && load.dtype.size() == kernel.store.dtype.size())
}
