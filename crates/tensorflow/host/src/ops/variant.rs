//! Optionals, and the arithmetic that gradients do on variants.

use std::iter::zip;

use tensorkiln_error::{Result, ensure, invalid};
use tensorkiln_graph::{DataType, PartialShape};
use tensorkiln_limits::Budget;
use tensorkiln_tensor::{Tensor, match_dtype};
use tensorkiln_value::{List, Value, merge_shapes};

use super::ragged::variant as ragged;
use crate::indices::index_vector;
use crate::variants::Variants;
use crate::{Call, Registry};

pub(crate) fn register(ops: &mut Registry) {
    ops.add("OptionalNone", |cx| cx.output(Value::Optional(None)));
    ops.add("OptionalFromValue", |cx| cx.output(Value::Optional(Some(cx.all_values().into()))));
    ops.add("OptionalHasValue", |cx| cx.output(Tensor::scalar(optional(cx)?.is_some())));
    ops.add("OptionalGetValue", get_value);
    ops.add("Shape", |cx| {
        cx.output(index_vector(cx.attr("out_type")?, Variants::dims_of(cx.value("input")?))?)
    });
    ops.add("ZerosLike", |cx| cx.output(zeros_like(cx.value("x")?, cx.budget)?));
    ops.add("AddN", |cx| {
        let terms = cx.all_values();
        cx.output(terms[1..].iter().try_fold(terms[0].clone(), |sum, term| add(&sum, term, cx.budget))?)
    });
}

fn optional<'a>(cx: &'a Call) -> Result<Option<&'a [Value]>> {
    match cx.value("optional")? {
        Value::Optional(parts) => Ok(parts.as_deref()),
        other => Err(invalid!("expected an optional, but got {other}")),
    }
}

fn get_value(cx: &mut Call) -> Result<()> {
    let parts = optional(cx)?.ok_or_else(|| invalid!("the optional has no value"))?.to_vec();
    let (types, shapes): (Vec<DataType>, Vec<&PartialShape>) =
        (cx.attr("output_types")?, cx.attr("output_shapes")?);
    ensure!(parts.len() == types.len(), "the optional has {} components, not {}", parts.len(), types.len());
    for (part, (ty, shape)) in zip(&parts, zip(types, shapes)) {
        let has_shape = !matches!(part, Value::Tensor(tensor) if !shape.accepts(tensor.dims()));
        ensure!(part.data_type() == ty && has_shape, "the optional holds {part}, not {ty}{shape}");
    }
    cx.set_outputs("components", parts)
}

fn zeros_like(value: &Value, budget: &Budget) -> Result<Value> {
    if let Some(array) = Variants::with_axes(value) {
        return Variants::value(
            &array.dims,
            array.items.iter().map(|it| zeros_like(it, budget)).collect::<Result<_>>()?,
        );
    }
    if let Some(values) = ragged::values_of(value) {
        return ragged::with_values(value, Tensor::zeros_within(values.shape().clone(), budget)?, budget);
    }
    Ok(match value {
        Value::Tensor(tensor) => Tensor::zeros_within(tensor.shape().clone(), budget)?.into(),
        Value::List(list) => {
            let items = list
                .items
                .iter()
                .map(|item| item.as_ref().map(|it| zeros_like(it, budget)).transpose())
                .collect::<Result<_>>()?;
            List { items, element_shape: list.element_shape.clone(), ..**list }.into()
        }
        Value::Optional(None) => value.clone(),
        Value::Optional(Some(parts)) => {
            Value::Optional(Some(parts.iter().map(|it| zeros_like(it, budget)).collect::<Result<_>>()?))
        }
        Value::Variant(_) | Value::Resource(_) | Value::OnDevice(_) => {
            return Err(tensorkiln_error::unsupported!("this {value} has no zero"));
        }
    })
}

pub(super) fn add(a: &Value, b: &Value, budget: &Budget) -> Result<Value> {
    if let Some((a, b)) = Variants::with_axes(a).zip(Variants::with_axes(b)).filter(|(a, b)| a.dims == b.dims)
    {
        return Variants::value(
            &a.dims,
            zip(&a.items, &b.items).map(|(a, b)| add(a, b, budget)).collect::<Result<_>>()?,
        );
    }
    match (ragged::values_of(a), ragged::values_of(b), a, b) {
        (Some(x), Some(y), ..) if ragged::have_same_rows(a, b) && x.shape() == y.shape() => {
            return ragged::with_values(a, add_tensors(x, y, budget)?, budget);
        }
        // An item that was never set is a zero.
        (Some(_), _, only, Value::Optional(None)) | (_, Some(_), Value::Optional(None), only) => {
            return Ok(only.clone());
        }
        _ => {}
    }
    Ok(match (a, b) {
        (Value::Tensor(a), Value::Tensor(b)) if a.shape() == b.shape() => add_tensors(a, b, budget)?.into(),
        (Value::List(a), Value::List(b)) if a.dtype == b.dtype && a.items.len() == b.items.len() => {
            let items = zip(&a.items, &b.items).map(|pair| match pair {
                (Some(a), Some(b)) => add(a, b, budget).map(Some),
                (a, b) => Ok(a.as_ref().or(b.as_ref()).cloned()),
            });
            let element_shape = merge_shapes(&a.element_shape, &b.element_shape)?;
            List { items: items.collect::<Result<_>>()?, element_shape, ..**a }.into()
        }
        (Value::Optional(None), Value::Optional(None)) => a.clone(),
        (Value::Optional(Some(a)), Value::Optional(Some(b))) if a.len() == b.len() => {
            Value::Optional(Some(zip(&**a, &**b).map(|(a, b)| add(a, b, budget)).collect::<Result<_>>()?))
        }
        _ => return Err(invalid!("cannot add {a} and {b}")),
    })
}

fn add_tensors(a: &Tensor, b: &Tensor, budget: &Budget) -> Result<Tensor> {
    let charge = budget.charge(a.shape().byte_size())?;
    let mut sum = a.copied()?.with_charge(charge);
    match_dtype!(a.dtype(), T,
        Signed | Unsigned => zip(sum.as_mut_slice::<T>()?, b.as_slice::<T>()?).for_each(|(x, y)| *x = x.wrapping_add(*y)),
        Float | Complex => zip(sum.as_mut_slice::<T>()?, b.as_slice::<T>()?).for_each(|(x, y)| *x += *y);
        else return Err(invalid!("cannot add tensors of {}", a.dtype())));
    Ok(sum)
}
