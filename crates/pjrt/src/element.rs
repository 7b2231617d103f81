//! PJRT's element types.

use std::ffi::c_int;
use std::iter::zip;

use tensorkiln_error::{Result, unsupported};
use tensorkiln_stablehlo::{self as stablehlo, Narrow, Port};
use tensorkiln_tensor::{DType, Shape};

/// A `PJRT_Buffer_Type`.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(transparent)]
pub(crate) struct ElementType(c_int);

/// The types of arrays, with their numbers.
fn array_types() -> impl Iterator<Item = (c_int, stablehlo::ElementType)> {
    use {DType::*, Narrow::*};
    let plain = zip(1.., [Bool, I8, I16, I32, I64, U8, U16, U32, U64, F16, F32, F64, BF16, C64, C128]);
    let narrow = zip(16.., [F8E5M2, F8E4M3Fn, F8E4M3B11Fnuz, F8E5M2Fnuz, F8E4M3Fnuz, I4, U4])
        .chain(zip(24.., [I2, U2, F8E4M3, F8E3M4, F8E8M0Fnu, F4E2M1Fn]));
    plain
        .map(|(number, dtype)| (number, stablehlo::ElementType::Plain(dtype)))
        .chain(narrow.map(|(number, narrow)| (number, stablehlo::ElementType::Narrow(narrow))))
}

impl ElementType {
    pub const TOKEN: Self = Self(23);

    pub fn of(port: &Port) -> Result<Self> {
        let Port::Array(_, element) = port else { return Ok(Self::TOKEN) };
        let found = array_types().find(|(_, known)| known == element);
        Ok(Self(found.ok_or_else(|| unsupported!("PJRT has no type for {element}"))?.0))
    }

    /// The shape of the tensor that holds such an array. A token holds nothing.
    pub fn stored(self, dims: &[usize]) -> Result<Shape> {
        match array_types().find(|&(number, _)| number == self.0) {
            Some((_, element)) => Shape::new(element.stored(), dims),
            None if self == Self::TOKEN => Shape::new(DType::Bool, &[0]),
            None => Err(unsupported!("Tensorkiln does not have PJRT's element type {}", self.0)),
        }
    }
}
