//! Emits code for a run of instructions, choosing registers as it goes. When they run out, the value that is needed
//! last goes to the stack.

use std::cmp::Reverse;
use std::iter::zip;

use itertools::Itertools;
use smallvec::SmallVec;

use crate::assembler::{Assembler, Elements, Operand};
use crate::library::{Function, MAX_OPERANDS};
use crate::program::{Id, Instruction, Kind, Operation, Place, Program, Register};
use crate::small_program::Ending;

/// The most copies of a run that are interleaved.
pub(crate) const MAX_COPIES: usize = 4;

pub(crate) struct Allocator<'a, A> {
    pub code: A,
    program: &'a Program,
    /// Where the values are that no run computes: constants, and what has been hoisted.
    given: Vec<Option<Operand>>,
    /// The first registers are reserved: so many in all, and so many for each copy.
    reserved: usize,
    held_per_copy: usize,
    /// Stack slots below this outlast a run. The first are for calls: saved registers, and then operands.
    fixed_slots: usize,
    most_slots: usize,
}

/// A value in one copy of a run: `id * copies + copy`. What is given has only copy 0.
type Instance = usize;

/// The state of the registers and the stack during one run.
struct Run<'r, 'a, A> {
    owner: &'r mut Allocator<'a, A>,
    copies: usize,
    lanes: usize,
    holders: Vec<Option<Instance>>,
    values: Vec<Whereabouts>,
    free_slots: Vec<usize>,
    next_slot: usize,
}

#[derive(Clone, Default)]
struct Whereabouts {
    register: Option<Register>,
    slot: Option<usize>,
    /// The positions at which it is still to be read, the next one last.
    reads: SmallVec<[u32; 4]>,
}

impl<'a, A: Assembler> Allocator<'a, A> {
    pub fn new(mut code: A, program: &'a Program, ids: &[Id]) -> Self {
        let mut given = vec![None; program.0.len()];
        for &id in ids {
            if let Kind::Bits(lanes, width) = program.0[id].kind {
                given[id] = Some(code.constant(lanes, width));
            }
        }
        let calls =
            ids.iter().any(|&id| matches!(program.0[id].kind, Kind::Call { .. } | Kind::Repeat { .. }));
        let fixed_slots = if calls { A::REGISTERS + MAX_COPIES * MAX_OPERANDS } else { 0 };
        Self { code, program, given, reserved: 0, held_per_copy: 0, fixed_slots, most_slots: fixed_slots }
    }

    pub fn reserve(&mut self, per_copy: usize, copies: usize) {
        (self.held_per_copy, self.reserved) = (per_copy, per_copy * copies);
    }

    pub fn stack_slots(&self) -> usize {
        self.most_slots
    }

    /// The instructions that a run would take to get to `roots`.
    pub fn needed_for(&self, roots: &[Id]) -> Vec<Id> {
        let is_given = |id: Id| self.given[id].is_some() || matches!(self.program.0[id].kind, Kind::Held(_));
        self.program.needed_for(roots.iter().copied(), is_given)
    }

    /// The most values that a run of these instructions keeps at once.
    pub fn pressure(&self, ids: &[Id]) -> usize {
        let (mut is_live, mut live, mut most) = (vec![false; self.given.len()], 0, 0);
        for &id in ids.iter().rev() {
            live -= usize::from(std::mem::take(&mut is_live[id]));
            for &operand in
                self.program.0[id].operands.iter().filter(|&&operand| self.given[operand].is_none())
            {
                live += usize::from(!std::mem::replace(&mut is_live[operand], true));
            }
            most = live.max(most);
        }
        most
    }

    /// Computes what `roots` need that is the same in every column, for later runs to find on the stack.
    pub fn hoist_uniform(&mut self, roots: &[Id]) {
        let program = self.program;
        let varying = self.needed_for(roots).into_iter().filter(|&id| !program.0[id].is_uniform);
        let mut hoisted: Vec<Id> = varying.flat_map(|id| program.0[id].operands.iter().copied()).collect();
        hoisted.retain(|&id| program.0[id].is_uniform && self.given[id].is_none());
        hoisted.sort_unstable();
        hoisted.dedup();
        let first_slot = self.fixed_slots;
        self.fixed_slots += hoisted.len();
        self.run_keeping(&self.needed_for(&hoisted), 1, 1, &|id| {
            Some(first_slot + hoisted.binary_search(&id).ok()?)
        });
        zip(hoisted, first_slot..).for_each(|(id, slot)| self.given[id] = Some(Operand::Stack(slot)));
    }

    /// Reserves all but `left` registers for the constants and hoisted values that these instructions read most.
    pub fn pin_given(&mut self, ids: &[Id], left: usize) {
        let operands = ids.iter().flat_map(|&id| &self.program.0[id].operands).sorted();
        let given = operands.dedup_with_count().filter_map(|(reads, &id)| Some((reads, id, self.given[id]?)));
        let most_read = given.sorted_by_key(|&(reads, ..)| Reverse(reads));
        // A call has a guard, its operands and a result.
        let end = A::REGISTERS.saturating_sub(left.max(MAX_OPERANDS + 2));
        for (register, (_, id, place)) in zip(self.reserved..end, most_read) {
            self.code.copy(register as Register, place);
            (self.given[id], self.reserved) = (Some(Operand::Register(register as Register)), register + 1);
        }
    }

