//! What calls have changed in a model's variables and tables, as bytes from which a fresh load of it carries on.
//!
//! What loading gave is left out, and a checksum stands for it. Python's pickles hold these messages, so every later
//! release must read them: fields may be added, but none may change its number or its meaning.

use std::sync::Arc;

use bytes::Bytes;
use flate2::Crc;
use itertools::Itertools;
use prost::Message;
use rustc_hash::{FxHashMap, FxHashSet};
use tensorkiln_error::{Error, ErrorKind, Result, invalid, unsupported};
use tensorkiln_graph::{Attrs, Body, Effect, FuncRef, Graph, Literal, Node, PartialShape, encode_tensor};
use tensorkiln_limits::Budget;
use tensorkiln_tensor::{ByteString, DType, Tensor};
use tensorkiln_value::{ResourceName, Value, Variable};

use crate::Host;
use crate::ops::{SavedTable, Table};

#[derive(Message)]
struct Snapshot {
    #[prost(fixed32, tag = "1")]
    graph_checksum: u32,
    /// Of the variables and tables that are left out.
    #[prost(fixed32, tag = "2")]
    rest_checksum: u32,
    #[prost(message, repeated, tag = "3")]
    changes: Vec<Change>,
}

/// One variable or one table.
#[derive(Message)]
struct Change {
    #[prost(message, required, tag = "1")]
    address: Address,
    #[prost(message, optional, tag = "2")]
    variable: Option<SavedVariable>,
    #[prost(message, optional, tag = "3")]
    table: Option<SavedTable>,
}

/// A [`ResourceName`] that holds in another process: a shared name, or else the node that owns the resource.
#[derive(Message, Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Address {
    #[prost(bytes, tag = "1")]
    container: Vec<u8>,
    #[prost(bytes, tag = "2")]
    shared_name: Vec<u8>,
    #[prost(string, optional, tag = "3")]
    function: Option<String>,
    #[prost(string, optional, tag = "4")]
    node: Option<String>,
}

#[derive(Message)]
struct SavedVariable {
    #[prost(string, tag = "1")]
    name: String,
    #[prost(bool, tag = "2")]
    has_declared_rank: bool,
    /// -1 for a size that is not declared.
    #[prost(sint64, repeated, tag = "3")]
    declared_sizes: Vec<i64>,
    /// A `TensorProto`. A variable that was destroyed has none.
    #[prost(bytes = "bytes", optional, tag = "4")]
    value: Option<Bytes>,
}

/// The state of the model, sorted into what has changed and a checksum for each of the rest.
#[derive(Default)]
struct Inventory {
    changes: Vec<Change>,
    checksums: Vec<u32>,
}

impl Host {
    /// Says that a fresh load gives the variables their present values.
    pub fn mark_variables_loaded(&self) {
        self.resources.all::<Variable>().iter().for_each(|(_, variable)| variable.lock().mark_loaded());
    }

    /// Says that a fresh load gives the tables their present entries.
    pub fn mark_tables_loaded(&self) {
        self.resources.all::<Table>().iter().for_each(|(_, table)| table.mark_loaded());
    }

    /// `source` is what the graph was read from.
    pub fn snapshot(&self, graph: &Graph, source: &[u8], budget: &Budget) -> Result<Vec<u8>> {
        let (changes, rest_checksum) = self.inventory(graph, true, budget)?;
        Ok(Snapshot { graph_checksum: checksum_of(source), rest_checksum, changes }.encode_to_vec())
    }

