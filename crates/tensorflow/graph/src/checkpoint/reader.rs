use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::{Buf, Bytes};
use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use tensorkiln_error::{Error, Result, bad_model, invalid, unsupported};
use tensorkiln_limits::Budget;
use tensorkiln_tensor::{DType, Shape, Tensor};

use super::checksum::{checksum, summed_lengths};
use super::parallel::read_all;
use super::slice::{Region, assemble, slice_key};
use super::{Stored, VERSION, index_path, shard_path, table};
use crate::Files;
use crate::files::OpenFile;
use crate::literal::{read_lengths, split_strings};
use crate::proto::{BundleEntry, BundleHeader, decode};
use crate::types::stored_shape;

/// A process may have only so many files open. The tensors of any further shards are read at once.
const MAX_OPEN_SHARDS: usize = 64;

/// An open checkpoint. Large tensors are verified and then [deferred](Tensor::deferred), each keeping its shard open.
pub struct Checkpoint {
    prefix: PathBuf,
    header: BundleHeader,
    entries: Vec<table::Entry>,
    shards: Mutex<FxHashMap<i32, Arc<OpenFile>>>,
    /// Present if a model named the prefix.
    files: Option<Files>,
    /// Whether large tensors too are read at once.
    copies: bool,
    /// Of the call that opened it.
    budget: Budget,
}

impl Checkpoint {
    /// `prefix` is the path of the files without `.index` or `.data-...`.
    pub fn open(prefix: &Path) -> Result<Self> {
        Self::open_with(prefix.to_owned(), None, false, Budget::UNLIMITED)
    }

    /// Opens a checkpoint that a model names, if it may read there.
    pub fn named(prefix: &[u8], files: &Files, budget: &Budget) -> Result<Self> {
        if let Some(prefix) = files.callers_checkpoint(prefix) {
            return Self::open_with(prefix.to_owned(), None, true, budget);
        }
        let prefix = files.resolve(prefix)?;
        let copies = files.must_copy(&prefix);
        Self::open_with(prefix, Some(files.clone()), copies, budget)
    }

    fn open_with(prefix: PathBuf, files: Option<Files>, copies: bool, budget: &Budget) -> Result<Self> {
        let path = index_path(&prefix);
        if !path.exists() && prefix.is_file() {
            let prefix = prefix.display();
            return Err(unsupported!(
                "{prefix} is a V1 checkpoint; save it again with TensorFlow 1.0 or later"
            ));
        }
        // The index has the checksum of every tensor, so pinning it pins them all.
        let file = match files.as_ref().filter(|files| files.is_pinned(&path)) {
            Some(files) => files.contents(&path, budget)?.into(),
            None => open(&path, files.as_ref())?.contents()?,
        };
        let read = || {
            let mut entries = table::read(&file)?;
            if !entries.first().is_some_and(|(key, _)| key.is_empty()) {
                return Err(bad_model!("it has no header"));
            }
            let header: BundleHeader = decode(&entries.remove(0).1, "its header")?;
            if header.version.min_consumer > VERSION {
                return Err(unsupported!("it needs version {} of the format", header.version.min_consumer));
            }
            Ok(Self {
                prefix,
                header,
                entries,
                shards: Mutex::default(),
                files,
                copies,
                budget: budget.clone(),
            })
        };
        read().map_err(|error| error.context(format_args!("cannot read {}", path.display())))
    }

    pub(super) fn shard_count(&self) -> i32 {
        self.header.num_shards
    }

