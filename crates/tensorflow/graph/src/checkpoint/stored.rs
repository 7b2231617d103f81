//! A tensor's bytes in a file that may change at any moment.

use std::ops::Range;
use std::sync::Arc;

use crc_fast::{CrcAlgorithm, Digest};
use tensorkiln_error::Result;
use tensorkiln_limits::Budget;
use tensorkiln_tensor::{BLOCK_BYTES, Source};

use super::checksum::masked;
use crate::files::{OpenFile, changed_error};

/// Small enough to stay in cache between being read and being summed.
const SCAN_BYTES: usize = 32 * BLOCK_BYTES;

/// A part of a file that gives the bytes which it held when it was scanned, or else an error.
pub(crate) struct Stored {
    file: Arc<OpenFile>,
    start: usize,
    /// The state of the CRC before each block, and after the last. Any run of blocks leads from one to another.
    states: Vec<u32>,
}

impl Stored {
    /// Reads the range once and keeps none of it. Also gives its [`super::checksum`].
    pub fn scan(file: Arc<OpenFile>, range: Range<usize>, budget: &Budget) -> Result<(Self, u32)> {
        let mut digest = Digest::new(CrcAlgorithm::Crc32Iscsi);
        let mut states = vec![digest.get_state() as u32];
        let mut buffer = vec![0; range.len().min(SCAN_BYTES)];
        for offset in range.clone().step_by(SCAN_BYTES) {
            budget.poll()?;
            let chunk = &mut buffer[..SCAN_BYTES.min(range.end - offset)];
            file.read_at(offset, chunk)?;
            states.extend(chunk.chunks(BLOCK_BYTES).map(|block| {
                digest.update(block);
                digest.get_state() as u32
            }));
        }
        Ok((Self { file, start: range.start, states }, masked(&digest)))
    }
}

impl Source for Stored {
    fn read(&self, start: usize, into: &mut [u8]) -> Result<()> {
        let [before, after] = [start, start + into.len()].map(|end| self.states[end.div_ceil(BLOCK_BYTES)]);
        let mut digest = Digest::new_with_init_state(CrcAlgorithm::Crc32Iscsi, before.into());
        for (offset, chunk) in (self.start + start..).step_by(SCAN_BYTES).zip(into.chunks_mut(SCAN_BYTES)) {
            self.file.read_at(offset, chunk)?;
            digest.update(chunk);
        }
        if digest.get_state() as u32 == after { Ok(()) } else { Err(changed_error(&self.file.path)) }
    }
}
