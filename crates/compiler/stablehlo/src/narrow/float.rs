//! Decoding and encoding narrow floats. No step makes or reads a subnormal `f32`, since devices flush those.

use tensorkiln_error::Result;
use tensorkiln_hlo::{Builder, Value};
use tensorkiln_tensor::DType;

/// A sign, then the bits of an exponent and of a mantissa. The last two make up the *magnitude*.
#[derive(Clone, Copy)]
pub(super) struct Format {
    pub exponent: usize,
    pub mantissa: usize,
    pub bias: i32,
    pub specials: Specials,
}

/// Which bits are not numbers.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Specials {
    /// The largest exponent is for infinity and NaN.
    Ieee,
    /// The largest magnitude is NaN, and so is what overflows.
    NanLast,
    /// The bits of a negative zero are NaN, and so is what overflows.
    NanForNegativeZero,
    /// What overflows saturates, and NaN becomes a negative zero.
    None,
}

/// An `f32` or an `f64`, taken apart.
struct Wide {
    mantissa: usize,
    bias: i32,
    /// As a word of the float's size.
    magnitude: Value,
    is_negative: Value,
}

impl Wide {
    fn new(ir: &mut Builder, x: Value) -> Result<Self> {
        let (word, mantissa, bias, all) = match ir.dtype(x) {
            DType::F64 => (DType::U64, 52, 1023, i64::MAX),
            _ => (DType::U32, 23, 127, i32::MAX.into()),
        };
        let bits = ir.bitcast(x, word)?;
        Ok(Self { mantissa, bias, magnitude: ir.and(bits, all)?, is_negative: ir.gt(bits, all)? })
    }

    /// The magnitude in another format, once `nudge` is added and the mantissa is cut, if it is normal there.
    fn shortened(&self, ir: &mut Builder, nudge: Value, mantissa: usize, bias: i32) -> Result<Value> {
        let nudged = ir.add(self.magnitude, nudge)?;
        let cut = ir.shr(nudged, self.mantissa - mantissa)?;
        ir.sub(cut, (self.bias - bias) << mantissa)
    }
}

impl Format {
    fn sign_bit(self) -> i32 {
        1 << (self.exponent + self.mantissa)
    }

    /// The magnitudes of the largest number, of what overflows, and of NaN.
    fn ends(self) -> [i32; 3] {
        let (sign, infinity) = (self.sign_bit(), self.sign_bit() - (1 << self.mantissa));
        match self.specials {
            Specials::Ieee => [infinity - 1, infinity, infinity | 1 << (self.mantissa - 1)],
            Specials::NanLast => [sign - 2, sign - 1, sign - 1],
            Specials::NanForNegativeZero => [sign - 1, sign, sign],
            Specials::None => [sign - 1, sign - 1, sign],
        }
    }

    /// The distance between two subnormal numbers.
    fn least(self) -> f64 {
        2f64.powi(1 - self.bias - self.mantissa as i32)
    }

    pub fn decode(self, ir: &mut Builder, bytes: Value) -> Result<Value> {
        let code = ir.convert(bytes, DType::I32)?;
        let (magnitude, sign) = (ir.and(code, self.sign_bit() - 1)?, ir.and(code, self.sign_bit())?);
        let rebiased = ir.add(magnitude, (127 - self.bias) << self.mantissa)?;
        let normal = ir.shl(rebiased, 23 - self.mantissa)?;
        let steps = ir.convert(magnitude, DType::F32)?;
        let subnormal = ir.mul(steps, self.least())?;
        let (is_subnormal, subnormal) =
            (ir.lt(magnitude, 1 << self.mantissa)?, ir.bitcast(subnormal, DType::I32)?);
        let mut bits = ir.select(is_subnormal, subnormal, normal)?;

        let [largest, overflow, nan] = self.ends();
        let [infinity_bits, nan_bits] = [f32::INFINITY, f32::NAN].map(|x| x.to_bits() as i32);
        if matches!(self.specials, Specials::Ieee | Specials::NanLast) {
            let is_special = ir.gt(magnitude, largest)?;
            bits = ir.select(is_special, nan_bits, bits)?;
        }
        if self.specials == Specials::Ieee {
            let is_infinite = ir.eq(magnitude, overflow)?;
            bits = ir.select(is_infinite, infinity_bits, bits)?;
        }
        let sign = ir.shl(sign, 31 - self.exponent - self.mantissa)?;
        bits = ir.or(bits, sign)?;
        if self.specials == Specials::NanForNegativeZero {
            let is_nan = ir.eq(code, nan)?;
            bits = ir.select(is_nan, nan_bits, bits)?;
        }
        ir.bitcast(bits, DType::F32)
    }

