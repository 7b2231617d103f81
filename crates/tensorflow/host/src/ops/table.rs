//! Lookup tables.

mod buckets;
mod entries;
mod saved;
mod text_file;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::{RwLock, RwLockWriteGuard};
use tensorkiln_error::{Result, ensure, invalid};
use tensorkiln_graph::PartialShape;
use tensorkiln_limits::Budget;
use tensorkiln_tensor::{DType, Dims, Tensor};
use tensorkiln_value::{Resource, ResourceName};

use self::buckets::{Buckets, put_live_keys_last};
use self::entries::Entries;
pub use self::saved::SavedTable;
use crate::keys::keys;
use crate::rows::{flat, take_rows, tiled};
use crate::{Call, Registry};

pub(crate) fn register(ops: &mut Registry) {
    let kinds = [
        ("HashTable", Kind::Fixed),
        ("MutableHashTable", Kind::Mutable),
        ("MutableHashTableOfTensors", Kind::Mutable),
        ("MutableDenseHashTable", Kind::Dense),
    ];
    for (op, kind) in kinds {
        ops.add(&format!("Anonymous{op}"), move |cx| {
            cx.output(Resource::new(Arc::new(Table::of_node(cx, kind)?)))
        });
    }
    // TensorFlow 1 passes a table by reference, and 2 by handle.
    for version in ["", "V2"] {
        for (op, kind) in kinds {
            ops.add(&format!("{op}{version}"), move |cx| named_table(cx, kind));
        }
        let mut add = |op: &str, run: fn(&Table, &mut Call) -> Result<()>| {
            ops.add(&format!("{op}{version}"), move |cx| run(&*cx.resource("table_handle", "table")?, cx));
        };
        add("LookupTableFind", Table::find);
        add("LookupTableSize", |table, cx| cx.output(Tensor::scalar(table.entries.read().count() as i64)));
        add("LookupTableInsert", Table::insert);
        add("LookupTableImport", Table::import);
        add("LookupTableExport", Table::export);
        add("InitializeTable", |table, cx| {
            table.initialize(&cx.input_of_rank("keys", 1)?, &cx.input("values")?, cx.budget)
        });
        add("InitializeTableFromTextFile", text_file::initialize);
    }
    ops.add("LookupTableRemoveV2", |cx| cx.resource::<Table>("table_handle", "table")?.remove(cx));
}

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    /// Filled once, with at least one entry.
    Fixed,
    Mutable,
    /// Mutable, with keys that may be vectors, two of which are reserved.
    Dense,
}

pub struct Table {
    pub name: String,
    kind: Kind,
    key_type: DType,
    value_type: DType,
    key_dims: Dims,
    value_dims: Dims,
    /// Present for a dense table.
    buckets: Option<Buckets>,
    /// The keys with which TensorFlow marks empty and deleted buckets.
    reserved: Vec<Vec<u8>>,
    entries: RwLock<Entries>,
    /// Since the model was loaded.
    has_changed: AtomicBool,
}

fn named_table(cx: &mut Call, kind: Kind) -> Result<()> {
    let name = ResourceName::of(cx.node, cx.attr("use_node_name_sharing")?)?;
    let table = cx.host.resources.get_or_create(name, || Table::of_node(cx, kind))?;
    table.check_types(cx.attr("key_dtype")?, cx.attr("value_dtype")?)?;
    cx.output(Resource::new(table))
}

impl Table {
    fn of_node(cx: &Call, kind: Kind) -> Result<Self> {
        let value_dims = cx
            .node
            .attrs
            .optional::<PartialShape>("value_shape")?
            .map_or(Some(Vec::new()), |shape| shape.fully_known());
        let value_dims = value_dims.filter(|dims| dims.len() <= 1);
        let value_dims = Dims::from(
            value_dims.ok_or_else(|| invalid!("`value_shape` must be that of a scalar or a vector"))?,
        );
        let buckets = || {
            let marks = cx.all_values().iter().map(|mark| mark.as_tensor()?.clone().detached());
            Buckets::new(
                marks.collect::<Result<_>>()?,
                cx.attr("initial_num_buckets")?,
                cx.attr("max_load_factor")?,
            )
        };
        let buckets = (kind == Kind::Dense).then(buckets).transpose()?;
        Self::new(
            cx.node.name.clone(),
            kind,
            [cx.attr("key_dtype")?, cx.attr("value_dtype")?],
            value_dims,
            buckets,
            cx.budget,
        )
    }

