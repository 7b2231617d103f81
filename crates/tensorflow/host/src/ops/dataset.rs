//! `tf.data`. A dataset is a recipe, and a cursor follows it one element at a time, on the thread that asks.
//!
//! So nothing is read ahead, and the parallel ops give the order of their deterministic forms.

mod batches;
mod consumers;
mod mapping;
mod order;
mod records;
mod shuffle;
mod sources;

use std::sync::Arc;

use tensorkiln_error::{Error, ErrorKind, Result, invalid};
use tensorkiln_graph::FuncRef;
use tensorkiln_limits::Budget;
use tensorkiln_value::Value;

use crate::{Call, Functions, Host, Registry};

/// Of datasets made from datasets, which are followed and dropped by recursion.
const MAX_DEPTH: usize = 100;

pub(crate) fn register(ops: &mut Registry) {
    let mut datasets = Datasets(ops);
    batches::register(&mut datasets);
    mapping::register(&mut datasets);
    order::register(&mut datasets);
    records::register(&mut datasets);
    shuffle::register(&mut datasets);
    sources::register(&mut datasets);
    consumers::register(ops);
}

/// The rows of ops that give a dataset.
struct Datasets<'a>(&'a mut Registry);

impl Datasets<'_> {
    fn add(&mut self, ops: &[&str], make: fn(&Call) -> Result<Dataset>) {
        for op in ops {
            self.0.add(op, move |cx| cx.output(make(cx)?.into_value(cx.all_values())?));
        }
    }
}

/// The components of one element, flattened.
type Element = Vec<Value>;

type Next = Result<Option<Element>>;

#[derive(Clone)]
struct Dataset {
    size: Size,
    start: Arc<dyn Fn() -> Cursor + Send + Sync>,
    depth: usize,
}

#[derive(Clone, Copy, PartialEq)]
enum Size {
    Known(usize),
    Infinite,
    Unknown,
}

impl Size {
    fn map(self, change: impl FnOnce(usize) -> usize) -> Self {
        if let Self::Known(size) = self { Self::Known(change(size)) } else { self }
    }

    /// As TensorFlow writes it.
    fn number(self) -> i64 {
        match self {
            Self::Known(size) => size.try_into().unwrap_or(i64::MAX),
            Self::Infinite => -1,
            Self::Unknown => -2,
        }
    }
}

impl Dataset {
    /// `start` gives a function for each pass, which gives the elements in turn and is not called after the end.
    fn new<F>(size: Size, start: impl Fn() -> F + Send + Sync + 'static) -> Self
    where
        F: FnMut(Pull) -> Next + Send + 'static,
    {
        Self { size, start: Arc::new(move || Cursor(Some(Box::new(start())))), depth: 0 }
    }

    fn of_elements(elements: Vec<Element>) -> Self {
        let elements: Arc<[Element]> = elements.into();
        Self::new(Size::Known(elements.len()), move || {
            let (elements, mut positions) = (elements.clone(), 0..);
            move |_: Pull| Ok(positions.next().and_then(|position| elements.get(position).cloned()))
        })
    }

    /// A dataset of elements that another gave, as a value.
    fn window(elements: Vec<Element>) -> Result<Value> {
        let first = elements.first().cloned().unwrap_or_default();
        Self::of_elements(elements).into_value(&first)
    }

    /// `parts` are what it is made from.
    fn into_value(self, parts: &[Value]) -> Result<Value> {
        let depth =
            1 + parts.iter().filter_map(|part| Self::of(part).ok()).map(|it| it.depth).max().unwrap_or(0);
        if depth > MAX_DEPTH { Err(too_deep()) } else { Ok(Value::Variant(Arc::new(Self { depth, ..self }))) }
    }

    fn of(value: &Value) -> Result<Self> {
        let dataset = if let Value::Variant(any) = value { any.downcast_ref::<Self>() } else { None };
        dataset.cloned().ok_or_else(|| invalid!("expected a dataset, but got {value}"))
    }

    /// The op's first input.
    fn input(cx: &Call) -> Result<Self> {
        Self::of(&cx.all_values()[0])
    }

    /// The only result of a function.
    fn returned(results: Element) -> Result<Self> {
        match &results[..] {
            [only] => Self::of(only),
            _ => Err(invalid!("the function must give one dataset, not {} values", results.len())),
        }
    }

    fn start(&self) -> Cursor {
        (self.start)()
    }
}

fn too_deep() -> Error {
    Error::new(ErrorKind::ResourceExhausted, format!("datasets are nested more than {MAX_DEPTH} deep"))
}

/// One pass over a dataset. It holds nothing once it has ended.
struct Cursor(Option<Box<Pass>>);

type Pass = dyn FnMut(Pull) -> Next + Send;

impl Cursor {
    fn next(&mut self, pull: Pull) -> Next {
        let Some(next) = &mut self.0 else { return Ok(None) };
        if pull.depth > MAX_DEPTH {
            return Err(too_deep());
        }
        pull.budget.poll()?;
        let element = next(Pull { depth: pull.depth + 1, ..pull })?;
        if element.is_none() {
            self.0 = None;
        }
        Ok(element)
    }

