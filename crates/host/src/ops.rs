//! One module for each family of ops.

mod list;
mod restore;
mod tensor_array;
mod variable;
mod variant;

use crate::Registry;

pub(crate) fn register(ops: &mut Registry) {
    list::register(ops);
    restore::register(ops);
    tensor_array::register(ops);
    variable::register(ops);
    variant::register(ops);
}
