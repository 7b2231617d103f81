//! A cluster's code for one set of shapes, and the warm path that runs it.

mod assumptions;

use std::iter::zip;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use tensorkiln_bridge::{Argument, Array, Export, Guard, Lowered, VariableUse, Write};
use tensorkiln_device::{Device, DeviceTensor, Executable, ShapedBuffer};
use tensorkiln_error::Result;
use tensorkiln_hlo::{Alias, Context};
use tensorkiln_limits::Budget;
use tensorkiln_value::{List, Value, Variable, VariableLock};

use super::code::Code;
use super::{Cluster, Parts};
use crate::frame::{Cell, Frame};
use crate::plan::Run;

pub(crate) struct Specialization {
    lowered: Lowered,
    body: Body,
    /// The last [`Variable::epoch`] in which the baked variables were seen to be constants still.
    epoch: AtomicU64,
}

pub(super) enum Body {
    /// The cluster only passes values along.
    Forwarding,
    Code(Code),
    /// The cluster is cut for these inputs.
    Parts(Arc<Parts>),
}

/// One variable during a run.
struct Held<'a> {
    /// Its value before the run, unless that is donated.
    value: Option<Value>,
    /// Kept only by a writer.
    lock: Option<VariableLock<'a>>,
}

/// Everything that outputs are made from.
struct Sources<'a> {
    cluster: &'a Cluster,
    results: &'a ShapedBuffer,
    budget: &'a Budget,
    variables: &'a [Held<'a>],
}

impl Specialization {
    pub(super) fn new(mut lowered: Lowered, body: Body, epoch: u64) -> Self {
        lowered.costs = Vec::new();
        Self { lowered, body, epoch: epoch.into() }
    }

    pub fn code(&self) -> Option<&Code> {
        if let Body::Code(code) = &self.body { Some(code) } else { None }
    }

    #[inline]
    pub fn parts(&self) -> Option<&Arc<Parts>> {
        if let Body::Parts(parts) = &self.body { Some(parts) } else { None }
    }

    /// A variable that another call holds is taken to fit, since [`Self::run`] must wait for it and look again.
    #[inline]
    pub fn fits(&self, cluster: &Cluster, frame: &Frame) -> bool {
        zip(&self.lowered.guards, &cluster.inputs).all(|(guard, &(_, place))| frame.get(place).passes(guard))
            && self.is_current()
            && self
                .lowered
                .variables
                .iter()
                .all(|used| used.variable.try_lock().is_none_or(|it| is_as_assumed(used, &it)))
    }

    /// For each input, whether the code is only for one shape of it.
    pub fn assumes_shapes(&self) -> impl Iterator<Item = bool> {
        self.lowered
            .guards
            .iter()
            .map(|guard| matches!(guard, Guard::Shape(_) | Guard::Equal(_) | Guard::Fixed(_)))
    }

    /// Whether no variable that the code holds as a constant has been written.
    #[inline]
    pub fn is_current(&self) -> bool {
        let epoch = Variable::epoch();
        if self.epoch.load(Relaxed) != epoch {
            if !self.lowered.baked.iter().all(|variable| variable.is_constant()) {
                return false;
            }
            self.epoch.store(epoch, Relaxed);
        }
        true
    }

    /// Returns false, having done nothing, if another thread has changed a variable's shape since [`Self::fits`].
    pub fn run(&self, cluster: &Cluster, frame: &mut Frame, run: Run) -> Result<bool> {
        let (lowered, budget) = (&self.lowered, run.context.budget);
        let executable = self.code().map(|code| code.for_run(run)).transpose()?;
        let mut variables = Vec::with_capacity(lowered.variables.len());
        for used in &lowered.variables {
            let lock = used.variable.lock_within(budget)?;
            if !is_as_assumed(used, &lock) {
                return Ok(false);
            }
            variables.push(Held { value: lock.value().cloned(), lock: Some(lock) });
        }
        if let Some(home) = executable.and_then(Executable::home) {
            self.move_variables(&mut variables, home)?;
        }
        // All were locked at once, so the values are those of one moment.
        for (held, _) in zip(&mut variables, &lowered.variables).filter(|(_, used)| used.write.is_none()) {
            held.lock = None;
        }
        let is_writing = variables.iter().any(|held| held.lock.is_some());
        let context = &if is_writing { run.context.with_lock() } else { *run.context };
        let results = match executable {
            Some(executable) => self.execute(executable, cluster, frame, &mut variables, context)?,
            None => ShapedBuffer::default(),
        };
        let sources = Sources { cluster, results: &results, budget, variables: &variables };
        for (export, &(_, place)) in zip(&lowered.outputs, &cluster.outputs) {
            let cell = sources.export(export, frame)?;
            frame.set(place, cell);
        }
        let mut stored = Vec::new();
        for (position, used) in lowered.variables.iter().enumerate() {
            if let Some(Write::Replace(array)) = &used.write {
                stored.push((position, sources.array(array, frame)?.detached()?.into()));
            }
        }
        for (position, value) in stored {
            *variables[position].writable() = Some(value);
        }
        Ok(true)
    }

