//! Values of a program that is being recorded, with operators, so that an expansion reads as its formula.

use std::ops::{Add, BitAnd, BitOr, BitXor, Div, Mul, Neg, Not, Shl, Shr, Sub};

use smallvec::SmallVec;
use tensorkiln_kernels::lanes::{Lanes, Primitive};

use crate::program::Width::{Double, Single};
use crate::program::{Id, Kind, Operation, Recorder, Width};

/// An integer, or a mask: all bits set, or none. `>>` shifts zeros in.
#[derive(Clone, Copy)]
pub(crate) struct Int<'p> {
    pub program: &'p Recorder,
    pub id: Id,
    pub width: Width,
}

/// The float with these bits.
#[derive(Clone, Copy)]
pub(crate) struct Float<'p>(pub Int<'p>);

/// A second operand: a value like the first, or a literal.
pub(crate) trait Like<T> {
    fn like(self, model: T) -> T;
}

impl<'p> Like<Int<'p>> for Int<'p> {
    fn like(self, _: Self) -> Self {
        self
    }
}

impl<'p> Like<Float<'p>> for Float<'p> {
    fn like(self, _: Self) -> Self {
        self
    }
}

impl<'p> Like<Int<'p>> for u64 {
    fn like(self, model: Int<'p>) -> Int<'p> {
        Int::constant(model.program, self, model.width)
    }
}

impl<'p> Like<Float<'p>> for f64 {
    fn like(self, Float(model): Float<'p>) -> Float<'p> {
        Float(if model.width == Double { self.to_bits() } else { (self as f32).to_bits().into() }.like(model))
    }
}

impl<'p> Int<'p> {
    pub fn new(program: &'p Recorder, kind: Kind, operands: &[Self], width: Width) -> Self {
        let operands: SmallVec<[Id; 5]> = operands.iter().map(|operand| operand.id).collect();
        Self { program, id: program.push(kind, &operands), width }
    }

    pub fn constant(program: &'p Recorder, bits: u64, width: Width) -> Self {
        Self { program, id: program.lanes([bits; 4], width), width }
    }

    /// Its bits, if it is the same constant in every lane.
    pub fn as_constant(self) -> Option<u64> {
        let instruction = self.program.get(self.id);
        let Kind::Bits([bits, ..], _) = instruction.kind else { return None };
        instruction.is_uniform.then_some(bits)
    }

    pub fn is_uniform(self) -> bool {
        self.program.get(self.id).is_uniform
    }

    /// The first operand of the operation that made it, if it is this one.
    pub fn made_by(self, operation: Operation) -> Option<Self> {
        let instruction = self.program.get(self.id);
        (instruction.kind == Kind::Apply(operation)).then(|| Self { id: instruction.operands[0], ..self })
    }

    /// The mask that this one is the opposite of, if it was made so.
    pub fn inverted(self) -> Option<Self> {
        let second = Self { id: *self.program.get(self.id).operands.get(1)?, ..self };
        self.made_by(Operation::Basic(Primitive::Xor, self.width))
            .filter(|_| second.as_constant() == Some(self.all_bits()))
    }

    pub fn all_bits(self) -> u64 {
        u64::MAX >> (64 - self.width.bits())
    }

    pub fn sign_bit(self) -> u64 {
        1 << (self.width.bits() - 1)
    }

    /// An operation whose result has lanes of `width`.
    pub fn cast(self, operation: Operation, width: Width) -> Self {
        Self::new(self.program, Kind::Apply(operation), &[self], width)
    }

    pub fn with(self, operation: Operation, other: impl Like<Self>) -> Self {
        Self::new(self.program, Kind::Apply(operation), &[self, other.like(self)], self.width)
    }

    pub fn unary(self, primitive: Primitive) -> Self {
        self.cast(Operation::Basic(primitive, self.width), self.width)
    }

    fn binary(self, primitive: Primitive, other: impl Like<Self>) -> Self {
        self.with(Operation::Basic(primitive, self.width), other)
    }

    /// Puts a constant second, where an instruction can read it from memory.
    fn commuting(self, primitive: Primitive, other: impl Like<Self>) -> Self {
        let other = other.like(self);
        if self.as_constant().is_some() {
            other.binary(primitive, self)
        } else {
            self.binary(primitive, other)
        }
    }

    pub fn eq(self, other: impl Like<Self>) -> Self {
        self.commuting(Primitive::IntEq, other)
    }

    /// As signed numbers, as are [`Self::max`] and [`Self::min`].
    pub fn gt(self, other: impl Like<Self>) -> Self {
        self.binary(Primitive::IntGt, other)
    }

