//! The instructions for each operation of the lane IR. A vector has four `Single` lanes, or two `Double` ones.

use dynasmrt::DynasmApi;
use tensorkiln_kernels::lanes::Primitive;

use super::{Neon, SECOND_TEMPORARY, TEMPORARY};
use crate::arm::emit;
use crate::assembler::{Assembler, Operand};
use crate::program::Width::{self, Double, Single};
use crate::program::{Operation, Register};

/// Emits an instruction whose registers all have lanes of one width. A number may follow them.
macro_rules! lanes {
    ($neon:expr, $width:expr, $instruction:ident [$($register:expr),*] $(, $number:expr)?) => {
        match $width {
            Single => emit!($neon.0; $instruction $(V($register).S4),* $(, u32::from($number))?),
            Double => emit!($neon.0; $instruction $(V($register).D2),* $(, u32::from($number))?),
        }
    };
}

/// Likewise for one that knows no lanes.
macro_rules! bits {
    ($neon:expr, $instruction:ident [$($register:expr),*]) => {
        emit!($neon.0; $instruction $(V($register).B16),*)
    };
}

impl Neon {
    pub(super) fn unary(&mut self, operation: Operation, to: Register, x: Register) {
        use Operation::*;
        use Primitive::*;
        match operation {
            Basic(Sqrt, width) => lanes!(self, width, fsqrt [to, x]),
            Basic(Round, width) => lanes!(self, width, frintn [to, x]),
            Basic(Floor, width) => lanes!(self, width, frintm [to, x]),
            Basic(Ceil, width) => lanes!(self, width, frintp [to, x]),
            Basic(ShiftRight(0), _) | ShiftRightLogical(0, _) => self.copy(to, Operand::Register(x)),
            Basic(ShiftLeft(count), width) => lanes!(self, width, shl [to, x], count),
            Basic(ShiftRight(count), width) => lanes!(self, width, sshr [to, x], count),
            ShiftRightLogical(count, width) => lanes!(self, width, ushr [to, x], count),
            Basic(IntToFloat, width) => lanes!(self, width, scvtf [to, x]),
            Basic(Truncate, width) => self.truncate(width, to, x),
            SignExtend => emit!(self.0; sxtl V(to).D2, V(x).S2),
            ZeroExtend => emit!(self.0; uxtl V(to).D2, V(x).S2),
            LowHalf => emit!(self.0; xtn V(to).S2, V(x).D2),
            FloatToDouble => emit!(self.0; fcvtl V(to).D2, V(x).S2),
            DoubleToFloat => emit!(self.0; fcvtn V(to).S2, V(x).D2),
            IntToDouble => emit!(self.0; sxtl V(to).D2, V(x).S2; scvtf V(to).D2, V(to).D2),
            DoubleToInt => {
                self.truncate(Double, to, x);
                self.unary(LowHalf, to, to);
            }
            FloatToHalf => {
                self.narrow_to_halves(to, x);
                emit!(self.0; uxtl V(to).S4, V(to).H4);
            }
            HalfToFloat => emit!(self.0; xtn V(to).H4, V(x).S4; fcvtl V(to).S4, V(to).H4),
            RoundToHalf => {
                self.narrow_to_halves(to, x);
                emit!(self.0; fcvtl V(to).S4, V(to).H4);
            }
            Shuffle(order, Single) => self.shuffle(order, to, x),
            _ => unreachable!("{operation:?} does not take one operand"),
        }
    }

    /// `fcvtn to.4h, x.4s`, a form that `dynasm` lacks.
    pub(super) fn narrow_to_halves(&mut self, to: Register, x: Register) {
        self.0.code.push_u32(0x0e21_6800 | u32::from(x) << 5 | u32::from(to));
    }

    /// The instruction saturates, where the lane IR gives `i32::MIN`.
    fn truncate(&mut self, width: Width, to: Register, x: Register) {
        let (fits, lowest, end) = (TEMPORARY, SECOND_TEMPORARY, -f64::from(i32::MIN));
        let end = if width == Double { end.to_bits() } else { (end as f32).to_bits().into() };
        let end = self.constant([end; 4], width);
        self.copy(fits, end);
        lanes!(self, width, facgt [fits, fits, x]);
        lanes!(self, width, fcvtzs [to, x]);
        emit!(self.0; movi V(lowest).S4, 0x80, LSL 24);
        bits!(self, bif [to, lowest, fits]);
    }

    fn shuffle(&mut self, order: [u8; 4], to: Register, x: Register) {
        let first = order[0];
        if order == [first; 4] {
            emit!(self.0; dup V(to).S4, V(x).S[first.into()]);
        } else if order == [0, 1, 2, 3].map(|lane| (first + lane) % 4) {
            self.shift_lanes(to, x, 4 * usize::from(first));
        } else if order == [1, 0, 3, 2] {
            emit!(self.0; rev64 V(to).S4, V(x).S4);
        } else {
            let bytes = self.0.constant(std::array::from_fn(|byte| 4 * order[byte / 4] + byte as u8 % 4));
            self.copy(TEMPORARY, bytes);
            emit!(self.0; tbl V(to).B16, {V(x).B16 * 1}, V(TEMPORARY).B16);
        }
    }

