//! The one error type of Tensorkiln. Internal: use it through the `tensorkiln` crate.

use std::fmt::{self, Display};

/// What went wrong, for callers that react differently to different failures.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The model's files are damaged or break TensorFlow's rules.
    BadModel,
    /// An argument, or a value computed from it, is not acceptable.
    InvalidArgument,
    /// The model or the request is valid, but Tensorkiln cannot run it.
    Unsupported,
    /// A file could not be read or written.
    Io,
    /// Memory, or another limit, ran out.
    ResourceExhausted,
    /// A wait or a call took longer than allowed.
    Timeout,
    /// The caller asked for the call to end.
    Interrupted,
    /// A bug in Tensorkiln.
    Internal,
}

/// A failure: its kind, a message that names the cause, and notes on where it happened.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Error(Box<Details>);

#[derive(Clone, PartialEq, Eq, Hash)]
struct Details {
    kind: ErrorKind,
    message: String,
    notes: Vec<(&'static str, String)>,
}

/// The result of whatever can fail.
pub type Result<T, E = Error> = std::result::Result<T, E>;

impl Error {
    /// An error with no notes.
    #[cold]
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self(Box::new(Details { kind, message: message.into(), notes: Vec::new() }))
    }

    /// What callers match on.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// The cause alone. `Display` adds the notes, one a line.
    pub fn message(&self) -> &str {
        &self.0.message
    }

    /// Whether the same work may succeed another time, so that no cache should keep this.
    #[doc(hidden)]
    pub fn may_pass(&self) -> bool {
        use ErrorKind::*;
        matches!(self.kind(), Io | ResourceExhausted | Timeout | Interrupted)
    }

    /// Adds a line such as `node: dense/MatMul (MatMul)` under the message.
    #[doc(hidden)]
    #[must_use]
    pub fn note(mut self, label: &'static str, text: impl Display) -> Self {
        self.0.notes.push((label, text.to_string()));
        self
    }

    #[doc(hidden)]
    pub fn has_note(&self, label: &str) -> bool {
        self.0.notes.iter().any(|(known, _)| *known == label)
    }

    /// Puts `context: ` before the message.
    #[doc(hidden)]
    #[must_use]
    pub fn context(mut self, context: impl Display) -> Self {
        self.0.message = format!("{context}: {}", self.0.message);
        self
    }

    #[doc(hidden)]
    #[must_use]
    pub fn with_kind(mut self, kind: ErrorKind) -> Self {
        self.0.kind = kind;
        self
    }
}

impl Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.0.message)?;
        let width = self.0.notes.iter().map(|(label, _)| label.len()).max().unwrap_or(0);
        for (label, text) in &self.0.notes {
            write!(f, "\n  {label}:{:pad$} {text}", "", pad = width - label.len())?;
        }
        Ok(())
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{:?}: {self}", self.0.kind)
    }
}

impl std::error::Error for Error {}

/// An [`ErrorKind::BadModel`] error with a formatted message.
#[macro_export]
macro_rules! bad_model {
    ($($message:tt)*) => { $crate::Error::new($crate::ErrorKind::BadModel, format!($($message)*)) };
}

/// An [`ErrorKind::InvalidArgument`] error with a formatted message.
#[macro_export]
macro_rules! invalid {
    ($($message:tt)*) => { $crate::Error::new($crate::ErrorKind::InvalidArgument, format!($($message)*)) };
}

/// An [`ErrorKind::Unsupported`] error with a formatted message.
#[macro_export]
macro_rules! unsupported {
    ($($message:tt)*) => { $crate::Error::new($crate::ErrorKind::Unsupported, format!($($message)*)) };
}

/// An [`ErrorKind::Internal`] error with a formatted message.
#[macro_export]
macro_rules! internal {
    ($($message:tt)*) => { $crate::Error::new($crate::ErrorKind::Internal, format!($($message)*)) };
}

/// Returns an [`ErrorKind::InvalidArgument`] error unless the condition holds.
#[macro_export]
macro_rules! ensure {
    ($condition:expr, $($message:tt)*) => {
        match $condition {
            true => {}
            false => return Err($crate::invalid!($($message)*).into()),
        }
    };
}

#[cfg(test)]
mod tests {
    #[test]
    fn notes_line_up_under_the_message() {
        let error =
            invalid!("index {} is too large", 7).note("node", "a (GatherV2)").note("inputs", "f32[3]");
        assert_eq!(error.to_string(), "index 7 is too large\n  node:   a (GatherV2)\n  inputs: f32[3]");
        assert_eq!(error.message(), "index 7 is too large");
    }
}