    /// For a model that has just been loaded. After an error it must not be used.
    pub fn resume(&self, graph: &Graph, source: &[u8], snapshot: &[u8], budget: &Budget) -> Result<()> {
        let snapshot =
            Snapshot::decode(snapshot).map_err(|error| invalid!("the snapshot is damaged: {error}"))?;
        let replaced = |what| {
            let message = format!("the files now hold {what} than when the model was first loaded");
            Err(Error::new(ErrorKind::Io, message))
        };
        if snapshot.graph_checksum != checksum_of(source) {
            return replaced("another graph");
        }
        let existing = FxHashMap::from_iter(self.resources.all::<Variable>());
        for Change { address, variable, table } in snapshot.changes {
            let name = address.resolve(graph)?;
            if let Some(table) = table {
                table.restore(&self.resources, name.clone(), budget)?;
            }
            match variable {
                Some(SavedVariable { value: None, .. }) => {
                    existing.get(&name).iter().for_each(|variable| *variable.lock().value_mut() = None);
                }
                Some(variable) => self.restore_variable(name, variable)?,
                None => {}
            }
        }
        if snapshot.rest_checksum != self.inventory(graph, false, budget)?.1 {
            return replaced("other weights or tables");
        }
        Ok(())
    }

    fn restore_variable(&self, name: ResourceName, saved: SavedVariable) -> Result<()> {
        let value = decode_tensor(saved.value.unwrap_or_default())?;
        let sizes = saved.declared_sizes.iter().map(|&size| size.try_into().ok());
        let declared = PartialShape(saved.has_declared_rank.then(|| sizes.collect()));
        let is_generator = matches!(name, ResourceName::Private(_));
        let variable = self
            .resources
            .get_or_create(name, || Ok(Variable::new(saved.name, value.dtype().into(), declared)))?;
        let mut lock = variable.lock();
        *lock.value_mut() = Some(value.into());
        if is_generator {
            lock.make_parameter();
        }
        Ok(())
    }

    /// The changes, if they are wanted, and the checksum of the rest.
    fn inventory(&self, graph: &Graph, wants_changes: bool, budget: &Budget) -> Result<(Vec<Change>, u32)> {
        let (variables, tables) = (self.resources.all::<Variable>(), self.resources.all::<Table>());
        let owners = owners(graph, variables.iter().map(|it| &it.0).chain(tables.iter().map(|it| &it.0)));
        // All are locked at once, so that the values are those of one moment.
        let variables = variables.iter().sorted_by_key(|(_, variable)| Arc::as_ptr(variable)).collect_vec();
        let locks = variables.iter().map(|(_, variable)| variable.lock()).collect_vec();
        let values = locks.iter().map(|lock| (lock.value().cloned(), lock.has_changed())).collect_vec();
        drop(locks);

        let mut inventory = Inventory::default();
        for ((name, variable), (value, has_changed)) in variables.into_iter().zip(values) {
            budget.poll()?;
            if owners.get(name).is_some_and(|owner| owner.draws_without_seed) {
                continue;
            }
            let address = || Address::of(name, &owners, &variable.name);
            if !has_changed {
                let tensor =
                    value.filter(|value| value.shape().is_some()).as_ref().map(Value::to_host).transpose()?;
                tensor.into_iter().try_for_each(|tensor| inventory.add_checksum(&address()?, &[tensor]))?;
            } else if wants_changes {
                let saved = SavedVariable::of(variable, value).map_err(|error| {
                    error.context(format_args!("cannot copy variable {:?}", variable.name))
                })?;
                inventory.changes.push(Change { address: address()?, variable: Some(saved), table: None });
            }
        }
        for (name, table) in &tables {
            let address = Address::of(name, &owners, &table.name)?;
            match table.as_loaded(budget)? {
                Some(entries) if entries[0].is_empty() => {}
                Some(entries) => inventory.add_checksum(&address, &entries)?,
                None if !wants_changes => {}
                None => inventory.changes.push(Change {
                    address,
                    variable: None,
                    table: Some(table.save(budget)?),
                }),
            }
        }
        inventory.changes.sort_by(|a, b| a.address.cmp(&b.address));
        Ok((inventory.changes, inventory.checksums.into_iter().fold(0, u32::wrapping_add)))
    }
}

