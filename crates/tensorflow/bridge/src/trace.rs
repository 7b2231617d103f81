//! Lowering steps one after another, while tracking what the code assumes and what stops it from being compiled.

mod cluster;
mod cost;
mod dependence;
mod export;
mod extract;
pub(crate) mod lowered;
mod scope;
mod symbol;

use std::sync::Arc;

pub use cluster::{Input, Outcome, lower_cluster};
pub use cost::{Blending, StepCost};
use lowered::Guard;
use rustc_hash::FxHashMap;
pub(crate) use scope::Region;
use scope::Scope;
use smallvec::{SmallVec, smallvec};
pub use symbol::{ListSymbol, Local, Symbol};
use tensorkiln_error::{Result, bad_model, ensure, internal};
use tensorkiln_graph::{DataType, Literal};
use tensorkiln_hlo::{Builder, Op, Value};
use tensorkiln_limits::Budget;
use tensorkiln_tensor::{DType, Shape};
use tensorkiln_value::Variable;

use crate::{Attempt, Lowering, Routine, Routines, Rule, Slot, Source, Step, StepId, decline};

/// Functions that lowerings call may call each other.
const MAX_INLINE_DEPTH: usize = 100;

/// Branches with known predicates are inlined while lowering, and may multiply.
const MAX_STEPS: usize = 1 << 22;

/// The values of a routine's slots.
type Bindings = FxHashMap<Slot, Symbol>;

/// The state of lowering one cluster.
pub(crate) struct Tracer {
    pub routines: Arc<Routines>,
    pub budget: Budget,
    /// The cluster's own scope, then one for each loop or branch that is being lowered.
    scopes: Vec<Scope>,
    /// The builders of all scopes but the last.
    outer: Vec<Builder>,
    /// The cluster's inputs in this call.
    inputs: Vec<tensorkiln_value::Value>,
    /// What the code assumes of each.
    guards: Vec<Guard>,
    /// Variables whose values are constants in the code.
    baked: Vec<Arc<Variable>>,
    /// The number of each variable that has been assigned, by its address.
    assigned: FxHashMap<usize, usize>,
    /// Other variables, with the shapes that the code assumes; none for one that is not initialised.
    observed: Vec<(Arc<Variable>, Option<Shape>)>,
    /// Whether a cut before the current step would tell nothing new, because the cluster computes none of its inputs.
    inputs_are_given: bool,
    inline_depth: usize,
    steps_inlined: usize,
    /// The cluster's step that is being lowered.
    current_step: StepId,
}

impl Tracer {
    /// Lowers a whole routine into the current scope.
    pub fn inline(
        &mut self,
        ir: &mut Builder,
        routine: &Routine,
        arguments: Vec<Symbol>,
    ) -> Attempt<Vec<Symbol>> {
        let mut bindings = self.inline_steps(ir, routine, arguments)?;
        routine
            .results
            .iter()
            .map(|&slot| Ok(lookup(ir, routine, slot, &mut bindings, &self.budget)?))
            .collect()
    }

    /// As [`Self::inline`], giving the value of every slot that a step uses or sets.
    pub fn inline_steps(
        &mut self,
        ir: &mut Builder,
        routine: &Routine,
        arguments: Vec<Symbol>,
    ) -> Attempt<Bindings> {
        let (expected, given) = (routine.argument_count, arguments.len());
        ensure!(expected == given, "a function takes {expected} arguments, not {given}");
        for (argument, (ty, _)) in arguments.iter().zip(&routine.slots) {
            ensure!(argument.fits(ir, *ty), "a function takes {ty}, not {}", argument.describe(ir));
        }
        if self.inline_depth == MAX_INLINE_DEPTH {
            return Err(bad_model!("functions are nested more than {MAX_INLINE_DEPTH} deep").into());
        }
        self.steps_inlined += routine.steps.len();
        if self.steps_inlined > MAX_STEPS {
            return Err(decline("it has too many nodes"));
        }
        let mut bindings: Bindings = arguments.into_iter().enumerate().collect();
        self.inline_depth += 1;
        let outcome = routine.steps.iter().try_for_each(|step| {
            let start = ir.instructions().len();
            self.lower_step(ir, routine, step, &mut bindings)?;
            match step.control.is_some() || self.outer.is_empty() || !handles_strings(ir, start) {
                true => Ok(()),
                false => Err(decline("it works on strings")),
            }
        });
        self.inline_depth -= 1;
        outcome.map(|()| bindings)
    }

