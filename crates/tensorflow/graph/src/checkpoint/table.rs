//! LevelDB's sorted table: blocks of prefix-compressed entries, an index block, and a footer.

use bytes::{Buf, BufMut, Bytes};
use prost::encoding::{decode_varint, encode_varint};
use tensorkiln_error::{Error, Result, bad_model};

use super::checksum::{checksum, has_checksum};
use crate::files::OpenFile;

const MAGIC: u64 = 0xdb47_7524_8b80_fb57;
const FOOTER_HANDLES_BYTES: usize = 40;
const FOOTER_BYTES: usize = FOOTER_HANDLES_BYTES + 8;
/// After each block: how it is compressed, and a checksum.
const TRAILER_BYTES: usize = 5;
const RAW: u8 = 0;
const SNAPPY: u8 = 1;

/// Snappy cannot do better than this, and keys that share prefixes come nowhere near it.
const MAX_EXPANSION: usize = 64;

pub(super) type Entry = (Vec<u8>, Bytes);

/// Every entry, in order of key.
pub(super) fn read(file: &Bytes) -> Result<Vec<Entry>> {
    let mut entries = Vec::new();
    let mut next_free = 0;
    for (_, mut handle) in read_block(file, index_handle(file)?)? {
        let handle = Handle::read(&mut handle)?;
        // Blocks that overlap could make a small file take any time to read.
        if handle.offset < next_free {
            return Err(damaged());
        }
        next_free = handle.offset.saturating_add(handle.size);
        entries.extend(read_block(file, handle)?);
    }
    if entries.is_sorted_by(|a, b| a.0 < b.0) { Ok(entries) } else { Err(damaged()) }
}

/// The value under one key, for which only the index and one block are read.
pub(super) fn find(file: &OpenFile, key: &[u8]) -> Result<Option<Bytes>> {
    let bytes_at = |offset: usize, len: usize| {
        if offset.checked_add(len).is_none_or(|end| end > file.len) {
            return Err(damaged());
        }
        let mut bytes = vec![0; len];
        file.read_at(offset, &mut bytes).map(|()| Bytes::from(bytes))
    };
    let block = |handle: Handle| {
        read_block(
            &bytes_at(handle.offset, handle.size.saturating_add(TRAILER_BYTES))?,
            Handle { offset: 0, ..handle },
        )
    };
    let index = index_handle(&bytes_at(file.len.saturating_sub(FOOTER_BYTES), FOOTER_BYTES.min(file.len))?)?;
    // A block's key in the index is not below any of its own.
    let Some((_, mut handle)) = block(index)?.into_iter().find(|(last, _)| **last >= *key) else {
        return Ok(None);
    };
    Ok(block(Handle::read(&mut handle)?)?.into_iter().find(|(known, _)| known == key).map(|(_, value)| value))
}

/// From a file, or just its footer.
fn index_handle(file: &Bytes) -> Result<Handle> {
    let footer = file.len().checked_sub(FOOTER_BYTES).filter(|_| file.ends_with(&MAGIC.to_le_bytes()));
    let mut footer =
        file.slice(footer.ok_or_else(|| bad_model!("it is truncated, or is no checkpoint index"))?..);
    let _meta_index = Handle::read(&mut footer)?;
    Handle::read(&mut footer)
}

/// A table of entries that are in order of key.
pub(super) fn write(entries: &[Entry]) -> Vec<u8> {
    write_blocks([entries])
}

/// As [`write`], with the entries in blocks that can be read alone.
pub(super) fn write_blocks<'a>(blocks: impl IntoIterator<Item = &'a [Entry]>) -> Vec<u8> {
    let mut file = Vec::new();
    let indexed = |entries: &[Entry]| {
        let last_key = entries.last().map(|(key, _)| key.clone()).unwrap_or_default();
        (last_key, write_block(&mut file, entries).encode().into())
    };
    let index: Vec<_> = blocks.into_iter().map(indexed).collect();
    let meta_index = write_block(&mut file, &[]);
    let index = write_block(&mut file, &index);
    let mut handles = [meta_index.encode(), index.encode()].concat();
    handles.resize(FOOTER_HANDLES_BYTES, 0);
    file.extend(handles);
    file.put_u64_le(MAGIC);
    file
}

