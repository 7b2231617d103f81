//! Huffman tables (T.81, annex C).
//!
//! A symbol's high half is a count of zeros to skip. Its low half is the size of a value, whose bits follow the code.

use std::iter::zip;

use tensorkiln_error::Result;

use super::damaged;

/// How many bits one look-up covers.
pub const LOOKAHEAD: u32 = 10;
/// Bits that match no code count as the symbol 0 with a code of this length.
pub const BAD_CODE_LENGTH: u32 = 17;

#[derive(Clone, Copy, PartialEq)]
pub enum Class {
    Mean,
    Detail,
}

/// A table as a file gives it.
pub struct Definition<'a> {
    /// How many codes there are of each length, from 1.
    pub counts: &'a [u8; 16],
    pub symbols: &'a [u8],
}

/// What the next [`LOOKAHEAD`] bits start with.
#[derive(Clone, Copy, Default)]
pub struct Entry {
    pub symbol: u8,
    /// The bits that the entry accounts for; 0 if the code is longer than the look-up.
    pub length: u8,
    /// 0 if the symbol has no value, or if its bits reach beyond the look-up.
    pub value: i16,
}

pub struct Table {
    entries: [Entry; 1 << LOOKAHEAD],
    /// For each length from 1, the code after the last one, and what turns a code into a position in `symbols`.
    lengths: [(u32, u32); 16],
    symbols: Vec<u8>,
}

/// Values whose first bit is 0 are negative.
#[inline(always)]
pub fn signed(bits: u32, size: u32) -> i16 {
    let all_ones = (1 << size) - 1;
    (if bits > all_ones / 2 { bits } else { bits.wrapping_sub(all_ones) }) as i16
}

/// The counts and the symbols of the tables of annex K.
pub fn standard_codes(class: Class, number: usize) -> Result<([u8; 16], Vec<u8>)> {
    let (counts, first_symbols): (_, &[u8]) = match (class, number) {
        (Class::Mean, 0) => ([0, 1, 5, 1, 1, 1, 1, 1, 1, 0, 0, 0, 0, 0, 0, 0], &[]),
        (Class::Mean, 1) => ([0, 3, 1, 1, 1, 1, 1, 1, 1, 1, 1, 0, 0, 0, 0, 0], &[]),
        (Class::Detail, 0) => (
            [0, 2, 1, 3, 3, 2, 4, 3, 5, 5, 4, 4, 0, 0, 1, 125],
            b"\x01\x02\x03\x00\x04\x11\x05\x12\x21\x31\x41\x06\x13\x51\x61\x07\x22\x71\x14\x32\x81\x91\xa1\x08\
              \x23\x42\xb1\xc1\x15\x52\xd1\xf0\x24\x33\x62\x72\x82",
        ),
        (Class::Detail, 1) => (
            [0, 2, 1, 2, 4, 4, 3, 4, 7, 5, 4, 4, 0, 1, 2, 119],
            b"\x00\x01\x02\x03\x11\x04\x05\x21\x31\x06\x12\x41\x51\x07\x61\x71\x13\x22\x32\x81\x08\x14\x42\x91\
              \xa1\xb1\xc1\x09\x23\x33\x52\xf0\x15\x62\x72\xd1\x0a\x16\x24\x34\xe1\x25\xf1",
        ),
        _ => return Err(damaged("a Huffman table is missing")),
    };
    // The other symbols follow in rising order.
    let is_used = |symbol: &u8| match class {
        Class::Mean => *symbol <= 11,
        Class::Detail => (1..=10).contains(&(symbol & 15)),
    };
    let others = (0..=u8::MAX).filter(is_used).filter(|symbol| !first_symbols.contains(symbol));
    Ok((counts, first_symbols.iter().copied().chain(others).collect()))
}

impl Table {
    pub fn new(class: Class, &Definition { counts, symbols }: &Definition) -> Result<Self> {
        if class == Class::Mean && symbols.iter().any(|&size| size > 15) {
            return Err(damaged("a Huffman table has a value of more than 15 bits"));
        }
        let mut table =
            Self { entries: [Entry::default(); _], lengths: [(0, 0); 16], symbols: symbols.into() };
        let (mut first_code, mut position) = (0u32, 0u32);
        for (length, count) in zip(1.., counts.map(u32::from)) {
            let end = first_code + count;
            if end >= 1 << length {
                return Err(damaged("a Huffman table has too many codes"));
            }
            table.lengths[length as usize - 1] = (end, position.wrapping_sub(first_code));
            if length <= LOOKAHEAD {
                zip(first_code..end, &symbols[position as usize..])
                    .for_each(|(code, &symbol)| table.enter(code, length, symbol));
            }
            (first_code, position) = (2 * end, position + count);
        }
        Ok(table)
    }

    fn enter(&mut self, code: u32, length: u32, symbol: u8) {
        let (spare, size) = (LOOKAHEAD - length, u32::from(symbol & 15));
        let size = if size <= spare { size } else { 0 };
        let entries = &mut self.entries[(code << spare) as usize..][..1 << spare];
        for (bits, entries) in zip(0.., entries.chunks_mut(1 << (spare - size))) {
            entries.fill(Entry { symbol, length: (length + size) as u8, value: signed(bits, size) });
        }
    }

    /// What the frames of Motion JPEG take for granted.
    pub fn standard(class: Class, number: usize) -> Result<Self> {
        let (counts, symbols) = standard_codes(class, number)?;
        Self::new(class, &Definition { counts: &counts, symbols: &symbols })
    }

    /// `bits` are read from the highest.
    #[inline(always)]
    pub fn entry(&self, bits: u64) -> Entry {
        self.entries[(bits >> (64 - LOOKAHEAD)) as usize]
    }

    /// The symbol of this code, of which no beginning is a code.
    pub fn symbol(&self, code: u32, length: u32) -> Option<u8> {
        let (end, offset) = self.lengths[length as usize - 1];
        (code < end).then(|| self.symbols[code.wrapping_add(offset) as usize])
    }

    /// The symbol that `bits` start with, and the length of its code, which is at least `shortest`.
    #[inline(never)]
    pub fn search(&self, bits: u64, shortest: u32) -> (u8, u32) {
        let of_length = |length| Some((self.symbol((bits >> (64 - length)) as u32, length)?, length));
        (shortest..BAD_CODE_LENGTH).find_map(of_length).unwrap_or((0, BAD_CODE_LENGTH))
    }
}
