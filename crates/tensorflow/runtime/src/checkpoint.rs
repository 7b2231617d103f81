//! Saving a session's variables, and what restoring them needs beyond the graph's own saver.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use itertools::{Itertools, izip};
use tensorkiln_bridge::Source;
use tensorkiln_error::{Result, bad_model, ensure, invalid, unsupported};
use tensorkiln_graph::{Checkpoint, DataType, Node, VariablePart, join_slices, write_checkpoint};
use tensorkiln_hlo::Context;
use tensorkiln_limits::Budget;
use tensorkiln_tensor::{ByteString, Tensor};
use tensorkiln_value::Variable;

use crate::{Callable, Session};

impl Session {
    /// Writes what the graph's own saver would, without letting the graph write any file. `saver` names the tensor
    /// that the saver is fed and the one that it gives. Without one, each variable goes by its node's name.
    pub fn save_checkpoint(
        &self,
        prefix: &Path,
        saver: Option<(&str, &str)>,
        context: &Context,
    ) -> Result<()> {
        let _one_at_a_time = self.shared.saving.lock();
        let tensors = match saver {
            Some((filename, saved)) => self.tensors_of_saver(filename, saved, &context.with_lock())?,
            None => self.tensors_of_variables()?,
        };
        ensure!(!tensors.is_empty(), "the model has no variable with a value to save");
        write_checkpoint(prefix, &tensors, context.budget)
    }

    /// Fails unless a checkpoint has all that the saver restores, in shapes that the variables can take. The saver
    /// itself looks at no shape, and might fail half way.
    pub fn check_restorable(&self, prefix: &Path, restore_op: &str, budget: &Budget) -> Result<()> {
        let checkpoint = Checkpoint::open(prefix)?;
        let targets = [self.graph().body.node_named(restore_op)?];
        let routine = self.shared.routines.subgraph(&[], &[], &targets, budget)?;
        let strings = |slot: usize| match &routine.slots[slot].1 {
            Source::Literal(literal) => Some(literal.tensor().ok()?.as_slice::<ByteString>().ok()?.to_vec()),
            _ => None,
        };
        // The name and the shape of each value that is a whole tensor of the checkpoint.
        let mut stored = BTreeMap::new();
        for step in routine.steps.iter().filter(|step| step.fault.is_none()) {
            if step.node.op == "RestoreV2" {
                let (names, slices) =
                    strings(step.inputs[1]).zip(strings(step.inputs[2])).unwrap_or_default();
                for (slot, name, slice) in izip!(step.outputs.clone(), names, slices) {
                    let DataType::Tensor(dtype) = routine.slots[slot].0 else { continue };
                    let name = String::from_utf8_lossy(&name).into_owned();
                    let shape = checkpoint.shape(&name)?;
                    ensure!(shape.dtype() == dtype, "the checkpoint's {name:?} is {shape}, not {dtype}");
                    stored.extend(slice.is_empty().then_some((slot, (name, shape))));
                }
            } else if step.only_forwards() {
                let passed = izip!(&step.inputs, step.outputs.clone());
                stored.extend(
                    passed.filter_map(|(from, to)| Some((to, stored.get(from)?.clone()))).collect_vec(),
                );
            } else if let [target, value] = step.inputs[..]
                && let (Source::Variable(variable), Some((name, shape))) =
                    (&routine.slots[target].1, stored.get(&value))
            {
                let declared = &variable.declared_shape;
                let fits =
                    declared.accepts(shape.dims()) || variable.lock_within(budget)?.shape() == Some(shape);
                ensure!(
                    fits,
                    "the checkpoint's {name:?} is {shape}, but variable {:?} has shape {declared}",
                    variable.name
                );
            }
        }
        Ok(())
    }

    /// Does what TensorFlow's default saver would, or fails and changes nothing. The checkpoint may lack only variables
    /// that have no value yet.
    pub fn restore_by_name(&self, prefix: &Path, parts: &[VariablePart], budget: &Budget) -> Result<()> {
        let checkpoint =
            Checkpoint::named(prefix.as_os_str().as_encoded_bytes(), &self.shared.host.files, budget)?;
        let has_tables = self.graph().body.nodes().iter().any(Node::is_mutable_table);
        if let Some(table) =
            checkpoint.names().find_map(|key| key.strip_suffix("-keys")).filter(|_| has_tables)
        {
            return Err(unsupported!(
                "the checkpoint holds the table {table:?}, which only a saver restores; export the graph with its `saver_def`"
            ));
        }
        let parts: BTreeMap<_, _> =
            parts.iter().map(|part| (&part.node, (&part.key, part.slice.as_str()))).collect();
        let mut restored = Vec::new();
        for node in self.variable_nodes() {
            let mut places = [(&node.name, "")].into_iter().chain(parts.get(&node.name).copied());
            let variable = Variable::of(node, &self.shared.host.resources)?;
            let Some((key, slice)) = places.find(|(key, _)| checkpoint.contains(key)) else {
                ensure!(
                    variable.lock_within(budget)?.value().is_none(),
                    "the checkpoint lacks {:?}",
                    node.name
                );
                continue;
            };
            let value = checkpoint.read_slice(key, slice)?;
            // TensorFlow 1 also wrote an unknown shape as a scalar's.
            let is_open = variable.declared_shape.accepts(&[]) && node.op == "Variable";
            if variable.dtype != value.dtype().into()
                || !(is_open || variable.declared_shape.accepts(value.dims()))
            {
                return Err(bad_model!("the checkpoint's {key:?} is {}, which does not fit", value.shape())
                    .note("node", node));
            }
            restored.push((variable, value));
        }
        restored.into_iter().for_each(|(variable, value)| *variable.lock().value_mut() = Some(value.into()));
        Ok(())
    }

    fn variable_nodes(&self) -> impl Iterator<Item = &Node> {
        let nodes = self.graph().body.nodes().iter();
        nodes.filter(|node| matches!(node.op.as_str(), "VarHandleOp" | "Variable" | "VariableV2"))
    }

    fn tensors_of_saver(
        &self,
        filename: &str,
        saved: &str,
        context: &Context,
    ) -> Result<BTreeMap<String, Tensor>> {
        let body = &self.graph().body;
        let feeds = [body.port_named(filename)?];
        let routine =
            self.shared.routines.subgraph(&feeds, &[], &[body.node_named(saved)?], context.budget)?;
        let saves = routine.steps.iter().filter(|step| step.node.op == "SaveV2").collect_vec();
        saves.iter().try_for_each(|step| step.fault.clone().map_or(Ok(()), Err))?;
        let counts = saves.iter().map(|step| step.inputs.len() - 1).collect_vec();
        let wanted = saves.iter().flat_map(|step| step.inputs[1..].iter().copied()).collect();
        let callable = Callable::of_routine(
            &self.shared,
            routine.with_results(wanted),
            [vec![filename.to_owned()], Vec::new()],
            false,
        )?;
        let mut values = callable.call(vec![Tensor::scalar(ByteString::new())], context)?.into_iter();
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
        let variables: Vec<_> = self
            .variable_nodes()
            .map(|node| Variable::of(node, &self.shared.host.resources))
            .try_collect()?;
        // All are locked at once, so that the values are those of one moment.
        let in_order = variables.iter().sorted_by_key(|it| Arc::as_ptr(it)).unique_by(|it| Arc::as_ptr(it));
        let locks = in_order.map(|variable| (&variable.name, variable.lock())).collect_vec();
        let values = locks.iter().filter_map(|(name, lock)| Some((*name, lock.value()?)));
        values.map(|(name, value)| Ok((name.clone(), value.to_host()?))).collect()
    }
}
