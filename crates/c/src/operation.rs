//! `TF_Operation`: a node of a graph, with its types and its edges.

use std::ffi::{CString, c_char, c_int};
use std::ops::Range;
use std::sync::{Arc, Weak};

use itertools::Itertools;
use prost::Message;
use tensorkiln::unstable::graphs::{ArgDef, DataType, Node};

use crate::abi::{Text, at, c_string, fill};
use crate::buffer::Buffer;
use crate::graph::{Contents, Graph, Handle};
use crate::op_defs::attr_value;
use crate::proto::NodeDef;
use crate::status::{Outcome, Result, failure, report};

/// What TensorFlow adds to a type's number where an edge carries a TensorFlow 1 variable.
const REFERENCE: c_int = 100;

pub struct Operation {
    pub graph: Weak<Graph>,
    /// Its position in the graph.
    pub id: usize,
    /// As it is written, with the op's defaults filled in.
    pub def: NodeDef,
    /// As Tensorkiln reads it.
    pub node: Node,
    name: CString,
    op: CString,
    device: CString,
}

impl Operation {
    pub fn new(graph: &Handle, id: usize, mut def: NodeDef, node: &Node) -> Result<Self> {
        // The two ops differ where the written one names a function.
        for attr in node.def().iter().filter(|op| op.name == def.op).flat_map(|op| &op.attrs) {
            if let (Some(default), false) = (&attr.default, def.attr.contains_key(&attr.name)) {
                def.attr.insert(attr.name.clone(), attr_value(default)?);
            }
        }
        let [name, op, device] = [&def.name, &def.op, &def.device].map(|text| c_string(text));
        Ok(Self { graph: Arc::downgrade(graph), id, def, node: node.clone(), name, op, device })
    }

    fn in_graph<T: Default>(&self, look: impl FnOnce(&Contents) -> T) -> T {
        self.graph.upgrade().map(|graph| look(&graph.read())).unwrap_or_default()
    }

    fn control_inputs(&self) -> Vec<*const Self> {
        self.in_graph(|graph| self.node.control_inputs.iter().unique().map(|&id| graph.address(id)).collect())
    }

    fn control_outputs(&self) -> Vec<*const Self> {
        self.in_graph(|graph| graph.users[self.id].controlled.iter().map(|&id| graph.address(id)).collect())
    }
}

/// A `TF_Output` or a `TF_Input`.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct Endpoint {
    operation: *const Operation,
    pub index: c_int,
}

impl Endpoint {
    /// The operation is one that a graph holds.
    pub fn new(operation: Option<&Operation>, index: c_int) -> Self {
        Self { operation: operation.map_or(std::ptr::null(), std::ptr::from_ref), index }
    }

    pub fn operation(&self) -> Option<&Operation> {
        // SAFETY: an operation lives as long as its graph, and the header allows no use of it after that.
        unsafe { self.operation.as_ref() }
    }

    /// Tells endpoints apart without reading their operations.
    pub fn key(self) -> (usize, c_int) {
        (self.operation.addr(), self.index)
    }

    /// Zero if it has none.
    fn dtype(
        self,
        types: fn(&Node) -> tensorkiln::Result<Vec<DataType>>,
        arg: fn(&Node, usize) -> Option<&ArgDef>,
    ) -> c_int {
        let dtype = self.operation().and_then(|Operation { node, .. }| {
            let number = at(&types(node).ok()?, self.index)?.number();
            Some(number + if arg(node, self.index as usize)?.is_ref { REFERENCE } else { 0 })
        });
        dtype.unwrap_or(0)
    }

    fn consumers(self) -> Vec<Self> {
        let Some(operation) = self.operation() else { return Vec::new() };
        operation.in_graph(|graph| {
            let edges = graph.users[operation.id].of_outputs.iter();
            edges
                .filter(|(output, _)| *output as c_int == self.index)
                .map(|edge| graph.endpoint(edge.1))
                .collect()
        })
    }
}

#[unsafe(no_mangle)]
extern "C" fn TF_OperationName(operation: &Operation) -> *const c_char {
    operation.name.as_ptr()
}

#[unsafe(no_mangle)]
extern "C" fn TF_OperationOpType(operation: &Operation) -> *const c_char {
    operation.op.as_ptr()
}

