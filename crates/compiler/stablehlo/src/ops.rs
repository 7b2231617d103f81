//! The ops, each with its properties and its lowering. Their definitions are in the StableHLO specification.

pub(crate) mod callback;
mod contractions;
mod control;
mod custom;
mod elementwise;
mod lapack;
mod reductions;
mod structure;
mod threefry;

use std::sync::LazyLock;

use rustc_hash::FxHashMap;
use tensorkiln_error::Result;
use tensorkiln_hlo::Value;

use crate::context::Cx;

pub(crate) type Lowered = Result<Vec<Value>>;

#[derive(Clone, Copy)]
pub(crate) struct Row {
    /// The names of the op's own attributes in alphabetical order, up to the last one that is read.
    pub properties: &'static str,
    pub lower: fn(&mut Cx) -> Lowered,
    /// Whether it needs the values of narrow elements. The others move them, or hand them to regions.
    pub is_arithmetic: bool,
}

#[derive(Default)]
struct Table(FxHashMap<&'static str, Row>);

impl Table {
    /// `names` and `properties` are separated by spaces. A name without a dialect is VHLO's.
    fn add(&mut self, names: &'static str, properties: &'static str, lower: fn(&mut Cx) -> Lowered) {
        self.0.extend(
            names.split_whitespace().map(|name| (name, Row { properties, lower, is_arithmetic: false })),
        );
    }

    fn arithmetic(&mut self, names: &'static str, properties: &'static str, lower: fn(&mut Cx) -> Lowered) {
        self.0.extend(
            names.split_whitespace().map(|name| (name, Row { properties, lower, is_arithmetic: true })),
        );
    }
}

pub(crate) fn row(name: &str) -> Option<Row> {
    static TABLE: LazyLock<Table> = LazyLock::new(|| {
        let mut ops = Table::default();
        contractions::register(&mut ops);
        control::register(&mut ops);
        custom::register(&mut ops);
        elementwise::register(&mut ops);
        reductions::register(&mut ops);
        structure::register(&mut ops);
        ops
    });
    TABLE.0.get(name.strip_prefix("vhlo.").unwrap_or(name)).copied()
}

fn one(result: Result<Value>) -> Lowered {
    result.map(|value| vec![value])
}
