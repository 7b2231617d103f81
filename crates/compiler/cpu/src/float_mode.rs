//! Flushing subnormal numbers to zero, as TensorFlow's threads do. Some CPUs are a hundred times slower on them.
#![allow(unsafe_code)]

/// Flushes subnormals on this thread until it is dropped.
pub(crate) struct FlushToZero(control::Word);

impl FlushToZero {
    pub fn enable() -> Self {
        let before = control::read();
        control::write(before | control::FLUSH);
        Self(before)
    }
}

/// Runs `work` with subnormal numbers, as code that a program calls back expects.
pub fn with_subnormals<T>(work: impl FnOnce() -> T) -> T {
    let mode = FlushToZero(control::read());
    control::write(mode.0 & !control::FLUSH);
    work()
}

impl Drop for FlushToZero {
    fn drop(&mut self) {
        control::write(self.0);
    }
}

#[cfg(target_arch = "x86_64")]
mod control {
    use std::arch::asm;

    pub type Word = u32;
    /// Flush-to-zero for results, and denormals-are-zero for operands.
    pub const FLUSH: Word = 1 << 15 | 1 << 6;

    pub fn read() -> Word {
        let mut word = 0;
        // SAFETY: it only writes the word.
        unsafe { asm!("stmxcsr [{}]", in(reg) &raw mut word, options(nostack, preserves_flags)) };
        word
    }

    pub fn write(word: Word) {
        // SAFETY: the word is one that was read, with at most the two flush bits changed.
        unsafe { asm!("ldmxcsr [{}]", in(reg) &raw const word, options(nostack)) };
    }
}

#[cfg(target_arch = "aarch64")]
mod control {
    use std::arch::asm;

    pub type Word = u64;
    pub const FLUSH: Word = 1 << 24;

    pub fn read() -> Word {
        let word;
        // SAFETY: it only reads a register.
        unsafe { asm!("mrs {}, fpcr", out(reg) word, options(nostack, preserves_flags)) };
        word
    }

    pub fn write(word: Word) {
        // SAFETY: the word is one that was read, with at most the flush bit changed.
        unsafe { asm!("msr fpcr, {}", in(reg) word, options(nostack)) };
    }
}

#[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
mod control {
    pub type Word = u32;
    pub const FLUSH: Word = 0;

    pub fn read() -> Word {
        0
    }

    pub fn write(_: Word) {}
}
