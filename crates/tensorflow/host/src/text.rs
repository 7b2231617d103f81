//! Making and reading text, for the ops of several families.

mod builder;
mod parse;
mod printf;
mod summary;

pub use builder::{StringsBuilder, map_strings};
pub use parse::{is_space, parse_numbers, trim, trim_start};
pub use printf::{Conversion, Notation};
pub use summary::{write_flat, write_summary};
