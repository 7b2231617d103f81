//! The IR section: operations, with their regions.

use std::ops::Range;
use std::sync::Arc;

use itertools::Itertools;
use tensorkiln_error::{Result, unsupported};

use super::entries::Entries;
use super::reader::Reader;
use super::version;
use crate::module::{Attribute, Id, Operation, Region, Type};

const MAX_NESTING: usize = 48;

/// Which parts of an operation are present.
mod has {
    pub const ATTRIBUTES: u8 = 1;
    pub const RESULTS: u8 = 2;
    pub const OPERANDS: u8 = 4;
    pub const SUCCESSORS: u8 = 8;
    pub const REGIONS: u8 = 16;
    pub const USE_LIST_ORDERS: u8 = 32;
    pub const PROPERTIES: u8 = 64;
}

/// The file numbers the values of a region after all those of the regions around it, up to an isolated one.
struct Scope {
    first_number: usize,
    /// How many values it has in all, and those read so far.
    size: usize,
    values: Vec<Id>,
}

pub(super) struct RegionReader<'a> {
    version: u64,
    op_names: Vec<Arc<str>>,
    entries: Entries<'a>,
    types: Vec<Type>,
    scopes: Vec<Scope>,
    depth: usize,
}

impl<'a> RegionReader<'a> {
    pub fn new(version: u64, op_names: Vec<Arc<str>>, entries: Entries<'a>) -> Self {
        Self { version, op_names, entries, types: Vec::new(), scopes: Vec::new(), depth: 0 }
    }

    /// The outermost operations, and the type of every value.
    pub fn top_level(mut self, mut bytes: Reader) -> Result<(Vec<Operation>, Vec<Type>)> {
        Ok((self.block(&mut bytes, 0)?.operations, self.types))
    }

    fn block(&mut self, bytes: &mut Reader, size: usize) -> Result<Region> {
        if self.depth == MAX_NESTING {
            return Err(unsupported!(
                "the StableHLO module's regions are nested more than {MAX_NESTING} deep"
            ));
        }
        self.depth += 1;
        let first_number =
            self.scopes.last().map_or(0, |outer| outer.first_number.saturating_add(outer.size));
        self.scopes.push(Scope { first_number, size, values: Vec::new() });

        let (count, has_arguments) = bytes.flagged()?;
        let types = if has_arguments { bytes.list(|bytes| self.argument(bytes))? } else { Vec::new() };
        let arguments = self.define(types);
        if has_arguments && self.version >= version::USE_LIST_ORDERS && bytes.byte()? != 0 {
            skip_use_list_orders(bytes, arguments.len())?;
        }
        let operations: Vec<_> = (0..count).map(|_| self.operation(bytes)).try_collect()?;
        self.scopes.pop();
        self.depth -= 1;

        let used = operations
            .iter()
            .flat_map(|op| op.operands.iter().chain(op.regions.iter().flat_map(|region| &region.captures)));
        let captures = used.copied().filter(|&id| id < arguments.start).sorted().dedup().collect();
        Ok(Region { arguments, operations, captures })
    }

    fn argument(&mut self, bytes: &mut Reader) -> Result<Type> {
        let (index, has_location) = if self.version >= version::OPTIONAL_LOCATIONS {
            bytes.flagged()?
        } else {
            (bytes.size()?, true)
        };
        if has_location {
            bytes.number()?;
        }
        self.entries.type_at(index)
    }

    fn define(&mut self, types: Vec<Type>) -> Range<Id> {
        let ids = self.types.len()..self.types.len() + types.len();
        self.types.extend(types);
        self.scopes.last_mut().into_iter().for_each(|scope| scope.values.extend(ids.clone()));
        ids
    }

    fn operand(&self, bytes: &mut Reader) -> Result<Id> {
        let number = bytes.size()?;
        let scope = self.scopes.iter().rfind(|scope| scope.first_number <= number);
        let id = scope.and_then(|scope| scope.values.get(number - scope.first_number));
        id.copied().ok_or_else(|| bytes.damaged("a value is used before it is defined"))
    }

    fn operation(&mut self, bytes: &mut Reader) -> Result<Operation> {
        let (name, parts, location) =
            (bytes.pick(&self.op_names, "op")?.clone(), bytes.byte()?, bytes.size()?);
        let has = |part: u8| parts & part != 0;
        let attributes = if has(has::ATTRIBUTES) { self.entries.attribute(bytes)? } else { Attribute::Other };
        let properties = match has(has::PROPERTIES).then(|| bytes.size()).transpose()? {
            Some(index) if name.starts_with("vhlo.") => self.entries.properties(index)?,
            Some(index) if &*name == "builtin.module" => {
                self.entries.module_name(index).into_iter().collect()
            }
            _ => Arc::default(),
        };
        let types =
            if has(has::RESULTS) { bytes.list(|bytes| self.entries.next_type(bytes))? } else { Vec::new() };
        let operands = if has(has::OPERANDS) { bytes.list(|bytes| self.operand(bytes))? } else { Vec::new() };
        if has(has::SUCCESSORS) {
            return Err(bytes.damaged("an op jumps between blocks"));
        }
        if has(has::USE_LIST_ORDERS) {
            skip_use_list_orders(bytes, types.len())?;
        }
        let regions = if has(has::REGIONS) { self.regions(bytes)? } else { Vec::new() };
        let source = self.entries.source_line(location);
        Ok(Operation { name, operands, results: self.define(types), properties, attributes, regions, source })
    }

    fn regions(&mut self, bytes: &mut Reader) -> Result<Vec<Region>> {
        let (count, is_isolated) = bytes.flagged()?;
        let outer = is_isolated.then(|| std::mem::take(&mut self.scopes));
        let bytes = if is_isolated && self.version >= version::NESTED_SECTIONS {
            &mut bytes.section()?.1
        } else {
            bytes
        };
        let mut regions = Vec::new();
        for _ in 0..count {
            match bytes.size()? {
                0 => {}
                1 => {
                    let size = bytes.size()?;
                    regions.push(self.block(bytes, size)?);
                }
                _ => return Err(bytes.damaged("a region has several blocks")),
            }
        }
        if let Some(outer) = outer {
            self.scopes = outer;
        }
        Ok(regions)
    }
}

/// The order of the uses of `values` values means nothing here.
fn skip_use_list_orders(bytes: &mut Reader, values: usize) -> Result<()> {
    for _ in 0..if values > 1 { bytes.size()? } else { 1 } {
        if values > 1 {
            bytes.number()?;
        }
        let (indices, _are_pairs) = bytes.flagged()?;
        (0..indices).try_for_each(|_| bytes.number().map(drop))?;
    }
    Ok(())
}
