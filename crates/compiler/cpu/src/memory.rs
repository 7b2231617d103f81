//! Large blocks of memory: arenas and packed weights.
#![allow(unsafe_code)]

use memmap2::MmapMut;
use tensorkiln_error::{Error, ErrorKind, Result};
use tensorkiln_tensor::AlignedBytes;

use crate::pool::Pool;

const HUGE_PAGE: usize = 2 << 20;

/// Memory that starts on a cache line, and whose contents are undefined until they are written.
pub(crate) enum Pages {
    Small(AlignedBytes),
    /// Huge pages are several times quicker to touch for the first time, and spare the TLB ever after.
    Large(MmapMut),
}

impl Pages {
    pub fn new(bytes: usize) -> Result<Self> {
        #[cfg(feature = "guard-pages")]
        if tensorkiln_tensor::guard::is_wanted() {
            return AlignedBytes::uninitialized(bytes).map(Self::Small);
        }
        if bytes < HUGE_PAGE {
            return AlignedBytes::uninitialized(bytes).map(Self::Small);
        }
        let exhausted =
            |_| Error::new(ErrorKind::ResourceExhausted, format!("cannot allocate {bytes} bytes"));
        let pages = Self::Large(MmapMut::map_anon(bytes.saturating_add(HUGE_PAGE)).map_err(exhausted)?);
        prefer_huge_pages(pages.as_ptr(), bytes);
        Ok(pages)
    }

    /// Has the threads take turns at bringing in huge pages. Two that met at one would both clear it.
    pub fn touch(&self, pool: &Pool) {
        let Self::Large(mapping) = self else { return };
        let start = self.as_ptr().expose_provenance();
        pool.run(mapping.len() / HUGE_PAGE - 1, &|page, _| {
            // SAFETY: the page lies within the mapping, whose contents are still undefined.
            unsafe { std::ptr::with_exposed_provenance_mut::<u8>(start + page * HUGE_PAGE).write_volatile(0) }
        });
    }

    pub fn as_ptr(&self) -> *mut u8 {
        match self {
            Self::Small(bytes) => bytes.as_ptr(),
            Self::Large(mapping) => mapping.as_ptr().cast_mut().map_addr(|at| at.next_multiple_of(HUGE_PAGE)),
        }
    }
}

/// Asks for the huge pages that lie wholly in a range, so that none is half used. Without them the memory still works.
pub(crate) fn prefer_huge_pages(start: *const u8, bytes: usize) {
    let skipped = start.align_offset(HUGE_PAGE);
    let whole = bytes.saturating_sub(skipped) / HUGE_PAGE * HUGE_PAGE;
    if whole > 0 {
        #[cfg(target_os = "linux")]
        // SAFETY: this advice changes neither the contents of memory nor who may reach it.
        unsafe {
            libc::madvise(start.wrapping_add(skipped).cast_mut().cast(), whole, libc::MADV_HUGEPAGE)
        };
    }
}
