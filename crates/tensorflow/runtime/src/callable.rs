use std::collections::BTreeSet;
use std::sync::Arc;

use itertools::Itertools;
use rustc_hash::FxHashMap;
use tensorkiln_bridge::{Control, Routine};
use tensorkiln_device::DeviceTensor;
use tensorkiln_error::{Result, ensure, invalid, unsupported};
use tensorkiln_graph::{Effect, Node};
use tensorkiln_hlo::Context;
use tensorkiln_limits::Budget;
use tensorkiln_tensor::Tensor;
use tensorkiln_value::Value;

use crate::channels::call_with_ends;
use crate::frame::{Cell, Frame};
use crate::plan::overview::Unit;
use crate::plan::{Plan, Run};
use crate::request::Request;
use crate::session::Shared;
use crate::strict;

/// One way of calling a graph. Any number of threads may call it at once.
pub struct Callable {
    shared: Arc<Shared>,
    /// The names of its arguments and its results, for errors.
    feeds: Vec<String>,
    fetches: Vec<String>,
    plan: Plan,
    is_strict: bool,
    has_channels: bool,
}

impl Callable {
    pub(crate) fn new(
        shared: &Arc<Shared>,
        request: &Request,
        is_strict: bool,
        budget: &Budget,
    ) -> Result<Self> {
        let routine = request.routine(&shared.routines, budget)?;
        Self::of_routine(shared, routine, request.names(&shared.routines.graph.body), is_strict)
    }

    pub(crate) fn of_routine(
        shared: &Arc<Shared>,
        routine: Routine,
        [feeds, fetches]: [Vec<String>; 2],
        is_strict: bool,
    ) -> Result<Self> {
        check_support(shared, &routine)?;
        if is_strict {
            strict::check(&routine)?;
        }
        let has_channels = !routine.reach().channels.is_empty();
        let plan = Plan::placed(shared, Arc::new(routine), false, shared.devices.default_device().name())?;
        Ok(Self { shared: shared.clone(), feeds, fetches, plan, is_strict, has_channels })
    }

    /// Takes a tensor for each feed, and returns one for each fetch.
    pub fn call(&self, feeds: Vec<Tensor>, context: &Context) -> Result<Vec<Tensor>> {
        let mut frame = self.run(feeds.into_iter().map(|tensor| Ok(Value::Tensor(tensor))), context)?;
        let mut fetched = Vec::with_capacity(self.fetches.len());
        for (position, result) in self.plan.results(&mut frame, context.budget).enumerate() {
            fetched.push(self.fetched(position, result?.on_host()?.value)?);
        }
        Ok(fetched)
    }

    /// As [`Self::call`], taking tensors on any device and leaving each result, complete, on the one that
    /// computed it.
    pub fn call_on_device(&self, feeds: Vec<DeviceTensor>, context: &Context) -> Result<Vec<DeviceTensor>> {
        let device = self.shared.devices.default_device();
        let feeds = feeds.into_iter().map(|tensor| match tensor.into_host_memory() {
            Ok(tensor) => Ok(Value::Tensor(tensor)),
            Err(elsewhere) => elsewhere.moved_to(Some(device)).map(Value::from),
        });
        let mut frame = self.run(feeds, context)?;
        let on_device = |(position, result): (usize, Result<Cell>)| match result?.value {
            Value::OnDevice(tensor) => Ok(*tensor),
            value => DeviceTensor::computed_on(device, &self.fetched(position, value)?),
        };
        let results: Vec<_> =
            self.plan.results(&mut frame, context.budget).enumerate().map(on_device).try_collect()?;
        results.iter().try_for_each(DeviceTensor::wait)?;
        Ok(results)
    }

