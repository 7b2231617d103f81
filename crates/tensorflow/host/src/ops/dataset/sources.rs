//! Datasets of what is in memory.

use itertools::Itertools;
use tensorkiln_error::{Result, ensure, invalid};
use tensorkiln_graph::DataType;
use tensorkiln_tensor::Tensor;

use super::{Dataset, Datasets, Element, Pull, Size, kept};
use crate::Call;
use crate::ops::list::rows;

pub(super) fn register(ops: &mut Datasets) {
    ops.add(&["TensorDataset"], |cx| Ok(Dataset::of_elements(vec![kept(cx.all_values())?])));
    ops.add(&["TensorSliceDataset"], |cx| slices(kept(cx.all_values())?));
    ops.add(&["ListDataset"], list);
    ops.add(&["RangeDataset"], range);
}

/// An element for each entry of the components' first axis.
pub(super) fn slices(components: Element) -> Result<Dataset> {
    let counts: Vec<_> =
        components.iter().map(|component| rows(component).map(|it| it.len())).try_collect()?;
    let count =
        *counts.iter().all_equal_value().map_err(|_| invalid!("the components have {counts:?} rows"))?;
    Ok(Dataset::new(Size::Known(count), move || {
        let mut columns = components.iter().flat_map(rows).collect_vec();
        move |_: Pull| columns.iter_mut().map(Iterator::next).collect::<Option<_>>().transpose()
    }))
}

fn list(cx: &Call) -> Result<Dataset> {
    let (values, width) = (kept(cx.all_values())?, cx.attr::<Vec<DataType>>("output_types")?.len());
    ensure!(values.len().is_multiple_of(width), "{} tensors are not elements of {width} each", values.len());
    Ok(Dataset::of_elements(values.chunks(width).map(<[_]>::to_vec).collect()))
}

fn range(cx: &Call) -> Result<Dataset> {
    let (start, stop, step) = (cx.int("start")?, cx.int("stop")?, cx.int("step")?);
    ensure!(step != 0, "`step` must not be zero");
    let dtype = cx.attr::<Vec<DataType>>("output_types")?[0].dtype()?;
    let count =
        if (stop > start) == (step > 0) { stop.abs_diff(start).div_ceil(step.unsigned_abs()) } else { 0 };
    // This is how `enumerate` asks for numbers without end.
    let size = if stop == i64::MAX { Size::Infinite } else { Size::Known(count as usize) };
    Ok(Dataset::new(size, move || {
        let mut numbers = (0..count).map(move |index| start.wrapping_add((index as i64).wrapping_mul(step)));
        move |_: Pull| {
            let tensor = |number: i64| match dtype.is_integer() {
                true => Tensor::from_i64s(dtype, &[], &[number]),
                false => Tensor::from_f64s(dtype, &[], &[number as f64]),
            };
            numbers.next().map(|number| Ok(vec![tensor(number)?.into()])).transpose()
        }
    }))
}