    fn has_ended(&self) -> bool {
        self.0.is_none()
    }

    /// Up to `count` elements.
    fn take(&mut self, count: usize, pull: Pull) -> Result<Vec<Element>> {
        let mut elements = Vec::new();
        while elements.len() < count
            && let Some(element) = self.next(pull)?
        {
            pull.admit(elements.len(), &element)?;
            elements.push(element);
        }
        Ok(elements)
    }

    fn skip(&mut self, count: usize, pull: Pull) -> Result<()> {
        let mut left = count;
        while left > 0 && self.next(pull)?.is_some() {
            left -= 1;
        }
        Ok(())
    }
}

/// What a cursor has from the call that is asking it, which need not be the one that made it.
#[derive(Clone, Copy)]
struct Pull<'a> {
    host: &'a Host,
    budget: &'a Budget,
    functions: &'a dyn Functions,
    depth: usize,
}

impl<'a> Pull<'a> {
    fn of(cx: &Call<'a>) -> Self {
        Self { host: cx.host, budget: cx.budget, functions: cx.functions, depth: 0 }
    }

    /// Asks for the room to keep another element beside `held` like it.
    fn admit(self, held: usize, element: &Element) -> Result<()> {
        let bytes = |value: &Value| size_of::<Value>() + value.shape().map_or(0, |shape| shape.byte_size());
        self.budget
            .admit((held + 1).saturating_mul(size_of::<Element>() + element.iter().map(bytes).sum::<usize>()))
    }
}

/// A function, with the values that it takes after an element.
#[derive(Clone)]
struct Closure(Arc<(FuncRef, Vec<Value>)>);

impl Closure {
    fn new(cx: &Call, attr: &str, captured: &str) -> Result<Self> {
        Ok(Self(Arc::new((cx.attr::<&FuncRef>(attr)?.clone(), kept(cx.values(captured)?)?))))
    }

    fn call(&self, mut arguments: Element, pull: Pull) -> Result<Element> {
        arguments.extend_from_slice(&self.0.1);
        pull.functions.call(&self.0.0, arguments)
    }

    /// For a function that gives one scalar.
    fn scalar<T: tensorkiln_tensor::Element>(&self, arguments: Element, pull: Pull) -> Result<T> {
        match &self.call(arguments, pull)?[..] {
            [Value::Tensor(only)] if only.rank() == 0 => only.to_scalar(),
            _ => Err(invalid!("function {:?} must give one scalar", self.0.0.name)),
        }
    }
}

/// An iterator may keep a dataset for longer than the caller's inputs last.
fn kept(values: &[Value]) -> Result<Vec<Value>> {
    let keep = |value: &Value| match value {
        Value::Tensor(tensor) => tensor.clone().detached().map(Value::from),
        other => Ok(other.clone()),
    };
    values.iter().map(keep).collect()
}

fn positive(cx: &Call, name: &str) -> Result<usize> {
    let value = cx.int(name)?;
    usize::try_from(value)
        .ok()
        .filter(|&it| it > 0)
        .ok_or_else(|| invalid!("`{name}` must be positive, but is {value}"))
}

/// A negative count means no limit.
fn count(cx: &Call) -> Result<Option<usize>> {
    Ok(cx.int("count")?.try_into().ok())
}

/// For a function that serves several ops, of which only some have the input.
fn has_input(cx: &Call, name: &str) -> bool {
    cx.node.input_range(name).is_ok()
}
