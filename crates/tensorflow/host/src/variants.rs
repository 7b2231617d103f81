use std::sync::Arc;

use tensorkiln_error::{Result, ensure};
use tensorkiln_tensor::Dims;
use tensorkiln_value::Value;

/// A tensor of `variant` elements, such as the rows of an encoded ragged tensor.
pub struct Variants {
    pub dims: Dims,
    pub items: Vec<Value>,
}

impl Variants {
    /// Any other variant is a scalar.
    pub fn of(value: &Value) -> Arc<Self> {
        let array = if let Value::Variant(any) = value { any.clone().downcast().ok() } else { None };
        array.unwrap_or_else(|| Arc::new(Self { dims: Dims::new(), items: vec![value.clone()] }))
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
