//! A signature, and what the server may do with it beyond what clients ask.

use std::sync::Arc;

use tensorkiln_error::Result;
use tensorkiln_graph::{Graph, OpDef, SignatureDef, TensorInfo};
use tensorkiln_runtime::{Callable, OpSet, Survey};

use crate::batch::Trust;

pub struct Signature {
    pub name: String,
    /// Sorted by name, as are the outputs.
    pub inputs: Vec<TensorInfo>,
    pub outputs: Vec<TensorInfo>,
    /// Whether a call may change what later calls give. It then runs exactly once for each request.
    pub has_effects: bool,
    pub can_batch: bool,
    pub trust: Trust,
    /// The call that gives every output, or why there is none.
    pub(super) whole: Result<Arc<Callable>>,
}

impl Signature {
    pub(super) fn new(
        name: String,
        def: SignatureDef,
        graph: &Arc<Graph>,
        whole: Result<Arc<Callable>>,
    ) -> Self {
        let SignatureDef { inputs, outputs, .. } = def;
        let mut survey = Survey::new(graph.clone(), &OpSet::CPU);
        let has_effects = survey.add_call(&tensor_names(&inputs), &tensor_names(&outputs)).is_err()
            || survey.findings.values().flat_map(|ops| ops.keys()).any(|op| has_effect(op));
        let has_rows = |tensor: &TensorInfo| matches!(tensor.shape.dims(), None | Some([None, ..]));
        let can_batch = !has_effects && inputs.iter().chain(&outputs).all(has_rows);
        Self { trust: Trust::new(outputs.len()), name, inputs, outputs, has_effects, can_batch, whole }
    }
}

pub(super) fn tensor_names<'a>(tensors: impl IntoIterator<Item = &'a TensorInfo>) -> Vec<&'a str> {
    tensors.into_iter().map(|tensor| tensor.tensor.as_str()).collect()
}

/// TensorFlow calls an op stateful even if it only reads, so those that write are told by their names.
fn has_effect(op: &str) -> bool {
    const WRITING: [&str; 13] = [
        "Assign",
        "Apply",
        "Scatter",
        "CountUpTo",
        "Rng",
        "Stateful",
        "Insert",
        "Remove",
        "Import",
        "Send",
        "Recv",
        "Save",
        "Write",
    ];
    let holds_state = |def: Arc<OpDef>| def.is_stateful || def.inputs.iter().any(|input| input.is_ref);
    WRITING.iter().any(|part| op.contains(part))
        && !op.starts_with("TensorArray")
        && op != "StatefulPartitionedCall"
        && OpDef::lookup(op).is_none_or(holds_state)
}

#[cfg(test)]
mod tests {
    #[test]
    fn writes_are_told_from_reads() {
        let writes = "AssignAddVariableOp Assign ScatterAdd ResourceApplyAdam LookupTableInsertV2 RngReadAndSkip XlaRecv";
        let reads =
            "ReadVariableOp ResourceGather LookupTableFindV2 ScatterNd TensorScatterAdd TensorArrayWriteV3";
        assert!(writes.split(' ').all(super::has_effect));
        assert!(!reads.split(' ').any(super::has_effect));
    }
}
