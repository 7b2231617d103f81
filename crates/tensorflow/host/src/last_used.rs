use std::sync::Arc;

use parking_lot::Mutex;
use tensorkiln_error::Result;
use tensorkiln_tensor::Tensor;

/// What was made of an input that nearly always stays the same, such as a pattern or a tokenizer's model.
pub struct LastUsed<T>(Mutex<Option<(Tensor, Arc<T>)>>);

impl<T> Default for LastUsed<T> {
    fn default() -> Self {
        Self(Mutex::new(None))
    }
}

impl<T> LastUsed<T> {
    /// A constant is recognised by its address, however large it is.
    pub fn get(&self, input: Tensor, make: impl FnOnce(&Tensor) -> Result<T>) -> Result<Arc<T>> {
        if let Some((_, made)) = self.0.lock().as_ref().filter(|(known, _)| *known == input) {
            return Ok(made.clone());
        }
        let made = Arc::new(make(&input)?);
        *self.0.lock() = Some((input.detached()?, made.clone()));
        Ok(made)
    }
}
