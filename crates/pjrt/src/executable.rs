//! Compiled modules, and what JAX asks about them.

use tensorkiln_device::{Device, Executable};
use tensorkiln_error::Result;
use tensorkiln_hlo::Context;
use tensorkiln_limits::{Budget, Limits};
use tensorkiln_stablehlo::{Entry, Module, Port};

use crate::abi::{Elements, Handle, List, Query};
use crate::buffer::ArrayType;
use crate::callbacks::Callbacks;
use crate::client::Client;
use crate::device::MEMORY_KIND;
use crate::element::ElementType;
use crate::profile::Profile;

/// Both a `PJRT_LoadedExecutable` and its `PJRT_Executable`.
pub(crate) struct Compiled {
    pub executable: Box<dyn Executable>,
    pub parameters: Vec<Port>,
    /// The parameters whose buffers a run takes over.
    pub donated: Vec<usize>,
    pub results: Vec<ArrayType>,
    pub callbacks: Callbacks,
    /// Lets the host interrupt a run.
    pub limits: Limits,
    pub profile: Option<Profile>,
    name: String,
    tables: Tables,
}

/// Lists that the caller reads in place.
struct Tables {
    result_types: Vec<ElementType>,
    result_dims: Vec<i64>,
    result_ranks: Vec<usize>,
    /// As long as the parameters and as the results.
    memory_kinds: Vec<&'static u8>,
    memory_kind_sizes: Vec<usize>,
}

impl Compiled {
    pub fn new(client: &Client, bytecode: &[u8]) -> Result<Self> {
        let Entry { name, program, parameters, donated, results, callbacks } =
            Module::read(bytecode)?.entry()?;
        let array_type = |port: &Port| {
            let dims = port.dims().iter().map(|&size| size as i64).collect();
            Ok(ArrayType { element: ElementType::of(port)?, dims })
        };
        let results: Vec<_> = results.iter().map(array_type).collect::<Result<_>>()?;
        let ports = parameters.len().max(results.len());
        let tables = Tables {
            result_types: results.iter().map(|result| result.element).collect(),
            result_dims: results.iter().flat_map(|result| result.dims.clone()).collect(),
            result_ranks: results.iter().map(|result| result.dims.len()).collect(),
            memory_kinds: vec![&MEMORY_KIND.as_bytes()[0]; ports],
            memory_kind_sizes: vec![MEMORY_KIND.len(); ports],
        };
        let callbacks = Callbacks::new(&*client.host, callbacks)?;
        let profile = Profile::if_wanted(&name);
        let context = Context {
            observer: profile.as_ref().map(|profile| profile as _),
            program: Some(1),
            ..Context::new(Budget::UNLIMITED)
        };
        let executable = client.device()?.compile(program, &context)?;
        let limits = Limits { supervisor: Some(client.host.clone()), ..Limits::default() };
        Ok(Self { executable, parameters, donated, results, callbacks, limits, profile, name, tables })
    }
}

type About<Answer> = Query<Handle<Compiled>, Answer>;

pub(crate) fn unloaded(query: &mut About<Handle<Compiled>>) -> Result<()> {
    query.reply(query.subject.share()?)
}

pub(crate) fn name(query: &mut About<List<u8>>) -> Result<()> {
    query.reply(List::text(&query.subject.get()?.name))
}

pub(crate) fn result_count(query: &mut About<usize>) -> Result<()> {
    query.reply(query.subject.get()?.results.len())
}

pub(crate) fn result_types(query: &mut About<List<ElementType>>) -> Result<()> {
    query.reply(List::of(&query.subject.get()?.tables.result_types))
}

/// For each of `count` arrays, something that takes two lists.
#[repr(C)]
pub(crate) struct Columns<T> {
    count: usize,
    values: Elements<T>,
    sizes: Elements<usize>,
}

pub(crate) fn result_dimensions(query: &mut About<Columns<i64>>) -> Result<()> {
    let Tables { result_dims, result_ranks, .. } = &query.subject.get()?.tables;
    let (values, sizes) = (Elements::of(result_dims), Elements::of(result_ranks));
    query.reply(Columns { count: result_ranks.len(), values, sizes })
}

impl Tables {
    fn memory_kinds(&self, count: usize) -> Columns<&'static u8> {
        Columns {
            count,
            values: Elements::of(&self.memory_kinds),
            sizes: Elements::of(&self.memory_kind_sizes),
        }
    }
}

pub(crate) fn parameter_memory_kinds(query: &mut About<Columns<&'static u8>>) -> Result<()> {
    let compiled = query.subject.get()?;
    query.reply(compiled.tables.memory_kinds(compiled.parameters.len()))
}

pub(crate) fn result_memory_kinds(query: &mut About<Columns<&'static u8>>) -> Result<()> {
    let compiled = query.subject.get()?;
    query.reply(compiled.tables.memory_kinds(compiled.results.len()))
}
