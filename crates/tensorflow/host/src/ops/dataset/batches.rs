//! Datasets that gather elements into batches and windows, or take batches apart.

use std::collections::{BTreeMap, VecDeque};
use std::iter::zip;
use std::sync::Arc;

use itertools::{Itertools, izip};
use tensorkiln_error::{Result, ensure, invalid};
use tensorkiln_graph::PartialShape;
use tensorkiln_limits::Budget;
use tensorkiln_tensor::{Tensor, row_major_strides};
use tensorkiln_value::{Value, shape_from_tensor};

use super::mapping::interleaved;
use super::sources::slices;
use super::{Closure, Cursor, Dataset, Datasets, Element, Next, Pull, Size, has_input, positive};
use crate::Call;
use crate::ops::list::stack_items;
use crate::rows::{copy_runs, for_each_offset, tiled};

pub(super) fn register(ops: &mut Datasets) {
    ops.add(&["BatchDataset", "BatchDatasetV2", "ParallelBatchDataset"], |cx| {
        batched(cx, Dataset::input(cx)?)
    });
    ops.add(&["PaddedBatchDataset", "PaddedBatchDatasetV2"], padded_batch);
    ops.add(&["UnbatchDataset"], unbatched);
    ops.add(&["RebatchDatasetV2"], rebatch);
    ops.add(&["WindowDataset"], window);
    ops.add(&["GroupByWindowDataset"], group_by_window);
}

pub(super) fn batched(cx: &Call, input: Dataset) -> Result<Dataset> {
    in_batches(cx, input, |_, items, budget| stacked(items, budget))
}

fn unbatched(cx: &Call) -> Result<Dataset> {
    Ok(interleaved(Dataset::input(cx)?, 1, usize::MAX, |batch, _| slices(batch)))
}

/// The sizes take turns.
fn rebatch(cx: &Call) -> Result<Dataset> {
    let (rows, sizes, must_be_full) =
        (unbatched(cx)?, cx.input("batch_sizes")?.to_i64s()?, cx.scalar("drop_remainder")?);
    ensure!(sizes.iter().min() > Some(&0), "`batch_sizes` must be positive, but is {sizes:?}");
    Ok(Dataset::new(Size::Unknown, move || {
        let (mut rows, mut sizes) = (rows.start(), sizes.clone().into_iter().cycle());
        move |pull: Pull| {
            let count = sizes.next().expect("there is a size") as usize;
            next_batch(&mut rows, count, must_be_full, pull, |_, items, budget| stacked(items, budget))
        }
    }))
}

/// `join` is given the position of a component, and what each element has there.
fn in_batches(
    cx: &Call,
    input: Dataset,
    join: impl Fn(usize, Vec<Value>, &Budget) -> Result<Value> + Clone + Send + Sync + 'static,
) -> Result<Dataset> {
    let (count, must_be_full) =
        (positive(cx, "batch_size")?, has_input(cx, "drop_remainder") && cx.scalar("drop_remainder")?);
    let size = input.size.map(|size| if must_be_full { size / count } else { size.div_ceil(count) });
    Ok(Dataset::new(size, move || {
        let (mut input, join) = (input.start(), join.clone());
        move |pull: Pull| next_batch(&mut input, count, must_be_full, pull, &join)
    }))
}

fn next_batch(
    input: &mut Cursor,
    count: usize,
    must_be_full: bool,
    pull: Pull,
    join: impl Fn(usize, Vec<Value>, &Budget) -> Result<Value>,
) -> Next {
    let elements = input.take(count, pull)?;
    if elements.is_empty() || (must_be_full && elements.len() < count) {
        return Ok(None);
    }
    let joined = columns(elements)?.into_iter().enumerate().map(|(at, items)| join(at, items, pull.budget));
    joined.collect::<Result<_>>().map(Some)
}

/// For each component, what each element has there.
pub(super) fn columns(elements: Vec<Element>) -> Result<Vec<Vec<Value>>> {
    let mut columns = vec![Vec::new(); elements.first().map_or(0, Vec::len)];
    for element in elements {
        ensure!(
            element.len() == columns.len(),
            "elements have {} and {} components",
            columns.len(),
            element.len()
        );
        zip(&mut columns, element).for_each(|(column, item)| column.push(item));
    }
    Ok(columns)
}

/// Of at least one item.
pub(super) fn stacked(items: Vec<Value>, budget: &Budget) -> Result<Value> {
    let dtype = items[0].data_type();
    stack_items(dtype, &PartialShape::UNKNOWN, items.into_iter().map(Some).collect_vec().iter(), budget)
}