    fn lower_step(
        &mut self,
        ir: &mut Builder,
        routine: &Routine,
        step: &Step,
        bindings: &mut Bindings,
    ) -> Attempt {
        self.budget.poll()?;
        let node = &*step.node;
        let Some(rule) = step.rule else { return Err(decline("it holds a host op")) };
        let outer_origin = ir.set_origin(Some(step.origin.get_or_init(|| node.to_string().into()).clone()));
        let operands = step.inputs.iter().map(|&slot| lookup(ir, routine, slot, bindings, &self.budget));
        let operands: SmallVec<[Symbol; 4]> =
            operands.collect::<Result<_>>().map_err(|error| tensorkiln_value::blame(error, node, []))?;
        let mut results: SmallVec<[Option<Symbol>; 2]> = smallvec![None; step.outputs.len()];
        let outcome = match &step.fault {
            Some(fault) => Err(fault.clone().into()),
            None if !rule.can_take(&operands, step, routine) => {
                Err(decline("it takes a list, an array or a variant"))
            }
            None => (rule.lower)(&mut Lowering {
                ir,
                node,
                step,
                tracer: self,
                operands: &operands,
                results: &mut results,
            }),
        };
        ir.set_origin(outer_origin);
        let outcome = outcome.and_then(|()| {
            for (index, (slot, result)) in step.outputs.clone().zip(results).enumerate() {
                let reference =
                    || node.output_arg(index).filter(|arg| arg.is_ref).and(operands.first().cloned());
                let result =
                    result.or_else(reference).ok_or_else(|| internal!("output {index} was not set"))?;
                let ty = routine.slots[slot].0;
                if !result.fits(ir, ty) {
                    return Err(
                        internal!("output {index} must be {ty}, but is {}", result.describe(ir)).into()
                    );
                }
                bindings.insert(slot, result);
            }
            Ok(())
        });
        let inputs = operands.iter().map(|operand| operand.describe(ir));
        outcome.map_err(|stop| stop.map_error(|error| tensorkiln_value::blame(error, node, inputs)))
    }
}

impl Rule {
    fn can_take(&self, operands: &[Symbol], step: &Step, routine: &Routine) -> bool {
        let is_object = |(operand, &slot): (&Symbol, &Slot)| match operand {
            Symbol::Tensor(_) | Symbol::Variable(_) => false,
            Symbol::List(_) | Symbol::Opaque(_) | Symbol::Local(_) => true,
            // In a slot of any other type it stands for a value that a branch did not compute.
            Symbol::Optional(_) => routine.slots[slot].0 == DataType::Variant,
        };
        self.takes_objects || !operands.iter().zip(&step.inputs).any(is_object)
    }
}

fn lookup(
    ir: &mut Builder,
    routine: &Routine,
    slot: Slot,
    bindings: &mut Bindings,
    budget: &Budget,
) -> Result<Symbol> {
    if let Some(symbol) = bindings.get(&slot) {
        return Ok(symbol.clone());
    }
    let symbol = match &routine.slots[slot].1 {
        Source::Literal(literal) => Symbol::Tensor(lower_literal(ir, literal, budget)?),
        Source::Variable(variable) => Symbol::Variable(variable.clone()),
        Source::Argument | Source::Step(_) => return Err(internal!("slot {slot} is used before it is set")),
    };
    bindings.insert(slot, symbol.clone());
    Ok(symbol)
}

pub(crate) fn lower_literal(ir: &mut Builder, literal: &Literal, budget: &Budget) -> Result<Value> {
    let Some(element) = literal.splat()? else { return Ok(ir.constant(literal.tensor_within(budget)?)) };
    let element = ir.constant(element);
    ir.broadcast_to(element, literal.shape()?.dims())
}

/// Whether an instruction from position `start` on does anything with a string.
fn handles_strings(ir: &Builder, start: usize) -> bool {
    ir.instructions()[start..].iter().any(|instruction| {
        !matches!(instruction.op, Op::Constant(_) | Op::Parameter { .. })
            && instruction.operands.iter().any(|&operand| ir.dtype(operand) == DType::String)
    })
}

impl Symbol {
    /// Handles pass for any type, since TF1 declares them as strings and references as their values' types.
    fn fits(&self, ir: &Builder, ty: DataType) -> bool {
        !matches!(self, Self::Tensor(value) if ty != ir.dtype(*value).into())
    }
}
