//! The AVX2 instructions for each primitive and each way of reaching memory.

use iced_x86::Code::*;
use iced_x86::MemoryOperand;
use iced_x86::Register::{self as Named, R8, R9, R10, RAX, RDI, RSI, RSP, XMM0, YMM0};
use tensorkiln_kernels::lanes::Primitive;

use super::assembler::{Assembler, emit};
use crate::loops::Motion;

pub(super) const LANES: usize = 8;
pub(super) const VECTOR_BYTES: usize = 32;

pub(super) type Register = u8;

/// Never holds a value: sequences of instructions use it as they like.
pub(super) const TEMPORARY: Register = 15;

/// Whether a block handles a vector of columns, or one column in every lane.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Width {
    Vector,
    Element,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Operand {
    Register(Register),
    Stack(usize),
    Constant(usize),
}

fn ymm(register: Register) -> Named {
    YMM0 + u32::from(register)
}

fn xmm(register: Register) -> Named {
    XMM0 + u32::from(register)
}

pub(super) fn memory(base: Named, displacement: usize) -> MemoryOperand {
    MemoryOperand::with_base_displ_size(base, displacement as i64, u32::from(displacement != 0))
}

/// Emits an instruction with one vector operand that may be in memory.
macro_rules! vector {
    ($code:expr, $instruction:expr, [$($before:expr),*], $operand:expr $(, $after:expr)?) => {
        match $operand {
            Operand::Register(register) => emit!($code, $instruction, $(ymm($before),)* ymm(register) $(, $after)?),
            Operand::Stack(slot) => emit!($code, $instruction, $(ymm($before),)* memory(RSP, slot * VECTOR_BYTES) $(, $after)?),
            Operand::Constant(index) => emit!($code, $instruction, $(ymm($before),)* memory(R9, index * VECTOR_BYTES) $(, $after)?),
        }
    };
}

pub(super) fn copy(code: &mut Assembler, to: Register, from: Operand) {
    if from != Operand::Register(to) {
        vector!(code, VEX_Vmovaps_ymm_ymmm256, [to], from);
    }
}

pub(super) fn spill(code: &mut Assembler, slot: usize, from: Register) {
    emit!(code, VEX_Vmovaps_ymmm256_ymm, memory(RSP, slot * VECTOR_BYTES), ymm(from));
}

pub(super) fn unary(code: &mut Assembler, primitive: Primitive, to: Register, x: Register) {
    const QUIETLY: u32 = 8;
    let (to, x) = (ymm(to), ymm(x));
    match primitive {
        Primitive::Sqrt => emit!(code, VEX_Vsqrtps_ymm_ymmm256, to, x),
        Primitive::Round => emit!(code, VEX_Vroundps_ymm_ymmm256_imm8, to, x, QUIETLY),
        Primitive::Floor => emit!(code, VEX_Vroundps_ymm_ymmm256_imm8, to, x, QUIETLY | 1),
        Primitive::Ceil => emit!(code, VEX_Vroundps_ymm_ymmm256_imm8, to, x, QUIETLY | 2),
        Primitive::ShiftLeft(count) => emit!(code, VEX_Vpslld_ymm_ymm_imm8, to, x, u32::from(count)),
        Primitive::ShiftRight(count) => emit!(code, VEX_Vpsrad_ymm_ymm_imm8, to, x, u32::from(count)),
        Primitive::IntToFloat => emit!(code, VEX_Vcvtdq2ps_ymm_ymmm256, to, x),
        Primitive::Truncate => emit!(code, VEX_Vcvttps2dq_ymm_ymmm256, to, x),
        _ => unreachable!("{primitive:?} takes more than one operand"),
    }
}

pub(super) fn binary(code: &mut Assembler, primitive: Primitive, to: Register, x: Register, y: Operand) {
    let mut compare = |predicate: u32| vector!(code, VEX_Vcmpps_ymm_ymm_ymmm256_imm8, [to, x], y, predicate);
    let instruction = match primitive {
        Primitive::Eq => return compare(0),
        Primitive::Lt => return compare(1),
        Primitive::Le => return compare(2),
        Primitive::Ne => return compare(4),
        Primitive::Add => VEX_Vaddps_ymm_ymm_ymmm256,
        Primitive::Sub => VEX_Vsubps_ymm_ymm_ymmm256,
        Primitive::Mul => VEX_Vmulps_ymm_ymm_ymmm256,
        Primitive::Div => VEX_Vdivps_ymm_ymm_ymmm256,
        Primitive::Max => VEX_Vmaxps_ymm_ymm_ymmm256,
        Primitive::Min => VEX_Vminps_ymm_ymm_ymmm256,
        Primitive::IntAdd => VEX_Vpaddd_ymm_ymm_ymmm256,
        Primitive::IntSub => VEX_Vpsubd_ymm_ymm_ymmm256,
        Primitive::IntMul => VEX_Vpmulld_ymm_ymm_ymmm256,
        Primitive::IntMax => VEX_Vpmaxsd_ymm_ymm_ymmm256,
        Primitive::IntMin => VEX_Vpminsd_ymm_ymm_ymmm256,
        Primitive::IntEq => VEX_Vpcmpeqd_ymm_ymm_ymmm256,
        Primitive::IntGt => VEX_Vpcmpgtd_ymm_ymm_ymmm256,
        Primitive::And => VEX_Vandps_ymm_ymm_ymmm256,
        Primitive::Or => VEX_Vorps_ymm_ymm_ymmm256,
        Primitive::Xor => VEX_Vxorps_ymm_ymm_ymmm256,
        _ => unreachable!("{primitive:?} does not take two operands"),
    };
    vector!(code, instruction, [to, x], y);
}

