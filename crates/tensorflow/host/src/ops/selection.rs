//! Ops that pick a data-dependent number of elements.

use std::iter::zip;

use tensorkiln_error::{Result, ensure};
use tensorkiln_limits::Budget;
use tensorkiln_tensor::{DType, Tensor, row_major_strides, with_element};

use crate::indices::{self, group_positions, index_vector, positions};
use crate::keys::{keys, number_keys};
use crate::rows::{flat, for_each_offset, take_rows};
use crate::{Call, Registry};

pub(crate) fn register(ops: &mut Registry) {
    ops.add("Where", non_zero);
    for op in ["Unique", "UniqueWithCounts"] {
        ops.add(op, |cx| unique(cx, &[]));
    }
    for op in ["UniqueV2", "UniqueWithCountsV2"] {
        ops.add(op, |cx| unique(cx, &cx.ints("axis")?));
    }
    ops.add("ListDiff", list_diff);
    ops.add("DynamicPartition", dynamic_partition);
}

fn non_zero(cx: &mut Call) -> Result<()> {
    let input = cx.input("input")?;
    let found: Vec<usize> = with_element!(input.dtype(), T => {
        let zero = T::default();
        (0..).zip(input.as_slice::<T>()?).filter(|(_, x)| **x != zero).map(|(position, _)| position).collect()
    });
    let (strides, mut indices) =
        (row_major_strides(input.dims()), cx.budget.with_room(found.len() * input.rank())?);
    for mut position in found.iter().copied() {
        for stride in &strides {
            indices.push((position / stride) as i64);
            position %= stride;
        }
    }
    cx.output(Tensor::from_vec(&[found.len(), input.rank()], indices)?)
}

fn unique(cx: &mut Call, axes: &[i64]) -> Result<()> {
    ensure!(axes.len() <= 1, "`axis` may hold one axis, but is {axes:?}");
    let x = if axes.is_empty() { cx.input_of_rank("x", 1)? } else { cx.input("x")? };
    let axis = indices::axis(axes.first().copied().unwrap_or(0), x.rank())?;
    let (outer, count) = (x.dims()[..axis].iter().product(), x.dims()[axis]);
    let slices = swap_leading(&x, outer, count, cx.budget)?;
    let (numbers, firsts) = number_keys(&keys(&slices, count, cx.budget)?);
    let mut dims = x.dims().to_vec();
    dims[axis] = firsts.len();
    let y = swap_leading(&take_rows(&slices, &firsts, cx.budget)?, firsts.len(), outer, cx.budget)?
        .reshaped(&dims)?;

    let dtype: DType = cx.attr("out_idx")?;
    if cx.node.output_count == 3 {
        let mut counts = vec![0; firsts.len()];
        numbers.iter().for_each(|&number| counts[number] += 1);
        cx.set_output("count", index_vector(dtype, counts)?)?;
    }
    cx.set_output("idx", index_vector(dtype, numbers)?)?;
    cx.set_output("y", y)
}

/// `[a, b, rest]` as `[b, a * rest]`.
fn swap_leading(tensor: &Tensor, a: usize, b: usize, budget: &Budget) -> Result<Tensor> {
    let dims = [b, tensor.len().checked_div(b).unwrap_or(0)];
    if a == 1 || b == 1 || tensor.is_empty() {
        return tensor.reshaped(&dims);
    }
    let mut order = Vec::with_capacity(a * b);
    for_each_offset(&[b, a], &[1, b], &mut |row| order.push(row));
    take_rows(&tensor.reshaped(&[a * b, dims[1] / a])?, &order, budget)?.reshaped(&dims)
}

fn list_diff(cx: &mut Call) -> Result<()> {
    let (x, y) = (cx.input_of_rank("x", 1)?, cx.input_of_rank("y", 1)?);
    let removed: foldhash::HashSet<_> = keys(&y, y.len(), cx.budget)?.into_iter().flatten().collect();
    let kept = zip(0.., keys(&x, x.len(), cx.budget)?)
        .filter(|(_, key)| key.as_ref().is_none_or(|key| !removed.contains(key)));
    let kept: Vec<_> = kept.map(|(position, _)| position).collect();
    cx.set_all([take_rows(&x, &kept, cx.budget)?, index_vector(cx.attr("out_idx")?, kept)?])
}

/// `data` with the leading axes that `ids` covers merged into one.
pub(super) fn rows_by_id(data: &Tensor, ids: &Tensor) -> Result<Tensor> {
    ensure!(
        data.dims().starts_with(ids.dims()),
        "{} does not start with the shape of {}",
        data.shape(),
        ids.shape()
    );
    data.reshaped(&[flat(ids)?.dims(), &data.dims()[ids.rank()..]].concat())
}

fn dynamic_partition(cx: &mut Call) -> Result<()> {
    let (partitions, count) = (cx.input("partitions")?, cx.attr("num_partitions")?);
    let rows = rows_by_id(&cx.input("data")?, &partitions)?;
    let (order, splits) =
        group_positions(&positions(&partitions.to_i64s()?, count, "partitions")?, count, cx.budget)?;
    cx.set_all(
        splits.rows().map(|part| take_rows(&rows, &order[part], cx.budget)).collect::<Result<Vec<_>>>()?,
    )
}
