//! Tensor lists and optionals in compiled form.
//!
//! A compiled list has a known length and items of one shape. Anything else, errors included, is left to the host
//! op of the same name, so these lowerings decline where others would fail.

use tensorkiln_graph::{DataType, PartialShape};
use tensorkiln_hlo::{Piece, Value};
use tensorkiln_tensor::{DType, Dims, MAX_RANK, Tensor};
use tensorkiln_value::{merge_shapes, shape_from_tensor, shape_to_tensor};

use crate::trace::{ListSymbol, Symbol};
use crate::{Attempt, Lowering, Registry, decline, decline_unless};

pub(crate) fn register(ops: &mut Registry) {
    ops.add("EmptyTensorList", empty);
    ops.add("TensorListReserve", reserve);
    ops.add("TensorListFromTensor", from_tensor);
    ops.add("TensorListSplit", split);
    ops.add("TensorListLength", length).on_objects();
    ops.add("TensorListElementShape", element_shape).on_objects();
    ops.add("TensorListGetItem", get_item).on_objects();
    ops.add("TensorListSetItem", set_item).on_objects();
    ops.add("TensorListPushBack", push_back).on_objects();
    ops.add("TensorListPopBack", pop_back).on_objects();
    ops.add("TensorListStack", stack).on_objects();
    ops.add("TensorListGather", gather).on_objects();
    ops.add("TensorListConcatV2", concat).on_objects();
    ops.add("OptionalNone", |cx| cx.output(Symbol::Optional(None)));
    ops.add("OptionalFromValue", |cx| cx.output(Symbol::Optional(Some(cx.operands.to_vec())))).on_objects();
    ops.add("OptionalHasValue", optional_has_value).on_objects();
    ops.add("OptionalGetValue", optional_get_value).on_objects();
    ops.add("FakeParam", fake_param);
}

fn new_list(cx: &mut Lowering) -> Attempt<ListSymbol> {
    let dtype = match cx.attr("element_dtype")? {
        DataType::Tensor(dtype) if dtype != DType::String => dtype,
        _ => return Err(decline("its items are not numbers")),
    };
    let element_shape = shape_from_tensor(&cx.constant("element_shape")?)?;
    Ok(ListSymbol { dtype, element_shape, len: 0, max_len: None, items: None })
}

fn input_list(cx: &Lowering) -> Attempt<ListSymbol> {
    let Symbol::List(list) = cx.symbol("input_handle")? else {
        return Err(decline("the host made the list"));
    };
    let expected = cx.optional_attr::<DataType>("element_dtype")?;
    decline_unless(expected.is_none_or(|it| it == list.dtype.into()), "the list holds another type")?;
    Ok(*list.clone())
}

/// The items, with zeros of the shape that the list and the `element_shape` input give if none is set.
fn items(cx: &mut Lowering, list: &ListSymbol) -> Attempt<Value> {
    let given = shape_from_tensor(&cx.constant("element_shape")?)?;
    let shape =
        merge_shapes(&list.element_shape, &given).map_err(|_| decline("the declared shapes differ"))?;
    if let Some(items) = list.items {
        decline_unless(shape.accepts(&cx.dims(items)[1..]), "the items do not have the declared shape")?;
        return Ok(items);
    }
    let dims = shape.fully_known().ok_or(decline("the items' shape is not fully known"))?;
    Ok(cx.ir.zeros(list.dtype, &[&[list.len], &dims[..]].concat())?)
}

/// The items of a list that is about to take `item`, and that item as a row of them.
fn make_room(cx: &mut Lowering, list: &ListSymbol, item: Value) -> Attempt<(Value, Value)> {
    let dims = cx.dims(item);
    let fits =
        list.element_shape.accepts(&dims) && list.items.is_none_or(|items| cx.dims(items)[1..] == dims[..]);
    decline_unless(dims.len() < MAX_RANK, "its items have too many axes to be stacked")?;
    decline_unless(fits, "the item's shape differs from the others'")?;
    let items = match list.items {
        Some(items) => items,
        None => cx.ir.zeros(list.dtype, &[&[list.len], &dims[..]].concat())?,
    };
    Ok((items, cx.ir.expand_dims(item, 0)?))
}

