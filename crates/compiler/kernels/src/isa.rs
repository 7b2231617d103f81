//! Which SIMD instruction set the kernels run on.

use std::fmt;

use fearless_simd::{Level, Simd, dispatch, prelude::*};

/// An instruction set that this processor has. It prints as its name, such as `avx2`.
#[derive(Clone, Copy, Debug)]
pub struct Isa(pub(crate) Level, &'static str);

impl Isa {
    /// All that this processor has, from the narrowest on.
    pub fn available() -> Vec<Self> {
        let best = Level::new();
        #[cfg(target_arch = "x86_64")]
        let levels = [
            (best.as_sse2().map(Level::Sse2), "sse2"),
            (best.as_sse4_2().map(Level::Sse4_2), "sse4.2"),
            (best.as_avx2().map(Level::Avx2), "avx2"),
            (best.as_avx512().map(Level::Avx512), "avx512"),
        ];
        // These two have the same kernels, but no code is generated for the first.
        #[cfg(not(target_arch = "x86_64"))]
        let levels = [(Some(best), "portable"), (cfg!(target_arch = "aarch64").then_some(best), "neon")];
        levels.into_iter().filter_map(|(level, name)| Some(Self(level?, name))).collect()
    }

    /// The widest that this processor has.
    pub fn detect() -> Self {
        Self::available().pop().expect("there is a baseline")
    }

    /// What every processor of this architecture has.
    pub fn baseline() -> Self {
        Self::available()[0]
    }

    /// The set for rows of only so many 32-bit words. Half-empty vectors of AVX-512 are slower than full ones of AVX2.
    #[must_use]
    pub fn for_rows_of(self, words: usize) -> Self {
        #[cfg(target_arch = "x86_64")]
        if let Some(avx2) = self.0.as_avx2().filter(|_| 2 * words <= self.lanes()) {
            return Self(Level::Avx2(avx2), "avx2");
        }
        let _ = words;
        self
    }

    pub fn name(self) -> &'static str {
        self.1
    }

    /// Whether it has an instruction that adds four products of bytes.
    pub fn multiplies_bytes(self) -> bool {
        #[cfg(target_arch = "aarch64")]
        return crate::arm::has_dot_products();
        #[cfg(not(target_arch = "aarch64"))]
        return self.lanes() == crate::MAX_LANES;
    }

    /// The number of `f32` in a vector.
    pub fn lanes(self) -> usize {
        fn lanes_of<S: Simd>(_: S) -> usize {
            S::f32s::LEN
        }
        dispatch!(self.0, simd => lanes_of(simd))
    }
}

impl fmt::Display for Isa {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.pad(self.name())
    }
}

#[cfg(all(test, target_arch = "x86_64"))]
mod tests {
    use super::*;

    #[test]
    fn each_name_selects_its_own_vectors_and_the_default_is_the_widest() {
        let lanes: Vec<_> = Isa::available().into_iter().map(Isa::lanes).collect();
        assert_eq!(lanes, [4, 4, 8, 16][..lanes.len()]);
        assert_eq!(Some(&Isa::detect().lanes()), lanes.last());
    }
}
