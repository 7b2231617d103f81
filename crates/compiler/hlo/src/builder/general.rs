//! XLA's general forms of ops, which name their axes with dimension numbers and take scalar bodies, built from the
//! IR's narrower ones. The definitions are those of the StableHLO specification.

mod bodies;
mod gather;
mod precision;
mod products;
mod reduce;
mod scatter;
mod sort;
mod windows;

use itertools::Itertools;
use tensorkiln_error::{Result, ensure};
use tensorkiln_tensor::{DType, Dims};

pub use gather::IndexDimensions;
pub use products::{ConvDimensions, ConvLayout, DotDimensions};
pub use windows::{GeneralWindow, SignedPadding};

use crate::{Builder, Value};

impl Builder {
    /// Integers as `i64`. A `u64` saturates, so that one out of range stays so.
    pub fn wide_indices(&mut self, indices: Value) -> Result<Value> {
        let fitting = if self.dtype(indices) == DType::U64 { self.min(indices, i64::MAX)? } else { indices };
        self.convert(fitting, DType::I64)
    }

    /// Reorders the axes of `x`, which are called `labels`, as `wanted`. Axes of size 1 may be left out.
    fn arrange<L: PartialEq>(&mut self, x: Value, labels: &[L], wanted: &[L]) -> Result<Value> {
        let dims = self.dims(x);
        let kept: Dims = (0..labels.len()).filter(|&axis| wanted.contains(&labels[axis])).collect();
        let squeezed = self.reshape(x, &pick(&dims, &kept))?;
        let place = |label: &L| kept.iter().position(|&axis| labels[axis] == *label);
        self.transpose(squeezed, &wanted.iter().filter_map(place).collect::<Dims>())
    }
}

/// The axes below `rank` that are in none of the lists, which must be distinct and in range.
fn other_axes(rank: usize, lists: &[&[usize]]) -> Result<Dims> {
    let named = lists.concat();
    let valid = named.iter().all(|&axis| axis < rank) && named.iter().all_unique();
    ensure!(valid, "the dimension numbers {lists:?} must be distinct and below the rank {rank}");
    Ok((0..rank).filter(|axis| !named.contains(axis)).collect())
}

fn pick(dims: &[usize], axes: &[usize]) -> Dims {
    axes.iter().map(|&axis| dims[axis]).collect()
}
