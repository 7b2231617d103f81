//! What AVX2 and AVX-512 share: the stack frame, jumps, addresses and calls, in the System V convention.
//!
//! | Register | In a loop | In a small program |
//! |---|---|---|
//! | `rdi`, `rsi` | The streams' addresses, and their strides | The bases, and the function that polls |
//! | `rdx` | The rows that are left | That function's argument |
//! | `rcx` | The number of columns | The instructions until the next poll |
//! | `r8` | The current column | The usual base |
//! | `r9` | The constants | The constants |
//!
//! Sequences of instructions use `rax` and `r10` as they like.

mod encoder;

use iced_x86::Code::*;
use iced_x86::MemoryOperand;
use iced_x86::Register::{
    self as Named, EAX, ECX, R8, R8D, R9, R10, R10D, RAX, RBP, RCX, RDI, RDX, RIP, RSI, RSP, XMM0, YMM0,
};
use tensorkiln_error::Result;

use crate::assembler::{
    Control, Elements, FIRST_OWN_LABEL, INSTRUCTIONS_PER_POLL, Operand, PROBE_BYTES, Signature,
};
use crate::program::{Label, Motion, Place, Register, Width};
pub(crate) use encoder::{Encoder, emit, memory};

/// The registers that a call may change, and that the function needs. An even number keeps the stack aligned.
const KEPT: [Named; 6] = [RDI, RSI, RDX, RCX, R8, R9];

/// The function's first instruction after its prologue.
const START: Label = FIRST_OWN_LABEL;

/// Rounds to the nearest, and raises no flag.
pub(crate) const NEAREST: u32 = 8;

pub(crate) struct X86 {
    pub code: Encoder,
    signature: Signature,
    vector_bytes: usize,
    constants: Vec<u8>,
    last_label: Label,
    /// The stream or the base whose address is there.
    in_rax: Option<usize>,
    /// Where the last unconditional jump ended.
    after_jump: Option<usize>,
}

pub(crate) fn ymm(register: Register) -> Named {
    YMM0 + u32::from(register)
}

pub(crate) fn xmm(register: Register) -> Named {
    XMM0 + u32::from(register)
}

pub(crate) fn by_width(width: Width, single: iced_x86::Code, double: iced_x86::Code) -> iced_x86::Code {
    if width == Width::Double { double } else { single }
}

/// Emits an instruction with one vector operand that may be in memory. `$name` names the registers of vectors of so
/// many bytes.
macro_rules! with_vector {
    ($name:ident, $bytes:expr, $code:expr, $instruction:expr, [$($before:expr),*], $operand:expr $(, $after:expr)?) => {
        match $operand {
            Operand::Register(register) => emit!($code, $instruction, $($before,)* $name(register) $(, $after)?),
            Operand::Stack(slot) => {
                emit!($code, $instruction, $($before,)* memory(iced_x86::Register::RSP, slot * $bytes) $(, $after)?)
            }
            Operand::Constant(index) => {
                emit!($code, $instruction, $($before,)* memory(iced_x86::Register::R9, index * $bytes) $(, $after)?)
            }
        }
    };
}
pub(crate) use with_vector;

/// Which of the forms 132, 213 and 231 of a multiply-add leaves `x * y + z` in `to`, and its other two operands. For
/// the last form, `to` must hold `z`. At most one operand is in memory.
pub(crate) fn multiply_add_form(to: Register, [x, y, z]: [Operand; 3]) -> (usize, Register, Operand) {
    let result = Operand::Register(to);
    let (x, y) = if y == result || !matches!(x, Operand::Register(_)) { (y, x) } else { (x, y) };
    match (x, y, z) {
        (_, Operand::Register(y), z) if x == result => (1, y, z),
        (_, y, Operand::Register(z)) if x == result => (0, z, y),
        (Operand::Register(x), y, _) => (2, x, y),
        _ => unreachable!("an instruction has one operand in memory"),
    }
}

impl X86 {
    pub fn new(signature: Signature, vector_bytes: usize) -> Self {
        let (mut code, constants) = (Encoder::new(), Vec::new());
        code.bind(START);
        Self { code, signature, vector_bytes, constants, last_label: START, in_rax: None, after_jump: None }
    }

    pub fn constant(&mut self, vector: &[u8]) -> Operand {
        self.constants.extend(vector);
        Operand::Constant(self.constants.len() / self.vector_bytes - 1)
    }

    /// `rax`, for other uses than an address.
    pub fn eax(&mut self) -> Named {
        self.in_rax = None;
        EAX
    }

    fn streams(&self) -> usize {
        let Signature::Rows { streams } = self.signature else { unreachable!("only loops have streams") };
        streams
    }

