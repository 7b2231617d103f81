use crc_fast::{CrcAlgorithm, Digest};

/// The CRC-32C of the parts, one after another, masked as LevelDB stores it.
pub fn checksum(parts: &[&[u8]]) -> u32 {
    let mut digest = Digest::new(CrcAlgorithm::Crc32Iscsi);
    for part in parts {
        digest.update(part);
    }
    masked(&digest)
}

pub(super) fn masked(digest: &Digest) -> u32 {
    (digest.finalize() as u32).rotate_right(15).wrapping_add(0xa282_ead8)
}

/// A fuzzer would never get past a checksum, though a file's author can.
pub(super) fn has_checksum(parts: &[&[u8]], stored: u32) -> bool {
    cfg!(fuzzing) || checksum(parts) == stored
}

/// The form in which the lengths of strings are summed, which is not the form in which they are stored.
pub(super) fn summed_lengths(lengths: impl Iterator<Item = usize>) -> Vec<u8> {
    let width = |length| if length > u32::MAX as usize { 8 } else { 4 };
    lengths.flat_map(|length| (length as u64).to_le_bytes().into_iter().take(width(length))).collect()
}
