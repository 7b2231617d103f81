use std::iter::zip;

use tensorkiln_error::{Error, ErrorKind, Result, ensure, invalid};
use tensorkiln_graph::{DataType, PartialShape};
use tensorkiln_limits::Budget;
use tensorkiln_tensor::{DType, MAX_RANK, Shape, Tensor, with_element};

use crate::Value;

const MAX_LEN: usize = 1 << 24;

/// A `TensorList`.
#[derive(Clone)]
pub struct List {
    pub dtype: DataType,
    pub element_shape: PartialShape,
    /// An item that was never set reads as zeros.
    pub items: Vec<Option<Value>>,
    pub max_len: Option<usize>,
}

impl List {
    /// Drops items, or adds some that are not set.
    pub fn resize(&mut self, len: usize, budget: &Budget) -> Result<()> {
        if len > MAX_LEN {
            return Err(Error::new(
                ErrorKind::ResourceExhausted,
                format!("a list of {len} items is too long; the limit is {MAX_LEN}"),
            ));
        }
        budget.admit(len * size_of::<Option<Value>>())?;
        self.items.resize(len, None);
        Ok(())
    }

    /// Joins items into one tensor of `shape`, whose first axis counts them. One that is not set gives zeros.
    pub fn stack<'a>(
        items: impl IntoIterator<Item = &'a Option<Value>>,
        shape: Shape,
        budget: &Budget,
    ) -> Result<Tensor> {
        let item_shape = Shape::new(shape.dtype(), &shape.dims()[1..])?;
        let mut items = items.into_iter().peekable();
        if let (1, Some(Some(Value::Tensor(only)))) = (shape.dims()[0], items.peek())
            && *only.shape() == item_shape
        {
            return only.reshaped(shape.dims());
        }
        let mut stacked = Tensor::zeros_within(shape, budget)?;
        for (index, item) in items.enumerate() {
            let Some(item) = item.as_ref().map(Value::as_tensor).transpose()? else { continue };
            ensure!(
                *item.shape() == item_shape,
                "item {index} is {}, where {item_shape} is needed",
                item.shape()
            );
            copy_into(&mut stacked, index * item_shape.len(), item)?;
        }
        Ok(stacked)
    }
}

/// Overwrites the elements from row-major position `start` on.
pub fn copy_into(target: &mut Tensor, start: usize, source: &Tensor) -> Result<()> {
    with_element!(target.dtype(), T => target.as_mut_slice::<T>()?[start..][..source.len()].clone_from_slice(source.as_slice()?));
    Ok(())
}

/// Reads an `element_shape` input: the scalar -1 for an unknown rank, or a vector with -1 for unknown sizes.
pub fn shape_from_tensor(tensor: &Tensor) -> Result<PartialShape> {
    ensure!(tensor.rank() <= 1 && tensor.len() <= MAX_RANK, "{} cannot be an element shape", tensor.shape());
    let sizes = tensor.to_i64s()?;
    if tensor.rank() == 0 {
        ensure!(sizes == [-1], "the only scalar element shape is -1, not {}", sizes[0]);
        return Ok(PartialShape::UNKNOWN);
    }
    ensure!(sizes.iter().all(|&size| size >= -1), "the element shape {sizes:?} has a size below -1");
    Ok(PartialShape(Some(sizes.into_iter().map(|size| size.try_into().ok()).collect())))
}

/// The inverse of [`shape_from_tensor`].
pub fn shape_to_tensor(shape: &PartialShape, dtype: DType) -> Result<Tensor> {
    let Some(dims) = shape.dims() else { return Tensor::from_i64s(dtype, &[], &[-1]) };
    let sizes: Vec<_> = dims.iter().map(|size| size.map_or(-1, |size| size as i64)).collect();
    Tensor::from_i64s(dtype, &[sizes.len()], &sizes)
}

/// Everything that either shape tells.
pub fn merge_shapes(a: &PartialShape, b: &PartialShape) -> Result<PartialShape> {
    match (a.dims(), b.dims()) {
        (None, _) => Ok(b.clone()),
        (_, None) => Ok(a.clone()),
        (Some(x), Some(y))
            if x.len() == y.len() && zip(x, y).all(|(x, y)| x == y || x.is_none() || y.is_none()) =>
        {
            Ok(PartialShape(Some(zip(x, y).map(|(x, y)| x.or(*y)).collect())))
        }
        _ => Err(invalid!("the element shapes {a} and {b} are incompatible")),
    }
}