    /// Where the first element is. For a strided stream that is at `rax`, and `r10` is the step.
    pub fn locate(&mut self, elements: Elements) -> MemoryOperand {
        let bytes = elements.format.bytes();
        match elements.place {
            Place::Stream { stream, motion: Motion::Strided, byte } => {
                let stride = memory(RSI, 8 * (self.streams() + stream));
                emit!(self.code, Mov_r64_rm64, R10, stride);
                emit!(self.code, Lea_r64_m, RAX, memory(R8, elements.ahead));
                emit!(self.code, Imul_r64_rm64, RAX, R10);
                emit!(self.code, Add_r64_rm64, RAX, memory(RDI, 8 * stream));
                self.in_rax = None;
                memory(RAX, byte)
            }
            Place::Stream { stream, motion, byte } => {
                if self.in_rax.replace(stream) != Some(stream) {
                    emit!(self.code, Mov_r64_rm64, RAX, memory(RDI, 8 * stream));
                }
                let moving =
                    MemoryOperand { index: R8, scale: bytes as u32, ..memory(RAX, elements.ahead * bytes) };
                if motion == Motion::Fixed { memory(RAX, byte) } else { moving }
            }
            Place::Memory { base, offset, .. } => {
                let at = self.locate_in_base(base, offset);
                let Some(more) = elements.offset else { return at };
                emit!(self.code, VEX_Vmovd_rm32_xmm, R10D, xmm(more));
                MemoryOperand { index: R10, scale: 1, ..at }
            }
        }
    }

    fn locate_in_base(&mut self, base: usize, offset: usize) -> MemoryOperand {
        if i32::try_from(offset).is_err() {
            emit!(self.code, Mov_r64_imm64, RAX, offset as u64);
            emit!(self.code, Add_r64_rm64, RAX, memory(RDI, 8 * base));
            self.in_rax = None;
            return memory(RAX, 0);
        }
        if matches!(self.signature, Signature::SmallProgram { usual_base } if usual_base == base) {
            return memory(R8, offset);
        }
        if self.in_rax.replace(base) != Some(base) {
            emit!(self.code, Mov_r64_rm64, RAX, memory(RDI, 8 * base));
        }
        memory(RAX, offset)
    }

    /// Calls one of the library's functions, on so many lanes or else on the columns that are left.
    pub fn call(&mut self, entry: usize, slot: usize, lanes: Option<usize>, request: usize) {
        let vectors = memory(RSP, 8 * KEPT.len() + slot * self.vector_bytes);
        self.call_out(|code| {
            emit!(code, Lea_r64_m, RDI, vectors);
            match lanes {
                Some(lanes) => emit!(code, Mov_r64_imm64, RSI, lanes as u64),
                None => columns_left(code, RSI),
            }
            emit!(code, Mov_r64_imm64, RDX, request as u64);
            emit!(code, Mov_r64_imm64, RAX, entry as u64);
        });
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

    pub fn finish(self, stack_slots: usize) -> Result<(Vec<u8>, usize)> {
        let (mut code, frame) = (self.code, stack_slots * self.vector_bytes);
        code.align(self.vector_bytes);
        let constants = code.here();
        code.data(&self.constants);

        // The entry comes last, when the size of the stack frame is known.
        let entry = code.here();
        emit!(code, Push_r64, RBP);
        emit!(code, Mov_r64_rm64, RBP, RSP);
        emit!(code, And_rm64_imm8, RSP, -(self.vector_bytes as i32));
        // Windows also grows a stack only a page at a time.
        for _ in 0..frame / PROBE_BYTES {
            emit!(code, Sub_rm64_imm32, RSP, PROBE_BYTES as i32);
            emit!(code, Mov_rm64_r64, memory(RSP, 0), RAX);
        }
        emit!(code, Sub_rm64_imm32, RSP, (frame % PROBE_BYTES) as i32);
        emit!(code, Lea_r64_m, R9, MemoryOperand::with_base_displ(RIP, constants as i64));
        if let Signature::SmallProgram { usual_base } = self.signature {
            emit!(code, Mov_r64_rm64, R8, memory(RDI, 8 * usual_base));
            emit!(code, Mov_r32_imm32, ECX, INSTRUCTIONS_PER_POLL);
        }
        code.jump(Jmp_rel32_64, START);
        Ok((code.finish()?, entry))
    }
}

/// Counts the columns of the row that are still to do, and sets the flags by that number.
pub(crate) fn columns_left(code: &mut Encoder, to: Named) {
    emit!(code, Mov_r64_rm64, to, RCX);
    emit!(code, Sub_r64_rm64, to, R8);
}

impl Control for X86 {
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
}
