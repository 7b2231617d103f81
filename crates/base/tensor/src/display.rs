use std::fmt;

use itertools::Itertools;

use crate::{Tensor, match_dtype};

impl Tensor {
    /// The element at a row-major position, as messages show it: `?` if it cannot be loaded. Panics if there is none.
    pub fn format_element(&self, position: usize) -> String {
        const TYPED: &str = "the type was just matched";
        if self.load().is_err() {
            return "?".to_owned();
        }
        match_dtype!(self.dtype(), T,
            Bool | Signed | Unsigned | Float => format!("{:?}", self.as_slice::<T>().expect(TYPED)[position]),
            Complex => self.as_slice::<T>().expect(TYPED)[position].to_string(),
            String => format!("{:?}", String::from_utf8_lossy(&self.as_slice::<T>().expect(TYPED)[position]));
            else unreachable!("every dtype is in a family"))
    }

    /// At most `limit` elements, flat: `[1, 2, 3, ...]`. A scalar has no brackets.
    pub fn summary(&self, limit: usize) -> String {
        if self.rank() == 0 {
            return self.format_element(0);
        }
        let shown = (0..self.len().min(limit)).map(|position| self.format_element(position));
        format!("[{}]", shown.chain((self.len() > limit).then(|| "...".to_owned())).format(", "))
    }
}

impl fmt::Debug for Tensor {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{} {}", self.shape(), self.summary(32))
    }
}
