use std::iter::zip;

use half::slice::HalfFloatSliceExt;
use libm::Libm;
use tensorkiln_error::Result;
use tensorkiln_tensor::{bf16, f16};

use super::{Arithmetic, Combine, map, map2, undefined};
use crate::{BinaryOp, UnaryOp};

macro_rules! combine_floats {
    ($($T:ty),*) => {$(
        impl Combine for $T {
            fn plus(self, other: Self) -> Self {
                self + other
            }

            fn times(self, other: Self) -> Self {
                self * other
            }

            fn is_below(self, other: Self) -> bool {
                self < other
            }

            fn is_unordered(self) -> bool {
                self.is_nan()
            }
        }
    )*};
}

combine_floats!(f16, bf16, f32, f64);

macro_rules! wide_floats {
    ($($T:ty),*) => {$(
        impl Arithmetic for $T {
            fn unary(op: UnaryOp, x: &[Self], result: &mut [Self]) -> Result<()> {
                // The cheap ops get a loop each; the rest share one, since a call costs them little.
                let function: fn(Self) -> Self = match op {
                    UnaryOp::Neg => return map(x, result, |x| -x),
                    UnaryOp::Abs => return map(x, result, Self::abs),
                    UnaryOp::Sign => return map(x, result, |x| if x.abs() > 0.0 { x.signum() } else { x }),
                    UnaryOp::Floor => return map(x, result, Self::floor),
                    UnaryOp::Ceil => return map(x, result, Self::ceil),
                    UnaryOp::Round => return map(x, result, Self::round_ties_even),
                    UnaryOp::Sqrt => return map(x, result, Self::sqrt),
                    UnaryOp::Rsqrt => return map(x, result, |x| x.sqrt().recip()),
                    UnaryOp::Cbrt => Libm::<Self>::cbrt,
                    UnaryOp::Exp => Libm::<Self>::exp,
                    UnaryOp::Expm1 => Libm::<Self>::expm1,
                    UnaryOp::Log => Libm::<Self>::log,
                    UnaryOp::Log1p => Libm::<Self>::log1p,
                    UnaryOp::Logistic => |x| {
                        let small = Libm::<Self>::exp(-x.abs());
                        (if x < 0.0 { small } else { 1.0 }) / (1.0 + small)
                    },
                    UnaryOp::Sin => Libm::<Self>::sin,
                    UnaryOp::Cos => Libm::<Self>::cos,
                    UnaryOp::Tan => Libm::<Self>::tan,
                    UnaryOp::Asin => Libm::<Self>::asin,
                    UnaryOp::Acos => Libm::<Self>::acos,
                    UnaryOp::Atan => Libm::<Self>::atan,
                    UnaryOp::Sinh => Libm::<Self>::sinh,
                    UnaryOp::Cosh => Libm::<Self>::cosh,
                    UnaryOp::Tanh => Libm::<Self>::tanh,
                    UnaryOp::Asinh => Libm::<Self>::asinh,
                    UnaryOp::Acosh => |x| if x < 1.0 { Self::NAN } else { Libm::<Self>::acosh(x) },
                    UnaryOp::Atanh => Libm::<Self>::atanh,
                    UnaryOp::Erf => Libm::<Self>::erf,
                    UnaryOp::Erfc => Libm::<Self>::erfc,
                    UnaryOp::Lgamma => Libm::<Self>::lgamma,
                    UnaryOp::Not | UnaryOp::PopCount | UnaryOp::LeadingZeros | UnaryOp::Real | UnaryOp::Imag => {
                        return Err(undefined::<Self>(op.name()));
                    }
                };
                map(x, result, function)
            }

            fn binary(x: &[Self], y: &[Self], result: &mut [Self], op: BinaryOp) -> Result<()> {
                match op {
                    BinaryOp::Add => map2(x, y, result, Self::plus),
                    BinaryOp::Sub => map2(x, y, result, |x, y| x - y),
                    BinaryOp::Mul => map2(x, y, result, Self::times),
                    BinaryOp::Div => map2(x, y, result, |x, y| x / y),
                    BinaryOp::Rem => map2(x, y, result, |x, y| x % y),
                    BinaryOp::Pow => map2(x, y, result, Libm::<Self>::pow),
                    BinaryOp::Max => map2(x, y, result, Self::larger),
                    BinaryOp::Min => map2(x, y, result, Self::smaller),
                    BinaryOp::Atan2 => map2(x, y, result, Libm::<Self>::atan2),
                    _ => Err(undefined::<Self>(op.name())),
                }
            }
        }
    )*};
}

wide_floats!(f32, f64);

/// How many 16-bit floats are widened at a time.
const CHUNK: usize = 64;

fn widened<'a, T>(x: &[T], buffer: &'a mut [f32; CHUNK]) -> &'a [f32]
where
    [T]: HalfFloatSliceExt,
{
    x.convert_to_f32_slice(&mut buffer[..x.len()]);
    &buffer[..x.len()]
}

pub(super) fn narrow_unary<T>(op: UnaryOp, x: &[T], result: &mut [T]) -> Result<()>
where
    [T]: HalfFloatSliceExt,
{
    let [mut wide_x, mut wide] = [[0.0; CHUNK]; 2];
    for (result, x) in zip(result.chunks_mut(CHUNK), x.chunks(CHUNK)) {
        f32::unary(op, widened(x, &mut wide_x), &mut wide)?;
        result.convert_from_f32_slice(&wide[..x.len()]);
    }
    Ok(())
}

pub(super) fn narrow_binary<T>(x: &[T], y: &[T], result: &mut [T], op: BinaryOp) -> Result<()>
where
    [T]: HalfFloatSliceExt,
{
    let [mut wide_x, mut wide_y, mut wide] = [[0.0; CHUNK]; 3];
    for (result, (x, y)) in zip(result.chunks_mut(CHUNK), zip(x.chunks(CHUNK), y.chunks(CHUNK))) {
        f32::binary(widened(x, &mut wide_x), widened(y, &mut wide_y), &mut wide, op)?;
        result.convert_from_f32_slice(&wide[..x.len()]);
    }
    Ok(())
}
