//! A mode for tests and fuzzers, in which each buffer lies against a page that cannot be touched, so that code which
//! leaves its buffer faults at once. Sanitisers cannot do that for generated code.
#![allow(unsafe_code)]

use std::cell::Cell;
use std::ops::Range;

use memmap2::MmapMut;
use tensorkiln_error::{Error, ErrorKind, Result};

/// A multiple of every system's page.
const PAGE: usize = 64 << 10;

/// The end of a buffer that touches its guard. The other has the rest of a page before its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Edge {
    Start,
    End,
}

thread_local! {
    static EDGE: Cell<Option<Edge>> = const { Cell::new(None) };
}

/// Guards the tensors that `work` makes on this thread, and the working memory of the code that it compiles.
pub fn with_guards<T>(edge: Edge, work: impl FnOnce() -> T) -> T {
    struct Restore(Option<Edge>);

    impl Drop for Restore {
        fn drop(&mut self) {
            EDGE.set(self.0);
        }
    }

    let _restore = Restore(EDGE.replace(Some(edge)));
    work()
}

pub fn is_wanted() -> bool {
    EDGE.get().is_some()
}

/// Pages that hold one guarded buffer, and its start, if this thread is inside [`with_guards`].
pub(crate) fn allocate_if_wanted(bytes: usize) -> Result<Option<(MmapMut, *mut u8)>> {
    let Some(mut layout) = GuardedLayout::if_wanted() else { return Ok(None) };
    let (offset, mut pages) = (layout.place(bytes), layout.allocate()?);
    let start = pages.as_mut_ptr().wrapping_add(offset);
    Ok(Some((pages, start)))
}

/// Buffers in one block, with guards between and around them.
#[derive(Clone)]
pub struct GuardedLayout {
    edge: Edge,
    /// The pages that may be touched.
    open: Vec<Range<usize>>,
    len: usize,
}

impl GuardedLayout {
    /// An empty layout, if this thread is inside [`with_guards`].
    #[inline]
    pub fn if_wanted() -> Option<Self> {
        EDGE.get().map(|edge| Self { edge, open: Vec::new(), len: PAGE })
    }

    /// Adds a buffer, and gives its offset, which any power of two up to a page divides if it divides `bytes`.
    pub fn place(&mut self, bytes: usize) -> usize {
        let pages = self.len..self.len.saturating_add(bytes.div_ceil(PAGE).saturating_mul(PAGE));
        self.len = pages.end.saturating_add(PAGE);
        self.open.push(pages.clone());
        match self.edge {
            Edge::Start => pages.start,
            Edge::End => pages.end - bytes,
        }
    }

    /// Zeroed memory. Only the buffers may be touched, and only through raw pointers.
    pub fn allocate(&self) -> Result<MmapMut> {
        let failed = |error| Error::new(ErrorKind::ResourceExhausted, format!("cannot map guards: {error}"));
        let mut block = MmapMut::map_anon(self.len).map_err(failed)?;
        for guard in self.open.iter().map(|pages| pages.end).chain([0]) {
            // SAFETY: the page is inside the new mapping, to which nothing refers yet.
            unsafe { forbid(block.as_mut_ptr().add(guard)) }.map_err(failed)?;
        }
        Ok(block)
    }
}

#[cfg(unix)]
unsafe fn forbid(page: *mut u8) -> std::io::Result<()> {
    // SAFETY: the caller owns the page, and will not touch it.
    match unsafe { libc::mprotect(page.cast(), PAGE, libc::PROT_NONE) } {
        0 => Ok(()),
        _ => Err(std::io::Error::last_os_error()),
    }
}

#[cfg(windows)]
unsafe fn forbid(page: *mut u8) -> std::io::Result<()> {
    use windows_sys::Win32::System::Memory::{PAGE_NOACCESS, VirtualProtect};

    // SAFETY: the caller owns the page, and will not touch it.
    match unsafe { VirtualProtect(page.cast(), PAGE, PAGE_NOACCESS, &mut 0) } {
        0 => Err(std::io::Error::last_os_error()),
        _ => Ok(()),
    }
}
