//! Ragged tensors packed in variants, which is how `tf.map_fn` walks over their rows.

use std::sync::Arc;

use itertools::Itertools;
use tensorkiln_error::{Result, invalid};
use tensorkiln_limits::Budget;
use tensorkiln_tensor::{DType, Shape, Tensor};
use tensorkiln_value::Value;

use super::Ragged;
use crate::indices::{Splits, sizes};
use crate::rows::{concat_rows, counted, flat};
use crate::variants::Variants;
use crate::{Call, Registry};

pub(super) fn register(ops: &mut Registry) {
    ops.add("RaggedTensorToVariant", encode);
    ops.add("RaggedTensorFromVariant", decode);
    ops.add("RaggedTensorToVariantGradient", encode_gradient);
}

fn packed(ragged: Ragged, budget: &Budget) -> Result<Value> {
    Ok(Value::Variant(Arc::new(Ragged { values: counted(ragged.values.detached()?, budget)?, ..ragged })))
}

fn unpacked(value: &Value) -> Option<&Ragged> {
    if let Value::Variant(any) = value { any.downcast_ref() } else { None }
}

/// The flat values of a variant that is a ragged tensor.
pub(crate) fn values_of(value: &Value) -> Option<&Tensor> {
    unpacked(value).map(|ragged| &ragged.values)
}

/// A variant with the rows of another.
pub(crate) fn with_values(like: &Value, values: Tensor, budget: &Budget) -> Result<Value> {
    packed(Ragged { nested: unpacked(like).map(|it| it.nested.clone()).unwrap_or_default(), values }, budget)
}

pub(crate) fn have_same_rows(a: &Value, b: &Value) -> bool {
    let lengths =
        |it| unpacked(it).map(|it| it.nested.iter().map(|level| level.lengths().collect_vec()).collect_vec());
    lengths(a) == lengths(b)
}

fn encode(cx: &mut Call) -> Result<()> {
    let ragged = Ragged::input(cx, "rt_nested_splits", "rt_dense_values")?;
    if !cx.attr("batched_input")? {
        return cx.output(packed(ragged, cx.budget)?);
    }
    let count = ragged.row_count()?;
    let mut rows = cx.budget.with_room(count)?;
    for row in 0..count {
        let contents = match ragged.nested.is_empty() {
            true => Ragged { nested: Vec::new(), values: ragged.values.row(row)? },
            false => ragged.contents(&[row], cx.budget)?,
        };
        rows.push(packed(contents, cx.budget)?);
    }
    cx.output(Variants::value(&[count], rows)?)
}

fn decode(cx: &mut Call) -> Result<()> {
    let (encoded, dtype) = (Variants::of(cx.value("encoded_ragged")?), cx.attr::<DType>("Tvalues")?);
    let (output_rank, outer_rank) = (cx.attr::<usize>("output_ragged_rank")?, encoded.dims.len());
    let rank = usize::try_from(cx.attr::<i64>("input_ragged_rank")?)
        .unwrap_or(output_rank.saturating_sub(outer_rank));
    let members = encoded.items.iter().map(|item| {
        let member =
            unpacked(item).filter(|member| member.nested.len() == rank && member.values.dtype() == dtype);
        member.ok_or_else(|| invalid!("a variant does not hold {dtype} values of ragged rank {rank}"))
    });
    let members: Vec<_> = members.try_collect()?;
    if outer_rank == 0 {
        return members[0].clone().output(cx);
    }
    let values = members.iter().map(|member| &member.values).collect_vec();
    if (output_rank, outer_rank, rank) == (0, 1, 0) && !values.is_empty() {
        let rows: Vec<_> =
            values.iter().map(|row| row.reshaped(&[&[1], row.dims()].concat())).try_collect()?;
        return cx.output(concat_rows(&rows.iter().collect_vec(), cx.budget)?);
    }
    let values = if values.is_empty() {
        Tensor::zeros_within(Shape::new(dtype, &[0])?, cx.budget)?
    } else {
        concat_rows(&values, cx.budget)?
    };
    let level =
        |level: usize| Splits::from_lengths(members.iter().flat_map(|member| member.nested[level].lengths()));
    let lengths: Vec<_> = members.iter().map(|member| member.row_count()).try_collect()?;
    Ragged { nested: (0..rank).map(level).collect(), values }
        .arranged(&encoded.dims, lengths.into_iter(), cx.budget)?
        .output(cx)
}

/// A row without a gradient has a gradient of zero.
fn encode_gradient(cx: &mut Call) -> Result<()> {
    let (encoded, dtype) = (Variants::of(cx.value("encoded_ragged_grad")?), cx.attr("Tvalues")?);
    let dims = sizes(&cx.ints("dense_values_shape")?, "dense_values_shape")?;
    let zeros = Tensor::zeros_within(Shape::new(dtype, &dims)?, cx.budget)?;
    if encoded.items.is_empty() {
        return cx.output(zeros);
    }
    let bounds = cx.input("row_splits")?;
    let parts = encoded.items.iter().enumerate().map(|(row, item)| match unpacked(item) {
        Some(member) => flat(&member.values),
        None if encoded.dims.is_empty() => flat(&zeros),
        None => {
            let ends = bounds.rows(row..row + 2)?.to_i64s()?;

            flat(&zeros.rows(ends[0] as usize..ends[1] as usize)?)
        }
    });
    let parts: Vec<_> = parts.try_collect()?;
    cx.output(concat_rows(&parts.iter().collect_vec(), cx.budget)?.reshaped(zeros.dims())?)
}
