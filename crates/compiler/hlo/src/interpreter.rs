//! The reference interpreter: the definition of every op, and the oracle for passes and back ends.

mod indexing;
mod movement;
mod product;
mod reduce;
mod wide;
mod window;

use std::cell::Cell;
use std::iter::zip;

use itertools::Itertools;
use smallvec::SmallVec;
use tensorkiln_error::{Result, ensure, internal};
use tensorkiln_limits::Budget;
use tensorkiln_tensor::{DType, Shape, Tensor};

use crate::{BinaryOp, Computation, Context, Instruction, Op, Value, elementwise};

/// Runs `computation` on one argument for each parameter.
pub fn interpret(computation: &Computation, arguments: &[Tensor], context: &Context) -> Result<Vec<Tensor>> {
    let expected = computation.shapes(computation.parameters());
    let given = arguments.iter().map(Tensor::shape).collect_vec();
    ensure!(expected.iter().eq(given.iter().copied()), "a computation takes {expected:?}, not {given:?}");
    Schedule::new(computation).run(arguments.to_vec(), &Run::new(context, None))
}

/// One use of the interpreter.
pub(crate) struct Run<'a> {
    context: &'a Context<'a>,
    /// How much more loops and branches may do, all together, if that is bounded.
    work_left: Cell<Option<usize>>,
}

impl<'a> Run<'a> {
    pub fn new(context: &'a Context, max_work: Option<usize>) -> Self {
        Self { context, work_left: max_work.into() }
    }

    pub fn is_exhausted(&self) -> bool {
        self.work_left.get() == Some(0)
    }

    fn spend(&self, work: usize) -> Result<()> {
        self.work_left.update(|left| left.map(|left| left.saturating_sub(work)));
        ensure!(!self.is_exhausted(), "a loop runs too long");
        self.context.poll()
    }
}

/// Computes one small op that has no regions and no effect. `results` are the shapes that inference gave it.
pub fn evaluate(op: &Op, operands: &[Tensor], results: &[Shape]) -> Result<Vec<Tensor>> {
    evaluate_within(op, operands.to_vec(), results, Budget::UNLIMITED)
}

/// As [`evaluate`], for an op of any size. An update or a scatter writes into its first operand if nothing else
/// holds it.
pub fn evaluate_within(
    op: &Op,
    operands: Vec<Tensor>,
    results: &[Shape],
    budget: &Budget,
) -> Result<Vec<Tensor>> {
    let shares_memory = matches!(op, Op::Constant(_) | Op::Reshape { .. } | Op::Assigned { .. });
    if budget.limits_memory() && !shares_memory {
        budget.admit(results.iter().map(Shape::byte_size).fold(0, usize::saturating_add))?;
    }
    let mut values = match (op, results) {
        (Op::Algorithm(algorithm), _) => algorithm.evaluate(&operands, &|| budget.poll())?,
        (_, [shape]) if shape.is_empty() => vec![Tensor::zeros(shape.clone())?],
        (_, [shape]) => vec![single_result(op, operands, shape, budget)?],
        _ => return Err(internal!("cannot evaluate {op:?} alone")),
    };
    values.iter_mut().try_for_each(|value| value.count_against(budget))?;
    Ok(values)
}

/// The operands are those that the op takes. The result is not empty, though they may be.
fn single_result(op: &Op, mut operands: Vec<Tensor>, shape: &Shape, budget: &Budget) -> Result<Tensor> {
    let x = || &operands[0];
    match op {
        Op::Constant(tensor) => Ok(tensor.clone()),
        &Op::Iota { axis, .. } => movement::iota(shape, axis),

        Op::Binary(BinaryOp::Add) if shape.dtype() == DType::String => {
            elementwise::joined(x(), &operands[1], budget)
        }
        Op::Unary(_) | Op::Binary(_) | Op::Compare(_) | Op::Select | Op::Convert(_) => {
            let mut result = Tensor::zeros(shape.clone())?;
            elementwise::apply(op, &operands.iter().collect::<SmallVec<[_; 3]>>(), &mut result, shape.len())?;
            Ok(result)
        }
        Op::Assigned { .. } => Ok(x().clone()),
        Op::Bitcast(_) | Op::Reshape { .. } => x().reinterpreted(shape.clone()),

        Op::Broadcast { axes, .. } => movement::broadcast(x(), shape, axes),
        Op::Transpose { permutation } => movement::transpose(x(), permutation),
        Op::Slice { starts, strides, .. } => movement::slice(x(), starts, strides, shape),
        Op::Reverse { axes } => movement::reverse(x(), axes),
        &Op::Concat { axis } => movement::concat(&operands, axis, shape),
        Op::Pad(padding) => movement::pad(x(), &operands[1], padding, shape),
        Op::DynamicSlice { .. } => indexing::dynamic_slice(x(), &operands[1..], shape),
        Op::DynamicUpdateSlice => {
            let mut target = operands.remove(0);
            indexing::dynamic_update_slice(&mut target, &operands[0], &operands[1..]).map(|()| target)
        }
        &Op::Gather { axis, batch } => indexing::gather(x(), &operands[1], axis, batch, shape),
        &Op::Scatter { combine } => {
            let mut target = operands.remove(0);
            indexing::scatter(&mut target, &operands[0], &operands[1], combine).map(|()| target)
        }

        Op::Reduce { reduction, axes } => reduce::reduce(*reduction, x(), axes, shape, budget),
        Op::ReduceWindow { reduction, windows } => {
            reduce::reduce_window(*reduction, x(), windows, shape, budget)
        }
        Op::ScatterToWindowMax { windows } => window::scatter_to_max(x(), &operands[1], windows, budget),
        Op::Dot => product::dot(x(), &operands[1], shape, budget),
        Op::Conv(spec) => product::conv(spec, x(), &operands[1], shape, budget),

        Op::Parameter { .. }
        | Op::Algorithm(_)
        | Op::While { .. }
        | Op::Case { .. }
        | Op::Check(_)
        | Op::Send { .. }
        | Op::Recv { .. } => Err(internal!("cannot evaluate {op:?} alone")),
    }
}

