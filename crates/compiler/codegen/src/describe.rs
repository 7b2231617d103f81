//! What a step is and what it costs, for profiles and tests.

use std::fmt;

use itertools::Itertools;
use tensorkiln_hlo::Op;
use tensorkiln_hlo::report::StepReport;

use crate::{Access, Action, Array, Bands, Expr, LoopKernel, Pipeline, SmallProgram, Step, Strided};

impl Step {
    pub fn report(&self) -> StepReport {
        let nodes = self.origins.iter().unique().cloned().collect();
        StepReport { nodes, flops: self.action.flops(), bytes: self.action.bytes(), ..self.action.outline() }
    }
}

impl Action {
    /// Its kind and its stages.
    fn outline(&self) -> StepReport {
        let product = |lhs: &dyn fmt::Display, rhs: &dyn fmt::Display, epilogue: &Option<LoopKernel>| {
            let then = epilogue.iter().map(|kernel| format!(" then {}", operations(kernel).format(" ")));
            vec![format!("{lhs} {rhs}{}", then.format(""))]
        };
        let (kind, stages) = match self {
            Action::Loop(kernel) => ("loop", vec![kernel.to_string()]),
            Action::Bands(it) => ("bands", it.kernels.iter().map(ToString::to_string).collect()),
            Action::Pipeline(it) => ("pipeline", it.stages.iter().map(|it| it.action.to_string()).collect()),
            Action::MatMul(it) => ("matmul", product(&it.lhs, &it.rhs, &it.epilogue)),
            Action::Conv(it) => ("conv", product(&it.input, &it.filter, &it.epilogue)),
            Action::NarrowProduct(it) => (
                "matmul",
                product(&format_args!("{:?}", it.lhs.shape.dims()), it.weights.shape(), &it.epilogue),
            ),
            Action::SmallProgram(it) => ("small program", outline_of_small_program(it)),
            Action::Op { op, .. } => (op.name(), Vec::new()),
            Action::Copy { from, .. } => ("copy", vec![from.shape.to_string()]),
            Action::While { bands, .. } => {
                ("while", bands.iter().map(|it| format!("in {} bands", it.bands)).collect())
            }
            Action::Case { .. } => ("case", Vec::new()),
        };
        StepReport { kind, stages, ..StepReport::default() }
    }
}

/// A small program may have thousands of steps, so each kind is only counted: `1 while`, `12 loop`.
fn outline_of_small_program(small_program: &SmallProgram) -> Vec<String> {
    let kinds = small_program.members().into_iter().map(|step| step.action.outline().kind).collect_vec();
    let counts = kinds.iter().counts();
    vec![kinds.iter().unique().map(|kind| format!("{} {kind}", counts[kind])).join(", ")]
}

impl fmt::Display for Action {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.outline().fmt(f)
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
            kernel
                .iterations()
                .saturating_mul(operations(kernel).count() + usize::from(kernel.reduction.is_some()))
        };
        match self {
            Action::Loop(kernel) => of_loop(kernel),
            Action::Bands(bands) => bands.kernels.iter().map(of_loop).sum(),
            Action::Pipeline(it) => it.stages.iter().map(|stage| stage.action.flops()).sum(),
            Action::MatMul(product) => {
                (2 * product.output.shape.len()).saturating_mul(*product.lhs.dims().last().unwrap_or(&1))
            }
            Action::Conv(conv) => (2 * conv.output.shape.len())
                .saturating_mul(conv.filter.dims().iter().rev().skip(1).product()),
            Action::NarrowProduct(it) => (2 * it.output.shape.len()).saturating_mul(it.lhs.shape.dims()[1]),
            Action::SmallProgram(it) => it.members().iter().map(|step| step.action.flops()).sum(),
            Action::Op { .. } | Action::Copy { .. } | Action::While { .. } | Action::Case { .. } => 0,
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
            Action::NarrowProduct(it) => {
                it.lhs.shape.byte_size() + it.weights.shape().byte_size() + it.output.shape.byte_size()
            }
            Action::SmallProgram(it) => it.members().iter().map(|step| step.action.bytes()).sum(),
            Action::Copy { from, .. } => 2 * from.shape.byte_size(),
            Action::While { .. } | Action::Case { .. } => 0,
        }
    }
}
