//! Which tensor of the main graph stands for each saved variable, table or other resource.
//!
//! The file does not say, as Python's loader makes them all afresh. But the main graph uses them, in calls of saved
//! functions and in its saver, and each use tells which is which. Names do not: variables may share one.

use std::iter::zip;

use itertools::Itertools;
use rustc_hash::FxHashMap;
use tensorkiln_error::Result;
use tensorkiln_tensor::{ByteString, Tensor};

use super::proto::TrackableObjectGraph;
use super::{ObjectId, Objects};
use crate::proto::decode;
use crate::{Body, DataType, FuncRef, Function, Library, Node, Port, state};

/// Under this key a checkpoint holds the keys of each object's tensors.
const INDEX_KEY: &[u8] = b"_CHECKPOINTABLE_OBJECT_GRAPH";

/// The saver calls an object's own saving function, which may wrap another.
const MAX_CALL_DEPTH: usize = 16;

/// Far more than lie between a variable and the saver. It ends the search in a graph with a cycle.
const MAX_STEPS: usize = 256;

impl Objects {
    pub(super) fn find_handles(&self) -> Result<FxHashMap<ObjectId, Port>> {
        let mut handles = self.handles_in_saver()?;
        for node in self.graph.body.nodes() {
            let Some(callee) = callee(node) else { continue };
            let captures = self.concrete_function(&callee.name)?.unwrap_or_default().bound_inputs;
            handles.extend(
                zip(captures.iter().rev(), node.inputs.iter().rev()).map(|(&id, &it)| (id as ObjectId, it)),
            );
        }
        Ok(handles)
    }

    fn handles_in_saver(&self) -> Result<FxHashMap<ObjectId, Port>> {
        let (body, library) = (&self.graph.body, &*self.graph.library);
        let mut sources = FxHashMap::default();
        for id in state::needed_by(body, &self.save_tensor) {
            let Some(callee) = callee(&body[id]) else { continue };
            let saver = library.function(callee)?;
            for save in saver.body.nodes().iter().filter(|node| node.op == "SaveV2" && node.inputs.len() > 3)
            {
                let Ok(keys) = saver.body[save.inputs[1].node].attr::<Tensor>("value") else { continue };
                for (key, &saved) in zip(keys.as_slice::<ByteString>()?, &save.inputs[3..]) {
                    let steps = &mut { MAX_STEPS };
                    let given = source(library, &saver.body, saved, 0, steps)
                        .and_then(|it| passed(&saver, &body[id], it));
                    sources.extend(
                        given.and_then(|it| Some((key.to_vec(), source(library, body, it, 0, steps)?))),
                    );
                }
            }
        }
        let Some(index) = sources.get(INDEX_KEY) else { return Ok(FxHashMap::default()) };
        let index = body[index.node].attr::<Tensor>("value")?.to_scalar::<ByteString>()?;
        let index: TrackableObjectGraph = decode(&index.to_vec().into(), "the saver's list of objects")?;
        // A table's tensors have its key with `-keys` or `-values` after it.
        let saved_as = |key: &str| {
            let endings = ["", "-keys"].iter();
            endings.filter_map(|ending| sources.get(format!("{key}{ending}").as_bytes())).copied().next()
        };
        let handles = index.nodes.iter().enumerate().filter_map(|(id, object)| {
            let mut ports = object.attributes.iter().filter_map(|it| saved_as(&it.checkpoint_key));
            Some((id, ports.all_equal_value().ok()?))
        });
        Ok(handles.collect())
    }
}

fn callee(node: &Node) -> Option<&FuncRef> {
    node.attr("f").ok().filter(|_| matches!(node.op.as_str(), "PartitionedCall" | "StatefulPartitionedCall"))
}

/// What a call gives for a port of its function, if that is an argument.
fn passed(function: &Function, call: &Node, port: Port) -> Option<Port> {
    call.inputs.get(function.args.iter().position(|&argument| argument == port.node)?).copied()
}

/// The handle, constant or argument from which a value is read, by way of each node's first input.
fn source(library: &Library, body: &Body, mut port: Port, depth: usize, steps: &mut usize) -> Option<Port> {
    loop {
        *steps = steps.checked_sub(1).filter(|_| depth < MAX_CALL_DEPTH)?;
        let node = &body[port.node];
        let is_handle = node.output_types().ok()?.get(port.index) == Some(&DataType::Resource);
        port = match callee(node) {
            _ if node.inputs.is_empty() || (is_handle && node.op != "Identity") => return Some(port),
            Some(callee) => {
                let function = library.function(callee).ok()?;
                let result = *function.results.get(port.index)?;
                passed(&function, node, source(library, &function.body, result, depth + 1, steps)?)?
            }
            None => node.inputs[0],
        };
    }
}
