//! What a step is and what it costs, for profiles and tests.

use std::fmt;

use itertools::Itertools;
use tensorkiln_hlo::Op;

use crate::{Access, Action, Array, Bands, Expr, LoopKernel, Pipeline, Strided};

impl fmt::Display for Action {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let epilogue = match self {
            Action::Loop(kernel) => return write!(f, "loop {kernel}"),
            Action::Bands(bands) => return write!(f, "bands of {}", bands.kernels.iter().format("; ")),
            Action::Pipeline(it) => {
                return write!(
                    f,
                    "pipeline of {}",
                    it.stages.iter().map(|stage| &stage.action).format(" | ")
                );
            }
            Action::Op { op, .. } => return f.write_str(op.name()),
            Action::Copy { from, .. } => return write!(f, "copy {}", from.shape),
            Action::While { .. } => return f.write_str("while"),
            Action::Case { .. } => return f.write_str("case"),
            Action::MatMul(product) => {
                write!(f, "matmul {} {}", product.lhs, product.rhs).map(|()| &product.epilogue)
            }
            Action::Conv(conv) => write!(f, "conv {} {}", conv.input, conv.filter).map(|()| &conv.epilogue),
        };
        epilogue?.iter().try_for_each(|kernel| write!(f, " then {}", operations(kernel).format(" ")))
    }
}

impl fmt::Display for LoopKernel {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{:?}", self.extents)?;
        operations(self).try_for_each(|name| write!(f, " {name}"))?;
        self.reduction.iter().try_for_each(|reduction| write!(f, " reduce-{}", reduction.name()))
    }
}

impl fmt::Display for Strided {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{:?}", self.dims())
    }
}

fn operations(kernel: &LoopKernel) -> impl Iterator<Item = &'static str> {
    kernel
        .body
        .iter()
        .filter_map(|node| if let Expr::Apply(op, _) = &node.expr { Some(op.name()) } else { None })
}

impl Action {
    /// The arithmetic that the step stands for, counted as the direct algorithm does it.
    pub fn flops(&self) -> usize {
        let of_loop = |kernel: &LoopKernel| {
            kernel.iterations() * (operations(kernel).count() + usize::from(kernel.reduction.is_some()))
        };
        match self {
            Action::Loop(kernel) => of_loop(kernel),
            Action::Bands(bands) => bands.kernels.iter().map(of_loop).sum(),
            Action::Pipeline(it) => it.stages.iter().map(|stage| stage.action.flops()).sum(),
            Action::MatMul(product) => {
                2 * product.output.shape.len() * product.lhs.dims().last().unwrap_or(&1)
            }
            Action::Conv(conv) => {
                2 * conv.output.shape.len() * conv.filter.dims().iter().rev().skip(1).product::<usize>()
            }
            _ => 0,
        }
    }

    /// The memory that the step reads and writes, each element counted once.
    pub fn bytes(&self) -> usize {
        let of_loop = |kernel: &LoopKernel, access: &Access| kernel.footprint(access) * access.dtype.size();
        let of_product = |operands: [&Strided; 2], output: &Array| {
            let read = operands
                .iter()
                .map(|operand| operand.dims().iter().product::<usize>() * operand.dtype.size());
            read.sum::<usize>() + output.shape.byte_size()
        };
        match self {
            Action::Loop(kernel) => kernel.accesses().map(|access| of_loop(kernel, access)).sum(),
            Action::Bands(Bands { kernels, .. }) => {
                let passed_on = |access: &Access| {
                    kernels[..kernels.len() - 1].iter().any(|k| k.store.buffer == access.buffer)
                };
                let accesses =
                    kernels.iter().flat_map(|kernel| kernel.accesses().map(move |access| (kernel, access)));
                let outside =
                    accesses.filter(|(_, access)| !passed_on(access)).unique_by(|(_, access)| access.buffer);
                outside.map(|(kernel, access)| of_loop(kernel, access)).sum()
            }
            Action::MatMul(product) => of_product([&product.lhs, &product.rhs], &product.output),
            Action::Conv(conv) => of_product([&conv.input, &conv.filter], &conv.output),
            Action::Op { op: Op::DynamicUpdateSlice | Op::Scatter { .. }, operands, .. } => {
                operands[1..].iter().map(|operand| 2 * operand.shape.byte_size()).sum()
            }
            Action::Op { results, .. } => results.iter().map(|result| 2 * result.shape.byte_size()).sum(),
            Action::Pipeline(Pipeline { stages, course, .. }) => {
                let passed_on = course.stages.iter().rev().skip(1).map(|it| 2 * it.unit_bytes * it.units);
                stages.iter().map(|stage| stage.action.bytes()).sum::<usize>().saturating_sub(passed_on.sum())
            }
            Action::Copy { from, .. } => 2 * from.shape.byte_size(),
            Action::While { .. } | Action::Case { .. } => 0,
        }
    }
}
