//! Ops that copy elements between strided views.

use std::iter::zip;

use smallvec::SmallVec;
use tensorkiln_error::Result;
use tensorkiln_limits::Budget;
use tensorkiln_tensor::{ByteString, DType, Dims, Shape, Tensor, row_major_strides};

use crate::Padding;
use crate::elementwise::converted;

/// A way of copying elements that does not look at them, so one copy of its code serves every type of a size.
pub(super) trait Movement {
    fn run<T: Clone>(self, to: &mut [T], from: &[T]);
}

pub(super) fn move_elements(to: &mut Tensor, from: &Tensor, movement: impl Movement) -> Result<()> {
    fn sized<const N: usize>(to: &mut Tensor, from: &Tensor, movement: impl Movement) -> Result<()> {
        movement.run(to.as_mut_bytes()?.as_chunks_mut::<N>().0, from.as_bytes()?.as_chunks().0);
        Ok(())
    }
    match (from.dtype(), from.dtype().size()) {
        (DType::Bool, _) => movement.run::<bool>(to.as_mut_slice()?, from.as_slice()?),
        (DType::String, _) => movement.run::<ByteString>(to.as_mut_slice()?, from.as_slice()?),
        (_, 1) => sized::<1>(to, from, movement)?,
        (_, 2) => sized::<2>(to, from, movement)?,
        (_, 4) => sized::<4>(to, from, movement)?,
        (_, 8) => sized::<8>(to, from, movement)?,
        _ => sized::<16>(to, from, movement)?,
    }
    Ok(())
}

/// The elements at `offset + index · strides`. The arithmetic wraps, so a stride may stand for a negative one.
pub(super) struct View {
    offset: usize,
    strides: Dims,
}

impl View {
    pub fn whole(dims: &[usize]) -> Self {
        Self { offset: 0, strides: row_major_strides(dims) }
    }

    pub fn starting_at(dims: &[usize], starts: &[usize]) -> Self {
        let strides = row_major_strides(dims);
        let offset = zip(starts, &strides).map(|(start, stride)| start.wrapping_mul(*stride));
        Self { offset: offset.fold(0, usize::wrapping_add), strides }
    }

    fn stepping(mut self, steps: impl IntoIterator<Item = usize>) -> Self {
        zip(&mut self.strides, steps).for_each(|(stride, step)| *stride = stride.wrapping_mul(step));
        self
    }
}

#[derive(Clone, Copy)]
struct Axis {
    size: usize,
    to: usize,
    from: usize,
}

struct Strided<'a> {
    axes: &'a [Axis],
    to: usize,
    from: usize,
}

impl Movement for Strided<'_> {
    fn run<T: Clone>(self, to: &mut [T], from: &[T]) {
        let nth = |start: usize, stride: usize, i: usize| start.wrapping_add(stride.wrapping_mul(i));
        match *self.axes {
            [] => to[self.to] = from[self.from].clone(),
            [Axis { size, to: 1, from: 1 }] => {
                to[self.to..][..size].clone_from_slice(&from[self.from..][..size])
            }
            [Axis { size, to: 1, from: 0 }] => to[self.to..][..size].fill(from[self.from].clone()),
            [axis] => (0..axis.size)
                .for_each(|i| to[nth(self.to, axis.to, i)] = from[nth(self.from, axis.from, i)].clone()),
            [axis, ref axes @ ..] => (0..axis.size).for_each(|i| {
                Strided { axes, to: nth(self.to, axis.to, i), from: nth(self.from, axis.from, i) }
                    .run(to, from);
            }),
        }
    }
}

/// Copies a block of `dims` from a view of one tensor to a view of another.
pub(super) fn copy(dims: &[usize], to: (&mut Tensor, View), from: (&Tensor, View)) -> Result<()> {
    if dims.contains(&0) {
        return Ok(());
    }
    let mut axes = SmallVec::<[Axis; 4]>::new();
    for (i, &size) in dims.iter().enumerate().filter(|&(_, &size)| size > 1) {
        let axis = Axis { size, to: to.1.strides[i], from: from.1.strides[i] };
        match axes.last_mut() {
            Some(outer)
                if (outer.to, outer.from) == (axis.to.wrapping_mul(size), axis.from.wrapping_mul(size)) =>
            {
                *outer = Axis { size: outer.size * size, ..axis };
            }
            _ => axes.push(axis),
        }
    }
    move_elements(to.0, from.0, Strided { axes: &axes, to: to.1.offset, from: from.1.offset })
}

