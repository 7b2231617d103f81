//! Ops whose positions are only known at run time.

use std::iter::zip;

use tensorkiln_error::{Result, internal};
use tensorkiln_tensor::{DType, Dims, Shape, Tensor, match_dtype};

use super::movement::{Movement, View, collect, copy, move_elements};
use crate::Reduction;
use crate::elementwise::{Combine, converted};

/// The view of a `block` in `whole` whose starts are clamped so that it fits.
fn block_view(whole: &[usize], block: &[usize], starts: &[Tensor]) -> Result<View> {
    let clamped = zip(starts, zip(whole, block))
        .map(|(start, (size, part))| Ok(start.to_i64s()?[0].clamp(0, (size - part) as i64) as usize));
    Ok(View::starting_at(whole, &clamped.collect::<Result<Dims>>()?))
}

pub(super) fn dynamic_slice(x: &Tensor, starts: &[Tensor], shape: &Shape) -> Result<Tensor> {
    collect(x, block_view(x.dims(), shape.dims(), starts)?, shape)
}

pub(super) fn dynamic_update_slice(x: &mut Tensor, update: &Tensor, starts: &[Tensor]) -> Result<()> {
    let place = block_view(x.dims(), update.dims(), starts)?;
    copy(update.dims(), (x, place), (update, View::whole(update.dims())))
}

/// Stands for an index vector that is out of range.
const OUTSIDE: u64 = u64::MAX;

/// The row-major position in `dims` of each index vector, which is clamped or else may be [`OUTSIDE`].
fn positions(indices: &Tensor, dims: &[usize], clamp: bool) -> Result<Tensor> {
    let mut positions = Tensor::zeros(Shape::new(DType::U64, &indices.dims()[..indices.rank() - 1])?)?;
    let unsigned = indices.dtype().is_unsigned_integer();
    let indices = converted(indices, DType::I64)?;
    let vectors = indices.as_slice::<i64>()?.chunks(dims.len().max(1));
    for (position, vector) in zip(positions.as_mut_slice::<u64>()?, vectors) {
        let found = zip(vector, dims).try_fold(0, |position, (&index, &size)| {
            let index = if clamp && !unsigned { index.max(0) } else { index } as u64;
            let size = size as u64;
            (clamp || index < size).then(|| position * size + index.min(size - 1))
        });
        *position = found.unwrap_or(OUTSIDE);
    }
    Ok(positions)
}

pub(super) fn gather(
    x: &Tensor,
    indices: &Tensor,
    axis: usize,
    batch: usize,
    shape: &Shape,
) -> Result<Tensor> {
    struct Gather<'a> {
        positions: &'a [u64],
        batches: usize,
        /// The elements of one table that is indexed, and of one of its entries.
        table: usize,
        entry: usize,
    }
    impl Movement for Gather<'_> {
        fn run<T: Clone>(self, to: &mut [T], from: &[T]) {
            let (points, entry) = (self.positions.len() / self.batches, self.entry);
            let tables_in_batch = from.len() / self.table / self.batches;
            for (i, (to, table)) in zip(to.chunks_mut(points * entry), from.chunks(self.table)).enumerate() {
                let positions = &self.positions[i / tables_in_batch * points..][..points];
                if entry == 1 {
                    zip(to, positions).for_each(|(to, &at)| *to = table[at as usize].clone());
                } else {
                    zip(to.chunks_mut(entry), positions)
                        .for_each(|(to, &at)| to.clone_from_slice(&table[at as usize * entry..][..entry]));
                }
            }
        }
    }

    let mut result = Tensor::zeros(shape.clone())?;
    if !x.is_empty() {
        let (indexed, entry) = x.dims()[axis..].split_at(indices.dims()[indices.rank() - 1]);
        let positions = positions(indices, indexed, true)?;
        if axis == 0 && !x.is_loaded() && !result.is_empty() {
            // Of an embedding table, only the rows that are picked need leave storage.
            let bytes = entry.iter().product::<usize>() * x.dtype().size();
            for (to, &at) in zip(result.as_mut_bytes()?.chunks_mut(bytes), positions.as_slice::<u64>()?) {
                to.copy_from_slice(x.bytes_in(at as usize * bytes..(at as usize + 1) * bytes)?);
            }
            return Ok(result);
        }
        let gather = Gather {
            positions: positions.as_slice()?,
            batches: x.dims()[..batch].iter().product(),
            table: x.dims()[axis..].iter().product(),
            entry: entry.iter().product(),
        };
        move_elements(&mut result, x, gather)?;
    }
    Ok(result)
}

struct Scatter<'a> {
    positions: &'a [u64],
    entry: usize,
}

impl Scatter<'_> {
    fn each<T>(&self, to: &mut [T], updates: &[T], merge: impl Fn(&mut T, &T)) {
        for (&at, update) in zip(self.positions, updates.chunks(self.entry)).filter(|(at, _)| **at != OUTSIDE)
        {
            zip(&mut to[at as usize * self.entry..], update).for_each(|(old, new)| merge(old, new));
        }
    }

    fn combine<T: Combine>(&self, reduction: Reduction, to: &mut [T], updates: &[T]) {
        match reduction {
            Reduction::Sum => self.each(to, updates, |old, &new| *old = old.plus(new)),
            Reduction::Product => self.each(to, updates, |old, &new| *old = old.times(new)),
            Reduction::Max => self.each(to, updates, |old, &new| *old = old.larger(new)),
            Reduction::Min => self.each(to, updates, |old, &new| *old = old.smaller(new)),
        }
    }
}

impl Movement for Scatter<'_> {
    fn run<T: Clone>(self, to: &mut [T], from: &[T]) {
        self.each(to, from, T::clone_from);
    }
}

pub(super) fn scatter(
    x: &mut Tensor,
    indices: &Tensor,
    updates: &Tensor,
    combine: Option<Reduction>,
) -> Result<()> {
    let (indexed, entry) = x.dims().split_at(indices.dims()[indices.rank() - 1]);
    let positions = positions(indices, indexed, false)?;
    let scatter = Scatter { positions: positions.as_slice()?, entry: entry.iter().product() };
    let Some(reduction) = combine else {
        return move_elements(x, updates, scatter);
    };
    match_dtype!(x.dtype(), T,
        Bool | Signed | Unsigned | Float | Complex =>
            scatter.combine::<T>(reduction, x.as_mut_slice()?, updates.as_slice()?);
        else return Err(internal!("strings have no {}", reduction.name())));
    Ok(())
}
