//! Arrays, as JAX holds them.

use std::ffi::c_void;

use parking_lot::Mutex;
use smallvec::SmallVec;
use tensorkiln_error::{Error, Result, invalid};
use tensorkiln_tensor::Tensor;

use crate::abi::{Handle, List, Opaque, Out, Query};
use crate::element::ElementType;
use crate::status::Event;

#[derive(Clone)]
pub(crate) struct ArrayType {
    pub element: ElementType,
    pub dims: SmallVec<[i64; 4]>,
}

pub(crate) struct Buffer {
    array_type: ArrayType,
    state: Mutex<State>,
}

struct State {
    /// Absent once it is deleted or donated. The error is that of the run which should have computed it.
    contents: Option<Result<Tensor>>,
    /// One for each NumPy array that looks at the memory, which is so neither freed nor overwritten.
    views: Vec<Tensor>,
}

impl State {
    fn tensor(&self) -> Result<&Tensor> {
        self.contents.as_ref().ok_or_else(deleted)?.as_ref().map_err(Error::clone)
    }
}

fn deleted() -> Error {
    invalid!("the buffer has been deleted or donated")
}

impl Buffer {
    pub fn handle(array_type: ArrayType, contents: Result<Tensor>) -> Handle<Self> {
        let state = State { contents: Some(contents), views: Vec::new() };
        Handle::new(Self { array_type, state: Mutex::new(state) })
    }

    pub fn tensor(&self) -> Result<Tensor> {
        self.state.lock().tensor().cloned()
    }

    pub fn delete(&self) {
        self.state.lock().contents = None;
    }
}

pub(crate) fn element_type(query: &mut Query<Handle<Buffer>, ElementType>) -> Result<()> {
    query.reply(query.subject.get()?.array_type.element)
}

pub(crate) fn dimensions(query: &mut Query<Handle<Buffer>, List<i64>>) -> Result<()> {
    query.reply(List::of(&query.subject.get()?.array_type.dims))
}

pub(crate) fn byte_size(query: &mut Query<Handle<Buffer>, usize>) -> Result<()> {
    let ArrayType { element, dims } = &query.subject.get()?.array_type;
    query.reply(element.stored(&[dims.iter().product::<i64>() as usize])?.byte_size())
}

pub(crate) fn delete(buffer: &mut Handle<Buffer>) -> Result<()> {
    buffer.get().map(Buffer::delete)
}

pub(crate) fn is_deleted(query: &mut Query<Handle<Buffer>, bool>) -> Result<()> {
    let is_deleted = query.subject.get()?.state.lock().contents.is_none();
    query.reply(is_deleted)
}

pub(crate) fn ready_event(query: &mut Query<Handle<Buffer>, Handle<Event>>) -> Result<()> {
    let outcome = query.subject.get()?.state.lock().tensor().map(drop);
    query.reply(Handle::new(Event(outcome)))
}

pub(crate) fn address(query: &mut Query<Handle<Buffer>, *const c_void>) -> Result<()> {
    let address = query.subject.get()?.state.lock().tensor()?.as_ptr();
    query.reply(address.cast())
}

/// A view also keeps the buffer itself, so that it can be ended after the buffer is destroyed.
pub(crate) fn begin_view(buffer: &mut Handle<Buffer>) -> Result<()> {
    let mut state = buffer.get()?.state.lock();
    let tensor = state.tensor()?.clone();
    state.views.push(tensor);
    buffer.share().map(drop)
}

pub(crate) fn end_view(buffer: &mut Handle<Buffer>) -> Result<()> {
    buffer.get()?.state.lock().views.pop().ok_or_else(|| invalid!("the buffer has no external reference"))?;
    buffer.destroy()
}

#[repr(C)]
pub(crate) struct Duplicate {
    source: Handle<Buffer>,
    destination: Opaque,
    copy: Out<Handle<Buffer>>,
}

/// A true copy, since JAX promises that its address differs.
pub(crate) fn duplicate(Duplicate { source, copy, .. }: &mut Duplicate) -> Result<()> {
    let source = source.get()?;
    copy.write(Buffer::handle(source.array_type.clone(), Ok(source.tensor()?.copied()?)));
    Ok(())
}
