//! Tensor lists of any form: growing, ragged, or holding strings or variants.

use std::iter::zip;
use std::sync::Arc;

use tensorkiln_error::{Result, ensure, invalid};
use tensorkiln_graph::{DataType, PartialShape};
use tensorkiln_limits::Budget;
use tensorkiln_tensor::{DType, Shape, Tensor};
use tensorkiln_value::{List, Value, copy_into, merge_shapes, shape_from_tensor, shape_to_tensor};

use crate::variants::Variants;
use crate::{Call, Registry};

pub(crate) fn register(ops: &mut Registry) {
    ops.add("EmptyTensorList", empty);
    ops.add("TensorListReserve", reserve);
    ops.add("TensorListFromTensor", from_tensor);
    ops.add("TensorListSplit", split);
    ops.add("TensorListScatter", |cx| scatter(cx, new_list(cx)?));
    ops.add("TensorListScatterV2", scatter_into_new);
    ops.add("TensorListScatterIntoExistingList", |cx| {
        let list = Arc::unwrap_or_clone(take_list(cx)?);
        scatter(cx, list)
    });
    ops.add("TensorListLength", |cx| cx.output(Tensor::scalar(input_list(cx)?.items.len() as i32)));
    ops.add("TensorListElementShape", |cx| {
        cx.output(shape_to_tensor(&input_list(cx)?.element_shape, cx.attr("shape_type")?)?)
    });
    ops.add("TensorListGetItem", get_item);
    ops.add("TensorListSetItem", set_item);
    ops.add("TensorListPushBack", push_back);
    ops.add("TensorListPushBackBatch", push_back_each);
    ops.add("TensorListPopBack", pop_back);
    ops.add("TensorListResize", resize);
    ops.add("TensorListStack", stack);
    ops.add("TensorListGather", gather);
    ops.add("TensorListConcat", concat);
    ops.add("TensorListConcatV2", concat);
    ops.add("TensorListConcatLists", concat_lists);
}

fn new_list(cx: &Call) -> Result<List> {
    let element_shape = shape_from_tensor(&cx.input("element_shape")?)?;
    Ok(List { dtype: cx.attr("element_dtype")?, element_shape, items: Vec::new(), max_len: None })
}

fn input_list<'a>(cx: &'a Call) -> Result<&'a Arc<List>> {
    let list = cx.value("input_handle")?.as_list()?;
    let expected = cx.node.attrs.optional("element_dtype")?.unwrap_or(list.dtype);
    ensure!(expected == list.dtype, "the list holds {}, not {expected}", list.dtype);
    Ok(list)
}

/// For changing it in place.
fn take_list(cx: &mut Call) -> Result<Arc<List>> {
    let list = input_list(cx)?.clone();
    cx.take("input_handle")?;
    Ok(list)
}

fn position(index: i32, list: &List) -> Result<usize> {
    let inside = usize::try_from(index).ok().filter(|&index| index < list.items.len());
    inside.ok_or_else(|| invalid!("index {index} is outside a list of {} items", list.items.len()))
}

fn check_item(list: &List, item: &Value) -> Result<()> {
    if let Value::Tensor(tensor) = item {
        let shape = &list.element_shape;
        ensure!(shape.accepts(tensor.dims()), "a list of shape {shape} cannot hold {}", tensor.shape());
    }
    Ok(())
}

/// What the list and the `element_shape` input tell of an item's shape.
fn declared_shape(cx: &Call, list: &List) -> Result<PartialShape> {
    merge_shapes(&list.element_shape, &shape_from_tensor(&cx.input("element_shape")?)?)
}

/// The dimensions that `declared` and every item that is set have in common.
pub(super) fn common_dims<'a>(
    declared: &PartialShape,
    items: impl IntoIterator<Item = &'a Option<Value>>,
) -> Result<Vec<usize>> {
    let mut dims = declared.fully_known();
    for item in items.into_iter().flatten() {
        let item = item.as_tensor()?;
        ensure!(
            declared.accepts(item.dims()),
            "an item is {}, but must have the shape {declared}",
            item.shape()
        );
        let dims = dims.get_or_insert_with(|| item.dims().to_vec());
        ensure!(dims == item.dims(), "items have the different shapes {dims:?} and {:?}", item.dims());
    }
    dims.ok_or_else(|| invalid!("no item is set, and their shape {declared} is not fully known"))
}