impl Inventory {
    fn add_checksum(&mut self, address: &Address, tensors: &[Tensor]) -> Result<()> {
        let mut checksum = Crc::new();
        checksum.update(&address.encode_to_vec());
        for tensor in tensors {
            tensor.dims().iter().for_each(|&size| checksum.update(&(size as u64).to_le_bytes()));
            if tensor.dtype() == DType::String {
                for string in tensor.as_slice::<ByteString>()? {
                    checksum.update(&(string.len() as u64).to_le_bytes());
                    checksum.update(string);
                }
            } else {
                tensor.byte_chunks().try_for_each(|chunk| chunk.map(|chunk| checksum.update(&chunk)))?;
            }
        }
        self.checksums.push(checksum.sum());
        Ok(())
    }
}

fn checksum_of(bytes: &[u8]) -> u32 {
    let mut checksum = Crc::new();
    checksum.update(bytes);
    checksum.sum()
}

pub(crate) fn decode_tensor(proto: Bytes) -> Result<Tensor> {
    Literal::from_proto(proto).tensor()
}

impl SavedVariable {
    fn of(variable: &Variable, value: Option<Value>) -> Result<Self> {
        let sizes = variable.declared_shape.dims();
        Ok(Self {
            name: variable.name.clone(),
            has_declared_rank: sizes.is_some(),
            declared_sizes: sizes.into_iter().flatten().map(|size| size.map_or(-1, |it| it as i64)).collect(),
            value: value.map(|value| encode_tensor(&value.to_host()?).map(Bytes::from)).transpose()?,
        })
    }
}

/// The node that a private resource belongs to.
struct Owner {
    address: Address,
    /// A variable that a node owns is its generator. One with no seed is not carried, or every copy would draw the same numbers.
    draws_without_seed: bool,
}

fn owners<'a>(
    graph: &Graph,
    names: impl Iterator<Item = &'a ResourceName>,
) -> FxHashMap<ResourceName, Owner> {
    let names = FxHashSet::from_iter(names);
    let mut owners = FxHashMap::default();
    let mut search = |body: &Body, function: Option<&String>| {
        for node in body.nodes().iter().filter(|node| names.contains(&ResourceName::private(node))) {
            let address =
                Address { function: function.cloned(), node: Some(node.name.clone()), ..Address::default() };
            owners.insert(
                ResourceName::private(node),
                Owner { address, draws_without_seed: draws_without_seed(node) },
            );
        }
    };
    search(&graph.body, None);
    graph.library.plain_functions_in_use().for_each(|function| search(&function.body, Some(&function.name)));
    owners
}

fn draws_without_seed(node: &Node) -> bool {
    // A sampler that learns keeps its counts with its generator, and those must not be lost.
    node.effect() != Effect::Writes
        && ["seed", "seed2"].iter().all(|seed| node.attr::<i64>(seed).unwrap_or(0) == 0)
}

impl Address {
    fn of(name: &ResourceName, owners: &FxHashMap<ResourceName, Owner>, label: &str) -> Result<Self> {
        if let ResourceName::Shared { container, name } = name {
            return Ok(Self { container: container.clone(), shared_name: name.clone(), ..Self::default() });
        }
        let owner = owners.get(name).map(|owner| owner.address.clone());
        owner.ok_or_else(|| {
            unsupported!("the state of node {label:?} cannot be copied, as its function has attrs")
        })
    }

    fn resolve(self, graph: &Graph) -> Result<ResourceName> {
        let Some(node) = &self.node else {
            return Ok(ResourceName::Shared { container: self.container, name: self.shared_name });
        };
        let function =
            self.function.map(|name| graph.library.function(&FuncRef { name, attrs: Attrs::new() }));
        let function = function.transpose()?;
        let body = function.as_ref().map_or(&graph.body, |function| &function.body);
        Ok(ResourceName::private(&body[body.node_named(node)?]))
    }
}
