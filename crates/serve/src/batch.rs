//! Joins the inputs of several calls along their first axis, and splits the outputs again.

mod trial;

use std::iter::{repeat_n, zip};
use std::ops::Range;

use itertools::Itertools;
use tensorkiln_error::Result;
use tensorkiln_tensor::{ByteString, DType, Dims, Shape, Tensor};

use crate::call::Call;
pub use trial::Trust;

/// The length of the first axis that all inputs share, if the call can be part of a batch.
pub fn rows(call: &Call) -> Option<usize> {
    let rows = *call.inputs.iter().map(|input| input.dims().first()).all_equal_value().ok()??;
    (rows > 0 && call.function.signature().can_batch && !call.function.signature().trust.is_lost())
        .then_some(rows)
}

/// Whether two calls that have [`rows`] differ in nothing else.
pub fn can_join(a: &Call, b: &Call) -> bool {
    zip(&a.inputs, &b.inputs).all(|(a, b)| a.dims()[1..] == b.dims()[1..])
}

/// Each size is compiled, and only so many are kept. So unless the sizes are given, they have four significant bits.
pub fn padded_size(rows: usize, allowed: &[usize]) -> usize {
    let given = allowed.iter().copied().find(|&size| size >= rows);
    given.unwrap_or_else(|| rows.next_multiple_of(1 << rows.ilog2().saturating_sub(3)))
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
        let row = self.calls[0].inputs.iter().map(|input| input.shape().byte_size() / input.dims()[0]);
        row.sum::<usize>().saturating_mul(self.size).saturating_mul(2)
    }

    /// The inputs of the batch. Padding repeats the first row, which is as valid as the request that it came from.
    pub fn join(&self) -> Result<Vec<Tensor>> {
        let padding = self.size - self.places.last().map_or(0, |place| place.end);
        let joined = |input: usize| {
            let parts = self.calls.iter().map(|call| &call.inputs[input]);
            let first = self.calls[0].inputs[input].rows(0..1)?;
            concatenate(self.shape_like(&first)?, parts.chain(repeat_n(&first, padding)))
        };
        (0..self.calls[0].inputs.len()).map(joined).collect()
    }

    /// The outputs of each call, unless one of the batch's has no row for each row of the inputs.
    pub fn split(&self, outputs: &[Tensor]) -> Option<Vec<Vec<Tensor>>> {
        let part =
            |place: &Range<usize>| outputs.iter().map(|output| output.rows(place.clone()).ok()).collect();
        let has_rows = outputs.iter().all(|output| output.dims().first() == Some(&self.size));
        has_rows.then(|| self.places.iter().map(part).collect())?
    }

    fn shape_like(&self, part: &Tensor) -> Result<Shape> {
        let mut dims = Dims::from_slice(part.dims());
        dims[0] = self.size;
        Shape::new(part.dtype(), &dims)
    }
}

fn concatenate<'a>(shape: Shape, parts: impl Iterator<Item = &'a Tensor>) -> Result<Tensor> {
    if shape.dtype() == DType::String {
        let strings: Vec<&[ByteString]> = parts.map(Tensor::as_slice).try_collect()?;
        return Tensor::from_vec(shape.dims(), strings.concat());
    }
    let bytes: Vec<&[u8]> = parts.map(Tensor::as_bytes).try_collect()?;
    Tensor::from_bytes(shape, &bytes.concat())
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
