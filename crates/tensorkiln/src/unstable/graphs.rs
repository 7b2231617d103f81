//! A graph's nodes and the definitions of their ops, and calls by the names of tensors.

use std::sync::Arc;

use bytes::Bytes;
use tensorkiln_error::Result;
pub use tensorkiln_graph::{
    ArgDef, ArgType, Attr, AttrDef, AttrKind, DataType, Literal, Node, OpDef, PartialShape, Port, TensorName,
};
use tensorkiln_graph::{MetaGraph, encode_tensor};
use tensorkiln_runtime::Callable;

use super::calls::Scope;
use super::stored::StoredModel;
use crate::session::Session;
use crate::{DType, Model, Tensor};

impl StoredModel {
    /// From a `GraphDef` in binary or text form.
    pub fn from_graph_def(graph_def: Bytes) -> Result<Self> {
        MetaGraph::from_graph_def(graph_def).map(Self)
    }

    /// The contents of the graph's file.
    pub fn source(&self) -> &Bytes {
        &self.0.source
    }

    /// Those outside any function, in the file's order.
    pub fn nodes(&self) -> &[Node] {
        self.0.graph.body.nodes()
    }
}

/// A type's value in TensorFlow's `DataType` enum.
pub fn number_of(dtype: DType) -> i32 {
    DataType::from(dtype.to_internal()).number()
}

/// The reverse of [`number_of`]. It fails for a type that no tensor can hold.
pub fn dtype_numbered(number: i32) -> Result<DType> {
    DataType::from_number(number).dtype().map(DType::from_internal)
}

/// An attr's tensor as a serialised `TensorProto`.
pub fn encode_literal(literal: &Literal) -> Result<Vec<u8>> {
    encode_tensor(&literal.tensor()?)
}

/// A [`Model::run`] whose names have been looked up. As in TensorFlow's C API, no type is converted, and shapes are
/// left for the ops to check.
pub struct Subgraph {
    session: Arc<Session>,
    callable: Arc<Callable>,
}

impl Subgraph {
    /// Plans the call, so it fails if an op is missing.
    pub fn new(
        model: &Model,
        feeds: &[&str],
        fetches: &[&str],
        targets: &[&str],
        scope: Scope,
    ) -> Result<Self> {
        let session = model.session.clone();
        let callable = session
            .call(scope.0, |context| session.runtime.prepare(feeds, fetches, targets, context.budget))?;
        Ok(Self { session, callable })
    }

    /// Takes a tensor for each feed, and gives one for each fetch.
    #[inline]
    pub fn call(&self, feeds: Vec<Tensor>, scope: Scope) -> Result<Vec<Tensor>> {
        let feeds = feeds.into_iter().map(|tensor| tensor.0).collect();
        let fetched = self.session.call(scope.0, |context| self.callable.call(feeds, context))?;
        Ok(fetched.into_iter().map(Tensor).collect())
    }
}
