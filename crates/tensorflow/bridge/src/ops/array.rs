//! Ops that make, move, pick and place elements.

mod blocks;
mod diagonal;
mod fill;
mod gather;
mod indices;
mod join;
mod pad;
mod reorder;
mod scatter;
mod segment;
mod shape;
mod slice;
mod strided_slice;

pub(crate) use indices::{check_range, entry};
pub(crate) use pad::mirror_padded;
pub(crate) use shape::reshaped;

use crate::Registry;

pub(crate) fn register(ops: &mut Registry) {
    blocks::register(ops);
    diagonal::register(ops);
    fill::register(ops);
    gather::register(ops);
    join::register(ops);
    pad::register(ops);
    reorder::register(ops);
    scatter::register(ops);
    segment::register(ops);
    shape::register(ops);
    slice::register(ops);
    strided_slice::register(ops);
}
