//! Ops that read the last axis of a tensor as sets or sequences.

use std::collections::BTreeSet;
use std::iter::zip;
use std::ops::Range;

use itertools::Itertools;
use tensorkiln_error::{Result, ensure, invalid};
use tensorkiln_limits::Budget;
use tensorkiln_tensor::{ByteString, DType, Tensor, element_count, row_major_strides, unravel};

use super::{Sparse, dense_size};
use crate::keys::{keys, number_keys};
use crate::rows::{concat_rows, flat, repeated, take_rows};
use crate::{Call, Registry};

pub(super) fn register(ops: &mut Registry) {
    ops.add("DenseToDenseSetOperation", |cx| {
        combine(cx, Groups::dense(cx, "set1")?, Groups::dense(cx, "set2")?)
    });
    ops.add("DenseToSparseSetOperation", |cx| {
        combine(cx, Groups::dense(cx, "set1")?, Groups::sparse(cx, "set2")?)
    });
    ops.add("SparseToSparseSetOperation", |cx| {
        combine(cx, Groups::sparse(cx, "set1")?, Groups::sparse(cx, "set2")?)
    });
    ops.add("SetSize", set_size);
    ops.add("EditDistance", edit_distance);
}

/// The values along the last axis, for each index into the others that has any.
struct Groups {
    outer: Vec<usize>,
    values: Tensor,
    /// Row-major positions in `outer`, rising, each with its values.
    members: Vec<(usize, Range<usize>)>,
}

fn outer_dims(dims: &[usize]) -> Result<Vec<usize>> {
    ensure!(dims.len() >= 2, "the input must have rank 2 or more, not the shape {dims:?}");
    Ok(dims[..dims.len() - 1].to_vec())
}

impl Groups {
    fn dense(cx: &Call, name: &str) -> Result<Self> {
        let tensor = cx.input(name)?;
        let outer = outer_dims(tensor.dims())?;
        let width = tensor.dims()[outer.len()];
        let members =
            (0..tensor.len() / width.max(1)).map(|group| (group, group * width..(group + 1) * width));
        Ok(Self { outer, values: flat(&tensor)?, members: members.collect() })
    }

    fn sparse(cx: &Call, prefix: &str) -> Result<Self> {
        let sparse = Sparse::prefixed(cx, prefix)?;
        dense_size(&sparse.dims)?;
        if cx.attr("validate_indices")? {
            sparse.check_canonical()?;
        }
        let outer = outer_dims(&sparse.dims)?;
        Self::within(sparse, outer, cx.budget)
    }

    /// `outer` is at least as large as the tensor's own leading axes.
    fn within(sparse: Sparse, outer: Vec<usize>, budget: &Budget) -> Result<Self> {
        element_count(&outer)?;
        let sparse = sparse.sorted(budget)?;
        let runs = sparse.offsets(&row_major_strides(&outer))?.into_iter().dedup_with_count();
        let members =
            runs.scan(0, |end, (length, group)| Some((group, std::mem::replace(end, *end + length)..*end)));
        Ok(Self { outer, members: members.collect(), values: sparse.values })
    }

    /// The groups that either has, with the values of each as positions among those of `self`, then `other`.
    fn aligned<'a>(
        &'a self,
        other: &'a Self,
    ) -> impl Iterator<Item = (usize, Range<usize>, Range<usize>)> + 'a {
        self.members.iter().cloned().merge_join_by(other.members.iter().cloned(), |a, b| a.0.cmp(&b.0)).map(
            |pair| {
                let group = pair.as_ref().reduce(|own, _| own).0;
                let ((_, own), (_, others)) = pair.or_default();
                (group, own, others.start + self.values.len()..others.end + self.values.len())
            },
        )
    }
}

/// The distinct values in rising order as positions in `values`, and each value's place among them.
fn ranks(values: &Tensor) -> Result<(Vec<usize>, Vec<usize>)> {
    fn rank<T: Ord>(values: &[T]) -> (Vec<usize>, Vec<usize>) {
        let distinct = (0..values.len())
            .sorted_by_key(|&at| &values[at])
            .dedup_by(|&a, &b| values[a] == values[b])
            .collect_vec();
        let ranks = values.iter().map(|value| distinct.partition_point(|&at| values[at] < *value)).collect();
        (distinct, ranks)
    }
    Ok(if values.dtype() == DType::String {
        rank(values.as_slice::<ByteString>()?)
    } else {
        rank(&values.to_i64s()?)
    })
}

