//! The instructions for each operation of the lane IR, but for the shuffles, which only small programs have.

use iced_x86::Code::*;
use iced_x86::Register::K2;
use tensorkiln_kernels::lanes::Primitive;

use super::{Avx512, TEMPORARY, vector, zmm};
use crate::assembler::{Assembler, Operand};
use crate::program::Width::{self, Double, Single};
use crate::program::{Operation, Register};
use crate::x86::{Encoder, NEAREST, by_width, emit, memory, multiply_add_form, ymm};

pub(super) fn copy(code: &mut Encoder, to: Register, from: Operand) {
    if from != Operand::Register(to) {
        vector!(code, EVEX_Vmovaps_zmm_k1z_zmmm512, [zmm(to)], from);
    }
}

pub(super) fn apply(code: &mut Encoder, operation: Operation, to: Register, operands: &[Operand]) {
    match (operation, operands) {
        (Operation::Basic(Primitive::MulAdd, width), &[x, y, z]) => multiply_add(code, width, to, [x, y, z]),
        (Operation::Basic(Primitive::Select, _), &[mask, x, y]) => select(code, to, [mask, x, y]),
        (_, &[Operand::Register(x), y]) => binary(code, operation, to, x, y),
        (_, &[Operand::Register(x)]) => unary(code, operation, to, x),
        _ => unreachable!("{operation:?} cannot read these operands"),
    }
}

pub(super) fn unary(code: &mut Encoder, operation: Operation, to: Register, x: Register) {
    use Operation::*;
    use Primitive::*;
    let rounding =
        (EVEX_Vrndscaleps_zmm_k1z_zmmm512b32_imm8_sae, EVEX_Vrndscalepd_zmm_k1z_zmmm512b64_imm8_sae);
    let ((single, double), width, immediate) = match operation {
        Basic(Round, width) => (rounding, width, NEAREST),
        Basic(Floor, width) => (rounding, width, NEAREST | 1),
        Basic(Ceil, width) => (rounding, width, NEAREST | 2),
        Basic(ShiftLeft(count), width) => {
            ((EVEX_Vpslld_zmm_k1z_zmmm512b32_imm8, EVEX_Vpsllq_zmm_k1z_zmmm512b64_imm8), width, count.into())
        }
        Basic(ShiftRight(count), width) => {
            ((EVEX_Vpsrad_zmm_k1z_zmmm512b32_imm8, EVEX_Vpsraq_zmm_k1z_zmmm512b64_imm8), width, count.into())
        }
        ShiftRightLogical(count, width) => {
            ((EVEX_Vpsrld_zmm_k1z_zmmm512b32_imm8, EVEX_Vpsrlq_zmm_k1z_zmmm512b64_imm8), width, count.into())
        }
        _ => return convert(code, operation, to, x),
    };
    emit!(code, by_width(width, single, double), zmm(to), zmm(x), immediate);
}

fn convert(code: &mut Encoder, operation: Operation, to: Register, x: Register) {
    use Operation::*;
    let (to_half, from_half) = (EVEX_Vcvtps2ph_ymmm256_k1z_zmm_imm8_sae, EVEX_Vcvtph2ps_zmm_k1z_ymmm256_sae);
    let (instruction, to, x) = match operation {
        Basic(Primitive::Sqrt, Single) => (EVEX_Vsqrtps_zmm_k1z_zmmm512b32_er, zmm(to), zmm(x)),
        Basic(Primitive::Sqrt, Double) => (EVEX_Vsqrtpd_zmm_k1z_zmmm512b64_er, zmm(to), zmm(x)),
        Basic(Primitive::IntToFloat, Single) => (EVEX_Vcvtdq2ps_zmm_k1z_zmmm512b32_er, zmm(to), zmm(x)),
        Basic(Primitive::Truncate, Single) => (EVEX_Vcvttps2dq_zmm_k1z_zmmm512b32_sae, zmm(to), zmm(x)),
        SignExtend => (EVEX_Vpmovsxdq_zmm_k1z_ymmm256, zmm(to), ymm(x)),
        ZeroExtend => (EVEX_Vpmovzxdq_zmm_k1z_ymmm256, zmm(to), ymm(x)),
        FloatToDouble => (EVEX_Vcvtps2pd_zmm_k1z_ymmm256b32_sae, zmm(to), ymm(x)),
        IntToDouble => (EVEX_Vcvtdq2pd_zmm_k1z_ymmm256b32_er, zmm(to), ymm(x)),
        DoubleToFloat => (EVEX_Vcvtpd2ps_ymm_k1z_zmmm512b64_er, ymm(to), zmm(x)),
        DoubleToInt => (EVEX_Vcvttpd2dq_ymm_k1z_zmmm512b64_sae, ymm(to), zmm(x)),
        LowHalf => (EVEX_Vpmovqd_ymmm256_k1z_zmm, ymm(to), zmm(x)),
        FloatToHalf | RoundToHalf => {
            emit!(code, to_half, ymm(to), zmm(x), 0);
            (
                if operation == FloatToHalf { EVEX_Vpmovzxwd_zmm_k1z_ymmm256 } else { from_half },
                zmm(to),
                ymm(to),
            )
        }
        HalfToFloat => {
            emit!(code, EVEX_Vpmovdw_ymmm256_k1z_zmm, ymm(to), zmm(x));
            (from_half, zmm(to), ymm(to))
        }
        _ => unreachable!("{operation:?} does not take one operand in a loop"),
    };
    emit!(code, instruction, to, x);
}

