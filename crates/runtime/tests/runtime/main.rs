//! The runtime, through its sessions, on the interpreter.

mod builder;
mod caching;
mod functions;
mod lists;
mod planning;
mod tf1;
mod variables;
