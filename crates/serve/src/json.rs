//! JSON as TensorFlow Serving has it: `NaN` and `Infinity` are numbers, and strings hold any bytes.
//!
//! JSON crates refuse both, and most would build a tree many times the size of the tensor.

mod column;
mod reader;
pub mod write;

pub use column::Column;
pub use reader::{Reader, Scalar};
