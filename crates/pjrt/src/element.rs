//! PJRT's element types.

use std::ffi::c_int;

use tensorkiln_error::{Result, unsupported};
use tensorkiln_stablehlo::Port;
use tensorkiln_tensor::{DType, Shape};

/// A `PJRT_Buffer_Type`.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(transparent)]
pub(crate) struct ElementType(c_int);

/// Numbered from 1.
const DTYPES: [DType; 15] = {
    use DType::*;
    [Bool, I8, I16, I32, I64, U8, U16, U32, U64, F16, F32, F64, BF16, C64, C128]
};

impl ElementType {
    pub const TOKEN: Self = Self(23);

    pub fn of(port: &Port) -> Result<Self> {
        let Port::Array(shape) = port else { return Ok(Self::TOKEN) };
        let position = DTYPES.iter().position(|&dtype| dtype == shape.dtype());
        Ok(Self(1 + position.ok_or_else(|| unsupported!("PJRT has no type for {shape}"))? as c_int))
    }

    /// The shape of the tensor that holds such an array. A token holds nothing.
    pub fn stored(self, dims: &[usize]) -> Result<Shape> {
        match DTYPES.get((self.0 as usize).wrapping_sub(1)) {
            Some(&dtype) => Shape::new(dtype, dims),
            None if self == Self::TOKEN => Shape::new(DType::Bool, &[0]),
            None => Err(unsupported!("Tensorkiln does not have PJRT's element type {}", self.0)),
        }
    }
}