fn padded_batch(cx: &Call) -> Result<Dataset> {
    let shapes: Vec<_> = cx.inputs("padded_shapes")?.iter().map(shape_from_tensor).try_collect()?;
    let fillers: Vec<_> = cx.inputs("padding_values")?.into_iter().map(Tensor::detached).try_collect()?;
    ensure!(fillers.iter().all(|filler| filler.rank() == 0), "each of `padding_values` must be a scalar");
    let paddings: Arc<[_]> = zip(shapes, fillers).collect();
    in_batches(cx, Dataset::input(cx)?, move |component, items, budget| {
        let (shape, filler) =
            paddings.get(component).ok_or_else(|| invalid!("component {component} has no padding"))?;
        padded(&items.iter().map(Value::as_tensor).collect::<Result<Vec<_>>>()?, shape, filler, budget)
            .map(Value::from)
    })
}

/// Where `shape` leaves a size open, that of the largest item is taken.
fn padded(items: &[&Tensor], shape: &PartialShape, filler: &Tensor, budget: &Budget) -> Result<Tensor> {
    let declared = shape.dims().ok_or_else(|| invalid!("a padded shape must have a rank"))?;
    let mut dims = declared.iter().map(|size| size.unwrap_or(0)).collect_vec();
    for item in items {
        let fits = zip(item.dims(), declared).all(|(&size, limit)| limit.is_none_or(|limit| size <= limit));
        ensure!(
            fits && item.rank() == dims.len() && item.dtype() == filler.dtype(),
            "{} cannot be padded to {}{shape}",
            item.shape(),
            filler.dtype()
        );
        zip(&mut dims, item.dims()).for_each(|(size, &own)| *size = own.max(*size));
    }
    let mut batch = tiled(filler, &[&[items.len()], &dims[..]].concat(), budget)?;
    let strides = row_major_strides(batch.dims());
    for (item, position) in izip!(items, 0..).filter(|(item, _)| !item.is_empty()) {
        let (&width, outer) = item.dims().split_last().unwrap_or((&1, &[]));
        let mut runs = Vec::new();
        for_each_offset(outer, &strides[1..], &mut |offset| {
            let start = runs.len() * width;
            runs.push((position * strides[0] + offset, start..start + width));
        });
        copy_runs(&mut batch, item, &runs)?;
    }
    Ok(batch)
}

/// Each element is a dataset for each of the input's components.
fn window(cx: &Call) -> Result<Dataset> {
    let (shift, stride, must_be_full) =
        (positive(cx, "shift")?, positive(cx, "stride")?, cx.scalar("drop_remainder")?);
    let (input, span) =
        (Dataset::input(cx)?, (positive(cx, "size")? - 1).saturating_mul(stride).saturating_add(1));
    let least = if must_be_full { span } else { 1 };
    Ok(Dataset::new(input.size.map(|size| size.saturating_sub(least - 1).div_ceil(shift)), move || {
        let (mut input, mut buffer, mut gap) = (input.start(), VecDeque::new(), 0);
        move |pull: Pull| {
            input.skip(std::mem::take(&mut gap), pull)?;
            buffer.extend(input.take(span - buffer.len(), pull)?);
            if buffer.len() < least {
                return Ok(None);
            }
            let chosen = buffer.iter().step_by(stride).cloned().collect();
            gap = shift.saturating_sub(buffer.len());
            buffer.drain(..shift - gap);
            let alone =
                |column: Vec<Value>| Dataset::window(column.into_iter().map(|item| vec![item]).collect());
            columns(chosen)?.into_iter().map(alone).collect::<Result<_>>().map(Some)
        }
    }))
}

/// Elements with one key wait until there are enough for a window. Those that are left come last, by their keys.
fn group_by_window(cx: &Call) -> Result<Dataset> {
    let closure = |name| Closure::new(cx, name, &format!("{name}_other_arguments"));
    let (key_of, size_of, reduce) =
        (closure("key_func")?, closure("window_size_func")?, closure("reduce_func")?);
    let input = Dataset::input(cx)?;
    let windows = Dataset::new(Size::Unknown, move || {
        let (mut input, key_of, size_of) = (input.start(), key_of.clone(), size_of.clone());
        let (mut groups, mut waiting) = (BTreeMap::<i64, Vec<Element>>::new(), 0);
        let keyed = |(key, group): (i64, _)| Ok(vec![Tensor::scalar(key).into(), Dataset::window(group)?]);
        move |pull: Pull| {
            while let Some(element) = input.next(pull)? {
                let key: i64 = key_of.scalar(element.clone(), pull)?;
                let size: i64 = size_of.scalar(vec![Tensor::scalar(key).into()], pull)?;
                ensure!(size > 0, "a window's size must be positive, but is {size}");
                pull.admit(waiting, &element)?;
                let group = groups.entry(key).or_default();
                group.push(element);
                waiting += 1;
                if group.len() as i64 >= size {
                    waiting -= group.len();
                    return groups.remove_entry(&key).map(keyed).transpose();
                }
            }
            groups.pop_first().map(keyed).transpose()
        }
    });
    Ok(interleaved(windows, 1, usize::MAX, move |window, pull| Dataset::returned(reduce.call(window, pull)?)))
}
