use std::fmt;
use std::str::FromStr;

use tensorkiln_error::{Error, Result, invalid};

macro_rules! dtypes {
    ($($variant:ident $doc:literal,)*) => {
        /// The type of a tensor's elements. It prints and parses as in TensorFlow's Python API: `float32`.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        pub enum DType {
            $(#[doc = $doc] $variant,)*
        }

        impl DType {
            #[inline]
            pub(crate) fn from_internal(dtype: tensorkiln_tensor::DType) -> Self {
                match dtype {
                    $(tensorkiln_tensor::DType::$variant => Self::$variant,)*
                }
            }

            #[inline]
            pub(crate) fn to_internal(self) -> tensorkiln_tensor::DType {
                match self {
                    $(Self::$variant => tensorkiln_tensor::DType::$variant,)*
                }
            }
        }
    };
}

dtypes! {
    Bool "`bool`, one byte each.",
    I8 "`int8`",
    I16 "`int16`",
    I32 "`int32`",
    I64 "`int64`",
    U8 "`uint8`",
    U16 "`uint16`",
    U32 "`uint32`",
    U64 "`uint64`",
    F16 "`float16`",
    BF16 "`bfloat16`",
    F32 "`float32`",
    F64 "`float64`",
    C64 "`complex64`",
    C128 "`complex128`",
    QI8 "`qint8`, whose elements are `i8`.",
    QU8 "`quint8`, whose elements are `u8`.",
    QI16 "`qint16`, whose elements are `i16`.",
    QU16 "`quint16`, whose elements are `u16`.",
    QI32 "`qint32`, whose elements are `i32`.",
    String "`string`: bytes of any length, which need not be text.",
}

impl fmt::Display for DType {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.pad(self.to_internal().long_name())
    }
}

impl FromStr for DType {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        tensorkiln_tensor::DType::from_name(name)
            .map(Self::from_internal)
            .ok_or_else(|| invalid!("{name:?} is no element type"))
    }
}
