use std::collections::hash_map::Entry;
use std::path::{Path, PathBuf};

use bytes::{Buf, Bytes};
use itertools::Itertools;
use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use tensorkiln_error::{Error, ErrorKind, Result, bad_model, invalid, unsupported};
use tensorkiln_tensor::{DType, MappedFile, Shape, Tensor, limits};

use super::checksum::{has_checksum, summed_lengths};
use super::slice::{Mosaic, Region, slice_key};
use super::{VERSION, index_path, shard_path, table};
use crate::files;
use crate::literal::{read_lengths, split_strings};
use crate::proto::{BundleEntry, BundleHeader, decode};
use crate::types::stored_shape;

/// An open checkpoint. Shards are mapped when first needed, and tensors stay in them where they can.
pub struct Checkpoint {
    prefix: PathBuf,
    header: BundleHeader,
    entries: Vec<table::Entry>,
    shards: Mutex<FxHashMap<i32, MappedFile>>,
}

impl Checkpoint {
    /// `prefix` is the path of the files without `.index` or `.data-...`.
    pub fn open(prefix: &Path) -> Result<Self> {
        let path = index_path(prefix);
        if !path.exists() && prefix.is_file() {
            let prefix = prefix.display();
            return Err(unsupported!(
                "{prefix} is a V1 checkpoint; save it again with TensorFlow 1.0 or later"
            ));
        }
        let file = files::shared_bytes(files::map(&path)?);
        let read = || {
            let mut entries = table::read(&file)?;
            if !entries.first().is_some_and(|(key, _)| key.is_empty()) {
                return Err(bad_model!("it has no header"));
            }
            let header: BundleHeader = decode(&entries.remove(0).1, "its header")?;
            if header.version.min_consumer > VERSION {
                return Err(unsupported!("it needs version {} of the format", header.version.min_consumer));
            }
            Ok(Self { prefix: prefix.to_owned(), header, entries, shards: Mutex::default() })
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
        self.assemble(name.as_bytes(), spec).map_err(|error| self.locate(error, name))
    }

    fn locate(&self, error: Error, name: &str) -> Error {
        error.context(format_args!("cannot read {name:?} from checkpoint {}", self.prefix.display()))
    }

    fn entry(&self, key: &[u8]) -> Result<BundleEntry> {
        let found = self.entries.binary_search_by(|(known, _)| known.as_slice().cmp(key));
        decode(&self.entries[found.map_err(|_| invalid!("it is not there"))?].1, "its entry")
    }

    fn assemble(&self, name: &[u8], spec: &str) -> Result<Tensor> {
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
        let load = |(region, key): &(Region, Vec<u8>)| {
            limits::poll()?;
            self.load(&self.entry(key)?, Shape::new(full.dtype(), &region.dims())?)
        };
        if let Some(exact) = stored.iter().find(|(region, _)| *region == wanted) {
            return load(exact);
        }
        stored.retain(|(region, _)| region.intersect(&wanted).len() > 0);
        let covered =
            stored.iter().map(|(region, _)| region.intersect(&wanted).len()).fold(0, usize::saturating_add);
        if covered != wanted.len() {
            return Err(bad_model!("its slices hold {covered} of the {} elements asked for", wanted.len()));
        }
        // Loading first shows that the shards do hold that much.
        let pieces: Vec<_> = stored.iter().map(load).try_collect()?;
        let mut whole = Mosaic::new(full.dtype(), wanted)?;
        for ((region, _), piece) in stored.iter().zip(pieces) {
            whole.add(&piece, region).map_err(|error| error.with_kind(ErrorKind::BadModel))?;
            piece.release_pages();
        }
        Ok(whole.tensor)
    }

    fn load(&self, entry: &BundleEntry, shape: Shape) -> Result<Tensor> {
        let file = self.shard(entry.shard_id)?;
        let range = entry.offset as usize..entry.offset.saturating_add(entry.size) as usize;
        let Some(bytes) = file.get(range.clone()) else {
            let (path, len) = (self.shard_path(entry.shard_id), file.len());
            return Err(bad_model!(
                "{} is truncated: it has {len} bytes, and needs {}",
                path.display(),
                range.end
            ));
        };
        let verify = |parts: &[&[u8]]| match has_checksum(parts, entry.crc32c) {
            true => Ok(()),
            false => Err(bad_model!(
                "it fails its checksum: {} is damaged",
                self.shard_path(entry.shard_id).display()
            )),
        };
        let tensor = if shape.dtype() == DType::String {
            let mut rest = Bytes::copy_from_slice(bytes);
            let lengths = read_lengths(&mut rest, shape.len())?;
            let mut summed = summed_lengths(lengths.iter().copied());
            if self.header.big_endian {
                swap_bytes(&mut summed, size_of::<u32>());
            }
            verify(&[&summed, &rest])?;
            rest.try_get_u32().map_err(|_| bad_model!("the checksum of its lengths is missing"))?;
            Tensor::from_vec(shape.dims(), split_strings(&rest, &lengths)?)?
        } else if bytes.len() != shape.byte_size() {
            return Err(bad_model!(
                "{shape} takes {} bytes, but {} are stored",
                shape.byte_size(),
                bytes.len()
            ));
        } else if self.header.big_endian {
            verify(&[bytes])?;
            let mut swapped = bytes.to_vec();
            swap_bytes(&mut swapped, shape.dtype().real().size());
            Tensor::from_bytes(shape, &swapped)?
        } else {
            verify(&[bytes])?;
            Tensor::from_mapped(shape, &file, range.start)?
        };
        // Many weights are never read again, or only once, to be packed.
        file.release(range);
        Ok(tensor)
    }

    fn shard_path(&self, shard: i32) -> PathBuf {
        shard_path(&self.prefix, shard, self.header.num_shards)
    }

    fn shard(&self, shard: i32) -> Result<MappedFile> {
        Ok(match self.shards.lock().entry(shard) {
            Entry::Occupied(open) => open.get().clone(),
            Entry::Vacant(slot) => slot.insert(files::map(&self.shard_path(shard))?).clone(),
        })
    }
}

fn swap_bytes(bytes: &mut [u8], width: usize) {
    bytes.chunks_exact_mut(width).for_each(<[u8]>::reverse);
}

#[cfg(test)]
mod tests {
    use prost::Message;

    use super::*;
    use crate::checkpoint::checksum::checksum;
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
