//! The CPU back end against the interpreter.

mod layers;
mod random_programs;
