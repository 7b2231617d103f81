//! TF1's tensor arrays and stacks in compiled form: local variables of the scope that makes them.
//!
//! That takes a fixed size, items of one shape, and all uses in one cluster. Otherwise the lowerings decline, and
//! the host ops of the same names run.

use std::cell::{Cell, OnceCell, RefCell};
use std::rc::Rc;
use std::sync::Arc;

use itertools::Itertools;
use rustc_hash::FxHashMap;
use tensorkiln_error::Result;
use tensorkiln_graph::{DataType, PartialShape};
use tensorkiln_hlo::{Piece, Value};
use tensorkiln_tensor::{DType, Dims, Shape};
use tensorkiln_value::Variable;

use super::list::check_indices;
use crate::trace::{Local, Symbol};
use crate::{Attempt, Lowering, Registry, decline, decline_unless};

pub(crate) fn register(ops: &mut Registry) {
    ops.add("TensorArrayV3", create);
    ops.add("TensorArrayGradV3", gradient).on_objects();
    ops.add("TensorArrayWriteV3", |cx| write_input(cx, "index", 0)).on_objects();
    ops.add("TensorArrayScatterV3", |cx| write_input(cx, "indices", 1)).on_objects();
    ops.add("TensorArraySplitV3", split).on_objects();
    ops.add("TensorArrayReadV3", read_one).on_objects();
    ops.add("TensorArrayGatherV3", gather).on_objects();
    ops.add("TensorArrayConcatV3", concat).on_objects();
    ops.add("TensorArraySizeV3", size).on_objects();
    ops.add("TensorArrayCloseV3", |cx| open::<TensorArray>(cx)?.items.close(cx)).on_objects();
    ops.add("StackV2", create_stack);
    ops.add("StackPushV2", push).on_objects();
    ops.add("StackPopV2", pop).on_objects();
    ops.add("StackCloseV2", |cx| open::<Stack>(cx)?.items.close(cx)).on_objects();
}

/// What has happened to an item of a tensor array.
const UNSET: i32 = 0;
const WRITTEN: i32 = 1;
const READ: i32 = 2;
const CLEARED: i32 = 3;

/// `len` items along the first axis of a variable, which is made when their shape is first known.
struct Items {
    dtype: DType,
    len: usize,
    depth: usize,
    stored: OnceCell<(Arc<Variable>, Dims)>,
    is_closed: Cell<bool>,
}

struct TensorArray {
    items: Items,
    marks: Arc<Variable>,
    declared: PartialShape,
    clears_after_read: bool,
    /// Whether an item that was not written has the shape of those that were.
    has_identical_shapes: bool,
    is_gradient: bool,
    /// By the `source` attr.
    gradients: RefCell<FxHashMap<Vec<u8>, Rc<TensorArray>>>,
}

struct Stack {
    items: Items,
    height: Arc<Variable>,
}

impl Items {
    fn new(dtype: DType, len: usize, depth: usize) -> Self {
        Self { dtype, len, depth, stored: OnceCell::new(), is_closed: Cell::new(false) }
    }

    fn dims(&self) -> Option<&Dims> {
        self.stored.get().map(|(_, dims)| dims)
    }

    /// The variable, for items of this shape.
    fn variable(&self, cx: &mut Lowering, item: &Shape) -> Attempt<&Arc<Variable>> {
        decline_unless(
            !self.is_closed.get() && item.dtype() == self.dtype,
            "it is closed, or holds another type",
        )?;
        if self.stored.get().is_none() {
            let variable = cx.tracer.local_variable(
                cx.ir,
                self.depth,
                self.dtype,
                &[&[self.len], item.dims()].concat(),
            )?;
            self.stored.get_or_init(|| (variable, item.dims().into()));
        }
        let stored = self.stored.get().filter(|(_, dims)| dims.as_slice() == item.dims());
        stored.map(|(variable, _)| variable).ok_or(decline("the items differ in shape"))
    }

