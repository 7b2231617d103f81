//! One module for each family of ops.

mod array;
mod basic;
mod control;
mod math;
mod variable;

use crate::Registry;

pub(crate) fn register(ops: &mut Registry) {
    array::register(ops);
    basic::register(ops);
    control::register(ops);
    math::register(ops);
    variable::register(ops);
}
