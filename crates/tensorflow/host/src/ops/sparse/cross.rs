//! Feature crosses: for each row, every way to pick one value from each input, joined or hashed.

use std::iter::zip;

use itertools::Itertools;
use tensorkiln_error::{Result, ensure, invalid};
use tensorkiln_limits::Budget;
use tensorkiln_tensor::{ByteString, DType, Tensor};

use super::Sparse;
use crate::hashes::{concatenate, fingerprint, keyed};
use crate::indices::{Splits, group_positions, positions, sparse_layout};
use crate::rows::take_rows;
use crate::text::StringsBuilder;
use crate::{Call, Registry};

const SEPARATOR: &[u8] = b"_X_";

pub(super) fn register(ops: &mut Registry) {
    ops.add("SparseCross", |cx| sparse_cross(cx, by_attrs));
    ops.add("SparseCrossV2", |cx| {
        sparse_cross(cx, |cx, cross| cross.joined(&cx.scalar::<ByteString>("sep")?, cx.budget))
    });
    ops.add("SparseCrossHashed", |cx| sparse_cross(cx, salted));
    ops.add("RaggedCross", ragged_cross);
}

/// The `i64` or string values of one input, by row.
struct Feature {
    values: Tensor,
    rows: Splits,
    is_dense: bool,
}

impl Feature {
    fn sparse(sparse: &Sparse, budget: &Budget) -> Result<Self> {
        ensure!(sparse.rank() == 2, "a crossed input must have rank 2, not the shape {:?}", sparse.dims);
        let rows =
            positions(&sparse.entries().map(|index| index[0]).collect_vec(), sparse.dims[0], "indices")?;
        let (order, rows) = group_positions(&rows, sparse.dims[0], budget)?;
        Ok(Self { values: take_rows(&sparse.values, &order, budget)?, rows, is_dense: false })
    }

    fn dense(values: Tensor, budget: &Budget) -> Result<Self> {
        let &[count, width] = values.dims() else {
            return Err(invalid!("the crossed input {} is not a matrix", values.shape()));
        };
        Ok(Self {
            values,
            rows: Splits::from_lengths(crate::rows::repeated(width, &[count], budget)?),
            is_dense: true,
        })
    }

    fn texts(&self) -> Result<Vec<ByteString>> {
        match self.values.dtype() {
            DType::String => Ok(self.values.as_slice()?.to_vec()),
            _ => Ok(self.values.as_slice::<i64>()?.iter().map(|value| value.to_string().into()).collect()),
        }
    }

    fn hashes(&self, of_text: impl Fn(&[u8]) -> u64, of_integer: impl Fn(i64) -> u64) -> Result<Vec<u64>> {
        match self.values.dtype() {
            DType::String => {
                Ok(self.values.as_slice::<ByteString>()?.iter().map(|text| of_text(text)).collect())
            }
            _ => Ok(self.values.as_slice()?.iter().copied().map(of_integer).collect()),
        }
    }
}

struct Cross {
    features: Vec<Feature>,
    rows: Splits,
}

impl Cross {
    fn new(features: Vec<Feature>) -> Result<Self> {
        let counts = features.iter().map(|feature| feature.rows.row_count()).collect_vec();
        ensure!(counts.iter().all_equal(), "the crossed inputs have different numbers of rows: {counts:?}");
        let size = |row| {
            features.iter().fold(1usize, |size, feature| size.saturating_mul(feature.rows.row(row).len()))
        };
        Ok(Self { rows: Splits::from_lengths((0..counts.first().copied().unwrap_or(0)).map(size)), features })
    }

    /// Visits each pick as a position in every feature's values. The last feature varies fastest.
    fn for_each(&self, mut visit: impl FnMut(&[usize]) -> Result<()>) -> Result<()> {
        let mut picked = vec![0; self.features.len()];
        for (row, count) in self.rows.lengths().enumerate() {
            zip(&mut picked, &self.features).for_each(|(at, feature)| *at = feature.rows.row(row).start);
            for _ in 0..count {
                visit(&picked)?;
                for (at, feature) in zip(&mut picked, &self.features).rev() {
                    let choices = feature.rows.row(row);
                    *at = if *at + 1 < choices.end { *at + 1 } else { choices.start };
                    if *at != choices.start {
                        break;
                    }
                }
            }
        }
        Ok(())
    }

    fn joined(&self, separator: &[u8], budget: &Budget) -> Result<Tensor> {
        let texts: Vec<_> = self.features.iter().map(Feature::texts).try_collect()?;
        let mut output = StringsBuilder::with_count(self.rows.total(), budget)?;
        self.for_each(|picked| output.join(zip(&texts, picked).map(|(texts, &at)| &texts[at]), separator))?;
        output.finish_vector()
    }

