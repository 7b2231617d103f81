//! x86-64 with AVX2, FMA and F16C, in the System V calling convention.
//!
//! | Register | In a loop | In a small program |
//! |---|---|---|
//! | `rdi`, `rsi` | The streams' addresses, and their strides | The bases, and the function that polls |
//! | `rdx` | The rows that are left | That function's argument |
//! | `rcx` | The number of columns | The instructions until the next poll |
//! | `r8` | The current column | The usual base |
//! | `r9` | The constants | The constants |
//!
//! Sequences of instructions use `rax`, `r10` and the last vector register as they like.

mod encoder;
mod memory;
mod operations;

use iced_x86::Code::*;
use iced_x86::MemoryOperand;
use iced_x86::Register::{
    self as Named, EAX, ECX, R8, R8D, R9, RAX, RBP, RCX, RDI, RDX, RIP, RSI, RSP, XMM0, YMM0,
};
use tensorkiln_error::Result;
use tensorkiln_kernels::lanes::Primitive;

use crate::assembler::{Assembler, Elements, FIRST_OWN_LABEL, Operand, Signature};
use crate::program::{Label, Operation, Register, Width};
use encoder::{Encoder, emit, memory};

const TEMPORARY: Register = 15;
const PAGE_BYTES: usize = 4096;

/// About a tenth of a millisecond.
const INSTRUCTIONS_PER_POLL: u32 = 1 << 19;

/// The registers that a call may change, and that the function needs. An even number keeps the stack aligned.
const KEPT: [Named; 6] = [RDI, RSI, RDX, RCX, R8, R9];

/// The function's first instruction after its prologue.
const START: Label = FIRST_OWN_LABEL;

pub(crate) struct Avx2 {
    code: Encoder,
    signature: Signature,
    constants: Vec<[u8; Self::VECTOR_BYTES]>,
    last_label: Label,
    /// The stream or the base whose address is there.
    in_rax: Option<usize>,
    /// Where the last unconditional jump ended.
    after_jump: Option<usize>,
}

fn ymm(register: Register) -> Named {
    YMM0 + u32::from(register)
}

fn xmm(register: Register) -> Named {
    XMM0 + u32::from(register)
}

/// Emits an instruction with one vector operand that may be in memory.
macro_rules! vector {
    ($code:expr, $instruction:expr, [$($before:expr),*], $operand:expr $(, $after:expr)?) => {
        match $operand {
            Operand::Register(register) => emit!($code, $instruction, $(ymm($before),)* ymm(register) $(, $after)?),
            Operand::Stack(slot) => {
                emit!($code, $instruction, $(ymm($before),)* memory(Named::RSP, slot * Avx2::VECTOR_BYTES) $(, $after)?)
            }
            Operand::Constant(index) => {
                emit!($code, $instruction, $(ymm($before),)* memory(Named::R9, index * Avx2::VECTOR_BYTES) $(, $after)?)
            }
        }
    };
}
use vector;

impl Avx2 {
    fn pattern(&mut self, bytes: [u8; Self::VECTOR_BYTES]) -> Operand {
        self.constants.push(bytes);
        Operand::Constant(self.constants.len() - 1)
    }

    /// Calls the function in `rax`, after `pass` has set its arguments.
    fn call_out(&mut self, pass: impl FnOnce(&mut Encoder)) {
        KEPT.into_iter().for_each(|register| emit!(self.code, Push_r64, register));
        pass(&mut self.code);
        emit!(self.code, VEX_Vzeroupper);
        emit!(self.code, Call_rm64, RAX);
        KEPT.into_iter().rev().for_each(|register| emit!(self.code, Pop_r64, register));
        self.in_rax = None;
    }
}

impl Assembler for Avx2 {
    const REGISTERS: usize = TEMPORARY as usize;
    const VECTOR_BYTES: usize = 32;

    fn new(signature: Signature) -> Self {
        let mut code = Encoder::new();
        code.bind(START);
        Self { code, signature, constants: Vec::new(), last_label: START, in_rax: None, after_jump: None }
    }

    fn reads_memory(operation: Operation, position: usize) -> bool {
        position == 1 || matches!(operation, Operation::Basic(Primitive::MulAdd, _))
    }

    fn constant(&mut self, lanes: [u64; 4], width: Width) -> Operand {
        let size = width.bytes();
        self.pattern(std::array::from_fn(|byte| lanes[byte / size % 4].to_le_bytes()[byte % size]))
    }

    fn copy(&mut self, to: Register, from: Operand) {
        if from != Operand::Register(to) {
            vector!(self.code, VEX_Vmovaps_ymm_ymmm256, [to], from);
        }
    }

    fn spill(&mut self, slot: usize, from: Register) {
        emit!(self.code, VEX_Vmovaps_ymmm256_ymm, memory(RSP, slot * Self::VECTOR_BYTES), ymm(from));
    }

    fn apply(&mut self, operation: Operation, to: Register, operands: &[Operand]) {
        operations::apply(&mut self.code, operation, to, operands);
    }

    fn load(&mut self, to: Register, elements: Elements) {
        self.load_elements(to, elements);
    }

    fn store(&mut self, from: Register, elements: Elements) {
        self.store_elements(from, elements);
    }

