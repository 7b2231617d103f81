//! Shape inference: the one place that says which operands an op accepts.

use std::iter::zip;

use itertools::Itertools;
use smallvec::{SmallVec, smallvec};
use tensorkiln_error::{Error, Result, ensure, invalid};
use tensorkiln_tensor::{DType, Dims, Shape};

use crate::{Check, Computation, Convolution, Op, Piece, Window};

pub(crate) type Shapes = SmallVec<[Shape; 1]>;

/// The shapes of `op`'s results.
pub(crate) fn result_shapes(op: &Op, operands: &[&Shape]) -> Result<Shapes> {
    match op {
        Op::While { condition, body } => {
            let state = operands;
            let verdict = call(condition, state)?;
            ensure!(
                verdict[..] == [Shape::scalar(DType::Bool)],
                "a loop's condition gives {verdict:?}, not one bool"
            );
            let next = call(body, state)?;
            ensure!(next.iter().eq(state.iter().copied()), "a loop's body turns {state:?} into {next:?}");
            Ok(next)
        }
        Op::Case { branches } => {
            let ([index], arguments) = at_least(operands)?;
            ensure!(*index == Shape::scalar(DType::I32), "a branch index must be i32[], not {index}");
            let results: Vec<_> = branches.iter().map(|branch| call(branch, arguments)).try_collect()?;
            ensure!(results.iter().all_equal(), "branches give different shapes: {results:?}");
            results.into_iter().next().ok_or_else(|| invalid!("a case needs a branch"))
        }
        Op::Check(spec) => {
            let ([condition], shown) = at_least(operands)?;
            check(spec, condition, shown).map(|()| smallvec![])
        }
        Op::Algorithm(algorithm) => Ok(algorithm.result_shapes(operands)?.into()),
        Op::Send { .. } => {
            let [_] = exactly(operands)?;
            Ok(smallvec![])
        }
        _ => Ok(smallvec![result_shape(op, operands)?]),
    }
}

