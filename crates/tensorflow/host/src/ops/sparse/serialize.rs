//! Sparse tensors packed as three strings or three variants.

use std::iter::zip;

use itertools::Itertools;
use tensorkiln_error::{Result, ensure, invalid};
use tensorkiln_graph::{DataType, encode_tensor_packed};
use tensorkiln_tensor::{ByteString, DType, Tensor, unravel};
use tensorkiln_value::Value;

use super::{Sparse, dense_size};
use crate::indices::group_positions;
use crate::ops::parsing::parse_tensor;
use crate::rows::{concat_rows, counted, take_rows};
use crate::variants::Variants;
use crate::{Call, Registry};

pub(super) fn register(ops: &mut Registry) {
    ops.add("SerializeSparse", |cx| pack(cx, &[3], Sparse::prefixed(cx, "sparse")?.into_tensors()?.into()));
    ops.add("SerializeManySparse", serialize_rows);
    ops.add("DeserializeSparse", deserialize);
    ops.add("DeserializeManySparse", |cx| {
        cx.input_of_rank("serialized_sparse", 2).and_then(|_| deserialize(cx))
    });
}

fn pack(cx: &mut Call, dims: &[usize], parts: Vec<Tensor>) -> Result<()> {
    if cx.attr::<DataType>("out_type")? == DataType::Variant {
        let parts = parts.into_iter().map(|part| counted(part.detached()?, cx.budget).map(Value::from));
        return cx.output(Variants::value(dims, parts.try_collect()?)?);
    }
    let encoded = parts.iter().map(|part| ByteString::counted(encode_tensor_packed(part)?, cx.budget));
    cx.output(Tensor::from_vec(dims, encoded.try_collect()?)?)
}

fn serialize_rows(cx: &mut Call) -> Result<()> {
    let sparse = Sparse::prefixed(cx, "sparse")?;
    ensure!(sparse.rank() >= 2, "the input must have rank 2 or more, not the shape {:?}", sparse.dims);
    dense_size(&sparse.dims)?;
    sparse.check_canonical()?;
    let count = sparse.dims[0];
    let (entries, rows) =
        group_positions(&sparse.entries().map(|index| index[0] as usize).collect_vec(), count, cx.budget)?;
    let mut parts = cx.budget.with_room(count * 3)?;
    for row in rows.rows() {
        let indices = row.clone().flat_map(|entry| &sparse.index(entry)[1..]).copied().collect();
        let values = take_rows(&sparse.values, &entries[row], cx.budget)?;
        parts.extend(Sparse::from_parts(indices, values, sparse.dims[1..].to_vec())?.into_tensors()?);
    }
    pack(cx, &[count, 3], parts)
}

/// Stacks the packed tensors, each axis as long as the longest of them.
fn deserialize(cx: &mut Call) -> Result<()> {
    let dtype: DType = cx.attr("dtype")?;
    let (dims, parts): (_, Vec<Tensor>) = match cx.value("serialized_sparse")? {
        Value::Tensor(packed) => {
            let parts =
                zip(packed.as_slice::<ByteString>()?, [DType::I64, dtype, DType::I64].into_iter().cycle());
            (
                packed.dims().to_vec(),
                parts.map(|(part, dtype)| parse_tensor(part.clone(), dtype, cx.budget)).try_collect()?,
            )
        }
        packed => {
            let packed = Variants::of(packed);
            (packed.dims.to_vec(), packed.items.iter().map(|item| item.as_tensor().cloned()).try_collect()?)
        }
    };
    let outer = dims.strip_suffix(&[3]).filter(|_| !parts.is_empty());
    let outer = outer.ok_or_else(|| invalid!("the shape {dims:?} does not hold one or more triples"))?;
    let members: Vec<_> =
        parts.chunks(3).map(|part| Sparse::new(&part[0], &part[1], &part[2])).try_collect()?;
    let (mut inner, mut indices) = (members[0].dims.clone(), Vec::new());
    for (position, member) in members.iter().enumerate() {
        ensure!(member.values.dtype() == dtype, "the values are {}, not {dtype}", member.values.dtype());
        ensure!(
            member.rank() == inner.len(),
            "tensors of ranks {} and {} cannot be stacked",
            inner.len(),
            member.rank()
        );
        zip(&mut inner, &member.dims).for_each(|(longest, &size)| *longest = size.max(*longest));
        let prefix = unravel(position, outer);
        for index in member.entries() {
            indices.extend(prefix.iter().map(|&at| at as i64).chain(index.iter().copied()));
        }
    }
    let values = concat_rows(&members.iter().map(|member| &member.values).collect_vec(), cx.budget)?;
    let dims = [outer, &inner].concat();
    if !outer.is_empty() {
        dense_size(&dims)?;
    }
    cx.set_all(Sparse::from_parts(indices, values, dims)?.into_tensors()?)
}