    fn new(
        name: String,
        kind: Kind,
        types: [DType; 2],
        value_dims: Dims,
        buckets: Option<Buckets>,
        budget: &Budget,
    ) -> Result<Self> {
        let (mut key_dims, mut reserved) = (Dims::new(), Vec::new());
        for mark in buckets.iter().flat_map(|buckets| &buckets.marks) {
            key_dims = mark.dims().into();
            reserved.extend(keys(mark, 1, budget)?.into_iter().flatten().map(Vec::from));
        }
        let widths = [&key_dims, &value_dims].map(|dims| dims.iter().product());
        let (entries, [key_type, value_type]) = (RwLock::new(Entries::new(types, widths)?), types);
        Ok(Self {
            name,
            kind,
            key_type,
            value_type,
            key_dims,
            value_dims,
            buckets,
            reserved,
            entries,
            has_changed: false.into(),
        })
    }

    fn check_types(&self, key: DType, value: DType) -> Result<()> {
        let Self { name, key_type, value_type, .. } = self;
        ensure!(
            (key, value) == (*key_type, *value_type),
            "table {name:?} maps {key_type} to {value_type}, not {key} to {value}"
        );
        Ok(())
    }

    /// The number of keys in `given`, and the shape of their values.
    fn layout(&self, given: &Tensor, budget: &Budget) -> Result<(usize, Dims)> {
        let outer = given.dims().strip_suffix(&self.key_dims[..]);
        let outer = outer
            .ok_or_else(|| invalid!("{} does not hold keys of shape {:?}", given.shape(), self.key_dims))?;
        let count = outer.iter().product();
        if !self.reserved.is_empty() {
            let usable = keys(given, count, budget)?.iter().flatten().all(|key| !self.is_reserved(key));
            ensure!(
                usable,
                "the empty key and the deleted key of table {:?} cannot be used as keys",
                self.name
            );
        }
        Ok((count, [outer, &self.value_dims].concat().into()))
    }

    fn is_reserved(&self, key: &[u8]) -> bool {
        self.reserved.iter().any(|reserved| reserved == key)
    }

