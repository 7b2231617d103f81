//! Tensors as nested JSON lists. Numbers get the widest type, and the call narrows them.

use serde_json::Value;
use tensorkiln::{Result, Tensor};
use tk_error::{ensure, invalid};

/// The parser refuses nesting beyond 128 levels.
pub fn parse(text: &[u8]) -> Result<Value> {
    let text = text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text);
    serde_json::from_slice(text).map_err(|error| invalid!("it is not JSON ({error})"))
}

pub fn named_tensors(object: &Value) -> Result<Vec<(String, Tensor)>> {
    let object =
        object.as_object().ok_or_else(|| invalid!("expected a JSON object, as in {{\"x\": [1, 2]}}"))?;
    let named = |(name, value): (&String, _)| {
        Ok((name.clone(), tensor(value).map_err(|error| error.context(format_args!("input {name:?}")))?))
    };
    object.iter().map(named).collect()
}

pub fn tensor(value: &Value) -> Result<Tensor> {
    let (shape, leaves) = flatten(value)?;
    if let Some(integers) = all(&leaves, Value::as_i64) {
        Tensor::new(&shape, integers)
    } else if let Some(large_integers) = all(&leaves, Value::as_u64) {
        Tensor::new(&shape, large_integers)
    } else if let Some(numbers) = all(&leaves, Value::as_f64) {
        let rounded = leaves
            .iter()
            .find(|leaf| leaf.as_number().and_then(|n| n.as_i128()).is_some_and(|n| n as f64 as i128 != n));
        ensure!(
            rounded.is_none(),
            "{} is too large to be mixed with these other numbers",
            rounded.unwrap_or(&value)
        );
        Tensor::new(&shape, numbers)
    } else if let Some(flags) = all(&leaves, Value::as_bool) {
        Tensor::new(&shape, flags)
    } else if let Some(strings) = all(&leaves, Value::as_str) {
        Tensor::from_strings(&shape, strings)
    } else {
        let same_kind = |leaf: &&&Value| std::mem::discriminant(**leaf) == std::mem::discriminant(leaves[0]);
        let odd = leaves.iter().find(|leaf| !same_kind(leaf)).unwrap_or(&leaves[0]).to_string();
        Err(invalid!("the elements must be all numbers, all booleans or all strings, but one is {odd:.60}"))
    }
}

fn all<'a, T>(leaves: &[&'a Value], read: impl Fn(&'a Value) -> Option<T>) -> Option<Vec<T>> {
    leaves.iter().map(|leaf| read(leaf)).collect()
}

/// The shape, and the elements in row-major order.
fn flatten(value: &Value) -> Result<(Vec<usize>, Vec<&Value>)> {
    let (mut shape, mut level) = (Vec::new(), vec![value]);
    while let Some(Value::Array(first)) = level.first() {
        let (axis, size) = (shape.len(), first.len());
        let mut next = Vec::new();
        for item in &level {
            let row = item.as_array().filter(|row| row.len() == size);
            next.extend(row.ok_or_else(|| {
                invalid!(
                    "every list on axis {axis} must have {size} elements, but one is {:.60}",
                    item.to_string()
                )
            })?);
        }
        shape.push(size);
        level = next;
    }
    Ok((shape, level))
}
