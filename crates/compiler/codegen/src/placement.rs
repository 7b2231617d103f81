//! Decides which values share memory: results are computed where they must end up, and updates happen in place
//! when the old value is no longer needed. Where neither works, a copy is added.
//!
//! A variable's own memory has one more rule: wherever the call can fail, it holds the variable's first value or one
//! that has been [assigned](Op::Assigned) to it. Take `a = scatter v ..; b = assigned a; check ..; c = scatter b ..`.
//! Both scatters work in `v`. If the check came before `assigned`, or `a` were never assigned, `a` would be a copy.

use std::iter::zip;

use rustc_hash::{FxHashMap, FxHashSet};
use tensorkiln_error::Result;
use tensorkiln_hlo::{Computation, Op, Value};
use tensorkiln_tensor::{DType, Shape};

use crate::buffers::{Buffers, Home};
use crate::legalize::passes_through;
use crate::tasks::{self, Outcome, Task, TaskList};
use crate::updates::{assignments, slot, updated_operand};
use crate::{Action, Array, Buffer, Step, Target};

/// Where a result of a computation must end up. The array may be one of its arguments.
#[derive(Clone)]
pub(crate) enum Destination {
    Plain(Array),
    /// The memory of a variable, with the number by which its assignments name it.
    Variable(Array, Option<usize>),
    /// The result is an argument that stays where it is.
    Unchanged,
}

