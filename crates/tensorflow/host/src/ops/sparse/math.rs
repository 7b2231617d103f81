//! Arithmetic on sparse tensors.

use std::iter::zip;

use itertools::{EitherOrBoth, Itertools};
use tensorkiln_error::{Result, ensure, invalid};
use tensorkiln_tensor::{Tensor, element_count, row_major_strides};

use super::{Sparse, dense_size};
use crate::indices;
use crate::number::{Number, with_number};
use crate::ops::segment::{Reduction, reduce_segments};
use crate::rows::{broadcast_strides, flat, repeated, take_rows};
use crate::{Call, Registry};

pub(super) fn register(ops: &mut Registry) {
    for (name, reduction) in [("Sum", Reduction::Sum), ("Max", Reduction::Max)] {
        ops.add(&format!("SparseReduce{name}"), move |cx| reduce_to_dense(cx, reduction));
        ops.add(&format!("SparseReduce{name}Sparse"), move |cx| {
            cx.set_all(reduce(cx, reduction)?.into_tensors()?)
        });
    }
    for (name, operator) in [("Add", Operator::Add), ("Mul", Operator::Multiply), ("Div", Operator::Divide)] {
        ops.add(&format!("SparseDenseCwise{name}"), move |cx| with_dense(cx, operator));
    }
    for (name, operator) in [("Maximum", Operator::Larger), ("Minimum", Operator::Smaller)] {
        ops.add(&format!("SparseSparse{name}"), move |cx| {
            let (merged, _) = merge(cx, operator)?;
            cx.set_all([merged.indices, merged.values])
        });
    }
    ops.add("SparseAdd", add);
    ops.add("SparseAddGrad", add_gradient);
    ops.add("SparseSoftmax", softmax);
    ops.add("SparseTensorDenseAdd", |cx| with_number!(cx.attr("T")?, T => add_to_dense::<T>(cx)));
    ops.add("SparseTensorDenseMatMul", |cx| with_number!(cx.attr("T")?, T => multiply_dense::<T>(cx)));
}

fn reduce(cx: &Call, reduction: Reduction) -> Result<Sparse> {
    let (sparse, keep_dims) = (Sparse::prefixed(cx, "input")?, cx.attr::<bool>("keep_dims")?);
    dense_size(&sparse.dims)?;
    let axes = cx.input("reduction_axes")?;
    ensure!(axes.rank() <= 1, "`reduction_axes` must be a scalar or a vector, but is {}", axes.shape());
    let mut reduced = vec![false; sparse.rank()];
    for axis in axes.to_i64s()? {
        reduced[indices::axis(axis, sparse.rank())?] = true;
    }
    let shown = (0..sparse.rank()).filter(|&axis| keep_dims || !reduced[axis]).collect_vec();
    let dims = shown.iter().map(|&axis| if reduced[axis] { 1 } else { sparse.dims[axis] }).collect();
    let projected = sparse
        .entries()
        .flat_map(|index| shown.iter().map(|&axis| if reduced[axis] { 0 } else { index[axis] }));
    let projected = Sparse::from_parts(projected.collect(), sparse.values.clone(), dims)?;

    let order = projected.order();
    let groups = order.chunk_by(|&a, &b| projected.index(a) == projected.index(b)).collect_vec();
    let ids =
        groups.iter().enumerate().flat_map(|(id, group)| std::iter::repeat_n(id, group.len())).collect_vec();
    let values = reduce_segments(&sparse.values, &order, &ids, groups.len(), reduction, cx.budget)?;
    Ok(Sparse { values, ..projected.take(&groups.iter().map(|group| group[0]).collect_vec(), cx.budget)? })
}

fn reduce_to_dense(cx: &mut Call, reduction: Reduction) -> Result<()> {
    let sparse = reduce(cx, reduction)?;
    let len = element_count(&sparse.dims)?;
    let (entries, offsets) =
        ((0..sparse.count()).collect_vec(), sparse.offsets(&row_major_strides(&sparse.dims))?);
    cx.output(
        reduce_segments(&sparse.values, &entries, &offsets, len, reduction, cx.budget)?
            .reshaped(&sparse.dims)?,
    )
}

