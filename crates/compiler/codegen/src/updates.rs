//! Follows an array through the ops that change it in place.

use tensorkiln_hlo::{Computation, Op, Value};

/// The operand whose memory `result` can take over, because all or most of its elements may stay as they are.
pub(crate) fn updated_operand(computation: &Computation, result: Value) -> Option<Value> {
    let instruction = computation.definition(result);
    let slot = slot(computation, result);
    let position = match &instruction.op {
        Op::DynamicUpdateSlice | Op::Scatter { .. } => 0,
        Op::While { .. } => slot,
        Op::Case { branches } => {
            1 + branches.iter().find_map(|branch| updated_parameter(branch, branch.results()[slot]))?
        }
        _ => return None,
    };
    Some(instruction.operands[position])
}

/// Which of its instruction's results a value is.
pub(crate) fn slot(computation: &Computation, value: Value) -> usize {
    let first = computation.definition(value).results().next().expect("the value is a result");
    value.index() - first.index()
}

/// The number of the parameter that becomes `value` by any number of updates.
fn updated_parameter(computation: &Computation, mut value: Value) -> Option<usize> {
    loop {
        value = original(computation, value);
        match computation.definition(value).op {
            Op::Parameter { index, .. } => return Some(index),
            _ => value = updated_operand(computation, value)?,
        }
    }
}

/// `value`, and then each earlier name for the same elements in the same order.
fn names(computation: &Computation, value: Value) -> impl Iterator<Item = Value> {
    std::iter::successors(Some(value), |&value| {
        let instruction = computation.definition(value);
        matches!(instruction.op, Op::Reshape { .. } | Op::Assigned { .. }).then(|| instruction.operands[0])
    })
}

/// The first name of the elements of `value`.
pub(crate) fn original(computation: &Computation, value: Value) -> Value {
    names(computation, value).last().unwrap_or(value)
}

/// The variables that were given `value`, each with the position of that assignment, the latest first.
pub(crate) fn assignments(computation: &Computation, value: Value) -> impl Iterator<Item = (usize, usize)> {
    names(computation, value).filter_map(|name| match computation.definition(name).op {
        Op::Assigned { variable } => Some((variable, computation.position(name))),
        _ => None,
    })
}
