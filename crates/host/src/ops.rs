//! One module for each family of ops.

mod variable;

use crate::Registry;

pub(crate) fn register(ops: &mut Registry) {
    variable::register(ops);
}