#[derive(Clone, Copy)]
enum Operator {
    Add,
    Multiply,
    Divide,
    Larger,
    Smaller,
}

impl Operator {
    /// Combines the values of two vectors at pairs of positions. An absent value is zero.
    fn apply(self, a: &Tensor, b: &Tensor, pairs: &[EitherOrBoth<usize>]) -> Result<Tensor> {
        fn apply<T: Number>(
            operator: Operator,
            a: &Tensor,
            b: &Tensor,
            pairs: &[EitherOrBoth<usize>],
        ) -> Result<Tensor> {
            let (xs, ys) = (T::load(a)?, T::load(b)?);
            let results = pairs.iter().map(|pair| {
                let (x, y) = pair.clone().map_any(|at| xs[at], |at| ys[at]).or_default();
                match operator {
                    Operator::Add => Ok(x.plus(y)),
                    Operator::Multiply => Ok(x.times(y)),
                    Operator::Divide => x.over(y).ok_or_else(|| invalid!("an integer is divided by zero")),
                    Operator::Larger => Ok(x.larger(y)),
                    Operator::Smaller => Ok(x.smaller(y)),
                }
            });
            T::store(results.try_collect()?, a.dtype(), &[pairs.len()])
        }
        with_number!(a.dtype(), T => apply::<T>(self, a, b, pairs))
    }
}

fn with_dense(cx: &mut Call, operator: Operator) -> Result<()> {
    let (sparse, dense) = (Sparse::prefixed(cx, "sp")?, cx.input("dense")?);
    dense_size(&sparse.dims)?;
    let met = take_rows(
        &flat(&dense)?,
        &sparse.offsets(&broadcast_strides(dense.dims(), &sparse.dims)?)?,
        cx.budget,
    )?;
    let pairs = (0..sparse.count()).map(|entry| EitherOrBoth::Both(entry, entry)).collect_vec();
    cx.output(operator.apply(&sparse.values, &met, &pairs)?)
}

/// Combines the sorted inputs `a` and `b`, and tells where each entry came from.
fn merge(cx: &Call, operator: Operator) -> Result<(Sparse, Vec<EitherOrBoth<usize>>)> {
    let (a, b) = (Sparse::prefixed(cx, "a")?, Sparse::prefixed(cx, "b")?);
    ensure!(a.dims == b.dims, "the shapes {:?} and {:?} differ", a.dims, b.dims);
    let pairs = (0..a.count()).merge_join_by(0..b.count(), |&x, &y| a.index(x).cmp(b.index(y))).collect_vec();
    let indices =
        pairs.iter().flat_map(|pair| pair.clone().map_any(|x| a.index(x), |y| b.index(y)).into_left());
    let merged = Sparse::from_parts(
        indices.copied().collect(),
        operator.apply(&a.values, &b.values, &pairs)?,
        a.dims.clone(),
    )?;
    Ok((merged, pairs))
}

/// Only where two values meet can the sum fall below the threshold and be dropped.
fn add(cx: &mut Call) -> Result<()> {
    let ((sum, pairs), threshold) = (merge(cx, Operator::Add)?, cx.input_of_rank("thresh", 0)?.to_f64s()?[0]);
    let magnitudes = with_number!(sum.values.dtype(), T => T::load(&sum.values)?.iter().map(|x| x.magnitude()).collect_vec());
    let kept =
        zip(pairs, magnitudes).positions(|(pair, magnitude)| !pair.is_both() || magnitude >= threshold);
    cx.set_all(sum.take(&kept.collect_vec(), cx.budget)?.into_tensors()?)
}

