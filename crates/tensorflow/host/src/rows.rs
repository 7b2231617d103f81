//! Moving elements of any type, so that ops can work out positions and leave the types to this file.

use std::ops::Range;

use tensorkiln_error::{Result, ensure, invalid};
use tensorkiln_limits::Budget;
use tensorkiln_tensor::{Dims, Element, Shape, Tensor, element_count, with_element};

/// One copy of `item` for each element of a tensor with these dimensions.
pub fn repeated<T: Clone>(item: T, dims: &[usize], budget: &Budget) -> Result<Vec<T>> {
    let len = element_count(dims)?;
    let mut items = budget.with_room(len)?;
    items.resize(len, item);
    Ok(items)
}

/// A new tensor that counts against the call. An op's outputs are counted anyway; this is for one that may end up
/// inside a list or a variant, or be one of many.
pub fn counted(mut tensor: Tensor, budget: &Budget) -> Result<Tensor> {
    tensor.count_against(budget).map(|()| tensor)
}

/// The size of the first axis, and the number of elements in each of its entries.
pub fn row_layout(tensor: &Tensor) -> Result<(usize, usize)> {
    let (&count, row) =
        tensor.dims().split_first().ok_or_else(|| invalid!("{} has no rows", tensor.shape()))?;
    Ok((count, row.iter().product()))
}

/// The dimensions of `tensor`, with `leading` in place of the first.
pub fn with_leading(leading: &[usize], tensor: &Tensor) -> Dims {
    leading.iter().chain(tensor.dims().iter().skip(1)).copied().collect()
}

/// The entries of the first axis at `positions`, which must be in range.
pub fn take_rows(tensor: &Tensor, positions: &[usize], budget: &Budget) -> Result<Tensor> {
    fn take<T: Element>(
        from: &[T],
        width: usize,
        positions: &[usize],
        dims: &[usize],
        budget: &Budget,
    ) -> Result<Tensor> {
        let mut taken = budget.with_room(element_count(dims)?)?;
        match width {
            1 => taken.extend(positions.iter().map(|&row| from[row].clone())),
            _ => positions.iter().for_each(|&row| taken.extend_from_slice(&from[row * width..][..width])),
        }
        counted(Tensor::vector(taken), budget)
    }
    let (width, dims) = (row_layout(tensor)?.1, with_leading(&[positions.len()], tensor));
    let taken =
        with_element!(tensor.dtype(), T => take::<T>(tensor.as_slice()?, width, positions, &dims, budget)?);
    taken.reinterpreted(Shape::new(tensor.dtype(), &dims)?)
}

/// Copies each range of elements of `source` to a position in `target`. All must be in range.
pub fn copy_runs(target: &mut Tensor, source: &Tensor, runs: &[(usize, Range<usize>)]) -> Result<()> {
    fn copy<T: Element>(target: &mut [T], source: &[T], runs: &[(usize, Range<usize>)]) {
        for (to, from) in runs {
            target[*to..][..from.len()].clone_from_slice(&source[from.clone()]);
        }
    }
    with_element!(target.dtype(), T => copy::<T>(target.as_mut_slice()?, source.as_slice()?, runs));
    Ok(())
}

/// Joins one or more tensors along the first axis.
pub fn concat_rows(parts: &[&Tensor], budget: &Budget) -> Result<Tensor> {
    let (first, mut rows) = (parts[0], 0usize);
    for part in parts {
        let alike = part.dtype() == first.dtype() && part.dims().get(1..) == first.dims().get(1..);
        ensure!(alike, "{} and {} cannot be joined", first.shape(), part.shape());
        rows = rows.saturating_add(row_layout(part)?.0);
    }
    let mut joined = Tensor::zeros_within(Shape::new(first.dtype(), &with_leading(&[rows], first))?, budget)?;
    let mut at = 0;
    for part in parts {
        copy_runs(&mut joined, part, &[(at, 0..part.len())])?;
        at += part.len();
    }
    Ok(joined)
}

/// A tensor that holds the elements of `pattern` over and over, a whole number of times.
pub fn tiled(pattern: &Tensor, dims: &[usize], budget: &Budget) -> Result<Tensor> {
    fn tile<T: Element>(pattern: &[T], len: usize, budget: &Budget) -> Result<Tensor> {
        let mut elements = budget.with_room(len)?;
        elements.extend(pattern.iter().cycle().take(len).cloned());
        counted(Tensor::vector(elements), budget)
    }
    let shape = Shape::new(pattern.dtype(), dims)?;
    with_element!(pattern.dtype(), T => tile::<T>(pattern.as_slice()?, shape.len(), budget)?)
        .reinterpreted(shape)
}

/// The elements in a vector.
pub fn flat(tensor: &Tensor) -> Result<Tensor> {
    tensor.reshaped(&[tensor.len()])
}

/// Visits, in row-major order, each index into `dims` as its dot product with `strides`.
pub fn for_each_offset(dims: &[usize], strides: &[usize], visit: &mut dyn FnMut(usize)) {
    let (mut index, mut offset) = (Dims::from_elem(0, dims.len()), 0);
    for _ in 0..dims.iter().product() {
        visit(offset);
        for axis in (0..dims.len()).rev() {
            index[axis] += 1;
            offset += strides[axis];
            if index[axis] < dims[axis] {
                break;
            }
            offset -= strides[axis] * std::mem::take(&mut index[axis]);
        }
    }
}

/// The strides with which a tensor of `dims` is read when it is broadcast to `target`.
pub fn broadcast_strides(dims: &[usize], target: &[usize]) -> Result<Dims> {
    let fits = dims.len() <= target.len()
        && dims.iter().rev().zip(target.iter().rev()).all(|(&a, &b)| a == 1 || a == b);
    ensure!(fits, "the shape {dims:?} does not broadcast to {target:?}");
    let own = dims
        .iter()
        .zip(tensorkiln_tensor::row_major_strides(dims))
        .map(|(&size, stride)| if size == 1 { 0 } else { stride });
    Ok(std::iter::repeat_n(0, target.len() - dims.len()).chain(own).collect())
}

/// `tensor` repeated along the axes that it lacks or has only one entry on.
pub fn broadcast(tensor: &Tensor, target: &[usize], budget: &Budget) -> Result<Tensor> {
    if tensor.dims() == target {
        return Ok(tensor.clone());
    }
    let (strides, mut positions) =
        (broadcast_strides(tensor.dims(), target)?, budget.with_room(element_count(target)?)?);
    for_each_offset(target, &strides, &mut |position| positions.push(position));
    take_rows(&flat(tensor)?, &positions, budget)?.reshaped(target)
}
