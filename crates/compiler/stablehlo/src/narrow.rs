//! Floats of 8 bits or fewer, and integers of fewer than 8.
//!
//! The IR does not have these types. An element is held in the low bits of a `u8`, as NumPy's `ml_dtypes` stores it. Ops
//! that only move elements work on those bytes. The others are [widened](crate::context::Cx::widened): their operands
//! are decoded, and their results are rounded and encoded again, with elementwise ops that fuse like any others.

mod float;

use tensorkiln_error::Result;
use tensorkiln_hlo::{Builder, Reduction, Value};
use tensorkiln_tensor::DType;

use float::{Format, Specials};

/// The type that a module declares for an array's elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ElementType {
    Plain(DType),
    Narrow(Narrow),
}

impl ElementType {
    /// The type of the IR's arrays that hold such elements.
    pub fn stored(self) -> DType {
        match self {
            Self::Plain(dtype) => dtype,
            Self::Narrow(_) => DType::U8,
        }
    }

    /// The type in which arithmetic on them is done.
    pub(crate) fn computed(self) -> DType {
        match self {
            Self::Plain(dtype) => dtype,
            Self::Narrow(narrow) => match narrow.encoding() {
                Encoding::Signed(_) => DType::I8,
                Encoding::Unsigned(_) => DType::U8,
                Encoding::Float(_) | Encoding::PowerOfTwo => DType::F32,
            },
        }
    }

    pub(crate) fn bits(self) -> usize {
        match self {
            Self::Plain(dtype) => 8 * dtype.size(),
            Self::Narrow(narrow) => narrow.bits(),
        }
    }
}

impl std::fmt::Display for ElementType {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        match self {
            Self::Plain(dtype) => dtype.fmt(f),
            Self::Narrow(narrow) => f.write_str(&format!("{narrow:?}").to_lowercase()),
        }
    }
}

/// In a float's name, `E` and `M` count the bits of the exponent and the mantissa, and `B` is an unusual bias. `Fn` has no
/// infinity, `uz` no negative zero, and `u` no sign.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Narrow {
    I2,
    I4,
    U2,
    U4,
    F4E2M1Fn,
    F8E3M4,
    F8E4M3,
    F8E4M3Fn,
    F8E4M3Fnuz,
    F8E4M3B11Fnuz,
    F8E5M2,
    F8E5M2Fnuz,
    F8E8M0Fnu,
}

enum Encoding {
    Signed(usize),
    Unsigned(usize),
    Float(Format),
    /// Nothing but the exponent of an `f32`.
    PowerOfTwo,
}

impl Narrow {
    fn encoding(self) -> Encoding {
        let float = |exponent, mantissa, bias, specials| {
            Encoding::Float(Format { exponent, mantissa, bias, specials })
        };
        match self {
            Self::I2 => Encoding::Signed(2),
            Self::I4 => Encoding::Signed(4),
            Self::U2 => Encoding::Unsigned(2),
            Self::U4 => Encoding::Unsigned(4),
            Self::F4E2M1Fn => float(2, 1, 1, Specials::None),
            Self::F8E3M4 => float(3, 4, 3, Specials::Ieee),
            Self::F8E4M3 => float(4, 3, 7, Specials::Ieee),
            Self::F8E4M3Fn => float(4, 3, 7, Specials::NanLast),
            Self::F8E4M3Fnuz => float(4, 3, 8, Specials::NanForNegativeZero),
            Self::F8E4M3B11Fnuz => float(4, 3, 11, Specials::NanForNegativeZero),
            Self::F8E5M2 => float(5, 2, 15, Specials::Ieee),
            Self::F8E5M2Fnuz => float(5, 2, 16, Specials::NanForNegativeZero),
            Self::F8E8M0Fnu => Encoding::PowerOfTwo,
        }
    }

    fn bits(self) -> usize {
        match self.encoding() {
            Encoding::Signed(bits) | Encoding::Unsigned(bits) => bits,
            Encoding::Float(format) => 1 + format.exponent + format.mantissa,
            Encoding::PowerOfTwo => 8,
        }
    }

    /// The exact values that `bytes` stand for.
    pub(crate) fn decode(self, ir: &mut Builder, bytes: Value) -> Result<Value> {
        match self.encoding() {
            Encoding::Signed(bits) => low_bits(ir, bytes, bits, DType::I8),
            Encoding::Unsigned(bits) => low_bits(ir, bytes, bits, DType::U8),
            Encoding::Float(format) => format.decode(ir, bytes),
            Encoding::PowerOfTwo => float::decode_power_of_two(ir, bytes),
        }
    }

    /// Converts numbers of any type, by the rules of the IR's `convert`, and rounds only once.
    pub(crate) fn encode(self, ir: &mut Builder, x: Value) -> Result<Value> {
        let real = ir.dtype(x).real();
        let exact = if real.size() == 8 { DType::F64 } else { DType::F32 };
        let (bits, least) = match self.encoding() {
            Encoding::Signed(bits) => (bits, -1 << (bits - 1)),
            Encoding::Unsigned(bits) => (bits, 0),
            Encoding::Float(format) => return ir.convert(x, exact).and_then(|x| format.encode(ir, x)),
            Encoding::PowerOfTwo => {
                return ir.convert(x, exact).and_then(|x| float::encode_power_of_two(ir, x));
            }
        };
        let mut byte = ir.convert(x, DType::I8)?;
        if real.is_float() {
            byte = ir.clamp(byte, least, least + (1 << bits) - 1)?;
        }
        low_bits(ir, byte, bits, DType::U8)
    }
}

/// The last `bits` bits of integers, as a number of the type `seen_as`, which says whether the first of them is a sign.
pub(crate) fn low_bits(ir: &mut Builder, x: Value, bits: usize, seen_as: DType) -> Result<Value> {
    let (x, spare) = (ir.convert(x, seen_as)?, 8 * seen_as.size() - bits);
    if spare == 0 {
        return Ok(x);
    }
    let raised = ir.shl(x, spare)?;
    ir.shr(raised, spare)
}

/// The same bits as another type. As for bytes, a narrower type adds a last axis and a wider one takes it away. The first
/// element along that axis has the lowest bits.
pub(crate) fn bitcast(ir: &mut Builder, x: Value, from: ElementType, to: ElementType) -> Result<Value> {
    // The bits of an element that one byte of the IR holds.
    let (held, wanted) = (from.bits().min(8), to.bits().min(8));
    if held == wanted {
        return ir.bitcast(x, to.stored());
    }
    let (mut dims, count) = (ir.dims(x), held.max(wanted) / held.min(wanted));
    let places = ir.iota(DType::U8, &[count], 0)?;
    let shifts = ir.mul(places, held.min(wanted))?;
    if held > wanted {
        let bytes = ir.bitcast(x, DType::U8)?;
        let column = ir.expand_dims(bytes, ir.rank(bytes))?;
        let shifted = ir.shr(column, shifts)?;
        let parts = low_bits(ir, shifted, wanted, DType::U8)?;
        dims.push(from.bits() / to.bits());
        return ir.reshape(parts, &dims);
    }
    dims.pop();
    dims.extend((to.bits() > 8).then(|| to.bits() / 8));
    let grouped = ir.reshape(x, &[&dims[..], &[count]].concat())?;
    let parts = low_bits(ir, grouped, held, DType::U8)?;
    let shifted = ir.shl(parts, shifts)?;
    let bytes = ir.reduce(Reduction::Sum, shifted, &[dims.len()])?;
    ir.bitcast(bytes, to.stored())
}
