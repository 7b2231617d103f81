//! Reading and making small tensors whose element type is only known at run time.

use tensorkiln_error::{Result, invalid};

use crate::{C64, C128, DType, Shape, Tensor, bf16, f16, match_dtype};

#[allow(clippy::unnecessary_cast, reason = "the casts are expanded for every element type")]
impl Tensor {
    /// The elements of an integer or boolean tensor. A `u64` above `i64::MAX` saturates.
    pub fn to_i64s(&self) -> Result<Vec<i64>> {
        match_dtype!(self.dtype(), T,
            Bool | Signed => Ok(self.as_slice::<T>()?.iter().map(|&x| x as i64).collect()),
            Unsigned => Ok(self.as_slice::<T>()?.iter().map(|&x| (x as u64).min(i64::MAX as u64) as i64).collect());
            else Err(invalid!("expected integers, but got {}", self.shape())))
    }

    /// The elements of a real or boolean tensor.
    #[allow(clippy::useless_conversion)]
    pub fn to_f64s(&self) -> Result<Vec<f64>> {
        match_dtype!(self.dtype(), T,
            Signed | Unsigned => Ok(self.as_slice::<T>()?.iter().map(|&x| x as f64).collect()),
            Bool | Float => Ok(self.as_slice::<T>()?.iter().map(|&x| f64::from(x)).collect());
            else Err(invalid!("expected real numbers, but got {}", self.shape())))
    }

    /// Converts integers to any type but `string`; narrower integers wrap.
    pub fn from_i64s(dtype: DType, dims: &[usize], values: &[i64]) -> Result<Self> {
        let stored = match_dtype!(dtype, T,
            Signed | Unsigned => Self::vector(values.iter().map(|&x| x as T).collect());
            else return Self::from_f64s(dtype, dims, &values.iter().map(|&x| x as f64).collect::<Vec<_>>()));
        stored.reinterpreted(Shape::new(dtype, dims)?)
    }

    /// Converts reals to any type but `string`; integers truncate and saturate, so infinity gives the extreme.
    pub fn from_f64s(dtype: DType, dims: &[usize], values: &[f64]) -> Result<Self> {
        let values = values.iter().copied();
        let stored = match dtype {
            DType::Bool => Self::vector(values.map(|x| x != 0.0).collect()),
            DType::F16 => Self::vector(values.map(f16::from_f64).collect()),
            DType::BF16 => Self::vector(values.map(bf16::from_f64).collect()),
            DType::F32 => Self::vector(values.map(|x| x as f32).collect()),
            DType::F64 => Self::vector(values.collect()),
            DType::C64 => Self::vector(values.map(|x| C64::new(x as f32, 0.0)).collect()),
            DType::C128 => Self::vector(values.map(|x| C128::new(x, 0.0)).collect()),
            _ => match_dtype!(dtype, T,
                Signed | Unsigned => Self::vector(values.map(|x| x as T).collect());
                else return Err(invalid!("a number cannot be a {dtype}"))),
        };
        stored.reinterpreted(Shape::new(dtype, dims)?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn infinity_gives_an_integer_type_s_extremes() {
        let extremes = Tensor::from_f64s(DType::QI8, &[2], &[f64::NEG_INFINITY, f64::INFINITY]).unwrap();
        assert_eq!((extremes.dtype(), extremes.to_i64s().unwrap()), (DType::QI8, vec![-128, 127]));
    }
}
