//! Operations on 32-bit lanes that every SIMD instruction set has. Code written against [`Lanes`] can be run
//! directly, or recorded and turned into machine code.

/// A comparison gives a mask: all bits set, or none.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Primitive {
    Add,
    Sub,
    Mul,
    Div,
    /// `a * b + c`, fused or not.
    MulAdd,
    Sqrt,
    /// NaN if the second operand is. If only the first is, x86 gives the second and ARM gives NaN. Of two zeros, either.
    Max,
    /// As [`Self::Max`].
    Min,
    Floor,
    Ceil,
    /// Ties to even.
    Round,
    Eq,
    Ne,
    Lt,
    Le,
    IntAdd,
    IntSub,
    IntMul,
    IntMax,
    IntMin,
    IntEq,
    IntGt,
    And,
    Or,
    Xor,
    ShiftLeft(u8),
    /// Copies the sign bit.
    ShiftRight(u8),
    IntToFloat,
    /// Gives `i32::MIN` for whatever does not fit.
    Truncate,
    /// `(mask, if_set, if_clear)`.
    Select,
}

pub trait Lanes {
    type Value: Copy;

    fn bits(&mut self, bits: u32) -> Self::Value;

    fn apply(&mut self, primitive: Primitive, operands: &[Self::Value]) -> Self::Value;

    #[inline(always)]
    fn float(&mut self, value: f32) -> Self::Value {
        self.bits(value.to_bits())
    }

    /// A primitive whose second operand is a number.
    #[inline(always)]
    fn with(&mut self, primitive: Primitive, x: Self::Value, number: f32) -> Self::Value {
        let number = self.float(number);
        self.apply(primitive, &[x, number])
    }

    /// A primitive whose second operand is a pattern of bits.
    #[inline(always)]
    fn with_bits(&mut self, primitive: Primitive, x: Self::Value, bits: u32) -> Self::Value {
        let bits = self.bits(bits);
        self.apply(primitive, &[x, bits])
    }
}

/// Runs primitives on one lane. Inlined into a loop, it is left for the compiler to vectorise.
pub struct OneLane;

impl Lanes for OneLane {
    type Value = u32;

    #[inline(always)]
    fn bits(&mut self, bits: u32) -> u32 {
        bits
    }

    #[inline(always)]
    fn apply(&mut self, primitive: Primitive, operands: &[u32]) -> u32 {
        let [a, b, c] = [0, 1, 2].map(|index| operands.get(index).copied().unwrap_or(0));
        let [x, y, z] = [a, b, c].map(f32::from_bits);
        let mask = |holds: bool| u32::from(holds).wrapping_neg();
        match primitive {
            Primitive::Add => (x + y).to_bits(),
            Primitive::Sub => (x - y).to_bits(),
            Primitive::Mul => (x * y).to_bits(),
            Primitive::Div => (x / y).to_bits(),
            Primitive::MulAdd if cfg!(target_arch = "aarch64") => x.mul_add(y, z).to_bits(),
            Primitive::MulAdd => (x * y + z).to_bits(),
            Primitive::Sqrt => x.sqrt().to_bits(),
            Primitive::Max => (if x > y { x } else { y }).to_bits(),
            Primitive::Min => (if x < y { x } else { y }).to_bits(),
            Primitive::Floor => x.floor().to_bits(),
            Primitive::Ceil => x.ceil().to_bits(),
            Primitive::Round => x.round_ties_even().to_bits(),
            Primitive::Eq => mask(x == y),
            Primitive::Ne => mask(x != y),
            Primitive::Lt => mask(x < y),
            Primitive::Le => mask(x <= y),
            Primitive::IntAdd => a.wrapping_add(b),
            Primitive::IntSub => a.wrapping_sub(b),
            Primitive::IntMul => a.wrapping_mul(b),
            Primitive::IntMax => (a as i32).max(b as i32) as u32,
            Primitive::IntMin => (a as i32).min(b as i32) as u32,
            Primitive::IntEq => mask(a == b),
            Primitive::IntGt => mask(a as i32 > b as i32),
            Primitive::And => a & b,
            Primitive::Or => a | b,
            Primitive::Xor => a ^ b,
            Primitive::ShiftLeft(count) => a << count,
            Primitive::ShiftRight(count) => (a as i32 >> count) as u32,
            Primitive::IntToFloat => (a as i32 as f32).to_bits(),
            Primitive::Truncate => (if x.abs() < -(i32::MIN as f32) { x as i32 } else { i32::MIN }) as u32,
            Primitive::Select => {
                if a != 0 {
                    b
                } else {
                    c
                }
            }
        }
    }
}
