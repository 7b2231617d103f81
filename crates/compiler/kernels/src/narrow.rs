//! Weights of 16, 8 or 4 bits, which become `f32` only in registers, and then are exactly what the model computes.
//!
//! They lie in strips of eight vectors of columns. A strip has a row of codes for each term of the sums. Integer codes
//! also have, for each group of rows, a row of zero points and a row of scales.

use std::array;

use fearless_simd::{Simd, dispatch, prelude::*};

use crate::{Finish, Isa, MAX_LANES, load, prefetch, read, store};

/// The vectors of columns in a strip.
const VECTORS: usize = 8;

/// How far ahead the codes are fetched. The processor's own fetching stops at the end of each page.
const BYTES_AHEAD: usize = 2048;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Encoding {
    F16,
    BF16,
    /// Unsigned: a weight is `(code - zero) * scale`.
    Bytes,
    Nibbles,
}

pub fn strip_width(isa: Isa) -> usize {
    VECTORS * isa.lanes()
}

impl Encoding {
    pub const fn bits(self) -> usize {
        match self {
            Self::F16 | Self::BF16 => 16,
            Self::Bytes => 8,
            Self::Nibbles => 4,
        }
    }

    /// Packs one row of a strip. But for `f16`, each 32-bit lane takes its column from several vectors.
    #[inline]
    pub fn pack_row(self, codes: &[u16], row: &mut [u32]) {
        let (lanes, bits) = (codes.len() / VECTORS, self.bits());
        if self == Self::F16 {
            return row
                .iter_mut()
                .zip(codes.as_chunks().0)
                .for_each(|(word, &[a, b])| *word = u32::from(b) << 16 | u32::from(a));
        }
        row.fill(0);
        for (vector, codes) in codes.chunks_exact(lanes).enumerate() {
            let words = &mut row[vector * bits / 32 * lanes..][..lanes];
            words
                .iter_mut()
                .zip(codes)
                .for_each(|(word, &code)| *word |= u32::from(code) << (vector * bits % 32));
        }
    }

    /// What the table holds for the zero point, a small integer, of a column in this vector of a strip.
    pub fn packed_zero(self, vector: usize, zero: f32) -> f32 {
        self.unit(vector) + zero
    }

    /// A float whose bit of value 1 lies where this vector's code does, once its pair has been shifted down. Putting
    /// the code into its bits adds the two, which spares a conversion.
    #[inline(always)]
    fn unit(self, vector: usize) -> f32 {
        (1 << (23 - vector % 2 * self.bits())) as f32
    }
}

/// One strip of packed weights.
#[derive(Clone, Copy)]
pub struct Strip {
    pub encoding: Encoding,
    pub codes: *const u32,
    pub tables: *const f32,
    pub depth: usize,
    /// The rows that share zero points and scales.
    pub group: usize,
}

macro_rules! by_encoding {
    ($strip:expr, $function:ident($simd:ident $(, $argument:expr)*)) => {
        match $strip.encoding {
            Encoding::F16 => $function::<_, { Encoding::F16 as u8 }>($simd, $strip $(, $argument)*),
            Encoding::BF16 => $function::<_, { Encoding::BF16 as u8 }>($simd, $strip $(, $argument)*),
            Encoding::Bytes => $function::<_, { Encoding::Bytes as u8 }>($simd, $strip $(, $argument)*),
            Encoding::Nibbles => $function::<_, { Encoding::Nibbles as u8 }>($simd, $strip $(, $argument)*),
        }
    };
}

impl Strip {
    /// Where its codes end, which is about where the next strip's start.
    pub fn end(self, isa: Isa) -> *const u32 {
        self.codes.wrapping_add(self.depth * strip_width(isa) * self.encoding.bits() / 32)
    }

    /// Multiplies one dense row by the strip, with the same sums as the kernel for `f32` panels.
    ///
    /// # Safety
    /// The strip and the row can be read. The output and the parts of `finish` have all the strip's columns.
    pub unsafe fn multiply_row(self, isa: Isa, row: *const f32, finish: &Finish, output: *mut f32) {
        #[inline(always)]
        unsafe fn multiply<S: Simd, const ENCODING: u8>(
            simd: S,
            strip: Strip,
            row: *const f32,
            finish: &Finish,
            output: *mut f32,
        ) {
            let mut sums = [S::f32s::splat(simd, 0.0); VECTORS];
            // SAFETY: the caller's promise.
            unsafe {
                strip.for_each::<S, ENCODING>(
                    simd,
                    #[inline(always)]
                    |term, vector, weights| {
                        sums[vector] = S::f32s::splat(simd, *row.add(term)).mul_add(weights, sums[vector]);
                    },
                );
                finish.store(simd, [sums], [output], 0);
            }
        }
        // SAFETY: the caller's promise.
        dispatch!(isa.0, simd => unsafe { by_encoding!(self, multiply(simd, row, finish, output)) });
    }

