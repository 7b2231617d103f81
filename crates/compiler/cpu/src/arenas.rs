//! The memory for a call's temporaries, followed by each thread's scratch memory.

use parking_lot::Mutex;
use tensorkiln_error::Result;
use tensorkiln_limits::Budget;

use crate::memory::Pages;

/// Keeps one thread's scratch memory out of the pages that another's prefetcher walks.
const SCRATCH_ALIGNMENT: usize = 4096;

/// Arenas that no call is using. The executables of one back end share them, so that memory grows with the number
/// of concurrent calls and not with the number of shapes.
#[derive(Default)]
pub(crate) struct Arenas(Mutex<Vec<(usize, Pages)>>);

/// How one executable divides an arena.
pub(crate) struct ArenaLayout {
    /// Where the first thread's scratch memory starts, and how far on the next one's does.
    pub scratch: usize,
    pub scratch_stride: usize,
    bytes: usize,
    /// With it, each call gets a new arena with guards.
    #[cfg(feature = "guard-pages")]
    guarded: Option<tensorkiln_tensor::guard::GuardedLayout>,
}

impl ArenaLayout {
    pub fn new(temporary_bytes: usize, scratch_bytes: usize, threads: usize) -> Self {
        let scratch_stride = scratch_bytes.next_multiple_of(SCRATCH_ALIGNMENT);
        Self {
            scratch: temporary_bytes,
            scratch_stride,
            bytes: temporary_bytes.saturating_add(scratch_stride.saturating_mul(threads)),
            #[cfg(feature = "guard-pages")]
            guarded: None,
        }
    }

    /// `layout` has the temporaries, and gets each thread's scratch memory.
    #[cfg(feature = "guard-pages")]
    pub fn guarded(
        mut layout: tensorkiln_tensor::guard::GuardedLayout,
        scratch_bytes: usize,
        threads: usize,
    ) -> Self {
        let mut place = || layout.place(scratch_bytes.next_multiple_of(align_of::<f64>()));
        let starts: Vec<_> = (0..threads.max(2)).map(|_| place()).collect();
        let (scratch, scratch_stride) = (starts[0], starts[1] - starts[0]);
        Self { scratch, scratch_stride, bytes: scratch + threads * scratch_stride, guarded: Some(layout) }
    }
}

impl Arenas {
    /// Calls `work` with the address of an arena.
    #[inline]
    pub fn with(
        &self,
        layout: &ArenaLayout,
        budget: &Budget,
        work: impl FnOnce(usize) -> Result<()>,
    ) -> Result<()> {
        // An arena counts against the call that is using it, whichever call made it.
        let _charge = budget.charge(layout.bytes)?;
        #[cfg(feature = "guard-pages")]
        if let Some(guarded) = &layout.guarded {
            return work(guarded.allocate()?.as_mut_ptr().expose_provenance());
        }
        let idle = self.0.lock().pop().filter(|(size, _)| *size >= layout.bytes);
        let arena = idle.map_or_else(|| Pages::new(layout.bytes).map(|pages| (layout.bytes, pages)), Ok)?;
        let outcome = work(arena.1.as_ptr().expose_provenance());
        self.0.lock().push(arena);
        outcome
    }
}
