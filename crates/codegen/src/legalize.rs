//! Rewrites ops into the forms that kernels take.

use std::sync::Arc;

use smallvec::SmallVec;
use tk_error::Result;
use tk_hlo::{Builder, Computation, Convolution, Op, Padding, Reduction, Value, Window};
use tk_tensor::{DType, Dims, Shape, Tensor};

use crate::Target;

/// A longer reduction is done in two stages, which keeps a sum accurate and gives threads something to share.
const LONGEST_REDUCTION: usize = 1 << 14;
const REDUCTION_BLOCK: usize = 1 << 11;

pub(crate) fn legalize(computation: &Computation, target: &dyn Target) -> Result<Computation> {
    let mut ir = Builder::new();
    let mut values: Vec<Value> = Vec::with_capacity(computation.values().len());
    for instruction in computation.instructions() {
        ir.set_origin(instruction.origin.clone());
        let operands: SmallVec<[Value; 4]> = instruction.operands.iter().map(|x| values[x.index()]).collect();
        let mut op = instruction.op.clone();
        match &op {
            Op::While { .. } | Op::Case { .. } => {
                for region in op.regions_mut() {
                    *region = Arc::new(legalize(region, target)?);
                }
                let mut results = ir.push_many(op.clone(), &operands)?;
                if let Op::While { body, .. } = &op {
                    // State that the loop leaves alone is read where it already is.
                    for index in (0..results.len()).filter(|&index| passes_through(body, index)) {
                        results[index] = operands[index];
                    }
                }
                values.extend(results);
            }
            _ if instruction.results().len() == 1 => {
                values.push(rewrite(
                    &mut ir,
                    op,
                    &operands,
                    computation.shape(instruction.result()),
                    target,
                )?);
            }
            _ => values.extend(ir.push_many(op, &operands)?),
        }
    }
    Ok(ir.finish(&computation.results().iter().map(|result| values[result.index()]).collect::<Vec<_>>()))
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
    let sums = matches!(op, Op::Dot | Op::Conv(_) | Op::Reduce { .. } | Op::ReduceWindow { .. });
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
            let counted = tk_hlo::evaluate(&counting, &[], &[Shape::new(dtype, &[result.dims()[axis]])?])?;
            let counted = ir.constant(counted[0].clone());
            ir.broadcast(counted, result.dims(), &[axis])
        }
        Op::Reduce { reduction, axes } => reduce_in_stages(ir, reduction, operands[0], &axes),
        Op::ReduceWindow { reduction, mut windows } => {
            let identity = ir.constant(reduction.identity(dtype)?);
            let padded = ir.pad(operands[0], identity, take_padding(&mut windows))?;
            ir.reduce_window(reduction, padded, windows)
        }
        Op::Conv(conv)
            if dtype == DType::F32
                && !target.pads_conv(&conv, ir.shape(operands[0]), ir.shape(operands[1])) =>
        {
            let Convolution { mut windows, groups } = conv;
            let padding = [vec![Padding::NONE], take_padding(&mut windows), vec![Padding::NONE]].concat();
            let padded = ir.pad_with_zeros(operands[0], padding)?;
            ir.conv(padded, operands[1], windows, groups)
        }
        _ => ir.push(op, operands),
    }
}

fn no_taps(op: &Op) -> bool {
    matches!(op, Op::ReduceWindow { windows, .. } if windows.iter().any(|window| window.size == 0))
}

fn take_padding(windows: &mut [Window]) -> Vec<Padding> {
    windows.iter_mut().map(|window| std::mem::take(&mut window.padding)).collect()
}

fn reduce_in_stages(ir: &mut Builder, reduction: Reduction, x: Value, axes: &[usize]) -> Result<Value> {
    let dims = ir.dims(x);
    let count: usize = axes.iter().map(|&axis| dims[axis]).product();
    let (&[outer, ref inner @ ..], true) = (axes, count > LONGEST_REDUCTION) else {
        return ir.reduce(reduction, x, axes);
    };
    let block = REDUCTION_BLOCK / (count / dims[outer]);
    if block <= 1 {
        let partial = reduce_in_stages(ir, reduction, x, inner)?;
        return reduce_in_stages(ir, reduction, partial, &[outer]);
    }
    let blocks = dims[outer] / block;
    let whole = ir.slice_axis(x, outer, 0..blocks * block)?;
    let whole = ir.reshape(whole, &[&dims[..outer], &[blocks, block], &dims[outer + 1..]].concat())?;
    let within_block: Dims = axes.iter().map(|axis| axis + 1).collect();
    let partial = ir.reduce(reduction, whole, &within_block)?;
    let total = reduce_in_stages(ir, reduction, partial, &[outer])?;
    if blocks * block == dims[outer] {
        return Ok(total);
    }
    let rest = ir.slice_axis(x, outer, blocks * block..dims[outer])?;
    let rest = ir.reduce(reduction, rest, axes)?;
    ir.binary(reduction.combiner(), total, rest)
}
