//! Turning TF1's control flow into loops and branches.
//!
//! Each frame becomes a `While`, outermost first, and what then depends on `Switch` becomes `If`s. A routine with
//! anything that TensorFlow's Python API would not have built is left to the runtime's dataflow executor.

mod branches;
mod loops;

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use tensorkiln_graph::{Attrs, DataType, Node};

use super::{Control, NodeRef, Routine, Slot, Source, Step, StepId};

const MAX_NESTING: usize = 100;

/// The ops of TF1's control flow. Each also has a form for references.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Primitive {
    Switch,
    Merge,
    Enter,
    Exit,
    NextIteration,
    LoopCond,
    ControlTrigger,
}

impl Primitive {
    pub fn of(node: &Node) -> Option<Self> {
        Some(match node.op.as_str() {
            "Switch" | "RefSwitch" => Self::Switch,
            "Merge" | "RefMerge" => Self::Merge,
            "Enter" | "RefEnter" => Self::Enter,
            "Exit" | "RefExit" => Self::Exit,
            "NextIteration" | "RefNextIteration" => Self::NextIteration,
            "LoopCond" => Self::LoopCond,
            "ControlTrigger" => Self::ControlTrigger,
            _ => return None,
        })
    }
}

/// The same routine with none of those ops, or with one step that runs them all.
pub(super) fn structure(routine: Routine) -> Routine {
    let mut pool = Pool { slots: routine.slots.clone() };
    let items = routine.steps.iter().enumerate().map(|(id, step)| Item {
        step: step.clone(),
        outputs: step.outputs.clone().collect(),
        stands_for: vec![id],
        guards: Vec::new(),
    });
    let arguments: Vec<_> = (0..routine.argument_count).map(|slot| vec![slot]).collect();
    let is_sound =
        routine.steps.iter().all(|step| step.fault.is_none() || Primitive::of(&step.node).is_none());
    let structured = is_sound.then(|| pool.routine(items.collect(), &arguments, &routine.results, 0));
    structured.flatten().unwrap_or_else(|| as_dataflow(routine))
}

fn as_dataflow(routine: Routine) -> Routine {
    let argument_count = routine.argument_count;
    let mut outer =
        Routine { argument_count, slots: routine.slots[..argument_count].to_vec(), ..Routine::default() };
    let types: Vec<_> = routine.results.iter().map(|&slot| routine.slots[slot].0).collect();
    let first =
        routine.steps.iter().find(|step| Primitive::of(&step.node).is_some()).unwrap_or(&routine.steps[0]);
    let id = outer.push(first.node.clone(), (0..argument_count).collect(), Default::default(), &types);
    outer.steps[id].control = Some(Box::new(Control::Dataflow(Arc::new(routine))));
    outer.results = outer.steps[id].outputs.clone().collect();
    outer.find_unchanged();
    outer
}

/// A step on its way to another routine. Slots and steps keep their first numbers until it is assembled.
#[derive(Clone)]
struct Item {
    step: Step,
    outputs: Vec<Slot>,
    /// Control edges from these steps now leave from this item.
    stands_for: Vec<StepId>,
    /// The predicates, outermost first, and the values with which the item runs.
    guards: Vec<(Slot, bool)>,
}

/// What an edge leaves from.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum End {
    Data(Slot),
    Control(StepId),
}

impl Item {
    fn new(like: &Node, op: &str, inputs: &[Slot], outputs: &[Slot]) -> Self {
        let step = Step::new(NodeRef::like(like, op, Attrs::new()), inputs.into(), Default::default(), 0..0);
        Self { step, outputs: outputs.to_vec(), stands_for: Vec::new(), guards: Vec::new() }
    }

    /// An item in this one's place that only passes values on.
    fn forwarding(&self, inputs: &[Slot], outputs: &[Slot]) -> Self {
        self.replaced_by("IdentityN", inputs, outputs)
    }

    fn replaced_by(&self, op: &str, inputs: &[Slot], outputs: &[Slot]) -> Self {
        let mut item = Self::new(&self.step.node, op, inputs, outputs);
        item.step.after.clone_from(&self.step.after);
        Self { stands_for: self.stands_for.clone(), ..item }
    }

    fn primitive(&self) -> Option<Primitive> {
        Primitive::of(&self.step.node)
    }

    fn uses(&self) -> impl Iterator<Item = End> {
        let data =
            self.step.inputs.iter().copied().chain(self.guards.iter().map(|&(predicate, _)| predicate));
        data.map(End::Data).chain(self.step.after.iter().copied().map(End::Control))
    }

