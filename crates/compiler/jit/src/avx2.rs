//! x86-64 with AVX2, FMA and F16C. Sequences of instructions use the last vector register as they like.

mod memory;
mod operations;

use iced_x86::Code::*;
use iced_x86::Register::RSP;
use tensorkiln_error::Result;
use tensorkiln_kernels::lanes::Primitive;

use crate::assembler::{Assembler, Control, Elements, Operand, Signature, repeated};
use crate::program::{Label, Operation, Register, Width};
use crate::x86::{X86, by_width, emit, memory, xmm, ymm};

const TEMPORARY: Register = 15;

pub(crate) struct Avx2(X86);

/// Emits an instruction with one vector operand that may be in memory.
macro_rules! vector {
    ($code:expr, $instruction:expr, [$($before:expr),*], $($rest:tt)*) => {
        crate::x86::with_vector!(ymm, Avx2::VECTOR_BYTES, $code, $instruction, [$(ymm($before)),*], $($rest)*)
    };
}
use vector;

impl Assembler for Avx2 {
    const REGISTERS: usize = TEMPORARY as usize;
    const VECTOR_BYTES: usize = 32;

    fn new(signature: Signature) -> Self {
        Self(X86::new(signature, Self::VECTOR_BYTES))
    }

    fn control(&mut self) -> &mut dyn Control {
        &mut self.0
    }

    fn reads_memory(operation: Operation, position: usize) -> bool {
        position == 1 || matches!(operation, Operation::Basic(Primitive::MulAdd, _))
    }

    fn constant(&mut self, lanes: [u64; 4], width: Width) -> Operand {
        self.0.constant(&repeated::<{ Self::VECTOR_BYTES }>(lanes, width))
    }

    fn copy(&mut self, to: Register, from: Operand) {
        if from != Operand::Register(to) {
            vector!(self.0.code, VEX_Vmovaps_ymm_ymmm256, [to], from);
        }
    }

    fn spill(&mut self, slot: usize, from: Register) {
        emit!(self.0.code, VEX_Vmovaps_ymmm256_ymm, memory(RSP, slot * Self::VECTOR_BYTES), ymm(from));
    }

    fn apply(&mut self, operation: Operation, to: Register, operands: &[Operand]) {
        operations::apply(&mut self.0.code, operation, to, operands);
    }

    fn load(&mut self, to: Register, elements: Elements) {
        self.load_elements(to, elements);
    }

    fn store(&mut self, from: Register, elements: Elements) {
        self.store_elements(from, elements);
    }

    fn shift_lanes(&mut self, to: Register, from: Register, bytes: usize) {
        match bytes {
            16 => emit!(self.0.code, VEX_Vextracti128_xmmm128_ymm_imm8, xmm(to), ymm(from), 1),
            _ => emit!(self.0.code, VEX_Vpsrldq_xmm_xmm_imm8, xmm(to), xmm(from), bytes as u32),
        }
    }

    fn branch(&mut self, label: Label, mask: Register, width: Width, lanes: usize, if_any: bool) {
        let (signs, code) = (self.0.eax(), &mut self.0.code);
        emit!(code, by_width(width, VEX_Vmovmskps_r32_ymm, VEX_Vmovmskpd_r32_ymm), signs, ymm(mask));
        emit!(code, Test_EAX_imm32, signs, (1u32 << lanes) - 1);
        code.jump(if if_any { Jne_rel32_64 } else { Je_rel32_64 }, label);
    }

    fn call(&mut self, entry: usize, slot: usize, lanes: usize, request: usize) {
        self.0.call(entry, slot, Some(lanes), request);
    }

    fn finish(self, stack_slots: usize) -> Result<(Vec<u8>, usize)> {
        self.0.finish(stack_slots)
    }
}
