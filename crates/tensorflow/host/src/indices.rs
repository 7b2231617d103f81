//! Integers from a model or its inputs, checked and turned into sizes and positions.

use std::ops::Range;

use itertools::Itertools;
use tensorkiln_error::{Result, ensure, invalid};
use tensorkiln_limits::Budget;
use tensorkiln_tensor::{DType, Tensor};

use crate::Call;

impl Call<'_> {
    /// A vector of any integer type.
    pub(crate) fn ints(&self, name: &str) -> Result<Vec<i64>> {
        self.input_of_rank(name, 1)?.to_i64s()
    }

    /// An integer scalar that is not negative.
    pub(crate) fn size(&self, name: &str) -> Result<usize> {
        Ok(sizes(&[self.int(name)?], name)?[0])
    }

    /// A vector of `N` positive integers.
    pub(crate) fn extents<const N: usize>(&self, name: &str) -> Result<[usize; N]> {
        let values = self.ints(name)?;
        let positive = values.iter().map(|&value| usize::try_from(value).ok().filter(|&value| value > 0));
        let extents = positive.collect::<Option<Vec<_>>>().and_then(|extents| extents.try_into().ok());
        extents.ok_or_else(|| invalid!("`{name}` must be {N} positive numbers, but is {values:?}"))
    }

    /// An input of rank `N`, and its dimensions.
    pub(crate) fn shaped<const N: usize>(&self, name: &str) -> Result<(Tensor, [usize; N])> {
        let tensor = self.input_of_rank(name, N)?;
        let dims = std::array::from_fn(|axis| tensor.dims()[axis]);
        Ok((tensor, dims))
    }
}

pub fn sizes(values: &[i64], name: &str) -> Result<Vec<usize>> {
    let size =
        |&value| usize::try_from(value).map_err(|_| invalid!("`{name}` holds the negative size {value}"));
    values.iter().map(size).collect()
}

pub fn position(value: i64, limit: usize, name: &str) -> Result<usize> {
    let inside = usize::try_from(value).ok().filter(|&position| position < limit);
    inside.ok_or_else(|| invalid!("`{name}` holds {value}, which is outside [0, {limit})"))
}

pub fn positions(values: &[i64], limit: usize, name: &str) -> Result<Vec<usize>> {
    values.iter().try_for_each(|&value| position(value, limit, name).map(drop))?;
    Ok(values.iter().map(|&value| value as usize).collect())
}

/// An axis that may count from the end.
pub fn axis(value: i64, rank: usize) -> Result<usize> {
    let from_start = if value < 0 { value + rank as i64 } else { value };
    position(from_start, rank, "axis").map_err(|_| invalid!("there is no axis {value} at rank {rank}"))
}

/// A vector of `dtype`.
pub fn index_vector(dtype: DType, values: impl IntoIterator<Item = usize>) -> Result<Tensor> {
    let values: Vec<_> = values.into_iter().map(|value| value as i64).collect();
    if dtype == DType::I64 {
        return Ok(Tensor::vector(values));
    }
    let narrow = values
        .iter()
        .map(|&value| i32::try_from(value).map_err(|_| invalid!("{value} does not fit {dtype}")));
    narrow.try_collect().map(Tensor::vector)
}

/// Where each row of a ragged tensor starts, and where the last ends: never empty, from 0, never falling.
#[derive(Clone)]
pub struct Splits(Vec<usize>);

impl Default for Splits {
    fn default() -> Self {
        Self(vec![0])
    }
}

impl Splits {
    /// Checks that `splits` divides exactly `len` values.
    pub fn read(splits: &Tensor, len: usize) -> Result<Self> {
        ensure!(splits.rank() == 1, "row splits must be a vector, but are {}", splits.shape());
        let bounds = splits.to_i64s()?;
        let valid = bounds.first() == Some(&0) && bounds.last() == Some(&(len as i64)) && bounds.is_sorted();
        ensure!(valid, "the row splits {} do not rise from 0 to {len}", splits.summary(16));
        Ok(Self(bounds.into_iter().map(|bound| bound as usize).collect()))
    }

    pub fn from_lengths(lengths: impl IntoIterator<Item = usize>) -> Self {
        let mut splits = Self::default();
        lengths.into_iter().for_each(|length| splits.push(length));
        splits
    }

    /// Adds a row of this length.
    pub fn push(&mut self, length: usize) {
        self.0.push(self.total().saturating_add(length));
    }

    /// Adds a row that ends here.
    pub fn end_row(&mut self, end: usize) {
        self.0.push(end);
    }

    pub fn row_count(&self) -> usize {
        self.0.len() - 1
    }

    /// The number of values in all rows.
    pub fn total(&self) -> usize {
        self.0[self.row_count()]
    }

    /// The values of a run of rows.
    pub fn span(&self, rows: Range<usize>) -> Range<usize> {
        self.0[rows.start]..self.0[rows.end]
    }

    pub fn row(&self, row: usize) -> Range<usize> {
        self.span(row..row + 1)
    }

    pub fn rows(&self) -> impl Iterator<Item = Range<usize>> + Clone {
        self.0.windows(2).map(|bounds| bounds[0]..bounds[1])
    }

    pub fn lengths(&self) -> impl Iterator<Item = usize> + Clone {
        self.rows().map(|row| row.len())
    }

    pub fn longest(&self) -> usize {
        self.lengths().max().unwrap_or(0)
    }

    pub fn tensor(&self, dtype: DType) -> Result<Tensor> {
        index_vector(dtype, self.0.iter().copied())
    }
}

/// The `indices` and `dense_shape` of the sparse tensor with the same values as a ragged one.
pub fn sparse_layout(nested: &[&Splits], budget: &Budget) -> Result<[Tensor; 2]> {
    let rank = nested.len() + 1;
    let mut indices: Vec<i64> = (0..nested[0].row_count() as i64).collect();
    for (level, splits) in nested.iter().enumerate() {
        let mut longer = budget.with_room(splits.total() * (level + 2))?;
        for (prefix, length) in indices.chunks(level + 1).zip(splits.lengths()) {
            for column in 0..length {
                longer.extend_from_slice(prefix);
                longer.push(column as i64);
            }
        }
        indices = longer;
    }
    let dims = std::iter::once(nested[0].row_count()).chain(nested.iter().map(|splits| splits.longest()));
    Ok([Tensor::from_vec(&[indices.len() / rank, rank], indices)?, index_vector(DType::I64, dims)?])
}

/// Sorts the positions of `groups` by group, each below `count`, keeping their order within a group.
pub fn group_positions(groups: &[usize], count: usize, budget: &Budget) -> Result<(Vec<usize>, Splits)> {
    let mut bounds = crate::rows::repeated(0, &[count.saturating_add(1)], budget)?;
    groups.iter().for_each(|&group| bounds[group] += 1);
    (1..bounds.len()).for_each(|group| bounds[group] += bounds[group - 1]);
    // Filling each group from its end leaves its bound at its start.
    let mut order = vec![0; groups.len()];
    for (position, &group) in groups.iter().enumerate().rev() {
        bounds[group] -= 1;
        order[bounds[group]] = position;
    }
    Ok((order, Splits(bounds)))
}
