//! The reference interpreter: the definition of every op, and the oracle for passes and back ends.

mod indexing;
mod movement;
mod product;
mod reduce;
mod wide;
mod window;

use std::iter::zip;

use itertools::Itertools;
use smallvec::SmallVec;
use tensorkiln_error::{Result, ensure, internal};
use tensorkiln_tensor::{Shape, Tensor, limits};

use crate::{Computation, Environment, Instruction, Op, Value, elementwise};

/// Runs `computation` on one argument for each parameter.
pub fn interpret(
    computation: &Computation,
    arguments: &[Tensor],
    environment: &dyn Environment,
) -> Result<Vec<Tensor>> {
    let expected = computation.shapes(computation.parameters());
    let given = arguments.iter().map(Tensor::shape).collect_vec();
    ensure!(expected.iter().eq(given.iter().copied()), "a computation takes {expected:?}, not {given:?}");
    Schedule::new(computation).run(arguments.to_vec(), environment)
}

/// Computes one op that has no regions and no effect. `results` are the shapes that inference gave it.
pub fn evaluate(op: &Op, operands: &[Tensor], results: &[Shape]) -> Result<Vec<Tensor>> {
    evaluate_owned(op, operands.to_vec(), results)
}

/// As [`evaluate`], but an update or a scatter writes into its first operand if nothing else holds it.
pub fn evaluate_owned(op: &Op, operands: Vec<Tensor>, results: &[Shape]) -> Result<Vec<Tensor>> {
    if let Op::Algorithm(algorithm) = op {
        return algorithm.evaluate(&operands);
    }
    match results {
        [shape] if shape.is_empty() => Ok(vec![Tensor::zeros(shape.clone())?]),
        [shape] => Ok(vec![single_result(op, operands, shape)?]),
        _ => Err(internal!("cannot evaluate {op:?} alone")),
    }
}

/// The result is not empty, though operands may be.
fn single_result(op: &Op, mut operands: Vec<Tensor>, shape: &Shape) -> Result<Tensor> {
    match (op, &mut operands[..]) {
        (Op::Constant(tensor), []) => Ok(tensor.clone()),
        (&Op::Iota { axis, .. }, []) => movement::iota(shape, axis),

        (Op::Unary(_) | Op::Binary(_) | Op::Compare(_) | Op::Select | Op::Convert(_), operands) => {
            let mut result = Tensor::zeros(shape.clone())?;
            elementwise::apply(op, &operands.iter().collect::<SmallVec<[_; 3]>>(), &mut result, shape.len())?;
            Ok(result)
        }
        (Op::Assigned { .. }, [x]) => Ok(x.clone()),
        (Op::Bitcast(_) | Op::Reshape { .. }, [x]) => x.reinterpreted(shape.clone()),

        (Op::Broadcast { axes, .. }, [x]) => movement::broadcast(x, shape, axes),
        (Op::Transpose { permutation }, [x]) => movement::transpose(x, permutation),
        (Op::Slice { starts, strides, .. }, [x]) => movement::slice(x, starts, strides, shape),
        (Op::Reverse { axes }, [x]) => movement::reverse(x, axes),
        (&Op::Concat { axis }, parts) => movement::concat(parts, axis, shape),
        (Op::Pad(padding), [x, fill]) => movement::pad(x, fill, padding, shape),
        (Op::DynamicSlice { .. }, [x, starts @ ..]) => indexing::dynamic_slice(x, starts, shape),
        (Op::DynamicUpdateSlice, [x, update, starts @ ..]) => {
            indexing::dynamic_update_slice(x, update, starts).map(|()| x.clone())
        }
        (&Op::Gather { axis, batch }, [x, indices]) => indexing::gather(x, indices, axis, batch, shape),
        (&Op::Scatter { combine }, [x, indices, updates]) => {
            indexing::scatter(x, indices, updates, combine).map(|()| x.clone())
        }

        (Op::Reduce { reduction, axes }, [x]) => reduce::reduce(*reduction, x, axes, shape),
        (Op::ReduceWindow { reduction, windows }, [x]) => {
            reduce::reduce_window(*reduction, x, windows, shape)
        }
        (Op::ScatterToWindowMax { windows }, [x, source]) => window::scatter_to_max(x, source, windows),
        (Op::Dot, [x, y]) => product::dot(x, y, shape),
        (Op::Conv(spec), [input, filter]) => product::conv(spec, input, filter, shape),

        _ => Err(internal!("cannot evaluate {op:?} alone, on {} operands", operands.len())),
    }
}

/// Runs any instruction of `computation` but a parameter.
pub(crate) fn execute(
    computation: &Computation,
    instruction: &Instruction,
    mut operands: Vec<Tensor>,
    environment: &dyn Environment,
) -> Result<Vec<Tensor>> {
    match &instruction.op {
        Op::While { condition, body } => {
            let (condition, body) = (Schedule::new(condition), Schedule::new(body));
            while condition.run(operands.clone(), environment)?[0].to_scalar()? {
                operands = body.run(operands, environment)?;
                environment.poll()?;
            }
            Ok(operands)
        }
        Op::Case { branches } => {
            let index: i32 = operands.remove(0).to_scalar()?;
            Schedule::new(&branches[(index as usize).min(branches.len() - 1)]).run(operands, environment)
        }
        Op::Check(check) => match operands[0].as_slice::<bool>()?.iter().position(|holds| !holds) {
            Some(at) => Err(check.failure(operands[0].dims(), at, &operands[1..], &instruction.origin)),
            None => Ok(Vec::new()),
        },
        Op::Send { channel } => environment.send(channel, operands.remove(0)).map(|()| Vec::new()),
        Op::Recv { channel, shape } => {
            let value = environment.recv(channel, shape)?;
            ensure!(value.shape() == shape, "channel {channel:?} gave {}, not {shape}", value.shape());
            Ok(vec![value])
        }
        op => {
            let shapes: SmallVec<[Shape; 1]> =
                instruction.results().map(|result| computation.shape(result).clone()).collect();
            evaluate_owned(op, operands, &shapes)
        }
    }
}

/// A computation, and when each of its values can be freed.
struct Schedule<'a> {
    computation: &'a Computation,
    /// For each value, the position of the last instruction that needs it.
    last_use: Vec<usize>,
}

impl<'a> Schedule<'a> {
    fn new(computation: &'a Computation) -> Self {
        let mut last_use = computation.values().map(|value| computation.position(value)).collect_vec();
        for (position, instruction) in computation.instructions().iter().enumerate() {
            instruction.operands.iter().for_each(|operand| last_use[operand.index()] = position);
        }
        computation.results().iter().for_each(|result| last_use[result.index()] = usize::MAX);
        Self { computation, last_use }
    }

    fn run(&self, arguments: Vec<Tensor>, environment: &dyn Environment) -> Result<Vec<Tensor>> {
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
            limits::poll()?;
            let operands = read(&live, &instruction.operands);
            // Freed before the op runs, so that it may write into an operand that dies here.
            for operand in instruction.operands.iter().filter(|x| self.last_use[x.index()] == position) {
                live[operand.index()] = None;
            }
            let results = execute(self.computation, instruction, operands, environment)?;
            for (value, result) in zip(instruction.results(), results) {
                live[value.index()] = (self.last_use[value.index()] > position).then_some(result);
            }
        }
        Ok(read(&live, self.computation.results()))
    }
}
