//! x86-64 with AVX-512, for loops whose streams are contiguous or fixed.
//!
//! A mask of the lane IR is a vector here too. `k1` has the lanes of a row's tail. Sequences of instructions use `k2`
//! and the last vector register as they like.

mod memory;
mod operations;

use iced_x86::Code::*;
use iced_x86::Register::{self as Named, K1, K2, R10, R10D, RSP, ZMM0};
use iced_x86::{IcedError, Instruction};
use tensorkiln_error::Result;
use tensorkiln_kernels::lanes::Primitive;

use crate::assembler::{Assembler, Control, Elements, Operand, Signature, repeated};
use crate::program::{Label, Operation, Register, Width};
use crate::x86::{X86, by_width, columns_left, emit, memory};

const TEMPORARY: Register = 31;

pub(crate) struct Avx512 {
    x86: X86,
    tail: Option<Tail>,
}

#[derive(Clone, Copy)]
struct Tail {
    end: Label,
    held: Width,
}

fn zmm(register: Register) -> Named {
    ZMM0 + u32::from(register)
}

/// Emits an instruction with one vector operand that may be in memory.
macro_rules! vector {
    ($code:expr, $($rest:tt)*) => {
        crate::x86::with_vector!(zmm, Avx512::VECTOR_BYTES, $code, $($rest)*)
    };
}
use vector;

impl Avx512 {
    /// Emits an instruction that, in a tail, leaves out the lanes past the last column: it clears them, or leaves them
    /// as they are. Their memory is not touched.
    fn within_row(&mut self, instruction: Result<Instruction, IcedError>, clears: bool) {
        self.x86.code.push(instruction.map(|mut instruction| {
            if self.tail.is_some() {
                instruction.set_op_mask(K1);
                instruction.set_zeroing_masking(clears);
            }
            instruction
        }));
    }

    /// Sets as many bits of `k1` as `r10` says.
    fn mask_tail(&mut self) {
        let (bits, code) = (self.x86.eax(), &mut self.x86.code);
        emit!(code, Mov_r32_imm32, bits, u32::MAX);
        emit!(code, VEX_Bzhi_r32_rm32_r32, bits, bits, R10D);
        emit!(code, VEX_Kmovw_kr_r32, K1, bits);
    }
}

impl Assembler for Avx512 {
    const REGISTERS: usize = TEMPORARY as usize;
    const VECTOR_BYTES: usize = 64;

    fn new(signature: Signature) -> Self {
        Self { x86: X86::new(signature, Self::VECTOR_BYTES), tail: None }
    }

    fn control(&mut self) -> &mut dyn Control {
        &mut self.x86
    }

    fn reads_memory(operation: Operation, position: usize) -> bool {
        position == 1 || matches!(operation, Operation::Basic(Primitive::MulAdd | Primitive::Select, _))
    }

    fn constant(&mut self, lanes: [u64; 4], width: Width) -> Operand {
        self.x86.constant(&repeated::<{ Self::VECTOR_BYTES }>(lanes, width))
    }

    fn copy(&mut self, to: Register, from: Operand) {
        operations::copy(&mut self.x86.code, to, from);
    }

    fn spill(&mut self, slot: usize, from: Register) {
        emit!(self.x86.code, EVEX_Vmovaps_zmmm512_k1z_zmm, memory(RSP, slot * Self::VECTOR_BYTES), zmm(from));
    }

    fn apply(&mut self, operation: Operation, to: Register, operands: &[Operand]) {
        operations::apply(&mut self.x86.code, operation, to, operands);
    }

    fn load(&mut self, to: Register, elements: Elements) {
        self.load_elements(to, elements);
    }

    fn store(&mut self, from: Register, elements: Elements) {
        self.store_elements(from, elements);
    }

    fn hold(&mut self, to: Register, from: Operand) {
        let Some(Tail { held, .. }) = self.tail else { return self.copy(to, from) };
        self.copy(TEMPORARY, from);
        let merge = by_width(held, EVEX_Vmovaps_zmm_k1z_zmmm512, EVEX_Vmovapd_zmm_k1z_zmmm512);
        self.within_row(Instruction::with2(merge, zmm(to), zmm(TEMPORARY)), false);
    }

    fn shift_lanes(&mut self, to: Register, from: Register, bytes: usize) {
        let rotate = EVEX_Valignd_zmm_k1z_zmm_zmmm512b32_imm8;
        emit!(self.x86.code, rotate, zmm(to), zmm(from), zmm(from), bytes as u32 / 4);
    }

    fn branch(&mut self, label: Label, mask: Register, width: Width, lanes: usize, if_any: bool) {
        emit!(self.x86.code, by_width(width, EVEX_Vpmovd2m_kr_zmm, EVEX_Vpmovq2m_kr_zmm), K2, zmm(mask));
        if self.tail.is_some() {
            emit!(self.x86.code, VEX_Ktestw_kr_kr, K1, K2);
        } else {
            emit!(self.x86.code, VEX_Kmovw_r32_kr, R10D, K2);
            emit!(self.x86.code, Test_rm32_imm32, R10D, (1u32 << lanes) - 1);
        }
        self.x86.code.jump(if if_any { Jne_rel32_64 } else { Je_rel32_64 }, label);
    }

    fn call(&mut self, entry: usize, slot: usize, lanes: usize, request: usize) {
        self.x86.call(entry, slot, self.tail.is_none().then_some(lanes), request);
        if self.tail.is_some() {
            columns_left(&mut self.x86.code, R10);
            self.mask_tail();
        }
    }

    fn start_tail(&mut self, held: Width) -> bool {
        let end = self.x86.new_label();
        columns_left(&mut self.x86.code, R10);
        self.x86.code.jump(Je_rel32_64, end);
        self.mask_tail();
        self.tail = Some(Tail { end, held });
        true
    }

    fn end_tail(&mut self) {
        self.tail.take().inspect(|tail| self.x86.bind(tail.end));
    }

    fn finish(self, stack_slots: usize) -> Result<(Vec<u8>, usize)> {
        self.x86.finish(stack_slots)
    }
}
