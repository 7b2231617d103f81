//! The older checkpoint of the ops `Save` and `Restore`: one sorted table, which holds the elements too.

use std::collections::BTreeMap;
use std::io::Write;
use std::path::Path;

use bytes::Bytes;
use itertools::Itertools;
use prost::Message;
use tensorkiln_error::{Result, bad_model, ensure, invalid};
use tensorkiln_limits::Budget;
use tensorkiln_tensor::{Shape, Tensor};

use super::slice::{Region, assemble, slice_key};
use super::{VERSION, table};
use crate::files::OpenFile;
use crate::proto::{Extent, TensorProto, TensorShape, TensorSlice, VersionDef, decode};
use crate::types::{shape_to_proto, stored_shape};
use crate::{DataType, Files, Literal, encode_tensor_typed, replace_whole};

/// TensorFlow cannot read a larger message.
const MAX_ENTRY_BYTES: usize = i32::MAX as usize;

/// `SavedTensorSlices`. The entry under the empty key has the list, and each other has one slice.
#[derive(Message)]
struct Entry {
    #[prost(message, optional, tag = "1")]
    list: Option<List>,
    #[prost(message, optional, tag = "2")]
    slice: Option<Slice>,
}

#[derive(Message)]
struct List {
    #[prost(message, repeated, tag = "1")]
    tensors: Vec<Listed>,
    #[prost(message, required, tag = "2")]
    version: VersionDef,
}

#[derive(Message)]
struct Listed {
    #[prost(string, tag = "1")]
    name: String,
    #[prost(message, optional, tag = "2")]
    shape: Option<TensorShape>,
    #[prost(int32, tag = "3")]
    dtype: i32,
    #[prost(message, repeated, tag = "4")]
    slices: Vec<TensorSlice>,
}

#[derive(Message)]
struct Slice {
    #[prost(string, tag = "1")]
    name: String,
    #[prost(message, required, tag = "2")]
    region: TensorSlice,
    /// A `TensorProto`, which need have only its elements.
    #[prost(bytes = "bytes", tag = "3")]
    elements: Bytes,
}

pub struct SingleFile(OpenFile);

impl SingleFile {
    /// Opens a file that a model names, if it may read there.
    pub fn named(path: &[u8], files: &Files) -> Result<Self> {
        files.open(&files.resolve(path)?).map(Self)
    }

    /// The part of a tensor that `spec` names, as in `RestoreSlice`; all of it if that is empty.
    pub fn read_slice(&self, name: &str, spec: &str, budget: &Budget) -> Result<Tensor> {
        let read = || {
            let listed =
                self.entry(b"")?.list.unwrap_or_default().tensors.into_iter().find(|it| it.name == name);
            let listed = listed.ok_or_else(|| invalid!("it is not there"))?;
            let full = stored_shape(listed.dtype, listed.shape.as_ref())?;
            let keyed =
                |slice| Ok((Region::from_proto(slice, full.dims())?, slice_key(name.as_bytes(), slice)));
            let stored = listed.slices.iter().map(keyed).collect::<Result<_>>()?;
            assemble(full.dtype(), Region::parse(spec, full.dims())?, stored, |shape, key| {
                budget.poll()?;
                elements(&self.entry(key)?.slice.unwrap_or_default().elements, &shape, budget)
            })
        };
        read().map_err(|error| {
            error.context(format_args!("cannot read {name:?} from {}", self.0.path.display()))
        })
    }

    fn entry(&self, key: &[u8]) -> Result<Entry> {
        decode(&table::find(&self.0, key)?.ok_or_else(|| bad_model!("an entry is missing"))?, "an entry")
    }

    /// Writes the file whole or not at all.
    pub fn write(path: &Path, tensors: &BTreeMap<String, Tensor>) -> Result<()> {
        let whole = |tensor: &Tensor| TensorSlice {
            extent: tensor.dims().iter().map(|_| Extent::default()).collect(),
        };
        let listed = tensors.iter().map(|(name, tensor)| Listed {
            name: name.clone(),
            shape: Some(shape_to_proto(tensor.dims())),
            dtype: DataType::from(tensor.dtype()).number(),
            slices: vec![whole(tensor)],
        });
        let list =
            List { tensors: listed.collect(), version: VersionDef { producer: VERSION, min_consumer: 0 } };
        let mut entries = vec![(Vec::new(), Entry { list: Some(list), slice: None }.encode_to_vec().into())];
        for (name, tensor) in tensors {
            let slice = Slice {
                name: name.clone(),
                region: whole(tensor),
                elements: encode_tensor_typed(tensor)?.into(),
            };
            let (key, entry) =
                (slice_key(name.as_bytes(), &slice.region), Entry { list: None, slice: Some(slice) });
            ensure!(
                entry.encoded_len() <= MAX_ENTRY_BYTES,
                "{name:?} is too large for `Save`, which holds 2 GiB a tensor"
            );
            entries.push((key, entry.encode_to_vec().into()));
        }
        let entries = entries.into_iter().sorted_by(|a, b| a.0.cmp(&b.0)).collect_vec();
        replace_whole(path, |file| file.write_all(&table::write_blocks(entries.chunks(1))))
    }
}

fn elements(encoded: &Bytes, shape: &Shape, budget: &Budget) -> Result<Tensor> {
    let it: TensorProto = decode(encoded, "a slice")?;
    let reals =
        [it.float_val.len(), it.double_val.len(), it.half_val.len(), it.string_val.len(), it.bool_val.len()];
    let integers = [it.int_val.len(), it.int64_val.len(), it.uint32_val.len(), it.uint64_val.len()];
    let count =
        reals.iter().chain(&integers).sum::<usize>() + (it.scomplex_val.len() + it.dcomplex_val.len()) / 2;
    // A constant's last element is repeated to fill its shape, but a slice has them all.
    if count != shape.len() {
        return Err(bad_model!("a slice of {shape} has {count} elements"));
    }
    let typed = TensorProto {
        dtype: DataType::from(shape.dtype()).number(),
        shape: Some(shape_to_proto(shape.dims())),
        ..it
    };
    Literal::from_proto(typed.encode_to_vec().into()).tensor_within(budget)
}
