//! The memory behind tensors.
#![allow(unsafe_code)]

use std::alloc::{self, Layout};
use std::any::Any;
use std::ptr::NonNull;

use memmap2::MmapMut;
use tensorkiln_error::{Error, ErrorKind, Result};
use tensorkiln_limits::Charge;

use crate::deferred::Deferred;

const CACHE_LINE: usize = 64;

#[cfg(target_os = "linux")]
pub(crate) const HUGE_PAGE: usize = 2 << 20;

/// What `malloc` gives anyway. Asking for more makes zeroed memory eager and small blocks slow.
const ALLOCATOR_ALIGNMENT: usize = 16;

/// An owned block of memory that starts on a cache line, unless it has guard pages.
pub struct AlignedBytes {
    start: *mut u8,
    allocation: Allocation,
}

enum Allocation {
    Heap(NonNull<u8>, Layout),
    #[cfg(feature = "guard-pages")]
    Guarded(#[expect(dead_code, reason = "held for its drop")] MmapMut),
}

// SAFETY: the block is plain memory that this value alone owns.
unsafe impl Send for AlignedBytes {}
// SAFETY: as above; shared access only hands out a raw pointer.
unsafe impl Sync for AlignedBytes {}

impl AlignedBytes {
    pub fn zeroed(len: usize) -> Result<Self> {
        Self::allocate(len, alloc::alloc_zeroed)
    }

    /// Whoever reads through [`Self::as_ptr`] must have written those bytes first.
    pub fn uninitialized(len: usize) -> Result<Self> {
        Self::allocate(len, alloc::alloc)
    }

    fn allocate(len: usize, allocator: unsafe fn(Layout) -> *mut u8) -> Result<Self> {
        let exhausted = || Error::new(ErrorKind::ResourceExhausted, format!("cannot allocate {len} bytes"));
        let layout = Layout::from_size_align(len.saturating_add(CACHE_LINE), ALLOCATOR_ALIGNMENT)
            .map_err(|_| exhausted())?;
        #[cfg(feature = "guard-pages")]
        if let Some((pages, start)) = crate::guard::allocate_if_wanted(len)? {
            return Ok(Self { start, allocation: Allocation::Guarded(pages) });
        }
        // SAFETY: the layout is never empty.
        let block = NonNull::new(unsafe { allocator(layout) }).ok_or_else(exhausted)?;
        let start = block.as_ptr().map_addr(|address| address.next_multiple_of(CACHE_LINE));
        Ok(Self { start, allocation: Allocation::Heap(block, layout) })
    }

    pub fn as_ptr(&self) -> *mut u8 {
        self.start
    }
}

impl Drop for AlignedBytes {
    fn drop(&mut self) {
        match self.allocation {
            // SAFETY: the block came from the global allocator with this layout.
            Allocation::Heap(block, layout) => unsafe { alloc::dealloc(block.as_ptr(), layout) },
            #[cfg(feature = "guard-pages")]
            Allocation::Guarded(_) => {}
        }
    }
}

/// Zeroed memory that is about to be filled whole, for which huge pages are several times quicker.
pub fn large_buffer(len: usize) -> std::io::Result<impl AsRef<[u8]> + AsMut<[u8]> + Send + 'static> {
    let memory = MmapMut::map_anon(len)?;
    #[cfg(target_os = "linux")]
    let _ = memory.advise(memmap2::Advice::HugePage);
    Ok(memory)
}

/// Keeps a tensor's memory alive.
pub(crate) enum Owner {
    Aligned(#[expect(dead_code, reason = "held for its drop")] AlignedBytes, Charge),
    /// Any other memory that is the tensor's own, such as a `Vec`.
    Other(#[expect(dead_code, reason = "held for its drop")] Box<dyn Any + Send + Sync>, Charge),
    Deferred(Box<Deferred>),
    /// Memory that a caller lent for one call.
    Borrowed(#[expect(dead_code, reason = "held for its drop")] Box<dyn Any + Send + Sync>),
}