    fn shift_lanes(&mut self, to: Register, from: Register, bytes: usize) {
        match bytes {
            16 => emit!(self.code, VEX_Vextracti128_xmmm128_ymm_imm8, xmm(to), ymm(from), 1),
            _ => emit!(self.code, VEX_Vpsrldq_xmm_xmm_imm8, xmm(to), xmm(from), bytes as u32),
        }
    }

    fn call(&mut self, entry: usize, slot: usize, lanes: usize, request: usize) {
        self.call_out(|code| {
            emit!(code, Lea_r64_m, RDI, memory(RSP, 8 * KEPT.len() + slot * Self::VECTOR_BYTES));
            for (register, value) in [(RSI, lanes), (RDX, request), (RAX, entry)] {
                emit!(code, Mov_r64_imm64, register, value as u64);
            }
        });
    }

    fn new_label(&mut self) -> Label {
        self.last_label += 1;
        self.last_label
    }

    fn bind(&mut self, label: Label) {
        // Nothing falls into the head of a loop, so aligning it is free.
        if self.after_jump == Some(self.code.here()) {
            self.code.align(16);
        }
        self.code.bind(label);
        (self.in_rax, self.after_jump) = (None, None);
    }

    fn jump(&mut self, label: Label) {
        self.code.jump(Jmp_rel32_64, label);
        self.after_jump = Some(self.code.here());
    }

    fn branch(&mut self, label: Label, mask: Register, width: Width, lanes: usize, if_any: bool) {
        emit!(
            self.code,
            if width == Width::Double { VEX_Vmovmskpd_r32_ymm } else { VEX_Vmovmskps_r32_ymm },
            EAX,
            ymm(mask)
        );
        emit!(self.code, Test_EAX_imm32, EAX, (1u32 << lanes) - 1);
        self.code.jump(if if_any { Jne_rel32_64 } else { Je_rel32_64 }, label);
        self.in_rax = None;
    }

    fn leave(&mut self, code: u32) {
        emit!(self.code, Mov_r32_imm32, EAX, code);
        emit!(self.code, VEX_Vzeroupper);
        emit!(self.code, Leaveq);
        emit!(self.code, Retnq);
    }

    fn start_row(&mut self) {
        emit!(self.code, Xor_r32_rm32, R8D, R8D);
    }

    fn advance_columns(&mut self, step: usize) {
        emit!(self.code, Add_rm64_imm8, R8, step as i32);
    }

    fn jump_if_columns_left(&mut self, label: Label, at_least: usize) {
        emit!(self.code, Lea_r64_m, RAX, memory(R8, at_least));
        emit!(self.code, Cmp_r64_rm64, RAX, RCX);
        self.code.jump(Jbe_rel32_64, label);
        self.in_rax = None;
    }

    fn next_row(&mut self, label: Label) {
        for stream in 0..self.streams() {
            emit!(self.code, Mov_r64_rm64, RAX, memory(RSI, 8 * stream));
            emit!(self.code, Add_rm64_r64, memory(RDI, 8 * stream), RAX);
        }
        emit!(self.code, Dec_rm64, RDX);
        self.code.jump(Jne_rel32_64, label);
    }

    fn jump_unless_due(&mut self, label: Label, cost: usize) {
        emit!(self.code, Sub_rm32_imm32, ECX, cost as u32);
        self.code.jump(Jns_rel32_64, label);
    }

    fn poll(&mut self, code: u32) {
        self.call_out(|code| {
            emit!(code, Mov_r64_rm64, RAX, RSI);
            emit!(code, Mov_r64_rm64, RDI, RDX);
        });
        let goes_on = self.new_label();
        emit!(self.code, Mov_r32_imm32, ECX, INSTRUCTIONS_PER_POLL);
        emit!(self.code, Test_rm8_r8, Named::AL, Named::AL);
        self.code.jump(Jne_rel32_64, goes_on);
        self.leave(code);
        self.bind(goes_on);
    }

    fn finish(self, stack_slots: usize) -> Result<(Vec<u8>, usize)> {
        let (mut code, frame) = (self.code, stack_slots * Self::VECTOR_BYTES);
        code.align(Self::VECTOR_BYTES);
        let constants = code.here();
        code.data(self.constants.as_flattened());

        // The entry comes last, when the size of the stack frame is known.
        let entry = code.here();
        emit!(code, Push_r64, RBP);
        emit!(code, Mov_r64_rm64, RBP, RSP);
        emit!(code, And_rm64_imm8, RSP, -(Self::VECTOR_BYTES as i32));
        // Each page is touched in turn, so that a large frame cannot step over the stack's guard.
        for _ in 0..frame / PAGE_BYTES {
            emit!(code, Sub_rm64_imm32, RSP, PAGE_BYTES as i32);
            emit!(code, Mov_rm64_r64, memory(RSP, 0), RAX);
        }
        emit!(code, Sub_rm64_imm32, RSP, (frame % PAGE_BYTES) as i32);
        emit!(code, Lea_r64_m, R9, MemoryOperand::with_base_displ(RIP, constants as i64));
        if let Signature::SmallProgram { usual_base } = self.signature {
            emit!(code, Mov_r64_rm64, R8, memory(RDI, 8 * usual_base));
            emit!(code, Mov_r32_imm32, ECX, INSTRUCTIONS_PER_POLL);
        }
        code.jump(Jmp_rel32_64, START);
        Ok((code.finish()?, entry))
    }
}
