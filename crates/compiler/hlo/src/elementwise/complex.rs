//! Beyond sums and products, both complex types compute in double precision.

use tensorkiln_error::Result;
use tensorkiln_tensor::{C64, C128};

use super::complex_math as math;
use super::{Arithmetic, Combine, Parts, map, map2, undefined};
use crate::{BinaryOp, UnaryOp};

fn function(op: UnaryOp) -> Option<fn(C128) -> C128> {
    Some(match op {
        UnaryOp::Neg => |z| -z,
        UnaryOp::Sign => |z| if z == C128::ZERO { C128::ZERO } else { z / math::abs(z) },
        UnaryOp::Sqrt => math::sqrt,
        UnaryOp::Rsqrt => |z| math::div(C128::ONE, math::sqrt(z)),
        UnaryOp::Exp => math::exp,
        UnaryOp::Expm1 => math::expm1,
        UnaryOp::Log => math::log,
        UnaryOp::Log1p => math::log1p,
        UnaryOp::Logistic => |z| math::div(C128::ONE, math::exp(-z) + 1.0),
        UnaryOp::Sin => |z| math::rotated(math::sinh, z),
        UnaryOp::Cos => |z| math::cosh(C128::new(-z.im, z.re)),
        UnaryOp::Tan => |z| math::rotated(math::tanh, z),
        UnaryOp::Asin => |z| math::rotated(math::asinh, z),
        UnaryOp::Acos => math::acos,
        UnaryOp::Atan => |z| math::rotated(math::atanh, z),
        UnaryOp::Sinh => math::sinh,
        UnaryOp::Cosh => math::cosh,
        UnaryOp::Tanh => math::tanh,
        UnaryOp::Asinh => math::asinh,
        UnaryOp::Acosh => math::acosh,
        UnaryOp::Atanh => math::atanh,
        _ => return None,
    })
}

macro_rules! complex_types {
    ($($T:ty: $Real:ty),*) => {$(
        impl Combine for $T {
            fn plus(self, other: Self) -> Self {
                self + other
            }

            fn times(self, other: Self) -> Self {
                self * other
            }

            fn is_below(self, _: Self) -> bool {
                false
            }
        }

        impl Parts for $T {
            type Real = $Real;

            fn part(op: UnaryOp, x: &[Self], result: &mut [$Real]) -> Result<()> {
                match op {
                    UnaryOp::Real => map(x, result, |z| z.re),
                    UnaryOp::Imag => map(x, result, |z| z.im),
                    UnaryOp::Abs => map(x, result, |z| math::abs(widen(z.re, z.im)) as $Real),
                    _ => Err(undefined::<Self>(op.name())),
                }
            }
        }

        impl Arithmetic for $T {
            fn unary(op: UnaryOp, x: &[Self], result: &mut [Self]) -> Result<()> {
                let function = function(op).ok_or_else(|| undefined::<Self>(op.name()))?;
                map(x, result, |z| {
                    let wide = function(widen(z.re, z.im));
                    Self::new(wide.re as $Real, wide.im as $Real)
                })
            }

            fn binary(x: &[Self], y: &[Self], result: &mut [Self], op: BinaryOp) -> Result<()> {
                let function = match op {
                    BinaryOp::Add => return map2(x, y, result, Self::plus),
                    BinaryOp::Sub => return map2(x, y, result, |x, y| x - y),
                    BinaryOp::Mul => return map2(x, y, result, Self::times),
                    BinaryOp::Div => math::div,
                    BinaryOp::Pow => math::pow,
                    _ => return Err(undefined::<Self>(op.name())),
                };
                map2(x, y, result, |x, y| {
                    let wide = function(widen(x.re, x.im), widen(y.re, y.im));
                    Self::new(wide.re as $Real, wide.im as $Real)
                })
            }
        }
    )*};
}

complex_types!(C64: f32, C128: f64);

fn widen<T: Into<f64>>(re: T, im: T) -> C128 {
    C128::new(re.into(), im.into())
}
