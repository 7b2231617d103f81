//! Elements as they lie in memory: loads, stores, constants and bitcasts.

use std::array;

use tensorkiln_tensor::{DType, bf16, f16};

use super::{Value, float, integer};
use crate::formula::{Float, Int};
use crate::program::{Format, Operation, Recorder, Width};

/// `read` gives the lanes at a byte offset in each element.
pub(crate) fn load<'p>(dtype: DType, mut read: impl FnMut(usize, Format) -> Int<'p>) -> Value<'p> {
    let size = dtype.size();
    match dtype {
        DType::F16 => Value::Half { bits: read(0, Format::Plain(2)), number: Float(read(0, Format::Half)) },
        DType::C128 => Value::Complex(Float(read(0, Format::Plain(8))), Float(read(8, Format::Plain(8)))),
        _ if dtype.is_signed_integer() && size < 4 => Value::Int(read(0, Format::Signed(size))),
        _ => of_bits(read(0, Format::Plain(size)), dtype),
    }
}

/// `write` puts lanes at a byte offset in each element.
pub(crate) fn store<'p>(value: Value<'p>, dtype: DType, mut write: impl FnMut(usize, Format, Int<'p>)) {
    match value {
        Value::Half { bits, .. } if let Some(number) = bits.made_by(Operation::FloatToHalf) => {
            write(0, Format::Half, number)
        }
        Value::Complex(real, imaginary) if dtype == DType::C128 => {
            write(0, Format::Plain(8), real.0);
            write(8, Format::Plain(8), imaginary.0);
        }
        _ => write(0, Format::Plain(dtype.size()), bits_of(value, dtype)),
    }
}

/// From the bytes of four elements.
pub(crate) fn constant<'p>(program: &'p Recorder, elements: [&[u8]; 4], dtype: DType) -> Value<'p> {
    let (size, width) = (dtype.real().size(), Width::holding(dtype.real().size()));
    let lanes = |part: usize, change: &dyn Fn(u64) -> u64| {
        let bits = |element: &[u8]| {
            u64::from_le_bytes(array::from_fn(|at| if at < size { element[part * size + at] } else { 0 }))
        };
        Int { program, id: program.lanes(elements.map(|element| change(bits(element))), width), width }
    };
    let half = |widen: fn(u16) -> f32| Value::Half {
        bits: lanes(0, &|bits| bits),
        number: Float(lanes(0, &|bits| widen(bits as u16).to_bits().into())),
    };
    let spare = 64 - 8 * size;
    match dtype {
        DType::Bool => Value::Mask(lanes(0, &|bits| u64::from(bits != 0).wrapping_neg())),
        DType::F16 => half(|bits| f16::from_bits(bits).to_f32()),
        DType::BF16 => half(|bits| bf16::from_bits(bits).to_f32()),
        _ if dtype.is_signed_integer() => {
            Value::Int(lanes(0, &|bits| ((bits << spare) as i64 >> spare) as u64))
        }
        _ => Value::of_parts(dtype, |part, _| lanes(part, &|bits| bits)),
    }
}

/// Between types of one size.
pub(super) fn bitcast(x: Value, from: DType, to: DType) -> Value {
    let as_integer = match to {
        _ if from == to => return x,
        DType::F16 | DType::BF16 => DType::U16,
        DType::Bool => DType::U8,
        _ => to,
    };
    of_bits(integer::wrapped(bits_of(x, from), as_integer), to)
}

/// Bits beyond the type's own may be anything.
fn bits_of(value: Value, dtype: DType) -> Int {
    match value {
        Value::Mask(mask) => mask.resized(Width::Single) & 1,
        Value::Int(x) => integer::unwrapped(x, dtype),
        Value::Float(Float(bits)) | Value::Half { bits, .. } => bits,
        Value::Complex(real, imaginary) => real.0.zero_extended() | imaginary.0.zero_extended() << 32,
    }
}

fn of_bits(bits: Int, dtype: DType) -> Value {
    match dtype {
        DType::Bool => Value::Mask(bits.gt(0)),
        DType::F16 | DType::BF16 => float::of_bits(bits, dtype),
        DType::C64 => {
            Value::Complex(Float(bits.resized(Width::Single)), Float((bits >> 32).resized(Width::Single)))
        }
        _ => Value::of_parts(dtype, |_, _| bits),
    }
}
