//! The instructions for each operation of the lane IR.

use iced_x86::Code::*;
use tensorkiln_kernels::lanes::Primitive;

use super::{Avx2, TEMPORARY, vector};
use crate::assembler::{Assembler, Operand};
use crate::program::Width::{self, Double, Single};
use crate::program::{Operation, Register};
use crate::x86::{Encoder, NEAREST, by_width, emit, memory, multiply_add_form, xmm, ymm};

pub(super) fn apply(code: &mut Encoder, operation: Operation, to: Register, operands: &[Operand]) {
    match (operation, operands) {
        (Operation::Basic(Primitive::MulAdd, width), &[x, y, z]) => multiply_add(code, width, to, [x, y, z]),
        (
            Operation::Basic(Primitive::Select, width),
            &[Operand::Register(mask), if_set, Operand::Register(if_clear)],
        ) => {
            let blend = by_width(width, VEX_Vblendvps_ymm_ymm_ymmm256_ymm, VEX_Vblendvpd_ymm_ymm_ymmm256_ymm);
            vector!(code, blend, [to, if_clear], if_set, ymm(mask));
        }
        (_, &[Operand::Register(x), y]) => binary(code, operation, to, x, y),
        (_, &[Operand::Register(x)]) => unary(code, operation, to, x),
        _ => unreachable!("{operation:?} cannot read these operands"),
    }
}

pub(super) fn unary(code: &mut Encoder, operation: Operation, to: Register, x: Register) {
    use Operation::*;
    use Primitive::*;
    let round = |width| by_width(width, VEX_Vroundps_ymm_ymmm256_imm8, VEX_Vroundpd_ymm_ymmm256_imm8);
    let (instruction, immediate) = match operation {
        Basic(Round, width) => (round(width), NEAREST),
        Basic(Floor, width) => (round(width), NEAREST | 1),
        Basic(Ceil, width) => (round(width), NEAREST | 2),
        Basic(ShiftLeft(count), width) => {
            (by_width(width, VEX_Vpslld_ymm_ymm_imm8, VEX_Vpsllq_ymm_ymm_imm8), count.into())
        }
        Basic(ShiftRight(count), Single) => (VEX_Vpsrad_ymm_ymm_imm8, count.into()),
        ShiftRightLogical(count, width) => {
            (by_width(width, VEX_Vpsrld_ymm_ymm_imm8, VEX_Vpsrlq_ymm_ymm_imm8), count.into())
        }
        Shuffle(lanes, width) => {
            let order = lanes.into_iter().rev().fold(0, |order, lane| order << 2 | u32::from(lane));
            (by_width(width, VEX_Vpshufd_ymm_ymmm256_imm8, VEX_Vpermq_ymm_ymmm256_imm8), order)
        }
        _ => return convert(code, operation, to, x),
    };
    emit!(code, instruction, ymm(to), ymm(x), immediate);
}

fn convert(code: &mut Encoder, operation: Operation, to: Register, x: Register) {
    use Operation::*;
    let (high, to_half) = (xmm(TEMPORARY), VEX_Vcvtps2ph_xmmm128_ymm_imm8);
    match operation {
        Basic(Primitive::Sqrt, width) => {
            emit!(code, by_width(width, VEX_Vsqrtps_ymm_ymmm256, VEX_Vsqrtpd_ymm_ymmm256), ymm(to), ymm(x))
        }
        Basic(Primitive::IntToFloat, Single) => emit!(code, VEX_Vcvtdq2ps_ymm_ymmm256, ymm(to), ymm(x)),
        Basic(Primitive::Truncate, Single) => emit!(code, VEX_Vcvttps2dq_ymm_ymmm256, ymm(to), ymm(x)),
        SignExtend => emit!(code, VEX_Vpmovsxdq_ymm_xmmm128, ymm(to), xmm(x)),
        ZeroExtend => emit!(code, VEX_Vpmovzxdq_ymm_xmmm128, ymm(to), xmm(x)),
        FloatToDouble => emit!(code, VEX_Vcvtps2pd_ymm_xmmm128, ymm(to), xmm(x)),
        IntToDouble => emit!(code, VEX_Vcvtdq2pd_ymm_xmmm128, ymm(to), xmm(x)),
        DoubleToFloat => emit!(code, VEX_Vcvtpd2ps_xmm_ymmm256, xmm(to), ymm(x)),
        DoubleToInt => emit!(code, VEX_Vcvttpd2dq_xmm_ymmm256, xmm(to), ymm(x)),
        LowHalf => {
            emit!(code, VEX_Vextracti128_xmmm128_ymm_imm8, high, ymm(x), 1);
            emit!(code, VEX_Vshufps_xmm_xmm_xmmm128_imm8, xmm(to), xmm(x), high, 0b10_00_10_00);
        }
        FloatToHalf => {
            emit!(code, to_half, xmm(to), ymm(x), 0);
            emit!(code, VEX_Vpmovzxwd_ymm_xmmm128, ymm(to), xmm(to));
        }
        RoundToHalf => {
            emit!(code, to_half, xmm(to), ymm(x), 0);
            emit!(code, VEX_Vcvtph2ps_ymm_xmmm128, ymm(to), xmm(to));
        }
        HalfToFloat => {
            emit!(code, VEX_Vextracti128_xmmm128_ymm_imm8, high, ymm(x), 1);
            emit!(code, VEX_Vpackusdw_xmm_xmm_xmmm128, high, xmm(x), high);
            emit!(code, VEX_Vcvtph2ps_ymm_xmmm128, ymm(to), high);
        }
        _ => unreachable!("{operation:?} does not take one operand"),
    }
}

