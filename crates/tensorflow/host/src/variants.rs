use std::sync::Arc;

use tensorkiln_error::{Result, ensure, internal};
use tensorkiln_graph::DataType;
use tensorkiln_limits::Budget;
use tensorkiln_tensor::{Dims, Tensor};
use tensorkiln_value::Value;

/// A tensor of `variant` elements, such as the rows of an encoded ragged tensor.
pub struct Variants {
    pub dims: Dims,
    pub items: Vec<Value>,
}

impl Variants {
    /// Nothing for a scalar.
    pub fn with_axes(value: &Value) -> Option<Arc<Self>> {
        if let Value::Variant(any) = value { any.clone().downcast().ok() } else { None }
    }

    /// Any other variant is a scalar.
    pub fn of(value: &Value) -> Arc<Self> {
        Self::with_axes(value)
            .unwrap_or_else(|| Arc::new(Self { dims: Dims::new(), items: vec![value.clone()] }))
    }

    /// The shape of any value.
    pub fn dims_of(value: &Value) -> Dims {
        value.as_tensor().map_or_else(|_| Self::of(value).dims.clone(), |tensor| tensor.dims().into())
    }

    /// An entry of the first axis, which must exist.
    pub fn row(&self, row: usize) -> Result<Value> {
        let width = self.items.len() / self.dims[0];
        Self::value(&self.dims[1..], self.items[row * width..][..width].to_vec())
    }

    /// A row that is not set holds nothing.
    pub fn stack<'a>(rows: impl Iterator<Item = &'a Option<Value>>) -> Result<Value> {
        let rows: Vec<_> = rows.map(|row| Self::of(row.as_ref().unwrap_or(&Value::Optional(None)))).collect();
        let inner = rows.first().map_or(&[][..], |row| &row.dims);
        Self::value(&[&[rows.len()], inner].concat(), rows.iter().flat_map(|row| row.items.clone()).collect())
    }

    /// The inverse of [`Self::of`].
    pub fn value(dims: &[usize], mut items: Vec<Value>) -> Result<Value> {
        ensure!(
            tensorkiln_tensor::element_count(dims)? == items.len(),
            "{} variants do not fill the shape {dims:?}",
            items.len()
        );
        Ok(if dims.is_empty() {
            items.remove(0)
        } else {
            Value::Variant(Arc::new(Self { dims: dims.into(), items }))
        })
    }
}

/// Gives the elements of some tensors of variants a number each, so that ops on plain tensors can move them.
#[derive(Default)]
pub struct Numbering(Vec<Value>);

impl Numbering {
    /// A value that is no variant stays as it is.
    pub fn numbers_of(&mut self, value: Value, budget: &Budget) -> Result<Value> {
        if value.data_type() != DataType::Variant {
            return Ok(value);
        }
        let (variants, first) = (Variants::of(&value), self.0.len());
        let end = i32::try_from(first + variants.items.len());
        ensure!(end.is_ok(), "there are more than {} variants", i32::MAX);
        budget.admit((first + variants.items.len()) * size_of::<Value>())?;
        self.0.extend_from_slice(&variants.items);
        // Zero is left for what an op fills in.
        Tensor::from_vec(&variants.dims, (first..self.0.len()).map(|at| at as i32 + 1).collect())
            .map(Value::from)
    }

    pub fn variants_at(&self, numbers: &Tensor, budget: &Budget) -> Result<Value> {
        let mut items = budget.with_room(numbers.len())?;
        for &number in numbers.as_slice::<i32>()? {
            items.push(match (number as usize).checked_sub(1) {
                Some(at) => {
                    self.0.get(at).ok_or_else(|| internal!("no variant has the number {number}"))?.clone()
                }
                None => Value::Optional(None),
            });
        }
        Variants::value(numbers.dims(), items)
    }
}