pub(super) fn stack_items<'a>(
    dtype: DataType,
    declared: &PartialShape,
    items: impl ExactSizeIterator<Item = &'a Option<Value>> + Clone,
    budget: &Budget,
) -> Result<Value> {
    if dtype == DataType::Variant {
        return Variants::stack(items);
    }
    let dims = [vec![items.len()], common_dims(declared, items.clone())?].concat();
    List::stack(items, Shape::new(dtype.dtype()?, &dims)?, budget).map(Value::from)
}

/// What an item that was never set reads as.
fn unset_item(cx: &Call, list: &List, others: &[Option<Value>]) -> Result<Value> {
    let DataType::Tensor(dtype) = list.dtype else { return Ok(Value::Optional(None)) };
    let declared = declared_shape(cx, list)?;
    let dims = declared.fully_known().map_or_else(|| common_dims(&declared, others), Ok)?;
    Ok(Tensor::zeros_within(Shape::new(dtype, &dims)?, cx.budget)?.into())
}

/// The entries of the first axis of a tensor, which may be one of variants.
pub(super) fn rows(value: &Value) -> Result<impl ExactSizeIterator<Item = Result<Value>> + use<>> {
    let count = Variants::dims_of(value).first().copied();
    let count = count.ok_or_else(|| invalid!("the tensor must have an axis to split, but is {value}"))?;
    let value = value.clone();
    Ok((0..count).map(move |row| match &value {
        Value::Tensor(tensor) => tensor.row(row).map(Value::from),
        variants => Variants::of(variants).row(row),
    }))
}

pub(super) fn split_rows(tensor: &Tensor, lengths: &[i64]) -> Result<Vec<Tensor>> {
    ensure!(tensor.rank() > 0, "the tensor must have an axis to split, but is {}", tensor.shape());
    let mut end = 0usize;
    let parts = lengths.iter().map(|&length| {
        let start = end;
        end =
            start.saturating_add(length.try_into().map_err(|_| invalid!("the length {length} is negative"))?);
        tensor.rows(start..end)
    });
    let parts = parts.collect::<Result<_>>()?;
    ensure!(end == tensor.dims()[0], "the lengths add up to {end}, but the tensor is {}", tensor.shape());
    Ok(parts)
}

/// Joins parts along their first axis, and gives their lengths. `rest` is what is declared of their other axes,
/// and a part that is not set is `unset_length(index)` rows of zeros.
pub(super) fn join_rows(
    dtype: DType,
    mut rest: PartialShape,
    parts: &[Option<Value>],
    unset_length: impl Fn(usize) -> Option<usize>,
    budget: &Budget,
) -> Result<[Tensor; 2]> {
    let mut lengths = Vec::with_capacity(parts.len());
    for (index, part) in parts.iter().enumerate() {
        lengths.push(match part.as_ref().map(Value::as_tensor).transpose()?.map(Tensor::dims) {
            Some([length, dims @ ..]) => {
                rest = merge_shapes(&rest, &PartialShape::known(dims))?;
                *length
            }
            Some([]) => return Err(invalid!("item {index} is a scalar, and has no axis to join")),
            None => unset_length(index)
                .ok_or_else(|| invalid!("item {index} is not set, and its length is not known"))?,
        });
    }
    let rest = rest
        .fully_known()
        .ok_or_else(|| invalid!("no item is set, and the shape of their rows {rest} is not fully known"))?;
    let total = lengths.iter().fold(0usize, |total, &length| total.saturating_add(length));
    let mut joined = Tensor::zeros_within(Shape::new(dtype, &[&[total], &rest[..]].concat())?, budget)?;
    let mut start = 0;
    for (part, length) in zip(parts, &lengths) {
        if let Some(part) = part {
            copy_into(&mut joined, start, part.as_tensor()?)?;
        }
        start += length * rest.iter().product::<usize>();
    }
    Ok([joined, Tensor::vector(lengths.into_iter().map(|length| length as i64).collect())])
}

fn empty(cx: &mut Call) -> Result<()> {
    cx.output(List { max_len: cx.int("max_num_elements")?.try_into().ok(), ..new_list(cx)? })
}

fn resize_to(list: &mut List, len: i64, budget: &Budget) -> Result<()> {
    list.resize(len.try_into().map_err(|_| invalid!("a list cannot have {len} items"))?, budget)
}

