//! Joins the inputs of several calls along their first axis, and splits the outputs again.

mod trial;

use std::iter::{repeat_n, zip};
use std::ops::Range;

use itertools::Itertools;
use tensorkiln::unstable::arrays::TensorExt;
use tensorkiln::{Result, Tensor};

use crate::call::Call;
pub use trial::Trust;

/// The length of the first axis that all inputs share, if the call can be part of a batch.
pub fn rows(call: &Call) -> Option<usize> {
    let rows = *call.inputs.iter().map(|input| input.shape().first()).all_equal_value().ok()??;
    (rows > 0 && call.function.signature().batching.is_some() && !call.function.signature().trust.is_lost())
        .then_some(rows)
}

/// Whether two calls that have [`rows`] differ in nothing else.
pub fn can_join(a: &Call, b: &Call) -> bool {
    zip(&a.inputs, &b.inputs).all(|(a, b)| a.shape()[1..] == b.shape()[1..])
}

/// Each size is compiled, and only so many are kept. So unless the sizes are given, they have four significant bits.
pub fn padded_size(rows: usize, allowed: &[usize]) -> usize {
    let given = allowed.iter().copied().find(|&size| size >= rows);
    given.unwrap_or_else(|| rows.next_multiple_of(1 << rows.ilog2().saturating_sub(3)))
}

/// The size to which a call that runs alone is padded, if any. Only sizes that were asked for are worth that.
pub fn padded_alone(call: &Call) -> Option<usize> {
    let (batching, rows) = (call.function.signature().batching.as_ref()?, rows(call)?);
    let size = batching.allowed_sizes.iter().copied().find(|&size| size >= rows)?;
    (rows < size && rows <= batching.max_batch_rows).then_some(size)
}

/// Calls of one function that [`can_join`].
pub struct Batch<'a> {
    calls: Vec<&'a Call>,
    /// Where each call's rows lie. Padding follows the last.
    places: Vec<Range<usize>>,
    size: usize,
}

impl<'a> Batch<'a> {
    pub fn new(calls: Vec<&'a Call>, size: usize) -> Option<Self> {
        let mut end = 0;
        let place = |call: &&Call| {
            let start = end;
            end += rows(call)?;
            Some(start..end)
        };
        Some(Self { places: calls.iter().map(place).collect::<Option<_>>()?, calls, size })
    }

    /// The memory that joining takes: the inputs are gathered, and then copied into tensors. Strings share their text.
    pub fn input_bytes(&self) -> usize {
        let row = self.calls[0].inputs.iter().map(|input| input.byte_size() / input.shape()[0]);
        row.sum::<usize>().saturating_mul(self.size).saturating_mul(2)
    }

    /// The inputs of the batch. Padding repeats the first row, which is as valid as the request that it came from.
    pub fn join(&self) -> Result<Vec<Tensor>> {
        let padding = self.size - self.places.last().map_or(0, |place| place.end);
        let joined = |input: usize| {
            let parts = self.calls.iter().map(|call| &call.inputs[input]);
            let first = self.calls[0].inputs[input].rows(0..1)?;
            self.concatenate(&first, parts.chain(repeat_n(&first, padding)))
        };
        (0..self.calls[0].inputs.len()).map(joined).collect()
    }

    /// The outputs of each call, unless one of the batch's has no row for each row of the inputs.
    pub fn split(&self, outputs: &[Tensor]) -> Option<Vec<Vec<Tensor>>> {
        let part =
            |place: &Range<usize>| outputs.iter().map(|output| output.rows(place.clone()).ok()).collect();
        let has_rows = outputs.iter().all(|output| output.shape().first() == Some(&self.size));
        has_rows.then(|| self.places.iter().map(part).collect())?
    }

    /// An input of the batch, from parts that are like `first` but for their rows.
    fn concatenate<'t>(&self, first: &Tensor, parts: impl Iterator<Item = &'t Tensor>) -> Result<Tensor> {
        Tensor::joined(first.dtype(), &[&[self.size], &first.shape()[1..]].concat(), parts)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_are_few_and_waste_little() {
        let sizes = (1..=1000).map(|rows| (rows, padded_size(rows, &[]))).collect_vec();
        assert!(sizes.iter().all(|&(rows, size)| (rows..=rows + rows / 8).contains(&size)));
        assert_eq!(sizes.iter().map(|(_, size)| size).dedup().count(), 64);
        assert_eq!([3, 4, 5].map(|rows| padded_size(rows, &[4, 32])), [4, 4, 32]);
    }
}
