//! The instructions for each way of reaching memory. A vector has 16 lanes, or 8 if some are of 64 bits.

use iced_x86::Code::*;
use iced_x86::{Instruction, MemoryOperand};
use tensorkiln_kernels::lanes::Primitive;

use super::operations::unary;
use super::{Avx512, TEMPORARY, zmm};
use crate::assembler::Elements;
use crate::program::{Format, Operation, Register, Width};
use crate::x86::{emit, xmm, ymm};

impl Avx512 {
    pub(super) fn load_elements(&mut self, to: Register, elements: Elements) {
        let (at, Elements { format, lanes, .. }) = (self.x86.locate(elements), elements);
        if !elements.are_neighbours() {
            return self.broadcast(to, at, format);
        }
        let (whole, half) = match format {
            Format::Plain(1) => (EVEX_Vpmovzxbd_zmm_k1z_xmmm128, EVEX_Vpmovzxbd_ymm_k1z_xmmm64),
            Format::Signed(1) => (EVEX_Vpmovsxbd_zmm_k1z_xmmm128, EVEX_Vpmovsxbd_ymm_k1z_xmmm64),
            Format::Plain(2) => (EVEX_Vpmovzxwd_zmm_k1z_ymmm256, EVEX_Vpmovzxwd_ymm_k1z_xmmm128),
            Format::Signed(_) => (EVEX_Vpmovsxwd_zmm_k1z_ymmm256, EVEX_Vpmovsxwd_ymm_k1z_xmmm128),
            Format::Half => (EVEX_Vcvtph2ps_zmm_k1z_ymmm256_sae, EVEX_Vcvtph2ps_ymm_k1z_xmmm128),
            Format::Plain(4) => (EVEX_Vmovups_zmm_k1z_zmmm512, EVEX_Vmovups_ymm_k1z_ymmm256),
            Format::Plain(_) => (EVEX_Vmovupd_zmm_k1z_zmmm512, INVALID),
        };
        let (load, to) = if fills_vector(format, lanes) { (whole, zmm(to)) } else { (half, ymm(to)) };
        self.within_row(Instruction::with2(load, to, at), true);
    }

    fn broadcast(&mut self, to: Register, at: MemoryOperand, format: Format) {
        let (code, spare) = (&mut self.x86.code, 32 - 8 * format.bytes().min(4) as u8);
        let broadcast = match format.bytes() {
            1 => EVEX_Vpbroadcastb_zmm_k1z_xmmm8,
            2 => EVEX_Vpbroadcastw_zmm_k1z_xmmm16,
            4 => EVEX_Vbroadcastss_zmm_k1z_xmmm32,
            _ => EVEX_Vbroadcastsd_zmm_k1z_xmmm64,
        };
        emit!(code, broadcast, zmm(to), at);
        match format {
            Format::Plain(4 | 8) => {}
            Format::Plain(_) => unary(code, Operation::ShiftRightLogical(spare, Width::Single), to, to),
            Format::Signed(_) => {
                unary(code, Operation::Basic(Primitive::ShiftRight(spare), Width::Single), to, to)
            }
            Format::Half => emit!(code, EVEX_Vcvtph2ps_zmm_k1z_ymmm256_sae, zmm(to), ymm(to)),
        }
    }

    pub(super) fn store_elements(&mut self, mut from: Register, elements: Elements) {
        let (at, Elements { format, lanes, .. }) = (self.x86.locate(elements), elements);
        let code = &mut self.x86.code;
        if format == Format::Half {
            emit!(code, EVEX_Vcvtps2ph_ymmm256_k1z_zmm_imm8_sae, ymm(TEMPORARY), zmm(from), 0);
            from = TEMPORARY;
        }
        if !elements.are_neighbours() {
            return match format.bytes() {
                1 => emit!(code, EVEX_Vpextrb_r32m8_xmm_imm8, at, xmm(from), 0),
                2 => emit!(code, EVEX_Vpextrw_r32m16_xmm_imm8, at, xmm(from), 0),
                4 => emit!(code, EVEX_Vmovss_m32_k1_xmm, at, xmm(from)),
                _ => emit!(code, EVEX_Vmovsd_m64_k1_xmm, at, xmm(from)),
            };
        }
        let (store, from) = match (format.bytes(), fills_vector(format, lanes)) {
            (_, true) if format == Format::Half => (EVEX_Vmovdqu16_ymmm256_k1z_ymm, ymm(from)),
            (_, false) if format == Format::Half => (EVEX_Vmovdqu16_xmmm128_k1z_xmm, xmm(from)),
            (1, true) => (EVEX_Vpmovdb_xmmm128_k1z_zmm, zmm(from)),
            (1, false) => (EVEX_Vpmovdb_xmmm64_k1z_ymm, ymm(from)),
            (2, true) => (EVEX_Vpmovdw_ymmm256_k1z_zmm, zmm(from)),
            (2, false) => (EVEX_Vpmovdw_xmmm128_k1z_ymm, ymm(from)),
            (4, true) => (EVEX_Vmovups_zmmm512_k1z_zmm, zmm(from)),
            (4, false) => (EVEX_Vmovups_ymmm256_k1z_ymm, ymm(from)),
            _ => (EVEX_Vmovupd_zmmm512_k1z_zmm, zmm(from)),
        };
        self.within_row(Instruction::with2(store, at, from), false);
    }
}

fn fills_vector(format: Format, lanes: usize) -> bool {
    Width::holding(format.bytes()).bytes() * lanes == 64
}
