//! Choosing Huffman codes (T.81, annexes C and K.2), and writing bits.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::iter::zip;

use itertools::Itertools;

/// The lowest `length` of `bits`.
#[derive(Clone, Copy, Default)]
pub struct Code {
    pub bits: u32,
    pub length: u32,
}

/// Each symbol's code, given how many there are of each length from 1, and the symbols in their order.
pub fn assign(counts: &[u8; 16], symbols: &[u8]) -> [Code; 256] {
    let (mut codes, mut symbols, mut bits) = ([Code::default(); 256], symbols.iter(), 0);
    for (length, &count) in zip(1.., counts) {
        for &symbol in symbols.by_ref().take(count.into()) {
            codes[usize::from(symbol)] = Code { bits, length };
            bits += 1;
        }
        bits *= 2;
    }
    codes
}

/// The counts and the symbols of the best code of at most 16 bits. At least one symbol must occur.
pub fn optimal(frequencies: &[u64; 256]) -> ([u8; 16], Vec<u8>) {
    // A last symbol that never occurs takes the code of all ones, which is not allowed.
    let leaves = frequencies.iter().chain(&[1]).enumerate().filter(|&(_, &frequency)| frequency > 0);
    let mut trees: BinaryHeap<_> =
        leaves.map(|(symbol, &frequency)| (Reverse(frequency), vec![symbol])).collect();
    let mut lengths = [0; 257];
    while let (Some((Reverse(rarest), mut members)), Some((Reverse(next), others))) =
        (trees.pop(), trees.pop())
    {
        members.extend(others);
        members.iter().for_each(|&symbol| lengths[symbol] += 1);
        trees.push((Reverse(rarest + next), members));
    }
    let mut counts = [0u32; 257];
    lengths.iter().filter(|&&length| length > 0).for_each(|&length| counts[length] += 1);
    // Of two codes that are too long, one takes their prefix, and the other shares that of a shorter code.
    while let Some(long) = (17..counts.len()).rfind(|&length| counts[length] > 0)
        && let Some(short) = (1..long - 1).rfind(|&length| counts[length] > 0)
    {
        counts[long] -= 2;
        counts[long - 1] += 1;
        counts[short] -= 1;
        counts[short + 1] += 2;
    }
    counts.iter_mut().rfind(|count| **count > 0).into_iter().for_each(|count| *count -= 1);
    let used = (0..=u8::MAX).filter(|&symbol| lengths[usize::from(symbol)] > 0);
    (
        std::array::from_fn(|k| counts[k + 1] as u8),
        used.sorted_by_key(|&symbol| lengths[usize::from(symbol)]).collect(),
    )
}

pub struct BitWriter<'a> {
    bytes: &'a mut Vec<u8>,
    pending: Code,
}

impl<'a> BitWriter<'a> {
    pub fn new(bytes: &'a mut Vec<u8>) -> Self {
        Self { bytes, pending: Code::default() }
    }

    /// At most 16 bits. A zero follows each `0xff`, which would otherwise start a marker.
    pub fn write(&mut self, code: Code) {
        let Code { bits, length } = &mut self.pending;
        (*bits, *length) =
            (*bits << code.length | code.bits & ((1 << code.length) - 1), *length + code.length);
        while *length >= 8 {
            *length -= 8;
            match (*bits >> *length) as u8 {
                0xff => self.bytes.extend([0xff, 0]),
                byte => self.bytes.push(byte),
            }
        }
    }

    /// Fills the last byte with ones.
    pub fn finish(mut self) {
        self.write(Code { bits: u32::MAX, length: 7 });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// With these frequencies, Huffman's own code has every length up to 40.
    #[test]
    fn long_codes_are_cut_to_16_bits_and_only_all_ones_is_left_over() {
        let frequencies = std::array::from_fn(|symbol| if symbol < 40 { 1 << symbol } else { 0 });
        let (counts, symbols) = optimal(&frequencies);
        let codes = assign(&counts, &symbols);
        assert_eq!(codes[..40].iter().map(|code| 1 << (16 - code.length)).sum::<u32>(), 0xffff);
        assert_eq!(codes[39].length, 1);
    }
}