#[unsafe(no_mangle)]
extern "C" fn TF_OperationDevice(operation: &Operation) -> *const c_char {
    operation.device.as_ptr()
}

#[unsafe(no_mangle)]
extern "C" fn TF_OperationToNodeDef(operation: &Operation, encoded: &mut Buffer, status: Outcome) {
    report(status, || encoded.set(&operation.def.encode_to_vec()));
}

#[unsafe(no_mangle)]
extern "C" fn TF_OperationNumOutputs(operation: &Operation) -> c_int {
    operation.node.output_count as c_int
}

#[unsafe(no_mangle)]
extern "C" fn TF_OperationNumInputs(operation: &Operation) -> c_int {
    operation.node.inputs.len() as c_int
}

#[unsafe(no_mangle)]
extern "C" fn TF_OperationOutputType(output: Endpoint) -> c_int {
    output.dtype(Node::output_types, Node::output_arg)
}

#[unsafe(no_mangle)]
extern "C" fn TF_OperationInputType(input: Endpoint) -> c_int {
    input.dtype(Node::input_types, Node::input_arg)
}

fn list_length(range: tensorkiln::Result<Range<usize>>) -> Result<c_int> {
    range.map(|range| range.len() as c_int).map_err(|error| failure!(InvalidArgument, "{error}"))
}

#[unsafe(no_mangle)]
extern "C" fn TF_OperationOutputListLength(operation: &Operation, arg: Text, status: Outcome) -> c_int {
    report(status, || list_length(operation.node.output_range(&arg.get()))).unwrap_or(-1)
}

#[unsafe(no_mangle)]
extern "C" fn TF_OperationInputListLength(operation: &Operation, arg: Text, status: Outcome) -> c_int {
    report(status, || list_length(operation.node.input_range(&arg.get()))).unwrap_or(-1)
}

#[unsafe(no_mangle)]
extern "C" fn TF_OperationInput(input: Endpoint) -> Endpoint {
    let source = input.operation().and_then(|operation| {
        operation.in_graph(|graph| Some(graph.endpoint(*at(&operation.node.inputs, input.index)?)))
    });
    source.unwrap_or(Endpoint::new(None, -1))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn TF_OperationAllInputs(operation: &Operation, inputs: *mut Endpoint, room: c_int) {
    let ports = operation.node.inputs.iter();
    // SAFETY: the header's promise.
    operation.in_graph(|graph| unsafe { fill(inputs, room, ports.map(|&port| graph.endpoint(port))) });
}

/// Writes the items that there is room for, and returns the number of all.
///
/// # Safety
/// As for [`fill`].
unsafe fn list<T>(items: Vec<T>, target: *mut T, room: c_int) -> c_int {
    let count = items.len() as c_int;
    // SAFETY: the caller's promise.
    unsafe { fill(target, room, items) };
    count
}

#[unsafe(no_mangle)]
extern "C" fn TF_OperationOutputNumConsumers(output: Endpoint) -> c_int {
    output.consumers().len() as c_int
}

#[unsafe(no_mangle)]
unsafe extern "C" fn TF_OperationOutputConsumers(
    output: Endpoint,
    inputs: *mut Endpoint,
    room: c_int,
) -> c_int {
    // SAFETY: the header's promise.
    unsafe { list(output.consumers(), inputs, room) }
}

#[unsafe(no_mangle)]
extern "C" fn TF_OperationNumControlInputs(operation: &Operation) -> c_int {
    operation.control_inputs().len() as c_int
}

#[unsafe(no_mangle)]
unsafe extern "C" fn TF_OperationGetControlInputs(
    operation: &Operation,
    inputs: *mut *const Operation,
    room: c_int,
) -> c_int {
    // SAFETY: the header's promise.
    unsafe { list(operation.control_inputs(), inputs, room) }
}

#[unsafe(no_mangle)]
extern "C" fn TF_OperationNumControlOutputs(operation: &Operation) -> c_int {
    operation.control_outputs().len() as c_int
}

#[unsafe(no_mangle)]
unsafe extern "C" fn TF_OperationGetControlOutputs(
    operation: &Operation,
    outputs: *mut *const Operation,
    room: c_int,
) -> c_int {
    // SAFETY: the header's promise.
    unsafe { list(operation.control_outputs(), outputs, room) }
}
