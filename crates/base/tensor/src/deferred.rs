//! Stored bytes that enter memory only when they are read.
//!
//! Most weights are read once, to be packed, and of an embedding table only some rows. Mapping their file would
//! save as much memory, but a mapping changes, or faults, when the file does.
#![allow(unsafe_code)]

use std::ops::Range;
use std::slice;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Mutex, PoisonError};

use itertools::Itertools;
use memmap2::{MmapOptions, MmapRaw};
use tensorkiln_error::{Error, ErrorKind, Result};

/// Sources are read in whole blocks, of which only the last may be shorter.
pub const BLOCK_BYTES: usize = 4096;

/// Where the bytes of a [deferred tensor](crate::Tensor::deferred) come from.
pub trait Source: Send + Sync {
    /// Fills `into` with the blocks from byte `start` on. It gives the same bytes each time, or fails.
    fn read(&self, start: usize, into: &mut [u8]) -> Result<()>;
}

impl Source for bytes::Bytes {
    fn read(&self, start: usize, into: &mut [u8]) -> Result<()> {
        into.copy_from_slice(&self[start..][..into.len()]);
        Ok(())
    }
}

/// Reserves addresses for all the bytes, so that they never move, and fills each block when it is first needed.
pub(crate) struct Deferred {
    source: Box<dyn Source>,
    memory: MmapRaw,
    is_loaded: Box<[AtomicBool]>,
    missing_blocks: AtomicUsize,
    loading: Mutex<()>,
}

impl Deferred {
    pub fn new(len: usize, source: Box<dyn Source>) -> Result<Self> {
        let exhausted = |_| Error::new(ErrorKind::ResourceExhausted, format!("cannot reserve {len} bytes"));
        let memory: MmapRaw =
            MmapOptions::new().len(len).no_reserve_swap().map_anon().map_err(exhausted)?.into();
        // One row must not bring in a huge page.
        #[cfg(target_os = "linux")]
        let _ = memory.advise(memmap2::Advice::NoHugePage);
        let blocks = len.div_ceil(BLOCK_BYTES);
        let is_loaded = (0..blocks).map(|_| AtomicBool::new(false)).collect();
        Ok(Self { source, memory, is_loaded, missing_blocks: blocks.into(), loading: Mutex::default() })
    }

    pub fn as_ptr(&self) -> *mut u8 {
        self.memory.as_mut_ptr()
    }

    #[inline]
    pub fn holds(&self, range: Range<usize>) -> bool {
        self.missing_blocks.load(Acquire) == 0
            || self.is_loaded[blocks_of(range)].iter().all(|block| block.load(Acquire))
    }

    /// After this the bytes are in memory, and never change.
    #[inline]
    pub fn load(&self, range: Range<usize>) -> Result<()> {
        if self.holds(range.clone()) { Ok(()) } else { self.load_missing(blocks_of(range)) }
    }

    #[cold]
    fn load_missing(&self, blocks: Range<usize>) -> Result<()> {
        let _alone = self.loading.lock().unwrap_or_else(PoisonError::into_inner);
        let missing =
            blocks.filter(|&block| !self.is_loaded[block].load(Acquire)).map(|block| block..block + 1);
        for run in missing.coalesce(|a, b| if a.end == b.start { Ok(a.start..b.end) } else { Err((a, b)) }) {
            let bytes = self.bytes_of(run.clone());
            #[cfg(target_os = "linux")]
            if bytes.len() >= crate::storage::HUGE_PAGE {
                let _ = self.memory.advise_range(memmap2::Advice::HugePage, bytes.start, bytes.len());
            }
            // SAFETY: the run is inside the memory. Nobody reads a missing block, and only the lock's holder writes one.
            let target = unsafe { slice::from_raw_parts_mut(self.as_ptr().add(bytes.start), bytes.len()) };
            self.source.read(bytes.start, target)?;
            self.is_loaded[run.clone()].iter().for_each(|block| block.store(true, Release));
            self.missing_blocks.fetch_sub(run.len(), Release);
        }
        Ok(())
    }

    /// Reads any bytes from the source, and keeps none.
    pub fn read(&self, mut start: usize, mut into: &mut [u8]) -> Result<()> {
        while !into.is_empty() {
            let (skipped, whole) = (start % BLOCK_BYTES, into.len() / BLOCK_BYTES * BLOCK_BYTES);
            let taken = if skipped == 0 && whole > 0 {
                self.source.read(start, &mut into[..whole])?;
                whole
            } else {
                let bytes = self.bytes_of(blocks_of(start..start + 1));
                let block = &mut [0; BLOCK_BYTES][..bytes.len()];
                self.source.read(bytes.start, block)?;
                let taken = into.len().min(block.len() - skipped);
                into[..taken].copy_from_slice(&block[skipped..][..taken]);
                taken
            };
            (start, into) = (start + taken, &mut into[taken..]);
        }
        Ok(())
    }

    fn bytes_of(&self, blocks: Range<usize>) -> Range<usize> {
        blocks.start * BLOCK_BYTES..self.memory.len().min(blocks.end * BLOCK_BYTES)
    }
}

#[inline]
fn blocks_of(bytes: Range<usize>) -> Range<usize> {
    if bytes.is_empty() { 0..0 } else { bytes.start / BLOCK_BYTES..bytes.end.div_ceil(BLOCK_BYTES) }
}
