//! Why a request failed, in the terms of both protocols.

use std::fmt::{self, Display};

use axum::http::StatusCode;
use tensorkiln::{Error, ErrorKind};
pub(crate) use tonic::Code;

/// gRPC sends the message in a header, and its clients refuse large ones.
const MAX_MESSAGE_BYTES: usize = 2000;

pub(crate) type Result<T, E = Status> = std::result::Result<T, E>;

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Status {
    pub code: Code,
    pub http: StatusCode,
    pub message: String,
}

impl Status {
    #[cold]
    pub fn new(code: Code, message: impl Display) -> Self {
        let mut message = message.to_string();
        message.truncate(message.floor_char_boundary(MAX_MESSAGE_BYTES));
        let http = match code {
            Code::InvalidArgument | Code::FailedPrecondition | Code::OutOfRange => StatusCode::BAD_REQUEST,
            Code::NotFound => StatusCode::NOT_FOUND,
            Code::ResourceExhausted => StatusCode::TOO_MANY_REQUESTS,
            Code::Unimplemented => StatusCode::NOT_IMPLEMENTED,
            Code::Unavailable => StatusCode::SERVICE_UNAVAILABLE,
            Code::DeadlineExceeded => StatusCode::GATEWAY_TIMEOUT,
            _ => StatusCode::INTERNAL_SERVER_ERROR,
        };
        Self { code, http, message }
    }

    /// `what` is beyond `--max_request_bytes`. Asking again will not help, so this is no 429.
    pub fn too_large(what: &str, limit: usize) -> Self {
        let message = format!("{what} more than the limit of {limit} bytes (--max_request_bytes)");
        Self { http: StatusCode::PAYLOAD_TOO_LARGE, ..Self::new(Code::ResourceExhausted, message) }
    }
}

/// The name in TensorFlow's `error.Code`, whose numbers are gRPC's.
pub(crate) fn code_name(code: Code) -> &'static str {
    const NAMES: [&str; 17] = [
        "OK",
        "CANCELLED",
        "UNKNOWN",
        "INVALID_ARGUMENT",
        "DEADLINE_EXCEEDED",
        "NOT_FOUND",
        "ALREADY_EXISTS",
        "PERMISSION_DENIED",
        "RESOURCE_EXHAUSTED",
        "FAILED_PRECONDITION",
        "ABORTED",
        "OUT_OF_RANGE",
        "UNIMPLEMENTED",
        "INTERNAL",
        "UNAVAILABLE",
        "DATA_LOSS",
        "UNAUTHENTICATED",
    ];
    NAMES[code as usize]
}

impl From<Error> for Status {
    fn from(error: Error) -> Self {
        let code = match error.kind() {
            ErrorKind::InvalidArgument => Code::InvalidArgument,
            ErrorKind::BadModel => Code::DataLoss,
            ErrorKind::Unsupported => Code::Unimplemented,
            ErrorKind::Io => Code::NotFound,
            ErrorKind::ResourceExhausted => Code::ResourceExhausted,
            ErrorKind::Timeout => Code::DeadlineExceeded,
            _ => Code::Internal,
        };
        Self::new(code, error)
    }
}

impl From<Status> for tonic::Status {
    fn from(status: Status) -> Self {
        Self::new(status.code, status.message)
    }
}

impl Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.message)
    }
}

/// A [`Status`] with a formatted message: `status!(NotFound, "no model {name}")`.
macro_rules! status {
    ($code:ident, $($message:tt)*) => {
        $crate::status::Status::new($crate::status::Code::$code, format_args!($($message)*))
    };
}
pub(crate) use status;
