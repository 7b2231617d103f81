//! Recipes for ops that move elements.

use tensorkiln_error::Result;
use tensorkiln_tensor::Dims;

use super::arithmetic::{extend, reduction};
use super::scope::Scope;
use crate::{Padding, Value};

/// A chain of reshapes, transposes, slices, reversals and broadcasts, with some arithmetic in between.
pub(super) fn views(scope: &mut Scope) -> Result<Vec<Value>> {
    let mut x = scope.pick(|_| true)?;
    for _ in 0..scope.rng.usize(1..=4) {
        x = view(scope, x)?;
        let links = usize::from(scope.one_in(4));
        x = extend(scope, x, links);
    }
    Ok(vec![x])
}

fn view(scope: &mut Scope, x: Value) -> Result<Value> {
    let mut dims = scope.ir.dims(x);
    let rank = dims.len();
    match scope.rng.usize(..10) {
        0..3 => {
            let mut permutation: Dims = (0..rank).collect();
            scope.rng.shuffle(&mut permutation);
            scope.ir.transpose(x, &permutation)
        }
        3 | 4 if rank > 0 => {
            // Merges two neighbouring axes, splits one, or both.
            let axis = scope.rng.usize(..rank);
            if axis + 1 < rank && !scope.one_in(3) {
                dims[axis] *= dims.remove(axis + 1);
            }
            if dims.len() < 5 && (dims.len() == rank || scope.rng.bool()) {
                let divisors: Vec<_> =
                    (1..=dims[axis].max(1)).filter(|&d| dims[axis].is_multiple_of(d)).collect();
                let divisor = scope.choose(&divisors);
                dims[axis] /= divisor;
                dims.insert(axis + 1, divisor);
            }
            scope.ir.reshape(x, &dims)
        }
        5 | 6 => {
            let (mut starts, mut strides) = (Dims::from_elem(0, rank), Dims::from_elem(1, rank));
            for axis in scope.axes(rank) {
                starts[axis] = scope.rng.usize(..=dims[axis] / 2);
                strides[axis] = scope.choose(&[1, 1, 1, 2, 3]);
                let available = (dims[axis] - starts[axis]).div_ceil(strides[axis]);
                dims[axis] =
                    if scope.rng.bool() { available } else { scope.extent(available).min(available) };
            }
            scope.ir.strided_slice(x, &starts, &strides, &dims)
        }
        7 => {
            let axes = scope.axes(rank);
            scope.ir.reverse(x, &axes)
        }
        8 if dims.contains(&1) => {
            dims.retain(|size| *size != 1);
            scope.ir.reshape(x, &dims)
        }
        _ => {
            let room = (scope.size / scope.ir.shape(x).len().max(1)).clamp(2, 40);
            let new = scope.rng.usize(..=rank);
            if dims.get(new) == Some(&1) || rank == 5 {
                dims.iter_mut().filter(|size| **size == 1).take(1).for_each(|size| *size = room);
                return scope.ir.broadcast_to(x, &dims);
            }
            dims.insert(new, scope.extent(room));
            scope.ir.broadcast(x, &dims, &(0..=rank).filter(|&axis| axis != new).collect::<Dims>())
        }
    }
}

pub(super) fn padding(scope: &mut Scope) -> Padding {
    let interior = if scope.one_in(6) { scope.rng.usize(1..3) } else { 0 };
    Padding { low: scope.rng.usize(..3), high: scope.rng.usize(..4), interior }
}

pub(super) fn pad(scope: &mut Scope) -> Result<Vec<Value>> {
    let x = scope.pick(|shape| shape.rank() > 0)?;
    let fill = scope.shaped(scope.ir.dtype(x), &[])?;
    let padding =
        (0..scope.ir.rank(x)).map(|_| if scope.one_in(3) { Padding::NONE } else { padding(scope) }).collect();
    Ok(vec![scope.ir.pad(x, fill, padding)?])
}

