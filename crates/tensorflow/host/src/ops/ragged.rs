//! Ops on ragged tensors, which travel as nested row splits and a tensor of values.

mod dense;
pub(super) mod variant;

use std::ops::Range;

use itertools::{Itertools, izip};
use tensorkiln_error::{Result, ensure};
use tensorkiln_limits::Budget;
use tensorkiln_tensor::{DType, Tensor};

use super::sparse::fill_empty_rows;
use crate::indices::{Splits, index_vector, positions, sparse_layout};
use crate::number::Number;
use crate::rows::{broadcast, flat, repeated, row_layout, take_rows};
use crate::{Call, Registry};

pub(crate) fn register(ops: &mut Registry) {
    ops.add("RaggedRange", range);
    ops.add("RaggedGather", gather);
    ops.add("RaggedTensorToSparse", to_sparse);
    ops.add("RaggedTensorToTensor", dense::to_dense);
    ops.add("RaggedFillEmptyRows", |cx| {
        fill_empty_rows(cx, &cx.input_of_rank("value_rowids", 1)?, cx.size("nrows")?)
    });
    variant::register(ops);
}

/// Each level of splits, outermost first, divides exactly the rows of the next.
#[derive(Clone)]
struct Ragged {
    nested: Vec<Splits>,
    values: Tensor,
}

impl Ragged {
    fn input(cx: &Call, splits: &str, values: &str) -> Result<Self> {
        let (mut nested, values) = (Vec::<Splits>::new(), cx.input(values)?);
        for splits in cx.inputs(splits)?.iter().rev() {
            let len = nested
                .last()
                .map_or_else(|| row_layout(&values).map(|(rows, _)| rows), |inner| Ok(inner.row_count()))?;
            nested.push(Splits::read(splits, len)?);
        }
        nested.reverse();
        Ok(Self { nested, values })
    }

    fn row_count(&self) -> Result<usize> {
        self.nested.first().map_or_else(|| Ok(row_layout(&self.values)?.0), |splits| Ok(splits.row_count()))
    }

    /// The contents of these rows of the first level, one after another and without that level.
    fn contents(&self, rows: &[usize], budget: &Budget) -> Result<Self> {
        let mut runs: Vec<Range<usize>> = rows.iter().map(|&row| self.nested[0].row(row)).collect();
        let listed = |runs: &[Range<usize>]| {
            let mut all =
                budget.with_room(runs.iter().fold(0, |total, run| run.len().saturating_add(total)))?;
            all.extend(runs.iter().cloned().flatten());
            Result::<_>::Ok(all)
        };
        let mut nested = Vec::new();
        for splits in &self.nested[1..] {
            nested.push(Splits::from_lengths(listed(&runs)?.into_iter().map(|row| splits.row(row).len())));
            runs.iter_mut().for_each(|run| *run = splits.span(run.clone()));
        }
        Ok(Self { nested, values: take_rows(&self.values, &listed(&runs)?, budget)? })
    }

    /// Adds levels that arrange rows of these lengths as a dense array of `dims`.
    fn arranged(
        mut self,
        dims: &[usize],
        lengths: impl Iterator<Item = usize>,
        budget: &Budget,
    ) -> Result<Self> {
        let mut outer = Vec::new();
        for axis in 1..dims.len() {
            outer.push(Splits::from_lengths(repeated(dims[axis], &dims[..axis], budget)?));
        }
        outer.extend((!dims.is_empty()).then(|| Splits::from_lengths(lengths)));
        self.nested.splice(..0, outer);
        Ok(self)
    }

    fn output(self, cx: &mut Call) -> Result<()> {
        let (declared, dtype) = (cx.node.output_count - 1, cx.attr("Tsplits")?);
        ensure!(
            self.nested.len() == declared,
            "the result has ragged rank {}, not {declared}",
            self.nested.len()
        );
        let splits: Vec<_> = self.nested.iter().map(|splits| splits.tensor(dtype)).try_collect()?;
        cx.set_all(splits.into_iter().chain([self.values]))
    }
}

fn gather(cx: &mut Call) -> Result<()> {
    let (params, indices) =
        (Ragged::input(cx, "params_nested_splits", "params_dense_values")?, cx.input("indices")?);
    let rows = positions(&indices.to_i64s()?, params.row_count()?, "indices")?;
    params
        .contents(&rows, cx.budget)?
        .arranged(indices.dims(), rows.iter().map(|&row| params.nested[0].row(row).len()), cx.budget)?
        .output(cx)
}

fn to_sparse(cx: &mut Call) -> Result<()> {
    let Ragged { mut nested, values } = Ragged::input(cx, "rt_nested_splits", "rt_dense_values")?;
    let sizes = nested.iter().map(Splits::longest).chain(values.dims()[1..].iter().copied());
    let shape = index_vector(DType::I64, std::iter::once(nested[0].row_count()).chain(sizes))?;
    for axis in 1..values.rank() {
        nested.push(Splits::from_lengths(repeated(values.dims()[axis], &values.dims()[..axis], cx.budget)?));
    }
    let [indices, _] = sparse_layout(&nested.iter().collect_vec(), cx.budget)?;
    cx.set_all([indices, flat(&values)?, shape])
}

fn range(cx: &mut Call) -> Result<()> {
    let inputs = [cx.input("starts")?, cx.input("limits")?, cx.input("deltas")?];
    let vectors = inputs.iter().filter(|input| input.rank() > 0).map(Tensor::dims).dedup().collect_vec();
    ensure!(matches!(vectors[..], [] | [[_]]), "the inputs must be scalars, or vectors of one length");
    let [starts, limits, deltas] =
        inputs.each_ref().map(|input| broadcast(input, vectors.first().copied().unwrap_or(&[1]), cx.budget));
    let inputs = [starts?, limits?, deltas?];
    // Float to integer casts saturate, so a range that runs the wrong way is empty.
    match inputs[0].dtype() {
        DType::F64 => {
            ranges::<f64>(cx, &inputs, |start, limit, delta| ((limit - start) / delta).ceil() as usize)
        }
        dtype if dtype.is_float() => {
            ranges::<f32>(cx, &inputs, |start, limit, delta| ((limit - start) / delta).ceil() as usize)
        }
        _ => ranges::<i64>(cx, &inputs, |start, limit, delta| {
            if (limit > start) == (delta > 0) {
                limit.abs_diff(start).div_ceil(delta.unsigned_abs()) as usize
            } else {
                0
            }
        }),
    }
}

fn ranges<T: Number>(
    cx: &mut Call,
    [starts, limits, deltas]: &[Tensor; 3],
    length: fn(T, T, T) -> usize,
) -> Result<()> {
    let (dtype, starts, limits, deltas) =
        (starts.dtype(), T::load(starts)?, T::load(limits)?, T::load(deltas)?);
    ensure!(!deltas.contains(&T::zero()), "a range cannot have a step of 0");
    let splits = Splits::from_lengths(
        izip!(&*starts, &*limits, &*deltas).map(|(&start, &limit, &delta)| length(start, limit, delta)),
    );
    let bounds = splits.tensor(cx.attr("Tsplits")?)?;
    let mut values = cx.budget.with_room(splits.total())?;
    for (&start, &delta, length) in izip!(&*starts, &*deltas, splits.lengths()) {
        values.extend(std::iter::successors(Some(start), |value| Some(value.plus(delta))).take(length));
    }
    cx.set_all([bounds, T::store(values, dtype, &[splits.total()])?])
}
