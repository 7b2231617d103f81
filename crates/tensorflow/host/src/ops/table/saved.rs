//! A table in a [snapshot](crate::snapshot). It describes the table whole, since its node may not have run yet.

use std::sync::atomic::Ordering;

use bytes::Bytes;
use itertools::Itertools;
use prost::Message;
use tensorkiln_error::{Result, ensure};
use tensorkiln_graph::encode_tensor;
use tensorkiln_limits::Budget;
use tensorkiln_tensor::Tensor;
use tensorkiln_value::{ResourceName, Resources};

use super::{Buckets, Kind, Table};
use crate::snapshot::decode_tensor;

/// Each of its bytes fields is a `TensorProto`.
#[derive(Message)]
pub struct SavedTable {
    #[prost(string, tag = "1")]
    name: String,
    #[prost(bool, tag = "2")]
    is_fixed: bool,
    /// The first axis of both is the entry.
    #[prost(bytes = "bytes", tag = "3")]
    keys: Bytes,
    #[prost(bytes = "bytes", tag = "4")]
    values: Bytes,
    /// The rest is for a dense table.
    #[prost(bytes = "bytes", repeated, tag = "5")]
    marks: Vec<Bytes>,
    #[prost(uint64, tag = "6")]
    bucket_count: u64,
    #[prost(float, tag = "7")]
    max_load: f32,
}

impl Table {
    pub fn mark_loaded(&self) {
        self.has_changed.store(false, Ordering::Relaxed);
    }

    /// The keys and the values, unless they have changed since loading.
    pub fn as_loaded(&self, budget: &Budget) -> Result<Option<[Tensor; 2]>> {
        let entries = self.entries.read();
        (!self.has_changed.load(Ordering::Relaxed)).then(|| entries.export(budget)).transpose()
    }

    pub fn save(&self, budget: &Budget) -> Result<SavedTable> {
        let [keys, values] = self.entries.read().export(budget)?;
        let encode = |tensor: &Tensor| encode_tensor(tensor).map(Bytes::from);
        let rows = |matrix: &Tensor, dims: &[usize]| {
            encode(&matrix.reshaped(&[&matrix.dims()[..1], dims].concat())?)
        };
        let buckets = self.buckets.as_ref();
        Ok(SavedTable {
            name: self.name.clone(),
            is_fixed: self.kind == Kind::Fixed,
            keys: rows(&keys, &self.key_dims)?,
            values: rows(&values, &self.value_dims)?,
            marks: buckets.iter().flat_map(|it| &it.marks).map(encode).try_collect()?,
            bucket_count: buckets.map_or(0, |it| it.count() as u64),
            max_load: buckets.map_or(0.0, |it| it.max_load),
        })
    }
}

impl SavedTable {
    pub fn restore(self, resources: &Resources, name: ResourceName, budget: &Budget) -> Result<()> {
        let (keys, values) = (decode_tensor(self.keys)?, decode_tensor(self.values)?);
        ensure!(values.rank() > 0, "the snapshot of table {:?} is damaged", self.name);
        let table = resources.get_or_create(name, || {
            let marks: Vec<_> = self.marks.into_iter().map(decode_tensor).try_collect()?;
            let (kind, buckets) = match (self.is_fixed, marks.is_empty()) {
                (true, _) => (Kind::Fixed, None),
                (false, true) => (Kind::Mutable, None),
                (false, false) => {
                    (Kind::Dense, Some(Buckets::new(marks, self.bucket_count as usize, self.max_load)?))
                }
            };
            Table::new(
                self.name,
                kind,
                [keys.dtype(), values.dtype()],
                values.dims()[1..].into(),
                buckets,
                budget,
            )
        })?;
        table.buckets.iter().for_each(|buckets| buckets.adopt(self.bucket_count as usize));
        table.replace(&keys, &values, budget)
    }
}
