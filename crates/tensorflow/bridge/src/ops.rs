//! One module for each family of ops.

mod array;
mod basic;
mod channel;
mod control;
mod fft;
mod gradient;
mod integrals;
mod linalg;
mod list;
mod math;
mod order;
mod random;
mod recurrence;
mod rows;
mod scan;
mod special;
mod tensor_array;
mod variable;
mod xla;

pub use channel::{channel_end, received_form};

use crate::Registry;

pub(crate) fn register(ops: &mut Registry) {
    array::register(ops);
    basic::register(ops);
    channel::register(ops);
    control::register(ops);
    fft::register(ops);
    gradient::register(ops);
    integrals::register(ops);
    linalg::register(ops);
    list::register(ops);
    math::register(ops);
    order::register(ops);
    random::register(ops);
    scan::register(ops);
    special::register(ops);
    tensor_array::register(ops);
    variable::register(ops);
    xla::register(ops);
    ops.mark_as_moving(&[
        "BroadcastTo",
        "EnsureShape",
        "ExpandDims",
        "Fill",
        "Reshape",
        "Squeeze",
        "Tile",
        "Transpose",
    ]);
    ops.mark_as_moving(&["Concat", "ConcatV2", "Pack", "Slice", "Split", "SplitV", "StridedSlice", "Unpack"]);
    ops.mark_as_moving(&[
        "DynamicStitch",
        "Gather",
        "GatherNd",
        "GatherV2",
        "Select",
        "SelectV2",
        "TensorScatterUpdate",
    ]);
    ops.mark_as_moving(&["Rank", "ShapeN", "Size"]);
}