fn reserve(cx: &mut Call) -> Result<()> {
    let mut list = new_list(cx)?;
    resize_to(&mut list, cx.int("num_elements")?, cx.budget)?;
    cx.output(list)
}

fn resize(cx: &mut Call) -> Result<()> {
    let mut list = take_list(cx)?;
    resize_to(Arc::make_mut(&mut list), cx.int("size")?, cx.budget)?;
    cx.output(Value::List(list))
}

fn from_tensor(cx: &mut Call) -> Result<()> {
    let (mut list, tensor) = (new_list(cx)?, cx.value("tensor")?);
    let (rows, shape) = (rows(tensor)?, &list.element_shape);
    ensure!(
        shape.accepts(&Variants::dims_of(tensor)[1..]),
        "a list of shape {shape} cannot hold the rows of {tensor}"
    );
    list.resize(rows.len(), cx.budget)?;
    for (item, row) in zip(&mut list.items, rows) {
        *item = Some(row?);
    }
    cx.output(list)
}

/// The shape of an item's rows.
fn without_first_axis(shape: &PartialShape) -> Result<PartialShape> {
    ensure!(shape.dims() != Some(&[]), "the items must have an axis, but are scalars");
    Ok(PartialShape(shape.dims().map(|dims| dims[1..].to_vec())))
}

fn split(cx: &mut Call) -> Result<()> {
    let (mut list, tensor) = (new_list(cx)?, cx.input("tensor")?);
    let parts = split_rows(&tensor, cx.input_of_rank("lengths", 1)?.as_slice()?)?;
    let shape = &list.element_shape;
    ensure!(
        without_first_axis(shape)?.accepts(&tensor.dims()[1..]),
        "a list of shape {shape} cannot hold parts of {}",
        tensor.shape()
    );
    list.items = parts.into_iter().map(|part| Some(part.into())).collect();
    cx.output(list)
}

fn scatter_into_new(cx: &mut Call) -> Result<()> {
    let (mut list, len) = (new_list(cx)?, cx.int("num_elements")?);
    if len != -1 {
        resize_to(&mut list, len, cx.budget)?;
        cx.input("indices")?.as_slice()?.iter().try_for_each(|&index| position(index, &list).map(drop))?;
    }
    scatter(cx, list)
}

fn scatter(cx: &mut Call, mut list: List) -> Result<()> {
    let (rows, indices) = (rows(cx.value("tensor")?)?, cx.input_of_rank("indices", 1)?);
    ensure!(rows.len() == indices.len(), "there are {} indices for {} rows", indices.len(), rows.len());
    for (&index, row) in zip(indices.as_slice::<i32>()?, rows) {
        store(&mut list, index, row?, true, cx.budget)?;
    }
    cx.output(list)
}

fn store(list: &mut List, index: i32, item: Value, may_grow: bool, budget: &Budget) -> Result<()> {
    if may_grow && i64::from(index) >= list.items.len() as i64 {
        list.resize(index as usize + 1, budget)?;
    }
    let index = position(index, list)?;
    list.items[index] = Some(item);
    Ok(())
}

fn get_item(cx: &mut Call) -> Result<()> {
    let list = input_list(cx)?;
    let item = list.items[position(cx.input("index")?.to_scalar()?, list)?].clone();
    cx.output(item.map_or_else(|| unset_item(cx, list, &list.items), Ok)?)
}

fn set_item(cx: &mut Call) -> Result<()> {
    let (mut list, item) = (take_list(cx)?, cx.value("item")?.clone());
    check_item(&list, &item)?;
    store(
        Arc::make_mut(&mut list),
        cx.input("index")?.to_scalar()?,
        item,
        cx.attr("resize_if_index_out_of_bounds")?,
        cx.budget,
    )?;
    cx.output(Value::List(list))
}

fn push_back(cx: &mut Call) -> Result<()> {
    let list = take_list(cx)?;
    cx.output(pushed(list, cx.value("tensor")?.clone(), cx.budget)?)
}

fn pushed(mut list: Arc<List>, item: Value, budget: &Budget) -> Result<Value> {
    check_item(&list, &item)?;
    let len = list.items.len();
    ensure!(list.max_len.is_none_or(|max_len| len < max_len), "the list is full, with {len} items");
    store(Arc::make_mut(&mut list), len as i32, item, true, budget)?;
    Ok(Value::List(list))
}

