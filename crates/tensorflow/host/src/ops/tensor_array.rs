//! TF1's tensor arrays and stacks. The `flow` scalars only order the ops.

use std::iter::zip;
use std::sync::Arc;

use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use tensorkiln_error::{Result, ensure, invalid};
use tensorkiln_graph::{DataType, PartialShape};
use tensorkiln_limits::Budget;
use tensorkiln_tensor::{Shape, Tensor};
use tensorkiln_value::{List, Resource, Value, merge_shapes};

use super::list::{join_rows, rows, split_rows, stack_items};
use super::variant::add;
use crate::{Call, Registry};

pub(crate) fn register(ops: &mut Registry) {
    let mut add = |op: &str, run: fn(&mut Call) -> Result<()>| {
        ["", "V2", "V3"].iter().for_each(|version| ops.add(&format!("TensorArray{op}{version}"), run));
    };
    add("", create);
    add("Grad", gradient);
    add("Write", write);
    add("Read", read);
    add("Scatter", scatter);
    add("Gather", gather);
    add("Split", split);
    add("Concat", concat);
    add("Size", |cx| cx.output(Tensor::scalar(with_array(cx, |array| Ok(array.list.items.len()))? as i32)));
    add("Close", |cx| handle(cx).map(|array| *array.0.lock() = None));
    ops.add("TensorArrayGradWithShape", gradient);
    for version in ["", "V2"] {
        ops.add(&format!("Stack{version}"), create_stack);
        ops.add(&format!("StackPush{version}"), push);
        ops.add(&format!("StackPop{version}"), pop);
        ops.add(&format!("StackClose{version}"), |cx| stack(cx).map(|stack| *stack.items.lock() = None));
    }
}

/// Empty once it is closed.
struct TensorArray(Mutex<Option<Array>>);

struct Array {
    list: List,
    uses: Vec<Use>,
    may_grow: bool,
    clears_after_read: bool,
    has_identical_shapes: bool,
    /// A gradient adds up what is written to one index.
    is_gradient: bool,
    /// By the `source` attr.
    gradients: FxHashMap<Vec<u8>, Arc<TensorArray>>,
}

#[derive(Clone, Default)]
struct Use {
    was_read: bool,
    was_cleared: bool,
    /// Known from a write, or for a gradient from the array that it belongs to.
    shape: Option<Shape>,
}

impl Array {
    fn resize(&mut self, len: usize, budget: &Budget) -> Result<()> {
        self.list.resize(len, budget)?;
        self.uses.resize(len, Use::default());
        Ok(())
    }

    fn position(&self, index: i32) -> Result<usize> {
        let inside = usize::try_from(index).ok().filter(|&index| index < self.uses.len());
        inside.ok_or_else(|| invalid!("index {index} is outside a tensor array of {} items", self.uses.len()))
    }

    fn write(&mut self, index: i32, value: Value, budget: &Budget) -> Result<()> {
        if self.may_grow && i64::from(index) >= self.uses.len() as i64 {
            self.resize(index as usize + 1, budget)?;
        }
        let (index, dtype) = (self.position(index)?, self.list.dtype);
        ensure!(value.data_type() == dtype, "a tensor array of {dtype} cannot hold {value}");
        if let Value::Tensor(tensor) = &value {
            let declared = &mut self.list.element_shape;
            ensure!(
                declared.accepts(tensor.dims()),
                "a tensor array of shape {declared} cannot hold {value}"
            );
            if self.has_identical_shapes {
                *declared = PartialShape::known(tensor.dims());
            }
            let earlier = self.uses[index].shape.get_or_insert_with(|| tensor.shape().clone());
            ensure!(earlier == tensor.shape(), "item {index} is {earlier}, and cannot be given {value}");
        }
        ensure!(!self.uses[index].was_read, "item {index} cannot be written, since it has been read");
        self.list.items[index] = Some(match &self.list.items[index] {
            None => value,
            Some(earlier) if self.is_gradient => add(earlier, &value, budget)?,
            Some(_) => return Err(invalid!("item {index} has already been written")),
        });
        Ok(())
    }

