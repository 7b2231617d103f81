//! Emits straight-line code for part of a lane program, choosing registers as it goes. When they run out, the
//! value that is needed last goes to the stack.

use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::SmallVec;
use tensorkiln_kernels::lanes::Primitive;

use super::assembler::Assembler;
use super::instructions::{self as x86, Elements, Operand, Register, TEMPORARY, Width};
use crate::loops::Motion;
use crate::loops::lane_program::{Id, Lane, LaneProgram};

const REGISTERS: usize = TEMPORARY as usize;

/// What a block does with its result.
#[derive(Clone, Copy)]
pub(super) enum Sink {
    Store {
        stream: usize,
        bytes: usize,
    },
    /// It becomes the copy's total. Total `i` lives in register `i`.
    Total,
    Slot(usize),
}

/// A value in one copy of a block. What does not depend on the column has only copy 0.
type Instance = (Id, usize);

pub(super) struct Emitter<'a> {
    pub code: Assembler,
    pub constants: Vec<u32>,
    program: &'a LaneProgram,
    motions: &'a [Motion],
    /// Where the values are that no block computes: constants, invariants and totals.
    given: FxHashMap<Id, Operand>,
    totals: usize,
    /// Stack slots below this hold invariants.
    fixed_slots: usize,
    most_slots: usize,

    /// The rest is the state of the current block.
    holders: [Option<Instance>; REGISTERS],
    spilled: Vec<Option<Instance>>,
    /// The positions at which each instance is still to be read, the next one last.
    reads: FxHashMap<Instance, SmallVec<[usize; 4]>>,
}

impl<'a> Emitter<'a> {
    pub fn new(program: &'a LaneProgram, motions: &'a [Motion]) -> Self {
        let (mut constants, mut given) = (Vec::new(), FxHashMap::default());
        for (id, lane) in program.lanes.iter().enumerate() {
            if let Lane::Bits(bits) = lane {
                given.insert(id, Operand::Constant(constants.len()));
                constants.push(*bits);
            }
        }
        Self {
            code: Assembler::new(),
            constants,
            program,
            motions,
            given,
            totals: 0,
            fixed_slots: 0,
            most_slots: 0,
            holders: [None; REGISTERS],
            spilled: Vec::new(),
            reads: FxHashMap::default(),
        }
    }

    pub fn stack_slots(&self) -> usize {
        self.most_slots.max(self.fixed_slots)
    }

