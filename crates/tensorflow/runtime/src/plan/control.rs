//! Loops and branches that could not be compiled whole. Their bodies still are.

use std::iter::zip;
use std::sync::Arc;

use tensorkiln_bridge::{Control, Routine};
use tensorkiln_error::{Result, ensure};
use tensorkiln_limits::Memo;
use tensorkiln_tensor::{Tensor, with_element};
use tensorkiln_value::Value;

use super::dataflow::Dataflow;
use super::overview::{Section, Unit};
use super::{Plan, Run};
use crate::callable::check_support;
use crate::frame::Cell;

pub(super) enum Nested {
    While { condition: Box<LazyPlan>, body: Box<LazyPlan> },
    If { then: Box<LazyPlan>, otherwise: Box<LazyPlan> },
    Case { branches: Vec<LazyPlan> },
    For { body: Box<LazyPlan> },
    Dataflow(Box<Dataflow>),
}

/// Planned when it first runs.
pub(super) struct LazyPlan {
    pub routine: Arc<Routine>,
    is_in_loop: bool,
    plan: Memo<Plan>,
}

impl LazyPlan {
    pub fn new(routine: &Arc<Routine>, is_in_loop: bool) -> Self {
        Self { routine: routine.clone(), is_in_loop, plan: Memo::default() }
    }

    fn get(&self, run: Run) -> Result<&Plan> {
        let plan = || {
            check_support(run.shared, &self.routine)?;
            Plan::placed(run.shared, self.routine.clone(), self.is_in_loop, run.device.name())
        };
        self.plan.get_or_make(plan)
    }

    /// Absent if it has not run.
    pub fn overview(&self) -> Option<Vec<Unit>> {
        self.plan.get().map(Plan::overview)
    }

    pub fn call(&self, arguments: impl Iterator<Item = Cell>, run: Run) -> Result<Vec<Cell>> {
        let plan = self.get(run)?;
        let mut frame = plan.frame();
        frame.reset(arguments);
        plan.run(&mut frame, run)?;
        plan.results(&mut frame, run.context.budget).map(|cell| cell?.on_host()).collect()
    }
}

impl Nested {
    pub fn new(control: &Control, is_in_loop: bool) -> Self {
        let once = |routine| LazyPlan::new(routine, is_in_loop);
        let repeated = |routine| Box::new(LazyPlan::new(routine, true));
        match control {
            Control::While { condition, body } => {
                Self::While { condition: repeated(condition), body: repeated(body) }
            }
            Control::If { then, otherwise } => {
                Self::If { then: Box::new(once(then)), otherwise: Box::new(once(otherwise)) }
            }
            Control::For { body } => Self::For { body: repeated(body) },
            Control::Dataflow(routine) => Self::Dataflow(Box::new(Dataflow::new(routine))),
            Control::Case { branches } => Self::Case { branches: branches.iter().map(once).collect() },
        }
    }

    pub fn sections(&self) -> Vec<Section> {
        let section =
            |title: &str, plan: &LazyPlan| Some(Section { title: title.into(), units: plan.overview()? });
        let sections = match self {
            Self::While { condition, body } => vec![section("Condition", condition), section("Body", body)],
            Self::If { then, otherwise } => vec![section("If true", then), section("If false", otherwise)],
            Self::Case { branches } => {
                zip(0.., branches).map(|(number, plan)| section(&format!("Branch {number}"), plan)).collect()
            }
            Self::For { body } => vec![section("Body", body)],
            Self::Dataflow(dataflow) => {
                vec![Some(Section { title: "Node by node".into(), units: dataflow.overview() })]
            }
        };
        sections.into_iter().flatten().collect()
    }

    pub fn run(&self, inputs: Vec<Cell>, run: Run) -> Result<Vec<Cell>> {
        let branch = match self {
            Self::While { condition, body } => return while_loop(condition, body, inputs, run),
            Self::For { body } => return for_loop(body, inputs, run),
            Self::Dataflow(dataflow) => return dataflow.run(inputs, run),
            Self::If { then, .. } if is_true(inputs[0].value.as_tensor()?)? => then,
            Self::If { otherwise, .. } => otherwise,
            Self::Case { branches } => {
                let index = inputs[0].value.as_tensor()?;
                ensure!(index.rank() == 0, "the branch index must be a scalar, but is {}", index.shape());
                &branches
                    [usize::try_from(index.to_scalar::<i32>()?).unwrap_or(usize::MAX).min(branches.len() - 1)]
            }
        };
        branch.call(inputs.into_iter().skip(1), run)
    }
}

fn while_loop(condition: &LazyPlan, body: &LazyPlan, mut state: Vec<Cell>, run: Run) -> Result<Vec<Cell>> {
    loop {
        // A counter that starts as a constant must not get code of its own for the first iteration.
        zip(&mut state, &body.routine.unchanged).for_each(|(cell, unchanged)| cell.is_fixed &= unchanged);
        if !is_true(condition.call(state.iter().cloned(), run)?[0].value.as_tensor()?)? {
            return Ok(state);
        }
        state = body.call(state.into_iter(), run)?;
        run.context.poll()?;
    }
}

fn for_loop(body: &LazyPlan, mut inputs: Vec<Cell>, run: Run) -> Result<Vec<Cell>> {
    let mut state = inputs.split_off(3);
    let bound = |position: usize| inputs[position].value.as_tensor()?.to_scalar::<i32>().map(i64::from);
    let (mut index, limit, delta) = (bound(0)?, bound(1)?, bound(2)?);
    ensure!(
        index == limit || (limit - index).signum() == delta.signum(),
        "steps of {delta} do not lead from {index} to {limit}"
    );
    while (limit - index).signum() * delta > 0 {
        let counter = Cell::from(Value::from(Tensor::scalar(index as i32)));
        state = body.call(std::iter::once(counter).chain(state), run)?;
        index += delta;
        run.context.poll()?;
    }
    Ok(state)
}

/// A scalar is true unless it is zero or empty; any other tensor is true if it has elements.
fn is_true(tensor: &Tensor) -> Result<bool> {
    if tensor.rank() > 0 {
        return Ok(!tensor.is_empty());
    }
    with_element!(tensor.dtype(), T => Ok(tensor.to_scalar::<T>()? != T::default()))
}
