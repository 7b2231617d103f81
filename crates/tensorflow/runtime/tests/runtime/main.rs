//! The runtime, through its sessions, on the interpreter.

mod accelerator;
mod builder;
mod caching;
mod cuts;
mod functions;
mod limits;
mod lists;
mod op_sets;
mod planning;
mod same_bits;
mod sparse_updates;
mod tf1;
mod variables;
