use tensorkiln_error::{Result, internal};
use tensorkiln_tensor::{ByteString, C64, C128, DType, Element, Tensor, bf16, f16, match_dtype};

use super::{map, read, write};

pub(super) fn convert(x: &Tensor, result: &mut Tensor, len: usize) -> Result<()> {
    fn from<T: Number>(x: &[T], result: &mut Tensor) -> Result<()> {
        match_dtype!(result.dtype(), U,
            Bool | Signed | Unsigned | Float | Complex => map(x, write(result, x.len())?, T::to::<U>);
            else Err(internal!("cannot convert {} to {}", T::DTYPE, DType::String)))
    }
    match_dtype!(x.dtype(), T,
    Bool | Signed | Unsigned | Float | Complex => from::<T>(read(x, len)?, result);
    else {
        write::<ByteString>(result, len)?.clone_from_slice(read(x, len)?);
        Ok(())
    })
}

/// A conversion passes through the widest type of its source's family. That changes no value, and the compiler
/// removes the detour.
trait Number: Element + Copy {
    fn to<U: Number>(self) -> U;
    fn of_signed(x: i64) -> Self;
    fn of_unsigned(x: u64) -> Self;
    fn of_real(x: f64) -> Self;

    fn of_complex(z: C128) -> Self {
        Self::of_real(z.re)
    }
}

macro_rules! numbers {
    ($($($T:ty),+: |$this:ident| $to:expr, |$x:ident| $of:expr $(, |$z:ident| $of_complex:expr)?;)*) => {
        $(numbers!(@each [$($T),+] {
            fn to<U: Number>(self) -> U {
                let $this = self;
                $to
            }

            fn of_signed($x: i64) -> Self {
                $of
            }

            fn of_unsigned($x: u64) -> Self {
                $of
            }

            fn of_real($x: f64) -> Self {
                $of
            }

            $(fn of_complex($z: C128) -> Self {
                $of_complex
            })?
        });)*
    };
    (@each [$($T:ty),+] $methods:tt) => {$(
        #[allow(clippy::unnecessary_cast, reason = "the casts are expanded for every element type")]
        impl Number for $T $methods
    )+};
}

numbers! {
    bool: |x| U::of_unsigned(x as u64), |x| x as f64 != 0.0, |z| z != C128::ZERO;
    i8, i16, i32, i64: |x| U::of_signed(x as i64), |x| x as Self;
    u8, u16, u32, u64: |x| U::of_unsigned(x as u64), |x| x as Self;
    f32, f64: |x| U::of_real(x as f64), |x| x as Self;
    // By way of `f32`, as TensorFlow's casts go.
    f16, bf16: |x| U::of_real(x.to_f32() as f64), |x| Self::from_f32(x as f32);
    C64, C128: |z| U::of_complex(C128::new(z.re as f64, z.im as f64)), |x| Self::new(x as _, 0.0),
        |z| Self::new(z.re as _, z.im as _);
}
