//! Executable memory.

use memmap2::{Mmap, MmapMut};
use tensorkiln_error::{Error, ErrorKind, Result};

pub(crate) struct Code {
    memory: Mmap,
    entry: usize,
}

impl Code {
    pub fn new((bytes, entry): (Vec<u8>, usize)) -> Result<Self> {
        let refused =
            |error| Error::new(ErrorKind::ResourceExhausted, format!("cannot map memory for code: {error}"));
        let mut memory = MmapMut::map_anon(bytes.len()).map_err(refused)?;
        memory.copy_from_slice(&bytes);
        Ok(Self { memory: memory.make_exec().map_err(refused)?, entry })
    }

    #[inline]
    pub fn entry(&self) -> *const u8 {
        self.memory.as_ptr().wrapping_add(self.entry)
    }
}
