//! The CPU back end against the interpreter.

mod batched;
mod elementwise;
mod guards;
mod instruction_sets;
mod layers;
mod loops;
mod random_programs;
mod stopping;
mod support;
mod tails;
mod typed_products;
mod variables;
