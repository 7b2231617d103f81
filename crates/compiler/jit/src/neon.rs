//! AArch64's vectors of 128 bits. Sequences of instructions use the last two registers as they like.
#![expect(clippy::useless_conversion, reason = "`dynasm` converts the number of each register")]

mod memory;
mod operations;
mod pairs;

use dynasmrt::DynasmApi;
use tensorkiln_error::Result;
use tensorkiln_kernels::lanes::Primitive;

use crate::arm::{Arm, Condition, emit};
use crate::assembler::{Assembler, Control, Elements, Operand, Signature, repeated};
use crate::program::{Label, Operation, Register, Width};
pub(crate) use pairs::Pairs;

const TEMPORARY: Register = 30;
const SECOND_TEMPORARY: Register = 31;

pub(crate) struct Neon(Arm);

impl Assembler for Neon {
    const REGISTERS: usize = TEMPORARY as usize;
    const VECTOR_BYTES: usize = 16;

    fn new(signature: Signature) -> Self {
        Self(Arm::new(signature))
    }

    fn control(&mut self) -> &mut dyn Control {
        &mut self.0
    }

    fn reads_memory(_: Operation, _: usize) -> bool {
        false
    }

    fn overwrites(operation: Operation, position: usize) -> bool {
        position == 2 || !matches!(operation, Operation::Basic(Primitive::MulAdd, _))
    }

    fn constant(&mut self, lanes: [u64; 4], width: Width) -> Operand {
        self.0.constant(repeated(lanes, width))
    }

    fn copy(&mut self, to: Register, from: Operand) {
        match from {
            Operand::Register(from) if from == to => {}
            Operand::Register(from) => emit!(self.0; mov V(to).B16, V(from).B16),
            Operand::Stack(slot) => self.load_bytes(to, Arm::slot(slot), Self::VECTOR_BYTES),
            Operand::Constant(index) => self.load_bytes(to, Arm::pooled(index), Self::VECTOR_BYTES),
        }
    }

    fn spill(&mut self, slot: usize, from: Register) {
        self.store_bytes(from, Arm::slot(slot), Self::VECTOR_BYTES);
    }

    fn apply(&mut self, operation: Operation, to: Register, operands: &[Operand]) {
        use Operand::Register as In;
        match *operands {
            [In(x)] => self.unary(operation, to, x),
            [In(x), In(y)] => self.binary(operation, to, x, y),
            [In(x), In(y), In(z)] => self.ternary(operation, to, [x, y, z]),
            _ => unreachable!("{operation:?} cannot read these operands"),
        }
    }

    fn load(&mut self, to: Register, elements: Elements) {
        self.load_elements(to, elements);
    }

    fn store(&mut self, from: Register, elements: Elements) {
        self.store_elements(from, elements);
    }

    fn shift_lanes(&mut self, to: Register, from: Register, bytes: usize) {
        emit!(self.0; ext V(to).B16, V(from).B16, V(from).B16, bytes as u32);
    }

    fn branch(&mut self, label: Label, mut mask: Register, width: Width, lanes: usize, if_any: bool) {
        let mut bits = u32::from(width.bits()) * lanes as u32;
        if bits > 64 {
            emit!(self.0; xtn V(TEMPORARY).H4, V(mask).S4);
            (mask, bits) = (TEMPORARY, bits / 2);
        }
        emit!(self.0; fmov x11, D(mask); cmp xzr, x11, LSL 64 - bits);
        self.0.jump_if(if if_any { Condition::Different } else { Condition::Equal }, label);
    }

    fn call(&mut self, entry: usize, slot: usize, lanes: usize, request: usize) {
        self.0.call(entry, slot, lanes, request);
    }

    fn finish(self, stack_slots: usize) -> Result<(Vec<u8>, usize)> {
        self.0.finish(stack_slots)
    }
}
