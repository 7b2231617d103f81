//! Counting the values in each row, where the rows or the result are sparse or ragged.

use std::collections::BTreeMap;
use std::iter::zip;

use tensorkiln_error::{Result, ensure};
use tensorkiln_limits::Budget;
use tensorkiln_tensor::{DType, Tensor};

use super::sparse::Sparse;
use crate::indices::{Splits, index_vector, position};
use crate::number::{Number, with_number};
use crate::rows::repeated;
use crate::{Call, Registry};

pub(crate) fn register(ops: &mut Registry) {
    ops.add("SparseBincount", |cx| dense_counts(cx, &Rows::sparse(cx)?));
    ops.add("RaggedBincount", |cx| dense_counts(cx, &Rows::ragged(cx)?));
    ops.add("DenseCountSparseOutput", |cx| sparse_counts(cx, &Rows::dense(cx)?));
    ops.add("SparseCountSparseOutput", |cx| sparse_counts(cx, &Rows::sparse(cx)?));
    ops.add("RaggedCountSparseOutput", |cx| sparse_counts(cx, &Rows::ragged(cx)?));
}

/// The row of each value.
struct Rows {
    /// `None` for a vector, whose counts have no row axis.
    count: Option<usize>,
    of_values: Vec<usize>,
}

impl Rows {
    fn dense(cx: &Call) -> Result<Self> {
        let values = cx.input("values")?;
        ensure!(matches!(values.rank(), 1 | 2), "`values` must have rank 1 or 2, but is {}", values.shape());
        let of_values =
            (0..values.len()).map(|position| position / values.dims()[values.rank() - 1]).collect();
        Ok(Self { count: (values.rank() == 2).then(|| values.dims()[0]), of_values })
    }

    fn sparse(cx: &Call) -> Result<Self> {
        let sparse = Sparse::input(cx, ["indices", "values", "dense_shape"])?;
        ensure!(
            matches!(sparse.rank(), 1 | 2),
            "the sparse input must have rank 1 or 2, not {}",
            sparse.rank()
        );
        let count = (sparse.rank() == 2).then(|| sparse.dims[0]);
        let row = |index: &[i64]| count.map_or(Ok(0), |count| position(index[0], count, "indices"));
        Ok(Self { count, of_values: sparse.entries().map(row).collect::<Result<_>>()? })
    }

    fn ragged(cx: &Call) -> Result<Self> {
        let splits = Splits::read(&cx.input("splits")?, cx.input("values")?.len())?;
        let of_values =
            splits.lengths().enumerate().flat_map(|(row, length)| std::iter::repeat_n(row, length));
        Ok(Self { count: Some(splits.row_count()), of_values: of_values.collect() })
    }

    /// The row and bin of each value.
    fn cells(&self, cx: &Call) -> Result<Vec<(usize, usize)>> {
        let bins = crate::indices::sizes(&cx.input("values")?.to_i64s()?, "values")?;
        Ok(zip(self.of_values.iter().copied(), bins).collect())
    }

    fn dims(&self, bins: usize) -> Vec<usize> {
        self.count.into_iter().chain([bins]).collect()
    }
}

fn dense_counts(cx: &mut Call, rows: &Rows) -> Result<()> {
    let size = cx.size("size")?;
    let dims = rows.dims(size);
    tensorkiln_tensor::element_count(&dims)?;
    let slots: Vec<_> =
        rows.cells(cx)?.into_iter().map(|(row, bin)| (bin < size).then(|| row * size + bin)).collect();
    cx.output(tally(cx, &slots, &dims)?)
}

fn sparse_counts(cx: &mut Call, rows: &Rows) -> Result<()> {
    let limit = usize::try_from(cx.attr::<i64>("maxlength")?).ok();
    let cells = rows.cells(cx)?;
    let counted = cells.iter().filter(|(_, bin)| limit.is_none_or(|limit| *bin < limit));
    let mut slot_of: BTreeMap<_, _> = counted.map(|&cell| (cell, 0)).collect();
    slot_of.values_mut().enumerate().for_each(|(number, slot)| *slot = number);
    let slots: Vec<_> = cells.iter().map(|cell| slot_of.get(cell).copied()).collect();

    let seen = slot_of.keys().map(|(_, bin)| bin + 1).max().unwrap_or(1);
    let dims = rows.dims(limit.unwrap_or(seen.max(cx.attr::<i64>("minlength")?.max(0) as usize)));
    let indices = slot_of.keys().flat_map(|&(row, bin)| rows.count.map(|_| row).into_iter().chain([bin]));
    let indices = index_vector(DType::I64, indices)?.reshaped(&[slot_of.len(), dims.len()])?;
    cx.set_all([indices, tally(cx, &slots, &[slot_of.len()])?, index_vector(DType::I64, dims)?])
}

/// Adds each value's weight to its slot, if it has one.
fn tally(cx: &Call, slots: &[Option<usize>], dims: &[usize]) -> Result<Tensor> {
    fn add<T: Number>(
        weights: &Tensor,
        binary: bool,
        slots: &[Option<usize>],
        dims: &[usize],
        budget: &Budget,
    ) -> Result<Tensor> {
        let mut totals = repeated(T::zero(), dims, budget)?;
        for (slot, &weight) in zip(slots, T::load(weights)?.iter().chain(std::iter::repeat(&T::one()))) {
            if let Some(slot) = *slot {
                totals[slot] = if binary { T::one() } else { totals[slot].plus(weight) };
            }
        }
        T::store(totals, weights.dtype(), dims)
    }
    let (weights, values) = (cx.input("weights")?, cx.input("values")?);
    let fitting = weights.is_empty() || weights.dims() == values.dims();
    ensure!(fitting, "the weights {} do not match the values {}", weights.shape(), values.shape());
    with_number!(weights.dtype(), T => add::<T>(&weights, cx.attr("binary_output")?, slots, dims, cx.budget))
}
