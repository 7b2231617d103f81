//! `TF_Status`, and TensorFlow's codes for Tensorkiln's errors.

use std::collections::BTreeMap;
use std::ffi::{CString, c_char, c_int, c_void};
use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};

use tensorkiln::{Error, ErrorKind};

use crate::abi::{Text, c_string};

#[derive(Clone, Copy)]
pub enum Code {
    Cancelled = 1,
    Unknown = 2,
    InvalidArgument = 3,
    DeadlineExceeded = 4,
    NotFound = 5,
    AlreadyExists = 6,
    PermissionDenied = 7,
    ResourceExhausted = 8,
    FailedPrecondition = 9,
    OutOfRange = 11,
    Unimplemented = 12,
    Internal = 13,
    Unavailable = 14,
    DataLoss = 15,
}

pub struct Failure {
    pub code: Code,
    pub message: String,
}

pub type Result<T, E = Failure> = std::result::Result<T, E>;

/// A [`Failure`] with a formatted message: `failure!(NotFound, "no op {name}")`.
macro_rules! failure {
    ($code:ident, $($message:tt)*) => {
        $crate::status::Failure { code: $crate::status::Code::$code, message: format!($($message)*) }
    };
}
pub(crate) use failure;

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        let code = match error.kind() {
            // A variable or a table. Only TensorFlow has a kind of error for this.
            ErrorKind::InvalidArgument if error.message().ends_with("is not initialised") => {
                Code::FailedPrecondition
            }
            ErrorKind::InvalidArgument => Code::InvalidArgument,
            ErrorKind::BadModel => Code::DataLoss,
            ErrorKind::Unsupported => Code::Unimplemented,
            ErrorKind::Io => Code::NotFound,
            ErrorKind::ResourceExhausted => Code::ResourceExhausted,
            ErrorKind::Timeout => Code::DeadlineExceeded,
            ErrorKind::Interrupted => Code::Cancelled,
            _ => Code::Internal,
        };
        Self { code, message: error.to_string() }
    }
}

#[derive(Default)]
pub struct Status {
    code: c_int,
    message: CString,
    payloads: BTreeMap<CString, CString>,
}

/// Where a function says how it went.
pub type Outcome<'a> = Option<&'a mut Status>;

/// Does `work` and sets the status. A panic becomes `TF_INTERNAL`.
#[inline]
pub fn report<T>(status: Outcome, work: impl FnOnce() -> Result<T>) -> Option<T> {
    let outcome = catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|panic| {
        let text = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref().copied());
        Err(failure!(Internal, "a bug in Tensorkiln: {}", text.unwrap_or("a panic")))
    });
    match (status, &outcome) {
        (Some(status), Ok(_)) if status.code != 0 => *status = Status::default(),
        (Some(status), Err(failure)) => status.set(failure.code as c_int, c_string(&failure.message)),
        _ => {}
    }
    outcome.ok()
}

impl Status {
    fn set(&mut self, code: c_int, message: CString) {
        *self = if code == 0 { Self::default() } else { Self { code, message, ..Self::default() } };
    }
}

/// TensorFlow exports each of these under two names.
macro_rules! twice {
    ($(fn $name:ident, $other:ident $arguments:tt $(-> $result:ty)? $body:block)*) => {$(
        #[unsafe(no_mangle)]
        extern "C" fn $name $arguments $(-> $result)? $body
        #[unsafe(no_mangle)]
        extern "C" fn $other $arguments $(-> $result)? $body
    )*};
}

type Visitor = extern "C" fn(key: *const c_char, value: *const c_char, capture: *mut c_void);

twice! {
    fn TF_NewStatus, TSL_NewStatus() -> Box<Status> {
        Box::default()
    }

    fn TF_DeleteStatus, TSL_DeleteStatus(_: Option<Box<Status>>) {}

    fn TF_GetCode, TSL_GetCode(status: &Status) -> c_int {
        status.code
    }

    fn TF_Message, TSL_Message(status: &Status) -> *const c_char {
        status.message.as_ptr()
    }

    fn TF_SetStatus, TSL_SetStatus(status: &mut Status, code: c_int, message: Text) {
        status.set(code, message.as_c_str().into());
    }

    fn TF_SetStatusFromIOError, TSL_SetStatusFromIOError(status: &mut Status, errno: c_int, context: Text) {
        let error = io::Error::from_raw_os_error(errno);
        let code = if errno == 0 { 0 } else { code_of(error.kind()) as c_int };
        status.set(code, c_string(&format!("{}; {error}", context.get())));
    }

    fn TF_SetPayload, TSL_SetPayload(status: &mut Status, key: Text, value: Text) {
        if status.code != 0 {
            status.payloads.insert(key.as_c_str().into(), value.as_c_str().into());
        }
    }

    fn TF_ForEachPayload, TSL_ForEachPayload(status: &Status, visit: Visitor, capture: *mut c_void) {
        status.payloads.iter().for_each(|(key, value)| visit(key.as_ptr(), value.as_ptr(), capture));
    }
}

fn code_of(kind: io::ErrorKind) -> Code {
    use io::ErrorKind::*;
    match kind {
        InvalidInput | InvalidFilename | ArgumentListTooLong | NotSeekable => Code::InvalidArgument,
        TimedOut => Code::DeadlineExceeded,
        NotFound => Code::NotFound,
        AlreadyExists | AddrNotAvailable => Code::AlreadyExists,
        PermissionDenied | ReadOnlyFilesystem => Code::PermissionDenied,
        DirectoryNotEmpty | IsADirectory | NotADirectory | AddrInUse | ResourceBusy | NotConnected
        | BrokenPipe | ExecutableFileBusy => Code::FailedPrecondition,
        StorageFull | QuotaExceeded | TooManyLinks | OutOfMemory => Code::ResourceExhausted,
        FileTooLarge => Code::OutOfRange,
        Unsupported | CrossesDevices => Code::Unimplemented,
        WouldBlock | Interrupted | ConnectionRefused | ConnectionAborted | ConnectionReset
        | HostUnreachable | NetworkDown | NetworkUnreachable => Code::Unavailable,
        _ => Code::Unknown,
    }
}
