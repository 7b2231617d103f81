use std::borrow::Cow;
use std::collections::BTreeMap;
use std::io::Write;
use std::path::Path;

use bytes::Bytes;
use prost::Message;
use prost::encoding::encode_varint;
use tk_error::{Result, ensure};
use tk_tensor::{DType, Tensor};

use super::checksum::{checksum, summed_lengths};
use super::{VERSION, index_path, shard_path, table};
use crate::proto::{BundleEntry, BundleHeader, VersionDef};
use crate::types::shape_to_proto;
use crate::{DataType, write_whole};

/// Lets a reader use every tensor where it lies in the file.
const ALIGNMENT: usize = 64;

/// Writes a checkpoint of one shard that TensorFlow can restore.
///
/// Each file appears whole, the index last, so a new checkpoint is either complete or not there. Tensors that are
/// mapped from an older checkpoint of the same name keep their values.
pub fn write_checkpoint(prefix: &Path, tensors: &BTreeMap<String, Tensor>) -> Result<()> {
    let version = VersionDef { producer: VERSION, min_consumer: 0 };
    let header = BundleHeader { num_shards: 1, big_endian: false, version };
    let mut entries = vec![(Vec::new(), Bytes::from(header.encode_to_vec()))];
    let mut contents = Vec::new();
    let mut offset = 0;
    for (name, tensor) in tensors {
        ensure!(!name.is_empty() && !name.starts_with('\0'), "{name:?} cannot name a tensor in a checkpoint");
        let (bytes, crc32c) = stored_form(tensor)?;
        let entry = BundleEntry {
            dtype: DataType::from(tensor.dtype()).number(),
            shape: Some(shape_to_proto(tensor.dims())),
            offset: offset as u64,
            size: bytes.len() as u64,
            crc32c,
            ..BundleEntry::default()
        };
        entries.push((name.clone().into_bytes(), entry.encode_to_vec().into()));
        offset += bytes.len().next_multiple_of(ALIGNMENT);
        contents.push(bytes);
    }
    write_whole(&shard_path(prefix, 0, 1), |file| {
        contents.iter().try_for_each(|bytes| {
            file.write_all(bytes)?;
            file.write_all(&[0; ALIGNMENT][..bytes.len().next_multiple_of(ALIGNMENT) - bytes.len()])
        })
    })?;
    write_whole(&index_path(prefix), |file| file.write_all(&table::write(&entries)))
}

/// A tensor's bytes in a shard, and its entry's checksum.
fn stored_form(tensor: &Tensor) -> Result<(Cow<'_, [u8]>, u32)> {
    if tensor.dtype() != DType::String {
        let bytes = tensor.as_bytes()?;
        return Ok((bytes.into(), checksum(&[bytes])));
    }
    let strings = tensor.as_slice::<Bytes>()?;
    let summed = summed_lengths(strings.iter().map(Bytes::len));
    let mut bytes = Vec::new();
    strings.iter().for_each(|string| encode_varint(string.len() as u64, &mut bytes));
    let lengths_end = bytes.len();
    bytes.extend(checksum(&[&summed]).to_le_bytes());
    strings.iter().for_each(|string| bytes.extend_from_slice(string));
    let crc32c = checksum(&[&summed, &bytes[lengths_end..]]);
    Ok((bytes.into(), crc32c))
}