fn result_shape(op: &Op, operands: &[&Shape]) -> Result<Shape> {
    match op {
        Op::Parameter { shape, .. } | Op::Recv { shape, .. } => {
            let [] = exactly(operands)?;
            Ok(shape.clone())
        }
        Op::Constant(tensor) => {
            let [] = exactly(operands)?;
            Ok(tensor.shape().clone())
        }
        Op::Iota { shape, axis } => {
            let [] = exactly(operands)?;
            ensure!(
                *axis < shape.rank() && shape.dtype().is_number(),
                "cannot count along axis {axis} of {shape}"
            );
            Ok(shape.clone())
        }

        Op::Unary(op) => {
            let [x] = exactly(operands)?;
            typed(op.name(), x, op.result(x.dtype()))
        }
        Op::Binary(op) => {
            let [x, y] = exactly(operands)?;
            typed(op.name(), same(x, y)?, op.result(x.dtype()))
        }
        Op::Compare(op) => {
            let [x, y] = exactly(operands)?;
            typed(op.name(), same(x, y)?, op.accepts(x.dtype()).then_some(DType::Bool))
        }
        Op::Select => {
            let [condition, x, y] = exactly(operands)?;
            same(condition, &x.with_dtype(DType::Bool))?;
            same(x, y).cloned()
        }
        Op::Convert(to) => {
            let [x] = exactly(operands)?;
            ensure!((x.dtype() == DType::String) == (*to == DType::String), "cannot convert {x} to {to}");
            Ok(x.with_dtype(*to))
        }
        Op::Bitcast(to) => {
            let [x] = exactly(operands)?;
            bitcast(x, *to)
        }

        Op::Broadcast { dims, axes } => {
            let [x] = exactly(operands)?;
            ascending_axes(axes, dims.len())?;
            let fits = zip(axes, x.dims()).all(|(&axis, &size)| size == 1 || size == dims[axis]);
            ensure!(fits && axes.len() == x.rank(), "cannot broadcast {x} to {dims:?} along axes {axes:?}");
            Shape::new(x.dtype(), dims)
        }
        Op::Assigned { .. } => {
            let [x] = exactly(operands)?;
            Ok(x.clone())
        }
        Op::Reshape { dims } => {
            let [x] = exactly(operands)?;
            let shape = Shape::new(x.dtype(), dims)?;
            ensure!(shape.len() == x.len(), "cannot reshape {x} to {dims:?}");
            Ok(shape)
        }
        Op::Transpose { permutation } => {
            let [x] = exactly(operands)?;
            let valid = permutation.iter().copied().sorted().eq(0..x.rank());
            ensure!(valid, "{permutation:?} is not a permutation of the axes of {x}");
            resized(x, permutation.iter().map(|&axis| x.dims()[axis]))
        }
        Op::Slice { starts, strides, dims } => {
            let [x] = exactly(operands)?;
            let fits = |axis: usize| match dims[axis].checked_sub(1) {
                Some(last) => {
                    last.saturating_mul(strides[axis]).saturating_add(starts[axis]) < x.dims()[axis]
                }
                None => true,
            };
            let ranked = [starts.len(), strides.len(), dims.len()] == [x.rank(); 3];
            let valid = ranked && !strides.contains(&0) && (0..x.rank()).all(fits);
            ensure!(valid, "{x} has no slice of size {dims:?} from {starts:?} with strides {strides:?}");
            Shape::new(x.dtype(), dims)
        }
        Op::Reverse { axes } => {
            let [x] = exactly(operands)?;
            ascending_axes(axes, x.rank()).map(|()| x.clone())
        }
        Op::Concat { axis } => {
            let ([first], rest) = at_least(operands)?;
            concat(*axis, first, rest)
        }
        Op::Pad(padding) => {
            let [x, fill] = exactly(operands)?;
            same(fill, &Shape::scalar(x.dtype()))?;
            ensure!(padding.len() == x.rank(), "cannot pad {} axes of {x}", padding.len());
            resized(x, zip(padding, x.dims()).map(|(padding, &size)| padding.padded(size)))
        }
        Op::DynamicSlice { dims } => {
            let ([x], starts) = at_least(operands)?;
            let slice = Shape::new(x.dtype(), dims)?;
            dynamic_block(x, &slice, starts).map(|()| slice)
        }
        Op::DynamicUpdateSlice => {
            let ([x, update], starts) = at_least(operands)?;
            dynamic_block(x, update, starts).map(|()| x.clone())
        }
        &Op::Gather { axis, batch } => {
            let [x, indices] = exactly(operands)?;
            let (points, depth) = index_points(indices)?;
            let valid = batch <= axis
                && axis.saturating_add(depth) <= x.rank()
                && points.get(..batch) == Some(&x.dims()[..batch]);
            ensure!(valid, "cannot gather from axis {axis} of {x} at {indices} with {batch} batch axes");
            Shape::new(x.dtype(), &[&x.dims()[..axis], &points[batch..], &x.dims()[axis + depth..]].concat())
        }
        Op::Scatter { combine } => {
            let [x, indices, updates] = exactly(operands)?;
            let (points, depth) = index_points(indices)?;
            ensure!(depth <= x.rank(), "{indices} indexes more axes than {x} has");
            same(updates, &Shape::new(x.dtype(), &[points, &x.dims()[depth..]].concat())?)?;
            typed("scatter", x, combine.is_none_or(|combine| combine.accepts(x.dtype())).then_some(x.dtype()))
        }

        Op::Reduce { reduction, axes } => {
            let [x] = exactly(operands)?;
            ensure!(reduction.accepts(x.dtype()), "{} is not defined for {x}", reduction.name());
            ascending_axes(axes, x.rank())?;
            resized(x, (0..x.rank()).filter(|axis| !axes.contains(axis)).map(|axis| x.dims()[axis]))
        }
        Op::ReduceWindow { reduction, windows } => {
            let [x] = exactly(operands)?;
            ensure!(reduction.accepts(x.dtype()), "{} is not defined for {x}", reduction.name());
            Shape::new(x.dtype(), &window_positions(windows, x.dims())?)
        }
        Op::ScatterToWindowMax { windows } => {
            let [x, source] = exactly(operands)?;
            same(source, &Shape::new(x.dtype(), &window_positions(windows, x.dims())?)?)?;
            typed(
                "a window's maximum",
                x,
                (x.dtype().is_integer() || x.dtype().is_float()).then_some(x.dtype()),
            )
        }
        Op::Dot => {
            let [x, y] = exactly(operands)?;
            match (x.dims(), y.dims()) {
                ([batch @ .., m, k], [other_batch @ .., other_k, n])
                    if (batch, k, x.dtype()) == (other_batch, other_k, y.dtype())
                        && x.dtype().is_number() =>
                {
                    Shape::new(x.dtype(), &[batch, &[*m, *n]].concat())
                }
                _ => Err(invalid!("cannot multiply matrices {x} and {y}")),
            }
        }
        Op::Conv(spec) => {
            let [input, filter] = exactly(operands)?;
            conv(spec, input, filter)
        }

        Op::While { .. } | Op::Case { .. } | Op::Check(_) | Op::Algorithm(_) | Op::Send { .. } => {
            unreachable!("they have any number of results")
        }
    }
}

/// The first `N` operands, and the others.
fn at_least<'a, 'b, const N: usize>(operands: &'b [&'a Shape]) -> Result<([&'a Shape; N], &'b [&'a Shape])> {
    operands.split_first_chunk().map(|(first, rest)| (*first, rest)).ok_or_else(|| miscounted(operands))
}

fn exactly<'a, const N: usize>(operands: &[&'a Shape]) -> Result<[&'a Shape; N]> {
    operands.try_into().map_err(|_| miscounted(operands))
}

fn miscounted(operands: &[&Shape]) -> Error {
    invalid!("an op cannot take the {} operands {operands:?}", operands.len())
}

fn same<'a>(x: &'a Shape, y: &Shape) -> Result<&'a Shape> {
    ensure!(x == y, "{x} does not match {y}");
    Ok(x)
}