    fn close(&self, cx: &Lowering) -> Attempt {
        decline_unless(cx.tracer.depth() == self.depth, "it is closed inside a loop or a branch")?;
        self.is_closed.set(true);
        Ok(())
    }
}

fn open<T: 'static>(cx: &Lowering) -> Attempt<Rc<T>> {
    let Symbol::Local(local) = cx.symbol("handle")? else { return Err(decline("the host made it")) };
    local.object.clone().downcast().map_err(|_| decline("the handle is of another kind"))
}

fn number_type(cx: &mut Lowering, attr: &str) -> Attempt<DType> {
    match cx.attr(attr)? {
        DataType::Tensor(dtype) if dtype != DType::String => Ok(dtype),
        _ => Err(decline("its items are not numbers")),
    }
}

/// The entries of a variable's first axis at a scalar index, or at a vector of them.
fn load(cx: &mut Lowering, variable: &Arc<Variable>, indices: Value) -> Result<Value> {
    let all = cx.read(variable)?;
    if cx.rank(indices) > 0 {
        return if is_range(cx, indices, cx.dims(all)[0])? { Ok(all) } else { cx.ir.take(all, indices, 0) };
    }
    let dims = cx.dims(all);
    let row = cx.ir.dynamic_slice(all, &[indices], &[&[1], &dims[1..]].concat())?;
    cx.ir.reshape(row, &dims[1..])
}

fn store(cx: &mut Lowering, variable: &Arc<Variable>, indices: Value, entries: Value) -> Result<()> {
    let all = cx.read(variable)?;
    let updated = if cx.rank(indices) > 0 && is_range(cx, indices, cx.dims(all)[0])? {
        entries
    } else if cx.rank(indices) > 0 {
        let vectors = cx.ir.expand_dims(indices, 1)?;
        cx.ir.scatter(all, vectors, entries, None)?
    } else {
        let row = cx.ir.expand_dims(entries, 0)?;
        cx.ir.dynamic_update_slice(all, row, &[indices])?
    };
    cx.assign(variable, updated)
}

/// Whether the indices are known to be `0..len`.
fn is_range(cx: &mut Lowering, indices: Value, len: usize) -> Result<bool> {
    let known = cx.known(indices)?.map(|known| known.to_i64s()).transpose()?;
    Ok(known.is_some_and(|known| known.into_iter().eq(0..len as i64)))
}

impl TensorArray {
    /// Checks that the items' marks lie in `allowed`, and replaces them.
    fn mark(
        &self,
        cx: &mut Lowering,
        indices: Value,
        allowed: [i32; 2],
        mark: i32,
        complaint: &str,
    ) -> Attempt {
        if cx.rank(indices) > 0 {
            let known = cx.known(indices)?.map(|known| known.to_i64s()).transpose()?;
            decline_unless(known.is_some_and(|known| known.iter().all_unique()), "an index may be repeated")?;
        }
        check_indices(cx, indices, self.items.len)?;
        let marks = load(cx, &self.marks, indices)?;
        let clamped = cx.ir.clamp(marks, allowed[0], allowed[1])?;
        let is_allowed = cx.ir.eq(marks, clamped)?;
        cx.ir.check(is_allowed, ["item ".into(), Piece::Element(0), complaint.into()], &[indices])?;
        let marks = cx.ir.full(DType::I32, &cx.dims(indices), mark.into())?;
        Ok(store(cx, &self.marks, indices, marks)?)
    }
}

fn create(cx: &mut Lowering) -> Attempt {
    if cx.attr("dynamic_size")? {
        return Err(decline("it may grow"));
    }
    cx.input_of_rank("size", 0)?;
    let items = Items::new(number_type(cx, "dtype")?, cx.constant_size("size")?, cx.tracer.depth());
    let array = TensorArray {
        marks: cx.tracer.local_variable(cx.ir, items.depth, DType::I32, &[items.len])?,
        items,
        declared: cx.attr("element_shape")?,
        clears_after_read: cx.attr("clear_after_read")?,
        has_identical_shapes: cx.attr("identical_element_shapes")?,
        is_gradient: false,
        gradients: RefCell::default(),
    };
    let flow = cx.ir.scalar(DType::F32, 0.0)?;
    cx.set_output("handle", cx.tracer.local(Rc::new(array)))?;
    cx.set_output("flow", flow)
}

