use tensorkiln_error::Result;

use super::{Arithmetic, Combine, map, map2, undefined};
use crate::{BinaryOp, UnaryOp};

macro_rules! integers {
    ($($T:ty: $Unsigned:ty),*) => {$(
        impl Combine for $T {
            fn plus(self, other: Self) -> Self {
                self.wrapping_add(other)
            }

            fn times(self, other: Self) -> Self {
                self.wrapping_mul(other)
            }

            fn is_below(self, other: Self) -> bool {
                self < other
            }
        }

        impl Arithmetic for $T {
            fn unary(op: UnaryOp, x: &[Self], result: &mut [Self]) -> Result<()> {
                match op {
                    UnaryOp::Neg => map(x, result, Self::wrapping_neg),
                    UnaryOp::Abs => map(x, result, |x| if x.is_below(0) { x.wrapping_neg() } else { x }),
                    UnaryOp::Sign => map(x, result, |x| Self::from(x > 0) - Self::from(x.is_below(0))),
                    UnaryOp::Not => map(x, result, |x| !x),
                    UnaryOp::PopCount => map(x, result, |x| x.count_ones() as Self),
                    UnaryOp::LeadingZeros => map(x, result, |x| x.leading_zeros() as Self),
                    _ => Err(undefined::<Self>(op.name())),
                }
            }

            fn binary(x: &[Self], y: &[Self], result: &mut [Self], op: BinaryOp) -> Result<()> {
                let in_width = |count: Self| (count as $Unsigned) < Self::BITS as $Unsigned;
                match op {
                    BinaryOp::Add => map2(x, y, result, Self::plus),
                    BinaryOp::Sub => map2(x, y, result, Self::wrapping_sub),
                    BinaryOp::Mul => map2(x, y, result, Self::times),
                    BinaryOp::Div => map2(x, y, result, |x, y| if y == 0 { !0 } else { x.wrapping_div(y) }),
                    BinaryOp::Rem => map2(x, y, result, |x, y| if y == 0 { x } else { x.wrapping_rem(y) }),
                    BinaryOp::Pow => map2(x, y, result, |base, exponent| {
                        // The powers of 1 and -1 depend only on the exponent's last bit.
                        let vanishes = exponent.is_below(0) && base != 1 && base != !0;
                        if vanishes { 0 } else { wrapping_power(base as u64, exponent as u64) as Self }
                    }),
                    BinaryOp::Max => map2(x, y, result, Ord::max),
                    BinaryOp::Min => map2(x, y, result, Ord::min),
                    BinaryOp::And => map2(x, y, result, |x, y| x & y),
                    BinaryOp::Or => map2(x, y, result, |x, y| x | y),
                    BinaryOp::Xor => map2(x, y, result, |x, y| x ^ y),
                    BinaryOp::ShiftLeft => map2(x, y, result, |x, y| if in_width(y) { x << y } else { 0 }),
                    BinaryOp::ShiftRight => {
                        map2(x, y, result, |x, y| if in_width(y) { x >> y } else { x >> (Self::BITS - 1) >> 1 })
                    }
                    BinaryOp::Atan2 | BinaryOp::Complex => Err(undefined::<Self>(op.name())),
                }
            }
        }
    )*};
}

integers!(i8: u8, i16: u16, i32: u32, i64: u64, u8: u8, u16: u16, u32: u32, u64: u64);

fn wrapping_power(mut base: u64, mut exponent: u64) -> u64 {
    let mut power = 1u64;
    while exponent > 0 {
        if exponent & 1 == 1 {
            power = power.wrapping_mul(base);
        }
        base = base.wrapping_mul(base);
        exponent >>= 1;
    }
    power
}

impl Combine for bool {
    fn plus(self, other: Self) -> Self {
        self | other
    }

    fn times(self, other: Self) -> Self {
        self & other
    }

    fn is_below(self, other: Self) -> bool {
        !self & other
    }
}
