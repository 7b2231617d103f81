//! Cutting a tensor into a grid of equal tiles, in row-major order, and putting it together again.

use std::iter::zip;

use itertools::Itertools;
use tensorkiln_error::{Result, ensure, invalid};
use tensorkiln_hlo::{Padding, Value};
use tensorkiln_tensor::{Dims, element_count, unravel};

use crate::{Attempt, Lowering, Registry};

pub(super) fn register(ops: &mut Registry) {
    ops.add("XlaSplitND", |cx| split(cx, cx.input("input")?));
    ops.add("ReadVariableXlaSplitND", |cx| {
        let x = cx.read_variable("resource")?;
        split(cx, x)
    });
    ops.add("XlaConcatND", |cx| {
        let whole = join(cx)?;
        cx.output(whole)
    });
    ops.add("AssignVariableXlaConcatND", |cx| {
        let whole = join(cx)?;
        cx.assign_variable("resource", whole)
    });
}

/// The number of tiles along each axis, and the padding at its end.
fn grid(cx: &Lowering, attr: &str, rank: usize) -> Result<[Vec<usize>; 2]> {
    let (counts, total) = (cx.attr::<Vec<usize>>(attr)?, cx.attr::<usize>("N")?);
    let valid = counts.len() == rank && element_count(&counts)? == total;
    ensure!(valid, "`{attr}` must have {rank} entries whose product is {total}, but is {counts:?}");
    let mut padding = cx.attr::<Vec<usize>>("paddings")?;
    ensure!(
        padding.is_empty() || padding.len() == rank,
        "`paddings` must have {rank} entries, but is {padding:?}"
    );
    padding.resize(rank, 0);
    Ok([counts, padding])
}

fn split(cx: &mut Lowering, x: Value) -> Attempt {
    let [counts, padding] = grid(cx, "num_splits", cx.rank(x))?;
    let padded =
        cx.ir.pad_with_zeros(x, padding.into_iter().map(|high| Padding::edges(0, high)).collect())?;
    let dims = cx.dims(padded);
    let divides = zip(&dims, &counts).all(|(size, &count)| size.is_multiple_of(count));
    ensure!(divides, "the padded shape {dims:?} does not split into {counts:?} equal tiles");
    let tile: Dims = zip(&dims, &counts).map(|(size, count)| size / count).collect();
    let starts =
        |number| zip(unravel(number, &counts), &tile).map(|(place, size)| place * size).collect::<Dims>();
    let tiles: Vec<_> =
        (0..cx.attr("N")?).map(|number| cx.ir.slice(padded, &starts(number), &tile)).try_collect()?;
    cx.set_all_outputs(tiles)
}

fn join(cx: &mut Lowering) -> Result<Value> {
    let mut parts = cx.inputs("inputs")?;
    let shapes = cx.ir.shapes(&parts);
    ensure!(shapes.iter().all_equal(), "the tiles must have one shape, but are {shapes:?}");
    let [counts, padding] = grid(cx, "num_concats", shapes[0].rank())?;
    for (axis, &count) in counts.iter().enumerate().rev() {
        parts = parts.chunks(count).map(|row| cx.ir.concat(row, axis)).try_collect()?;
    }
    let padded = cx.dims(parts[0]);
    let dims: Option<Dims> = zip(&padded, &padding).map(|(size, &high)| size.checked_sub(high)).collect();
    let dims = dims.ok_or_else(|| invalid!("the shape {padded:?} cannot hold the padding {padding:?}"))?;
    cx.ir.slice(parts[0], &vec![0; dims.len()], &dims)
}