fn gradient(cx: &mut Lowering) -> Attempt {
    let (array, source) = (open::<TensorArray>(cx)?, cx.attr::<&[u8]>("source")?);
    let Items { dtype, len, depth, .. } = array.items;
    decline_unless(!array.items.is_closed.get(), "it is closed")?;
    let mut gradients = array.gradients.borrow_mut();
    if !gradients.contains_key(source) {
        let gradient = TensorArray {
            items: Items::new(dtype, len, depth),
            marks: cx.tracer.local_variable(cx.ir, depth, DType::I32, &[len])?,
            declared: array
                .items
                .dims()
                .map_or_else(|| array.declared.clone(), |dims| PartialShape::known(dims)),
            clears_after_read: true,
            is_gradient: true,
            gradients: RefCell::default(),
            ..*array
        };
        gradients.insert(source.to_vec(), Rc::new(gradient));
    }
    let Symbol::Local(local) = cx.symbol("handle")? else { unreachable!("it was just opened") };
    cx.set_output("grad_handle", Symbol::Local(Local { object: gradients[source].clone(), ..*local }))?;
    cx.set_output("flow_out", cx.input("flow_in")?)
}

fn write_input(cx: &mut Lowering, indices: &str, rank: usize) -> Attempt {
    // An array that the host made may hold values that are no tensors.
    open::<TensorArray>(cx)?;
    write(cx, cx.input_of_rank(indices, rank)?, cx.input("value")?)
}

fn write(cx: &mut Lowering, indices: Value, mut values: Value) -> Attempt {
    let (array, dims) = (open::<TensorArray>(cx)?, cx.dims(values));
    let item_dims = dims.strip_prefix(&cx.dims(indices)[..]).filter(|dims| array.declared.accepts(dims));
    let item = Shape::new(cx.dtype(values), item_dims.ok_or(decline("the items have another shape"))?)?;
    let variable = array.items.variable(cx, &item)?;
    let latest = if array.is_gradient { WRITTEN } else { UNSET };
    array.mark(
        cx,
        indices,
        [UNSET, latest],
        WRITTEN,
        " cannot be written, since it has been written or read",
    )?;
    if array.is_gradient {
        let earlier = load(cx, variable, indices)?;
        values = cx.ir.add(earlier, values)?;
    }
    store(cx, variable, indices, values)?;
    cx.output(cx.input("flow_in")?)
}

fn read_one(cx: &mut Lowering) -> Attempt {
    let item = read(cx, cx.input_of_rank("index", 0)?)?;
    cx.output(item)
}

fn read(cx: &mut Lowering, indices: Value) -> Attempt<Value> {
    let array = open::<TensorArray>(cx)?;
    let declared = array.declared.fully_known();
    let dims = array.items.dims().map(|dims| dims.to_vec()).or_else(|| declared.clone());
    let item = Shape::new(cx.attr("dtype")?, &dims.ok_or(decline("the items' shape is not known"))?)?;
    let variable = array.items.variable(cx, &item)?;
    let earliest = if declared.is_some() || array.has_identical_shapes { UNSET } else { WRITTEN };
    let mark = if array.clears_after_read { CLEARED } else { READ };
    array.mark(
        cx,
        indices,
        [earliest, READ],
        mark,
        " was never written, or was cleared when it was first read",
    )?;
    Ok(load(cx, variable, indices)?)
}

