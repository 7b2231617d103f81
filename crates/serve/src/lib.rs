//! `tensorkiln serve`: a server that speaks TensorFlow Serving's protocols. Internal to Tensorkiln.
//!
//! A request is read on an I/O thread (`rest`, `grpc`), becomes a `Call`, waits in the `scheduler`, and runs on one
//! of its workers, perhaps in a `batch`. One more thread watches the models' folders and loads versions (`models`).

mod backlog;
mod batch;
mod call;
mod config;
mod connection;
mod examples;
mod flags;
mod grpc;
mod json;
mod listen;
mod memory;
mod metrics;
mod models;
mod predict;
mod proto;
mod rest;
mod scheduler;
mod server;
mod status;
mod store;
mod tls;

pub use flags::{Flags, set_aside_unknown};
pub use listen::{BaseOptions, serve};