/// A view of `x`, as a tensor of its own.
pub(super) fn collect(x: &Tensor, view: View, shape: &Shape) -> Result<Tensor> {
    let mut result = Tensor::zeros(shape.clone())?;
    copy(shape.dims(), (&mut result, View::whole(shape.dims())), (x, view))?;
    Ok(result)
}

pub(super) fn iota(shape: &Shape, axis: usize) -> Result<Tensor> {
    let mut line = Tensor::zeros(Shape::new(DType::I64, &[shape.dims()[axis]])?)?;
    zip(line.as_mut_slice::<i64>()?, 0..).for_each(|(element, index)| *element = index);
    broadcast(&converted(&line, shape.dtype())?, shape, &[axis])
}

pub(super) fn broadcast(x: &Tensor, shape: &Shape, axes: &[usize]) -> Result<Tensor> {
    if x.dtype() == DType::String && x.as_slice::<ByteString>()?.iter().all(ByteString::is_empty) {
        return Tensor::zeros(shape.clone());
    }
    let mut strides = Dims::from_elem(0, shape.rank());
    for (&axis, (&size, stride)) in zip(axes, zip(x.dims(), row_major_strides(x.dims()))) {
        strides[axis] = if size == 1 { 0 } else { stride };
    }
    collect(x, View { offset: 0, strides }, shape)
}

pub(super) fn transpose(x: &Tensor, permutation: &[usize]) -> Result<Tensor> {
    let permuted = |values: &[usize]| permutation.iter().map(|&axis| values[axis]).collect::<Dims>();
    let view = View { offset: 0, strides: permuted(&row_major_strides(x.dims())) };
    collect(x, view, &Shape::new(x.dtype(), &permuted(x.dims()))?)
}

pub(super) fn slice(x: &Tensor, starts: &[usize], strides: &[usize], shape: &Shape) -> Result<Tensor> {
    let view = View::starting_at(x.dims(), starts);
    let mut inner_sizes = zip(shape.dims(), x.dims()).skip_while(|(part, _)| **part == 1).skip(1);
    let is_one_run =
        strides.iter().all(|&stride| stride == 1) && inner_sizes.all(|(part, whole)| part == whole);
    // Copying strings counts a reference for each, so a run of them is shared instead.
    if x.dtype() == DType::String && is_one_run && !shape.is_empty() {
        return x.reshaped(&[x.len()])?.rows(view.offset..view.offset + shape.len())?.reshaped(shape.dims());
    }
    collect(x, view.stepping(strides.iter().copied()), shape)
}

pub(super) fn reverse(x: &Tensor, axes: &[usize]) -> Result<Tensor> {
    let mut view = View::whole(x.dims());
    for &axis in axes {
        view.offset += (x.dims()[axis] - 1) * view.strides[axis];
        view.strides[axis] = view.strides[axis].wrapping_neg();
    }
    collect(x, view, x.shape())
}

pub(super) fn concat(parts: &[Tensor], axis: usize, shape: &Shape) -> Result<Tensor> {
    if shape.dtype() == DType::String && shape.dims()[..axis].iter().all(|&size| size == 1) {
        // Writing a string over another would have to look at both.
        let mut strings = Budget::UNLIMITED.with_room(shape.len())?;
        parts
            .iter()
            .try_for_each(|part| part.as_slice::<ByteString>().map(|part| strings.extend_from_slice(part)))?;
        return Tensor::from_vec(shape.dims(), strings);
    }
    let mut result = Tensor::zeros(shape.clone())?;
    let mut starts = Dims::from_elem(0, shape.rank());
    for part in parts {
        let place = View::starting_at(shape.dims(), &starts);
        copy(part.dims(), (&mut result, place), (part, View::whole(part.dims())))?;
        starts[axis] += part.dims()[axis];
    }
    Ok(result)
}

pub(super) fn pad(x: &Tensor, fill: &Tensor, padding: &[Padding], shape: &Shape) -> Result<Tensor> {
    let mut result = broadcast(fill, shape, &[])?;
    let starts: Dims = padding.iter().map(|padding| padding.low).collect();
    let steps = padding.iter().map(|padding| padding.interior.wrapping_add(1));
    let place = View::starting_at(shape.dims(), &starts).stepping(steps);
    copy(x.dims(), (&mut result, place), (x, View::whole(x.dims())))?;
    Ok(result)
}