    /// Emits what it takes to get to `roots`, interleaving `copies` that each handle `lanes` columns.
    pub fn run(&mut self, roots: &[Id], copies: usize, lanes: usize) {
        self.run_keeping(&self.needed_for(roots), copies, lanes, &|_| None);
    }

    /// `home` gives the fixed slot, if any, in which a value is to be left.
    fn run_keeping(&mut self, ids: &[Id], copies: usize, lanes: usize, home: &dyn Fn(Id) -> Option<usize>) {
        let (program, next_slot) = (self.program, self.fixed_slots);
        let (holders, values) =
            (vec![None; A::REGISTERS], vec![Whereabouts::default(); program.0.len() * copies]);
        let mut run = Run { owner: self, copies, lanes, holders, values, free_slots: Vec::new(), next_slot };
        let order = ids.iter().flat_map(|&id| (0..copies).map(move |copy| (id, copy)));
        for (position, (id, copy)) in zip(0..(ids.len() * copies) as u32, order.clone().rev()) {
            for operand in run.operands(&program.0[id], copy) {
                run.values[operand].reads.push(position);
            }
        }
        for (id, copy) in order {
            let (Some(register), instance) = (run.emit(&program.0[id], copy), id * copies + copy) else {
                continue;
            };
            home(id).inspect(|&slot| run.owner.code.spill(slot, register));
            if !run.values[instance].reads.is_empty() {
                run.hold(register, instance);
            }
        }
        self.most_slots = run.next_slot.max(run.owner.most_slots);
    }
}

impl<A: Assembler> Run<'_, '_, A> {
    fn operands(&self, instruction: &Instruction, copy: usize) -> SmallVec<[Instance; 5]> {
        let instance = |&id: &Id| id * self.copies + if self.owner.given[id].is_some() { 0 } else { copy };
        instruction.operands.iter().map(instance).collect()
    }

    /// Returns the register of the result, if there is one.
    fn emit(&mut self, instruction: &Instruction, copy: usize) -> Option<Register> {
        let operands = self.operands(instruction, copy);
        let places = match instruction.kind {
            Kind::Apply(operation) => self.places_for(operation, &operands),
            Kind::SecondResult => SmallVec::new(),
            Kind::Hold(_) => SmallVec::from_elem(self.find(operands[0]), 1),
            _ => operands
                .iter()
                .map(|&operand| Operand::Register(self.in_register(operand, &operands)))
                .collect(),
        };
        let register = |position: usize| match places.get(position) {
            Some(&Operand::Register(register)) => Some(register),
            _ => None,
        };
        let to = instruction.kind.has_result().then(|| self.result_register(instruction.kind, &operands));
        self.consume(&operands);

        let (lanes, own_registers) = (self.lanes, (copy * self.owner.held_per_copy) as Register);
        let elements = |place, format, offset| {
            let own = if let Place::Memory { lanes, .. } = place { lanes } else { lanes };
            Elements {
                place,
                format,
                lanes: if instruction.is_uniform { 1 } else { own },
                ahead: copy * lanes,
                offset,
            }
        };
        let (code, call_slot) = (&mut self.owner.code, A::REGISTERS + copy * MAX_OPERANDS);
        match (instruction.kind, to, register(0)) {
            (Kind::Apply(operation), Some(to), _) => code.apply(operation, to, &places),
            (Kind::Load(place, format), Some(to), offset) => code.load(to, elements(place, format, offset)),
            (Kind::Store(place, format), _, Some(from)) => {
                code.store(from, elements(place, format, register(1)))
            }
            (Kind::Recall { register: from, .. }, Some(to), _) => code.copy(to, Operand::Register(from)),
            (Kind::Hold(to), ..) => code.hold(own_registers + to, places[0]),
            (Kind::Call { function, is_guarded }, Some(to), _) => {
                let registers: SmallVec<[_; 5]> = (0..places.len()).filter_map(register).collect();
                let (guard, operands) = registers.split_at(is_guarded.into());
                let lanes = if instruction.is_uniform { 1 } else { lanes };
                self.call(function, guard.first().copied(), operands, (call_slot, lanes), to);
            }
            (Kind::SecondResult, Some(to), _) => code.copy(to, Operand::Stack(call_slot + 1)),

            (Kind::Label(label), ..) => {
                code.control().bind(label);
                // Only constants can be left, and another way here may not have loaded them.
                self.holders
                    .iter_mut()
                    .filter_map(Option::take)
                    .for_each(|it| self.values[it].register = None);
            }
            (Kind::Jump(label), ..) => code.control().jump(label),
            (Kind::Branch { label, width, lanes, if_any }, _, Some(mask)) => {
                code.branch(label, mask, width, lanes, if_any)
            }
            (Kind::Repeat { label, cost }, ..) => {
                code.control().jump_unless_due(label, cost);
                self.saving_registers(|code| code.control().poll(Ending::Stopped.code()));
                self.owner.code.control().jump(label);
            }
            (Kind::Leave(ending), ..) => code.control().leave(ending),
            (kind, ..) => unreachable!("{kind:?} is given, or lacks an operand"),
        }
        to
    }

