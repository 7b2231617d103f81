//! The counter-based generators of Salmon, Moraes, Dror and Shaw, "Parallel random numbers: as easy as 1, 2, 3".

use std::array;

use crate::simd::vectorized;

/// Philox 4x32 with ten rounds.
#[derive(Clone, Copy)]
pub struct Philox {
    key: [u32; 2],
    counter: u128,
}

impl Philox {
    pub fn new(key: u64, counter: u128) -> Self {
        Self { key: halves(key), counter }
    }

    pub fn skipped(self, blocks: u64) -> Self {
        Self { counter: self.counter.wrapping_add(blocks.into()), ..self }
    }

    pub fn next_block(&mut self) -> [u32; 4] {
        self.next_blocks::<1>()[0]
    }

    pub fn fill(&mut self, words: &mut [u32]) {
        const LANES: usize = 32;
        let (batches, rest) = words.as_chunks_mut::<{ 4 * LANES }>();
        vectorized(|| {
            for batch in batches {
                batch.copy_from_slice(self.next_blocks::<LANES>().as_flattened());
            }
        });
        rest.chunks_mut(4).for_each(|block| block.copy_from_slice(&self.next_block()[..block.len()]));
    }

    #[inline(always)]
    fn next_blocks<const N: usize>(&mut self) -> [[u32; 4]; N] {
        let [mut a, mut b, mut c, mut d]: [[u32; N]; 4] = array::from_fn(|word| {
            array::from_fn(|lane| (self.skipped(lane as u64).counter >> (32 * word)) as u32)
        });
        let mut key = self.key;
        for _ in 0..10 {
            for i in 0..N {
                let [low_a, high_a] = halves(u64::from(a[i]) * 0xD251_1F53);
                let [low_c, high_c] = halves(u64::from(c[i]) * 0xCD9E_8D57);
                (a[i], b[i], c[i], d[i]) = (high_c ^ b[i] ^ key[0], low_c, high_a ^ d[i] ^ key[1], low_a);
            }
            key = [key[0].wrapping_add(0x9E37_79B9), key[1].wrapping_add(0xBB67_AE85)];
        }
        *self = self.skipped(N as u64);
        array::from_fn(|i| [a[i], b[i], c[i], d[i]])
    }
}

/// ThreeFry 2x32 with twenty rounds.
pub fn threefry(key: u64, counter: u64) -> [u32; 2] {
    const ROTATIONS: [[u32; 4]; 2] = [[13, 15, 26, 6], [17, 29, 16, 24]];
    let ([low, high], [mut x, mut y]) = (halves(key), halves(counter));
    let keys = [low, high, low ^ high ^ 0x1BD1_1BDA];
    for group in 0..=5 {
        x = x.wrapping_add(keys[group % 3]);
        y = y.wrapping_add(keys[(group + 1) % 3]).wrapping_add(group as u32);
        if group < 5 {
            for rotation in ROTATIONS[group % 2] {
                x = x.wrapping_add(y);
                y = y.rotate_left(rotation) ^ x;
            }
        }
    }
    [x, y]
}

/// The low half first.
#[inline(always)]
fn halves(x: u64) -> [u32; 2] {
    [x as u32, (x >> 32) as u32]
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The known answers published with Random123.
    #[test]
    fn the_generators_match_their_reference() {
        assert_eq!(Philox::new(0, 0).next_block(), [0x6627_e8d5, 0xe169_c58d, 0xbc57_ac4c, 0x9b00_dbd8]);
        assert_eq!(
            Philox::new(u64::MAX, u128::MAX).next_block(),
            [0x408f_276d, 0x41c8_3b0e, 0xa20b_c7c6, 0x6d54_51fd]
        );
        assert_eq!(threefry(0, 0), [0x6b20_0159, 0x99ba_4efe]);
        assert_eq!(threefry(u64::MAX, u64::MAX), [0x1cb9_96fc, 0xbb00_2be7]);
    }

    #[test]
    fn filling_carries_between_the_counter_s_words() {
        let (mut at_once, mut words) = (Philox::new(7, u128::from(u64::MAX) - 5), [0; 303]);
        let mut singly = at_once;
        at_once.fill(&mut words);
        assert!(std::iter::repeat_with(|| singly.next_block()).flatten().take(303).eq(words));
    }
}