    /// Rounds an `f32` or an `f64` to the nearest, ties to even.
    pub fn encode(self, ir: &mut Builder, x: Value) -> Result<Value> {
        let wide = Wide::new(ir, x)?;
        // Just under half a step, and one more where the last kept bit is odd.
        let dropped = wide.mantissa - self.mantissa;
        let kept = ir.shr(wide.magnitude, dropped)?;
        let odd = ir.and(kept, 1)?;
        let nudge = ir.add(odd, (1i64 << (dropped - 1)) - 1)?;
        let normal = wide.shortened(ir, nudge, self.mantissa, self.bias)?;

        let size = ir.abs(x)?;
        let steps = ir.mul(size, self.least().recip())?;
        let (is_subnormal, steps) = (ir.lt(steps, 1 << self.mantissa)?, ir.round(steps)?);
        let (normal, subnormal) = (ir.convert(normal, DType::I32)?, ir.convert(steps, DType::I32)?);
        let rounded = ir.select(is_subnormal, subnormal, normal)?;

        // What overflows has the magnitude after the largest, or else that one itself.
        let [_, overflow, nan] = self.ends();
        let (capped, is_nan) = (ir.min(rounded, overflow)?, ir.ne(x, x)?);
        let magnitude = ir.select(is_nan, nan, capped)?;
        let mut has_sign = wide.is_negative;
        if self.specials == Specials::NanForNegativeZero {
            let is_not_zero = ir.ne(magnitude, 0)?;
            has_sign = ir.and(has_sign, is_not_zero)?;
        }
        let negated = ir.or(magnitude, self.sign_bit())?;
        let code = ir.select(has_sign, negated, magnitude)?;
        ir.convert(code, DType::U8)
    }
}

/// The least power, 2⁻¹²⁷, as the bits of an `f32`.
const LEAST_POWER: i32 = 1 << 22;

pub(super) fn decode_power_of_two(ir: &mut Builder, bytes: Value) -> Result<Value> {
    let code = ir.convert(bytes, DType::I32)?;
    let (shifted, is_nan) = (ir.shl(code, 23)?, ir.eq(code, 255)?);
    let bits = ir.max(shifted, LEAST_POWER)?;
    let bits = ir.select(is_nan, f32::NAN.to_bits() as i32, bits)?;
    ir.bitcast(bits, DType::F32)
}

/// Ties round up. What is too large or not positive becomes NaN.
pub(super) fn encode_power_of_two(ir: &mut Builder, x: Value) -> Result<Value> {
    let wide = Wide::new(ir, x)?;
    let half = ir.integer(ir.dtype(wide.magnitude), 1 << (wide.mantissa - 1))?;
    let rounded = wide.shortened(ir, half, 0, 127)?;
    let first_tie = match ir.dtype(x) {
        DType::F64 => (1.5 * 2f64.powi(-127)).to_bits() as i64,
        _ => (3 * LEAST_POWER / 2).into(),
    };
    let (is_least, capped) = (ir.lt(wide.magnitude, first_tie)?, ir.min(rounded, 255)?);
    let (code, is_zero) = (ir.select(is_least, 0, capped)?, ir.eq(wide.magnitude, 0)?);
    let is_nan = ir.or(is_zero, wide.is_negative)?;
    let code = ir.select(is_nan, 255, code)?;
    ir.convert(code, DType::U8)
}