#[derive(Clone, Copy)]
struct Handle {
    offset: usize,
    size: usize,
}

impl Handle {
    fn read(bytes: &mut Bytes) -> Result<Self> {
        Ok(Self { offset: varint(bytes)?, size: varint(bytes)? })
    }

    fn encode(self) -> Vec<u8> {
        let mut bytes = Vec::new();
        encode_varint(self.offset as u64, &mut bytes);
        encode_varint(self.size as u64, &mut bytes);
        bytes
    }
}

fn damaged() -> Error {
    bad_model!("its table is damaged")
}

fn varint(bytes: &mut Bytes) -> Result<usize> {
    decode_varint(bytes).ok().and_then(|value| value.try_into().ok()).ok_or_else(damaged)
}

fn take(bytes: &mut Bytes, count: usize) -> Result<Bytes> {
    if count <= bytes.len() { Ok(bytes.split_to(count)) } else { Err(damaged()) }
}

fn read_block(file: &Bytes, handle: Handle) -> Result<Vec<Entry>> {
    let mut block = unpack_block(file, handle)?;
    let mut key_budget = block.len() * MAX_EXPANSION;
    // Restart points only speed up searches.
    let restarts = u32::from_le_bytes(*block.last_chunk().ok_or_else(damaged)?) as usize;
    block
        .truncate(block.len().checked_sub(restarts.saturating_add(1).saturating_mul(4)).ok_or_else(damaged)?);

    let mut entries: Vec<Entry> = Vec::new();
    while !block.is_empty() {
        let (shared, unshared, value_length) =
            (varint(&mut block)?, varint(&mut block)?, varint(&mut block)?);
        key_budget = key_budget.checked_sub(shared).ok_or_else(damaged)?;
        let previous = entries.last().map_or(&[][..], |(key, _)| key);
        let key = [previous.get(..shared).ok_or_else(damaged)?, &take(&mut block, unshared)?].concat();
        entries.push((key, take(&mut block, value_length)?));
    }
    Ok(entries)
}

fn unpack_block(file: &Bytes, handle: Handle) -> Result<Bytes> {
    let mut rest = file.clone();
    take(&mut rest, handle.offset)?;
    let (stored, mut trailer) = (take(&mut rest, handle.size)?, take(&mut rest, TRAILER_BYTES)?);
    let compression = trailer.get_u8();
    if !has_checksum(&[&stored, &[compression]], trailer.get_u32_le()) {
        return Err(bad_model!("a block fails its checksum"));
    }
    match compression {
        RAW => Ok(stored),
        SNAPPY if snap::raw::decompress_len(&stored).is_ok_and(|len| len <= stored.len() * MAX_EXPANSION) => {
            snap::raw::Decoder::new().decompress_vec(&stored).map(Bytes::from).map_err(|_| damaged())
        }
        _ => Err(damaged()),
    }
}

/// Every key is written whole, so every entry is a restart point.
fn write_block(file: &mut Vec<u8>, entries: &[Entry]) -> Handle {
    let mut block = Vec::new();
    let mut restarts = vec![0];
    for (key, value) in entries {
        if !block.is_empty() {
            restarts.push(block.len() as u32);
        }
        for length in [0, key.len(), value.len()] {
            encode_varint(length as u64, &mut block);
        }
        block.extend_from_slice(key);
        block.extend_from_slice(value);
    }
    restarts.push(restarts.len() as u32);
    block.extend(restarts.into_iter().flat_map(u32::to_le_bytes));
    append_block(file, &block, RAW)
}

fn append_block(file: &mut Vec<u8>, stored: &[u8], compression: u8) -> Handle {
    let handle = Handle { offset: file.len(), size: stored.len() };
    file.extend_from_slice(stored);
    file.put_u8(compression);
    file.put_u32_le(checksum(&[stored, &[compression]]));
    handle
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_compressed_block_reads_as_the_plain_one() {
        let entries = vec![(b"key".to_vec(), Bytes::from(vec![7; 100]))];
        let mut file = Vec::new();
        let plain = write_block(&mut file, &entries);
        let compressed = snap::raw::Encoder::new().compress_vec(&file[..plain.size]).unwrap();
        let handle = append_block(&mut file, &compressed, SNAPPY);
        assert_eq!(read_block(&file.into(), handle).unwrap(), entries);
    }
}
