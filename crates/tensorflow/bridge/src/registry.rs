use std::sync::LazyLock;

use rustc_hash::FxHashMap;
use tensorkiln_error::Result;

use crate::{Lowering, ops};

type Lower = Box<dyn Fn(&mut Lowering) -> Result<()> + Send + Sync>;

/// How one op is lowered.
pub struct Rule {
    pub(crate) lower: Lower,
}

/// The ops that have a compiled form, by name.
#[derive(Default)]
pub struct Registry {
    rules: FxHashMap<String, Rule>,
}

impl Registry {
    pub fn standard() -> &'static Self {
        static STANDARD: LazyLock<Registry> = LazyLock::new(|| {
            let mut registry = Registry::default();
            ops::register(&mut registry);
            registry
        });
        &STANDARD
    }

    pub(crate) fn add(
        &mut self,
        op: &str,
        lower: impl Fn(&mut Lowering) -> Result<()> + Send + Sync + 'static,
    ) {
        let previous = self.rules.insert(op.to_owned(), Rule { lower: Box::new(lower) });
        debug_assert!(previous.is_none(), "{op} has two lowerings");
    }

    pub fn rule(&self, op: &str) -> Option<&Rule> {
        self.rules.get(op)
    }

    /// In no particular order.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.rules.keys().map(String::as_str)
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn every_row_names_one_of_tensorflow_s_ops() {
        let names = super::Registry::standard().names();
        let unknown: Vec<_> = names.filter(|op| tensorkiln_graph::OpDef::lookup(op).is_none()).collect();
        assert_eq!(unknown, [""; 0]);
    }
}
