use clap::Args;
use itertools::Itertools;
use tensorkiln::{Device, Result};
use tensorkiln_error::{invalid, unsupported};
use tensorkiln_graph::{MetaGraph, TensorInfo};
use tensorkiln_runtime::{OpSet, OpSets, Survey, Verdict};

use crate::arguments::ModelPath;
use crate::print::print_lines;

/// Tell what of a model compiles, what runs on the host and what is missing, without running it
#[derive(Args)]
#[command(after_help = "Example:
  tensorkiln check examples/digits/model --device cuda")]
pub struct Check {
    #[command(flatten)]
    model: ModelPath,

    /// cpu, interpreter or cuda, or XLA_CPU_JIT or XLA_GPU_JIT; none needs its hardware
    #[arg(long, default_value = "cpu")]
    device: String,

    /// Check only this signature [default: all]
    #[arg(long, value_name = "KEY", conflicts_with = "fetches")]
    signature: Option<String>,

    /// Check only what this tensor needs [default, with no signatures: the nodes that no other uses]
    #[arg(long = "fetch", value_name = "TENSOR")]
    fetches: Vec<String>,
}

impl Check {
    pub fn execute(&self) -> Result<()> {
        let op_set = match self.device.parse() {
            Ok(Device::Cuda) => &OpSet::GPU,
            Ok(_) => &OpSet::CPU,
            Err(_) => OpSets::standard().get(&self.device)?,
        };
        let model = self.model.read()?;
        let mut survey = Survey::new(model.graph.clone(), op_set);
        self.add_calls(&model, &mut survey)?;
        // Loading is the host's work in any case, so only what it lacks is of interest.
        let mut of_loading = Survey::new(model.graph.clone(), op_set);
        let restore_op = model.saver.iter().map(|saver| &saver.restore_op);
        of_loading.add_call(&[], &restore_op.chain(&model.init_ops).map(String::as_str).collect_vec())?;
        for (op, nodes) in of_loading.findings.remove(&Verdict::Missing).unwrap_or_default() {
            survey.findings.entry(Verdict::Missing).or_default().entry(op).or_default().extend(nodes);
        }

        let mut lines = Vec::new();
        for (verdict, heading) in
            [(Verdict::Compiled, "compiled"), (Verdict::OnHost, "on the host"), (Verdict::Missing, "missing")]
        {
            let ops = survey.findings.entry(verdict).or_default();
            lines.push(format!("{heading}: {} nodes", ops.values().map(|nodes| nodes.len()).sum::<usize>()));
            for (op, nodes) in ops {
                let example = nodes.first().filter(|_| verdict != Verdict::Compiled);
                let example = example.map(|name| format!(", such as {name}")).unwrap_or_default();
                lines.push(format!("  {:>6} {op}{example}", nodes.len()));
            }
        }
        if op_set.device_kind != OpSet::CPU.device_kind {
            lines.push(format!("transfers: {}", survey.transfers.len()));
            lines.extend(survey.transfers.iter().map(|transfer| format!("  {transfer}")));
        }
        print_lines(lines)?;
        match &survey.findings[&Verdict::Missing] {
            missing if missing.is_empty() => Ok(()),
            missing => {
                Err(unsupported!("the model needs what is not supported: {}", missing.keys().format(", ")))
            }
        }
    }

    fn add_calls(&self, model: &MetaGraph, survey: &mut Survey) -> Result<()> {
        fn tensors(infos: &[TensorInfo]) -> Vec<&str> {
            infos.iter().map(|info| info.tensor.as_str()).collect()
        }
        if !self.fetches.is_empty() {
            return survey.add_call(&[], &self.fetches.iter().map(String::as_str).collect_vec());
        }
        let signatures = match &self.signature {
            Some(name) => vec![model.signatures.get(name).ok_or_else(|| {
                invalid!(
                    "the model has no signature {name:?}; its signatures are: {}",
                    model.signatures.keys().format(", ")
                )
            })?],
            None if model.signatures.is_empty() => return survey.add_call(&[], &ends(model)),
            None => model.signatures.values().collect(),
        };
        signatures.into_iter().try_for_each(|it| survey.add_call(&tensors(&it.inputs), &tensors(&it.outputs)))
    }
}

/// The nodes that no other uses, apart from the saver's own, which no call needs.
fn ends(model: &MetaGraph) -> Vec<&str> {
    let nodes = model.graph.body.nodes();
    let mut is_end = vec![true; nodes.len()];
    for node in nodes {
        node.inputs
            .iter()
            .map(|port| port.node)
            .chain(node.control_inputs.iter().copied())
            .for_each(|id| is_end[id] = false);
    }
    let of_saver = model.saver.iter().flat_map(|saver| [&saver.save_tensor, &saver.restore_op]);
    of_saver.filter_map(|name| model.graph.body.node_named(name).ok()).for_each(|id| is_end[id] = false);
    nodes.iter().zip(is_end).filter(|&(_, is_end)| is_end).map(|(node, _)| node.name.as_str()).collect()
}