    fn entries_to_change(&self) -> RwLockWriteGuard<'_, Entries> {
        let entries = self.entries.write();
        self.has_changed.store(true, Ordering::Relaxed);
        entries
    }

    fn check_filled(&self, entries: &Entries) -> Result<()> {
        ensure!(self.kind != Kind::Fixed || entries.count() > 0, "table {:?} is not initialised", self.name);
        Ok(())
    }

    fn check_mutable(&self) -> Result<()> {
        ensure!(self.kind != Kind::Fixed, "table {:?} cannot be changed", self.name);
        Ok(())
    }

    /// The number of entries that `keys` and `values` make.
    fn pair_count(&self, keys: &Tensor, values: &Tensor, budget: &Budget) -> Result<usize> {
        self.check_types(keys.dtype(), values.dtype())?;
        let (count, dims) = self.layout(keys, budget)?;
        ensure!(
            values.dims() == &dims[..],
            "the keys {} need values of shape {dims:?}, not {}",
            keys.shape(),
            values.shape()
        );
        Ok(count)
    }

    fn find(&self, cx: &mut Call) -> Result<()> {
        let (wanted, default) = (cx.input("keys")?, cx.input("default_value")?);
        self.check_types(wanted.dtype(), default.dtype())?;
        let (count, dims) = self.layout(&wanted, cx.budget)?;
        let (one_for_all, one_each) = (default.dims() == &self.value_dims[..], default.dims() == &dims[..]);
        ensure!(
            one_for_all || one_each,
            "the default {} has neither the shape {:?} nor {dims:?}",
            default.shape(),
            self.value_dims
        );
        let mut values = if one_each && (self.kind == Kind::Mutable || default.is_empty()) {
            default
        } else {
            // TensorFlow's other tables read only the first default.
            tiled(&flat(&default)?.rows(0..self.value_dims.iter().product())?, &dims, cx.budget)?
        };
        let entries = self.entries.read();
        self.check_filled(&entries)?;
        entries.find(&wanted, count, &mut values)?;
        cx.output(values)
    }

    /// Lends `work` a test of whether a table from strings to ids gives a word any id but -1.
    pub fn as_vocabulary<T>(&self, work: impl FnOnce(&dyn Fn(&[u8]) -> bool) -> Result<T>) -> Result<T> {
        self.check_types(DType::String, DType::I64)?;
        let is_plain = self.key_dims.is_empty() && self.value_dims.is_empty();
        ensure!(is_plain, "table {:?} holds vectors, so it is no vocabulary", self.name);
        let entries = self.entries.read();
        self.check_filled(&entries)?;
        let (row_of, ids) = (entries.finder()?, entries.values().as_slice::<i64>()?);
        work(&|word| row_of(word).is_some_and(|row| ids[row] != -1))
    }

    fn insert(&self, cx: &mut Call) -> Result<()> {
        self.check_mutable()?;
        let (keys, values) = (cx.input("keys")?, cx.input("values")?);
        let (count, mut entries) = (self.pair_count(&keys, &values, cx.budget)?, self.entries_to_change());
        self.buckets.iter().for_each(|buckets| buckets.make_room(entries.count() + count));
        entries.insert(&keys, &values, count, cx.budget)
    }

    fn remove(&self, cx: &Call) -> Result<()> {
        self.check_mutable()?;
        let removed = cx.input("keys")?;
        self.check_types(removed.dtype(), self.value_type)?;
        let (count, _) = self.layout(&removed, cx.budget)?;
        self.entries_to_change().remove(&removed, count)
    }

    /// A second time does nothing, provided that it brings as many entries.
    pub(super) fn initialize(&self, given: &Tensor, values: &Tensor, budget: &Budget) -> Result<()> {
        ensure!(self.kind == Kind::Fixed, "table {:?} is mutable, and has no initialiser", self.name);
        let (count, mut entries) = (self.pair_count(given, values, budget)?, self.entries.write());
        ensure!(count > 0, "a table cannot be initialised with no keys");
        if entries.count() > 0 {
            ensure!(
                entries.count() == count,
                "table {:?} is already initialised with other entries",
                self.name
            );
            return Ok(());
        }
        let filled = entries.refilled(given, values, count, budget)?;
        if filled.count() < count {
            let mut stored = values.clone();
            filled.find(given, count, &mut stored)?;
            if let Some(position) =
                std::iter::zip(keys(values, count, budget)?, keys(&stored, count, budget)?)
                    .position(|(a, b)| a != b)
            {
                return Err(invalid!(
                    "the key {} is given two different values",
                    given.format_element(position)
                ));
            }
        }
        *entries = filled;
        self.has_changed.store(true, Ordering::Relaxed);
        Ok(())
    }

    fn import(&self, cx: &mut Call) -> Result<()> {
        let (mut given, mut values) = (cx.input("keys")?, cx.input("values")?);
        match self.kind {
            Kind::Fixed => return self.initialize(&given, &values, cx.budget),
            Kind::Mutable => {}
            Kind::Dense => {
                // A checkpoint holds all of TensorFlow's buckets, used or not.
                let buckets = crate::rows::row_layout(&given)?.0;
                given = given.reshaped(&[buckets, self.key_dims.iter().product()])?;
                let used = keys(&given, buckets, cx.budget)?.into_iter().enumerate();
                let used = used.filter(|(_, key)| key.as_ref().is_some_and(|key| !self.is_reserved(key)));
                let mut used: Vec<_> = used.map(|(bucket, _)| bucket).collect();
                put_live_keys_last(&given, &mut used, cx.budget)?;
                self.buckets.iter().for_each(|it| it.adopt(buckets));
                let take = |all: &Tensor, dims: &[usize]| {
                    take_rows(&all.reshaped(&[&[buckets], dims].concat())?, &used, cx.budget)
                };
                (given, values) = (take(&given, &self.key_dims)?, take(&values, &self.value_dims)?);
            }
        }
        self.replace(&given, &values, cx.budget)
    }

    fn replace(&self, keys: &Tensor, values: &Tensor, budget: &Budget) -> Result<()> {
        let mut entries = self.entries_to_change();
        *entries = entries.refilled(keys, values, self.pair_count(keys, values, budget)?, budget)?;
        Ok(())
    }

    fn export(&self, cx: &mut Call) -> Result<()> {
        self.check_types(cx.attr("Tkeys")?, cx.attr("Tvalues")?)?;
        let entries = self.entries.read();
        self.check_filled(&entries)?;
        let [keys, values] = entries.export(cx.budget)?;
        if let Some(buckets) = &self.buckets {
            return cx.set_all(buckets.lay_out([keys, values], cx.budget)?);
        }
        cx.set_all([flat(&keys)?, values.reshaped(&[&[entries.count()], &self.value_dims[..]].concat())?])
    }
}
