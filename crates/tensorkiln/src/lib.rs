//! Tensorkiln compiles TensorFlow models to native code and runs them, without TensorFlow.
//!
//! Load a [`Model`], take one of its [`Signature`]s, and call that with [`Tensor`]s:
//!
//! ```
//! use tensorkiln::{Model, Tensor};
//!
//! # std::env::set_current_dir("../..").unwrap();
//! let model = Model::load("examples/digits/model")?;
//!
//! // One 8x8 image of an upright stroke.
//! let pixels = [0.0f32, 0.0, 0.0, 14.0, 16.0, 2.0, 0.0, 0.0].repeat(8);
//! let images = Tensor::new(&[1, 8, 8], pixels)?;
//!
//! let outputs = model.signature("serving_default")?.call([("images", images)])?;
//! assert_eq!(outputs["digit"].as_slice::<i64>()?, [1]);
//! # Ok::<(), tensorkiln::Error>(())
//! ```
//!
//! The first call with each set of input shapes compiles the model for them; later calls reuse that code.
#![warn(missing_docs)]

mod channel;
mod convert;
mod custom_ops;
mod device;
mod dtype;
mod function;
mod hooks;
mod limits;
mod model;
mod object;
mod options;
mod session;
mod signature;
mod spec;
mod tensor;
pub mod unstable;

pub use channel::Channel;
pub use device::{DeviceTensor, devices, registered_ops};
pub use dtype::DType;
pub use function::Function;
pub use limits::Limits;
pub use model::Model;
pub use object::{Object, ObjectKind, Variable};
pub use options::{Device, Options, Placement};
pub use signature::{Outputs, Signature};
pub use spec::TensorSpec;
pub use tensor::{Element, Tensor};
pub use tensorkiln_error::{Error, ErrorKind, Result};

/// An argument or a result of a [`Function`]: tensors and plain values, in any of Python's containers.
///
/// A ragged tensor is a named tuple `RaggedTensor` of `flat_values` and `nested_row_splits`, and a sparse one is a
/// `SparseTensor` of `indices`, `values` and `dense_shape`.
pub type Nest<T = Tensor> = tensorkiln_graph::Nest<T>;