fn add_gradient(cx: &mut Call) -> Result<()> {
    let (grad, (sum, [count, rank])) = (cx.input_of_rank("backprop_val_grad", 1)?, cx.shaped("sum_indices")?);
    ensure!(
        count == grad.len() && rank > 0,
        "the gradient {} does not fit the indices {}",
        grad.shape(),
        sum.shape()
    );
    let of_operand = |name| {
        let (operand, [len, operand_rank]) = cx.shaped(name)?;
        ensure!(operand_rank == rank, "`{name}` has {operand_rank} columns, not {rank}");
        let [own, summed] =
            [operand.as_slice::<i64>()?, sum.as_slice()?].map(|indices| indices.chunks(rank).enumerate());
        let met = own.merge_join_by(summed, |a, b| a.1.cmp(b.1)).filter_map(EitherOrBoth::both);
        let (entries, sources): (Vec<_>, Vec<_>) = met.map(|(own, summed)| (own.0, summed.0)).unzip();
        reduce_segments(&grad, &sources, &entries, len, Reduction::Sum, cx.budget)
    };
    cx.set_all([of_operand("a_indices")?, of_operand("b_indices")?])
}

/// The results are in row-major order, whatever the order of the entries.
fn softmax(cx: &mut Call) -> Result<()> {
    let sparse = Sparse::prefixed(cx, "sp")?.sorted(cx.budget)?;
    ensure!(sparse.rank() >= 2, "the input must have rank 2 or more, not {}", sparse.rank());
    dense_size(&sparse.dims)?;
    let mut values = sparse.values.to_f64s()?;
    let mut rest = &mut values[..];
    for (length, _) in sparse.entries().map(|index| &index[..index.len() - 1]).dedup_with_count() {
        let row;
        (row, rest) = rest.split_at_mut(length);
        let largest = row.iter().copied().fold(f64::NEG_INFINITY, f64::max);
        row.iter_mut().for_each(|x| *x = (*x - largest).exp());
        let total: f64 = row.iter().sum();
        row.iter_mut().for_each(|x| *x /= total);
    }
    cx.output(f64::store(values, sparse.values.dtype(), &[sparse.count()])?)
}

fn add_to_dense<T: Number>(cx: &mut Call) -> Result<()> {
    let (a, b) = (Sparse::prefixed(cx, "a")?, cx.input("b")?);
    ensure!(a.dims == b.dims(), "the sparse shape {:?} differs from {}", a.dims, b.shape());
    let mut sum = T::load(&b)?.into_owned();
    for (offset, &x) in zip(a.offsets(&row_major_strides(b.dims()))?, &*T::load(&a.values)?) {
        sum[offset] = sum[offset].plus(x);
    }
    cx.output(T::store(sum, b.dtype(), b.dims())?)
}

fn multiply_dense<T: Number>(cx: &mut Call) -> Result<()> {
    let (a, (b, b_dims)) = (Sparse::prefixed(cx, "a")?, cx.shaped::<2>("b")?);
    ensure!(a.rank() == 2, "the sparse operand must be a matrix, but has the shape {:?}", a.dims);
    let (adjoint_a, adjoint_b): (bool, bool) = (cx.attr("adjoint_a")?, cx.attr("adjoint_b")?);
    let (row_axis, column_axis) = (usize::from(adjoint_a), usize::from(!adjoint_b));
    let (depth, columns) = (b_dims[1 - column_axis], b_dims[column_axis]);
    ensure!(a.dims[1 - row_axis] == depth, "the shapes {:?} and {b_dims:?} cannot be multiplied", a.dims);
    a.check_bounds()?;
    let dims = [a.dims[row_axis], columns];
    let (right, mut product) = (T::load(&b)?, repeated(T::zero(), &dims, cx.budget)?);
    for (index, &x) in zip(a.entries(), &*T::load(&a.values)?) {
        let (x, inner) = (if adjoint_a { x.conjugate() } else { x }, index[1 - row_axis] as usize);
        let sums = &mut product[index[row_axis] as usize * columns..][..columns];
        if adjoint_b {
            zip(sums, right.iter().skip(inner).step_by(depth))
                .for_each(|(sum, y)| *sum = sum.plus(x.times(y.conjugate())));
        } else {
            zip(sums, &right[inner * columns..]).for_each(|(sum, &y)| *sum = sum.plus(x.times(y)));
        }
    }
    cx.output(T::store(product, b.dtype(), &dims)?)
}