fn combine(cx: &mut Call, a: Groups, b: Groups) -> Result<()> {
    ensure!(a.outer == b.outer, "the sets are arranged as {:?} and as {:?}", a.outer, b.outer);
    let operation: fn(&BTreeSet<usize>, &BTreeSet<usize>) -> BTreeSet<usize> =
        match &*cx.attr::<&str>("set_operation")?.to_lowercase() {
            "a-b" => |a, b| a - b,
            "b-a" => |a, b| b - a,
            "intersection" => |a, b| a & b,
            "union" => |a, b| a | b,
            other => return Err(invalid!("{other:?} is not a set operation")),
        };
    let values = concat_rows(&[&a.values, &b.values], cx.budget)?;
    let (distinct, ranks) = ranks(&values)?;
    let (mut indices, mut chosen, mut largest) = (Vec::new(), Vec::new(), 0);
    for (group, first, second) in a.aligned(&b) {
        let set = |members: Range<usize>| ranks[members].iter().copied().collect();
        let (result, prefix) = (operation(&set(first), &set(second)), unravel(group, &a.outer));
        largest = largest.max(result.len());
        for (column, rank) in result.into_iter().enumerate() {
            indices.extend(prefix.iter().chain([&column]).map(|&at| at as i64));
            chosen.push(distinct[rank]);
        }
    }
    cx.set_all(
        Sparse::from_parts(
            indices,
            take_rows(&values, &chosen, cx.budget)?,
            [&a.outer[..], &[largest]].concat(),
        )?
        .into_tensors()?,
    )
}

fn set_size(cx: &mut Call) -> Result<()> {
    let sets = Groups::sparse(cx, "set")?;
    let (keys, mut sizes) =
        (keys(&sets.values, sets.values.len(), cx.budget)?, repeated(0, &sets.outer, cx.budget)?);
    for (group, members) in sets.members {
        sizes[group] = number_keys(&keys[members]).1.len() as i32;
    }
    cx.output(Tensor::from_vec(&sets.outer, sizes)?)
}

fn edit_distance(cx: &mut Call) -> Result<()> {
    let (hypothesis, truth) = (Sparse::prefixed(cx, "hypothesis")?, Sparse::prefixed(cx, "truth")?);
    ensure!(
        hypothesis.rank() == truth.rank(),
        "the shapes {:?} and {:?} differ in rank",
        hypothesis.dims,
        truth.dims
    );
    dense_size(&hypothesis.dims).and(dense_size(&truth.dims))?;
    let outer = outer_dims(&zip(&hypothesis.dims, &truth.dims).map(|(a, b)| *a.max(b)).collect_vec())?;
    // TensorFlow does not look at the last axis's size.
    let groups = |mut sparse: Sparse| {
        sparse.dims = [&outer[..], &[i64::MAX as usize]].concat();
        Groups::within(sparse, outer.clone(), cx.budget)
    };
    let (hypothesis, truth, normalize) = (groups(hypothesis)?, groups(truth)?, cx.attr::<bool>("normalize")?);
    let values = concat_rows(&[&hypothesis.values, &truth.values], cx.budget)?;
    let ((symbols, _), mut distances) =
        (number_keys(&keys(&values, values.len(), cx.budget)?), repeated(0.0, &outer, cx.budget)?);
    for (group, guessed, actual) in hypothesis.aligned(&truth) {
        let divisor = if normalize { actual.len() } else { 1 };
        distances[group] = levenshtein(&symbols[guessed], &symbols[actual]) as f32 / divisor as f32;
    }
    cx.output(Tensor::from_vec(&outer, distances)?)
}

fn levenshtein(a: &[usize], b: &[usize]) -> usize {
    let mut costs = (0..=b.len()).collect_vec();
    for (row, x) in a.iter().enumerate() {
        let mut diagonal = std::mem::replace(&mut costs[0], row + 1);
        for (column, y) in b.iter().enumerate() {
            let cost = (diagonal + usize::from(x != y)).min(costs[column].min(costs[column + 1]) + 1);
            diagonal = std::mem::replace(&mut costs[column + 1], cost);
        }
    }
    costs[b.len()]
}
