//! The ops that take elements from a dataset: all at once, or through an iterator.

use std::cell::RefCell;
use std::iter::zip;
use std::sync::Arc;
use std::time::Duration;

use itertools::Itertools;
use parking_lot::ReentrantMutex;
use tensorkiln_error::{Result, ensure, invalid, unsupported};
use tensorkiln_graph::{DataType, FuncRef, PartialShape};
use tensorkiln_tensor::Tensor;
use tensorkiln_value::{Resource, ResourceName, Value};

use super::batches::{columns, stacked};
use super::{Closure, Cursor, Dataset, Element, Next, Pull};
use crate::ops::Table;
use crate::{Call, Registry};

pub(super) fn register(ops: &mut Registry) {
    ops.add("DatasetCardinality", |cx| cx.output(Tensor::scalar(Dataset::input(cx)?.size.number())));
    ops.add("DatasetToSingleElement", single_element);
    ops.add("ReduceDataset", reduce);
    ops.add("InitializeTableFromDataset", fill_table);

    for op in ["Iterator", "IteratorV2"] {
        ops.add(op, |cx| cx.output(Resource::new(Iterator::named(cx, Place::Unset)?)));
    }
    for op in ["AnonymousIterator", "AnonymousIteratorV2", "AnonymousIteratorV3"] {
        ops.add(op, |cx| handle(cx, Iterator::new(Place::Unset)));
    }
    ops.add("OneShotIterator", |cx| {
        let start = Place::Before(cx.attr::<&FuncRef>("dataset_factory")?.clone());
        cx.output(Resource::new(Iterator::named(cx, start)?))
    });
    ops.add("MakeIterator", |cx| Iterator::input(cx, 1)?.go_to(cx, Place::At(Dataset::input(cx)?.start())));
    for op in ["IteratorGetNext", "IteratorGetNextSync"] {
        ops.add(op, |cx| cx.set_all(next(cx)?.ok_or_else(|| invalid!("the iterator has come to its end"))?));
    }
    ops.add("IteratorGetNextAsOptional", |cx| cx.output(Value::Optional(next(cx)?.map(Into::into))));
    ops.add("DeserializeIterator", |cx| Iterator::input(cx, 0)?.go_to(cx, Place::Lost));

    // The datasets that are given these keep such state themselves, and an object is freed with its last handle.
    for op in ["DummySeedGenerator", "DummyMemoryCache"] {
        ops.add(op, |cx| handle(cx, ()));
    }
    ops.add("DeleteIterator", |_| Ok(()));
}

/// Gives a new object, and the `deleter` that older ops give with it.
fn handle(cx: &mut Call, object: impl Send + Sync + 'static) -> Result<()> {
    let outputs = [Resource::new(Arc::new(object)).into(), Value::Optional(None)];
    cx.set_all(outputs.into_iter().take(cx.node.output_count))
}

/// An element, if it is as the op declares.
fn checked(cx: &Call, element: Element) -> Result<Element> {
    let (types, shapes): (Vec<DataType>, Vec<&PartialShape>) =
        (cx.attr("output_types")?, cx.attr("output_shapes")?);
    let has_types = element.iter().map(Value::data_type).eq(types.iter().copied());
    let has_shapes =
        zip(&element, &shapes).all(|(it, shape)| it.shape().is_none_or(|own| shape.accepts(own.dims())));
    let declared = || zip(&types, &shapes).map(|(dtype, shape)| format!("{dtype}{shape}")).join(", ");
    ensure!(
        has_types && has_shapes,
        "the dataset gives ({}), not ({})",
        element.iter().format(", "),
        declared()
    );
    Ok(element)
}

fn single_element(cx: &mut Call) -> Result<()> {
    let mut elements = Dataset::input(cx)?.start().take(2, Pull::of(cx))?;
    ensure!(elements.len() < 2, "the dataset has more than one element");
    cx.set_all(checked(cx, elements.pop().ok_or_else(|| invalid!("the dataset is empty"))?)?)
}

fn reduce(cx: &mut Call) -> Result<()> {
    let (mut cursor, function) = (Dataset::input(cx)?.start(), Closure::new(cx, "f", "other_arguments")?);
    let (mut state, pull) = (cx.values("initial_state")?.to_vec(), Pull::of(cx));
    while let Some(element) = cursor.next(pull)? {
        state.extend(element);
        state = function.call(state, pull)?;
    }
    cx.set_all(checked(cx, state)?)
}

fn fill_table(cx: &mut Call) -> Result<()> {
    let entries = Dataset::of(cx.value("dataset")?)?.start().take(usize::MAX, Pull::of(cx))?;
    ensure!(!entries.is_empty(), "a table cannot be initialised with no keys");
    let joined = columns(entries)?.into_iter().map(|column| stacked(column, cx.budget)?.into_tensor());
    match &joined.collect::<Result<Vec<_>>>()?[..] {
        [keys, values] if keys.rank() == 1 => {
            cx.resource::<Table>("table_handle", "table")?.initialize(keys, values, cx.budget)
        }
        _ => Err(invalid!("each element of the dataset must be one key and its value")),
    }
}

/// The lock is reentrant so that a dataset whose function uses its own iterator gets an error, and does not hang.
struct Iterator(ReentrantMutex<RefCell<Place>>);

enum Place {
    Unset,
    /// At the start of the dataset that this function makes, once an element is asked for.
    Before(FuncRef),
    At(Cursor),
    /// Where a checkpoint says. That is the state of TensorFlow's own kernels, which cannot be taken over.
    Lost,
}

impl Iterator {
    fn new(place: Place) -> Self {
        Self(ReentrantMutex::new(RefCell::new(place)))
    }

    fn named(cx: &Call, first: Place) -> Result<Arc<Self>> {
        cx.host.resources.get_or_create(ResourceName::of(cx.node, false)?, || Ok(Self::new(first)))
    }

    fn go_to(&self, cx: &Call, place: Place) -> Result<()> {
        self.with_place(cx, |own| Ok(std::mem::replace(own, place))).map(drop)
    }

    fn input(cx: &Call, position: usize) -> Result<Arc<Self>> {
        cx.all_values()[position]
            .as_resource()
            .ok_or_else(|| invalid!("the handle is not that of an iterator"))
    }

    fn with_place<T>(&self, cx: &Call, work: impl FnOnce(&mut Place) -> Result<T>) -> Result<T> {
        const POLL_INTERVAL: Duration = Duration::from_millis(20);
        loop {
            let Some(lock) = self.0.try_lock_for(POLL_INTERVAL) else {
                cx.budget.check()?;
                continue;
            };
            let mut place = lock.try_borrow_mut().map_err(|_| invalid!("a dataset uses its own iterator"))?;
            return work(&mut place);
        }
    }
}

fn next(cx: &Call) -> Next {
    let element = Iterator::input(cx, 0)?.with_place(cx, |place| {
        loop {
            match place {
                Place::At(cursor) => return cursor.next(Pull::of(cx)),
                Place::Before(factory) => {
                    *place = Place::At(Dataset::returned(cx.functions.call(factory, Vec::new())?)?.start())
                }
                Place::Unset => return Err(invalid!("the iterator is not initialised")),
                Place::Lost => {
                    return Err(unsupported!(
                        "the iterator's saved place cannot be restored; initialise it again"
                    ));
                }
            }
        }
    })?;
    element.map(|element| checked(cx, element)).transpose()
}
