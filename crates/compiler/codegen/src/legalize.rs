//! Rewrites ops into the forms that kernels take.

mod convolutions;
mod products;
mod reductions;

use std::sync::Arc;

use smallvec::smallvec;
use tensorkiln_error::Result;
use tensorkiln_hlo::{Builder, Computation, Convolution, Op, Padding, Value, Window};
use tensorkiln_tensor::{DType, Dims, Shape, Tensor};

use crate::Target;
use crate::precompute::is_view_of_constant;
use convolutions::{conv_by_phase, conv_by_taps, has_few_features, has_phases, is_depth_multiplier};
use products::{complex_dot, depth_parts, dot_as_reduction, is_matrix_vector, product_in_parts};
use reductions::{ends_in_short_run, reduce_in_stages, reduce_window_by_axes};

pub(crate) fn legalize(computation: &Computation, target: &dyn Target) -> Result<Computation> {
    let mut ir = Builder::new();
    let results = ir.translate(computation, |ir, instruction, operands| {
        let mut op = instruction.op.clone();
        if op.regions().next().is_none() && instruction.results().len() == 1 {
            return Ok(smallvec![rewrite(
                ir,
                op,
                operands,
                computation.shape(instruction.result()),
                target
            )?]);
        }
        for region in op.regions_mut() {
            *region = Arc::new(legalize(region, target)?);
        }
        let mut results = ir.push_many(op.clone(), operands)?;
        if let Op::While { body, .. } = &op {
            // State that the loop leaves alone is read where it already is.
            for index in (0..results.len()).filter(|&index| passes_through(body, index)) {
                results[index] = operands[index];
            }
        }
        Ok(results)
    })?;
    Ok(ir.finish(&results))
}

pub(crate) fn passes_through(body: &Computation, index: usize) -> bool {
    body.results()[index] == body.parameters()[index]
}

fn rewrite(
    ir: &mut Builder,
    op: Op,
    operands: &[Value],
    result: &Shape,
    target: &dyn Target,
) -> Result<Value> {
    let dtype = result.dtype();
    let has_empty_operand = operands.iter().any(|&operand| ir.shape(operand).is_empty());
    let sums = match op {
        Op::Dot | Op::Conv(_) => !target.multiplies_narrow_floats(),
        _ => matches!(op, Op::Reduce { .. } | Op::ReduceWindow { .. }),
    };
    match op {
        _ if result.is_empty() && !op.has_effect() && !matches!(op, Op::Parameter { .. }) => {
            Ok(ir.constant(Tensor::zeros(result.clone())?))
        }
        Op::Dot | Op::Conv(_) | Op::Gather { .. } if ir.shape(operands[0]).is_empty() => {
            ir.zeros(dtype, result.dims())
        }
        Op::Dot | Op::Conv(_) if has_empty_operand => ir.zeros(dtype, result.dims()),
        Op::Reduce { reduction, .. } | Op::ReduceWindow { reduction, .. }
            if has_empty_operand || no_taps(&op) =>
        {
            let identity = ir.constant(reduction.identity(dtype)?);
            ir.broadcast_to(identity, result.dims())
        }
        _ if sums && dtype.accumulator() != dtype => {
            let wide = result.with_dtype(dtype.accumulator());
            let operands =
                operands.iter().map(|&x| ir.convert(x, wide.dtype())).collect::<Result<Vec<_>>>()?;
            let sum = rewrite(ir, op, &operands, &wide, target)?;
            ir.convert(sum, dtype)
        }
        Op::Iota { axis, .. } => {
            let counting = Op::Iota { shape: Shape::new(dtype, &[result.dims()[axis]])?, axis: 0 };
            let counted =
                tensorkiln_hlo::evaluate(&counting, &[], &[Shape::new(dtype, &[result.dims()[axis]])?])?;
            let counted = ir.constant(counted[0].clone());
            ir.broadcast(counted, result.dims(), &[axis])
        }
        Op::Reduce { reduction, axes }
            if target.needs_long_rows() && ends_in_short_run(ir, operands[0], &axes) =>
        {
            let partial = reduce_in_stages(ir, reduction, operands[0], &axes[..axes.len() - 1])?;
            ir.reduce(reduction, partial, &[result.rank()])
        }
        Op::Reduce { reduction, axes } => reduce_in_stages(ir, reduction, operands[0], &axes),
        Op::ReduceWindow { reduction, mut windows } => {
            let identity = ir.constant(reduction.identity(dtype)?);
            let padded = ir.pad(operands[0], identity, take_padding(&mut windows))?;
            reduce_window_by_axes(ir, reduction, padded, windows)
        }
        Op::Dot if dtype.is_complex() => complex_dot(ir, [operands[0], operands[1]], result, target),
        Op::Dot if dtype == DType::F32 && is_matrix_vector(ir, operands[1], result) => {
            dot_as_reduction(ir, operands[0], operands[1])
        }
        Op::Dot | Op::Conv(Convolution { groups: 1, .. })
            if dtype == DType::F32 && depth_parts(ir, &op, operands[1]) > 1 =>
        {
            product_in_parts(ir, op, [operands[0], operands[1]], result, target)
        }
        Op::Conv(conv) if conv.groups > 1 && is_depth_multiplier(ir, &conv, operands[1]) => {
            // Repeating each input channel makes it a plain depthwise convolution.
            let (mut dims, features) = (ir.dims(operands[0]), result.dims()[result.rank() - 1]);
            let repeated = ir.broadcast(
                operands[0],
                &[&dims[..], &[features / conv.groups]].concat(),
                &(0..dims.len()).collect::<Dims>(),
            )?;
            dims[result.rank() - 1] = features;
            let input = ir.reshape(repeated, &dims)?;
            rewrite(
                ir,
                Op::Conv(Convolution { groups: features, ..conv }),
                &[input, operands[1]],
                result,
                target,
            )
        }
        Op::Conv(conv) if let Some(axis) = conv.windows.iter().position(has_phases) => {
            conv_by_phase(ir, &conv, axis, [operands[0], operands[1]], result, target)
        }
        Op::Conv(conv) if target.needs_long_rows() && has_few_features(ir, &conv, operands[0], result) => {
            conv_by_taps(ir, &conv, [operands[0], operands[1]], result, target)
        }
        Op::Conv(conv) if dtype == DType::F32 && !is_padded_by_kernel(ir, &conv, operands, target) => {
            let Convolution { mut windows, groups } = conv;
            let padding = [vec![Padding::NONE], take_padding(&mut windows), vec![Padding::NONE]].concat();
            let padded = ir.pad_with_zeros(operands[0], padding)?;
            ir.conv(padded, operands[1], windows, groups)
        }
        _ => ir.push(op, operands),
    }
}

pub(crate) fn is_padded_by_kernel(
    computation: &Computation,
    conv: &Convolution,
    operands: &[Value],
    target: &dyn Target,
) -> bool {
    let [input, filter] = [0, 1].map(|index| computation.shape(operands[index]));
    target.pads_conv(conv, input, filter, is_view_of_constant(computation, operands[1]))
}

fn no_taps(op: &Op) -> bool {
    matches!(op, Op::ReduceWindow { windows, .. } if windows.iter().any(|window| window.size == 0))
}

fn take_padding(windows: &mut [Window]) -> Vec<Padding> {
    windows.iter_mut().map(|window| std::mem::take(&mut window.padding)).collect()
}
