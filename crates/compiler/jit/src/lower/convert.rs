//! Conversions between all types, with the interpreter's results.

use tensorkiln_kernels::lanes::Primitive;
use tensorkiln_tensor::DType;

use super::{Value, float, integer};
use crate::formula::{Float, Int, Like};
use crate::program::Operation;
use crate::program::Width::{self, Double, Single};

/// An `f64` from here to twice as much has an integer in its low bits.
const INTEGERS: f64 = (1u64 << 52) as f64;
const HALF_RANGE: f64 = (1u64 << 32) as f64;

pub(crate) fn convert(x: Value, from: DType, to: DType) -> Value {
    let width = Width::holding(to.real().size());
    let real = |number| match to {
        DType::F16 | DType::BF16 => float::rounded(number, to),
        DType::C64 | DType::C128 => Value::Complex(number, 0.0.like(number)),
        _ => Value::Float(number),
    };
    match x {
        _ if from.storage() == to.storage() => x,
        Value::Mask(x) if to.is_integer() => Value::Int(x.resized(width) & 1),
        Value::Mask(x) => real(x.pick(1.0.like(Float(x.resized(width))), 0.0)),

        Value::Int(x) if to == DType::Bool => Value::Mask(!x.eq(0)),
        Value::Int(x) if to.is_integer() => Value::Int(int_of_int(x, from, to)),
        Value::Int(x) => real(float_of_int(x, from, width)),

        Value::Complex(a, b) if to == DType::Bool => Value::Mask(a.ne(0.0) | b.ne(0.0)),
        Value::Complex(a, b) if to.is_complex() => Value::Complex(a.resized(width), b.resized(width)),
        Value::Float(x) | Value::Half { number: x, .. } | Value::Complex(x, _) => match to {
            DType::Bool => Value::Mask(x.ne(0.0)),
            _ if to.is_integer() => Value::Int(int_of_float(x, to)),
            _ => real(x.resized(width)),
        },
    }
}

fn int_of_int(x: Int, from: DType, to: DType) -> Int {
    let keeps_values = from.size() < to.size() && (to.is_signed_integer() || from.is_unsigned_integer());
    match Width::holding(to.size()) {
        Double if x.width == Single && from.is_unsigned_integer() => x.zero_extended(),
        width if keeps_values => x.resized(width),
        width => integer::wrapped(x.resized(width), to),
    }
}

pub(super) fn float_of_int<'p>(x: Int<'p>, from: DType, width: Width) -> Float<'p> {
    let of_low_bits = |x: Int<'p>| Float(x | INTEGERS.to_bits()) - INTEGERS;
    match (from, x.width, width) {
        (DType::U32, _, Single) => {
            let [high, low] = [x >> 16, x & 0xffff].map(|half| Float(half.unary(Primitive::IntToFloat)));
            high.mul_add(65536.0, low)
        }
        (DType::U32, _, Double) => of_low_bits(x.zero_extended()),
        (_, Single, Single) => Float(x.unary(Primitive::IntToFloat)),
        (_, Single, Double) => Float(x.cast(Operation::IntToDouble, Double)),
        (_, Double, Double) => {
            let bias = if from.is_signed_integer() { 1 << 31 } else { 0 };
            let high = Float(x >> 32 ^ (INTEGERS.to_bits() | bias)) - (INTEGERS + bias as f64);
            high.mul_add(HALF_RANGE, of_low_bits(x & u64::from(u32::MAX)))
        }
        (_, Double, Single) => {
            // Rounding twice could go wrong, so the bits that `f64` would lose are first folded into one that it keeps.
            const LOST: u64 = (1 << 11) - 1;
            let fits = if from.is_signed_integer() { (x + (1 << 53)) >> 54 } else { x >> 53 }.eq(0);
            float_of_int(fits.select(x, (x | ((x & LOST) + LOST)) & !LOST), from, Double).resized(Single)
        }
    }
}

/// Truncates and saturates. NaN gives 0.
pub(super) fn int_of_float<'p>(x: Float<'p>, to: DType) -> Int<'p> {
    let (bits, is_signed) = (8 * to.size() as i32, to.is_signed_integer());
    let end = 2f64.powi(bits - i32::from(is_signed));
    let (x, low) = (x.eq(x).pick(x, 0.0), if is_signed { -end } else { 0.0 });
    let low_bits = |whole: Float<'p>| (whole + INTEGERS).0;
    match (to.size(), is_signed, x.width()) {
        (8, _, _) => {
            let x = x.resized(Double).max(low);
            let size = x.abs().unary(Primitive::Floor);
            let high = (size * (1.0 / HALF_RANGE)).unary(Primitive::Floor);
            let joined =
                low_bits(high) << 32 | low_bits(high.mul_add(-HALF_RANGE, size)) & u64::from(u32::MAX);
            let signed = if is_signed { joined.negated_if(x.lt(0.0)) } else { joined };
            x.ge(end).select((u64::MAX >> u32::from(is_signed)).like(signed), signed)
        }
        (4, false, _) => {
            low_bits(x.resized(Double).clamp(low, end - 1.0).unary(Primitive::Floor)).resized(Single)
        }
        // The primitive gives the lowest integer for too large a number as well.
        (4, true, Single) => x.0.unary(Primitive::Truncate) ^ x.ge(end),
        (_, _, Single) => x.clamp(low, end - 1.0).0.unary(Primitive::Truncate),
        (_, _, Double) => x.clamp(low, end - 1.0).0.cast(Operation::DoubleToInt, Single),
    }
}
