//! MLIR's bytecode, versions 0 to 6, as its "MLIR Bytecode Format" document describes it.

mod entries;
mod reader;
mod regions;

use std::sync::Arc;

use rustc_hash::FxHashMap;
use tensorkiln_error::{Result, bad_model, unsupported};

use crate::module::{Attribute, Module, Operation};
use entries::Entries;
use reader::Reader;
use regions::RegionReader;

/// The versions of the format that changed what is read here.
mod version {
    pub const DIALECT_VERSIONS: u64 = 1;
    pub const NESTED_SECTIONS: u64 = 2;
    pub const USE_LIST_ORDERS: u64 = 3;
    pub const OPTIONAL_LOCATIONS: u64 = 4;
    pub const PROPERTIES: u64 = 5;
    pub const LATEST: u64 = 6;
}

mod section {
    pub const STRINGS: u8 = 0;
    pub const DIALECTS: u8 = 1;
    pub const ENTRIES: u8 = 2;
    pub const ENTRY_SIZES: u8 = 3;
    pub const IR: u8 = 4;
    pub const PROPERTIES: u8 = 8;
}

/// Dialects' and ops' names are copied for each op that is declared, so they cannot be of any length.
const MAX_NAME: usize = 256;

impl Module {
    pub fn read(bytes: &[u8]) -> Result<Self> {
        let mut file = Reader::new(bytes);
        if file.bytes(4).ok() != Some(b"ML\xefR") {
            return Err(bad_model!("a StableHLO module must be MLIR bytecode"));
        }
        let (version, producer) = (file.number()?, file.terminated_text()?);
        if version > version::LATEST {
            return Err(unsupported!(
                "{producer:.40} wrote MLIR bytecode of version {version}, which is too new"
            ));
        }
        let mut sections = FxHashMap::default();
        while !file.is_empty() {
            sections.extend([file.section()?]);
        }
        let section =
            |id| sections.get(&id).copied().ok_or_else(|| bad_model!("the module lacks section {id}"));

        let strings = strings(section(section::STRINGS)?)?;
        let (dialects, op_names) = dialects(section(section::DIALECTS)?, version, &strings)?;
        let properties = sections.get(&section::PROPERTIES).copied();
        let entries = Entries::new(
            section(section::ENTRY_SIZES)?,
            section(section::ENTRIES)?,
            properties,
            &dialects,
            strings,
        )?;
        let (top, types) = RegionReader::new(version, op_names, entries).top_level(section(section::IR)?)?;

        let name =
            top.first().and_then(|module| text(module, 0, "sym_name")).unwrap_or_else(|| "main".into());
        let mut module =
            Self { name, main_argument_attributes: Arc::default(), functions: FxHashMap::default(), types };
        let members = top.into_iter().flat_map(|module| module.regions).flat_map(|region| region.operations);
        for mut function in members.filter(|op| &*op.name == "vhlo.func_v1") {
            let (Some(name), Some(body)) = (text(&function, 3, "sym_name"), function.regions.pop()) else {
                continue;
            };
            if let ("main", Some(Attribute::List(list))) = (&*name, property(&function, 0, "arg_attrs")) {
                module.main_argument_attributes = list.clone();
            }
            module.functions.insert(name, body);
        }
        Ok(module)
    }
}

/// Old artifacts keep properties by name, and new ones by position.
fn property<'a>(op: &'a Operation, position: usize, name: &str) -> Option<&'a Attribute> {
    op.properties.get(position).or(op.attributes.entry(name))
}

fn text(op: &Operation, position: usize, name: &str) -> Option<Arc<str>> {
    if let Attribute::Text(text) = property(op, position, name)? { Some(text.clone()) } else { None }
}

/// The sizes come first, from the last string's to the first's. Each string ends in a zero byte.
fn strings(mut section: Reader) -> Result<Vec<Arc<str>>> {
    let sizes = section.list(Reader::size)?;
    let string =
        |&size: &usize| Ok(String::from_utf8_lossy(&section.bytes(size)?[..size.saturating_sub(1)]).into());
    sizes.iter().rev().map(string).collect()
}

type Names = Vec<Arc<str>>;

/// The names of the dialects, and the full names of the ops.
fn dialects(mut section: Reader, version: u64, strings: &[Arc<str>]) -> Result<(Names, Names)> {
    let name = |section: &mut Reader, flagged: bool| {
        let (index, flag) = if flagged { section.flagged()? } else { (section.size()?, false) };
        let name = strings.get(index).filter(|name| name.len() <= MAX_NAME);
        name.map(|name| (name.clone(), flag))
            .ok_or_else(|| bad_model!("the module's string {index} is not a name"))
    };
    let dialects = section.list(|section| {
        let (dialect, has_version) = name(section, version >= version::DIALECT_VERSIONS)?;
        if has_version {
            section.section()?;
        }
        Ok(dialect)
    })?;
    if version >= version::OPTIONAL_LOCATIONS {
        let _op_count = section.number()?;
    }
    let mut ops = Vec::new();
    while !section.is_empty() {
        let dialect = section.pick(&dialects, "dialect")?;
        let full_name = |section: &mut Reader| {
            Ok(format!("{dialect}.{}", name(section, version >= version::PROPERTIES)?.0).into())
        };
        ops.extend(section.list::<Arc<str>>(full_name)?);
    }
    Ok((dialects, ops))
}