/// Runs any instruction of `computation` but a parameter.
pub(crate) fn execute(
    computation: &Computation,
    instruction: &Instruction,
    mut operands: Vec<Tensor>,
    run: &Run,
) -> Result<Vec<Tensor>> {
    match &instruction.op {
        Op::While { condition, body } => {
            let (condition, body) = (Schedule::new(condition), Schedule::new(body));
            while condition.run(operands.clone(), run)?[0].to_scalar()? {
                operands = body.run(operands, run)?;
            }
            Ok(operands)
        }
        Op::Case { branches } => {
            let index: i32 = operands.remove(0).to_scalar()?;
            Schedule::new(&branches[(index as usize).min(branches.len() - 1)]).run(operands, run)
        }
        Op::Check(check) => match operands[0].as_slice::<bool>()?.iter().position(|holds| !holds) {
            Some(at) => Err(check.failure(operands[0].dims(), at, &operands[1..], &instruction.origin)),
            None => Ok(Vec::new()),
        },
        Op::Send { channel } => run.context.send(channel, operands.remove(0)).map(|()| Vec::new()),
        Op::Recv { channel, shape } => Ok(vec![run.context.recv(channel, shape)?]),
        op => {
            let shapes: SmallVec<[Shape; 1]> =
                instruction.results().map(|result| computation.shape(result).clone()).collect();
            evaluate_within(op, operands, &shapes, run.context.budget)
        }
    }
}

/// What starting a region costs, in elements.
const WORK_PER_RUN: usize = 64;

/// A computation, and when each of its values can be freed.
struct Schedule<'a> {
    computation: &'a Computation,
    /// For each value, the position of the last instruction that needs it.
    last_use: Vec<usize>,
    /// Of one run, without its regions.
    work: usize,
}

impl<'a> Schedule<'a> {
    fn new(computation: &'a Computation) -> Self {
        let mut last_use = computation.values().map(|value| computation.position(value)).collect_vec();
        for (position, instruction) in computation.instructions().iter().enumerate() {
            instruction.operands.iter().for_each(|operand| last_use[operand.index()] = position);
        }
        computation.results().iter().for_each(|result| last_use[result.index()] = usize::MAX);
        let work = computation.instructions().iter().map(|it| computation.own_work(it));
        Self { computation, last_use, work: work.fold(WORK_PER_RUN, usize::saturating_add) }
    }

    fn run(&self, arguments: Vec<Tensor>, run: &Run) -> Result<Vec<Tensor>> {
        run.spend(self.work)?;
        let mut live: Vec<Option<Tensor>> = vec![None; self.last_use.len()];
        let read = |live: &[Option<Tensor>], values: &[Value]| -> Vec<Tensor> {
            values
                .iter()
                .map(|x| live[x.index()].clone().expect("a value lives until its last use"))
                .collect()
        };
        for (parameter, argument) in zip(self.computation.parameters(), arguments) {
            live[parameter.index()] = Some(argument);
        }
        for (position, instruction) in self.computation.instructions().iter().enumerate() {
            if matches!(instruction.op, Op::Parameter { .. }) {
                continue;
            }
            run.context.poll()?;
            let operands = read(&live, &instruction.operands);
            // Freed before the op runs, so that it may write into an operand that dies here.
            for operand in instruction.operands.iter().filter(|x| self.last_use[x.index()] == position) {
                live[operand.index()] = None;
            }
            let results = execute(self.computation, instruction, operands, run)?;
            for (value, result) in zip(instruction.results(), results) {
                live[value.index()] = (self.last_use[value.index()] > position).then_some(result);
            }
        }
        Ok(read(&live, self.computation.results()))
    }
}