pub(super) fn check_indices(cx: &mut Lowering, indices: Value, len: usize) -> Attempt {
    if let Some(known) = cx.known(indices)? {
        decline_unless(
            known.to_i64s()?.iter().all(|index| (0..len as i64).contains(index)),
            "an index is out of range",
        )?;
        return Ok(());
    }
    decline_unless(len > 0, "it has no items")?;
    let unsigned = cx.ir.bitcast(indices, DType::U32)?;
    let inside = cx.ir.lt(unsigned, len.min(1 << 31))?;
    let message = ["index ".into(), Piece::Element(0), format!(" is outside a list of {len} items").into()];
    Ok(cx.ir.check(inside, message, &[indices])?)
}

fn empty(cx: &mut Lowering) -> Attempt {
    cx.input_of_rank("max_num_elements", 0)?;
    let max_len = cx.constant_int("max_num_elements")?.try_into().ok();
    let list = new_list(cx)?;
    cx.output(ListSymbol { max_len, ..list })
}

fn reserve(cx: &mut Lowering) -> Attempt {
    cx.input_of_rank("num_elements", 0)?;
    let list = new_list(cx)?;
    let len = cx.constant_size("num_elements")?;
    cx.output(ListSymbol { len, ..list })
}

fn from_tensor(cx: &mut Lowering) -> Attempt {
    let (list, items) = (new_list(cx)?, cx.input("tensor")?);
    with_items(cx, list, items)
}

fn split(cx: &mut Lowering) -> Attempt {
    let (list, joined, lengths) = (new_list(cx)?, cx.input("tensor")?, cx.constant_sizes("lengths")?);
    let dims = cx.dims(joined);
    match (&lengths[..], &dims[..]) {
        ([length, others @ ..], [rows, rest @ ..])
            if others.iter().all(|other| other == length)
                && length.checked_mul(lengths.len()) == Some(*rows) =>
        {
            let items = cx.ir.reshape(joined, &[&[lengths.len(), *length], rest].concat())?;
            with_items(cx, list, items)
        }
        _ => Err(decline("its items differ in shape")),
    }
}

fn with_items(cx: &mut Lowering, list: ListSymbol, items: Value) -> Attempt {
    match cx.dims(items).split_first() {
        Some((&len, dims)) if list.element_shape.accepts(dims) => {
            cx.output(ListSymbol { len, items: (len > 0).then_some(items), ..list })
        }
        _ => Err(decline("its items do not have the declared shape")),
    }
}

fn length(cx: &mut Lowering) -> Attempt {
    let len = cx.ir.integer(DType::I32, input_list(cx)?.len as i64)?;
    cx.output(len)
}

fn element_shape(cx: &mut Lowering) -> Attempt {
    let shape = cx.ir.constant(shape_to_tensor(&input_list(cx)?.element_shape, cx.attr("shape_type")?)?);
    cx.output(shape)
}

fn get_item(cx: &mut Lowering) -> Attempt {
    let (list, index) = (input_list(cx)?, cx.input_of_rank("index", 0)?);
    let items = list.items.map_or_else(|| items(cx, &list), Ok)?;
    check_indices(cx, index, list.len)?;
    let dims = Dims::from_slice(&cx.dims(items)[1..]);
    let row = cx.ir.dynamic_slice(items, &[index], &[&[1], &dims[..]].concat())?;
    let item = cx.ir.reshape(row, &dims)?;
    cx.output(item)
}

fn set_item(cx: &mut Lowering) -> Attempt {
    let (list, index) = (input_list(cx)?, cx.input_of_rank("index", 0)?);
    decline_unless(!cx.attr::<bool>("resize_if_index_out_of_bounds")?, "the list may grow")?;
    let (items, row) = make_room(cx, &list, cx.input("item")?)?;
    check_indices(cx, index, list.len)?;
    let items = cx.ir.dynamic_update_slice(items, row, &[index])?;
    cx.output(ListSymbol { items: Some(items), ..list })
}

