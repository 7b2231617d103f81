//! Joins the inputs of several calls along their first axis, and splits the outputs again.

use std::iter::{repeat_n, zip};

use itertools::Itertools;
use tensorkiln_error::Result;
use tensorkiln_tensor::{ByteString, DType, Dims, Shape, Tensor};

use crate::call::Call;

/// The length of the first axis that all inputs share, if the call can be part of a batch.
pub fn rows(call: &Call) -> Option<usize> {
    let rows = *call.inputs.iter().map(|input| input.dims().first()).all_equal_value().ok()??;
    (rows > 0 && call.function.signature().can_batch).then_some(rows)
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

/// The inputs of the batch. Padding repeats the first row, which is as valid as the request that it came from.
pub fn join(calls: &[&Call], size: usize) -> Result<Vec<Tensor>> {
    let joined = |input: usize| {
        let parts = calls.iter().map(|call| &call.inputs[input]);
        let first = calls[0].inputs[input].rows(0..1)?;
        let padding = size - parts.clone().map(|part| part.dims()[0]).sum::<usize>();
        let mut dims = Dims::from_slice(first.dims());
        dims[0] = size;
        concatenate(Shape::new(first.dtype(), &dims)?, parts.chain(repeat_n(&first, padding)))
    };
    (0..calls[0].inputs.len()).map(joined).collect()
}

fn concatenate<'a>(shape: Shape, parts: impl Iterator<Item = &'a Tensor>) -> Result<Tensor> {
    if shape.dtype() == DType::String {
        let strings: Vec<&[ByteString]> = parts.map(Tensor::as_slice).try_collect()?;
        return Tensor::from_vec(shape.dims(), strings.concat());
    }
    let bytes: Vec<&[u8]> = parts.map(Tensor::as_bytes).try_collect()?;
    Tensor::from_bytes(shape, &bytes.concat())
}

/// The outputs of each call, unless one of the batch's has no row for each row of the inputs.
pub fn split(outputs: &[Tensor], size: usize, rows: impl Iterator<Item = usize>) -> Option<Vec<Vec<Tensor>>> {
    let mut end = 0;
    let part = |rows| {
        end += rows;
        outputs.iter().map(|output| output.rows(end - rows..end).ok()).collect()
    };
    outputs.iter().all(|output| output.dims().first() == Some(&size)).then(|| rows.map(part).collect())?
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
