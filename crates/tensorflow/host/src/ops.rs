//! One module for each family of ops.

mod audio;
mod candidates;
mod checkpoint;
mod clustering;
mod count;
mod ctc;
mod dataset;
mod image;
mod io;
mod isotonic;
mod list;
mod parsing;
mod ragged;
mod segment;
mod selection;
mod sparse;
mod strings;
mod summary;
mod table;
mod tensor_array;
mod variable;
mod variant;

pub use self::strings::{compile_pattern, script_of};
pub use self::table::{SavedTable, Table};
use crate::Registry;

pub(crate) fn register(ops: &mut Registry) {
    audio::register(ops);
    candidates::register(ops);
    checkpoint::register(ops);
    clustering::register(ops);
    count::register(ops);
    ctc::register(ops);
    dataset::register(ops);
    image::register(ops);
    io::register(ops);
    isotonic::register(ops);
    list::register(ops);
    parsing::register(ops);
    ragged::register(ops);
    segment::register(ops);
    selection::register(ops);
    sparse::register(ops);
    strings::register(ops);
    summary::register(ops);
    table::register(ops);
    tensor_array::register(ops);
    variable::register(ops);
    variant::register(ops);
}
