//! Rewrites ops into the forms that kernels take.

use std::sync::Arc;

use smallvec::SmallVec;
use tk_error::Result;
use tk_hlo::{Builder, Computation, Convolution, Op, Padding, Reduction, Value, Window};
use tk_tensor::{DType, Dims, Shape, Tensor};

use crate::precompute::{behind_views, is_view_of_constant};
use crate::{Target, parts};

/// A longer reduction is done in two stages, which keeps a sum accurate and gives threads something to share.
const LONGEST_REDUCTION: usize = 1 << 14;
const REDUCTION_BLOCK: usize = 1 << 11;
/// A reduction over the outermost axis of this many elements is too, so that threads can keep to their own rows.
const SHARED_REDUCTION: usize = 1 << 17;
const SHARED_BLOCKS: usize = 8;
/// Bounds the number of parts that a product is split into.
const MAX_SPLIT_DEPTH: usize = 1 << 26;
const MAX_PHASES: usize = 4;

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
        Op::Conv(conv) if dtype == DType::F32 && !is_padded_by_kernel(ir, &conv, operands, target) => {
            let Convolution { mut windows, groups } = conv;
            let padding = [vec![Padding::NONE], take_padding(&mut windows), vec![Padding::NONE]].concat();
            let padded = ir.pad_with_zeros(operands[0], padding)?;
            ir.conv(padded, operands[1], windows, groups)
        }
        _ => ir.push(op, operands),
    }
}

/// A product kernel would fill one lane of each vector, or spend longer packing its right operand than using it.
fn is_matrix_vector(ir: &Builder, rhs: Value, result: &Shape) -> bool {
    match result.dims() {
        [.., _, 1] => true,
        [.., 1, _] => {
            matches!(ir.definition(behind_views(ir, rhs)).op, Op::Parameter { .. })
                || result.len() > result.dims()[result.rank() - 1]
        }
        _ => false,
    }
}

fn dot_as_reduction(ir: &mut Builder, lhs: Value, rhs: Value) -> Result<Value> {
    let rank = ir.rank(lhs);
    let (lhs, rhs) = (ir.expand_dims(lhs, rank)?, ir.expand_dims(rhs, rank - 2)?);
    let products = ir.mul(lhs, rhs)?;
    reduce_in_stages(ir, Reduction::Sum, products, &[rank - 1])
}

/// A product kernel keeps one running sum, which drifts over too many terms.
fn depth_parts(ir: &Builder, op: &Op, rhs: Value) -> usize {
    let (_, dims) = ir.shape(rhs).dims().split_last().expect("a product's operand has two axes");
    let last = dims[dims.len() - 1];
    let depth = if *op == Op::Dot { last } else { dims.iter().product() };
    if depth > 2 * LONGEST_REDUCTION && depth < MAX_SPLIT_DEPTH {
        depth.div_ceil(LONGEST_REDUCTION / 2).min(last)
    } else {
        1
    }
}

fn product_in_parts(
    ir: &mut Builder,
    op: Op,
    [lhs, rhs]: [Value; 2],
    result: &Shape,
    target: &dyn Target,
) -> Result<Value> {
    let axis = ir.rank(lhs) - 1;
    let mut total = None;
    for range in parts(0..ir.dims(lhs)[axis], depth_parts(ir, &op, rhs)) {
        let operands = [ir.slice_axis(lhs, axis, range.clone())?, ir.slice_axis(rhs, axis - 1, range)?];
        let part = rewrite(ir, op.clone(), &operands, result, target)?;
        total = Some(total.map_or(Ok(part), |total| ir.add(total, part))?);
    }
    Ok(total.expect("there are several parts"))
}

/// Whether each input channel has a few filters of its own.
fn is_depth_multiplier(ir: &Builder, conv: &Convolution, filter: Value) -> bool {
    matches!(ir.shape(filter).dims(), [.., 1, features] if (2..8).contains(&(features / conv.groups)))
}

/// Whether each position of the window meets only every so many of its taps: a transposed convolution.
fn has_phases(window: &Window) -> bool {
    (1..MAX_PHASES).contains(&window.padding.interior) && (window.stride, window.dilation) == (1, 1)
}

/// Convolves each phase of one spatial axis with the taps that meet elements there, and interleaves the results.
/// That skips the products with interior padding, which are most of them.
fn conv_by_phase(
    ir: &mut Builder,
    conv: &Convolution,
    axis: usize,
    [input, filter]: [Value; 2],
    result: &Shape,
    target: &dyn Target,
) -> Result<Value> {
    let Window { size, padding, .. } = conv.windows[axis];
    let (period, len) = (padding.interior + 1, ir.dims(input)[axis + 1] as isize);
    let mut dims = Dims::from_slice(result.dims());
    dims[axis + 1] = dims[axis + 1].div_ceil(period);
    let mut phases = Vec::new();
    for phase in 0..period {
        let first_tap = (padding.low + period - phase) % period;
        let taps = size.saturating_sub(first_tap).div_ceil(period);
        let start = ((phase + first_tap) as isize - padding.low as isize) / period as isize;
        let end = start + (dims[axis + 1] + taps) as isize - 1;
        if taps == 0 || start >= len || end <= 0 {
            phases.push(ir.zeros(result.dtype(), &dims)?);
            continue;
        }
        let part = ir.slice_axis(input, axis + 1, start.max(0) as usize..end.min(len) as usize)?;
        let (mut starts, mut strides) = (Dims::from_elem(0, dims.len()), Dims::from_elem(1, dims.len()));
        let mut sizes = ir.dims(filter);
        (starts[axis], strides[axis], sizes[axis]) = (first_tap, period, taps);
        let filter = ir.strided_slice(filter, &starts, &strides, &sizes)?;
        let (mut conv, padding) =
            (conv.clone(), Padding::edges((-start).max(0) as usize, (end - len).max(0) as usize));
        conv.windows[axis] = Window { size: taps, padding, ..Window::UNIT };
        phases.push(rewrite(
            ir,
            Op::Conv(conv),
            &[part, filter],
            &Shape::new(result.dtype(), &dims)?,
            target,
        )?);
    }
    let interleaved = ir.stack(&phases, axis + 2)?;
    dims[axis + 1] *= period;
    let merged = ir.reshape(interleaved, &dims)?;
    ir.slice_axis(merged, axis + 1, 0..result.dims()[axis + 1])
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

fn reduce_in_stages(ir: &mut Builder, reduction: Reduction, x: Value, axes: &[usize]) -> Result<Value> {
    let dims = ir.dims(x);
    let count: usize = axes.iter().map(|&axis| dims[axis]).product();
    let &[outer, ref inner @ ..] = axes else { return Ok(x) };
    let is_outermost = dims[..outer].iter().all(|&size| size == 1);
    let block = if count > LONGEST_REDUCTION {
        REDUCTION_BLOCK / (count / dims[outer])
    } else if is_outermost
        && ir.shape(x).len() >= SHARED_REDUCTION
        && dims[outer] >= SHARED_BLOCKS
        && count > SHARED_BLOCKS * SHARED_BLOCKS
    {
        dims[outer] / SHARED_BLOCKS
    } else {
        return ir.reduce(reduction, x, axes);
    };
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