    pub(super) fn binary(&mut self, operation: Operation, to: Register, x: Register, y: Register) {
        use Operation::*;
        let (first, second) = (TEMPORARY, SECOND_TEMPORARY);
        match operation {
            Basic(primitive, width) => self.basic(primitive, width, to, x, y),
            ShiftLeftBy(width) => {
                self.shift_count(width, y);
                lanes!(self, width, ushl [to, x, first]);
            }
            ShiftRightLogicalBy(width) => {
                self.shift_count(width, y);
                lanes!(self, width, neg [first, first]);
                lanes!(self, width, ushl [to, x, first]);
            }
            ShiftRightBy => {
                self.shift_count(Single, y);
                emit!(self.0; neg V(first).S4, V(first).S4; sshl V(to).S4, V(x).S4, V(first).S4);
            }
            UnsignedMax => emit!(self.0; umax V(to).S4, V(x).S4, V(y).S4),
            UnsignedMin => emit!(self.0; umin V(to).S4, V(x).S4, V(y).S4),
            MulHigh => emit!(self.0
                ; umull V(first).D2, V(x).S2, V(y).S2
                ; umull2 V(second).D2, V(x).S4, V(y).S4
                ; uzp2 V(to).S4, V(first).S4, V(second).S4
            ),
            MulHalves => emit!(self.0
                ; xtn V(first).S2, V(x).D2
                ; xtn V(second).S2, V(y).D2
                ; umull V(to).D2, V(first).S2, V(second).S2
            ),
            Blend(from_second, width) => self.blend(from_second, width, to, x, y),
            _ => unreachable!("{operation:?} does not take two operands"),
        }
    }

    /// A shift reads only the low byte of its count, with a sign. So the temporary gets the count, or 127 if it is more.
    fn shift_count(&mut self, width: Width, count: Register) {
        lanes!(self, width, uqshl [TEMPORARY, count], width.bits() - 7);
        lanes!(self, width, ushr [TEMPORARY, TEMPORARY], width.bits() - 7);
    }

    /// Starts from the operand that is in place already, or else has more lanes to give, and inserts the other's.
    fn blend(&mut self, from_y: u8, width: Width, to: Register, x: Register, y: Register) {
        let lanes = 0..(Self::VECTOR_BYTES / width.bytes()) as u32;
        let is_mostly_y = 2 * lanes.clone().filter(|lane| from_y >> lane & 1 == 1).count() > lanes.len();
        let (start, other, inserted) =
            if to == y || to != x && is_mostly_y { (y, x, !from_y) } else { (x, y, from_y) };
        self.copy(to, Operand::Register(start));
        for lane in lanes.filter(|lane| inserted >> lane & 1 == 1) {
            match width {
                Single => emit!(self.0; ins V(to).S[lane], V(other).S[lane]),
                Double => emit!(self.0; ins V(to).D[lane], V(other).D[lane]),
            }
        }
    }

    fn basic(&mut self, primitive: Primitive, width: Width, to: Register, x: Register, y: Register) {
        match primitive {
            Primitive::Add => lanes!(self, width, fadd [to, x, y]),
            Primitive::Sub => lanes!(self, width, fsub [to, x, y]),
            Primitive::Mul => lanes!(self, width, fmul [to, x, y]),
            Primitive::Div => lanes!(self, width, fdiv [to, x, y]),
            Primitive::Max => lanes!(self, width, fmax [to, x, y]),
            Primitive::Min => lanes!(self, width, fmin [to, x, y]),
            Primitive::Eq => lanes!(self, width, fcmeq [to, x, y]),
            Primitive::Ne => {
                lanes!(self, width, fcmeq [to, x, y]);
                bits!(self, mvn [to, to]);
            }
            Primitive::Lt => lanes!(self, width, fcmgt [to, y, x]),
            Primitive::Le => lanes!(self, width, fcmge [to, y, x]),
            Primitive::IntAdd => lanes!(self, width, add [to, x, y]),
            Primitive::IntSub => lanes!(self, width, sub [to, x, y]),
            Primitive::IntEq => lanes!(self, width, cmeq [to, x, y]),
            Primitive::IntGt => lanes!(self, width, cmgt [to, x, y]),
            Primitive::IntMul if width == Single => emit!(self.0; mul V(to).S4, V(x).S4, V(y).S4),
            Primitive::IntMax if width == Single => emit!(self.0; smax V(to).S4, V(x).S4, V(y).S4),
            Primitive::IntMin if width == Single => emit!(self.0; smin V(to).S4, V(x).S4, V(y).S4),
            Primitive::And => bits!(self, and [to, x, y]),
            Primitive::Or => bits!(self, orr [to, x, y]),
            Primitive::Xor => bits!(self, eor [to, x, y]),
            _ => unreachable!("{primitive:?} does not take two {width:?} operands"),
        }
    }

    /// Each instruction overwrites one of its operands.
    pub(super) fn ternary(&mut self, operation: Operation, to: Register, [x, y, z]: [Register; 3]) {
        match operation {
            Operation::Basic(Primitive::MulAdd, width) => {
                let sum = if to != z && (to == x || to == y) { TEMPORARY } else { to };
                self.copy(sum, Operand::Register(z));
                lanes!(self, width, fmla [sum, x, y]);
                self.copy(to, Operand::Register(sum));
            }
            Operation::Basic(Primitive::Select, _) if to == y => bits!(self, bif [to, z, x]),
            Operation::Basic(Primitive::Select, _) if to == z => bits!(self, bit [to, y, x]),
            Operation::Basic(Primitive::Select, _) => {
                self.copy(to, Operand::Register(x));
                bits!(self, bsl [to, y, z]);
            }
            _ => unreachable!("{operation:?} does not take three operands"),
        }
    }
}
