//! Ops that take whole tensors: checks, channels, and those that run on the interpreter's implementation.
#![allow(unsafe_code)]

use std::iter::zip;
use std::sync::Arc;

use tensorkiln_codegen::Array;
use tensorkiln_error::{Result, internal};
use tensorkiln_hlo::{Check, Op, Origin};
use tensorkiln_limits::Budget;
use tensorkiln_tensor::{Shape, Tensor};

use crate::batched::Batched;
use crate::placed::Placed;
use crate::setup::Setup;
use crate::workspace::{Kernel, Workspace};

pub(crate) fn kernel(
    setup: &mut Setup,
    op: &Op,
    operands: &[Array],
    results: &[Array],
    origin: &Origin,
) -> Box<dyn Kernel> {
    let mut place = |array: &Array| Placed { address: setup.array(array), shape: array.shape.clone() };
    let (mut operands, results): (Vec<_>, Vec<_>) =
        (operands.iter().map(&mut place).collect(), results.iter().map(place).collect());
    match op {
        Op::Check(check) => Box::new(Checking {
            check: check.clone(),
            condition: operands.remove(0),
            shown: operands,
            origin: origin.clone(),
        }),
        Op::Algorithm(algorithm) if let Some(split) = Batched::new(setup, algorithm, &operands, &results) => {
            Box::new(split)
        }
        _ => Box::new(Evaluated {
            op: op.clone(),
            operands,
            results,
            origin: origin.clone(),
            may_fail: setup.may_fail,
        }),
    }
}

struct Checking {
    check: Arc<Check>,
    condition: Placed,
    shown: Vec<Placed>,
    origin: Origin,
}

impl Kernel for Checking {
    unsafe fn run(&self, workspace: &Workspace) -> Result<()> {
        // SAFETY: earlier steps wrote the operands, and the error copies what it shows.
        unsafe {
            let holds = self.condition.bytes(workspace);
            if !holds.contains(&0) {
                return Ok(());
            }
            let position = holds.iter().take_while(|&&byte| byte != 0).count();
            let shown =
                self.shown.iter().map(|operand| operand.borrow(workspace)).collect::<Result<Vec<_>>>()?;
            Err(self.check.failure(self.condition.shape.dims(), position, &shown, &self.origin))
        }
    }
}

struct Evaluated {
    op: Op,
    operands: Vec<Placed>,
    results: Vec<Placed>,
    origin: Origin,
    may_fail: bool,
}

impl Kernel for Evaluated {
    unsafe fn run(&self, workspace: &Workspace) -> Result<()> {
        // SAFETY: earlier steps wrote the operands, and what is sent is a copy.
        let operands = self
            .operands
            .iter()
            .map(|operand| unsafe { operand.borrow(workspace) })
            .collect::<Result<Vec<_>>>()?;
        let shapes: Vec<Shape> = self.results.iter().map(|result| result.shape.clone()).collect();
        let values = match &self.op {
            Op::Send { channel } => {
                workspace.context.send(channel, operands[0].copied()?).map(|()| Vec::new())
            }
            Op::Recv { channel, shape } => workspace.context.recv(channel, shape).map(|value| vec![value]),
            op => {
                let budget = if self.may_fail { workspace.context.budget } else { Budget::UNLIMITED };
                tensorkiln_hlo::evaluate_within(op, operands, &shapes, budget)
            }
        };
        let values = values.map_err(|error| match &self.origin {
            Some(node) if !error.has_note("node") => error.note("node", node),
            _ => error,
        })?;
        if !values.iter().map(Tensor::shape).eq(&shapes) {
            return Err(internal!("{:?} gave {values:?}, not {shapes:?}", self.op));
        }
        for (value, result) in zip(&values, &self.results) {
            // SAFETY: the shapes agree. An update in place may give back the memory that it was lent.
            unsafe { workspace.at::<u8>(result.address).copy_from(value.as_ptr(), result.shape.byte_size()) };
        }
        Ok(())
    }
}
