//! The CPU back end against the interpreter.

mod batched;
mod elementwise;
mod guards;
mod instruction_sets;
mod layers;
mod random_programs;
mod routines;
mod stopping;
mod support;
mod typed_products;
mod variables;
