use std::fmt;

use crate::ByteString;

/// The type of a tensor's elements.
///
/// A quantised type is stored and computed as the plain integer of its width; only its name differs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum DType {
    Bool,
    I8,
    I16,
    I32,
    I64,
    U8,
    U16,
    U32,
    U64,
    F16,
    BF16,
    F32,
    F64,
    C64,
    C128,
    QI8,
    QU8,
    QI16,
    QU16,
    QI32,
    /// Byte strings of any length.
    String,
}

use DType::*;

impl DType {
    pub const ALL: &[DType] = &[
        Bool, I8, I16, I32, I64, U8, U16, U32, U64, F16, BF16, F32, F64, C64, C128, QI8, QU8, QI16, QU16,
        QI32, String,
    ];

    fn names(self) -> (&'static str, &'static str) {
        match self {
            Bool => ("bool", "bool"),
            I8 => ("i8", "int8"),
            I16 => ("i16", "int16"),
            I32 => ("i32", "int32"),
            I64 => ("i64", "int64"),
            U8 => ("u8", "uint8"),
            U16 => ("u16", "uint16"),
            U32 => ("u32", "uint32"),
            U64 => ("u64", "uint64"),
            F16 => ("f16", "float16"),
            BF16 => ("bf16", "bfloat16"),
            F32 => ("f32", "float32"),
            F64 => ("f64", "float64"),
            C64 => ("c64", "complex64"),
            C128 => ("c128", "complex128"),
            QI8 => ("qi8", "qint8"),
            QU8 => ("qu8", "quint8"),
            QI16 => ("qi16", "qint16"),
            QU16 => ("qu16", "quint16"),
            QI32 => ("qi32", "qint32"),
            String => ("string", "string"),
        }
    }

    /// The name in messages and in the IR: `f32`.
    pub fn name(self) -> &'static str {
        self.names().0
    }

    /// The name in Python: `float32`.
    pub fn long_name(self) -> &'static str {
        self.names().1
    }

    /// Accepts both the short and the long name.
    pub fn from_name(name: &str) -> Option<Self> {
        Self::ALL.iter().copied().find(|dtype| dtype.name() == name || dtype.long_name() == name)
    }

    /// Bytes an element takes in memory; for a string, those of its handle.
    pub fn size(self) -> usize {
        match self {
            Bool | I8 | U8 | QI8 | QU8 => 1,
            I16 | U16 | F16 | BF16 | QI16 | QU16 => 2,
            I32 | U32 | F32 | QI32 => 4,
            I64 | U64 | F64 | C64 => 8,
            C128 => 16,
            String => size_of::<ByteString>(),
        }
    }

    /// The plain integer behind a quantised type; any other type itself.
    pub fn storage(self) -> Self {
        match self {
            QI8 => I8,
            QU8 => U8,
            QI16 => I16,
            QU16 => U16,
            QI32 => I32,
            other => other,
        }
    }

    pub fn is_signed_integer(self) -> bool {
        matches!(self.storage(), I8 | I16 | I32 | I64)
    }

    pub fn is_unsigned_integer(self) -> bool {
        matches!(self.storage(), U8 | U16 | U32 | U64)
    }

    pub fn is_integer(self) -> bool {
        self.is_signed_integer() || self.is_unsigned_integer()
    }

    /// Real floating point.
    pub fn is_float(self) -> bool {
        matches!(self, F16 | BF16 | F32 | F64)
    }

    pub fn is_complex(self) -> bool {
        matches!(self, C64 | C128)
    }

    /// Integer, float or complex.
    pub fn is_number(self) -> bool {
        !matches!(self, Bool | String)
    }

    /// The type of a complex number's parts; any other type itself.
    pub fn real(self) -> Self {
        match self {
            C64 => F32,
            C128 => F64,
            other => other,
        }
    }

    /// The complex type with parts of this type.
    pub fn complex(self) -> Option<Self> {
        match self {
            F32 => Some(C64),
            F64 => Some(C128),
            _ => None,
        }
    }

    /// The type in which sums of this type are kept: `f32` for the 16-bit floats.
    pub fn accumulator(self) -> Self {
        if matches!(self, F16 | BF16) { F32 } else { self }
    }
}

impl fmt::Display for DType {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.pad(self.name())
    }
}
