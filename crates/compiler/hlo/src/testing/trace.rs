//! Follows a computation on its arguments, keeping each value with its tolerance.

use tensorkiln_error::{Result, ensure};

use super::doubt::Traced;
use crate::{Computation, Instruction, Op, evaluate};

/// Appends the results of `instruction` to `values`. It is an error if rounding could change what is run or checked.
pub(super) fn trace_instruction(
    computation: &Computation,
    instruction: &Instruction,
    arguments: &[Traced],
    values: &mut Vec<Traced>,
) -> Result<()> {
    let operands: Vec<_> = instruction.operands.iter().map(|operand| &values[operand.index()]).collect();
    let owned = |operands: &[&Traced]| operands.iter().map(|&operand| operand.clone()).collect::<Vec<_>>();
    let results = match &instruction.op {
        Op::Parameter { index, .. } => vec![arguments[*index].clone()],
        Op::While { condition, body } => {
            let mut state = owned(&operands);
            while certain(&trace(condition, &state)?[0])?.tensor.to_scalar()? {
                state = trace(body, &state)?;
            }
            state
        }
        Op::Case { branches } => {
            let index: i32 = certain(operands[0])?.tensor.to_scalar()?;
            trace(&branches[(index as usize).min(branches.len() - 1)], &owned(&operands[1..]))?
        }
        Op::Check(_) => {
            operands.iter().try_for_each(|operand| certain(operand).map(drop)).map(|()| Vec::new())?
        }
        op => {
            let tensors: Vec<_> = operands.iter().map(|operand| operand.tensor.clone()).collect();
            let shapes: Vec<_> =
                instruction.results().map(|result| computation.shape(result).clone()).collect();
            let results = evaluate(op, &tensors, &shapes)?;
            results.into_iter().map(|tensor| Traced::result(op, &operands, tensor)).collect::<Result<_>>()?
        }
    };
    values.extend(results);
    Ok(())
}

fn trace(computation: &Computation, arguments: &[Traced]) -> Result<Vec<Traced>> {
    let mut values = Vec::new();
    for instruction in computation.instructions() {
        trace_instruction(computation, instruction, arguments, &mut values)?;
    }
    Ok(computation.results().iter().map(|result| values[result.index()].clone()).collect())
}

fn certain(value: &Traced) -> Result<&Traced> {
    ensure!(value.error() == 0.0, "rounding could change a decision");
    Ok(value)
}
