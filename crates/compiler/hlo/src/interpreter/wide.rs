//! Sums and products are taken in the widest type of a family and narrowed once. Integers wrap to the same result,
//! long sums of floats stay accurate, and each loop exists for four types only.

use tensorkiln_error::Result;
use tensorkiln_tensor::{DType, Tensor};

use crate::elementwise::converted;

pub(super) fn widened(x: &Tensor) -> Result<Tensor> {
    let wide = match x.dtype() {
        dtype if dtype.is_complex() => DType::C128,
        dtype if dtype.is_float() => DType::F64,
        dtype if dtype.is_signed_integer() => DType::I64,
        _ => DType::U64,
    };
    converted(x, wide)
}

/// Calls a generic function with the type of a widened tensor.
macro_rules! for_wide {
    ($tensor:expr, $function:ident($($argument:expr),*)) => {
        match $tensor.dtype() {
            tensorkiln_tensor::DType::C128 => $function::<tensorkiln_tensor::C128>($($argument),*),
            tensorkiln_tensor::DType::F64 => $function::<f64>($($argument),*),
            tensorkiln_tensor::DType::I64 => $function::<i64>($($argument),*),
            _ => $function::<u64>($($argument),*),
        }
    };
}

pub(super) use for_wide;