fn push_back(cx: &mut Lowering) -> Attempt {
    // Each push copies the list, so a long one is better off on the host.
    const LONGEST: usize = 16;
    let list = input_list(cx)?;
    decline_unless(list.len < list.max_len.unwrap_or(usize::MAX).min(LONGEST), "the list is full")?;
    let (items, row) = make_room(cx, &list, cx.input("tensor")?)?;
    let items = if list.len == 0 { row } else { cx.ir.concat(&[items, row], 0)? };
    cx.output(ListSymbol { items: Some(items), len: list.len + 1, ..list })
}

fn pop_back(cx: &mut Lowering) -> Attempt {
    let list = input_list(cx)?;
    let len = list.len.checked_sub(1).ok_or(decline("the list is empty"))?;
    let items = list.items.map_or_else(|| items(cx, &list), Ok)?;
    let last = cx.ir.index_axis(items, 0, len)?;
    let items = list.items.filter(|_| len > 0).map(|items| cx.ir.slice_axis(items, 0, 0..len)).transpose()?;
    cx.set_output("output_handle", ListSymbol { items, len, ..list })?;
    cx.set_output("tensor", last)
}

fn stack(cx: &mut Lowering) -> Attempt {
    let (list, expected) = (input_list(cx)?, cx.attr::<i64>("num_elements")?);
    decline_unless(expected == -1 || expected == list.len as i64, "the list has another length")?;
    let items = items(cx, &list)?;
    cx.output(items)
}

fn gather(cx: &mut Lowering) -> Attempt {
    let (list, indices) = (input_list(cx)?, cx.input_of_rank("indices", 1)?);
    decline_unless(!cx.ir.shape(indices).is_empty(), "only the declared shape counts for no items")?;
    let items = items(cx, &list)?;
    check_indices(cx, indices, list.len)?;
    let gathered = cx.ir.take(items, indices, 0)?;
    cx.output(gathered)
}

fn concat(cx: &mut Lowering) -> Attempt {
    let list = input_list(cx)?;
    decline_unless(
        list.items.is_some() && cx.ir.shape(cx.input("leading_dims")?).is_empty(),
        "the items may differ in length",
    )?;
    let items = items(cx, &list)?;
    let [len, rows, ref rest @ ..] = cx.dims(items)[..] else {
        return Err(decline("the items are scalars"));
    };
    let joined = cx.ir.reshape(items, &[&[len * rows], rest].concat())?;
    let lengths = cx.ir.full(DType::I64, &[len], rows as f64)?;
    cx.set_all_outputs([joined, lengths])
}

fn optional_has_value(cx: &mut Lowering) -> Attempt {
    let Symbol::Optional(parts) = cx.symbol("optional")? else {
        return Err(decline("the host made the optional"));
    };
    let answer = cx.ir.constant(Tensor::scalar(parts.is_some()));
    cx.output(answer)
}

fn optional_get_value(cx: &mut Lowering) -> Attempt {
    let (types, shapes): (Vec<DataType>, Vec<&PartialShape>) =
        (cx.attr("output_types")?, cx.attr("output_shapes")?);
    let fits = |(part, (ty, shape)): (&Symbol, (&DataType, &&PartialShape))| match part {
        Symbol::Tensor(value) => *ty == cx.dtype(*value).into() && shape.accepts(&cx.dims(*value)),
        _ => !matches!(ty, DataType::Tensor(_)),
    };
    match cx.symbol("optional")? {
        Symbol::Optional(Some(parts))
            if parts.len() == types.len() && parts.iter().zip(types.iter().zip(&shapes)).all(fits) =>
        {
            cx.set_all_outputs(parts.iter().cloned())
        }
        _ => Err(decline("it takes an optional that is not compiled")),
    }
}

/// Stands for a value that is never used. Sizes that are not known are 0.
fn fake_param(cx: &mut Lowering) -> Attempt {
    let DataType::Tensor(dtype) = cx.attr("dtype")? else { return cx.output(Symbol::Optional(None)) };
    let declared = cx.attr::<&PartialShape>("shape")?.dims().unwrap_or_default();
    let zeros = cx.ir.zeros(dtype, &declared.iter().map(|size| size.unwrap_or(0)).collect::<Dims>())?;
    cx.output(zeros)
}
