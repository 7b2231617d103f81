use std::borrow::Cow;
use std::collections::BTreeMap;
use std::fs;
use std::io::Write;
use std::path::Path;

use bytes::Bytes;
use prost::Message;
use prost::encoding::encode_varint;
use tensorkiln_error::{Error, ErrorKind, Result, ensure};
use tensorkiln_tensor::{ByteString, DType, Tensor};

use super::checksum::{checksum, summed_lengths};
use super::{Checkpoint, VERSION, index_path, shard_path, table};
use crate::proto::{BundleEntry, BundleHeader, VersionDef};
use crate::types::shape_to_proto;
use crate::{DataType, write_whole};

/// Lets a reader use every tensor where it lies in the file.
const ALIGNMENT: usize = 64;

/// Writes a checkpoint of one shard that TensorFlow can restore.
///
/// At every moment `prefix` is either the whole of an older checkpoint, or absent, or the whole of the new one.
/// Tensors that are mapped from the older one keep their values.
pub fn write_checkpoint(prefix: &Path, tensors: &BTreeMap<String, Tensor>) -> Result<()> {
    write_in_steps(prefix, tensors, &|| Ok(()))
}

/// Calls `after_step` after each change to the folder, where a test can break off.
fn write_in_steps(
    prefix: &Path,
    tensors: &BTreeMap<String, Tensor>,
    after_step: &dyn Fn() -> Result<()>,
) -> Result<()> {
    let mut entries = vec![(Vec::new(), Bytes::new())];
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
    let write_data = |path: &Path| {
        write_whole(path, |file| {
            contents.iter().try_for_each(|bytes| {
                file.write_all(bytes)?;
                file.write_all(&[0; ALIGNMENT][..bytes.len().next_multiple_of(ALIGNMENT) - bytes.len()])
            })
        })?;
        after_step()
    };
    let mut write_index = |num_shards| {
        let version = VersionDef { producer: VERSION, min_consumer: 0 };
        entries[0].1 = BundleHeader { num_shards, big_endian: false, version }.encode_to_vec().into();
        write_whole(&index_path(prefix), |file| file.write_all(&table::write(&entries)))?;
        after_step()
    };
    let failed = |error| Error::new(ErrorKind::Io, format!("cannot write {}: {error}", prefix.display()));
    fs::create_dir_all(prefix.parent().unwrap_or(prefix)).map_err(failed)?;
    let data = shard_path(prefix, 0, 1);
    if !Checkpoint::open(prefix).is_ok_and(|older| older.shard_count() == 1) {
        return write_data(&data).and_then(|()| write_index(1));
    }
    // No one rename replaces both files. But the index gives the number of shards, and with it their names, so the
    // new checkpoint first takes over as one of two shards, which frees the usual name.
    let staged = [0, 1].map(|shard| shard_path(prefix, shard, 2));
    write_data(&staged[0])?;
    write_whole(&staged[1], |_| Ok(()))?;
    after_step()?;
    write_index(2)?;
    let _ = fs::remove_file(&data);
    after_step()?;
    // On a file system without links the checkpoint stays in two shards, which is as good.
    if fs::hard_link(&staged[0], &data).is_ok() {
        after_step()?;
        write_index(1)?;
        staged.iter().try_for_each(fs::remove_file).map_err(failed)?;
    }
    Ok(())
}

/// A tensor's bytes in a shard, and its entry's checksum.
fn stored_form(tensor: &Tensor) -> Result<(Cow<'_, [u8]>, u32)> {
    if tensor.dtype() != DType::String {
        let bytes = tensor.as_bytes()?;
        return Ok((bytes.into(), checksum(&[bytes])));
    }
    let strings = tensor.as_slice::<ByteString>()?;
    let summed = summed_lengths(strings.iter().map(ByteString::len));
    let mut bytes = Vec::new();
    strings.iter().for_each(|string| encode_varint(string.len() as u64, &mut bytes));
    let lengths_end = bytes.len();
    bytes.extend(checksum(&[&summed]).to_le_bytes());
    strings.iter().for_each(|string| bytes.extend_from_slice(string));
    let crc32c = checksum(&[&summed, &bytes[lengths_end..]]);
    Ok((bytes.into(), crc32c))
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use itertools::iproduct;

    use super::*;

    /// The versions differ in size, so that no index fits another's data.
    fn version(number: usize) -> BTreeMap<String, Tensor> {
        ["a", "b"].map(|name| (name.to_owned(), Tensor::vector(vec![number as i32; 40 * number]))).into()
    }

    /// Whether the write had no more than so many steps.
    fn write_briefly(prefix: &Path, number: usize, steps: usize) -> bool {
        let left = Cell::new(steps);
        let after_step = || {
            left.get().checked_sub(1).map(|fewer| left.set(fewer)).ok_or(tensorkiln_error::internal!("cut"))
        };
        write_in_steps(prefix, &version(number), &after_step).is_ok()
    }

    fn stored_version(prefix: &Path) -> usize {
        let checkpoint = Checkpoint::open(prefix).unwrap();
        let tensors =
            checkpoint.names().map(|name| (name.to_owned(), checkpoint.read(name).unwrap())).collect();
        (1..=4).find(|&number| version(number) == tensors).expect("it is one of the versions")
    }

    #[test]
    fn a_write_that_breaks_off_after_any_step_leaves_the_old_or_the_new() {
        const STEPS: usize = 6;
        for (first, second) in iproduct!(0..=STEPS, 0..=STEPS) {
            let folder = tempfile::tempdir().unwrap();
            let prefix = &folder.path().join("c");
            write_checkpoint(prefix, &version(1)).unwrap();
            assert_eq!(write_briefly(prefix, 2, first), first == STEPS);
            let survivor = stored_version(prefix);
            assert_eq!(survivor, if first < 2 { 1 } else { 2 });
            write_briefly(prefix, 3, second);
            assert!([survivor, 3].contains(&stored_version(prefix)), "after {first} and {second} steps");
            write_checkpoint(prefix, &version(4)).unwrap();
            assert_eq!(stored_version(prefix), 4);
        }
    }
}