fn binary(code: &mut Encoder, operation: Operation, to: Register, x: Register, y: Operand) {
    use Operation::*;
    let instruction = match operation {
        Basic(primitive, width) => return basic(code, primitive, width, to, x, y),
        ShiftLeftBy(Single) => EVEX_Vpsllvd_zmm_k1z_zmm_zmmm512b32,
        ShiftLeftBy(Double) => EVEX_Vpsllvq_zmm_k1z_zmm_zmmm512b64,
        ShiftRightLogicalBy(Single) => EVEX_Vpsrlvd_zmm_k1z_zmm_zmmm512b32,
        ShiftRightLogicalBy(Double) => EVEX_Vpsrlvq_zmm_k1z_zmm_zmmm512b64,
        ShiftRightBy => EVEX_Vpsravd_zmm_k1z_zmm_zmmm512b32,
        UnsignedMax => EVEX_Vpmaxud_zmm_k1z_zmm_zmmm512b32,
        UnsignedMin => EVEX_Vpminud_zmm_k1z_zmm_zmmm512b32,
        MulHalves => EVEX_Vpmuludq_zmm_k1z_zmm_zmmm512b64,
        // The odd lanes and the even ones, whose high halves are then picked and put in order.
        MulHigh => {
            unary(code, ShiftRightLogical(32, Double), TEMPORARY, x);
            binary(code, MulHalves, TEMPORARY, TEMPORARY, y);
            binary(code, MulHalves, to, x, y);
            let (to, odd) = (zmm(to), zmm(TEMPORARY));
            emit!(code, EVEX_Vshufps_zmm_k1z_zmm_zmmm512b32_imm8, to, to, odd, 0b11_01_11_01);
            return emit!(code, EVEX_Vpshufd_zmm_k1z_zmmm512b32_imm8, to, to, 0b11_01_10_00);
        }
        _ => unreachable!("{operation:?} does not take two operands in a loop"),
    };
    vector!(code, instruction, [zmm(to), zmm(x)], y);
}

