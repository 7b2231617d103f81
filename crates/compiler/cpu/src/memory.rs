//! Large blocks of memory: arenas and packed weights.

use memmap2::MmapMut;
use tensorkiln_error::{Error, ErrorKind, Result};
use tensorkiln_tensor::AlignedBytes;
use tensorkiln_tensor::guard::GuardedLayout;
use tensorkiln_tensor::limits::Charge;

const HUGE_PAGE: usize = 2 << 20;

/// Memory that starts on a cache line, and whose contents are undefined until they are written.
pub(crate) enum Block {
    Small(AlignedBytes),
    /// Huge pages are several times quicker to touch for the first time, and spare the TLB ever after.
    Large(MmapMut, #[expect(dead_code, reason = "held for its drop")] Charge),
    Guarded(MmapMut),
}

impl Block {
    pub fn new(bytes: usize) -> Result<Self> {
        if bytes < HUGE_PAGE || GuardedLayout::if_wanted().is_some() {
            return AlignedBytes::uninitialized(bytes).map(Self::Small);
        }
        let exhausted =
            |_| Error::new(ErrorKind::ResourceExhausted, format!("cannot allocate {bytes} bytes"));
        let charge = Charge::new(bytes)?;
        let mapping = MmapMut::map_anon(bytes.saturating_add(HUGE_PAGE)).map_err(exhausted)?;
        let block = Self::Large(mapping, charge);
        prefer_huge_pages(block.as_ptr(), bytes);
        Ok(block)
    }

    pub fn as_ptr(&self) -> *mut u8 {
        match self {
            Self::Small(bytes) => bytes.as_ptr(),
            Self::Guarded(mapping) => mapping.as_ptr().cast_mut(),
            Self::Large(mapping, _) => {
                mapping.as_ptr().cast_mut().map_addr(|at| at.next_multiple_of(HUGE_PAGE))
            }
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