    pub fn is_negative(self) -> Self {
        0.like(self).gt(self)
    }

    pub fn max(self, other: impl Like<Self>) -> Self {
        let other = other.like(self);
        if self.width == Single {
            self.commuting(Primitive::IntMax, other)
        } else {
            self.gt(other).select(self, other)
        }
    }

    pub fn min(self, other: impl Like<Self>) -> Self {
        let other = other.like(self);
        if self.width == Single {
            self.commuting(Primitive::IntMin, other)
        } else {
            self.gt(other).select(other, self)
        }
    }

    /// Shifts copies of the sign in.
    pub fn shift_right_signed(self, count: u8) -> Self {
        match self.width {
            Single => self.unary(Primitive::ShiftRight(count)),
            Double => ((self >> count) ^ (self.sign_bit() >> count)) - (self.sign_bit() >> count),
        }
    }

    /// Negated where the mask is set.
    pub fn negated_if(self, mask: Self) -> Self {
        (self ^ mask) - mask
    }

    /// A mask, or a signed number, in lanes of another width.
    pub fn resized(self, width: Width) -> Self {
        match (self.as_constant(), width) {
            _ if width == self.width => self,
            (Some(bits), _) => Self::constant(self.program, bits as i32 as u64, width),
            (None, Double) => self.cast(Operation::SignExtend, width),
            (None, Single) => {
                let source = self.made_by(Operation::SignExtend).or(self.made_by(Operation::ZeroExtend));
                source.map_or_else(|| self.cast(Operation::LowHalf, width), |it| Self { width, ..it })
            }
        }
    }

    pub fn zero_extended(self) -> Self {
        self.cast(Operation::ZeroExtend, Double)
    }

    /// For a mask, of any width.
    pub fn select(self, if_set: Self, if_clear: impl Like<Self>) -> Self {
        let (width, if_clear) = (if_set.width, if_clear.like(if_set));
        if if_clear.as_constant() == Some(0) {
            return self.resized(width) & if_set;
        }
        let kind = Kind::Apply(Operation::Basic(Primitive::Select, width));
        Self::new(self.program, kind, &[self.resized(width), if_set, if_clear], width)
    }

    /// As [`Self::select`], between floats.
    pub fn pick(self, if_set: Float<'p>, if_clear: impl Like<Float<'p>>) -> Float<'p> {
        Float(self.select(if_set.0, if_clear.like(if_set).0))
    }

    fn product(self, other: Self) -> Self {
        match (self.as_constant(), other.as_constant()) {
            (Some(_), None) => other.product(self),
            (_, Some(factor)) if factor.is_power_of_two() => self << factor.ilog2() as u8,
            _ if self.width == Single => self.binary(Primitive::IntMul, other),
            _ => {
                let halves = |x: Self, y: Self| x.with(Operation::MulHalves, y);
                let mut across = halves(self >> 32, other);
                if (other >> 32).as_constant() != Some(0) {
                    across = across + halves(self, other >> 32);
                }
                halves(self, other) + (across << 32)
            }
        }
    }

    /// The high half of the unsigned product with a constant.
    pub fn high_product(self, factor: u64) -> Self {
        if self.width == Single {
            return self.with(Operation::MulHigh, factor);
        }
        const LOW: u64 = u32::MAX as u64;
        let halves = |x: Self, y: u64| x.with(Operation::MulHalves, y);
        let (high, factors) = (self >> 32, [factor & LOW, factor >> 32]);
        let first = halves(high, factors[0]) + (halves(self, factors[0]) >> 32);
        let second = halves(self, factors[1]) + (first & LOW);
        halves(high, factors[1]) + (first >> 32) + (second >> 32)
    }
}

impl<'p> Float<'p> {
    pub fn width(self) -> Width {
        self.0.width
    }

    pub fn unary(self, primitive: Primitive) -> Self {
        Self(self.0.unary(primitive))
    }

    fn binary(self, primitive: Primitive, other: impl Like<Self>) -> Self {
        Self(self.0.binary(primitive, other.like(self).0))
    }

    fn commuting(self, primitive: Primitive, other: impl Like<Self>) -> Self {
        Self(self.0.commuting(primitive, other.like(self).0))
    }

    /// `self * factor + term`, rounded once.
    pub fn mul_add(self, factor: impl Like<Self>, term: impl Like<Self>) -> Self {
        let kind = Kind::Apply(Operation::Basic(Primitive::MulAdd, self.width()));
        Self(Int::new(self.0.program, kind, &[self.0, factor.like(self).0, term.like(self).0], self.width()))
    }