fn split(cx: &mut Lowering) -> Attempt {
    let (len, joined, lengths) =
        (open::<TensorArray>(cx)?.items.len, cx.input("value")?, cx.constant_sizes("lengths")?);
    let (dims, length) = (cx.dims(joined), lengths.iter().copied().all_equal_value().ok());
    let fits =
        |length: &usize| lengths.len() == len && !dims.is_empty() && length.checked_mul(len) == Some(dims[0]);
    let length = length.filter(fits).ok_or(decline("the items differ in shape"))?;
    let (indices, items) =
        (cx.ir.iota(DType::I32, &[len], 0)?, cx.ir.reshape(joined, &[&[len, length], &dims[1..]].concat())?);
    write(cx, indices, items)
}

fn gather(cx: &mut Lowering) -> Attempt {
    let items = read(cx, cx.input_of_rank("indices", 1)?)?;
    decline_unless(
        cx.attr::<&PartialShape>("element_shape")?.accepts(&cx.dims(items)[1..]),
        "the items have another shape",
    )?;
    cx.output(items)
}

fn concat(cx: &mut Lowering) -> Attempt {
    let indices = cx.ir.iota(DType::I32, &[open::<TensorArray>(cx)?.items.len], 0)?;
    let items = read(cx, indices)?;
    let [len @ (1..), rows, ref rest @ ..] = cx.dims(items)[..] else {
        return Err(decline("there are no rows"));
    };
    decline_unless(
        cx.attr::<&PartialShape>("element_shape_except0")?.accepts(rest),
        "the rows have another shape",
    )?;
    let joined = cx.ir.reshape(items, &[&[len * rows], rest].concat())?;
    let lengths = cx.ir.full(DType::I64, &[len], rows as f64)?;
    cx.set_all_outputs([joined, lengths])
}

fn size(cx: &mut Lowering) -> Attempt {
    let array = open::<TensorArray>(cx)?;
    decline_unless(!array.items.is_closed.get(), "it is closed")?;
    let len = cx.ir.integer(DType::I32, array.items.len as i64)?;
    cx.output(len)
}

fn create_stack(cx: &mut Lowering) -> Attempt {
    // The bound is often far above what is used, and compiled code would have to make room for it all.
    const HIGHEST: usize = 1024;
    cx.input_of_rank("max_size", 0)?;
    let Ok(len @ 1..=HIGHEST) = usize::try_from(cx.constant_int("max_size")?) else {
        return Err(decline("it may grow"));
    };
    let items = Items::new(number_type(cx, "elem_type")?, len, cx.tracer.depth());
    let height = cx.tracer.local_variable(cx.ir, items.depth, DType::I32, &[])?;
    cx.output(cx.tracer.local(Rc::new(Stack { items, height })))
}

fn push(cx: &mut Lowering) -> Attempt {
    let (stack, item) = (open::<Stack>(cx)?, cx.input("elem")?);
    let variable = stack.items.variable(cx, &cx.ir.shape(item).clone())?;
    let height = cx.read(&stack.height)?;
    let has_room = cx.ir.lt(height, stack.items.len)?;
    cx.ir.check(has_room, [format!("the stack is full, with {} items", stack.items.len).into()], &[])?;
    store(cx, variable, height, item)?;
    let height = cx.ir.add(height, 1)?;
    cx.assign(&stack.height, height)?;
    cx.output(item)
}

fn pop(cx: &mut Lowering) -> Attempt {
    let stack = open::<Stack>(cx)?;
    let item = Shape::new(cx.attr("elem_type")?, stack.items.dims().ok_or(decline("nothing was pushed"))?)?;
    let variable = stack.items.variable(cx, &item)?;
    let height = cx.read(&stack.height)?;
    let has_item = cx.ir.gt(height, 0)?;
    cx.ir.check(has_item, ["cannot pop from an empty stack".into()], &[])?;
    let height = cx.ir.sub(height, 1)?;
    cx.assign(&stack.height, height)?;
    let item = load(cx, variable, height)?;
    cx.output(item)
}