    /// With no buckets, the hash is only made positive.
    fn hashed(
        &self,
        seed: Option<u64>,
        buckets: i64,
        hashes: impl Fn(&Feature) -> Result<Vec<u64>>,
        budget: &Budget,
    ) -> Result<Tensor> {
        let hashes: Vec<_> = self.features.iter().map(hashes).try_collect()?;
        let (buckets, mut output) =
            (if buckets > 0 { buckets } else { i64::MAX }, budget.with_room(self.rows.total())?);
        self.for_each(|picked| {
            let hash = seed
                .into_iter()
                .chain(zip(&hashes, picked).map(|(hashes, &at)| hashes[at]))
                .reduce(concatenate);
            output.push((hash.unwrap_or(0) % buckets as u64) as i64);
            Ok(())
        })?;
        Ok(Tensor::vector(output))
    }
}

/// An integer is its own hash here.
fn plain_hashes(feature: &Feature) -> Result<Vec<u64>> {
    feature.hashes(fingerprint, |value| value as u64)
}

fn by_attrs(cx: &Call, cross: &Cross) -> Result<Tensor> {
    let dtype: DType = cx.attr("out_type").or_else(|_| cx.attr("out_values_type"))?;
    if dtype == DType::String {
        return cross.joined(SEPARATOR, cx.budget);
    }
    cross.hashed(Some(cx.attr::<i64>("hash_key")? as u64), cx.attr("num_buckets")?, plain_hashes, cx.budget)
}

fn salted(cx: &Call, cross: &Cross) -> Result<Tensor> {
    let (buckets, salt) = (cx.int("num_buckets")?, cx.input("salt")?.to_i64s()?);
    let &[first, second] = &salt[..] else {
        return Err(invalid!("`salt` must be two numbers, not {salt:?}"));
    };
    let strong: bool = cx.scalar("strong_hash")?;
    let hash =
        |bytes: &[u8]| if strong { keyed([first as u64, second as u64], bytes) } else { fingerprint(bytes) };
    cross.hashed(
        None,
        buckets,
        |feature| match feature.is_dense && !strong {
            true => plain_hashes(feature),
            // TensorFlow reads only an integer's low half here.
            false => feature.hashes(hash, |value| hash(&(value as u32).to_le_bytes())),
        },
        cx.budget,
    )
}

fn sparse_cross(cx: &mut Call, values: fn(&Call, &Cross) -> Result<Tensor>) -> Result<()> {
    let (sparse, dense) = (Sparse::inputs(cx, ["indices", "values", "shapes"])?, cx.inputs("dense_inputs")?);
    let cross = Cross::new(
        sparse
            .iter()
            .map(|it| Feature::sparse(it, cx.budget))
            .chain(dense.into_iter().map(|it| Feature::dense(it, cx.budget)))
            .try_collect()?,
    )?;
    let values = values(cx, &cross)?;
    let [indices, shape] = sparse_layout(&[&cross.rows], cx.budget)?;
    cx.set_all([indices, values, shape])
}

fn ragged_cross(cx: &mut Call) -> Result<()> {
    let ragged = zip(cx.inputs("ragged_values")?, cx.inputs("ragged_row_splits")?);
    let mut ragged = ragged.map(|(values, splits)| {
        Ok(Feature { rows: Splits::read(&splits, values.len())?, values, is_dense: false })
    });
    let sparse = Sparse::inputs(cx, ["sparse_indices", "sparse_values", "sparse_shape"])?;
    let mut sparse = sparse.iter().map(|it| Feature::sparse(it, cx.budget));
    let mut dense = cx.inputs("dense_inputs")?.into_iter().map(|it| Feature::dense(it, cx.budget));
    let order: &str = cx.attr("input_order")?;
    let features = order.chars().map(|kind| match kind {
        'R' => ragged.next(),
        'S' => sparse.next(),
        'D' => dense.next(),
        _ => None,
    });
    let features =
        features.collect::<Option<Vec<_>>>().filter(|_| ragged.chain(sparse).chain(dense).next().is_none());
    let features = features.ok_or_else(|| invalid!("the order {order:?} does not name each input once"))?;
    let cross = Cross::new(features.into_iter().try_collect()?)?;
    cx.set_all([by_attrs(cx, &cross)?, cross.rows.tensor(cx.attr("out_row_splits_type")?)?])
}
