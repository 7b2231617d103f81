//! Arithmetic on every number type through five wide ones, which keeps generic code small.

use std::borrow::Cow;

use num_traits::{One, Zero};
use tensorkiln_algorithms::complex_quotient;
use tensorkiln_error::{Result, invalid};
use tensorkiln_tensor::{C64, C128, DType, Element, Shape, Tensor, match_dtype};

/// Integers wrap, so narrowing the result gives what the narrow type would have computed.
pub trait Number: Element + Copy + Zero + One {
    /// The elements of a tensor that [`with_number!`] maps to this type, or of any real tensor for floats.
    fn load(tensor: &Tensor) -> Result<Cow<'_, [Self]>>;
    fn narrow(values: Vec<Self>, dtype: DType) -> Result<Tensor>;
    fn from_real(value: f64) -> Self;
    fn plus(self, other: Self) -> Self;
    fn times(self, other: Self) -> Self;
    /// `None` for an integer division by zero.
    fn over(self, other: Self) -> Option<Self>;
    fn magnitude(self) -> f64;
    /// NaN if either is. Complex numbers have no order, and no op that compares accepts them.
    fn larger(self, other: Self) -> Self;
    fn smaller(self, other: Self) -> Self;

    fn conjugate(self) -> Self {
        self
    }

    fn store(values: Vec<Self>, dtype: DType, dims: &[usize]) -> Result<Tensor> {
        if dtype == Self::DTYPE {
            return Tensor::from_vec(dims, values);
        }
        Self::narrow(values, dtype)?.reinterpreted(Shape::new(dtype, dims)?)
    }
}

/// Evaluates an expression with `T` naming the [`Number`] in which elements of a dtype are computed.
macro_rules! with_number {
    ($dtype:expr, $T:ident => $body:expr) => {{
        use tensorkiln_tensor::DType::*;
        match $dtype {
            F16 | BF16 | F32 => {
                type $T = f32;
                $body
            }
            F64 => {
                type $T = f64;
                $body
            }
            U64 => {
                type $T = u64;
                $body
            }
            C64 | C128 => {
                type $T = tensorkiln_tensor::C128;
                $body
            }
            dtype @ (Bool | String) => {
                return Err(tensorkiln_error::invalid!("expected numbers, but got {dtype}"));
            }
            _ => {
                type $T = i64;
                $body
            }
        }
    }};
}
pub(crate) use with_number;

#[allow(clippy::unnecessary_cast, clippy::useless_conversion, reason = "expanded for every element type")]
fn to_f32s(tensor: &Tensor) -> Result<Vec<f32>> {
    match_dtype!(tensor.dtype(), T,
        Signed | Unsigned => Ok(tensor.as_slice::<T>()?.iter().map(|&x| x as f32).collect()),
        Float => Ok(tensor.as_slice::<T>()?.iter().map(|&x| f64::from(x) as f32).collect());
        else Err(invalid!("expected real numbers, but got {}", tensor.shape())))
}

fn borrowed_or<T: Element>(tensor: &Tensor, convert: fn(&Tensor) -> Result<Vec<T>>) -> Result<Cow<'_, [T]>> {
    if tensor.dtype() == T::DTYPE {
        tensor.as_slice().map(Cow::Borrowed)
    } else {
        convert(tensor).map(Cow::Owned)
    }
}

macro_rules! float {
    ($rust:ty, $convert:expr) => {
        impl Number for $rust {
            fn load(tensor: &Tensor) -> Result<Cow<'_, [Self]>> {
                borrowed_or(tensor, $convert)
            }
            fn narrow(values: Vec<Self>, dtype: DType) -> Result<Tensor> {
                Tensor::from_f64s(dtype, &[values.len()], &Tensor::vector(values).to_f64s()?)
            }
            fn from_real(value: f64) -> Self {
                value as Self
            }
            fn plus(self, other: Self) -> Self {
                self + other
            }
            fn times(self, other: Self) -> Self {
                self * other
            }
            fn over(self, other: Self) -> Option<Self> {
                Some(self / other)
            }
            fn magnitude(self) -> f64 {
                self.abs().into()
            }
            fn larger(self, other: Self) -> Self {
                if other > self || other.is_nan() { other } else { self }
            }
            fn smaller(self, other: Self) -> Self {
                if other < self || other.is_nan() { other } else { self }
            }
        }
    };
}
float!(f32, to_f32s);
float!(f64, Tensor::to_f64s);

macro_rules! integer {
    ($rust:ty, $convert:expr) => {
        impl Number for $rust {
            fn load(tensor: &Tensor) -> Result<Cow<'_, [Self]>> {
                borrowed_or(tensor, $convert)
            }
            fn narrow(values: Vec<Self>, dtype: DType) -> Result<Tensor> {
                Tensor::from_i64s(dtype, &[values.len()], &Tensor::vector(values).to_i64s()?)
            }
            fn from_real(value: f64) -> Self {
                value as Self
            }
            fn plus(self, other: Self) -> Self {
                self.wrapping_add(other)
            }
            fn times(self, other: Self) -> Self {
                self.wrapping_mul(other)
            }
            fn over(self, other: Self) -> Option<Self> {
                (other != 0).then(|| self.wrapping_div(other))
            }
            fn magnitude(self) -> f64 {
                self.abs_diff(0) as f64
            }
            fn larger(self, other: Self) -> Self {
                self.max(other)
            }
            fn smaller(self, other: Self) -> Self {
                self.min(other)
            }
        }
    };
}
integer!(i64, Tensor::to_i64s);
integer!(u64, |tensor| tensor.as_slice().map(<[u64]>::to_vec));

impl Number for C128 {
    fn load(tensor: &Tensor) -> Result<Cow<'_, [Self]>> {
        borrowed_or(tensor, |tensor| {
            Ok(tensor.as_slice::<C64>()?.iter().map(|x| Self::new(x.re.into(), x.im.into())).collect())
        })
    }
    fn narrow(values: Vec<Self>, _: DType) -> Result<Tensor> {
        Ok(Tensor::vector(values.iter().map(|x| C64::new(x.re as f32, x.im as f32)).collect()))
    }
    fn from_real(value: f64) -> Self {
        value.into()
    }
    fn plus(self, other: Self) -> Self {
        self + other
    }
    fn times(self, other: Self) -> Self {
        self * other
    }
    fn over(self, other: Self) -> Option<Self> {
        Some(complex_quotient(self, other))
    }
    fn magnitude(self) -> f64 {
        self.norm()
    }
    fn larger(self, _: Self) -> Self {
        self
    }
    fn smaller(self, _: Self) -> Self {
        self
    }
    fn conjugate(self) -> Self {
        self.conj()
    }
}
