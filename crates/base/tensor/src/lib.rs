//! Element types, shapes and reference-counted host tensors. Internal to Tensorkiln.

mod byte_string;
mod deferred;
mod display;
mod dtype;
mod element;
#[cfg(feature = "guard-pages")]
pub mod guard;
mod numbers;
mod shape;
mod storage;
mod tensor;

pub use byte_string::ByteString;
pub use deferred::{BLOCK_BYTES, Source};
pub use dtype::DType;
pub use element::{C64, C128, Element};
pub use half::{bf16, f16};
pub use shape::{Dims, MAX_RANK, Shape, element_count, row_major_strides, unravel};
pub use storage::{AlignedBytes, large_buffer};
pub use tensor::Tensor;
