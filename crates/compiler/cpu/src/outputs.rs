//! Memory for a call's results.
//!
//! The allocator hands large blocks straight back to the system, and touching fresh pages can take longer than
//! computing what goes in them. So a few blocks that callers have dropped wait here for the next call.
#![allow(unsafe_code)]

use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use tensorkiln_error::Result;
use tensorkiln_tensor::{Shape, Tensor};

use crate::memory::{Pages, prefer_huge_pages};

/// The C allocator reuses smaller blocks by itself.
const MIN_REUSED_BYTES: usize = 32 << 20;
const MAX_IDLE: usize = 4;

#[derive(Default)]
pub(crate) struct Outputs {
    /// With their sizes, the oldest first.
    idle: Mutex<Vec<(usize, Pages)>>,
}

/// A block while a tensor has it.
struct Lease {
    block: Option<(usize, Pages)>,
    home: Weak<Outputs>,
}

impl Outputs {
    /// # Safety
    /// As for [`Tensor::uninitialized`].
    #[inline]
    pub unsafe fn allocate(self: &Arc<Self>, shape: Shape) -> Result<Tensor> {
        let bytes = shape.byte_size();
        if bytes < MIN_REUSED_BYTES {
            // SAFETY: the caller's promise.
            let output = unsafe { Tensor::uninitialized(shape) }?;
            prefer_huge_pages(output.as_ptr(), bytes);
            return Ok(output);
        }
        let block = self.take(bytes).map_or_else(|| Pages::new(bytes), Ok)?;
        let data = block.as_ptr();
        let lease = Lease { block: Some((bytes, block)), home: Arc::downgrade(self) };
        // SAFETY: the block is aligned, has that size and is the lease's alone; the caller promised the rest.
        Ok(unsafe { Tensor::from_owned(shape, data, Box::new(lease)) })
    }

    /// If none fits then shapes have changed, and all are freed, so that they never add to the peak.
    fn take(&self, bytes: usize) -> Option<Pages> {
        let mut idle = self.idle.lock();
        let found = idle.iter().position(|(size, _)| *size == bytes).map(|position| idle.remove(position).1);
        if found.is_none() {
            idle.clear();
        }
        found
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        if let Some(home) = self.home.upgrade() {
            let mut idle = home.idle.lock();
            if idle.len() == MAX_IDLE {
                idle.remove(0);
            }
            idle.extend(self.block.take());
        }
    }
}

#[cfg(test)]
mod tests {
    use tensorkiln_tensor::DType;

    use super::*;

    #[test]
    fn a_block_is_reused_only_once_it_is_dropped() {
        let outputs = Arc::new(Outputs::default());
        // SAFETY: no element is read.
        let allocate = |bytes| unsafe { outputs.allocate(Shape::new(DType::U8, &[bytes]).unwrap()) }.unwrap();
        let mut held: Vec<_> = (0..=MAX_IDLE).map(|_| allocate(MIN_REUSED_BYTES)).collect();
        assert!(held[0].is_unique() && held[0].as_ptr() != held[1].as_ptr());
        let oldest_kept = held[1].as_ptr();
        drop(held);
        assert_eq!(outputs.idle.lock().len(), MAX_IDLE);
        assert_eq!(allocate(MIN_REUSED_BYTES).as_ptr(), oldest_kept);
        let _other = allocate(MIN_REUSED_BYTES + 1);
        assert!(outputs.idle.lock().is_empty());
    }
}