    fn read(&mut self, index: i32, budget: &Budget) -> Result<Value> {
        let index = self.position(index)?;
        let (item, used) = (&mut self.list.items[index], &mut self.uses[index]);
        ensure!(
            !used.was_cleared,
            "item {index} was cleared when it was first read; set clear_after_read=False"
        );
        let value = match (item.clone(), &used.shape, self.list.element_shape.fully_known()) {
            (Some(value), ..) => value,
            (None, Some(shape), _) => Tensor::zeros_within(shape.clone(), budget)?.into(),
            (None, None, Some(dims)) => {
                Tensor::zeros_within(Shape::new(self.list.dtype.dtype()?, &dims)?, budget)?.into()
            }
            (None, None, None) => {
                return Err(invalid!("item {index} was never written, and its shape is not known"));
            }
        };
        (used.was_read, used.was_cleared) = (true, self.clears_after_read);
        item.take_if(|_| self.clears_after_read);
        Ok(value)
    }

    fn read_many(
        &mut self,
        indices: impl Iterator<Item = i32>,
        budget: &Budget,
    ) -> Result<Vec<Option<Value>>> {
        indices.map(|index| self.read(index, budget).map(Some)).collect()
    }
}

fn handle(cx: &Call) -> Result<Arc<TensorArray>> {
    cx.resource("handle", "tensor array")
}

fn with_array<T>(cx: &Call, action: impl FnOnce(&mut Array) -> Result<T>) -> Result<T> {
    let handle = handle(cx)?;
    let mut array = handle.0.lock();
    let array = array.as_mut().ok_or_else(|| invalid!("the tensor array has been closed"))?;
    let (own, expected) = (array.list.dtype, cx.node.attrs.optional::<DataType>("dtype")?);
    ensure!(expected.is_none_or(|expected| expected == own), "the tensor array holds {own}");
    action(array)
}

fn create(cx: &mut Call) -> Result<()> {
    let mut array = Array {
        list: List {
            dtype: cx.attr("dtype")?,
            element_shape: cx.attr("element_shape")?,
            items: Vec::new(),
            max_len: None,
        },
        uses: Vec::new(),
        may_grow: cx.attr("dynamic_size")?,
        clears_after_read: cx.attr("clear_after_read")?,
        has_identical_shapes: cx.node.attrs.optional("identical_element_shapes")?.unwrap_or(false),
        is_gradient: false,
        gradients: FxHashMap::default(),
    };
    let size = cx.int("size")?;
    let len = size.try_into().map_err(|_| invalid!("a tensor array cannot have {size} items"))?;
    array.resize(len, cx.budget)?;
    cx.set_output("handle", Resource::new(Arc::new(TensorArray(Mutex::new(Some(array))))))?;
    if cx.node.output_count > 1 { cx.set_output("flow", Tensor::scalar(0f32)) } else { Ok(()) }
}

fn gradient(cx: &mut Call) -> Result<()> {
    let source: &[u8] = cx.attr("source")?;
    let prefix = match cx.node.op.as_str() {
        "TensorArrayGradWithShape" => tensorkiln_value::shape_from_tensor(&cx.input("shape_to_prepend")?)?,
        _ => PartialShape::known(&[]),
    };
    let prefix = prefix
        .fully_known()
        .ok_or_else(|| invalid!("`shape_to_prepend` is {prefix}, which is not fully known"))?;
    let gradient = with_array(cx, |array| {
        array.may_grow = false;
        if let Some(gradient) = array.gradients.get(source) {
            return Ok(gradient.clone());
        }
        let widen = |shape: &Shape| Shape::new(shape.dtype(), &[&prefix, shape.dims()].concat());
        let uses = array
            .uses
            .iter()
            .map(|used| Ok(Use { shape: used.shape.as_ref().map(widen).transpose()?, ..Use::default() }));
        let dims = array
            .list
            .element_shape
            .dims()
            .map(|dims| prefix.iter().copied().map(Some).chain(dims.iter().copied()).collect());
        let gradient = Array {
            list: List {
                element_shape: PartialShape(dims),
                items: vec![None; array.uses.len()],
                ..array.list
            },
            uses: uses.collect::<Result<_>>()?,
            clears_after_read: true,
            is_gradient: true,
            gradients: FxHashMap::default(),
            ..*array
        };
        let gradient = Arc::new(TensorArray(Mutex::new(Some(gradient))));
        array.gradients.insert(source.to_vec(), gradient.clone());
        Ok(gradient)
    })?;
    cx.set_output("grad_handle", Resource::new(gradient))?;
    if cx.node.output_count > 1 { pass_flow(cx) } else { Ok(()) }
}

