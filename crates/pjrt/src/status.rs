//! Errors and events.

use std::ffi::c_int;

use tensorkiln_error::{Error, ErrorKind, Result};

use crate::abi::{Handle, List, Opaque, Out, Query};

/// A `PJRT_Error`.
#[repr(C)]
pub(crate) struct Failure {
    methods: &'static Methods,
    code: c_int,
    message: String,
}

impl Failure {
    /// Null stands for success.
    pub fn handle(error: Option<&Error>) -> Handle<Self> {
        let Some(error) = error else { return Handle::NONE };
        // Abseil's status codes.
        let code = match error.kind() {
            ErrorKind::Interrupted => 1,
            ErrorKind::BadModel | ErrorKind::InvalidArgument => 3,
            ErrorKind::Timeout => 4,
            ErrorKind::ResourceExhausted => 8,
            ErrorKind::Unsupported => 12,
            _ => 13,
        };
        Handle::new(Self { methods: &METHODS, code, message: error.to_string() })
    }

    pub fn message(&self) -> &str {
        &self.message
    }
}

/// A second way to the functions below, which an error carries with it.
#[repr(C)]
struct Methods {
    size: usize,
    instance_size: usize,
    extensions: usize,
    destroy: extern "C" fn(Handle<Failure>),
    message: extern "C" fn(&Failure, &mut Out<*const u8>, &mut Out<usize>),
    code: extern "C" fn(&Failure) -> c_int,
    for_each_payload: extern "C" fn(&Failure, Opaque, Opaque),
}

static METHODS: Methods = {
    extern "C" fn destroy(mut failure: Handle<Failure>) {
        _ = failure.destroy();
    }
    extern "C" fn message(failure: &Failure, start: &mut Out<*const u8>, len: &mut Out<usize>) {
        start.write(failure.message.as_ptr());
        len.write(failure.message.len());
    }
    extern "C" fn code(failure: &Failure) -> c_int {
        failure.code
    }
    extern "C" fn for_each_payload(_: &Failure, _: Opaque, _: Opaque) {}
    let (size, instance_size) = (size_of::<Methods>(), size_of::<Failure>());
    Methods { size, instance_size, extensions: 0, destroy, message, code, for_each_payload }
};

pub(crate) fn error_message(query: &mut Query<Handle<Failure>, List<u8>>) -> Result<()> {
    query.reply(List::text(query.subject.get()?.message()))
}

pub(crate) fn error_code(query: &mut Query<Handle<Failure>, c_int>) -> Result<()> {
    query.reply(query.subject.get()?.code)
}

/// The outcome of work that has ended.
pub(crate) struct Event(pub Result<()>);

impl Event {
    pub fn success() -> Handle<Self> {
        Handle::new(Self(Ok(())))
    }
}

pub(crate) fn event_outcome(event: &mut Handle<Event>) -> Result<()> {
    event.get()?.0.clone()
}

#[repr(C)]
pub(crate) struct OnReady {
    event: Handle<Event>,
    callback: extern "C" fn(Handle<Failure>, Opaque),
    data: Opaque,
}

pub(crate) fn on_ready(OnReady { event, callback, data }: &mut OnReady) -> Result<()> {
    callback(Failure::handle(event.get()?.0.as_ref().err()), *data);
    Ok(())
}
