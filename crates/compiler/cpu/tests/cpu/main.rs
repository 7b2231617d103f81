//! The CPU back end against the interpreter.

mod batched;
mod guards;
mod instruction_sets;
mod layers;
mod random_programs;
mod stopping;
mod support;
mod variables;
