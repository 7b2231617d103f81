//! Finding the elements of a value while lowering.

use tensorkiln_error::{Result, internal};
use tensorkiln_hlo::{Builder, Context, Instruction, Op, Value};
use tensorkiln_tensor::Tensor;

use super::Tracer;
use super::extract::extract;
use super::lowered::Guard;
use super::scope::Parameter;
use crate::{Attempt, Obstacle, Stop, decline};

/// The most elements of an input that code is specialised on without need, and of what is computed from it.
const STEERING_ELEMENTS: usize = 32;

/// What a value depends on, from the least to the most.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Dependence {
    Nothing,
    /// Tiny inputs of the cluster, through arithmetic on shapes. Specialising on them beats a cut.
    Steering,
    /// No more than those, but through work that compiled code does far quicker than the interpreter.
    Costly,
    /// Any inputs of the cluster.
    Data,
    /// A variable that changes, a list that the host made, or a channel.
    Outside,
    /// The state of a loop that is being lowered.
    LoopState,
}

impl Tracer {
    pub fn known(&mut self, ir: &Builder, value: Value) -> Result<Option<Tensor>> {
        let depth = self.outer.len();
        (self.dependence(ir, value) == Dependence::Nothing)
            .then(|| self.compute(ir, depth, value))
            .transpose()
    }

    /// The elements of a value, for which the code is specialised or the cluster cut.
    pub fn force(&mut self, ir: &Builder, value: Value) -> Attempt<Tensor> {
        let dependence = self.dependence(ir, value);
        let is_computed_now = match dependence {
            Dependence::Nothing | Dependence::Steering => true,
            // Where a cut is no choice, the interpreter has to do.
            Dependence::Costly => self.inputs_are_given || self.routines.site.must_compile,
            Dependence::Data => self.is_input(ir, value) || (self.inputs_are_given && self.inline_depth == 0),
            Dependence::Outside | Dependence::LoopState => false,
        };
        if is_computed_now {
            Ok(self.compute(ir, self.outer.len(), value)?)
        } else if self.inputs_are_given || dependence == Dependence::LoopState {
            Err(decline("a shape inside it depends on data"))
        } else {
            Err(Stop::Cut(Obstacle::NeedsValue))
        }
    }

    /// For a value of the current scope.
    pub(super) fn dependence(&mut self, ir: &Builder, value: Value) -> Dependence {
        let depth = self.outer.len();
        self.classify(ir, depth);
        self.scopes[depth].dependence[value.index()]
    }

    /// Brings one scope's table up to date.
    pub(super) fn classify(&mut self, current: &Builder, depth: usize) {
        let ir = self.outer.get(depth).unwrap_or(current);
        let scope = &mut self.scopes[depth];
        for instruction in &ir.instructions()[scope.classified..] {
            let is_tiny = || instruction.results().all(|result| ir.shape(result).len() <= STEERING_ELEMENTS);
            let operands = instruction.operands.iter().map(|operand| scope.dependence[operand.index()]);
            let dependence = match instruction.op {
                Op::Parameter { index, .. } => match scope.parameters[index] {
                    Parameter::Input(_) if is_tiny() => Dependence::Steering,
                    Parameter::Input(_) => Dependence::Data,
                    Parameter::List(_) | Parameter::Variable(_) => Dependence::Outside,
                    Parameter::Captured(_, dependence) => dependence,
                    Parameter::State => Dependence::LoopState,
                },
                _ => match operands.max().unwrap_or(Dependence::Nothing) {
                    most if instruction.op.uses_channels() => most.max(Dependence::Outside),
                    most if matches!(instruction.op, Op::While { .. }) => most.max(Dependence::Data),
                    Dependence::Steering if !is_tiny() || condenses(ir, instruction) => Dependence::Data,
                    Dependence::Nothing if ir.is_costly(instruction) => Dependence::Costly,
                    most => most,
                },
            };
            scope.dependence.extend(instruction.results().map(|_| dependence));
        }
        scope.classified = ir.instructions().len();
    }

    fn is_input(&self, current: &Builder, mut value: Value) -> bool {
        for (depth, scope) in self.scopes.iter().enumerate().rev() {
            let Op::Parameter { index, .. } = self.outer.get(depth).unwrap_or(current).definition(value).op
            else {
                break;
            };
            match scope.parameters[index] {
                Parameter::Input(_) => return true,
                Parameter::Captured(outer, _) => value = outer,
                _ => break,
            }
        }
        false
    }

    /// Evaluates a value, and pins the inputs that it depends on.
    pub(super) fn compute(&mut self, current: &Builder, depth: usize, value: Value) -> Result<Tensor> {
        let (ir, computed) = (self.outer.get(depth).unwrap_or(current), &self.scopes[depth].computed);
        if let Some(tensor) = ir.as_constant(value).or_else(|| computed.get(&value)) {
            return Ok(tensor.clone());
        }
        let tensor = if let Op::Parameter { index, .. } = ir.definition(value).op {
            match self.scopes[depth].parameters[index] {
                Parameter::Captured(outer, _) => self.compute(current, depth - 1, outer)?,
                Parameter::Input(input) => {
                    let tensor = self.inputs[input].as_tensor()?.clone().detached()?;
                    self.guards[input] = Guard::Equal(tensor.clone());
                    tensor
                }
                Parameter::List(_) | Parameter::Variable(_) | Parameter::State => {
                    return Err(internal!("{value:?} cannot be known while lowering"));
                }
            }
        } else {
            let part = extract(ir, &[value], Vec::new(), Vec::new(), |value| computed.contains_key(&value))?;
            let arguments = part.parameters.iter().map(|&needed| self.compute(current, depth, needed));
            let arguments = arguments.collect::<Result<Vec<_>>>()?;
            let results = tensorkiln_hlo::interpret(
                &part.computation,
                &arguments,
                &Context::new(&self.budget).with_lock(),
            )?;
            results.into_iter().next().ok_or_else(|| internal!("the interpreter gave no result"))?
        };
        self.scopes[depth].computed.insert(value, tensor.clone());
        Ok(tensor)
    }
}

/// Whether many values of the operands give one result, so that the result makes the better cache key.
fn condenses(ir: &Builder, instruction: &Instruction) -> bool {
    match instruction.op {
        Op::Reduce { reduction, .. } => reduction != tensorkiln_hlo::Reduction::Product,
        Op::Compare(_) | Op::Dot | Op::Conv(_) | Op::Scatter { .. } | Op::Case { .. } => true,
        Op::Parameter { .. } | Op::Constant(_) | Op::Iota { .. } | Op::Recv { .. } => false,
        Op::Unary(_)
        | Op::Binary(_)
        | Op::Select
        | Op::Convert(_)
        | Op::Bitcast(_)
        | Op::Broadcast { .. }
        | Op::Reshape { .. }
        | Op::Transpose { .. }
        | Op::Slice { .. }
        | Op::Reverse { .. }
        | Op::Concat { .. }
        | Op::Pad(_)
        | Op::DynamicSlice { .. }
        | Op::DynamicUpdateSlice
        | Op::Gather { .. }
        | Op::Assigned { .. }
        | Op::ReduceWindow { .. }
        | Op::ScatterToWindowMax { .. }
        | Op::Algorithm(_)
        | Op::While { .. }
        | Op::Check(_)
        | Op::Send { .. } => instruction.operands.iter().any(|&operand| ir.dtype(operand).is_float()),
    }
}
