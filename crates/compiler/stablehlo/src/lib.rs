//! Reads StableHLO's portable artifacts, as JAX exports them, into the IR. Internal to Tensorkiln.
//!
//! An artifact is MLIR bytecode in the versioned VHLO dialect. [`Module::read`] decodes it, and
//! [`Module::specialize`] lowers its `main` for one set of argument shapes. Every size then follows from those
//! shapes, so a polymorphic module needs nothing more than evaluating its shape arithmetic on the way.
//! [`Module::entry`] lowers a module of fixed shapes, as JAX hands it to a back end.
#![forbid(unsafe_code)]

mod bytecode;
mod context;
mod entry;
mod lower;
mod module;
mod narrow;
mod ops;

use std::sync::Arc;

use tensorkiln_error::Result;
use tensorkiln_hlo::Computation;
use tensorkiln_tensor::Shape;

pub use entry::{CallbackSite, Entry, Port};
pub use module::Module;
pub use narrow::{ElementType, Narrow};

/// Lowers the caller's function of some number, for arguments of some shapes.
pub type ForeignFunctions<'a> = dyn FnMut(usize, &[Shape]) -> Result<Arc<Computation>> + 'a;

/// How a module is called.
pub struct Call<'a> {
    /// The shapes of the arrays that `main` takes.
    pub arguments: &'a [Shape],
    /// For a module that serves several platforms, the position of the one whose code is wanted.
    pub platform: Option<usize>,
    /// Whether to hold the arguments to the module's shape assertions.
    pub checks_shapes: bool,
    /// Serves `tf.call_tf_function`.
    pub foreign_functions: &'a mut ForeignFunctions<'a>,
}
