//! Finds the node at which a back end first goes wrong, by bisecting the computation.
//!
//! Each trial compiles the nodes up to some point and returns only what later nodes need. So the code stays fused
//! as it was, which it would not if every node's value were returned.

use std::sync::Arc;

use tensorkiln_device::{Device, Executable};
use tensorkiln_error::{Error, ErrorKind, Result};
use tensorkiln_hlo::{Builder, Computation, Context, Op, Origin, Value, interpret};
use tensorkiln_tensor::Tensor;

use super::compare::{Comparison, Difference, compare};

pub struct Suspect<'a> {
    pub device: &'a Arc<dyn Device>,
    pub context: &'a Context<'a>,
    pub tolerance: f64,
}

pub struct Finding {
    node: Origin,
    difference: Difference,
    /// Of each loop around the node, the innermost first.
    iterations: Vec<String>,
}

impl From<Finding> for Error {
    fn from(Finding { node, difference, iterations }: Finding) -> Self {
        let error = Error::new(ErrorKind::Internal, "compiled code and the interpreter differ")
            .note("node", node.as_deref().unwrap_or("none"))
            .note("values", difference.description);
        iterations.into_iter().fold(error, |error, iteration| error.note("in", iteration))
    }
}

impl Suspect<'_> {
    /// Compares the back end's `results` with the interpreter's.
    pub fn judge(
        &self,
        computation: &Computation,
        arguments: &[Tensor],
        results: Result<Vec<Tensor>>,
    ) -> Result<Comparison> {
        compare(interpret(computation, arguments, self.context), results, self.tolerance)
    }

    /// Takes a computation that was seen to have `difference`.
    pub fn locate(
        &self,
        whole: &Computation,
        arguments: &[Tensor],
        difference: Difference,
    ) -> Result<Finding> {
        let instructions = whole.instructions();
        let ends_node = |&end: &usize| {
            instructions.get(end).is_none_or(|next| next.origin != instructions[end - 1].origin)
        };
        let ends: Vec<_> = (1..=instructions.len()).filter(ends_node).collect();
        // The nodes before `right` agree, and those up to `wrong` do not.
        let (mut right, mut wrong, mut found) = (0, ends.len(), None);
        while right < wrong {
            let middle = right.midpoint(wrong);
            match self.try_alone(&prefix(whole, ends[middle], &live_at(whole, ends[middle]))?, arguments)? {
                Some(difference) => (wrong, found) = (middle, Some(difference)),
                None => right = middle + 1,
            }
        }
        let Some(difference) = found else {
            // It shows only when variables are updated in place.
            let node = difference.result.and_then(|it| whole.definition(whole.results()[it]).origin.clone());
            return Ok(Finding { node, difference, iterations: Vec::new() });
        };
        let node = wrong.checked_sub(1).map_or(0, |before| ends[before])..ends[wrong];
        for position in node.clone() {
            if let Some(finding) = self.look_inside(whole, arguments, position)? {
                return Ok(finding);
            }
        }
        Ok(Finding { node: instructions[node.start].origin.clone(), difference, iterations: Vec::new() })
    }

    /// Tries the body of a loop or a branch, from the state that the interpreter has.
    fn look_inside(
        &self,
        whole: &Computation,
        arguments: &[Tensor],
        position: usize,
    ) -> Result<Option<Finding>> {
        let instruction = &whole.instructions()[position];
        let operands =
            || interpret(&prefix(whole, position, &instruction.operands)?, arguments, self.context);
        match &instruction.op {
            Op::Case { branches } => {
                let mut operands = operands()?;
                let index: i32 = operands.remove(0).to_scalar()?;
                let branch = &branches[(index as usize).min(branches.len() - 1)];
                self.try_alone(branch, &operands)?.map(|it| self.locate(branch, &operands, it)).transpose()
            }
            Op::While { condition, body } => {
                let (mut state, mut iteration) = (operands()?, 0);
                let compiled = self.compile(body)?;
                while interpret(condition, &state, self.context)?[0].to_scalar()? {
                    let expected = interpret(body, &state, self.context);
                    let actual = self.run(&*compiled, &state);
                    if let Comparison::Differs(difference) =
                        compare(expected.clone(), actual, self.tolerance)?
                    {
                        let mut finding = self.locate(body, &state, difference)?;
                        let name = instruction.origin.as_deref().unwrap_or("a loop");
                        finding.iterations.push(format!("iteration {iteration} of {name}"));
                        return Ok(Some(finding));
                    }
                    let Ok(next) = expected else { break };
                    (state, iteration) = (next, iteration + 1);
                    self.context.poll()?;
                }
                Ok(None)
            }
            _ => Ok(None),
        }
    }

    fn try_alone(&self, computation: &Computation, arguments: &[Tensor]) -> Result<Option<Difference>> {
        let results = self.run(&*self.compile(computation)?, arguments);
        Ok(match self.judge(computation, arguments, results)? {
            Comparison::Agrees { .. } => None,
            Comparison::Differs(difference) => Some(difference),
        })
    }

    fn compile(&self, computation: &Computation) -> Result<Box<dyn Executable>> {
        self.device.clone().compile(computation.clone().into(), self.context)
    }

    fn run(&self, executable: &dyn Executable, arguments: &[Tensor]) -> Result<Vec<Tensor>> {
        executable.run(&mut arguments.iter().cloned().collect(), self.context)?.to_host()
    }
}

/// What the instructions before `end` compute for the later ones and for the results, the latest first.
fn live_at(whole: &Computation, end: usize) -> Vec<Value> {
    let used = whole.instructions()[end..].iter().flat_map(|it| &it.operands).chain(whole.results());
    let is_computed =
        |&value: &Value| !matches!(whole.definition(value).op, Op::Constant(_) | Op::Parameter { .. });
    let mut live: Vec<_> =
        used.copied().filter(|&value| whole.position(value) < end).filter(is_computed).collect();
    live.sort_unstable_by(|a, b| b.cmp(a));
    live.dedup();
    live
}

/// The instructions before `end`, with all the parameters.
fn prefix(whole: &Computation, end: usize, results: &[Value]) -> Result<Computation> {
    let mut ir = Builder::new();
    for (position, instruction) in whole.instructions().iter().enumerate() {
        if position < end || matches!(instruction.op, Op::Parameter { .. }) {
            ir.set_origin(instruction.origin.clone());
            // Values are numbered in order, so those before `end` keep their numbers.
            ir.push_many(instruction.op.clone(), &instruction.operands)?;
        }
    }
    Ok(ir.finish(results))
}