    /// Whether a call may, in any of its branches, [write](Effect::Writes) something that outlasts it. Such a call must
    /// run exactly once for each request. Reading variables and tables does not count, nor does a plain random op.
    pub fn holds_state(&self) -> bool {
        let (mut pending, mut seen) = (vec![self.plan.routine.clone()], FxHashMap::default());
        while let Some(routine) = pending.pop() {
            if seen.insert(Arc::as_ptr(&routine), routine.clone()).is_some() {
                continue;
            }
            for step in routine.steps.iter().filter(|step| !self.shared.lacks(step)) {
                match self.shared.routines.called_by(step, Budget::UNLIMITED) {
                    Ok(called) if step.node.effect() < Effect::Writes => pending.extend(called),
                    _ => return true,
                }
            }
        }
        false
    }

    /// What it has become after its calls so far.
    pub fn overview(&self) -> Vec<Unit> {
        self.plan.overview()
    }

    #[inline]
    fn run(&self, feeds: impl ExactSizeIterator<Item = Result<Value>>, context: &Context) -> Result<Frame> {
        if !self.has_channels {
            return self.run_plan(feeds, context);
        }
        let ends = &self.plan.routine.reach().channels;
        call_with_ends(&self.shared.channels, ends, context, |connected| self.run_plan(feeds, connected))
    }

    #[inline]
    fn run_plan(
        &self,
        feeds: impl ExactSizeIterator<Item = Result<Value>>,
        context: &Context,
    ) -> Result<Frame> {
        ensure!(
            feeds.len() == self.feeds.len(),
            "the call takes {} tensors, not {}",
            self.feeds.len(),
            feeds.len()
        );
        let mut frame = self.plan.frame();
        for (position, value) in feeds.enumerate() {
            let (value, expected) = (value?, self.plan.routine.slots[position].0);
            if expected != value.data_type() {
                return Err(invalid!("{:?} takes {expected}, but was fed {value}", self.feeds[position]));
            }
            frame.push(Cell::from(value));
        }
        let (shared, is_strict) = (&*self.shared, self.is_strict);
        self.plan.run(
            &mut frame,
            Run { shared, context, device: shared.devices.default_device(), is_strict, depth: 0 },
        )?;
        Ok(frame)
    }

    #[inline]
    fn fetched(&self, position: usize, value: Value) -> Result<Tensor> {
        let Value::Tensor(tensor) = value else {
            let name = self.fetches.get(position).map_or("a result".into(), |name| format!("{name:?}"));
            return Err(unsupported!("{name} is a {value}; only tensors can be fetched"));
        };
        tensor.load()?;
        tensor.detached()
    }
}

/// Fails if an op is missing from a routine or its loops. One in a branch fails only the calls that take it, but the
/// error names them all.
pub(crate) fn check_support(shared: &Shared, routine: &Routine) -> Result<()> {
    let is_loop = |control: &Control| !matches!(control, Control::If { .. } | Control::Case { .. });
    let Some(&first) = missing_nodes(shared, routine, is_loop).first() else { return Ok(()) };
    let all = missing_nodes(shared, routine, |_| true);
    let ops = all.iter().map(|node| &node.op).sorted().dedup().collect_vec();
    let subject = if ops.len() == 1 { "op is" } else { "ops are" };
    let error = unsupported!("{} {subject} not supported: {}", ops.len(), ops.iter().join(", "));
    Err(tensorkiln_graph::with_advice(error.note("node", first), ops.into_iter().map(String::as_str)))
}

fn missing_nodes<'a>(shared: &Shared, routine: &'a Routine, enters: fn(&Control) -> bool) -> Vec<&'a Node> {
    let (mut pending, mut seen) = (vec![routine], BTreeSet::new());
    let mut missing = Vec::new();
    while let Some(routine) = pending.pop() {
        for step in &routine.steps {
            match step.control.as_deref() {
                Some(control) if enters(control) => {
                    let unseen =
                        control.routines().into_iter().filter(|nested| seen.insert(Arc::as_ptr(nested)));
                    pending.extend(unseen.map(Arc::as_ref));
                }
                None if shared.lacks(step) => missing.push(&*step.node),
                _ => {}
            }
        }
    }
    missing
}
