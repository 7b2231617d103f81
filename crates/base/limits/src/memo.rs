use std::sync::{Mutex, OnceLock};

use tensorkiln_error::{Error, Result};

/// A result that is made once and kept, even an error, unless it is [one that may pass](Error::may_pass).
pub struct Memo<T> {
    result: OnceLock<Result<T>>,
    making: Mutex<()>,
}

impl<T> Memo<T> {
    pub fn is_made(&self) -> bool {
        self.result.get().is_some()
    }

    /// The value, if it has been made without an error.
    pub fn get(&self) -> Option<&T> {
        self.result.get()?.as_ref().ok()
    }

    #[inline]
    pub fn get_or_make(&self, make: impl FnOnce() -> Result<T>) -> Result<&T> {
        let result = match self.result.get() {
            Some(result) => result,
            None => self.make(make)?,
        };
        result.as_ref().map_err(Error::clone)
    }

    #[cold]
    fn make(&self, make: impl FnOnce() -> Result<T>) -> Result<&Result<T>> {
        let _one_at_a_time = self.making.lock();
        if let Some(result) = self.result.get() {
            return Ok(result);
        }
        match make() {
            Err(error) if error.may_pass() => Err(error),
            made => Ok(self.result.get_or_init(|| made)),
        }
    }
}

impl<T> Default for Memo<T> {
    fn default() -> Self {
        Self { result: OnceLock::new(), making: Mutex::default() }
    }
}

impl<T> From<T> for Memo<T> {
    fn from(value: T) -> Self {
        Self { result: Ok(value).into(), making: Mutex::default() }
    }
}

impl<T: Clone> Clone for Memo<T> {
    fn clone(&self) -> Self {
        Self { result: self.result.clone(), making: Mutex::default() }
    }
}
