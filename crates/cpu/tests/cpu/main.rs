//! The CPU back end against the interpreter.

mod random_programs;