    /// The names of the tensors, sorted.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        // The keys of slices start with a zero.
        self.entries.iter().filter(|(key, _)| key[0] != 0).filter_map(|(key, _)| str::from_utf8(key).ok())
    }

    pub fn contains(&self, name: &str) -> bool {
        self.entry(name.as_bytes()).is_ok()
    }

    pub fn shape(&self, name: &str) -> Result<Shape> {
        let entry = self.entry(name.as_bytes()).map_err(|error| self.locate(error, name))?;
        stored_shape(entry.dtype, entry.shape.as_ref()).map_err(|error| self.locate(error, name))
    }

    /// A whole tensor, with its checksum verified.
    pub fn read(&self, name: &str) -> Result<Tensor> {
        self.read_slice(name, "")
    }

    /// The part of a tensor that an entry of `RestoreV2`'s `shape_and_slices` names; all of it if that is empty.
    pub fn read_slice(&self, name: &str, spec: &str) -> Result<Tensor> {
        self.read_within(name, spec, &self.budget)
    }

    /// As [`Self::read_slice`], for several names and specifications at once.
    pub fn read_slices(&self, wanted: &[(&str, &str)]) -> Result<Vec<Tensor>> {
        let sizes =
            wanted.iter().flat_map(|(name, _)| self.entry(name.as_bytes())).map(|entry| entry.size as usize);
        let read = |position: usize, budget: &Budget| {
            self.read_within(wanted[position].0, wanted[position].1, budget)
        };
        read_all(wanted.len(), sizes.fold(0, usize::saturating_add), &self.budget, read)
    }

    fn read_within(&self, name: &str, spec: &str, budget: &Budget) -> Result<Tensor> {
        self.assemble(name.as_bytes(), spec, budget).map_err(|error| self.locate(error, name))
    }

    fn locate(&self, error: Error, name: &str) -> Error {
        error.context(format_args!("cannot read {name:?} from checkpoint {}", self.prefix.display()))
    }

    fn entry(&self, key: &[u8]) -> Result<BundleEntry> {
        let found = self.entries.binary_search_by(|(known, _)| known.as_slice().cmp(key));
        decode(&self.entries[found.map_err(|_| invalid!("it is not there"))?].1, "its entry")
    }

    fn assemble(&self, name: &[u8], spec: &str, budget: &Budget) -> Result<Tensor> {
        let entry = self.entry(name)?;
        let full = stored_shape(entry.dtype, entry.shape.as_ref())?;
        let wanted = Region::parse(spec, full.dims())?;
        let mut stored = Vec::new();
        if entry.slices.is_empty() {
            stored.push((Region::whole(full.dims()), name.to_vec()));
        }
        for slice in &entry.slices {
            stored.push((Region::from_proto(slice, full.dims())?, slice_key(name, slice)));
        }
        assemble(full.dtype(), wanted, stored, |shape, key| {
            budget.poll()?;
            self.load(&self.entry(key)?, shape, budget)
        })
    }

    fn load(&self, entry: &BundleEntry, shape: Shape, budget: &Budget) -> Result<Tensor> {
        let (file, stays_open) = self.shard(entry.shard_id)?;
        let range = entry.offset as usize..entry.offset.saturating_add(entry.size) as usize;
        let (path, dtype) = (file.path.display(), shape.dtype());
        if range.end > file.len {
            return Err(bad_model!(
                "{path} is truncated: it has {} bytes, and needs {}",
                file.len,
                range.end
            ));
        }
        if dtype != DType::String && range.len() != shape.byte_size() {
            return Err(bad_model!(
                "{shape} takes {} bytes, but {} are stored",
                shape.byte_size(),
                range.len()
            ));
        }
        // A fuzzer would never get past a checksum, though a file's author can.
        let verify = |found: u32| match cfg!(fuzzing) || found == entry.crc32c {
            true => Ok(()),
            false => Err(bad_model!("it fails its checksum: {path} is damaged")),
        };
        if Tensor::can_defer(&shape) && stays_open && !self.copies && !self.header.big_endian {
            let (stored, found) = Stored::scan(file.clone(), range, budget)?;
            verify(found)?;
            return Tensor::deferred(shape, stored);
        }
        let stored_as =
            if dtype.is_number() { shape.clone() } else { Shape::new(DType::U8, &[range.len()])? };
        // A model's weights count against no limit, whether they are deferred or not.
        let mut tensor = Tensor::zeros(stored_as)?;
        let bytes = tensor.as_mut_bytes()?;
        file.read_at(range.start, bytes)?;
        if dtype == DType::String {
            let mut rest = Bytes::copy_from_slice(bytes);
            let lengths = read_lengths(&mut rest, shape.len())?;
            let mut summed = summed_lengths(lengths.iter().copied());
            if self.header.big_endian {
                swap_bytes(&mut summed, size_of::<u32>());
            }
            verify(checksum(&[&summed, &rest]))?;
            rest.try_get_u32().map_err(|_| bad_model!("the checksum of its lengths is missing"))?;
            return Tensor::from_vec(shape.dims(), split_strings(&rest, &lengths)?);
        }
        verify(checksum(&[bytes]))?;
        if self.header.big_endian {
            swap_bytes(bytes, dtype.real().size());
        }
        tensor.reinterpreted(shape)
    }

    /// A shard, and whether it may stay open.
    fn shard(&self, shard: i32) -> Result<(Arc<OpenFile>, bool)> {
        let mut shards = self.shards.lock();
        if let Some(file) = shards.get(&shard) {
            return Ok((file.clone(), true));
        }
        let file =
            Arc::new(open(&shard_path(&self.prefix, shard, self.header.num_shards), self.files.as_ref())?);
        let stays_open = shards.len() < MAX_OPEN_SHARDS;
        shards.extend(stays_open.then(|| (shard, file.clone())));
        Ok((file, stays_open))
    }
}

fn open(path: &Path, files: Option<&Files>) -> Result<OpenFile> {
    files.map_or_else(|| OpenFile::new(path), |files| files.open(path))?.unless_pointer()
}

fn swap_bytes(bytes: &mut [u8], width: usize) {
    bytes.chunks_exact_mut(width).for_each(<[u8]>::reverse);
}

#[cfg(test)]
mod tests {
    use prost::Message;

    use super::*;
    use crate::types::shape_to_proto;

    #[test]
    fn a_big_endian_checkpoint_is_swapped() {
        let folder = tempfile::tempdir().unwrap();
        let prefix = folder.path().join("c");
        let data = [1.5f32.to_be_bytes(), (-2.0f32).to_be_bytes()].concat();
        let header = BundleHeader { num_shards: 1, big_endian: true, ..Default::default() };
        let (shape, crc32c) = (Some(shape_to_proto(&[2])), checksum(&[&data]));
        let entry = BundleEntry { dtype: 1, shape, size: 8, crc32c, ..Default::default() };
        let entries =
            [(vec![], header.encode_to_vec().into()), (b"x".to_vec(), entry.encode_to_vec().into())];
        std::fs::write(index_path(&prefix), table::write(&entries)).unwrap();
        std::fs::write(shard_path(&prefix, 0, 1), data).unwrap();
        assert_eq!(Checkpoint::open(&prefix).unwrap().read("x").unwrap(), Tensor::vector(vec![1.5f32, -2.0]));
    }
}
