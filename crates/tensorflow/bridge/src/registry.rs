use std::sync::LazyLock;

use rustc_hash::FxHashMap;
use tensorkiln_device::Side;

use crate::{Attempt, Lowering, ops};

type Lower = Box<dyn Fn(&mut Lowering) -> Attempt + Send + Sync>;

/// One row of the registry: how an op is lowered, and what planning must know of it.
pub struct Rule {
    pub(crate) lower: Lower,
    /// Its outputs are its inputs, so it can run anywhere for free.
    pub only_forwards: bool,
    /// Its lowering looks at lists, optionals, tensor arrays and the handles of host ops. Any other op that is given
    /// one runs on the host.
    pub takes_objects: bool,
    /// It copies elements without looking at them, or only looks at a shape. So it also works on tensors of variants.
    pub only_moves: bool,
    /// It rests on a transform, a factorisation, a special function or a sampler that draws in sequence. Those
    /// algorithms run only on the host, whatever the device.
    pub needs_host_algorithm: bool,
    /// The end of a channel that it is, if any.
    pub channel_side: Option<Side>,
}

impl Rule {
    pub(crate) fn forwarding(&mut self) {
        self.only_forwards = true;
        self.on_objects();
    }

    pub(crate) fn on_objects(&mut self) {
        self.takes_objects = true;
    }

    pub(crate) fn by_host_algorithm(&mut self) {
        self.needs_host_algorithm = true;
    }

    pub(crate) fn on_channel(&mut self, side: Side) {
        self.channel_side = Some(side);
    }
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
        lower: impl Fn(&mut Lowering) -> Attempt + Send + Sync + 'static,
    ) -> &mut Rule {
        debug_assert!(!self.rules.contains_key(op), "{op} has two lowerings");
        let rule = Rule {
            lower: Box::new(lower),
            only_forwards: false,
            takes_objects: false,
            only_moves: false,
            needs_host_algorithm: false,
            channel_side: None,
        };
        self.rules.entry(op.to_owned()).or_insert(rule)
    }

    pub(crate) fn mark_as_moving(&mut self, ops: &[&str]) {
        ops.iter().for_each(|op| self.rules.get_mut(*op).expect("it has been added").only_moves = true);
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
