//! The back end for NVIDIA GPUs. Internal to Tensorkiln.
//!
//! It builds with no CUDA toolkit, and loads the driver and NVIDIA's libraries when they are first needed.
//!
//! | Stage | Module |
//! |---|---|
//! | Write each step of a [`tensorkiln_codegen::Schedule`] as CUDA C, or hand it to a library | `phases`, `plan::steps` |
//! | Find the work that can run at once, and make few kernels of it | `plan::stages`, `plan::kernels` |
//! | Compile the kernels and move the weights to the card | `gpu::modules`, `gpu::weights` |
//! | Launch them, and replay warm calls as graphs | `executable` |
//!
//! Kernels work on raw addresses. They are sound because the schedule keeps every access inside its buffer, because
//! indices are clamped, and because `executable` checks the arguments' shapes.

mod address;
mod device;
#[allow(unsafe_code)]
mod executable;
#[allow(unsafe_code)]
mod ffi;
#[allow(unsafe_code)]
mod gpu;
mod phases;
mod plan;

pub use device::{CudaDevice, Libraries, Settings, address_of, import, lend};
pub use ffi::nvrtc::Nvrtc;
pub use ffi::search::Search;
pub use gpu::{Card, Gpu};
pub use plan::Plan;
