//! Reductions over sorted segments, whose number depends on the ids.

use std::iter::zip;

use itertools::Itertools;
use tensorkiln_error::{Result, ensure};
use tensorkiln_limits::Budget;
use tensorkiln_tensor::{DType, Tensor};

use crate::indices::{index_vector, positions};
use crate::number::{Number, with_number};
use crate::rows::{repeated, row_layout, take_rows, with_leading};
use crate::{Call, Registry};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Reduction {
    Sum,
    Mean,
    SqrtN,
    Prod,
    Min,
    Max,
}

pub(crate) fn register(ops: &mut Registry) {
    use Reduction::*;
    for (name, reduction) in [("Sum", Sum), ("Mean", Mean), ("Prod", Prod), ("Min", Min), ("Max", Max)] {
        ops.add(&format!("Segment{name}"), move |cx| segment(cx, reduction));
    }
    for (name, reduction) in [("Sum", Sum), ("Mean", Mean), ("SqrtN", SqrtN)] {
        let op = format!("SparseSegment{name}");
        ops.add(&op, move |cx| sparse_segment(cx, reduction, None));
        ops.add(&format!("{op}WithNumSegments"), move |cx| {
            sparse_segment(cx, reduction, Some(cx.size("num_segments")?))
        });
        ops.add(&format!("{op}Grad"), move |cx| gradient(cx, reduction, false));
        ops.add(&format!("{op}GradV2"), move |cx| gradient(cx, reduction, true));
    }
}

fn segment(cx: &mut Call, reduction: Reduction) -> Result<()> {
    let data = cx.input("data")?;
    let (ids, count) = sorted_ids(cx, row_layout(&data)?.0, None)?;
    cx.output(reduce_segments(&data, &Vec::from_iter(0..ids.len()), &ids, count, reduction, cx.budget)?)
}

fn sparse_segment(cx: &mut Call, reduction: Reduction, count: Option<usize>) -> Result<()> {
    let mut data = cx.input("data")?;
    let mut rows = positions(&cx.ints("indices")?, row_layout(&data)?.0, "indices")?;
    let (ids, count) = sorted_ids(cx, rows.len(), count)?;
    if data.dtype().accumulator() != data.dtype() {
        // Widen only the rows that are used, not a whole embedding table.
        (data, rows) = (take_rows(&data, &rows, cx.budget)?, (0..rows.len()).collect());
    }
    cx.output(reduce_segments(&data, &rows, &ids, count, reduction, cx.budget)?)
}

/// The ids of `len` rows, and the number of segments.
fn sorted_ids(cx: &Call, len: usize, count: Option<usize>) -> Result<(Vec<usize>, usize)> {
    let ids = cx.ints("segment_ids")?;
    ensure!(ids.len() == len, "there are {} segment ids for {len} rows", ids.len());
    ensure!(ids.is_sorted(), "the segment ids are not sorted");
    let count = count.unwrap_or_else(|| ids.last().map_or(0, |&last| last.max(0) as usize + 1));
    Ok((positions(&ids, count, "segment_ids")?, count))
}

/// Reduces the `rows` of `data` that share an id; equal ids are neighbours. An empty segment is 0, or 1 for a product.
pub(super) fn reduce_segments(
    data: &Tensor,
    rows: &[usize],
    ids: &[usize],
    count: usize,
    reduction: Reduction,
    budget: &Budget,
) -> Result<Tensor> {
    fn reduce<T: Number>(
        data: &Tensor,
        mut rows: &[usize],
        ids: &[usize],
        count: usize,
        reduction: Reduction,
        budget: &Budget,
    ) -> Result<Tensor> {
        let (dims, width, elements) = (with_leading(&[count], data), row_layout(data)?.1, T::load(data)?);
        let mut output =
            repeated(if reduction == Reduction::Prod { T::one() } else { T::zero() }, &dims, budget)?;
        for run in ids.chunk_by(|a, b| a == b) {
            let members;
            (members, rows) = rows.split_at(run.len());
            let total = &mut output[run[0] * width..][..width];
            total.copy_from_slice(&elements[members[0] * width..][..width]);
            for member in &members[1..] {
                let pairs = zip(&mut *total, &elements[member * width..]);
                match reduction {
                    Reduction::Prod => pairs.for_each(|(total, &x)| *total = total.times(x)),
                    Reduction::Min => pairs.for_each(|(total, &x)| *total = total.smaller(x)),
                    Reduction::Max => pairs.for_each(|(total, &x)| *total = total.larger(x)),
                    _ => pairs.for_each(|(total, &x)| *total = total.plus(x)),
                }
            }
            if let Some(divisor) = reduction.divisor(run.len()).map(T::from_real) {
                total.iter_mut().for_each(|total| *total = total.over(divisor).unwrap_or_default());
            }
        }
        T::store(output, data.dtype(), &dims)
    }
    with_number!(data.dtype(), T => reduce::<T>(data, rows, ids, count, reduction, budget))
}

impl Reduction {
    /// What the sum of this many rows is divided by.
    fn divisor(self, rows: usize) -> Option<f64> {
        match self {
            Self::Mean => Some(rows as f64),
            Self::SqrtN => Some((rows as f64).sqrt()),
            _ => None,
        }
    }
}

/// With `compact`, the result has only the rows that `indices` names.
fn gradient(cx: &mut Call, reduction: Reduction, compact: bool) -> Result<()> {
    let grad = cx.input("grad")?;
    let (segments, width) = row_layout(&grad)?;
    let mut count = cx.size(if compact { "dense_output_dim0" } else { "output_dim0" })?;
    let mut rows = positions(&cx.ints("indices")?, count, "indices")?;
    let ids = positions(&cx.ints("segment_ids")?, segments, "segment_ids")?;
    ensure!(ids.len() == rows.len(), "there are {} segment ids for {} indices", ids.len(), rows.len());
    if compact {
        let used: Vec<_> = rows.iter().copied().sorted_unstable().dedup().collect();
        rows.iter_mut().for_each(|row| *row = used.partition_point(|known| known < row));
        count = used.len();
        cx.set_output("sorted_unique_indices", index_vector(cx.attr::<DType>("Tidx")?, used)?)?;
    }
    let (sizes, dims, elements) = (ids.iter().counts(), with_leading(&[count], &grad), f64::load(&grad)?);
    let mut output = repeated(0.0, &dims, cx.budget)?;
    for (row, id) in zip(rows, &ids) {
        let divisor = reduction.divisor(sizes[id]).unwrap_or(1.0);
        zip(&mut output[row * width..][..width], &elements[id * width..])
            .for_each(|(sum, x)| *sum += x / divisor);
    }
    cx.set_output("output", f64::store(output, grad.dtype(), &dims)?)
}
