//! The string hashes that trained models depend on, equal to TensorFlow's bit for bit.

use std::hash::Hasher;

use siphasher::sip::SipHasher24;

const K0: u64 = 0xc3a5_c85c_97cb_3127;
const K1: u64 = 0xb492_b66f_be98_f273;
const K2: u64 = 0x9ae1_6a3b_2f90_404f;
const MURMUR: u64 = 0xc6a4_a793_5bd1_e995;

/// A little-endian integer of up to eight bytes.
#[inline]
fn little_endian(bytes: &[u8]) -> u64 {
    let mut word = [0; 8];
    word[..bytes.len()].copy_from_slice(bytes);
    u64::from_le_bytes(word)
}

fn word(bytes: &[u8], at: usize) -> u64 {
    little_endian(&bytes[at..at + 8])
}

fn sum<const N: usize>(terms: [u64; N]) -> u64 {
    terms.into_iter().fold(0, u64::wrapping_add)
}

fn shift_mix(x: u64) -> u64 {
    x ^ (x >> 47)
}

fn mix_pair(u: u64, v: u64, factor: u64) -> u64 {
    let a = shift_mix((u ^ v).wrapping_mul(factor));
    shift_mix((v ^ a).wrapping_mul(factor)).wrapping_mul(factor)
}

/// FarmHash's `Fingerprint64` (Geoff Pike, Google). The `farmhash` crate reads one block too many when the
/// length is a multiple of 64, so it cannot stand in.
pub fn fingerprint(bytes: &[u8]) -> u64 {
    let len = bytes.len();
    let factor = K2.wrapping_add(2 * len as u64);
    match len {
        0 => K2,
        1..=3 => {
            let y = u64::from(bytes[0]) + (u64::from(bytes[len / 2]) << 8);
            let z = len as u64 + (u64::from(bytes[len - 1]) << 2);
            shift_mix(y.wrapping_mul(K2) ^ z.wrapping_mul(K0)).wrapping_mul(K2)
        }
        4..=7 => {
            let (first, last) = (little_endian(&bytes[..4]), little_endian(&bytes[len - 4..][..4]));
            mix_pair(len as u64 + (first << 3), last, factor)
        }
        8..=16 => {
            let (a, b) = (word(bytes, 0).wrapping_add(K2), word(bytes, len - 8));
            let c = b.rotate_right(37).wrapping_mul(factor).wrapping_add(a);
            mix_pair(c, a.rotate_right(25).wrapping_add(b).wrapping_mul(factor), factor)
        }
        17..=64 => fingerprint_medium(bytes, factor),
        _ => fingerprint_long(bytes),
    }
}

fn fingerprint_medium(bytes: &[u8], factor: u64) -> u64 {
    let len = bytes.len();
    let round = |a: u64, b: u64, c: u64, d: u64, salt: u64| {
        let y = sum([a.wrapping_add(b).rotate_right(43), c.rotate_right(30), d]);
        (y, mix_pair(y, sum([a, b.wrapping_add(salt).rotate_right(18), c]), factor))
    };
    let a = word(bytes, 0).wrapping_mul(if len <= 32 { K1 } else { K2 });
    let (c, d) = (word(bytes, len - 8).wrapping_mul(factor), word(bytes, len - 16).wrapping_mul(K2));
    let (y, z) = round(a, word(bytes, 8), c, d, K2);
    if len <= 32 {
        return z;
    }
    let g = y.wrapping_add(word(bytes, len - 32)).wrapping_mul(factor);
    let h = z.wrapping_add(word(bytes, len - 24)).wrapping_mul(factor);
    round(word(bytes, 16).wrapping_mul(factor), word(bytes, 24), g, h, a).1
}

