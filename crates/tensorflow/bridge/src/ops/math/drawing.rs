//! Drawing the outlines of boxes on images.

use tensorkiln_error::{Result, ensure};
use tensorkiln_hlo::{Reduction, Value};
use tensorkiln_tensor::DType::{F32, I32, I64};
use tensorkiln_tensor::Tensor;

use crate::formula::formula;
use crate::{Attempt, Lowering, Registry};

pub(super) fn register(ops: &mut Registry) {
    ops.add("DrawBoundingBoxes", draw_boxes);
    ops.add("DrawBoundingBoxesV2", draw_boxes);
}

/// Yellow, blue, red, lime, purple, olive, maroon, navy, aqua and fuchsia.
const USUAL_COLOURS: [[f32; 4]; 10] = [
    [1.0, 1.0, 0.0, 1.0],
    [0.0, 0.0, 1.0, 1.0],
    [1.0, 0.0, 0.0, 1.0],
    [0.0, 1.0, 0.0, 1.0],
    [0.5, 0.0, 0.5, 1.0],
    [0.5, 0.5, 0.0, 1.0],
    [0.5, 0.0, 0.0, 1.0],
    [0.0, 0.0, 0.5, 1.0],
    [0.0, 1.0, 1.0, 1.0],
    [1.0, 0.0, 1.0, 1.0],
];

/// `[colours, channels]`. The boxes take them in turn.
fn palette(cx: &mut Lowering, channels: usize) -> Result<Value> {
    if cx.has_input("colors") {
        let (colours, [count, depth]) = cx.shaped("colors")?;
        ensure!(depth >= channels, "`colors` has {depth} channels, but the images have {channels}");
        if count > 0 {
            return cx.ir.slice_axis(colours, 1, 0..channels);
        }
    }
    if channels == 1 {
        return cx.ir.full(F32, &[1, 1], 1.0);
    }
    let usual = cx.ir.constant(Tensor::from_vec(&[USUAL_COLOURS.len(), 4], USUAL_COLOURS.concat())?);
    cx.ir.slice_axis(usual, 1, 0..channels)
}

/// Each box writes its number along its four edges, and each pixel takes the colour of the highest.
fn draw_boxes(cx: &mut Lowering) -> Attempt {
    let ((images, [batch, height, width, channels]), (_, [_, count, _])) =
        (cx.shaped("images")?, cx.shaped("boxes")?);
    ensure!(matches!(channels, 1 | 3 | 4), "the images must have 1, 3 or 4 channels, not {channels}");
    let (boxes, palette) = (cx.input_of_dims("boxes", &[batch, count, 4])?, palette(cx, channels)?);
    let (colours, dtype) = (cx.dims(palette)[0], cx.dtype(images));
    let drawn = formula(cx.ir, [images, boxes, palette], |[images, boxes, palette]| {
        let [top, left, bottom, right] = [(0, height), (1, width), (2, height), (3, width)]
            .map(|(k, size)| (boxes.slice_axis(2, k..k + 1) * (size as f64 - 1.0)).cast(I64));
        let place = |row, column| {
            let in_box = top.max(0).le(row) & bottom.min(height as i64 - 1).ge(row);
            let in_box = in_box & left.max(0).le(column) & right.min(width as i64 - 1).ge(column);
            in_box.select((boxes.indices(I64, batch, 2) * height + row) * width + column, -1)
        };
        let (rows, columns) = (boxes.indices(I64, height, 0), boxes.indices(I64, width, 0));
        let edges =
            place(top, columns).concat(&[place(bottom, columns), place(rows, left), place(rows, right)], 2);
        let numbers = boxes.indices(I32, count, 1).broadcast_to(&edges.dims());
        let topmost = edges.then(|ir, edges| {
            let (none, edges) = (ir.full(I32, &[batch * height * width], -1.0)?, ir.expand_dims(edges, 3)?);
            ir.scatter(none, edges, numbers.value, Some(Reduction::Max))
        });
        let colour = palette.cast(dtype).take(topmost.reshape(&[batch, height, width]) % colours, 0);
        topmost.reshape(&[batch, height, width, 1]).ge(0).select(colour, images)
    })?;
    cx.output(drawn)
}