/// `to = to * y + z`. At most one of them is in memory.
pub(super) fn multiply_then_add(code: &mut Assembler, to: Register, y: Operand, z: Operand) {
    match (y, z) {
        (Operand::Register(y), z) => vector!(code, VEX_Vfmadd213ps_ymm_ymm_ymmm256, [to, y], z),
        (y, Operand::Register(z)) => vector!(code, VEX_Vfmadd132ps_ymm_ymm_ymmm256, [to, z], y),
        _ => unreachable!("an instruction has one operand in memory"),
    }
}

/// `to += x * y`.
pub(super) fn add_product(code: &mut Assembler, to: Register, x: Register, y: Operand) {
    vector!(code, VEX_Vfmadd231ps_ymm_ymm_ymmm256, [to, x], y);
}

pub(super) fn select(
    code: &mut Assembler,
    to: Register,
    mask: Register,
    if_set: Operand,
    if_clear: Register,
) {
    vector!(code, VEX_Vblendvps_ymm_ymm_ymmm256_ymm, [to, if_clear], if_set, ymm(mask));
}

/// Brings the lanes that are `distance` (4, 2 or 1) further on to the front.
pub(super) fn shift_lanes(code: &mut Assembler, to: Register, from: Register, distance: usize) {
    match distance {
        4 => emit!(code, VEX_Vextracti128_xmmm128_ymm_imm8, xmm(to), ymm(from), 1),
        _ => emit!(code, VEX_Vpsrldq_xmm_xmm_imm8, xmm(to), xmm(from), 4 * distance as u32),
    }
}

/// The columns of a stream that one copy of a body handles.
#[derive(Clone, Copy)]
pub(super) struct Elements {
    pub stream: usize,
    pub streams: usize,
    pub motion: Motion,
    pub bytes: usize,
    pub copy: usize,
    pub width: Width,
}

impl Elements {
    /// Where the first element is. For a strided stream that is at `rax`, and `r10` is the step. The copies of a
    /// body come in order, so a later one of a contiguous stream finds `rax` set.
    fn locate(self, code: &mut Assembler) -> MemoryOperand {
        let (address, first) = (memory(RDI, 8 * self.stream), self.copy * LANES);
        if self.motion == Motion::Strided {
            emit!(code, Mov_r64_rm64, R10, memory(RSI, 8 * (self.streams + self.stream)));
            emit!(code, Lea_r64_m, RAX, memory(R8, first));
            emit!(code, Imul_r64_rm64, RAX, R10);
            emit!(code, Add_r64_rm64, RAX, address);
        } else if self.copy == 0 {
            emit!(code, Mov_r64_rm64, RAX, address);
        }
        match self.motion {
            Motion::Contiguous => {
                MemoryOperand { index: R8, scale: self.bytes as u32, ..memory(RAX, first * self.bytes) }
            }
            Motion::Fixed | Motion::Strided => memory(RAX, 0),
        }
    }

    fn lanes(self) -> usize {
        if self.width == Width::Element || self.motion == Motion::Fixed { 1 } else { LANES }
    }

    pub fn load(self, code: &mut Assembler, to: Register) {
        let (at, is_byte) = (self.locate(code), self.bytes == 1);
        if (self.lanes(), self.motion) == (LANES, Motion::Contiguous) {
            return emit!(
                code,
                if is_byte { VEX_Vpmovzxbd_ymm_xmmm64 } else { VEX_Vmovups_ymm_ymmm256 },
                ymm(to),
                at
            );
        }
        // Broadcasts and blends beat the gather instruction, and work for bytes too.
        let broadcast = if is_byte { VEX_Vpbroadcastb_ymm_xmmm8 } else { VEX_Vbroadcastss_ymm_m32 };
        emit!(code, broadcast, ymm(to), at);
        for lane in 1..self.lanes() {
            emit!(code, Add_r64_rm64, RAX, R10);
            emit!(code, broadcast, ymm(TEMPORARY), at);
            emit!(code, VEX_Vblendps_ymm_ymm_ymmm256_imm8, ymm(to), ymm(to), ymm(TEMPORARY), 1u32 << lane);
        }
        if is_byte {
            emit!(code, VEX_Vpsrld_ymm_ymm_imm8, ymm(to), ymm(to), 24);
        }
    }

    pub fn store(self, code: &mut Assembler, from: Register) {
        let (at, high) = (self.locate(code), xmm(TEMPORARY));
        let is_whole = (self.lanes(), self.motion) == (LANES, Motion::Contiguous);
        if is_whole && self.bytes == 4 {
            return emit!(code, VEX_Vmovups_ymmm256_ymm, at, ymm(from));
        }
        if self.lanes() > 1 {
            emit!(code, VEX_Vextracti128_xmmm128_ymm_imm8, high, ymm(from), 1);
        }
        if is_whole {
            emit!(code, VEX_Vpackusdw_xmm_xmm_xmmm128, high, xmm(from), high);
            emit!(code, VEX_Vpackuswb_xmm_xmm_xmmm128, high, high, high);
            return emit!(code, VEX_Vmovq_xmmm64_xmm, at, high);
        }
        for lane in 0..self.lanes() as u32 {
            if lane > 0 {
                emit!(code, Add_r64_rm64, RAX, R10);
            }
            match (self.bytes, if lane < 4 { xmm(from) } else { high }, lane % 4) {
                (1, half, lane) => emit!(code, VEX_Vpextrb_r32m8_xmm_imm8, at, half, 4 * lane),
                (_, half, 0) => emit!(code, VEX_Vmovss_m32_xmm, at, half),
                (_, half, lane) => emit!(code, VEX_Vpextrd_rm32_xmm_imm8, at, half, lane),
            }
        }
    }
}