    fn operands(&self, id: Id) -> &'a [Id] {
        match &self.program.lanes[id] {
            Lane::Apply(_, operands) => operands,
            _ => &[],
        }
    }

    /// The instructions that it takes to get `result`, in order.
    fn needed_for(&self, result: Id) -> Vec<Id> {
        let mut is_needed = vec![false; result + 1];
        is_needed[result] = true;
        for id in (0..=result).rev() {
            is_needed[id] &= !self.given.contains_key(&id) && !matches!(self.program.lanes[id], Lane::Total);
            if is_needed[id] {
                self.operands(id).iter().for_each(|&operand| is_needed[operand] = true);
            }
        }
        (0..=result).filter(|&id| is_needed[id]).collect()
    }

    /// How many copies of the body to interleave: more for one that keeps few values at a time.
    pub fn copies_for(&self, result: Id) -> usize {
        let (mut live, mut most) = (FxHashSet::<Id>::default(), 0);
        for id in self.needed_for(result).into_iter().rev() {
            live.remove(&id);
            live.extend(self.operands(id).iter().filter(|operand| !self.given.contains_key(operand)));
            most = most.max(live.len());
        }
        if most <= 5 { 4 } else { 2 }
    }

    /// Computes what `result` needs that is the same in every column, for later blocks to find on the stack.
    pub fn hoist_invariants(&mut self, result: Id) {
        let mut is_invariant = Vec::new();
        for lane in &self.program.lanes {
            is_invariant.push(match lane {
                Lane::Bits(_) => true,
                Lane::Load { stream, .. } => self.motions[*stream] == Motion::Fixed,
                Lane::Apply(_, operands) => operands.iter().all(|&operand| is_invariant[operand]),
                Lane::Total | Lane::OtherTotal => false,
            });
        }
        for id in self.needed_for(result).into_iter().filter(|&id| is_invariant[id]) {
            let slot = self.fixed_slots;
            self.fixed_slots += 1;
            self.block(id, Sink::Slot(slot), 1, Width::Element);
            self.given.insert(id, Operand::Stack(slot));
        }
    }

    pub fn start_totals(&mut self, identity: Id, count: usize) {
        self.totals = count;
        (0..count).for_each(|total| x86::copy(&mut self.code, total as Register, self.given[&identity]));
    }

    /// Merges all totals, and all their lanes, into the first lane of the first.
    pub fn fold_totals(&mut self, other: Id, merged: Id) {
        for total in 1..self.totals {
            self.given.insert(other, Operand::Register(total as Register));
            self.block(merged, Sink::Total, 1, Width::Vector);
        }
        for distance in [4, 2, 1] {
            x86::shift_lanes(&mut self.code, 1, 0, distance);
            self.given.insert(other, Operand::Register(1));
            self.block(merged, Sink::Total, 1, Width::Vector);
        }
    }

    pub fn block(&mut self, result: Id, sink: Sink, copies: usize, width: Width) {
        let instances: Vec<Instance> = self
            .needed_for(result)
            .into_iter()
            .flat_map(|id| (0..copies).map(move |copy| (id, copy)))
            .collect();
        (self.holders, self.spilled, self.reads) = Default::default();
        for copy in (0..copies).rev() {
            self.reads.entry(self.instance(result, copy)).or_default().push(instances.len() + copy);
        }
        for (position, &(id, copy)) in instances.iter().enumerate().rev() {
            for &operand in self.operands(id) {
                self.reads.entry(self.instance(operand, copy)).or_default().push(position);
            }
        }

        let (motions, streams) = (self.motions, self.motions.len());
        let elements =
            |stream, bytes, copy| Elements { stream, streams, motion: motions[stream], bytes, copy, width };
        for (id, copy) in instances {
            let register = match &self.program.lanes[id] {
                Lane::Load { stream, bytes } => {
                    let to = self.vacant(&[]);
                    elements(*stream, *bytes, copy).load(&mut self.code, to);
                    to
                }
                Lane::Apply(primitive, operands) => {
                    let operands: SmallVec<[Instance; 3]> =
                        operands.iter().map(|&x| self.instance(x, copy)).collect();
                    self.apply(*primitive, &operands)
                }
                _ => unreachable!("constants and totals are given"),
            };
            self.holders[register as usize] = Some((id, copy));
        }
        for copy in 0..copies {
            let result = self.instance(result, copy);
            let register = self.in_register(result, &[]);
            self.consume(&[result]);
            match sink {
                Sink::Store { stream, bytes } => {
                    elements(stream, bytes, copy).store(&mut self.code, register)
                }
                Sink::Total => x86::copy(&mut self.code, copy as Register, Operand::Register(register)),
                Sink::Slot(slot) => x86::spill(&mut self.code, slot, register),
            }
        }
    }

    fn instance(&self, id: Id, copy: usize) -> Instance {
        (id, if self.given.contains_key(&id) { 0 } else { copy })
    }

    /// Emits one primitive, and returns the register of its result.
    fn apply(&mut self, primitive: Primitive, operands: &[Instance]) -> Register {
        match *operands {
            [x] => {
                let x = self.in_register(x, operands);
                let to = self.result_register(operands);
                x86::unary(&mut self.code, primitive, to, x);
                to
            }
            [x, y] => {
                let (x, y) = (self.in_register(x, operands), self.find(y));
                let to = self.result_register(operands);
                x86::binary(&mut self.code, primitive, to, x, y);
                to
            }
            [mask, if_set, if_clear] if primitive == Primitive::Select => {
                let (mask, if_clear) =
                    (self.in_register(mask, operands), self.in_register(if_clear, operands));
                let (if_set, to) = (self.find(if_set), self.result_register(operands));
                x86::select(&mut self.code, to, mask, if_set, if_clear);
                to
            }
            [x, y, z] => self.multiply_add(x, y, z),
            _ => unreachable!("{primitive:?} has {} operands", operands.len()),
        }
    }

    /// The instruction overwrites an operand: if possible, one that is not needed again.
    fn multiply_add(&mut self, x: Instance, y: Instance, z: Instance) -> Register {
        let operands = [x, y, z];
        let to = if let Some(to) = self.expiring(z, &operands) {
            let (x, y) = if self.holder(x).is_some() { (x, y) } else { (y, x) };
            let (x, y) = (self.in_register(x, &operands), self.find(y));
            x86::add_product(&mut self.code, to, x, y);
            to
        } else {
            let swap = self.expiring(x, &operands).is_none()
                && (self.expiring(y, &operands).is_some() || self.holder(y).is_none());
            let (x, y) = if swap { (y, x) } else { (x, y) };
            if self.holder(z).is_none() {
                self.in_register(y, &operands);
            }
            let to = self.expiring(x, &operands).unwrap_or_else(|| self.vacant(&operands));
            let [x, y, z] = [x, y, z].map(|operand| self.find(operand));
            x86::copy(&mut self.code, to, x);
            x86::multiply_then_add(&mut self.code, to, y, z);
            to
        };
        self.consume(&operands);
        to
    }

    /// The register of a value that is read for the last time by an instruction with these operands.
    fn expiring(&self, value: Instance, operands: &[Instance]) -> Option<Register> {
        self.holder(value)
            .filter(|_| self.reads[&value].len() == operands.iter().filter(|&&x| x == value).count())
    }

    fn holder(&self, value: Instance) -> Option<Register> {
        self.holders.iter().position(|&held| held == Some(value)).map(|register| register as Register)
    }

    fn find(&self, value: Instance) -> Operand {
        let slot = || {
            self.spilled
                .iter()
                .position(|&held| held == Some(value))
                .map(|at| Operand::Stack(self.fixed_slots + at))
        };
        let found =
            self.holder(value).map(Operand::Register).or_else(slot).or(self.given.get(&value.0).copied());
        // Only totals are neither computed nor given.
        found.unwrap_or(Operand::Register(value.1 as Register))
    }

    fn in_register(&mut self, value: Instance, kept: &[Instance]) -> Register {
        let place = self.find(value);
        if let Operand::Register(register) = place {
            return register;
        }
        let register = self.vacant(kept);
        x86::copy(&mut self.code, register, place);
        self.holders[register as usize] = Some(value);
        register
    }

    /// Notes that an instruction has read these operands, and gives it a register, which may be one of theirs.
    fn result_register(&mut self, operands: &[Instance]) -> Register {
        let register = operands
            .iter()
            .find_map(|&x| self.expiring(x, operands))
            .unwrap_or_else(|| self.vacant(operands));
        self.consume(operands);
        register
    }

    fn consume(&mut self, operands: &[Instance]) {
        for value in operands {
            let reads = self.reads.get_mut(value).expect("every read was listed");
            reads.pop();
            if reads.is_empty() {
                self.holders
                    .iter_mut()
                    .chain(&mut self.spilled)
                    .for_each(|held| _ = held.take_if(|held| held == value));
            }
        }
    }

    /// A register that holds nothing, after evicting a value other than those `kept` if need be.
    fn vacant(&mut self, kept: &[Instance]) -> Register {
        let urgency = |register: &usize| match self.holders[*register] {
            None => usize::MAX,
            Some(value) if kept.contains(&value) => 0,
            Some(value) => 1 + self.reads[&value].last().expect("a held value is read again"),
        };
        let register = (self.totals..REGISTERS).max_by_key(urgency).expect("totals leave registers over");
        if let Some(value) = self.holders[register].take()
            && !self.given.contains_key(&value.0)
            && !self.spilled.contains(&Some(value))
        {
            let free = self.spilled.iter().position(Option::is_none).unwrap_or(self.spilled.len());
            self.spilled.resize(self.spilled.len().max(free + 1), None);
            self.spilled[free] = Some(value);
            self.most_slots = self.most_slots.max(self.fixed_slots + free + 1);
            x86::spill(&mut self.code, self.fixed_slots + free, register as Register);
        }
        register as Register
    }
}
