use tensorkiln_error::{Result, internal};

use crate::infer::result_shapes;
use crate::{Computation, Op};

/// Checks that operands come before their uses, that parameters are numbered in order, and that every shape is
/// the inferred one, in nested computations too.
pub fn verify(computation: &Computation) -> Result<()> {
    let mut parameters = computation.parameters().iter().enumerate();
    for (position, instruction) in computation.instructions().iter().enumerate() {
        let broken = |problem: &str| internal!("instruction {position} is malformed: {problem}");
        if instruction.operands.iter().any(|operand| operand.0 >= instruction.results.start) {
            return Err(broken("it uses a value that is defined later"));
        }
        if let Op::Parameter { index, .. } = instruction.op
            && parameters.next() != Some((index, &instruction.result()))
        {
            return Err(broken("it is a parameter out of order"));
        }
        instruction.op.regions().try_for_each(|region| verify(region))?;
        let operands: Vec<_> =
            instruction.operands.iter().map(|&operand| computation.shape(operand)).collect();
        let inferred = result_shapes(&instruction.op, &operands).map_err(|error| broken(error.message()))?;
        if !inferred.iter().eq(instruction.results().map(|result| computation.shape(result))) {
            return Err(broken(&format!("its results should be {inferred:?}")));
        }
    }
    match computation.results().iter().find(|result| result.index() >= computation.values.len()) {
        Some(result) => Err(internal!("the result {result:?} is not defined")),
        None => Ok(()),
    }
}