fn pass_flow(cx: &mut Call) -> Result<()> {
    cx.set_output("flow_out", cx.input("flow_in")?)
}

fn write(cx: &mut Call) -> Result<()> {
    with_array(cx, |array| array.write(cx.scalar("index")?, cx.value("value")?.clone(), cx.budget))?;
    pass_flow(cx)
}

fn read(cx: &mut Call) -> Result<()> {
    cx.output(with_array(cx, |array| array.read(cx.scalar("index")?, cx.budget))?)
}

fn scatter(cx: &mut Call) -> Result<()> {
    let (rows, indices) = (rows(cx.value("value")?)?, cx.input_of_rank("indices", 1)?);
    ensure!(rows.len() == indices.len(), "there are {} indices for {} rows", indices.len(), rows.len());
    with_array(cx, |array| {
        zip(indices.as_slice()?, rows).try_for_each(|(&index, row)| array.write(index, row?, cx.budget))
    })?;
    pass_flow(cx)
}

fn gather(cx: &mut Call) -> Result<()> {
    let indices = cx.input_of_rank("indices", 1)?;
    cx.output(with_array(cx, |array| {
        array.list.element_shape = merge_shapes(&array.list.element_shape, cx.attr("element_shape")?)?;
        let items = array.read_many(indices.as_slice()?.iter().copied(), cx.budget)?;
        stack_items(array.list.dtype, &array.list.element_shape, items.iter(), cx.budget)
    })?)
}

fn split(cx: &mut Call) -> Result<()> {
    let parts = split_rows(&cx.input("value")?, cx.input_of_rank("lengths", 1)?.as_slice()?)?;
    with_array(cx, |array| {
        let (len, count) = (array.uses.len(), parts.len());
        ensure!(
            len == count || (array.may_grow && len < count),
            "there are {count} parts for a tensor array of {len} items"
        );
        zip(0.., parts).try_for_each(|(index, part)| array.write(index, part.into(), cx.budget))
    })?;
    pass_flow(cx)
}

fn concat(cx: &mut Call) -> Result<()> {
    let [joined, lengths] = with_array(cx, |array| {
        let items = array.read_many(0..array.uses.len() as i32, cx.budget)?;
        join_rows(array.list.dtype.dtype()?, cx.attr("element_shape_except0")?, &items, |_| None, cx.budget)
    })?;
    cx.set_output("value", joined)?;
    cx.set_output("lengths", lengths)
}

struct Stack {
    dtype: DataType,
    max_len: usize,
    /// Absent once it is closed.
    items: Mutex<Option<Vec<Value>>>,
}

fn stack(cx: &Call) -> Result<Arc<Stack>> {
    cx.resource("handle", "stack")
}

fn with_stack<T>(
    cx: &Call,
    type_attr: &str,
    action: impl FnOnce(&mut Vec<Value>, usize) -> Result<T>,
) -> Result<T> {
    let (stack, expected) = (stack(cx)?, cx.attr::<DataType>(type_attr)?);
    ensure!(stack.dtype == expected, "the stack holds {}, not {expected}", stack.dtype);
    let mut items = stack.items.lock();
    action(items.as_mut().ok_or_else(|| invalid!("the stack has been closed"))?, stack.max_len)
}

fn create_stack(cx: &mut Call) -> Result<()> {
    let max_len = if cx.all_values().is_empty() { -1 } else { cx.int("max_size")? };
    let stack = Stack {
        dtype: cx.attr("elem_type")?,
        max_len: max_len.try_into().unwrap_or(usize::MAX),
        items: Mutex::new(Some(Vec::new())),
    };
    cx.output(Resource::new(Arc::new(stack)))
}

fn push(cx: &mut Call) -> Result<()> {
    let item = cx.value("elem")?.clone();
    with_stack(cx, "T", |items, max_len| {
        ensure!(items.len() < max_len, "the stack is full, with {max_len} items");
        items.push(item.clone());
        Ok(())
    })?;
    cx.output(item)
}

fn pop(cx: &mut Call) -> Result<()> {
    cx.output(with_stack(cx, "elem_type", |items, _| {
        items.pop().ok_or_else(|| invalid!("cannot pop from an empty stack"))
    })?)
}
