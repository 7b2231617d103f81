//! The CPU back end against the interpreter.

mod batched;
mod guards;
mod layers;
mod random_programs;
mod support;
mod variables;
