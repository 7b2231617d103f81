//! Removes what no result and no effect needs: instructions, loop state, and the arguments and results of cases.

use std::iter::zip;
use std::mem::take;
use std::sync::Arc;

use crate::{Computation, Instruction, Op, Value};

/// Every parameter stays.
pub fn remove_dead_code(computation: Computation) -> Computation {
    let (parameters, results) =
        (vec![true; computation.parameters.len()], vec![true; computation.results.len()]);
    prune(computation, &parameters, &results)
}

/// Keeps the marked parameters and results. The results and effects need no other parameter.
fn prune(mut computation: Computation, parameters: &[bool], results: &[bool]) -> Computation {
    let mut live = vec![false; computation.values.len()];
    computation.results = marked(&computation.results, results).collect();
    for value in marked(&computation.parameters, parameters).chain(computation.results.iter().copied()) {
        live[value.index()] = true;
    }
    let mut kept = Vec::with_capacity(computation.instructions.len());
    for mut instruction in take(&mut computation.instructions).into_iter().rev() {
        let used = &mut live[instruction.results.start as usize..instruction.results.end as usize];
        if used.contains(&true) || instruction.op.has_effect() {
            narrow(&mut instruction, used);
            instruction.operands.iter().for_each(|operand| live[operand.index()] = true);
            kept.push(instruction);
        }
    }
    kept.reverse();
    renumber(computation, kept, &live)
}

/// Drops the operands and results that an instruction can do without, and marks the results that it still has.
fn narrow(instruction: &mut Instruction, used: &mut [bool]) {
    let prune_region = |region: &mut Arc<Computation>, parameters: &[bool], results: &[bool]| {
        *region = Arc::new(prune(Arc::unwrap_or_clone(take(region)), parameters, results));
    };
    match &mut instruction.op {
        Op::While { condition, body } => {
            let tested = needed_parameters(condition, &[true], false);
            zip(&mut *used, tested).for_each(|(used, tested)| *used |= tested);
            let carried = needed_parameters(body, used, true);
            zip(&mut *used, carried).for_each(|(used, carried)| *used |= carried);
            prune_region(condition, used, &[true]);
            prune_region(body, used, used);
            instruction.operands = marked(&instruction.operands, used).collect();
        }
        Op::Case { branches } => {
            let mut needed = vec![false; instruction.operands.len()];
            needed[0] = true;
            for branch in branches.iter() {
                zip(&mut needed[1..], needed_parameters(branch, used, false))
                    .for_each(|(any, this)| *any |= this);
            }
            branches.iter_mut().for_each(|branch| prune_region(branch, &needed[1..], used));
            instruction.operands = marked(&instruction.operands, &needed).collect();
        }
        _ => used.fill(true),
    }
}

/// Which parameters the marked results and the effects depend on. With `feeds_back`, as in a loop's body, a
/// parameter depends on the result in its place.
fn needed_parameters(region: &Computation, results: &[bool], feeds_back: bool) -> Vec<bool> {
    let effects =
        region.instructions.iter().enumerate().filter(|(_, instruction)| instruction.op.has_effect());
    let mut pending: Vec<_> =
        marked(&region.results, results).map(|result| region.position(result)).collect();
    pending.extend(effects.map(|(position, _)| position));
    let mut reached = vec![false; region.instructions.len()];
    while let Some(position) = pending.pop() {
        if !std::mem::replace(&mut reached[position], true) {
            let instruction = &region.instructions[position];
            pending.extend(instruction.operands.iter().map(|&operand| region.position(operand)));
            if let (Op::Parameter { index, .. }, true) = (&instruction.op, feeds_back) {
                pending.push(region.position(region.results[*index]));
            }
        }
    }
    region.parameters.iter().map(|&parameter| reached[region.position(parameter)]).collect()
}

fn marked(values: &[Value], marks: &[bool]) -> impl Iterator<Item = Value> {
    zip(values, marks).filter(|(_, marked)| **marked).map(|(&value, _)| value)
}

/// A computation of `instructions`, which define just the `live` values of `old`.
fn renumber(old: Computation, mut instructions: Vec<Instruction>, live: &[bool]) -> Computation {
    let mut new = Computation::default();
    let mut renamed = vec![Value(u32::MAX); live.len()];
    for (position, instruction) in instructions.iter_mut().enumerate() {
        instruction.operands.iter_mut().for_each(|operand| *operand = renamed[operand.index()]);
        let first = new.values.len() as u32;
        for result in instruction.results().filter(|result| live[result.index()]) {
            renamed[result.index()] = Value(new.values.len() as u32);
            new.values.push((old.shape(result).clone(), position as u32));
        }
        instruction.results = first..new.values.len() as u32;
        if let Op::Parameter { index, .. } = &mut instruction.op {
            *index = new.parameters.len();
            new.parameters.push(Value(first));
        }
        new.has_effect |= instruction.op.has_effect();
    }
    new.results = old.results.iter().map(|result| renamed[result.index()]).collect();
    Computation { instructions, ..new }
}
