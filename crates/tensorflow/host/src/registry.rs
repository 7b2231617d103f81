use std::sync::{Arc, LazyLock};

use rustc_hash::FxHashMap;
use tensorkiln_error::Result;
use tensorkiln_graph::Node;

use crate::{Call, ops};

/// An op, ready to run for one node. Any number of threads may run it at once.
pub type HostFunction = Arc<dyn Fn(&mut Call) -> Result<()> + Send + Sync>;

type Prepare = Arc<dyn Fn(&Node) -> Result<HostFunction> + Send + Sync>;

/// The host ops, by name. An op that also has a lowering runs here only when its lowering declines.
#[derive(Clone, Default)]
pub struct Registry {
    rows: FxHashMap<String, Prepare>,
}

impl Registry {
    /// The ops that Tensorkiln brings.
    pub fn standard() -> &'static Arc<Self> {
        static STANDARD: LazyLock<Arc<Registry>> = LazyLock::new(|| {
            let mut registry = Registry::default();
            ops::register(&mut registry);
            Arc::new(registry)
        });
        &STANDARD
    }

    pub fn add(&mut self, op: &str, run: impl Fn(&mut Call) -> Result<()> + Send + Sync + 'static) {
        let function: HostFunction = Arc::new(run);
        self.rows.insert(op.to_owned(), Arc::new(move |_| Ok(function.clone())));
    }

    /// For an op with work that depends only on its attrs, such as compiling a regular expression.
    pub fn add_prepared<S: Send + Sync + 'static>(
        &mut self,
        op: &str,
        prepare: impl Fn(&Node) -> Result<S> + Send + Sync + 'static,
        run: impl Fn(&S, &mut Call) -> Result<()> + Copy + Send + Sync + 'static,
    ) {
        let row = move |node: &Node| {
            let state = prepare(node)?;
            Ok(Arc::new(move |cx: &mut Call| run(&state, cx)) as HostFunction)
        };
        self.rows.insert(op.to_owned(), Arc::new(row));
    }

    pub fn contains(&self, op: &str) -> bool {
        self.rows.contains_key(op)
    }

    /// In no particular order.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.rows.keys().map(String::as_str)
    }

    pub fn function(&self, node: &Node) -> Result<HostFunction> {
        let row = self.rows.get(&node.op);
        row.ok_or_else(|| {
            tensorkiln_error::unsupported!("op {} is not supported with these inputs", node.op)
        })?(node)
    }
}