    /// Moves the variables that the code takes to its device, where they then stay. All must be locked.
    fn move_variables(&self, variables: &mut [Held], home: &Arc<dyn Device>) -> Result<()> {
        for argument in &self.lowered.arguments {
            let &Argument::Variable(position) = argument else { continue };
            let held = &mut variables[position];
            let current = held.before().to_device_tensor()?;
            if !current.is_on(home) {
                let copy = current.copy_to(home)?;
                // The variable keeps its old copy until the new one is known to be whole.
                copy.wait()?;
                let copy = held.value.insert(copy.into());
                held.lock.iter_mut().for_each(|lock| lock.relocate(copy.clone()));
            }
        }
        Ok(())
    }

    /// Runs the code, and gives the variables that it updates in place their new values, even if it fails.
    fn execute(
        &self,
        executable: &dyn Executable,
        cluster: &Cluster,
        frame: &Frame,
        variables: &mut [Held],
        context: &Context,
    ) -> Result<ShapedBuffer> {
        let input = |position: usize| &frame.get(cluster.inputs[position].1).value;
        let (mut arguments, home) = (ShapedBuffer::default(), executable.home());
        for argument in &self.lowered.arguments {
            let array = match argument {
                Argument::Input(position) => input(*position).to_device_tensor()?,
                Argument::Stacked(position, shape) => {
                    List::stack(&input(*position).as_list()?.items, shape.clone(), context.budget)?.into()
                }
                Argument::Variable(position) => variables[*position].before().to_device_tensor()?,
            };
            arguments.push(array.moved_to(home)?);
        }
        for (position, alias, is_forwarded) in self.donated() {
            let held = &mut variables[position];
            *held.writable() = None;
            held.value.take_if(|_| !is_forwarded);
            if arguments.get_mut(alias.argument).is_ok_and(|array| !array.is_unique()) {
                let name = &self.lowered.variables[position].variable.name;
                tracing::debug!("copying variable {name:?}, whose memory something else holds");
            }
        }
        let mut outcome = executable.run(&mut arguments, context);
        let mut failure = None;
        for (position, alias, _) in self.donated() {
            let value = match &mut outcome {
                Ok(results) => results.release(alias.result)?,
                Err(_) => arguments.release(alias.argument)?,
            };
            // The interpreter's update may have taken over an input's memory, and that may be the caller's.
            let own = value.clone().detached().map_err(|error| failure = Some(error));
            *variables[position].writable() = Some(own.unwrap_or(value).into());
        }
        failure.map_or(outcome, Err)
    }

    /// For each variable that is updated in place: its position, its alias, and whether its old value is needed.
    fn donated(&self) -> impl Iterator<Item = (usize, Alias, bool)> {
        self.lowered.variables.iter().enumerate().filter_map(|(position, used)| match used.write {
            Some(Write::InPlace(alias)) => Some((position, alias, used.is_forwarded)),
            _ => None,
        })
    }
}

fn is_as_assumed(used: &VariableUse, lock: &VariableLock) -> bool {
    used.assumed.as_ref().is_none_or(|assumed| assumed.as_ref() == lock.shape())
}

impl Held<'_> {
    fn before(&self) -> &Value {
        self.value.as_ref().expect("a variable that is read has the shape assumed")
    }

    fn writable(&mut self) -> &mut Option<Value> {
        self.lock.as_mut().expect("a writer keeps the lock").value_mut()
    }
}

impl Sources<'_> {
    #[inline]
    fn array(&self, array: &Array, frame: &Frame) -> Result<DeviceTensor> {
        match array {
            Array::Result(number) => self.results.get(*number).cloned(),
            Array::Input(position) => frame.get(self.cluster.inputs[*position].1).value.to_device_tensor(),
            Array::Variable(position) => self.variables[*position].before().to_device_tensor(),
            Array::Constant(tensor) => Ok(tensor.clone().into()),
            Array::Reshaped(source, shape) => self.array(source, frame)?.reshaped(shape.dims()),
        }
    }

    #[inline]
    fn export(&self, export: &Export, frame: &Frame) -> Result<Cell> {
        Ok(match export {
            Export::Tensor(array) => Value::from(self.array(array, frame)?).into(),
            Export::Fixed(value) => Cell { value: value.clone(), is_fixed: true },
            Export::Input(position) => frame.get(self.cluster.inputs[*position].1).clone(),
            Export::List(empty, len, items) => {
                let mut list = List::clone(empty);
                list.resize(*len, self.budget)?;
                if let Some(items) = items {
                    let items = self.array(items, frame)?.download()?;
                    for (index, item) in list.items.iter_mut().enumerate() {
                        *item = Some(items.row(index)?.into());
                    }
                }
                Value::from(list).into()
            }
            Export::Optional(parts) => {
                let parts = parts.as_ref().map(|parts| {
                    parts
                        .iter()
                        .map(|part| Ok(self.export(part, frame)?.on_host()?.value))
                        .collect::<Result<_>>()
                });
                Value::Optional(parts.transpose()?).into()
            }
        })
    }
}
