//! Lowering a cluster of steps for the inputs of one call.

use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};
use tensorkiln_error::Result;
use tensorkiln_graph::Effect;
use tensorkiln_hlo::Builder;
use tensorkiln_limits::Budget;
use tensorkiln_tensor::Shape;
use tensorkiln_value::{Value, Variable};

use super::cost::Costs;
use super::lowered::{Guard, ListForm, Lowered};
use super::scope::{Parameter, Scope};
use super::{Bindings, ListSymbol, Symbol, Tracer};
use crate::{Obstacle, Routine, Routines, Slot, StepId, Stop};

/// A value that a cluster takes from an earlier step or from the routine's caller.
pub struct Input<'a> {
    pub slot: Slot,
    pub value: &'a Value,
    /// The same in every call.
    pub is_fixed: bool,
}

pub struct Outcome {
    /// If there are obstacles it has no program, and only says which calls would meet the same ones.
    pub lowered: Lowered,
    /// The cluster must be cut at these steps. Steps that depend on them were not looked at.
    pub obstacles: Vec<(StepId, Obstacle)>,
}

/// Lowers `steps`, which are in order, to compute `outputs`.
pub fn lower_cluster(
    routines: &Arc<Routines>,
    routine: &Routine,
    steps: &[StepId],
    inputs: &[Input],
    outputs: &[Slot],
    budget: &Budget,
) -> Result<Outcome> {
    loop {
        let (mut tracer, mut ir) = (Tracer::new(routines, inputs, budget), Builder::new());
        let mut bindings = Bindings::default();
        for (position, input) in inputs.iter().enumerate() {
            bindings.insert(input.slot, tracer.import(&mut ir, position, input)?);
        }
        let given: FxHashSet<Slot> = inputs.iter().map(|input| input.slot).collect();
        let mut varying: FxHashSet<Slot> =
            inputs.iter().filter(|input| !input.is_fixed).map(|input| input.slot).collect();
        let (mut obstacles, mut blocked) = (Vec::new(), FxHashSet::default());
        let mut costs = Costs::default();
        for &id in steps {
            if !blocked.is_empty() && routine.predecessors(id).any(|earlier| blocked.contains(&earlier)) {
                blocked.insert(id);
                continue;
            }
            let (step, start) = (&routine.steps[id], ir.instructions().len());
            tracer.inputs_are_given =
                step.inputs.iter().all(|slot| routine.producer(*slot).is_none() || given.contains(slot));
            tracer.current_step = id;
            match tracer.lower_step(&mut ir, routine, step, &mut bindings) {
                Ok(()) => {}
                Err(Stop::Cut(obstacle)) => {
                    obstacles.push((id, obstacle));
                    blocked.insert(id);
                    continue;
                }
                Err(Stop::Failed(error)) if obstacles.is_empty() || error.may_pass() => return Err(error),
                // It may come of a step that was left out, and will be met again if it does not.
                Err(Stop::Failed(_)) => break,
            }
            let varies =
                step.node.effect() > Effect::Reads || step.inputs.iter().any(|slot| varying.contains(slot));
            if varies {
                varying.extend(step.outputs.clone());
            }
            costs.add(&mut tracer, &ir, step, &bindings, start, varies);
        }
        if obstacles.is_empty() {
            let escaping = outputs.iter().filter_map(|slot| bindings[slot].local_from(0));
            obstacles.extend(escaping.map(|local| (local.step, Obstacle::Host("it is used after a cut"))));
        }
        if !obstacles.is_empty() {
            return Ok(Outcome { lowered: tracer.into_assumptions(), obstacles });
        }
        if !tracer.unbake_written_variables() {
            let outputs: Vec<_> =
                outputs.iter().map(|slot| (&bindings[slot], !varying.contains(slot))).collect();
            return Ok(Outcome { lowered: tracer.export(&ir, &outputs, costs.steps)?, obstacles });
        }
    }
}

impl Tracer {
    fn new(routines: &Arc<Routines>, inputs: &[Input], budget: &Budget) -> Self {
        Self {
            routines: routines.clone(),
            budget: budget.clone(),
            scopes: vec![Scope::default()],
            outer: Vec::new(),
            inputs: inputs.iter().map(|input| input.value.clone()).collect(),
            guards: vec![Guard::Any; inputs.len()],
            baked: Vec::new(),
            assigned: FxHashMap::default(),
            observed: Vec::new(),
            inputs_are_given: false,
            inline_depth: 0,
            steps_inlined: 0,
            current_step: 0,
        }
    }

    fn import(&mut self, ir: &mut Builder, position: usize, input: &Input) -> Result<Symbol> {
        let (guard, symbol) = match (input.value, input.value.as_resource::<Variable>()) {
            (Value::Tensor(tensor), _) if input.is_fixed => {
                (Guard::Fixed(tensor.clone()), ir.constant(tensor.clone()).into())
            }
            (Value::Tensor(tensor), _) => {
                let parameter =
                    self.scopes[0].parameter(ir, tensor.shape().clone(), Parameter::Input(position));
                (Guard::Shape(tensor.shape().clone()), parameter.into())
            }
            (_, Some(variable)) => (Guard::Variable(variable.clone()), Symbol::Variable(variable)),
            _ => (Guard::Any, Symbol::Opaque(position)),
        };
        self.guards[position] = guard;
        Ok(symbol)
    }

    /// Gives compiled code the items of a list that the host made. That copies them, which is worth it for a loop.
    pub fn open_list(&mut self, ir: &mut Builder, symbol: &Symbol) -> Result<Symbol> {
        if let (&Symbol::Opaque(position), 0) = (symbol, self.depth())
            && let Value::List(list) = &self.inputs[position]
            && let Some(form) = ListForm::of(list)
            && let Ok(dtype) = form.dtype.dtype()
        {
            let stacked =
                form.item.as_ref().map(|item| Shape::new(dtype, &[&[form.len], item.dims()].concat()));
            let items = stacked
                .transpose()?
                .map(|shape| self.scopes[0].parameter(ir, shape, Parameter::List(position)));
            let (element_shape, len, max_len) = (form.element_shape.clone(), form.len, form.max_len);
            self.guards[position] = Guard::List(Box::new(form));
            return Ok(ListSymbol { dtype, element_shape, len, max_len, items }.into());
        }
        Ok(symbol.clone())
    }

    /// Makes parameters of the variables that the cluster both holds as constants and writes, and tells whether
    /// there were any.
    fn unbake_written_variables(&self) -> bool {
        let baked: FxHashSet<_> = self.baked.iter().map(Arc::as_ptr).collect();
        let stale =
            self.scopes[0].written().filter(|binding| baked.contains(&Arc::as_ptr(&binding.variable)));
        stale.inspect(|binding| binding.variable.lock().make_parameter()).count() > 0
    }
}