fn basic(code: &mut Encoder, primitive: Primitive, width: Width, to: Register, x: Register, y: Operand) {
    let floats = (EVEX_Vcmpps_kr_k1_zmm_zmmm512b32_imm8_sae, EVEX_Vcmppd_kr_k1_zmm_zmmm512b64_imm8_sae);
    let integers = (EVEX_Vpcmpd_kr_k1_zmm_zmmm512b32_imm8, EVEX_Vpcmpq_kr_k1_zmm_zmmm512b64_imm8);
    let mut compare = |(single, double), predicate: u32| {
        vector!(code, by_width(width, single, double), [K2, zmm(x)], y, predicate);
        emit!(code, by_width(width, EVEX_Vpmovm2d_zmm_kr, EVEX_Vpmovm2q_zmm_kr), zmm(to), K2);
    };
    let (single, double) = match primitive {
        Primitive::Eq => return compare(floats, 0),
        Primitive::Lt => return compare(floats, 1),
        Primitive::Le => return compare(floats, 2),
        Primitive::Ne => return compare(floats, 4),
        Primitive::IntEq => return compare(integers, 0),
        Primitive::IntGt => return compare(integers, 6),
        Primitive::Add => (EVEX_Vaddps_zmm_k1z_zmm_zmmm512b32_er, EVEX_Vaddpd_zmm_k1z_zmm_zmmm512b64_er),
        Primitive::Sub => (EVEX_Vsubps_zmm_k1z_zmm_zmmm512b32_er, EVEX_Vsubpd_zmm_k1z_zmm_zmmm512b64_er),
        Primitive::Mul => (EVEX_Vmulps_zmm_k1z_zmm_zmmm512b32_er, EVEX_Vmulpd_zmm_k1z_zmm_zmmm512b64_er),
        Primitive::Div => (EVEX_Vdivps_zmm_k1z_zmm_zmmm512b32_er, EVEX_Vdivpd_zmm_k1z_zmm_zmmm512b64_er),
        Primitive::Max => (EVEX_Vmaxps_zmm_k1z_zmm_zmmm512b32_sae, EVEX_Vmaxpd_zmm_k1z_zmm_zmmm512b64_sae),
        Primitive::Min => (EVEX_Vminps_zmm_k1z_zmm_zmmm512b32_sae, EVEX_Vminpd_zmm_k1z_zmm_zmmm512b64_sae),
        Primitive::IntAdd => (EVEX_Vpaddd_zmm_k1z_zmm_zmmm512b32, EVEX_Vpaddq_zmm_k1z_zmm_zmmm512b64),
        Primitive::IntSub => (EVEX_Vpsubd_zmm_k1z_zmm_zmmm512b32, EVEX_Vpsubq_zmm_k1z_zmm_zmmm512b64),
        Primitive::IntMul => (EVEX_Vpmulld_zmm_k1z_zmm_zmmm512b32, EVEX_Vpmullq_zmm_k1z_zmm_zmmm512b64),
        Primitive::IntMax => (EVEX_Vpmaxsd_zmm_k1z_zmm_zmmm512b32, EVEX_Vpmaxsq_zmm_k1z_zmm_zmmm512b64),
        Primitive::IntMin => (EVEX_Vpminsd_zmm_k1z_zmm_zmmm512b32, EVEX_Vpminsq_zmm_k1z_zmm_zmmm512b64),
        Primitive::And => (EVEX_Vpandd_zmm_k1z_zmm_zmmm512b32, EVEX_Vpandq_zmm_k1z_zmm_zmmm512b64),
        Primitive::Or => (EVEX_Vpord_zmm_k1z_zmm_zmmm512b32, EVEX_Vporq_zmm_k1z_zmm_zmmm512b64),
        Primitive::Xor => (EVEX_Vpxord_zmm_k1z_zmm_zmmm512b32, EVEX_Vpxorq_zmm_k1z_zmm_zmmm512b64),
        _ => unreachable!("{primitive:?} does not take two operands"),
    };
    vector!(code, by_width(width, single, double), [zmm(to), zmm(x)], y);
}

/// One instruction computes any function of three vectors' bits, given its table of truth. It overwrites the first, and
/// may read the last from memory.
fn select(code: &mut Encoder, to: Register, operands: [Operand; 3]) {
    let mut order = [0, 1, 2];
    order.sort_by_key(|&it| {
        (operands[it] != Operand::Register(to), !matches!(operands[it], Operand::Register(_)))
    });
    let [first, Operand::Register(second), third] = order.map(|it| operands[it]) else {
        unreachable!("an instruction has one operand in memory")
    };
    let mut columns = [0u32; 3];
    order.into_iter().zip([0xf0, 0xcc, 0xaa]).for_each(|(operand, column)| columns[operand] = column);
    let [mask, if_set, if_clear] = columns;
    copy(code, to, first);
    let logic = EVEX_Vpternlogd_zmm_k1z_zmm_zmmm512b32_imm8;
    vector!(code, logic, [zmm(to), zmm(second)], third, mask & if_set | !mask & if_clear);
}

fn multiply_add(code: &mut Encoder, width: Width, to: Register, operands: [Operand; 3]) {
    let (form, second, third) = multiply_add_form(to, operands);
    if form == 2 {
        copy(code, to, operands[2]);
    }
    let (single, double) = [
        (EVEX_Vfmadd132ps_zmm_k1z_zmm_zmmm512b32_er, EVEX_Vfmadd132pd_zmm_k1z_zmm_zmmm512b64_er),
        (EVEX_Vfmadd213ps_zmm_k1z_zmm_zmmm512b32_er, EVEX_Vfmadd213pd_zmm_k1z_zmm_zmmm512b64_er),
        (EVEX_Vfmadd231ps_zmm_k1z_zmm_zmmm512b32_er, EVEX_Vfmadd231pd_zmm_k1z_zmm_zmmm512b64_er),
    ][form];
    vector!(code, by_width(width, single, double), [zmm(to), zmm(second)], third);
}