pub(super) fn concat(scope: &mut Scope) -> Result<Vec<Value>> {
    let x = scope.pick(|shape| shape.rank() > 0)?;
    let (axis, mut parts) = (scope.rng.usize(..scope.ir.rank(x)), vec![x]);
    for _ in 0..scope.rng.usize(1..4) {
        let mut dims = scope.ir.dims(x);
        if scope.rng.bool() {
            dims[axis] = scope.extent(dims[axis] + 2);
        }
        parts.push(scope.shaped(scope.ir.dtype(x), &dims)?);
    }
    scope.rng.shuffle(&mut parts);
    Ok(vec![scope.ir.concat(&parts, axis)?])
}

/// The dimensions and starts of a block of `x`. In a loop it often moves with the counter.
fn block(scope: &mut Scope, x: Value) -> Result<(Dims, Vec<Value>)> {
    let (mut dims, mut starts) = (scope.ir.dims(x), Vec::new());
    for size in &mut dims {
        let whole = *size;
        *size = match scope.rng.usize(..3) {
            0 => whole,
            1 => whole.min(1),
            _ => scope.extent(whole).min(whole),
        };
        starts.push(match scope.counter {
            Some(counter) if scope.rng.bool() => counter,
            _ => scope.indices(&[], whole - *size + 1)?,
        });
    }
    Ok((dims, starts))
}

/// `x` with a block replaced, often by a function of what was there.
pub(super) fn update(scope: &mut Scope, x: Value) -> Result<Value> {
    let (dims, starts) = block(scope, x)?;
    let update = if scope.rng.bool() {
        let from = if scope.rng.bool() { starts.clone() } else { block(scope, x)?.1 };
        let old = scope.ir.dynamic_slice(x, &from, &dims)?;
        let links = scope.rng.usize(..3);
        extend(scope, old, links)
    } else {
        scope.shaped(scope.ir.dtype(x), &dims)?
    };
    scope.ir.dynamic_update_slice(x, update, &starts)
}

pub(super) fn dynamic_block(scope: &mut Scope) -> Result<Vec<Value>> {
    let x = scope.pick(|shape| shape.rank() > 0)?;
    if scope.rng.bool() {
        return Ok(vec![update(scope, x)?]);
    }
    let (dims, starts) = block(scope, x)?;
    Ok(vec![scope.ir.dynamic_slice(x, &starts, &dims)?])
}

/// The `N..` axes of an array of indices, and how many axes from `axis` on each vector indexes.
fn points(scope: &mut Scope, dims: &[usize], axis: usize) -> (Dims, usize) {
    let depth = if scope.one_in(3) { scope.rng.usize(..=dims.len() - axis) } else { 1 };
    let indexed: usize = dims[axis..axis + depth].iter().product();
    let rank = scope.choose(&[0, 1, 1, 1, 2]);
    (scope.dims_of_rank(rank, indexed + 3), depth)
}

pub(super) fn gather(scope: &mut Scope) -> Result<Vec<Value>> {
    let x = scope.pick(|shape| shape.rank() > 0)?;
    let dims = scope.ir.dims(x);
    let axis = scope.rng.usize(..dims.len());
    let batch = if scope.one_in(3) { scope.rng.usize(..=axis) } else { 0 };
    let (points, depth) = points(scope, &dims, axis);
    let indices = scope.indices(&[&dims[..batch], &points, &[depth]].concat(), dims[axis])?;
    Ok(vec![scope.ir.gather(x, indices, axis, batch)?])
}

pub(super) fn scatter(scope: &mut Scope) -> Result<Vec<Value>> {
    let x = scope.pick(|shape| shape.rank() > 0)?;
    let dims = scope.ir.dims(x);
    let (points, depth) = points(scope, &dims, 0);
    let indices = scope.indices(&[&points[..], &[depth]].concat(), dims[0])?;
    let updates = scope.shaped(scope.ir.dtype(x), &[&points, &dims[depth..]].concat())?;
    let combine = scope.rng.bool().then(|| reduction(scope, x));
    Ok(vec![scope.ir.scatter(x, indices, updates, combine)?])
}
