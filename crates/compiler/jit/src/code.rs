//! Executable memory. It is written once, and only then made executable, so no page is ever both. That is also what
//! macOS allows without `MAP_JIT`.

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
        let memory = memory.make_exec().map_err(refused)?;
        // ARM's instruction caches do not see stores. This reaches those of every core.
        #[cfg(target_arch = "aarch64")]
        dynasmrt::cache_control::synchronize_icache(&memory);
        Ok(Self { memory, entry })
    }

    #[inline]
    pub fn entry(&self) -> *const u8 {
        self.memory.as_ptr().wrapping_add(self.entry)
    }
}

/// Makes this core drop the instructions that it has fetched ahead, which on ARM may be those of older code at the
/// same address. A thread calls this between being handed generated code and running it.
#[inline]
pub fn see_new_code() {
    #[cfg(target_arch = "aarch64")]
    dynasmrt::cache_control::prepare_for_execution(&[]);
}
