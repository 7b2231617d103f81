//! The elements of string tensors.

use std::borrow::Borrow;
use std::cmp::Ordering;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::num::NonZero;
use std::ops::{Bound, Deref, RangeBounds};
use std::sync::Arc;

use tensorkiln_error::Result;
use tensorkiln_limits::{Budget, Charge};

const MAX_INLINE: usize = 24;

/// Any bytes. Short ones, as most words are, lie inline and cost no more to copy than numbers. Longer ones share
/// their text.
#[derive(Clone)]
pub struct ByteString(Form);

#[derive(Clone)]
enum Form {
    /// Every string that fits has this form.
    Inline(Inline),
    Shared {
        text: Arc<(Vec<u8>, Charge)>,
        start: usize,
        end: usize,
    },
}

/// Whole words, which are copied four times as fast as fields of odd sizes.
#[derive(Clone, Copy, PartialEq)]
#[repr(C)]
struct Inline {
    /// With zeros after the end.
    bytes: [u8; MAX_INLINE],
    /// Zero is left to tell the other form.
    len_plus_one: NonZero<usize>,
}

impl ByteString {
    pub const fn new() -> Self {
        Self(Form::Inline(Inline { bytes: [0; MAX_INLINE], len_plus_one: NonZero::<usize>::MIN }))
    }

    /// Text that counts against the call's memory for as long as any string shares it.
    pub fn counted(text: Vec<u8>, budget: &Budget) -> Result<Self> {
        let charge = budget.charge(text.len())?;
        Ok(Self::owning(text, charge))
    }

    fn owning(text: Vec<u8>, charge: Charge) -> Self {
        let shared =
            |text: Vec<u8>| Self(Form::Shared { start: 0, end: text.len(), text: Arc::new((text, charge)) });
        Self::inline(&text).unwrap_or_else(|| shared(text))
    }

    #[inline]
    fn inline(text: &[u8]) -> Option<Self> {
        let mut bytes = [0; MAX_INLINE];
        bytes.get_mut(..text.len())?.copy_from_slice(text);
        Some(Self(Form::Inline(Inline {
            bytes,
            len_plus_one: NonZero::<usize>::MIN.saturating_add(text.len()),
        })))
    }

    #[inline]
    pub fn len(&self) -> usize {
        match self.0 {
            Form::Inline(inline) => inline.len_plus_one.get() - 1,
            Form::Shared { start, end, .. } => end - start,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    #[inline]
    #[must_use]
    pub fn slice(&self, range: impl RangeBounds<usize>) -> Self {
        let bounds: (Bound<usize>, Bound<usize>) = (range.start_bound().cloned(), range.end_bound().cloned());
        self.slice_ref(&self[..][bounds])
    }

    /// Shares the text if `part` lies in it.
    #[inline]
    #[must_use]
    pub fn slice_ref(&self, part: &[u8]) -> Self {
        match &self.0 {
            Form::Shared { text, .. }
                if part.len() > MAX_INLINE && text.0.as_ptr_range().contains(&part.as_ptr()) =>
            {
                let start = part.as_ptr().addr() - text.0.as_ptr().addr();
                Self(Form::Shared { text: text.clone(), start, end: start + part.len() })
            }
            _ => part.into(),
        }
    }
}

impl Deref for ByteString {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        match &self.0 {
            Form::Inline(inline) => &inline.bytes[..self.len()],
            Form::Shared { text, start, end } => &text.0[*start..*end],
        }
    }
}

impl From<&[u8]> for ByteString {
    #[inline]
    fn from(text: &[u8]) -> Self {
        Self::inline(text).unwrap_or_else(|| text.to_vec().into())
    }
}

impl From<Vec<u8>> for ByteString {
    fn from(text: Vec<u8>) -> Self {
        Self::owning(text, Charge::default())
    }
}

impl From<&str> for ByteString {
    fn from(text: &str) -> Self {
        text.as_bytes().into()
    }
}

impl From<String> for ByteString {
    fn from(text: String) -> Self {
        text.into_bytes().into()
    }
}

impl Default for ByteString {
    fn default() -> Self {
        Self::new()
    }
}

impl AsRef<[u8]> for ByteString {
    #[inline]
    fn as_ref(&self) -> &[u8] {
        self
    }
}

impl Borrow<[u8]> for ByteString {
    fn borrow(&self) -> &[u8] {
        self
    }
}

impl PartialEq for ByteString {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        match (&self.0, &other.0) {
            (Form::Inline(own), Form::Inline(other)) => own == other,
            _ => self[..] == other[..],
        }
    }
}

impl Eq for ByteString {}

impl Ord for ByteString {
    fn cmp(&self, other: &Self) -> Ordering {
        self[..].cmp(other)
    }
}

impl PartialOrd for ByteString {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl Hash for ByteString {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self[..].hash(state);
    }
}

impl fmt::Debug for ByteString {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "b\"{}\"", self.escape_ascii())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_slice_equals_a_copy_of_its_bytes() {
        let bytes: Vec<u8> = (0..70).collect();
        let whole = ByteString::from(&bytes[..]).slice(1..);
        for (start, end) in (0..69).flat_map(|start| (start..=69).map(move |end| (start, end))) {
            let part = whole.slice(start..end);
            assert_eq!(part[..], bytes[start + 1..end + 1]);
            assert_eq!(part, ByteString::from(part.to_vec()));
        }
        assert_ne!(ByteString::from("a"), ByteString::from("a\0"));
    }
}
