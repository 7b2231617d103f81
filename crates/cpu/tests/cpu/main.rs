//! The CPU back end against the interpreter.

mod batched;
mod layers;
mod random_programs;