    /// It leaves every register but `to` as it was, so the call can be skipped.
    fn call(
        &mut self,
        function: Function,
        guard: Option<Register>,
        operands: &[Register],
        (slot, lanes): (usize, usize),
        to: Register,
    ) {
        let (code, (entry, request)) = (&mut self.owner.code, function.entry(A::VECTOR_BYTES));
        let done = code.control().new_label();
        guard.inspect(|&mask| code.branch(done, mask, function.width(), lanes, false));
        zip(slot.., operands).for_each(|(slot, &operand)| code.spill(slot, operand));
        self.saving_registers(|code| code.call(entry, slot, lanes, request));
        self.owner.code.copy(to, Operand::Stack(slot));
        self.owner.code.control().bind(done);
    }

    fn saving_registers(&mut self, call: impl FnOnce(&mut A)) {
        let (reserved, code) = (self.owner.reserved, &mut self.owner.code);
        let in_use =
            (0..A::REGISTERS).filter(|&register| register < reserved || self.holders[register].is_some());
        in_use.clone().for_each(|register| code.spill(register, register as Register));
        call(code);
        in_use.for_each(|register| code.copy(register as Register, Operand::Stack(register)));
    }

    /// Brings all the operands into registers, but for one that the instruction can read from memory.
    fn places_for(&mut self, operation: Operation, operands: &[Instance]) -> SmallVec<[Operand; 5]> {
        let stays = (0..operands.len()).rfind(|&position| {
            A::reads_memory(operation, position)
                && !matches!(self.find(operands[position]), Operand::Register(_))
        });
        (0..operands.len())
            .filter(|&position| Some(position) != stays)
            .for_each(|position| _ = self.in_register(operands[position], operands));
        operands.iter().map(|&operand| self.find(operand)).collect()
    }

    fn find(&self, value: Instance) -> Operand {
        let (Whereabouts { register, slot, .. }, id) = (&self.values[value], value / self.copies);
        if let Kind::Held(register) = self.owner.program.0[id].kind {
            return Operand::Register(
                register + (value % self.copies * self.owner.held_per_copy) as Register,
            );
        }
        let found = register.map(Operand::Register).or(slot.map(Operand::Stack)).or(self.owner.given[id]);
        found.expect("an operand has been computed, and no label has come since")
    }

    fn hold(&mut self, register: Register, value: Instance) {
        (self.holders[register as usize], self.values[value].register) = (Some(value), Some(register));
    }

    fn in_register(&mut self, value: Instance, kept: &[Instance]) -> Register {
        let place = self.find(value);
        if let Operand::Register(register) = place {
            return register;
        }
        let register = self.vacant(kept);
        self.owner.code.copy(register, place);
        self.hold(register, value);
        register
    }

    /// If possible that of an operand which is not needed again, since some instructions overwrite one.
    fn result_register(&mut self, kind: Kind, operands: &[Instance]) -> Register {
        let expiring = |&value: &Instance| {
            let Whereabouts { register, reads, .. } = &self.values[value];
            register.filter(|_| reads.len() == operands.iter().filter(|&&other| other == value).count())
        };
        let is_free = |&position: &usize| !matches!(kind, Kind::Apply(it) if !A::overwrites(it, position));
        let reused = (0..operands.len()).rev().filter(is_free).find_map(|it| expiring(&operands[it]));
        reused.unwrap_or_else(|| self.vacant(operands))
    }

    fn consume(&mut self, operands: &[Instance]) {
        for &operand in operands {
            let value = &mut self.values[operand];
            value.reads.pop();
            if value.reads.is_empty() {
                value.register.take().inspect(|&register| self.holders[register as usize] = None);
                self.free_slots.extend(value.slot.take());
            }
        }
    }

    /// A register that holds nothing, after evicting a value other than those `kept` if need be.
    fn vacant(&mut self, kept: &[Instance]) -> Register {
        // Positions count down to the end of the run.
        let urgency = |&register: &usize| match self.holders[register] {
            None => 0,
            Some(value) if kept.contains(&value) => u32::MAX,
            Some(value) => 1 + self.values[value].reads.last().expect("a held value is read again"),
        };
        let register =
            (self.owner.reserved..A::REGISTERS).min_by_key(urgency).expect("some registers are free");
        if let Some(evicted) = self.holders[register].take() {
            let value = &mut self.values[evicted];
            value.register = None;
            if value.slot.is_none() && self.owner.given[evicted / self.copies].is_none() {
                let slot = *value.slot.insert(self.free_slots.pop().unwrap_or(self.next_slot));
                self.next_slot = self.next_slot.max(slot + 1);
                self.owner.code.spill(slot, register as Register);
            }
        }
        register as Register
    }
}