fn binary(code: &mut Encoder, operation: Operation, to: Register, x: Register, y: Operand) {
    use Operation::*;
    let instruction = match operation {
        Basic(primitive, width) => return basic(code, primitive, width, to, x, y),
        ShiftLeftBy(width) => by_width(width, VEX_Vpsllvd_ymm_ymm_ymmm256, VEX_Vpsllvq_ymm_ymm_ymmm256),
        ShiftRightLogicalBy(width) => {
            by_width(width, VEX_Vpsrlvd_ymm_ymm_ymmm256, VEX_Vpsrlvq_ymm_ymm_ymmm256)
        }
        ShiftRightBy => VEX_Vpsravd_ymm_ymm_ymmm256,
        UnsignedMax => VEX_Vpmaxud_ymm_ymm_ymmm256,
        UnsignedMin => VEX_Vpminud_ymm_ymm_ymmm256,
        MulHalves => VEX_Vpmuludq_ymm_ymm_ymmm256,
        Blend(lanes, width) => {
            let blend = by_width(width, VEX_Vblendps_ymm_ymm_ymmm256_imm8, VEX_Vblendpd_ymm_ymm_ymmm256_imm8);
            return vector!(code, blend, [to, x], y, u32::from(lanes));
        }
        // The odd lanes, and then the even ones.
        MulHigh => {
            unary(code, ShiftRightLogical(32, Double), TEMPORARY, x);
            binary(code, MulHalves, TEMPORARY, TEMPORARY, y);
            binary(code, MulHalves, to, x, y);
            unary(code, ShiftRightLogical(32, Double), to, to);
            return emit!(
                code,
                VEX_Vpblendd_ymm_ymm_ymmm256_imm8,
                ymm(to),
                ymm(to),
                ymm(TEMPORARY),
                0b1010_1010
            );
        }
        _ => unreachable!("{operation:?} does not take two operands"),
    };
    vector!(code, instruction, [to, x], y);
}

fn basic(code: &mut Encoder, primitive: Primitive, width: Width, to: Register, x: Register, y: Operand) {
    let compare = by_width(width, VEX_Vcmpps_ymm_ymm_ymmm256_imm8, VEX_Vcmppd_ymm_ymm_ymmm256_imm8);
    let mut compare = |predicate: u32| vector!(code, compare, [to, x], y, predicate);
    let (single, double) = match primitive {
        Primitive::Eq => return compare(0),
        Primitive::Lt => return compare(1),
        Primitive::Le => return compare(2),
        Primitive::Ne => return compare(4),
        Primitive::Add => (VEX_Vaddps_ymm_ymm_ymmm256, VEX_Vaddpd_ymm_ymm_ymmm256),
        Primitive::Sub => (VEX_Vsubps_ymm_ymm_ymmm256, VEX_Vsubpd_ymm_ymm_ymmm256),
        Primitive::Mul => (VEX_Vmulps_ymm_ymm_ymmm256, VEX_Vmulpd_ymm_ymm_ymmm256),
        Primitive::Div => (VEX_Vdivps_ymm_ymm_ymmm256, VEX_Vdivpd_ymm_ymm_ymmm256),
        Primitive::Max => (VEX_Vmaxps_ymm_ymm_ymmm256, VEX_Vmaxpd_ymm_ymm_ymmm256),
        Primitive::Min => (VEX_Vminps_ymm_ymm_ymmm256, VEX_Vminpd_ymm_ymm_ymmm256),
        Primitive::IntAdd => (VEX_Vpaddd_ymm_ymm_ymmm256, VEX_Vpaddq_ymm_ymm_ymmm256),
        Primitive::IntSub => (VEX_Vpsubd_ymm_ymm_ymmm256, VEX_Vpsubq_ymm_ymm_ymmm256),
        Primitive::IntEq => (VEX_Vpcmpeqd_ymm_ymm_ymmm256, VEX_Vpcmpeqq_ymm_ymm_ymmm256),
        Primitive::IntGt => (VEX_Vpcmpgtd_ymm_ymm_ymmm256, VEX_Vpcmpgtq_ymm_ymm_ymmm256),
        Primitive::IntMul => (VEX_Vpmulld_ymm_ymm_ymmm256, INVALID),
        Primitive::IntMax => (VEX_Vpmaxsd_ymm_ymm_ymmm256, INVALID),
        Primitive::IntMin => (VEX_Vpminsd_ymm_ymm_ymmm256, INVALID),
        Primitive::And => (VEX_Vandps_ymm_ymm_ymmm256, VEX_Vandps_ymm_ymm_ymmm256),
        Primitive::Or => (VEX_Vorps_ymm_ymm_ymmm256, VEX_Vorps_ymm_ymm_ymmm256),
        Primitive::Xor => (VEX_Vxorps_ymm_ymm_ymmm256, VEX_Vxorps_ymm_ymm_ymmm256),
        _ => unreachable!("{primitive:?} does not take two operands"),
    };
    vector!(code, by_width(width, single, double), [to, x], y);
}

fn multiply_add(code: &mut Encoder, width: Width, to: Register, operands: [Operand; 3]) {
    let (form, second, third) = multiply_add_form(to, operands);
    if form == 2 && operands[2] != Operand::Register(to) {
        vector!(code, VEX_Vmovaps_ymm_ymmm256, [to], operands[2]);
    }
    let (single, double) = [
        (VEX_Vfmadd132ps_ymm_ymm_ymmm256, VEX_Vfmadd132pd_ymm_ymm_ymmm256),
        (VEX_Vfmadd213ps_ymm_ymm_ymmm256, VEX_Vfmadd213pd_ymm_ymm_ymmm256),
        (VEX_Vfmadd231ps_ymm_ymm_ymmm256, VEX_Vfmadd231pd_ymm_ymm_ymmm256),
    ][form];
    vector!(code, by_width(width, single, double), [to, second], third);
}