fn fingerprint_long(bytes: &[u8]) -> u64 {
    const SEED: u64 = 81;
    let len = bytes.len();
    let y = SEED.wrapping_mul(K1).wrapping_add(113);
    let z = shift_mix(y.wrapping_mul(K2).wrapping_add(113)).wrapping_mul(K2);
    let mut state =
        FarmState { x: SEED.wrapping_mul(K2).wrapping_add(word(bytes, 0)), y, z, v: [0; 2], w: [0; 2] };
    for block in bytes[..len - 1].chunks_exact(64) {
        state.absorb(block, K1, 1);
    }
    let factor = K1 + ((state.z & 0xff) << 1);
    state.w[0] = state.w[0].wrapping_add((len as u64 - 1) & 63);
    state.v[0] = state.v[0].wrapping_add(state.w[0]);
    state.w[0] = state.w[0].wrapping_add(state.v[0]);
    state.absorb(&bytes[len - 64..], factor, 9);
    let FarmState { x, y, z, v, w } = state;
    let low = sum([mix_pair(v[0], w[0], factor), shift_mix(y).wrapping_mul(K0), z]);
    mix_pair(low, mix_pair(v[1], w[1], factor).wrapping_add(x), factor)
}

struct FarmState {
    x: u64,
    y: u64,
    z: u64,
    v: [u64; 2],
    w: [u64; 2],
}

impl FarmState {
    fn absorb(&mut self, block: &[u8], factor: u64, carry: u64) {
        let half = |at: usize, a: u64, b: u64| {
            let (first, last) = (a.wrapping_add(word(block, at)), word(block, at + 24));
            let all = sum([first, word(block, at + 8), word(block, at + 16)]);
            let turned = sum([b, first, last]).rotate_right(21);
            [all.wrapping_add(last), sum([turned, all.rotate_right(44), first])]
        };
        let Self { x, y, z, v, w } = *self;
        let x = sum([x, y, v[0], word(block, 8)]).rotate_right(37).wrapping_mul(factor)
            ^ w[1].wrapping_mul(carry);
        let y = sum([y, v[1], word(block, 48)]).rotate_right(42).wrapping_mul(factor);
        let y = sum([y, v[0].wrapping_mul(carry), word(block, 40)]);
        let z = z.wrapping_add(w[0]).rotate_right(33).wrapping_mul(factor);
        let v = half(0, v[1].wrapping_mul(factor), x.wrapping_add(w[0]));
        let w = half(32, z.wrapping_add(w[1]), y.wrapping_add(word(block, 16)));
        *self = Self { x: z, y, z: x, v, w };
    }
}

/// TensorFlow's `FingerprintCat64`: the fingerprint of a pair.
pub fn concatenate(first: u64, second: u64) -> u64 {
    let mixed = first ^ MURMUR ^ shift_mix(second.wrapping_mul(MURMUR)).wrapping_mul(MURMUR);
    shift_mix(shift_mix(mixed.wrapping_mul(MURMUR)).wrapping_mul(MURMUR))
}

/// TensorFlow's `Hash64`: MurmurHash64A (Austin Appleby) with a fixed seed.
pub fn murmur(bytes: &[u8]) -> u64 {
    let (words, tail) = bytes.as_chunks::<8>();
    let mut hash = 0xde_cafc_affe ^ (bytes.len() as u64).wrapping_mul(MURMUR);
    for &word in words {
        let mixed = shift_mix(u64::from_le_bytes(word).wrapping_mul(MURMUR)).wrapping_mul(MURMUR);
        hash = (hash ^ mixed).wrapping_mul(MURMUR);
    }
    if !tail.is_empty() {
        hash = (hash ^ little_endian(tail)).wrapping_mul(MURMUR);
    }
    shift_mix(shift_mix(hash).wrapping_mul(MURMUR))
}

/// TensorFlow's `StrongKeyedHash`: SipHash-2-4.
pub fn keyed(key: [u64; 2], bytes: &[u8]) -> u64 {
    let mut hasher = SipHasher24::new_with_keys(key[0], key[1]);
    hasher.write(bytes);
    hasher.finish()
}
