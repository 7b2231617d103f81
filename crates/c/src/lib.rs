//! `libtensorflow`: the inference part of TensorFlow's C API. `include/tensorflow/c/c_api.h` declares it.
//!
//! Wherever it can, a function takes Rust's own spelling of a C pointer: `&T` for one that it borrows, `Box<T>` for
//! one that it frees, and an `Option` of either if it may be null. What is left to `unsafe` is arrays, whose lengths
//! the header promises.
//!
//! Work that can fail runs inside [`status::report`], which also catches panics. The other functions cannot panic:
//! a bad index gives a neutral value.
#![allow(unsafe_code, non_snake_case)]

mod abi;
mod attrs;
mod buffer;
mod devices;
mod graph;
mod import;
mod op_defs;
mod operation;
mod options;
mod proto;
mod saved_model;
mod session;
mod shapes;
mod status;
mod tensor;
mod tstring;
mod unimplemented;

/// The release of TensorFlow whose API and ops these are. Bindings parse it, so it says nothing of Tensorkiln.
#[unsafe(no_mangle)]
extern "C" fn TF_Version() -> *const std::ffi::c_char {
    c"2.22.0".as_ptr()
}
