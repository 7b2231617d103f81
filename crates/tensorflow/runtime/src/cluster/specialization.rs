//! A cluster's code for one set of shapes, and the warm path that runs it.

mod assumptions;
mod on_device;

use std::iter::zip;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use smallvec::SmallVec;
use tensorkiln_bridge::{Argument, Array, Export, Guard, Lowered, VariableUse, Write};
use tensorkiln_device::DeviceTensor;
use tensorkiln_error::Result;
use tensorkiln_tensor::Tensor;
use tensorkiln_value::{List, Value, Variable, VariableLock};

use super::code::Code;
use super::{Cluster, Parts};
use crate::devices::resident;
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
    results: &'a [Tensor],
    /// In place of `results`, if the code ran in a device's own memory.
    device_results: &'a [DeviceTensor],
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

    #[inline]
    pub fn fits(&self, cluster: &Cluster, frame: &Frame) -> bool {
        zip(&self.lowered.guards, &cluster.inputs)
            .all(|(guard, &(_, place))| guard.admits(&frame.get(place).value))
            && self.is_current()
            && self.lowered.variables.iter().all(|used| is_as_assumed(used, &used.variable.lock()))
    }

    /// For each input, whether the code is only for one shape of it.
    pub fn assumes_shapes(&self) -> impl Iterator<Item = bool> {
        self.lowered.guards.iter().map(|guard| matches!(guard, Guard::Shape(_) | Guard::Equal(_)))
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
        let lowered = &self.lowered;
        let mut variables = Vec::with_capacity(lowered.variables.len());
        for used in &lowered.variables {
            let lock = used.variable.lock();
            if !is_as_assumed(used, &lock) {
                return Ok(false);
            }
            variables.push(Held { value: lock.value().cloned(), lock: Some(lock) });
        }
        if matches!(self.code(), Some(Code::OnDevice(_))) {
            self.move_variables(&mut variables, run)?;
        }
        // All were locked at once, so the values are those of one moment.
        for (held, _) in zip(&mut variables, &lowered.variables).filter(|(_, used)| used.write.is_none()) {
            held.lock = None;
        }
        let (results, device_results) = match self.code() {
            Some(Code::OnDevice(executable)) => {
                (Vec::new(), self.execute_on_device(&**executable, cluster, frame, &mut variables, run)?)
            }
            Some(code) => (self.execute(code, cluster, frame, &mut variables, run)?, Vec::new()),
            None => Default::default(),
        };
        let mut stored = Vec::new();
        let sources =
            Sources { cluster, results: &results, device_results: &device_results, variables: &variables };
        for (export, &(_, place)) in zip(&lowered.outputs, &cluster.outputs) {
            let cell = sources.export(export, frame)?;
            frame.set(place, cell);
        }
        for (position, used) in lowered.variables.iter().enumerate() {
            if let Some(Write::Replace(array)) = &used.write {
                let value = match sources.on_device(array, frame)? {
                    Some(tensor) if !tensor.device().shares_host_memory() => resident(tensor),
                    _ => sources.array(array, frame)?.detached()?.into(),
                };
                stored.push((position, value));
            }
        }
        for (position, value) in stored {
            *variables[position].writable() = Some(value);
        }
        Ok(true)
    }

    fn execute(
        &self,
        code: &Code,
        cluster: &Cluster,
        frame: &Frame,
        variables: &mut [Held],
        run: Run,
    ) -> Result<Vec<Tensor>> {
        let input = |position: usize| &frame.get(cluster.inputs[position].1).value;
        let mut arguments = SmallVec::<[Tensor; 4]>::with_capacity(self.lowered.arguments.len());
        for argument in &self.lowered.arguments {
            arguments.push(match argument {
                Argument::Input(position) => input(*position).to_host()?,
                Argument::Stacked(position, shape) => {
                    List::stack(&input(*position).as_list()?.items, shape.clone())?
                }
                Argument::Variable(position) => variables[*position].before().to_host()?,
            });
        }
        code.with(run.shared, |executable| {
            for (position, argument, is_forwarded) in self.donated() {
                let held = &mut variables[position];
                *held.writable() = None;
                held.value.take_if(|_| !is_forwarded);
                if !arguments[argument].is_unique() {
                    let name = &self.lowered.variables[position].variable.name;
                    tracing::debug!("copying variable {name:?}, whose memory something else holds");
                }
            }
            let results = executable.run(&mut arguments, run.environment);
            for (position, argument, _) in self.donated() {
                *variables[position].writable() = Some(arguments[argument].clone().into());
            }
            // An update may have taken over an input's memory, and that may be the caller's.
            for (position, argument, _) in self.donated() {
                *variables[position].writable() = Some(arguments[argument].clone().detached()?.into());
            }
            results
        })?
    }

    /// For each variable that is updated in place: its position, its argument, and whether its old value is needed.
    fn donated(&self) -> impl Iterator<Item = (usize, usize, bool)> {
        self.lowered.variables.iter().enumerate().filter_map(|(position, used)| match used.write {
            Some(Write::InPlace(argument)) => Some((position, argument, used.is_forwarded)),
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
    fn array(&self, array: &Array, frame: &Frame) -> Result<Tensor> {
        match array {
            Array::Result(number) => match self.results.get(*number) {
                Some(tensor) => Ok(tensor.clone()),
                None => self.device_results[*number].download(),
            },
            Array::Input(position) => frame.get(self.cluster.inputs[*position].1).value.to_host(),
            Array::Variable(position) => self.variables[*position].before().to_host(),
            Array::Constant(tensor) => Ok(tensor.clone()),
            Array::Reshaped(source, shape) => self.array(source, frame)?.reinterpreted(shape.clone()),
        }
    }

    #[inline]
    fn export(&self, export: &Export, frame: &Frame) -> Result<Cell> {
        Ok(match export {
            Export::Tensor(array @ Array::Result(_)) if self.device_results.is_empty() => {
                Value::Tensor(self.array(array, frame)?).into()
            }
            Export::Tensor(array) => match self.on_device(array, frame)? {
                Some(tensor) => resident(tensor).into(),
                None => Value::Tensor(self.array(array, frame)?).into(),
            },
            Export::Fixed(value) => Cell { value: value.clone(), is_fixed: true },
            Export::Input(position) => frame.get(self.cluster.inputs[*position].1).clone(),
            Export::List(empty, len, items) => {
                let mut list = List::clone(empty);
                list.resize(*len)?;
                if let Some(items) = items {
                    let items = self.array(items, frame)?;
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
