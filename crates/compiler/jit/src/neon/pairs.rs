//! Vectors of four lanes of either width, which small programs need. Each is two registers, two slots or two
//! constants in a row. `Single` lanes use only the first.

use dynasmrt::DynasmApi;
use smallvec::SmallVec;
use tensorkiln_error::Result;

use super::{Neon, SECOND_TEMPORARY, TEMPORARY};
use crate::arm::emit;
use crate::assembler::{Assembler, Control, Elements, Operand, Signature};
use crate::program::Width::{self, Double, Single};
use crate::program::{Label, Operation, Place, Register};

pub(crate) struct Pairs {
    neon: Neon,
    /// For each constant, those that hold it: one or two.
    constants: Vec<SmallVec<[Operand; 2]>>,
}

fn halves(pair: Register) -> [Register; 2] {
    [2 * pair, 2 * pair + 1]
}

/// The elements that go with the first register, and with the second if any do.
fn split(elements: Elements) -> (Elements, Option<Elements>) {
    let first = Elements { offset: elements.offset.map(|pair| halves(pair)[0]), ..elements };
    match elements.place {
        Place::Memory { base, offset, lanes }
            if elements.lanes * elements.format.bytes() > Neon::VECTOR_BYTES =>
        {
            let place = Place::Memory { base, offset: offset + Neon::VECTOR_BYTES, lanes };
            (Elements { lanes: 2, ..first }, Some(Elements { place, lanes: 2, ..first }))
        }
        _ => (first, None),
    }
}

impl Pairs {
    fn shuffle_doubles(&mut self, order: [u8; 4], to: Register, x: Register) {
        let [low, high] = halves(to);
        // The first half must not be overwritten before the second has read it.
        let first = if to == x { TEMPORARY } else { low };
        for (to, lanes) in [(first, [order[0], order[1]]), (high, [order[2], order[3]])] {
            let [a, b] = lanes.map(|lane| halves(x)[usize::from(lane / 2)]);
            match lanes.map(|lane| lane % 2) {
                [0, 0] => emit!(self.neon.0; zip1 V(to).D2, V(a).D2, V(b).D2),
                [1, 1] => emit!(self.neon.0; zip2 V(to).D2, V(a).D2, V(b).D2),
                [1, 0] => emit!(self.neon.0; ext V(to).B16, V(a).B16, V(b).B16, 8),
                _ if a == b => self.neon.copy(to, Operand::Register(a)),
                _ => self.neon.binary(Operation::Blend(0b10, Double), to, a, b),
            }
        }
        self.neon.copy(low, Operand::Register(first));
    }
}

impl Assembler for Pairs {
    const REGISTERS: usize = Neon::REGISTERS / 2;
    const VECTOR_BYTES: usize = 2 * Neon::VECTOR_BYTES;

    fn new(signature: Signature) -> Self {
        Self { neon: Neon::new(signature), constants: Vec::new() }
    }

    fn control(&mut self) -> &mut dyn Control {
        self.neon.control()
    }

    fn reads_memory(operation: Operation, position: usize) -> bool {
        Neon::reads_memory(operation, position)
    }

    fn overwrites(operation: Operation, position: usize) -> bool {
        Neon::overwrites(operation, position)
    }

    fn constant(&mut self, [a, b, c, d]: [u64; 4], width: Width) -> Operand {
        let parts = [[a, b, c, d], [c, d, a, b]].into_iter().take(width.bytes() / 4);
        self.constants.push(parts.map(|lanes| self.neon.constant(lanes, width)).collect());
        Operand::Constant(self.constants.len() - 1)
    }

    fn copy(&mut self, to: Register, from: Operand) {
        let parts = match from {
            Operand::Register(pair) => halves(pair).map(Operand::Register).into(),
            Operand::Stack(slot) => [2 * slot, 2 * slot + 1].map(Operand::Stack).into(),
            Operand::Constant(index) => self.constants[index].clone(),
        };
        halves(to).into_iter().zip(parts).for_each(|(to, from)| self.neon.copy(to, from));
    }

    fn spill(&mut self, slot: usize, from: Register) {
        (2 * slot..).zip(halves(from)).for_each(|(slot, from)| self.neon.spill(slot, from));
    }

    fn apply(&mut self, operation: Operation, to: Register, operands: &[Operand]) {
        use Operation::*;
        let pair = |operand: &Operand| match *operand {
            Operand::Register(pair) => pair,
            _ => unreachable!("no operand stays in memory"),
        };
        let half = |half: usize| -> SmallVec<[Operand; 3]> {
            operands.iter().map(|operand| Operand::Register(halves(pair(operand))[half])).collect()
        };
        let ([low, high], [x, _]) = (halves(to), halves(pair(&operands[0])));
        match operation {
            Shuffle(order, Double) => self.shuffle_doubles(order, to, pair(&operands[0])),
            Blend(lanes, Double) => {
                self.neon.apply(operation, low, &half(0));
                self.neon.apply(Blend(lanes >> 2, Double), high, &half(1));
            }
            SignExtend | ZeroExtend | FloatToDouble | IntToDouble => {
                self.neon.shift_lanes(high, x, 8);
                self.neon.unary(operation, high, high);
                self.neon.unary(operation, low, x);
            }
            _ => {
                self.neon.apply(operation, low, &half(0));
                if operation.has_double_lanes() {
                    self.neon.apply(operation, high, &half(1));
                }
                if matches!(operation, LowHalf | DoubleToFloat | DoubleToInt) {
                    emit!(self.neon.0; zip1 V(low).D2, V(low).D2, V(high).D2);
                }
            }
        }
    }

    /// The first half comes last, since it may hold the offset.
    fn load(&mut self, to: Register, elements: Elements) {
        let ([low, high], (first, second)) = (halves(to), split(elements));
        second.inspect(|&second| self.neon.load(high, second));
        self.neon.load(low, first);
        if elements.lanes == 1 && elements.format.bytes() == 8 {
            self.neon.copy(high, Operand::Register(low));
        }
    }

    fn store(&mut self, from: Register, elements: Elements) {
        let ([low, high], (first, second)) = (halves(from), split(elements));
        self.neon.store(low, first);
        second.inspect(|&second| self.neon.store(high, second));
    }

    fn shift_lanes(&mut self, _: Register, _: Register, _: usize) {
        unreachable!("only loops fold their lanes this way")
    }

    fn branch(&mut self, label: Label, mask: Register, width: Width, lanes: usize, if_any: bool) {
        let [low, high] = halves(mask);
        if width == Double && lanes > 2 {
            emit!(self.neon.0; uzp1 V(SECOND_TEMPORARY).S4, V(low).S4, V(high).S4);
            return self.neon.branch(label, SECOND_TEMPORARY, Single, lanes, if_any);
        }
        self.neon.branch(label, low, width, lanes, if_any);
    }

    fn call(&mut self, entry: usize, slot: usize, lanes: usize, request: usize) {
        self.neon.call(entry, 2 * slot, lanes, request);
    }

    fn finish(self, stack_slots: usize) -> Result<(Vec<u8>, usize)> {
        self.neon.finish(2 * stack_slots)
    }
}
