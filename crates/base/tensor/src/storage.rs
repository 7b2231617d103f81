//! The memory behind tensors.
#![allow(unsafe_code)]

use std::alloc::{self, Layout};
use std::any::Any;
use std::fs::File;
use std::io::{self, Read};
use std::ops::{Deref, Range};
use std::path::Path;
use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use memmap2::{Mmap, MmapMut};
use tensorkiln_error::{Error, ErrorKind, Result};

use crate::guard::GuardedLayout;
use crate::limits::Charge;

const CACHE_LINE: usize = 64;

/// What `malloc` gives anyway. Asking for more makes zeroed memory eager and small blocks slow.
const ALLOCATOR_ALIGNMENT: usize = 16;

/// An owned block of memory that starts on a cache line, unless it is [guarded](crate::guard).
pub struct AlignedBytes {
    start: *mut u8,
    block: Block,
    _charge: Charge,
}

enum Block {
    Heap(NonNull<u8>, Layout),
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
        let _charge = Charge::new(len)?;
        if let Some(mut guarded) = GuardedLayout::if_wanted() {
            let offset = guarded.place(len);
            let mut pages = guarded.allocate()?;
            let start = pages.as_mut_ptr().wrapping_add(offset);
            return Ok(Self { start, block: Block::Guarded(pages), _charge });
        }
        // SAFETY: the layout is never empty.
        let block = NonNull::new(unsafe { allocator(layout) }).ok_or_else(exhausted)?;
        let start = block.as_ptr().map_addr(|address| address.next_multiple_of(CACHE_LINE));
        Ok(Self { start, block: Block::Heap(block, layout), _charge })
    }

    pub fn as_ptr(&self) -> *mut u8 {
        self.start
    }
}

impl Drop for AlignedBytes {
    fn drop(&mut self) {
        if let Block::Heap(block, layout) = self.block {
            // SAFETY: the block came from the global allocator with this layout.
            unsafe { alloc::dealloc(block.as_ptr(), layout) }
        }
    }
}

/// A read-only file in memory. Clones share the mapping.
#[derive(Clone)]
pub struct MappedFile {
    memory: Arc<Mmap>,
    is_copy: bool,
}

static COPIES_FILES: AtomicBool = AtomicBool::new(false);

impl MappedFile {
    /// Makes this process read the files that it opens from now on into memory of its own. That costs memory, and
    /// is for a server, which must outlive whatever is done to its models' files.
    pub fn copy_from_now_on() {
        COPIES_FILES.store(true, Ordering::Relaxed);
    }

    /// The file must not be rewritten in place while it is mapped; replacing or deleting it is fine.
    pub fn open(path: &Path) -> io::Result<Self> {
        let (mut file, is_copy) = (File::open(path)?, COPIES_FILES.load(Ordering::Relaxed));
        let memory = if is_copy {
            let mut copy = MmapMut::map_anon(file.metadata()?.len().try_into().map_err(io::Error::other)?)?;
            file.read_exact(&mut copy)?;
            copy.make_read_only()?
        } else {
            // SAFETY: the mapping is read-only, and the documented contract rules out changes to the file.
            unsafe { Mmap::map(&file) }?
        };
        Ok(Self { memory: Arc::new(memory), is_copy })
    }

    /// Takes these pages out of resident memory. Reading them again brings them back.
    pub fn release(&self, range: Range<usize>) {
        #[cfg(unix)]
        if !self.is_copy && self.memory.get(range.clone()).is_some_and(|bytes| !bytes.is_empty()) {
            let advice = memmap2::UncheckedAdvice::DontNeed;
            // SAFETY: the range is inside a read-only file mapping, whose pages reload with the same contents.
            // A failure only leaves them resident.
            let _ = unsafe { self.memory.unchecked_advise_range(advice, range.start, range.len()) };
        }
    }
}

impl Deref for MappedFile {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.memory
    }
}

/// Keeps a tensor's memory alive.
pub(crate) enum Owner {
    Aligned(#[expect(dead_code, reason = "held for its drop")] AlignedBytes),
    /// Any other memory that is the tensor's own, such as a `Vec`.
    Other(#[expect(dead_code, reason = "held for its drop")] Box<dyn Any + Send + Sync>),
    Mapped(MappedFile),
    /// Memory that a caller lent for one call.
    Borrowed(#[expect(dead_code, reason = "held for its drop")] Box<dyn Any + Send + Sync>),
}