pub(crate) struct Placer<'a> {
    pub buffers: &'a mut Buffers,
    pub target: &'a dyn Target,
    /// The values that would be no assigned value of a variable, were they to lie in one.
    pub unassigned: FxHashSet<Buffer>,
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
        let mut sharing = Sharing::new(computation, &block, ends, self.buffers);
        self.unassigned.extend(sharing.unassigned.drain(..));

        let mut steps = Vec::new();
        for (position, task) in block.tasks.into_iter().enumerate() {
            for outcome in &task.results {
                let in_place = sharing.place(outcome, &task, position, self.buffers);
                let needs_seed = !in_place && !matches!(task.instruction.op, Op::Case { .. });
                if let (Some(seed), true) = (&outcome.seed, needs_seed) {
                    steps.extend(copy(seed, &outcome.array));
                }
            }
            if let Some(action) = self.control_flow(&task, &sharing)? {
                steps.push(Step::new(action, Vec::new()));
            }
            steps.extend(task.steps);
        }
        self.deliver(&block.results, ends, &mut steps);
        Ok(steps)
    }

    fn control_flow(&mut self, task: &Task, sharing: &Sharing) -> Result<Option<Action>> {
        let results = task.results.iter().map(|outcome| &outcome.array);
        Ok(Some(match &task.instruction.op {
            Op::While { condition, body } => {
                let mut state = task.operands.clone();
                let mut next = vec![Destination::Unchanged; state.len()];
                for (index, array) in zip((0..next.len()).filter(|&i| !passes_through(body, i)), results) {
                    (state[index], next[index]) = (array.clone(), sharing.destination(array, self.buffers));
                }
                let verdict = self.buffers.array(&Shape::scalar(DType::Bool), Home::Temporary);
                let condition = self.block(condition, &state, &[Destination::Plain(verdict.clone())])?;
                Action::While { condition, verdict, body: self.block(body, &state, &next)?, bands: None }
            }
            Op::Case { branches } => {
                let ends: Vec<_> = results.map(|array| sharing.destination(array, self.buffers)).collect();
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
        let overwritten: FxHashSet<_> = moves.iter().map(|(_, to)| buffers.storage(to.buffer)).collect();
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
    (!from.shape.is_empty()).then_some(Step::new(action, Vec::new()))
}

impl Destination {
    fn array(&self) -> Option<&Array> {
        match self {
            Destination::Plain(array) | Destination::Variable(array, _) => Some(array),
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
    /// The storages that are variables, with their numbers.
    variables: FxHashMap<Buffer, Option<usize>>,
    unassigned: Vec<Buffer>,
}

struct Storage {
    /// The position of the last task that needs what it holds now.
    needed_until: Option<usize>,
    is_destination: bool,
}

impl Sharing {
    fn new(computation: &Computation, block: &TaskList, ends: &[Destination], buffers: &Buffers) -> Self {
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
        let variables = ends.iter().filter_map(|end| match end {
            Destination::Variable(array, number) => Some((buffers.storage(array.buffer), *number)),
            _ => None,
        });
        let (wishes, variables) = (FxHashMap::default(), variables.collect());
        let mut sharing = Self { last_reads, wishes, writable, variables, unassigned: Vec::new() };
        sharing.make_wishes(computation, block, ends, buffers);
        sharing
    }

    /// A result wishes for its destination, and so does whatever becomes that result by updates in place.
    fn make_wishes(
        &mut self,
        computation: &Computation,
        block: &TaskList,
        ends: &[Destination],
        buffers: &Buffers,
    ) {
        // With its storage, each buffer has the position at which it, or an update of it, is assigned.
        let mut pending: FxHashMap<Buffer, (Buffer, usize)> = FxHashMap::default();
        for ((result, &value), end) in zip(zip(&block.results, computation.results()), ends).rev() {
            if let Some(destination) = end.array().filter(|_| buffers.is_whole(result)) {
                let storage = buffers.storage(destination.buffer);
                let assigned = self.assignment(computation, value, storage);
                self.unassigned.extend(assigned.is_none().then_some(result.buffer));
                pending.insert(result.buffer, (storage, assigned.unwrap_or(END)));
            }
        }
        let mut next_failure = END;
        for (position, task) in block.tasks.iter().enumerate().rev() {
            for outcome in &task.results {
                let Some(&(storage, assigned)) = pending.get(&outcome.array.buffer) else { continue };
                if self.variables.contains_key(&storage)
                    && (next_failure < assigned || !self.trips_assign(computation, outcome, storage, buffers))
                {
                    continue;
                }
                self.wishes.insert(outcome.array.buffer, storage);
                if let Some(seed) = &outcome.seed
                    && buffers.is_whole(seed)
                    && self.last_reads[&seed.buffer] == position
                    && task.reads.iter().filter(|&&read| read == seed.buffer).count() == 1
                {
                    let own = self.seed_assignment(computation, outcome, storage);
                    self.unassigned.extend(own.is_none().then_some(seed.buffer));
                    pending.insert(seed.buffer, (storage, own.unwrap_or(assigned)));
                }
            }
            if task.can_fail() {
                next_failure = task.position;
            }
        }
    }

    /// The position at which `value` is first assigned to the variable in `storage`, if it is.
    fn assignment(&self, computation: &Computation, value: Value, storage: Buffer) -> Option<usize> {
        let number = (*self.variables.get(&storage)?)?;
        let own = assignments(computation, value).filter(|&(variable, _)| variable == number);
        own.map(|(_, position)| position).last()
    }

    fn seed_assignment(
        &self,
        computation: &Computation,
        outcome: &Outcome,
        storage: Buffer,
    ) -> Option<usize> {
        self.assignment(computation, updated_operand(computation, outcome.value)?, storage)
    }

    /// False for the state of a loop, unless it is a value of the variable in `storage` before and after each trip.
    fn trips_assign(
        &self,
        computation: &Computation,
        outcome: &Outcome,
        storage: Buffer,
        buffers: &Buffers,
    ) -> bool {
        let instruction = computation.definition(outcome.value);
        let (Op::While { body, .. }, Some(seed)) = (&instruction.op, &outcome.seed) else { return true };
        let starts_assigned = buffers.storage(seed.buffer) == storage
            || self.seed_assignment(computation, outcome, storage).is_some();
        let next = body.results()[slot(computation, outcome.value)];
        starts_assigned && self.assignment(body, next, storage).is_some()
    }

    /// For a nested block whose result is to be in `array`, which has its memory.
    fn destination(&self, array: &Array, buffers: &Buffers) -> Destination {
        match self.variables.get(&buffers.storage(array.buffer)) {
            Some(&number) => Destination::Variable(array.clone(), number),
            None => Destination::Plain(array.clone()),
        }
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
