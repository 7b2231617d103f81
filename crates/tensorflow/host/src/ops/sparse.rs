//! Ops on sparse tensors, which travel as three dense ones: indices, values and a shape.

mod cross;
mod layout;
mod math;
mod serialize;
mod sets;

use itertools::Itertools;
use tensorkiln_error::{Result, ensure, invalid};
use tensorkiln_limits::Budget;
use tensorkiln_tensor::{DType, Tensor};

pub(super) use self::layout::fill_empty_rows;
use crate::indices::{index_vector, sizes};
use crate::rows::take_rows;
use crate::{Call, Registry};

pub(crate) fn register(ops: &mut Registry) {
    cross::register(ops);
    layout::register(ops);
    math::register(ops);
    serialize::register(ops);
    sets::register(ops);
}

/// Sparse shapes may be far larger than any dense tensor.
fn dense_size(dims: &[usize]) -> Result<i64> {
    let size = dims.iter().try_fold(1i64, |size, &dim| size.checked_mul(dim as i64));
    size.ok_or_else(|| invalid!("the shape {dims:?} has too many elements"))
}

/// A sparse tensor whose parts agree in size. Its indices may be out of range or out of order.
#[derive(Clone)]
pub(super) struct Sparse {
    /// `i64[count, rank]`
    indices: Tensor,
    values: Tensor,
    pub dims: Vec<usize>,
}

impl Sparse {
    fn new(indices: &Tensor, values: &Tensor, shape: &Tensor) -> Result<Self> {
        let agree = values.rank() == 1 && shape.rank() == 1 && indices.dims() == [values.len(), shape.len()];
        let shapes = [indices.shape(), values.shape(), shape.shape()];
        ensure!(agree, "{shapes:?} are not the indices, values and shape of one sparse tensor");
        let indices = if indices.dtype() == DType::I64 {
            indices.load().map(|()| indices.clone())?
        } else {
            Tensor::from_vec(indices.dims(), indices.to_i64s()?)?
        };
        Ok(Self { indices, values: values.clone(), dims: sizes(&shape.to_i64s()?, "shape")? })
    }

    fn from_parts(indices: Vec<i64>, values: Tensor, dims: Vec<usize>) -> Result<Self> {
        Ok(Self { indices: Tensor::from_vec(&[values.len(), dims.len()], indices)?, values, dims })
    }

    pub fn input(cx: &Call, [indices, values, shape]: [&str; 3]) -> Result<Self> {
        Self::new(&cx.input(indices)?, &cx.input(values)?, &cx.input(shape)?)
    }

    /// From the inputs `PREFIX_indices`, `PREFIX_values` and `PREFIX_shape`.
    fn prefixed(cx: &Call, prefix: &str) -> Result<Self> {
        Self::input(
            cx,
            ["indices", "values", "shape"]
                .map(|part| format!("{prefix}_{part}"))
                .each_ref()
                .map(String::as_str),
        )
    }

    /// From three list arguments.
    fn inputs(cx: &Call, [indices, values, shapes]: [&str; 3]) -> Result<Vec<Self>> {
        let (indices, values, shapes) = (cx.inputs(indices)?, cx.inputs(values)?, cx.inputs(shapes)?);
        ensure!(
            indices.len() == values.len(),
            "{} lists of indices come with {} of values",
            indices.len(),
            values.len()
        );
        itertools::izip!(&indices, &values, &shapes)
            .map(|(indices, values, shape)| Self::new(indices, values, shape))
            .collect()
    }

    fn into_tensors(self) -> Result<[Tensor; 3]> {
        Ok([self.indices, self.values, index_vector(DType::I64, self.dims)?])
    }

    pub fn rank(&self) -> usize {
        self.dims.len()
    }

    fn count(&self) -> usize {
        self.values.len()
    }

    fn flat_indices(&self) -> &[i64] {
        self.indices.as_slice().expect("the indices are i64")
    }

    fn index(&self, entry: usize) -> &[i64] {
        &self.flat_indices()[entry * self.rank()..][..self.rank()]
    }

    /// The index of each value.
    pub fn entries(&self) -> impl Iterator<Item = &[i64]> {
        let (indices, rank) = (self.flat_indices(), self.rank());
        (0..self.count()).map(move |entry| &indices[entry * rank..][..rank])
    }

    fn take(&self, entries: &[usize], budget: &Budget) -> Result<Self> {
        Ok(Self {
            indices: take_rows(&self.indices, entries, budget)?,
            values: take_rows(&self.values, entries, budget)?,
            dims: self.dims.clone(),
        })
    }

    /// The entries in row-major order.
    fn order(&self) -> Vec<usize> {
        self.entries().zip(0..).sorted().map(|(_, entry)| entry).collect()
    }

    fn sorted(self, budget: &Budget) -> Result<Self> {
        if self.entries().is_sorted() { Ok(self) } else { self.take(&self.order(), budget) }
    }

    fn check_bounds(&self) -> Result<()> {
        let inside =
            |index: &&[i64]| index.iter().zip(&self.dims).all(|(&at, &size)| (at as u64) < size as u64);
        let outside = self.entries().find(|index| !inside(index));
        outside
            .map_or(Ok(()), |index| Err(invalid!("the index {index:?} is outside the shape {:?}", self.dims)))
    }

    /// In range, in row-major order, and with no index twice.
    fn check_canonical(&self) -> Result<()> {
        self.check_bounds()?;
        let misplaced = self.entries().tuple_windows().find(|(before, index)| before >= index);
        misplaced
            .map_or(Ok(()), |(_, index)| Err(invalid!("the index {index:?} is repeated or out of order")))
    }

    /// Each index, which must be in range, as its dot product with `strides`.
    fn offsets(&self, strides: &[usize]) -> Result<Vec<usize>> {
        self.check_bounds()?;
        Ok(self
            .entries()
            .map(|index| index.iter().zip(strides).map(|(&at, stride)| at as usize * stride).sum())
            .collect())
    }
}
