//! Values that only say where to look cause no new code.

use crate::graph::{Device, Inputs, build};
use crate::notation::Case;

/// How often a graph is lowered again when the `$` in its inputs goes from 0 to 1 and 2.
fn relowerings(template: &str) -> usize {
    let graph = |number| {
        let line = format!("{} ->", template.replace('$', number));
        build(&Case::parse(&line).unwrap().call, Inputs::Fed).unwrap()
    };
    let session = graph("0").session(Device::Interpreter).unwrap();
    let [first, _, last] = ["0", "1", "2"].map(|number| {
        graph(number).run(&session).unwrap();
        session.statistics().lowerings
    });
    last - first
}

#[test]
fn offsets_stay_operands() {
    for template in [
        "Slice f32(4,3) [$,0] [2,3]",
        "Slice f32(4,3) (Pack $ 1) [2,-1]",
        "StridedSlice shrink_axis_mask=2 begin_mask=1 end_mask=1 f32(4,3) [0,$] [0,$] [1,1]",
        "StridedSlice shrink_axis_mask=1 f32(4,3) (Pack $ 1) (Pack $ 3) [1,1]",
        "TensorStridedSliceUpdate shrink_axis_mask=1 f32(4,3) [$] [$] [1] 0.0",
        "XlaDynamicSlice f32(4) [$] [2]",
        "GatherV2 f32(4) $ 0",
        "Roll f32(4) $ 0",
        "MatrixBandPart f32(3,3) $ -1",
    ] {
        assert_eq!(relowerings(template), 0, "{template}");
    }
}

#[test]
fn sizes_do_not() {
    assert_eq!(relowerings("Slice f32(4) [$] [-1]"), 2);
}
