//! Tensors whose elements are still in storage, and the ways of reading one without keeping all of it.

use std::borrow::Cow;
use std::ops::Range;
use std::slice;
use std::sync::Arc;

use tensorkiln_error::{Result, ensure};

use super::Tensor;
use crate::deferred::{BLOCK_BYTES, Deferred};
use crate::storage::Owner;
use crate::{DType, Shape, Source};

/// So much of a tensor is hashed, and nearly always tells it from another.
const HEAD_BYTES: usize = 256;

impl Tensor {
    /// Whether a stored tensor of this shape is worth deferring.
    pub fn can_defer(shape: &Shape) -> bool {
        shape.dtype().is_number() && shape.byte_size() > 4 * BLOCK_BYTES
    }

    /// Numbers that are read from `source` when they are first needed, which may fail. Views of it read nothing.
    /// Like the rest of a model, it counts against no call's memory.
    pub fn deferred(shape: Shape, source: impl Source + 'static) -> Result<Self> {
        ensure!(Self::can_defer(&shape), "{shape} cannot be deferred");
        let deferred = Deferred::new(shape.byte_size(), Box::new(source))?;
        Ok(Self { shape, data: deferred.as_ptr(), owner: Arc::new(Owner::Deferred(Box::new(deferred))) })
    }

    /// What this tensor is deferred in, and where it starts there.
    #[inline]
    fn storage(&self) -> Option<(&Deferred, usize)> {
        let Owner::Deferred(deferred) = &*self.owner else { return None };
        Some((deferred, self.data.addr() - deferred.as_ptr().addr()))
    }

    /// Whether every element is in memory.
    #[inline]
    pub fn is_loaded(&self) -> bool {
        self.storage().is_none_or(|(deferred, start)| deferred.holds(start..start + self.shape.byte_size()))
    }

    /// Brings every element into memory, for good. Whoever reads through [`Self::as_ptr`] calls this first.
    #[inline]
    pub fn load(&self) -> Result<()> {
        self.storage()
            .map_or(Ok(()), |(deferred, start)| deferred.load(start..start + self.shape.byte_size()))
    }

    /// Some of the bytes, which alone are loaded.
    #[inline]
    pub fn bytes_in(&self, range: Range<usize>) -> Result<&[u8]> {
        self.check_bytes(&range)?;
        if let Some((deferred, start)) = self.storage() {
            deferred.load(start + range.start..start + range.end)?;
        }
        // SAFETY: the range is inside the tensor and loaded. Numbers and booleans have no padding.
        Ok(unsafe { slice::from_raw_parts(self.data.add(range.start), range.len()) })
    }

    /// Copies the bytes from `offset` on, and loads none.
    pub fn read_bytes(&self, offset: usize, into: &mut [u8]) -> Result<()> {
        let range = offset..offset.saturating_add(into.len());
        self.check_bytes(&range)?;
        match self.storage() {
            Some((deferred, start)) if !deferred.holds(start + range.start..start + range.end) => {
                deferred.read(start + offset, into)
            }
            _ => self.bytes_in(range).map(|bytes| into.copy_from_slice(bytes)),
        }
    }

    /// All the bytes in pieces of whole elements, of which only a short first one is loaded. Tensors of one size are
    /// cut alike.
    pub fn byte_chunks(&self) -> impl Iterator<Item = Result<Cow<'_, [u8]>>> {
        const CHUNK_BYTES: usize = 64 << 10;
        let len = self.shape.byte_size();
        let mut is_loaded = None;
        let rest = (HEAD_BYTES..len).step_by(CHUNK_BYTES).map(move |start| {
            let range = start..len.min(start + CHUNK_BYTES);
            if *is_loaded.get_or_insert_with(|| self.is_loaded()) {
                return self.bytes_in(range).map(Cow::from);
            }
            let mut chunk = vec![0; range.len()];
            self.read_bytes(start, &mut chunk).map(|()| chunk.into())
        });
        std::iter::once(self.head().map(Cow::from)).chain(rest)
    }

    /// The same elements in memory, for a reader that is soon done with them. This tensor does not keep them.
    pub fn loaded_briefly(&self) -> Result<Self> {
        if self.is_loaded() { Ok(self.clone()) } else { self.copied() }
    }

    pub(super) fn head(&self) -> Result<&[u8]> {
        self.bytes_in(0..self.shape.byte_size().min(HEAD_BYTES))
    }

    #[inline]
    fn check_bytes(&self, range: &Range<usize>) -> Result<()> {
        ensure!(self.dtype() != DType::String, "strings have no fixed-size form");
        let inside = range.start <= range.end && range.end <= self.shape.byte_size();
        ensure!(inside, "{} has no bytes {range:?}", self.shape);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::hash::{BuildHasher, RandomState};
    use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

    use tensorkiln_error::bad_model;

    use super::*;

    /// Insists on whole blocks, and fails once it is broken.
    struct Fragile(Tensor, Arc<AtomicBool>);

    impl Source for Fragile {
        fn read(&self, start: usize, into: &mut [u8]) -> Result<()> {
            let is_last = start + into.len() == self.0.shape().byte_size();
            assert!(start.is_multiple_of(BLOCK_BYTES) && (is_last || into.len().is_multiple_of(BLOCK_BYTES)));
            if self.1.load(Relaxed) { Err(bad_model!("broken")) } else { self.0.read_bytes(start, into) }
        }
    }

    /// A plain tensor, the same one deferred, and the switch that breaks its source.
    fn pair() -> (Tensor, Tensor, Arc<AtomicBool>) {
        let plain = Tensor::from_vec(&[100, 333], (0..33300).collect()).unwrap();
        let is_broken = Arc::<AtomicBool>::default();
        let deferred = Tensor::deferred(plain.shape().clone(), Fragile(plain.clone(), is_broken.clone()));
        (plain, deferred.unwrap(), is_broken)
    }

    #[test]
    fn views_copies_comparisons_and_hashes_leave_it_in_storage() {
        let (plain, deferred, _) = pair();
        let hasher = RandomState::new();
        for rows in [0..100, 3..50, 97..100, 7..7] {
            let [plain, deferred] = [&plain, &deferred].map(|tensor| tensor.rows(rows.clone()).unwrap());
            assert_eq!(deferred, plain);
            assert_eq!(hasher.hash_one(&deferred), hasher.hash_one(&plain));
            assert_eq!(deferred.loaded_briefly().unwrap().as_bytes(), plain.as_bytes());
        }
        let mut other = plain.clone();
        other.as_mut_slice::<i32>().unwrap()[33299] = 0;
        assert_ne!(deferred, other);
        assert!(!deferred.row(20).unwrap().is_loaded());
    }

    #[test]
    fn what_was_loaded_outlives_the_source() {
        let (plain, deferred, is_broken) = pair();
        let row = |tensor: &Tensor, index| Ok(tensor.row(index)?.as_slice::<i32>()?.to_vec());
        assert_eq!(row(&deferred, 40), row(&plain, 40));
        is_broken.store(true, Relaxed);
        assert_eq!(row(&deferred, 40), row(&plain, 40));
        assert_eq!(row(&deferred, 60), Err(bad_model!("broken")));
        assert!(deferred.as_bytes().is_err() && deferred.copied().is_err());
        assert_eq!(deferred.summary(2), "[?, ?, ...]");
        is_broken.store(false, Relaxed);
        assert_eq!(deferred.as_bytes(), plain.as_bytes());
    }
}
