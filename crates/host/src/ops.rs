//! One module for each family of ops.

mod restore;
mod variable;

use crate::Registry;

pub(crate) fn register(ops: &mut Registry) {
    restore::register(ops);
    variable::register(ops);
}
