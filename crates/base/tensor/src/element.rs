use std::fmt::Debug;

use crate::{ByteString, DType, bf16, f16};

pub type C64 = num_complex::Complex<f32>;
pub type C128 = num_complex::Complex<f64>;

mod sealed {
    pub trait Sealed {}
}

/// A Rust type that stores the elements of a [`DType`].
pub trait Element: sealed::Sealed + Clone + Default + PartialEq + Debug + Send + Sync + 'static {
    #[doc(hidden)]
    const DTYPE: DType;
}

macro_rules! elements {
    ($($rust:ty => $dtype:ident),*) => {$(
        impl sealed::Sealed for $rust {}
        impl Element for $rust {
            const DTYPE: DType = DType::$dtype;
        }
    )*};
}

elements!(
    bool => Bool, i8 => I8, i16 => I16, i32 => I32, i64 => I64, u8 => U8, u16 => U16, u32 => U32, u64 => U64,
    f16 => F16, bf16 => BF16, f32 => F32, f64 => F64, C64 => C64, C128 => C128, ByteString => String
);

/// Evaluates an expression with `T` naming the Rust type of a dtype, by family of types.
///
/// ```text
/// match_dtype!(dtype, T,
///     Signed | Unsigned => wrapping::<T>(),
///     Float => rounding::<T>();
///     else return Err(..))
/// ```
/// The families are `Bool`, `Signed`, `Unsigned`, `Float`, `Complex` and `String`.
#[macro_export]
macro_rules! match_dtype {
    ($dtype:expr, $T:ident, $($($family:ident)|+ => $body:expr),+; else $otherwise:expr) => {
        'matched: {
            let storage = $crate::DType::storage($dtype);
            $($($crate::match_dtype!(@$family 'matched, storage, $T, $body);)+)+
            $otherwise
        }
    };
    (@Bool $($rest:tt)*) => { $crate::match_dtype!(@each [Bool bool] $($rest)*) };
    (@Signed $($rest:tt)*) => { $crate::match_dtype!(@each [I8 i8, I16 i16, I32 i32, I64 i64] $($rest)*) };
    (@Unsigned $($rest:tt)*) => { $crate::match_dtype!(@each [U8 u8, U16 u16, U32 u32, U64 u64] $($rest)*) };
    (@Float $($rest:tt)*) => {
        $crate::match_dtype!(@each [F16 $crate::f16, BF16 $crate::bf16, F32 f32, F64 f64] $($rest)*)
    };
    (@Complex $($rest:tt)*) => { $crate::match_dtype!(@each [C64 $crate::C64, C128 $crate::C128] $($rest)*) };
    (@String $($rest:tt)*) => { $crate::match_dtype!(@each [String $crate::ByteString] $($rest)*) };
    (@each [$($variant:ident $rust:ty),+] $label:lifetime, $storage:ident, $T:ident, $body:expr) => {$(
        if $storage == $crate::DType::$variant {
            #[allow(dead_code)]
            type $T = $rust;
            break $label $body;
        }
    )+};
}

/// Evaluates an expression with `T` naming the Rust type of any dtype.
#[macro_export]
macro_rules! with_element {
    ($dtype:expr, $T:ident => $body:expr) => {
        $crate::match_dtype!($dtype, $T, Bool | Signed | Unsigned | Float | Complex | String => $body;
            else unreachable!("every dtype is in a family"))
    };
}
