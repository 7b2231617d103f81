//! Ops that take a body on scalars.

use itertools::izip;
use tensorkiln_error::{Result, bad_model, ensure};
use tensorkiln_hlo::{Computation, GeneralWindow, SignedPadding, Value};
use tensorkiln_tensor::Dims;

use super::{Lowered, Table, one};
use crate::context::{Cx, to_size};

pub(super) fn register(ops: &mut Table) {
    ops.add("reduce_v1", "dimensions", |cx| {
        let body = cx.body(cx.region(0)?)?;
        let [inputs, initial] = halves(cx, cx.operands, &body)?;
        cx.ir.reduce_with(&inputs, &initial, &cx.sizes("dimensions")?, &body)
    });
    ops.add(
        "reduce_window_v1",
        "base_dilations padding window_dilations window_dimensions window_strides",
        |cx| {
            let body = cx.body(cx.region(0)?)?;
            reduce_window(cx, cx.operands, &declared_windows(cx)?, &body)
        },
    );
    ops.add("select_and_scatter_v1", "padding window_dimensions window_strides", |cx| {
        let (select, combine) = (cx.body(cx.region(0)?)?, cx.body(cx.region(1)?)?);
        one(cx.ir.select_and_scatter(cx.operands()?, &declared_windows(cx)?, &select, &combine))
    });
    ops.add("map_v1", "", |cx| {
        let body = cx.body(cx.region(0)?)?;
        cx.ir.map(&body, cx.operands)
    });
    ops.add("sort_v1", "dimension", |cx| {
        let (comparator, axis) = (cx.body(cx.region(0)?)?, cx.integer("dimension")?);
        let rank = cx.operands.first().map_or(0, |&x| cx.ir.rank(x)) as i64;
        cx.ir.sort_with(cx.operands, to_size(if axis < 0 { axis + rank } else { axis })?, &comparator)
    });
}

/// The inputs and their initial values.
fn halves(cx: &mut Cx, operands: &[Value], body: &Computation) -> Result<[Vec<Value>; 2]> {
    let (inputs, initial) = operands.split_at(operands.len() / 2);
    Ok([cx.promoted(inputs, body)?, cx.promoted(initial, body)?])
}

pub(super) fn reduce_window(
    cx: &mut Cx,
    operands: &[Value],
    windows: &[GeneralWindow],
    body: &Computation,
) -> Lowered {
    let [inputs, initial] = halves(cx, operands, body)?;
    cx.ir.reduce_window_general(&inputs, &initial, windows, body)
}

fn declared_windows(cx: &Cx) -> Result<Vec<GeneralWindow>> {
    let factors = [cx.sizes("window_strides")?, cx.sizes("base_dilations")?, cx.sizes("window_dilations")?];
    windows(cx.sizes("window_dimensions")?, factors, cx.integers("padding")?)
}

/// The factors are the strides, the dilations of the operand and those of the window. An empty list is the default.
pub(super) fn windows(
    sizes: Dims,
    mut factors: [Dims; 3],
    mut padding: Vec<i64>,
) -> Result<Vec<GeneralWindow>> {
    let count = sizes.len();
    factors.iter_mut().filter(|factors| factors.is_empty()).for_each(|factors| factors.resize(count, 1));
    if padding.is_empty() {
        padding.resize(2 * count, 0);
    }
    let fits = padding.len() == 2 * count && factors.iter().all(|factors| factors.len() == count);
    ensure!(fits, "{factors:?} and padding {padding:?} do not describe {count} windows");
    let [strides, spacings, dilations] = factors;
    let window = |(size, stride, spacing, dilation, &[low, high]): (_, _, usize, _, &[i64; 2])| {
        let interior = spacing.checked_sub(1).ok_or_else(|| bad_model!("a dilation cannot be 0"))?;
        Ok(GeneralWindow { size, stride, dilation, padding: SignedPadding { low, high, interior } })
    };
    izip!(sizes, strides, spacings, dilations, padding.as_chunks().0).map(window).collect()
}
