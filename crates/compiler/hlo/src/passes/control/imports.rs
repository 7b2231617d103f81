//! Brings values from outside into a region. Constants and broadcasts are made again inside, where the back end
//! can see what they are; anything else becomes a parameter.

use rustc_hash::FxHashMap;
use tensorkiln_error::Result;

use crate::passes::rewriter::Rewriter;
use crate::{Op, Value};

/// Simplified chains of views are shorter than this.
const MAX_VIEWS: usize = 6;

pub(super) struct Imports {
    /// The values outside that are passed in.
    values: Vec<Value>,
    places: FxHashMap<Value, usize>,
}

impl Imports {
    pub fn new(outer: &Rewriter, needed: impl Iterator<Item = Value>) -> Self {
        let (mut values, mut places) = (Vec::new(), FxHashMap::default());
        for root in needed.map(|value| chain(outer, value)[0]).filter(|&root| !is_literal(outer, root)) {
            places.entry(root).or_insert_with(|| {
                values.push(root);
                values.len() - 1
            });
        }
        Self { values, places }
    }

    pub fn values(&self) -> &[Value] {
        &self.values
    }

    /// Adds a parameter for each value that is passed in.
    pub fn declare(&self, outer: &Rewriter, inner: &mut Rewriter) -> Vec<Value> {
        self.values
            .iter()
            .map(|&value| inner.parameter(outer.shape(value).clone(), outer.range(value)))
            .collect()
    }

    /// The counterpart of a needed value, given the `parameters` that were declared.
    pub fn inside(
        &self,
        outer: &Rewriter,
        inner: &mut Rewriter,
        parameters: &[Value],
        value: Value,
    ) -> Result<Value> {
        let chain = chain(outer, value);
        let root = match self.places.get(&chain[0]) {
            Some(&place) => parameters[place],
            None => inner.emit_many(outer.op(chain[0]).clone(), &[])?[0],
        };
        chain[1..].iter().try_fold(root, |x, &view| Ok(inner.emit_many(outer.op(view).clone(), &[x])?[0]))
    }
}

fn is_literal(outer: &Rewriter, value: Value) -> bool {
    matches!(outer.op(value), Op::Constant(_) | Op::Iota { .. })
}

/// A literal or a value to pass in, and then the views that lead from it to `value`.
fn chain(outer: &Rewriter, value: Value) -> Vec<Value> {
    let viewed = |&value: &Value| outer.source(value).filter(|(op, _)| op.is_view()).map(|(_, x)| x);
    let mut chain: Vec<_> = std::iter::successors(Some(value), viewed).take(MAX_VIEWS + 1).collect();
    if !is_literal(outer, chain[chain.len() - 1]) {
        chain.truncate(if matches!(outer.op(value), Op::Broadcast { .. }) { 2 } else { 1 });
    }
    chain.reverse();
    chain
}
