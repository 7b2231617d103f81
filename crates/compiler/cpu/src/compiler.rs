//! Picks the kernel for each step.

use std::sync::Arc;

use tensorkiln_codegen::{Action, Step, Stop};
use tensorkiln_error::Result;
use tensorkiln_hlo::Op;
use tensorkiln_hlo::report::Row;

use crate::banded_while::BandedWhile;
use crate::control::{self, Pause, Sequence};
use crate::pipeline::Pipeline;
use crate::setup::Setup;
use crate::small_program::SmallProgram;
use crate::workspace::Kernel;
use crate::{indexing, loops, opaque, products};

/// About so many operations and bytes lie between two readings of the clock: a millisecond, or less.
const WORK_PER_CHECK: usize = 1 << 21;

/// A step with more than this is also watched while it runs.
const LONG_WORK: usize = 1 << 28;

pub(crate) struct Compiler<'a> {
    pub setup: Setup<'a>,
    /// A row for each step so far, if steps are to be timed.
    pub rows: Option<Vec<Row>>,
}

impl Compiler<'_> {
    pub fn sequence(&mut self, steps: &[Step], depth: usize) -> Result<Sequence> {
        let (mut sequence, mut unchecked) = (Sequence::default(), 0usize);
        for step in steps {
            self.setup.budget.poll()?;
            let is_kernel = step.action.blocks().is_empty()
                || matches!(step.action, Action::While { bands: Some(_), .. });
            let report = self.rows.as_mut().map(|rows| {
                rows.push(Row { step: Arc::new(step.report()), depth, is_kernel });
                rows[rows.len() - 1].step.clone()
            });
            let work = work(&step.action);
            unchecked = unchecked.saturating_add(work);
            let pause = match step.stop {
                Stop::Anywhere if work >= LONG_WORK => Pause::Throughout,
                Stop::Anywhere | Stop::Before if unchecked >= WORK_PER_CHECK => Pause::Before,
                _ => Pause::None,
            };
            if pause != Pause::None {
                unchecked = work.min(WORK_PER_CHECK);
            }
            self.setup.may_fail = step.stop == Stop::Anywhere;
            sequence.push(self.kernel(step, depth)?, pause, report.filter(|_| is_kernel));
        }
        Ok(sequence)
    }

    fn kernel(&mut self, step: &Step, depth: usize) -> Result<Box<dyn Kernel>> {
        Ok(match &step.action {
            Action::While { condition, verdict, body, bands: Some(bands) } => {
                let row =
                    |step: &Step| Row { step: Arc::new(step.report()), depth: depth + 1, is_kernel: false };
                self.rows.iter_mut().for_each(|rows| rows.extend(condition.iter().chain(body).map(row)));
                Box::new(BandedWhile::new(&mut self.setup, (condition, verdict, body), bands, plain_kernel)?)
            }
            Action::While { condition, verdict, body, .. } => Box::new(control::While {
                condition: self.sequence(condition, depth + 1)?,
                verdict: self.setup.array(verdict),
                body: self.sequence(body, depth + 1)?,
            }),
            Action::Case { index, branches } => Box::new(control::Case {
                index: self.setup.array(index),
                branches: branches.iter().map(|it| self.sequence(it, depth + 1)).collect::<Result<_>>()?,
            }),
            _ => plain_kernel(&mut self.setup, step)?,
        })
    }
}

/// The kernel of a step that has none nested in it.
fn plain_kernel(setup: &mut Setup, step: &Step) -> Result<Box<dyn Kernel>> {
    Ok(match &step.action {
        Action::Loop(kernel) => Box::new(loops::Loop::new(setup, kernel)?),
        Action::Bands(bands) => Box::new(loops::Banded::new(setup, bands)?),
        Action::Pipeline(pipeline) => Box::new(Pipeline::new(setup, pipeline, plain_kernel)?),
        Action::MatMul(product) => products::matmul(setup, product)?,
        Action::Conv(conv) => products::conv(setup, conv)?,
        Action::NarrowProduct(product) => products::narrow_product(setup, product)?,
        Action::SmallProgram(small_program) => Box::new(SmallProgram::new(setup, small_program)?),
        Action::Op { op, operands, results } => match indexing::kernel(setup, op, operands, results) {
            Some(kernel) => kernel,
            None => opaque::kernel(setup, op, operands, results, &step.origins.first().cloned()),
        },
        Action::Copy { from, to } => Box::new(indexing::WholeCopy::new(setup, from, to)),
        Action::While { .. } | Action::Case { .. } => unreachable!("loops and branches are no stages"),
    })
}

/// A rough bound on a step's time, in operations and bytes.
fn work(action: &Action) -> usize {
    /// The ops that do more than copy can take far longer than their sizes tell.
    const ALGORITHM_FACTOR: usize = 1 << 10;
    match action {
        Action::Op {
            op: Op::Algorithm(_) | Op::Dot | Op::Conv(_) | Op::ScatterToWindowMax { .. },
            operands,
            ..
        } => (operands[0].shape.byte_size() + action.bytes()).saturating_mul(ALGORITHM_FACTOR),
        _ => action.flops().saturating_add(action.bytes()),
    }
}
