//! The text form, which tests, dumps and bug reports share. A [`Computation`] displays as it.
//!
//! ```text
//! fn(x: f32[2, 3]) {
//!   flipped: f32[3, 2] = transpose x [1, 0]  // The type is optional.
//!   total = reduce flipped sum [0] @"model/Sum (Sum)"
//!   return total
//! }
//! ```

mod fields;
mod parser;
mod printer;
mod syntax;

use std::fmt;

use tensorkiln_error::Result;
use tensorkiln_tensor::Tensor;

use crate::Computation;

/// The text, and the large constants that it calls `#0`, `#1` and so on.
pub fn print(computation: &Computation) -> (String, Vec<Tensor>) {
    let mut printer = printer::Printer::default();
    printer.computation(computation);
    printer.finish()
}

/// Reads what [`print()`] writes, and checks every shape.
pub fn parse(text: &str, constants: &[Tensor]) -> Result<Computation> {
    parser::Parser::new(text, constants).whole()
}

impl fmt::Display for Computation {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&print(self).0)
    }
}
