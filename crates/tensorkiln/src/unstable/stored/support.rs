//! What of a model compiles, what runs on the host, and what is missing.

use std::collections::{BTreeMap, BTreeSet};

use itertools::Itertools;
use tensorkiln_error::{Result, invalid};
use tensorkiln_graph::MetaGraph;
use tensorkiln_runtime::Survey;
pub use tensorkiln_runtime::Verdict;

use super::StoredModel;
use crate::function::call_of;
use crate::signature::fed_tensors;
use crate::unstable::machine::BackEnd;

/// The calls that are of interest.
#[derive(Clone, Copy)]
pub enum Asked<'a> {
    /// Every signature. If there is none, every function; and if there is none, the nodes that no other uses.
    Everything,
    /// The signature of this name.
    Signature(&'a str),
    /// Every trace of the function at this path.
    Function(&'a str),
    /// The tensors or nodes of these names.
    Fetches(&'a [String]),
}

/// How each node of some calls would run, in every branch.
pub struct Support {
    /// The names of the nodes, by their verdict and their op. The op comes with what is wrong, if that is not all.
    pub findings: BTreeMap<Verdict, BTreeMap<String, BTreeSet<String>>>,
    /// What would travel within a call if the back end had memory of its own, in words.
    pub transfers: BTreeSet<String>,
}

impl StoredModel {
    /// What is missing for loading the model counts too.
    pub fn support(&self, BackEnd(op_set): BackEnd, asked: Asked) -> Result<Support> {
        let model = &self.0;
        let mut survey = Survey::new(model.graph.clone(), op_set);
        self.add_calls(asked, &mut survey)?;
        // Loading is the host's work in any case, so only what it lacks is of interest.
        let mut of_loading = Survey::new(model.graph.clone(), op_set);
        let restore_op = model.saver.iter().map(|saver| &saver.restore_op);
        of_loading.add_call(&[], &restore_op.chain(&model.init_ops).map(String::as_str).collect_vec())?;
        for (op, nodes) in of_loading.findings.remove(&Verdict::Missing).unwrap_or_default() {
            survey.findings.entry(Verdict::Missing).or_default().entry(op).or_default().extend(nodes);
        }
        Ok(Support { findings: survey.findings, transfers: survey.transfers })
    }

    fn add_calls(&self, asked: Asked, survey: &mut Survey) -> Result<()> {
        let model = &self.0;
        let signatures = match asked {
            Asked::Fetches(names) => {
                return survey.add_call(&[], &names.iter().map(String::as_str).collect_vec());
            }
            Asked::Function(path) => return self.add_function(path, survey),
            Asked::Signature(name) => vec![model.signatures.get(name).ok_or_else(|| {
                let known = model.signatures.keys().format(", ");
                invalid!("the model has no signature {name:?}; its signatures are: {known}")
            })?],
            Asked::Everything if model.signatures.is_empty() => {
                return match &self.function_names()?[..] {
                    [] => survey.add_call(&[], &ends(model)),
                    paths => paths.iter().try_for_each(|path| self.add_function(path, survey)),
                };
            }
            Asked::Everything => model.signatures.values().collect(),
        };
        signatures.into_iter().try_for_each(|it| {
            let outputs = it.outputs.iter().map(|info| info.tensor.as_str()).collect_vec();
            survey.add_call(&fed_tensors(it.inputs.iter()), &outputs)
        })
    }

    fn add_function(&self, path: &str, survey: &mut Survey) -> Result<()> {
        let (objects, function) = self.function(path)?;
        let added =
            function.traces.iter().try_for_each(|trace| survey.add_function(&call_of(objects, trace)?));
        added.map_err(|error| error.note("calling", path))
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
