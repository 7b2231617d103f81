//! Saving a session's variables.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use itertools::{Itertools, izip};
use tensorkiln_error::{Result, bad_model, ensure, invalid};
use tensorkiln_graph::{join_slices, write_checkpoint};
use tensorkiln_tensor::{ByteString, Tensor};
use tensorkiln_value::Variable;

use crate::{Callable, Session};

impl Session {
    /// Writes what the graph's own saver would, without letting the graph write any file. `saver` names the tensor
    /// that the saver is fed and the one that it gives. Without one, each variable goes by its node's name.
    pub fn save_checkpoint(&self, prefix: &Path, saver: Option<(&str, &str)>) -> Result<()> {
        let _one_at_a_time = self.shared.saving.lock();
        let tensors = match saver {
            Some((filename, saved)) => self.tensors_of_saver(filename, saved)?,
            None => self.tensors_of_variables()?,
        };
        ensure!(!tensors.is_empty(), "the model has no variable with a value to save");
        write_checkpoint(prefix, &tensors)
    }

    fn tensors_of_saver(&self, filename: &str, saved: &str) -> Result<BTreeMap<String, Tensor>> {
        let body = &self.graph().body;
        let feeds = [body.port_named(filename)?];
        let routine = self.shared.routines.subgraph(&feeds, &[], &[body.node_named(saved)?])?;
        let saves = routine.steps.iter().filter(|step| step.node.op == "SaveV2").collect_vec();
        saves.iter().try_for_each(|step| step.fault.clone().map_or(Ok(()), Err))?;
        let counts = saves.iter().map(|step| step.inputs.len() - 1).collect_vec();
        let wanted = saves.iter().flat_map(|step| step.inputs[1..].iter().copied()).collect();
        let callable = Callable::of_routine(&self.shared, routine.with_results(wanted), &feeds, &[], false)?;
        let mut values = callable.call(vec![Tensor::scalar(ByteString::new())])?.into_iter();
        let mut slices = BTreeMap::<_, Vec<_>>::new();
        for count in counts {
            let inputs = values.by_ref().take(count).collect_vec();
            let (names, specs, tensors) =
                (inputs[0].as_slice::<ByteString>()?, inputs[1].as_slice::<ByteString>()?, &inputs[2..]);
            if names.len() != tensors.len() || specs.len() != tensors.len() {
                return Err(bad_model!("the saver has {} names for {} tensors", names.len(), tensors.len()));
            }
            for (name, spec, tensor) in izip!(names, specs, tensors) {
                let text = |bytes: &ByteString| {
                    String::from_utf8(bytes.to_vec()).map_err(|_| invalid!("{bytes:?} is not UTF-8"))
                };
                slices.entry(text(name)?).or_default().push((text(spec)?, tensor.clone()));
            }
        }
        let whole = |(name, slices): (String, Vec<_>)| match join_slices(&slices) {
            Ok(tensor) => Ok((name, tensor)),
            Err(error) => Err(error.context(format_args!("cannot save {name:?}"))),
        };
        slices.into_iter().map(whole).collect()
    }

    fn tensors_of_variables(&self) -> Result<BTreeMap<String, Tensor>> {
        let nodes = self.graph().body.nodes().iter();
        let nodes =
            nodes.filter(|node| matches!(node.op.as_str(), "VarHandleOp" | "Variable" | "VariableV2"));
        let variables: Vec<_> =
            nodes.map(|node| Variable::of(node, &self.shared.host.resources)).try_collect()?;
        // All are locked at once, so that the values are those of one moment.
        let in_order = variables.iter().sorted_by_key(|it| Arc::as_ptr(it)).unique_by(|it| Arc::as_ptr(it));
        let locks = in_order.map(|variable| (&variable.name, variable.lock())).collect_vec();
        let values = locks.iter().filter_map(|(name, lock)| Some((*name, lock.value()?)));
        values.map(|(name, value)| Ok((name.clone(), value.to_host()?))).collect()
    }
}