    pub fn eq(self, other: impl Like<Self>) -> Int<'p> {
        self.commuting(Primitive::Eq, other).0
    }

    pub fn ne(self, other: impl Like<Self>) -> Int<'p> {
        self.commuting(Primitive::Ne, other).0
    }

    pub fn lt(self, other: impl Like<Self>) -> Int<'p> {
        self.binary(Primitive::Lt, other).0
    }

    pub fn le(self, other: impl Like<Self>) -> Int<'p> {
        self.binary(Primitive::Le, other).0
    }

    pub fn gt(self, other: impl Like<Self>) -> Int<'p> {
        other.like(self).lt(self)
    }

    pub fn ge(self, other: impl Like<Self>) -> Int<'p> {
        other.like(self).le(self)
    }

    pub fn abs(self) -> Self {
        Self(self.0 & !self.0.sign_bit())
    }

    /// For a number that is not negative.
    pub fn with_sign_of(self, other: Self) -> Self {
        Self(self.0 | other.0 & other.0.sign_bit())
    }

    /// NaN if either is.
    pub fn max(self, other: impl Like<Self>) -> Self {
        self.extreme(Primitive::Max, other.like(self))
    }

    pub fn min(self, other: impl Like<Self>) -> Self {
        self.extreme(Primitive::Min, other.like(self))
    }

    pub fn clamp(self, low: f64, high: f64) -> Self {
        self.max(low).min(high)
    }

    /// The primitives pass on only a NaN in their second operand.
    fn extreme(self, primitive: Primitive, other: Self) -> Self {
        let infinity = f64::INFINITY.like(self).0.as_constant();
        let is_number =
            |x: Self| x.0.as_constant().is_some_and(|bits| Some(bits & !x.0.sign_bit()) <= infinity);
        match (is_number(self), is_number(other)) {
            (true, _) => self.binary(primitive, other),
            (_, true) => other.binary(primitive, self),
            _ => Self(other.binary(primitive, self).0 | other.ne(other)),
        }
    }

    pub fn resized(self, width: Width) -> Self {
        match width {
            _ if width == self.width() => self,
            Double => Self(self.0.cast(Operation::FloatToDouble, width)),
            Single => Self(self.0.cast(Operation::DoubleToFloat, width)),
        }
    }
}

macro_rules! operators {
    ($type:ident: $($trait:ident::$method:ident = $how:ident($primitive:ident),)*) => {$(
        impl<'p, T: Like<$type<'p>>> $trait<T> for $type<'p> {
            type Output = Self;

            fn $method(self, other: T) -> Self {
                self.$how(Primitive::$primitive, other)
            }
        }
    )*};
}

operators!(Float: Add::add = commuting(Add), Sub::sub = binary(Sub), Mul::mul = commuting(Mul), Div::div = binary(Div),);
operators!(Int: Add::add = commuting(IntAdd), Sub::sub = binary(IntSub), BitAnd::bitand = commuting(And),
    BitOr::bitor = commuting(Or), BitXor::bitxor = commuting(Xor),);

impl<'p, T: Like<Int<'p>>> Mul<T> for Int<'p> {
    type Output = Self;

    fn mul(self, other: T) -> Self {
        self.product(other.like(self))
    }
}

impl Shl<u8> for Int<'_> {
    type Output = Self;

    fn shl(self, count: u8) -> Self {
        if count == 0 { self } else { self.unary(Primitive::ShiftLeft(count)) }
    }
}

impl Shr<u8> for Int<'_> {
    type Output = Self;

    fn shr(self, count: u8) -> Self {
        match self.as_constant() {
            _ if count == 0 => self,
            Some(bits) => (bits >> count).like(self),
            None => self.cast(Operation::ShiftRightLogical(count, self.width), self.width),
        }
    }
}

impl Not for Int<'_> {
    type Output = Self;

    fn not(self) -> Self {
        self ^ u64::MAX
    }
}

impl Neg for Int<'_> {
    type Output = Self;

    fn neg(self) -> Self {
        0.like(self) - self
    }
}

impl Neg for Float<'_> {
    type Output = Self;

    fn neg(self) -> Self {
        Self(self.0 ^ self.0.sign_bit())
    }
}

/// For the functions of `f32` that the precompiled kernels share.
impl Lanes for &Recorder {
    type Value = Id;

    fn bits(&mut self, bits: u32) -> Id {
        self.lanes([bits.into(); 4], Single)
    }

    fn apply(&mut self, primitive: Primitive, operands: &[Id]) -> Id {
        self.push(Kind::Apply(Operation::Basic(primitive, Single)), operands)
    }
}
