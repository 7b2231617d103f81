use std::collections::BTreeMap;
use std::fs;
use std::io::{self, Write};
use std::path::Path;

use bytes::Bytes;
use crc_fast::{CrcAlgorithm, Digest};
use prost::Message;
use prost::encoding::encode_varint;
use tensorkiln_error::{Result, ensure};
use tensorkiln_limits::Budget;
use tensorkiln_tensor::{ByteString, Tensor};

use super::checksum::{checksum, masked, summed_lengths};
use super::{Checkpoint, VERSION, index_path, shard_path, table};
use crate::proto::{BundleEntry, BundleHeader, VersionDef};
use crate::replace::{Claim, files_beside, write_error};
use crate::types::shape_to_proto;
use crate::{DataType, replace_whole};

/// Lets a reader use every tensor where it lies in the file.
const ALIGNMENT: usize = 64;

/// Writes a checkpoint of one shard that TensorFlow can restore.
///
/// At every moment `prefix` is either the whole of an older checkpoint, or absent, or the whole of the new one.
/// Writers take turns. Links are replaced, so the files that they led to stay as they are, and so do tensors that are
/// deferred in the older checkpoint.
pub fn write_checkpoint(prefix: &Path, tensors: &BTreeMap<String, Tensor>, budget: &Budget) -> Result<()> {
    write_in_steps(prefix, tensors, budget, &|| Ok(()))
}

/// Calls `after_step` after each change to the folder, where a test can break off.
fn write_in_steps(
    prefix: &Path,
    tensors: &BTreeMap<String, Tensor>,
    budget: &Budget,
    after_step: &dyn Fn() -> Result<()>,
) -> Result<()> {
    for name in tensors.keys() {
        ensure!(!name.is_empty() && !name.starts_with('\0'), "{name:?} cannot name a tensor in a checkpoint");
    }
    let (index, data) = (index_path(prefix), shard_path(prefix, 0, 1));
    fs::create_dir_all(index.parent().unwrap_or(prefix)).map_err(|error| write_error(prefix, error))?;
    let _turn = Claim::take(&index, "lock", budget)?;
    // No one rename replaces both files. But the index gives the number of shards, and with it their names, so the
    // new checkpoint first takes over as one of two shards, which frees the usual name.
    let staged = [0, 1].map(|shard| shard_path(prefix, shard, 2));
    let is_name_taken = Checkpoint::open(prefix).is_ok_and(|older| older.shard_count() == 1);
    let mut entries = vec![(Vec::new(), Bytes::new())];
    replace_whole(if is_name_taken { &staged[0] } else { &data }, |file| {
        write_data(tensors, file).map(|written| entries.extend(written))
    })?;
    after_step()?;
    let mut write_index = |num_shards| {
        let version = VersionDef { producer: VERSION, min_consumer: 0 };
        entries[0].1 = BundleHeader { num_shards, big_endian: false, version }.encode_to_vec().into();
        replace_whole(&index, |file| file.write_all(&table::write(&entries)))?;
        after_step()
    };
    if is_name_taken {
        replace_whole(&staged[1], |_| Ok(()))?;
        after_step()?;
        write_index(2)?;
        let _ = fs::remove_file(&data);
        after_step()?;
        // On a file system without links the checkpoint stays in two shards, which is as good.
        if fs::hard_link(&staged[0], &data).is_err() {
            return Ok(());
        }
        after_step()?;
    }
    write_index(1)?;
    remove_other_shards(&data);
    Ok(())
}

/// Removes the shards that no index names any longer: staged ones, and those of older checkpoints.
fn remove_other_shards(only: &Path) {
    let kept = only.file_name().unwrap_or_default().to_string_lossy();
    let (stem, numbers) = kept.split_at(kept.len() - "00000-of-00001".len());
    let without_digits = |text: &str| text.replace(|letter: char| letter.is_ascii_digit(), "0");
    let is_other = |rest: &str| rest != numbers && without_digits(rest) == without_digits(numbers);
    for shard in files_beside(only, |name| name.strip_prefix(stem).is_some_and(is_other)) {
        let _ = fs::remove_file(shard);
    }
}

/// Writes a shard, and gives the entries of its index.
fn write_data(tensors: &BTreeMap<String, Tensor>, file: &mut impl Write) -> io::Result<Vec<table::Entry>> {
    let mut offset = 0;
    let write = |(name, tensor): (&String, &Tensor)| {
        let (size, crc32c) = write_tensor(tensor, file)?;
        let entry = BundleEntry {
            dtype: DataType::from(tensor.dtype()).number(),
            shape: Some(shape_to_proto(tensor.dims())),
            offset: offset as u64,
            size: size as u64,
            crc32c,
            ..BundleEntry::default()
        };
        file.write_all(&[0; ALIGNMENT][..size.next_multiple_of(ALIGNMENT) - size])?;
        offset += size.next_multiple_of(ALIGNMENT);
        Ok((name.clone().into_bytes(), entry.encode_to_vec().into()))
    };
    tensors.iter().map(write).collect()
}

/// Gives the number of bytes written, and the checksum for the tensor's entry.
fn write_tensor(tensor: &Tensor, file: &mut impl Write) -> io::Result<(usize, u32)> {
    let Ok(strings) = tensor.as_slice::<ByteString>() else {
        let mut digest = Digest::new(CrcAlgorithm::Crc32Iscsi);
        for chunk in tensor.byte_chunks() {
            let chunk = chunk.map_err(io::Error::other)?;
            digest.update(&chunk);
            file.write_all(&chunk)?;
        }
        return Ok((tensor.shape().byte_size(), masked(&digest)));
    };
    let summed = summed_lengths(strings.iter().map(ByteString::len));
    let mut bytes = Vec::new();
    strings.iter().for_each(|string| encode_varint(string.len() as u64, &mut bytes));
    let lengths_end = bytes.len();
    bytes.extend(checksum(&[&summed]).to_le_bytes());
    strings.iter().for_each(|string| bytes.extend_from_slice(string));
    file.write_all(&bytes)?;
    Ok((bytes.len(), checksum(&[&summed, &bytes[lengths_end..]])))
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
        write_in_steps(prefix, &version(number), Budget::UNLIMITED, &after_step).is_ok()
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
            write_checkpoint(prefix, &version(1), Budget::UNLIMITED).unwrap();
            assert_eq!(write_briefly(prefix, 2, first), first == STEPS);
            let survivor = stored_version(prefix);
            assert_eq!(survivor, if first < 2 { 1 } else { 2 });
            write_briefly(prefix, 3, second);
            assert!([survivor, 3].contains(&stored_version(prefix)), "after {first} and {second} steps");
            write_checkpoint(prefix, &version(4), Budget::UNLIMITED).unwrap();
            assert_eq!(stored_version(prefix), 4);
            assert_eq!(folder.path().read_dir().unwrap().count(), 2, "after {first} and {second} steps");
        }
    }

    #[test]
    fn writers_at_once_leave_one_whole_checkpoint() {
        let folder = tempfile::tempdir().unwrap();
        let prefix = &folder.path().join("c");
        for _ in 0..10 {
            std::thread::scope(|scope| {
                for number in 1..=4 {
                    scope.spawn(move || {
                        write_checkpoint(prefix, &version(number), Budget::UNLIMITED).unwrap()
                    });
                }
            });
            assert!((1..=4).contains(&stored_version(prefix)));
            assert_eq!(folder.path().read_dir().unwrap().count(), 2);
        }
    }
}