    fn defines(&self) -> impl Iterator<Item = End> {
        self.outputs.iter().copied().map(End::Data).chain(self.stands_for.iter().copied().map(End::Control))
    }
}

/// The position of the item that each edge leaves from.
fn definitions(items: &[Item]) -> FxHashMap<End, usize> {
    items
        .iter()
        .enumerate()
        .flat_map(|(position, item)| item.defines().map(move |end| (end, position)))
        .collect()
}

/// Puts each item after those that it uses, and otherwise keeps their order. Fails on a cycle.
fn sorted(items: Vec<Item>) -> Option<Vec<Item>> {
    let mut users: FxHashMap<End, Vec<usize>> = FxHashMap::default();
    for (position, item) in items.iter().enumerate() {
        item.uses().for_each(|end| users.entry(end).or_default().push(position));
    }
    let users_of =
        |item: &Item| item.defines().flat_map(|end| users.get(&end)).flatten().copied().collect::<Vec<_>>();
    let mut waiting = vec![0usize; items.len()];
    items.iter().flat_map(users_of).for_each(|user| waiting[user] += 1);
    let mut ready: BinaryHeap<_> =
        (0..items.len()).filter(|&position| waiting[position] == 0).map(Reverse).collect();
    let mut items: Vec<_> = items.into_iter().map(Some).collect();
    let mut order = Vec::with_capacity(items.len());
    while let Some(Reverse(position)) = ready.pop() {
        let item = items[position].take()?;
        for user in users_of(&item) {
            waiting[user] -= 1;
            ready.extend((waiting[user] == 0).then_some(Reverse(user)));
        }
        order.push(item);
    }
    (order.len() == items.len()).then_some(order)
}

/// The slots of the original routine, and new ones. Methods give `None` for what cannot be structured.
struct Pool {
    slots: Vec<(DataType, Source)>,
}

impl Pool {
    /// Each argument may stand for several slots.
    fn routine(
        &mut self,
        items: Vec<Item>,
        arguments: &[Vec<Slot>],
        results: &[Slot],
        depth: usize,
    ) -> Option<Routine> {
        (depth < MAX_NESTING).then_some(())?;
        let items = self.collapse_frames(items, depth)?;
        let items = self.replace_switches(items, results, MAX_NESTING - depth)?;
        self.nest(items, arguments, results, 0)
    }

    fn is_constant(&self, slot: Slot) -> bool {
        matches!(self.slots[slot].1, Source::Literal(_) | Source::Variable(_))
    }

    fn assemble(&self, items: Vec<Item>, arguments: &[Vec<Slot>], results: &[Slot]) -> Option<Routine> {
        let mut routine = Routine { argument_count: arguments.len(), ..Routine::default() };
        let mut numbers = FxHashMap::default();
        for (number, slots) in arguments.iter().enumerate() {
            routine.slots.push((self.slots[slots[0]].0, Source::Argument));
            numbers.extend(slots.iter().map(|&slot| (End::Data(slot), number)));
        }
        let renumber = |routine: &mut Routine, numbers: &FxHashMap<End, usize>, slot: Slot| match self
            .is_constant(slot)
        {
            true => Some(routine.add_slot(self.slots[slot].0, self.slots[slot].1.clone())),
            false => numbers.get(&End::Data(slot)).copied(),
        };
        for Item { mut step, outputs, stands_for, .. } in items {
            for slot in &mut step.inputs {
                *slot = renumber(&mut routine, &numbers, *slot)?;
            }
            // An edge from outside has become one of the step around this routine.
            step.after = step
                .after
                .iter()
                .filter_map(|&earlier| numbers.get(&End::Control(earlier)).copied())
                .collect();
            let (id, first) = (routine.steps.len(), routine.slots.len());
            routine.slots.extend(outputs.iter().map(|&slot| (self.slots[slot].0, Source::Step(id))));
            step.outputs = first..routine.slots.len();
            numbers.extend(outputs.into_iter().map(End::Data).zip(first..));
            numbers.extend(stands_for.into_iter().map(|original| (End::Control(original), id)));
            routine.steps.push(step);
        }
        routine.results =
            results.iter().map(|&slot| renumber(&mut routine, &numbers, slot)).collect::<Option<_>>()?;
        routine.find_unchanged();
        Some(routine)
    }
}
