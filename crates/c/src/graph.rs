//! `TF_Graph`: the operations that have been imported so far. It only ever grows.

use std::collections::HashMap;
use std::ffi::c_int;
use std::iter::zip;
use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use itertools::Itertools;
use parking_lot::{RwLock, RwLockReadGuard, RwLockWriteGuard};
use prost::Message;
use tensorkiln::unstable::errors::ensure;
use tensorkiln::unstable::graphs::{Node, Port};

use crate::abi::{Text, at, fill};
use crate::buffer::Buffer;
use crate::operation::{Endpoint, Operation};
use crate::proto::{GraphDef, decode};
use crate::shapes::{self, Shape};
use crate::status::{Outcome, Result, failure, report};

/// Sessions share the graph, so it may be deleted before them.
pub type Handle = Arc<Graph>;

#[derive(Default)]
pub struct Graph {
    contents: RwLock<Contents>,
    /// The first function that was asked to change the graph, and had no status in which to refuse.
    pub refused_change: OnceLock<&'static str>,
}

/// The lists are by an operation's id.
#[derive(Default)]
pub struct Contents {
    /// All the operations, as a `GraphDef`.
    pub encoded: Bytes,
    /// The parts of that.
    pub def: GraphDef,
    /// The API hands out their addresses, so they never move.
    pub operations: Vec<Arc<Operation>>,
    pub users: Vec<Users>,
    shapes: Vec<Vec<Shape>>,
    ids: HashMap<String, usize>,
}

/// The edges that leave an operation.
#[derive(Default)]
pub struct Users {
    /// The index of an output, and an input that takes it.
    pub of_outputs: Vec<(usize, Port)>,
    pub controlled: Vec<usize>,
}

impl Graph {
    pub fn read(&self) -> RwLockReadGuard<'_, Contents> {
        self.contents.read()
    }

    pub fn write(&self) -> RwLockWriteGuard<'_, Contents> {
        self.contents.write()
    }

    /// Fails for an operation of another graph.
    pub fn member<'a>(&self, operation: Option<&'a Operation>) -> Result<&'a Operation> {
        let operation = operation.ok_or_else(|| failure!(InvalidArgument, "an operation is null"))?;
        ensure!(std::ptr::eq(operation.graph.as_ptr(), self), "{} is in another graph", operation.node);
        Ok(operation)
    }

    /// Fails unless it is an output of one of this graph's operations.
    pub fn port(&self, output: Endpoint) -> Result<Port> {
        let Operation { id, node, .. } = self.member(output.operation())?;
        let (index, count) = (output.index, node.output_count);
        match usize::try_from(index) {
            Ok(index) if index < count => Ok(Port::new(*id, index)),
            _ => Err(failure!(OutOfRange, "{node} has {count} outputs, so no output {index}")),
        }
    }
}

impl Contents {
    /// Becomes the graph in `encoded`, which has these `nodes` and starts with the operations that are here already.
    pub fn grow(&mut self, graph: &Handle, encoded: Bytes, nodes: &[Node]) -> Result<()> {
        let (def, first) = (decode::<GraphDef>(encoded.clone(), "GraphDef")?, self.operations.len());
        let added = zip(&def.node, nodes).enumerate().skip(first).map(|(id, (encoded, node))| {
            Operation::new(graph, id, decode(encoded.clone(), "NodeDef")?, node).map(Arc::new)
        });
        self.operations.extend(added.collect::<Result<Vec<_>>>()?);
        self.users.resize_with(nodes.len(), Users::default);
        for (id, node) in nodes.iter().enumerate().skip(first) {
            self.ids.insert(node.name.clone(), id);
            for (position, source) in node.inputs.iter().enumerate() {
                self.users[source.node].of_outputs.push((source.index, Port::new(id, position)));
            }
            node.control_inputs.iter().unique().for_each(|&source| self.users[source].controlled.push(id));
        }
        (self.encoded, self.def) = (encoded, def);
        shapes::extend(&mut self.shapes, &self.operations);
        Ok(())
    }

    pub fn find(&self, name: &str) -> Option<usize> {
        self.ids.get(name).copied()
    }

    /// Null if there is none.
    pub fn address(&self, id: usize) -> *const Operation {
        self.operations.get(id).map_or(std::ptr::null(), Arc::as_ptr)
    }

    pub fn endpoint(&self, port: Port) -> Endpoint {
        Endpoint::new(self.operations.get(port.node).map(Arc::as_ref), port.index as c_int)
    }

    /// `a:0`.
    pub fn name_of(&self, port: Port) -> String {
        format!("{}:{}", self.operations[port.node].node.name, port.index)
    }
}

#[unsafe(no_mangle)]
extern "C" fn TF_NewGraph() -> Box<Handle> {
    Box::default()
}

#[unsafe(no_mangle)]
extern "C" fn TF_DeleteGraph(_: Option<Box<Handle>>) {}

#[unsafe(no_mangle)]
extern "C" fn TF_GraphOperationByName(graph: &Handle, name: Text) -> *const Operation {
    let contents = graph.read();
    contents.find(&name.get()).map_or(std::ptr::null(), |id| contents.address(id))
}

#[unsafe(no_mangle)]
extern "C" fn TF_GraphNextOperation(graph: &Handle, position: &mut usize) -> *const Operation {
    let next = graph.read().address(*position);
    *position += usize::from(!next.is_null());
    next
}

#[unsafe(no_mangle)]
extern "C" fn TF_GraphToGraphDef(graph: &Handle, encoded: &mut Buffer, status: Outcome) {
    report(status, || encoded.set(&graph.read().encoded));
}

#[unsafe(no_mangle)]
extern "C" fn TF_GraphVersions(graph: &Handle, encoded: &mut Buffer, status: Outcome) {
    report(status, || encoded.set(&graph.read().def.versions.encode_to_vec()));
}

#[unsafe(no_mangle)]
extern "C" fn TF_GraphNumFunctions(graph: &Handle) -> c_int {
    graph.read().def.library.function.len() as c_int
}

fn shape_of(graph: &Graph, output: Endpoint) -> Result<Shape> {
    let port = graph.port(output)?;
    Ok(at(&graph.read().shapes[port.node], port.index).cloned().flatten())
}

#[unsafe(no_mangle)]
extern "C" fn TF_GraphGetTensorNumDims(graph: &Handle, output: Endpoint, status: Outcome) -> c_int {
    report(status, || shape_of(graph, output)).flatten().map_or(-1, |dims| dims.len() as c_int)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn TF_GraphGetTensorShape(
    graph: &Handle,
    output: Endpoint,
    dims: *mut i64,
    rank: c_int,
    status: Outcome,
) {
    report(status, || {
        let shape = shape_of(graph, output)?;
        let known = shape.as_ref().map_or(-1, |dims| dims.len() as c_int);
        ensure!(rank == known, "Expected rank is {rank} but actual rank is {known}");
        // SAFETY: the header's promise.
        unsafe { fill(dims, rank, shape.unwrap_or_default()) };
        Ok(())
    });
}
