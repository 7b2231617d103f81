//! The instructions for each way of reaching memory.

use iced_x86::Code::*;
use iced_x86::MemoryOperand;
use iced_x86::Register::{R10, RAX};
use tensorkiln_kernels::lanes::Primitive;

use super::operations::unary;
use super::{Avx2, TEMPORARY, vector};
use crate::assembler::{Assembler, Elements, Operand};
use crate::program::{Format, Operation, Register, Width};
use crate::x86::{emit, memory, xmm, ymm};

impl Avx2 {
    pub(super) fn load_elements(&mut self, to: Register, elements: Elements) {
        let (at, Elements { format, lanes, .. }) = (self.0.locate(elements), elements);
        if !elements.are_neighbours() {
            return self.gather(to, at, format, lanes);
        }
        let (of_eight, of_four) = match format {
            Format::Plain(1) => (VEX_Vpmovzxbd_ymm_xmmm64, VEX_Vpmovzxbd_xmm_xmmm32),
            Format::Signed(1) => (VEX_Vpmovsxbd_ymm_xmmm64, VEX_Vpmovsxbd_xmm_xmmm32),
            Format::Plain(2) => (VEX_Vpmovzxwd_ymm_xmmm128, VEX_Vpmovzxwd_xmm_xmmm64),
            Format::Signed(_) => (VEX_Vpmovsxwd_ymm_xmmm128, VEX_Vpmovsxwd_xmm_xmmm64),
            Format::Half => (VEX_Vcvtph2ps_ymm_xmmm128, VEX_Vcvtph2ps_xmm_xmmm64),
            Format::Plain(bytes) => {
                return match bytes * lanes {
                    8 => emit!(self.0.code, VEX_Vmovq_xmm_xmmm64, xmm(to), at),
                    16 => emit!(self.0.code, VEX_Vmovups_xmm_xmmm128, xmm(to), at),
                    _ => emit!(self.0.code, VEX_Vmovups_ymm_ymmm256, ymm(to), at),
                };
            }
        };
        if lanes == 8 {
            emit!(self.0.code, of_eight, ymm(to), at)
        } else {
            emit!(self.0.code, of_four, xmm(to), at)
        }
    }

    /// Broadcasts and blends beat the gather instruction, and work for every size.
    fn gather(&mut self, to: Register, at: MemoryOperand, format: Format, lanes: usize) {
        let (broadcast, blend) = match format.bytes() {
            1 => (VEX_Vpbroadcastb_ymm_xmmm8, VEX_Vblendps_ymm_ymm_ymmm256_imm8),
            2 => (VEX_Vpbroadcastw_ymm_xmmm16, VEX_Vblendps_ymm_ymm_ymmm256_imm8),
            4 => (VEX_Vbroadcastss_ymm_m32, VEX_Vblendps_ymm_ymm_ymmm256_imm8),
            _ => (VEX_Vbroadcastsd_ymm_m64, VEX_Vblendpd_ymm_ymm_ymmm256_imm8),
        };
        emit!(self.0.code, broadcast, ymm(to), at);
        for lane in 1..lanes {
            emit!(self.0.code, Add_r64_rm64, RAX, R10);
            emit!(self.0.code, broadcast, ymm(TEMPORARY), at);
            emit!(self.0.code, blend, ymm(to), ymm(to), ymm(TEMPORARY), 1u32 << lane);
        }
        let spare = 32 - 8 * format.bytes().min(4) as u8;
        match format {
            Format::Plain(4 | 8) => {}
            Format::Signed(_) => {
                unary(&mut self.0.code, Operation::Basic(Primitive::ShiftRight(spare), Width::Single), to, to)
            }
            _ => unary(&mut self.0.code, Operation::ShiftRightLogical(spare, Width::Single), to, to),
        }
        if format == Format::Half {
            unary(&mut self.0.code, Operation::HalfToFloat, to, to);
        }
    }

    pub(super) fn store_elements(&mut self, mut from: Register, elements: Elements) {
        let (at, Elements { format, lanes, .. }) = (self.0.locate(elements), elements);
        // The bytes between one lane's element and the next one's.
        let (bytes, mut pitch) = (format.bytes(), format.bytes().max(4));
        if format == Format::Half {
            emit!(self.0.code, VEX_Vcvtps2ph_xmmm128_ymm_imm8, xmm(TEMPORARY), ymm(from), 0);
            (from, pitch) = (TEMPORARY, bytes);
        }
        if !elements.are_neighbours() {
            return self.scatter(from, at, [bytes, pitch], lanes);
        }
        if pitch == bytes {
            return self.store_bytes(from, at, bytes * lanes);
        }
        // Each half of the register is packed by itself.
        let order: [u8; 32] = std::array::from_fn(|at| (at % 16 / bytes * pitch + at % bytes) as u8 % 16);
        let low_bytes = self.0.constant(&order);
        vector!(self.0.code, VEX_Vpshufb_ymm_ymm_ymmm256, [TEMPORARY, from], low_bytes);
        self.store_bytes(TEMPORARY, at, 4 * bytes);
        if lanes == 8 {
            self.shift_lanes(TEMPORARY, TEMPORARY, 16);
            let second =
                MemoryOperand { displacement: at.displacement + 4 * bytes as i64, displ_size: 1, ..at };
            self.store_bytes(TEMPORARY, second, 4 * bytes);
        }
    }

    fn store_bytes(&mut self, from: Register, at: MemoryOperand, count: usize) {
        match count {
            4 => emit!(self.0.code, VEX_Vmovss_m32_xmm, at, xmm(from)),
            8 => emit!(self.0.code, VEX_Vmovq_xmmm64_xmm, at, xmm(from)),
            16 => emit!(self.0.code, VEX_Vmovups_xmmm128_xmm, at, xmm(from)),
            _ => emit!(self.0.code, VEX_Vmovups_ymmm256_ymm, at, ymm(from)),
        }
    }

    fn scatter(&mut self, mut from: Register, at: MemoryOperand, [bytes, pitch]: [usize; 2], lanes: usize) {
        for lane in 0..lanes {
            if lane > 0 {
                emit!(self.0.code, Add_r64_rm64, RAX, R10);
            }
            if lane * pitch == 16 {
                self.shift_lanes(TEMPORARY, from, 16);
                from = TEMPORARY;
            }
            match (bytes, (lane * pitch % 16 / bytes) as u32) {
                (4 | 8, 0) => self.store_bytes(from, at, bytes),
                (1, index) => emit!(self.0.code, VEX_Vpextrb_r32m8_xmm_imm8, at, xmm(from), index),
                (2, index) => emit!(self.0.code, VEX_Vpextrw_r32m16_xmm_imm8, at, xmm(from), index),
                (4, index) => emit!(self.0.code, VEX_Vpextrd_rm32_xmm_imm8, at, xmm(from), index),
                _ => emit!(self.0.code, VEX_Vmovhps_m64_xmm, at, xmm(from)),
            }
        }
    }
}