/// Adds a row of a tensor to each of a vector of lists.
fn push_back_each(cx: &mut Call) -> Result<()> {
    let (lists, rows) = (Variants::of(cx.value("input_handles")?), rows(cx.value("tensor")?)?);
    ensure!(*lists.dims == [rows.len()], "there are {} rows for lists of shape {:?}", rows.len(), lists.dims);
    let dtype = cx.attr("element_dtype")?;
    let longer = zip(&lists.items, rows).map(|(list, row)| {
        let list = list.as_list()?;
        ensure!(list.dtype == dtype, "a list holds {}, not {dtype}", list.dtype);
        pushed(list.clone(), row?, cx.budget)
    });
    cx.output(Variants::value(&lists.dims, longer.collect::<Result<_>>()?)?)
}

fn pop_back(cx: &mut Call) -> Result<()> {
    let mut list = take_list(cx)?;
    let last =
        Arc::make_mut(&mut list).items.pop().ok_or_else(|| invalid!("cannot pop from an empty list"))?;
    cx.set_output("tensor", last.map_or_else(|| unset_item(cx, &list, &[]), Ok)?)?;
    cx.set_output("output_handle", Value::List(list))
}

fn stack(cx: &mut Call) -> Result<()> {
    let (list, expected) = (input_list(cx)?, cx.attr::<i64>("num_elements")?);
    let len = list.items.len();
    ensure!(expected == -1 || expected == len as i64, "the list has {len} items, not {expected}");
    cx.output(stack_items(list.dtype, &declared_shape(cx, list)?, list.items.iter(), cx.budget)?)
}

fn gather(cx: &mut Call) -> Result<()> {
    let (list, indices) = (input_list(cx)?, cx.input("indices")?);
    let items = indices
        .as_slice()?
        .iter()
        .map(|&index| Ok(&list.items[position(index, list)?]))
        .collect::<Result<Vec<_>>>()?;
    cx.output(stack_items(list.dtype, &declared_shape(cx, list)?, items.into_iter(), cx.budget)?)
}

fn concat(cx: &mut Call) -> Result<()> {
    let list = input_list(cx)?;
    let (declared, leading) = match cx.node.op.as_str() {
        "TensorListConcat" => (cx.attr("element_shape")?, Vec::new()),
        _ => (declared_shape(cx, list)?, cx.input("leading_dims")?.to_i64s()?),
    };
    let rest = without_first_axis(&declared)?;
    let mut lengths =
        list.items.iter().flatten().filter_map(|item| item.as_tensor().ok()?.dims().first().copied());
    let shared_length = lengths.next().filter(|&first| lengths.all(|length| length == first));
    let usual_length = declared.dims().and_then(|dims| dims[0]).or(shared_length);
    let unset_length =
        |index: usize| leading.get(index).map_or(usual_length, |&length| length.try_into().ok());
    let [joined, lengths] = join_rows(list.dtype.dtype()?, rest, &list.items, unset_length, cx.budget)?;
    cx.set_output("tensor", joined)?;
    cx.set_output("lengths", lengths)
}

fn concat_lists(cx: &mut Call) -> Result<()> {
    let (a, b, dtype) =
        (Variants::of(cx.value("input_a")?), Variants::of(cx.value("input_b")?), cx.attr("element_dtype")?);
    ensure!(a.dims == b.dims, "the tensors of lists have the shapes {:?} and {:?}", a.dims, b.dims);
    let joined = zip(&a.items, &b.items).map(|(a, b)| joined(a.as_list()?, b.as_list()?, dtype, cx.budget));
    cx.output(Variants::value(&a.dims, joined.collect::<Result<_>>()?)?)
}

fn joined(a: &List, b: &List, dtype: DataType, budget: &Budget) -> Result<Value> {
    ensure!(a.dtype == dtype && b.dtype == dtype, "the lists hold {} and {}, not {dtype}", a.dtype, b.dtype);
    ensure!(
        a.element_shape == b.element_shape,
        "the lists have the shapes {} and {}",
        a.element_shape,
        b.element_shape
    );
    let mut joined = List::clone(a);
    joined.resize(a.items.len() + b.items.len(), budget)?;
    joined.items[a.items.len()..].clone_from_slice(&b.items);
    Ok(joined.into())
}
