//! Lowering steps one after another, while tracking what the code assumes and what stops it from being compiled.

mod cluster;
mod dependence;
mod export;
mod extract;
pub(crate) mod lowered;
mod scope;
mod symbol;

use std::sync::Arc;

pub use cluster::{Input, Outcome, lower_cluster};
use lowered::Guard;
use rustc_hash::FxHashMap;
pub(crate) use scope::Region;
use scope::Scope;
use smallvec::{SmallVec, smallvec};
pub use symbol::{ListSymbol, Local, Symbol};
use tensorkiln_error::{Error, Result, bad_model, ensure, internal, unsupported};
use tensorkiln_graph::{DataType, Literal};
use tensorkiln_hlo::{Builder, Op, Value};
use tensorkiln_limits::Budget;
use tensorkiln_tensor::{DType, Shape};
use tensorkiln_value::Variable;

use crate::{Lowering, Routine, Routines, Slot, Source, Step, StepId};

/// Functions that lowerings call may call each other.
const MAX_INLINE_DEPTH: usize = 100;

/// Branches with known predicates are inlined while lowering, and may multiply.
const MAX_STEPS: usize = 1 << 22;

/// Why a step cannot join the steps before it in one cluster.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Obstacle {
    /// It needs the value of an input that the cluster computes.
    NeedsValue,
    /// It must run outside compiled code, for the reason given.
    Host(&'static str),
}

impl std::fmt::Display for Obstacle {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str(match self {
            Self::NeedsValue => "its shape depends on a value that is computed from data",
            Self::Host(reason) => reason,
        })
    }
}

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
    /// Goes with the error that is on its way up.
    obstacle: Option<Obstacle>,
    /// Whether a cut before the current step would tell nothing new, because the cluster computes none of its inputs.
    inputs_are_given: bool,
    inline_depth: usize,
    steps_inlined: usize,
    /// The cluster's step that is being lowered.
    current_step: StepId,
}

impl Tracer {
    pub fn obstruct(&mut self, obstacle: Obstacle) -> Error {
        self.obstacle = Some(obstacle);
        unsupported!("the node cannot be compiled: {obstacle}")
    }

    /// What caused the error that was just returned, if it was no fault of the model's.
    pub fn take_obstacle(&mut self) -> Option<Obstacle> {
        self.obstacle.take()
    }

    /// Lowers a whole routine into the current scope.
    pub fn inline(
        &mut self,
        ir: &mut Builder,
        routine: &Routine,
        arguments: Vec<Symbol>,
    ) -> Result<Vec<Symbol>> {
        let mut bindings = self.inline_steps(ir, routine, arguments)?;
        routine.results.iter().map(|&slot| lookup(ir, routine, slot, &mut bindings, &self.budget)).collect()
    }

    /// As [`Self::inline`], giving the value of every slot that a step uses or sets.
    pub fn inline_steps(
        &mut self,
        ir: &mut Builder,
        routine: &Routine,
        arguments: Vec<Symbol>,
    ) -> Result<Bindings> {
        let (expected, given) = (routine.argument_count, arguments.len());
        ensure!(expected == given, "a function takes {expected} arguments, not {given}");
        for (argument, (ty, _)) in arguments.iter().zip(&routine.slots) {
            ensure!(argument.fits(ir, *ty), "a function takes {ty}, not {}", argument.describe(ir));
        }
        if self.inline_depth == MAX_INLINE_DEPTH {
            return Err(bad_model!("functions are nested more than {MAX_INLINE_DEPTH} deep"));
        }
        self.steps_inlined += routine.steps.len();
        if self.steps_inlined > MAX_STEPS {
            return Err(self.obstruct(Obstacle::Host("it has too many nodes")));
        }
        let mut bindings: Bindings = arguments.into_iter().enumerate().collect();
        self.inline_depth += 1;
        let outcome = routine.steps.iter().try_for_each(|step| {
            let start = ir.instructions().len();
            self.lower_step(ir, routine, step, &mut bindings)?;
            match step.control.is_some() || self.outer.is_empty() || !handles_strings(ir, start) {
                true => Ok(()),
                false => Err(self.obstruct(Obstacle::Host("it works on strings"))),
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
    ) -> Result<()> {
        self.budget.poll()?;
        let node = &*step.node;
        let Some(rule) = step.rule else { return Err(self.obstruct(Obstacle::Host("it holds a host op"))) };
        let outer_origin = ir.set_origin(Some(step.origin.get_or_init(|| node.to_string().into()).clone()));
        let operands = step.inputs.iter().map(|&slot| lookup(ir, routine, slot, bindings, &self.budget));
        let operands: SmallVec<[Symbol; 4]> =
            operands.collect::<Result<_>>().map_err(|error| tensorkiln_value::blame(error, node, []))?;
        let mut results: SmallVec<[Option<Symbol>; 2]> = smallvec![None; step.outputs.len()];
        let outcome = match &step.fault {
            Some(fault) => Err(fault.clone()),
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
                    return Err(internal!("output {index} must be {ty}, but is {}", result.describe(ir)));
                }
                bindings.insert(slot, result);
            }
            Ok(())
        });
        outcome.map_err(|error| {
            if self.obstacle.is_none()
                && !error.may_pass()
                && operands
                    .iter()
                    .any(|operand| matches!(operand, Symbol::List(_) | Symbol::Opaque(_) | Symbol::Local(_)))
            {
                // The host knows all that can be done with a list or a variant, and how each attempt fails.
                self.obstacle = Some(Obstacle::Host("it takes a list, an array or a variant"));
            }
            tensorkiln_value::blame(error, node, operands.iter().map(|operand| operand.describe(ir)))
        })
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
