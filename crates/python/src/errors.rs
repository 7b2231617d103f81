use pyo3::{PyErr, Python, import_exception};
use tensorkiln::ErrorKind;

import_exception!(tensorkiln._errors, BadModelError);
import_exception!(tensorkiln._errors, DeadlineExceededError);
import_exception!(tensorkiln._errors, Error);
import_exception!(tensorkiln._errors, FileError);
import_exception!(tensorkiln._errors, InvalidArgumentError);
import_exception!(tensorkiln._errors, ResourceExhaustedError);
import_exception!(tensorkiln._errors, UnsupportedError);

pub fn import_types(py: Python) {
    py.get_type::<BadModelError>();
    py.get_type::<DeadlineExceededError>();
    py.get_type::<Error>();
    py.get_type::<FileError>();
    py.get_type::<InvalidArgumentError>();
    py.get_type::<ResourceExhaustedError>();
    py.get_type::<UnsupportedError>();
}

/// Lets `?` take both Tensorkiln's errors and Python's.
pub enum Failure {
    Own(tensorkiln::Error),
    Python(PyErr),
}

pub type Result<T> = std::result::Result<T, Failure>;

impl Failure {
    /// Says which input a failure to read one is about.
    pub fn of_input(self, name: &str) -> Self {
        match self {
            Self::Own(error) => Self::Own(error.context(format_args!("input {name:?}"))),
            python => python,
        }
    }
}

impl From<tensorkiln::Error> for Failure {
    fn from(error: tensorkiln::Error) -> Self {
        Self::Own(error)
    }
}

impl From<PyErr> for Failure {
    fn from(error: PyErr) -> Self {
        Self::Python(error)
    }
}

impl From<Failure> for PyErr {
    fn from(failure: Failure) -> Self {
        let error = match failure {
            Failure::Own(error) => error,
            Failure::Python(error) => return error,
        };
        let new_error = match error.kind() {
            ErrorKind::BadModel => BadModelError::new_err,
            ErrorKind::InvalidArgument => InvalidArgumentError::new_err,
            ErrorKind::Unsupported => UnsupportedError::new_err,
            ErrorKind::Io => FileError::new_err,
            ErrorKind::ResourceExhausted => ResourceExhaustedError::new_err,
            ErrorKind::Timeout => DeadlineExceededError::new_err,
            _ => Error::new_err,
        };
        new_error(error.to_string())
    }
}