fn typed(op: &str, x: &Shape, result: Option<DType>) -> Result<Shape> {
    result.map(|dtype| x.with_dtype(dtype)).ok_or_else(|| invalid!("{op} is not defined for {x}"))
}

fn resized(x: &Shape, dims: impl Iterator<Item = usize>) -> Result<Shape> {
    Shape::new(x.dtype(), &dims.collect::<Dims>())
}

fn ascending_axes(axes: &[usize], rank: usize) -> Result<()> {
    let valid = axes.is_sorted_by(|a, b| a < b) && axes.last().is_none_or(|&last| last < rank);
    ensure!(valid, "axes {axes:?} must ascend and be below {rank}");
    Ok(())
}

fn call(callee: &Computation, arguments: &[&Shape]) -> Result<Shapes> {
    let parameters = callee.shapes(callee.parameters());
    ensure!(
        parameters.iter().eq(arguments.iter().copied()),
        "a body takes {parameters:?}, not {arguments:?}"
    );
    Ok(callee.shapes(callee.results()).into())
}

fn check(spec: &Check, condition: &Shape, shown: &[&Shape]) -> Result<()> {
    ensure!(condition.dtype() == DType::Bool, "cannot check {condition}");
    let valid = |piece: &Piece| match *piece {
        Piece::Text(_) | Piece::Position => true,
        Piece::Element(operand) => shown.get(operand).is_some_and(|shape| shape.dims() == condition.dims()),
        Piece::Summary { operand, .. } => operand < shown.len(),
    };
    ensure!(spec.message.iter().all(valid), "a check's message does not fit its operands {shown:?}");
    Ok(())
}

fn bitcast(x: &Shape, to: DType) -> Result<Shape> {
    let (from_size, to_size) = (x.dtype().size(), to.size());
    let mut dims = Dims::from_slice(x.dims());
    if from_size > to_size {
        dims.push(from_size / to_size);
    }
    let fits = from_size >= to_size || dims.pop() == Some(to_size / from_size);
    ensure!(fits && x.dtype().is_number() && to.is_number(), "cannot bitcast {x} to {to}");
    Shape::new(to, &dims)
}

fn concat(axis: usize, first: &Shape, rest: &[&Shape]) -> Result<Shape> {
    ensure!(axis < first.rank(), "{first} has no axis {axis}");
    let mut dims = Dims::from_slice(first.dims());
    for other in rest {
        let fits = (other.dtype(), other.rank()) == (first.dtype(), first.rank())
            && (0..first.rank()).all(|i| i == axis || other.dims()[i] == dims[i]);
        ensure!(fits, "cannot join {first} and {other} along axis {axis}");
        dims[axis] = dims[axis].saturating_add(other.dims()[axis]);
    }
    Shape::new(first.dtype(), &dims)
}

fn dynamic_block(whole: &Shape, block: &Shape, starts: &[&Shape]) -> Result<()> {
    let fits = (block.dtype(), block.rank()) == (whole.dtype(), whole.rank())
        && zip(block.dims(), whole.dims()).all(|(part, size)| part <= size);
    ensure!(fits, "{block} does not fit in {whole}");
    let scalars = starts.iter().all(|start| start.rank() == 0 && start.dtype().is_integer());
    ensure!(
        scalars && starts.len() == whole.rank(),
        "{whole} needs one integer start an axis, not {starts:?}"
    );
    Ok(())
}

/// Splits `[N.., k]` into `N..` and `k`.
fn index_points(indices: &Shape) -> Result<(&[usize], usize)> {
    match indices.dims() {
        [points @ .., depth] if indices.dtype().is_integer() => Ok((points, *depth)),
        _ => Err(invalid!("{indices} is not an array of integer index vectors")),
    }
}

fn window_positions(windows: &[Window], dims: &[usize]) -> Result<Dims> {
    let moves = windows.iter().all(|window| window.stride > 0 && window.dilation > 0);
    ensure!(moves && windows.len() == dims.len(), "{windows:?} do not slide over dimensions {dims:?}");
    tensorkiln_tensor::element_count(
        &zip(windows, dims).map(|(window, &size)| window.padding.padded(size)).collect_vec(),
    )?;
    Ok(zip(windows, dims).map(|(window, &size)| window.positions(size)).collect())
}

fn conv(Convolution { windows, groups }: &Convolution, input: &Shape, filter: &Shape) -> Result<Shape> {
    match (input.dims(), filter.dims()) {
        ([batch, spatial @ .., channels], [taps @ .., group_channels, features])
            if input.dtype() == filter.dtype()
                && input.dtype().is_number()
                && windows.iter().map(|window| &window.size).eq(taps)
                && *groups > 0
                && group_channels.checked_mul(*groups) == Some(*channels)
                && features.is_multiple_of(*groups) =>
        {
            Shape::new(
                input.dtype(),
                &[&[*batch], &window_positions(windows, spatial)?[..], &[*features]].concat(),
            )
        }
        _ => Err(invalid!("cannot convolve {input} with {filter} in {groups} groups")),
    }
}