    /// Writes the strip as four `f32` panels.
    ///
    /// # Safety
    /// The strip can be read, and `panels` has room.
    pub unsafe fn widen(self, isa: Isa, panels: *mut f32) {
        #[inline(always)]
        unsafe fn widen<S: Simd, const ENCODING: u8>(simd: S, strip: Strip, panels: *mut f32) {
            // SAFETY: the caller's promise.
            unsafe {
                strip.for_each::<S, ENCODING>(
                    simd,
                    #[inline(always)]
                    |term, vector, weights| {
                        store::<S>(
                            weights,
                            panels.add((2 * (vector / 2 * strip.depth + term) + vector % 2) * S::f32s::LEN),
                        );
                    },
                );
            }
        }
        // SAFETY: the caller's promise.
        dispatch!(isa.0, simd => unsafe { by_encoding!(self, widen(simd, panels)) });
    }

    /// Visits each vector of weights, with its row and its number in the row.
    #[inline(always)]
    unsafe fn for_each<S: Simd, const ENCODING: u8>(
        self,
        simd: S,
        mut visit: impl FnMut(usize, usize, S::f32s),
    ) {
        let encoding = [Encoding::F16, Encoding::BF16, Encoding::Bytes, Encoding::Nibbles][ENCODING as usize];
        let (lanes, bits) = (S::f32s::LEN, encoding.bits());
        let row_words = VECTORS * lanes * bits / 32;
        for (group, first) in (0..self.depth).step_by(self.group).enumerate() {
            let zeros = self.tables.wrapping_add(2 * group * VECTORS * lanes);
            for term in first..self.depth.min(first + self.group) {
                let row = self.codes.wrapping_add(term * row_words);
                (0..row_words)
                    .step_by(16)
                    .for_each(|word| prefetch(row.wrapping_add(word).wrapping_byte_add(BYTES_AHEAD)));
                macro_rules! vectors {
                    ($($vector:literal)*) => {$(
                        // SAFETY: the caller's promise.
                        visit(term, $vector, unsafe { decode(simd, encoding, row, zeros, $vector) });
                    )*};
                }
                vectors!(0 1 2 3 4 5 6 7);
            }
        }
    }
}

/// # Safety
/// The row of codes can be read and, for integers, the rows of zero points and scales.
#[inline(always)]
unsafe fn decode<S: Simd>(
    simd: S,
    encoding: Encoding,
    row: *const u32,
    zeros: *const f32,
    vector: usize,
) -> S::f32s {
    let (lanes, bits) = (S::f32s::LEN, encoding.bits());
    // SAFETY: the caller's promise.
    unsafe {
        let words: S::u32s = read(simd, row.add(vector * bits / 32 * lanes));
        match encoding {
            Encoding::F16 => widen_halves(simd, row.cast::<u16>().add(vector * lanes)),
            Encoding::BF16 => {
                if vector.is_multiple_of(2) { words << 16 } else { words & 0xffff_0000 }.bitcast()
            }
            Encoding::Bytes | Encoding::Nibbles => {
                let code = (words >> (vector / 2 * 2 * bits % 32) as u32)
                    & (((1 << bits) - 1) << (vector % 2 * bits));
                let raised: S::f32s = (code | encoding.unit(vector).to_bits()).bitcast();
                (raised - load(simd, zeros.add(vector * lanes)))
                    * load(simd, zeros.add((VECTORS + vector) * lanes))
            }
        }
    }
}

/// # Safety
/// An `f16` can be read for each lane.
#[inline(always)]
unsafe fn widen_halves<S: Simd>(simd: S, at: *const u16) -> S::f32s {
    #[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
    // SAFETY: the caller's promise.
    if let Some(floats) = unsafe { crate::native::widen_halves(simd, at) } {
        return floats;
    }
    let widened = |half: u16| {
        let (sign, size) = (u32::from(half >> 15) << 31, u32::from(half & 0x7fff));
        sign | match size {
            // Scaling a subnormal `f32` would flush it to zero.
            ..0x400 => (size as f32 / (1 << 24) as f32).to_bits(),
            0x400..0x7c00 => (size << 13) + (112 << 23),
            _ => size << 13 | f32::INFINITY.to_bits(),
        }
    };
    // SAFETY: the caller's promise.
    let floats: [u32; MAX_LANES] = array::from_fn(|lane| widened(unsafe { *at.add(lane % S::f32s::LEN) }));
    // SAFETY: no vector is longer.
    unsafe { load(simd, floats.as_ptr().cast()) }
}
