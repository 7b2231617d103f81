//! From the features of a batch of examples to sparse, dense and ragged tensors.

use itertools::{Itertools, izip};
use tensorkiln_error::{Error, Result, ensure, invalid};
use tensorkiln_graph::PartialShape;
use tensorkiln_limits::Budget;
use tensorkiln_tensor::{ByteString, DType, Shape, Tensor, element_count};

use super::wire::{Values, for_each_entry};
use crate::Call;
use crate::indices::{Splits, index_vector, sparse_layout};
use crate::rows::{copy_runs, tiled};

/// The strings of an input, be it one vector or a list of scalars.
pub fn input_keys(cx: &Call, name: &str) -> Result<Vec<ByteString>> {
    let mut keys = Vec::new();
    for tensor in cx.inputs(name)? {
        keys.extend_from_slice(tensor.as_slice()?);
    }
    Ok(keys)
}

/// The serialised examples of a call.
pub struct Batch {
    serialized: Tensor,
}

impl Batch {
    /// Checks that the examples' names, if given, are as many.
    pub fn new(serialized: Tensor, names: Option<Tensor>) -> Result<Self> {
        ensure!(
            serialized.rank() <= 1,
            "`serialized` must be a scalar or a vector, but is {}",
            serialized.shape()
        );
        if let Some(names) = names.filter(|names| !names.is_empty()) {
            ensure!(
                names.len() == serialized.len(),
                "there are {} names for {} examples",
                names.len(),
                serialized.len()
            );
        }
        Ok(Self { serialized })
    }

    /// A scalar is one example, whose results have no batch axis.
    pub fn is_single(&self) -> bool {
        self.serialized.rank() == 0
    }

    pub fn dims(&self, inner: &[usize]) -> Vec<usize> {
        [self.serialized.dims(), inner].concat()
    }

    /// The entries with these keys in one map of the examples. Of equal keys in an example, the last counts.
    pub fn columns<'a>(
        &'a self,
        map: u64,
        keys: &[&'a ByteString],
        budget: &Budget,
    ) -> Result<Vec<Column<'a>>> {
        let examples = self.serialized.as_slice::<ByteString>()?;
        let numbers: foldhash::HashMap<&[u8], usize> = keys.iter().map(|key| &key[..]).zip(0..).collect();
        let column = |key| {
            Ok(Column { key, examples, entries: crate::rows::repeated(None, &[examples.len()], budget)? })
        };
        let mut columns: Vec<Column> = keys.iter().copied().map(column).collect::<Result<_>>()?;
        for (row, example) in examples.iter().enumerate() {
            let found = for_each_entry(example, map, |key, content| {
                if let Some(&number) = numbers.get(key) {
                    columns[number].entries[row] = Some(content);
                }
            });
            found.map_err(|error| error.context(format_args!("example {row}")))?;
        }
        for (number, key) in keys.iter().enumerate().filter(|&(number, key)| numbers[&key[..]] != number) {
            columns[number].entries = columns[numbers[&key[..]]].entries.clone();
        }
        Ok(columns)
    }

    /// The indices, values and shape of a sparse tensor with a row for each example.
    pub fn sparse(&self, values: Tensor, nested: &[&Splits], budget: &Budget) -> Result<[Tensor; 3]> {
        let [indices, shape] = match nested {
            [_] if self.is_single() => {
                let indices = index_vector(DType::I64, 0..values.len())?.reshaped(&[values.len(), 1])?;
                [indices, index_vector(DType::I64, [values.len()])?]
            }
            _ => sparse_layout(&nested[usize::from(self.is_single())..], budget)?,
        };
        Ok([indices, values, shape])
    }

    /// The splits between examples. For a single one, TensorFlow's output holds nothing of use.
    pub fn splits(&self, splits: &Splits, dtype: DType, is_sequence: bool) -> Result<Tensor> {
        match self.is_single() {
            true => Tensor::zeros(Shape::new(dtype, if is_sequence { &[] } else { &[0] })?),
            false => splits.tensor(dtype),
        }
    }

    /// A tensor of shape `[batch, longest, inner...]`, with `padding` after each example's values.
    pub fn padded(
        &self,
        values: &Tensor,
        splits: &Splits,
        longest: usize,
        inner: &[usize],
        padding: &Tensor,
        budget: &Budget,
    ) -> Result<Tensor> {
        let mut output = tiled(padding, &self.dims(&[&[longest], inner].concat()), budget)?;
        let stride = output.len().checked_div(splits.row_count()).unwrap_or(0);
        copy_runs(
            &mut output,
            values,
            &splits.rows().enumerate().map(|(row, run)| (row * stride, run)).collect_vec(),
        )?;
        Ok(output)
    }
}

/// One key's content in each example that has it.
pub struct Column<'a> {
    key: &'a ByteString,
    examples: &'a [ByteString],
    entries: Vec<Option<&'a [u8]>>,
}

impl Column<'_> {
    pub fn blame(&self, error: Error) -> Error {
        error.context(format_args!("feature {:?}", String::from_utf8_lossy(self.key)))
    }

    /// Gathers values with `read`, which is given each example and its entry.
    pub fn gather(
        &self,
        dtype: DType,
        mut read: impl FnMut(&mut Values, Option<&[u8]>, &ByteString) -> Result<()>,
    ) -> Result<(Tensor, Splits)> {
        let (mut values, mut splits) = (Values::new(dtype)?, Splits::default());
        for (row, entry, example) in izip!(0usize.., &self.entries, self.examples) {
            read(&mut values, *entry, example)
                .map_err(|error| self.blame(error).context(format_args!("example {row}")))?;
            splits.end_row(values.count());
        }
        Ok((values.into_vector(), splits))
    }

    fn ragged(&self, dtype: DType) -> Result<(Tensor, Splits)> {
        self.gather(dtype, |values, entry, example| values.read(entry.unwrap_or_default(), example).map(drop))
    }

    fn fixed(&self, batch: &Batch, dims: &[usize], default: &Tensor, is_context: bool) -> Result<Tensor> {
        let len = element_count(dims)?;
        if !default.is_empty() && default.dims() != dims {
            return Err(
                self.blame(invalid!("the default {} does not have the shape {dims:?}", default.shape()))
            );
        }
        let (values, _) = self.gather(default.dtype(), |values, entry, example| {
            // A feature of no kind counts as missing, except in a sequence example's context.
            let Some(feature) = entry.filter(|feature| is_context || !feature.is_empty()) else {
                ensure!(!default.is_empty(), "it is missing, and has no default");
                return values.extend(default);
            };
            let count = values.read(feature, example)?;
            ensure!(count == len, "its {count} values do not fill the shape {dims:?}");
            Ok(())
        })?;
        values.reshaped(&batch.dims(dims))
    }

    fn variable(&self, batch: &Batch, inner: &[usize], padding: &Tensor, budget: &Budget) -> Result<Tensor> {
        if padding.len() != 1 {
            return Err(self.blame(invalid!("the padding must be one value, not {}", padding.shape())));
        }
        let stride = element_count(inner)?;
        let (values, splits) = self.gather(padding.dtype(), |values, entry, example| {
            let count = values.read(entry.unwrap_or_default(), example)?;
            ensure!(count.is_multiple_of(stride), "its {count} values do not make rows of shape {inner:?}");
            Ok(())
        })?;
        batch.padded(&values, &splits, splits.longest() / stride.max(1), inner, padding, budget)
    }
}

/// The features that an op is asked for.
#[derive(Default)]
pub struct Request {
    pub sparse: Vec<(ByteString, DType)>,
    /// With the shape and the default.
    pub dense: Vec<(ByteString, (PartialShape, Tensor))>,
    /// With the types of the values and of the splits.
    pub ragged: Vec<(ByteString, (DType, DType))>,
}

/// Pairs the entries of two lists that must be equally long.
pub fn paired<A, B>(first: Vec<A>, second: Vec<B>) -> Result<Vec<(A, B)>> {
    ensure!(
        first.len() == second.len(),
        "lists of {} and {} entries describe the same features",
        first.len(),
        second.len()
    );
    Ok(first.into_iter().zip(second).collect())
}

/// Lists the first tensor of every feature, then the second of every feature, and so on.
pub fn by_component<const N: usize>(features: Vec<[Tensor; N]>) -> impl Iterator<Item = Tensor> {
    (0..N)
        .cartesian_product(0..features.len())
        .map(move |(component, feature)| features[feature][component].clone())
}

impl Request {
    /// The tensors in the order of the ops' outputs: sparse, dense, ragged.
    pub fn parse(&self, batch: &Batch, is_context: bool, budget: &Budget) -> Result<Vec<Tensor>> {
        let keys = itertools::chain!(
            self.sparse.iter().map(|x| &x.0),
            self.dense.iter().map(|x| &x.0),
            self.ragged.iter().map(|x| &x.0)
        );
        let mut columns = batch.columns(super::wire::FEATURES, &keys.collect_vec(), budget)?.into_iter();
        let sparse = self.sparse.iter().zip(&mut columns).map(|((_, dtype), column)| {
            let (values, splits) = column.ragged(*dtype)?;
            batch.sparse(values, &[&splits], budget)
        });
        let mut outputs = by_component(sparse.try_collect()?).collect_vec();
        for ((_, (shape, default)), column) in self.dense.iter().zip(&mut columns) {
            let known = |dims: &[Option<usize>]| dims.iter().copied().collect::<Option<Vec<_>>>();
            let dense = match shape.dims() {
                Some([None, inner @ ..]) if !is_context => {
                    known(inner).map(|inner| column.variable(batch, &inner, default, budget))
                }
                _ => shape.fully_known().map(|dims| column.fixed(batch, &dims, default, is_context)),
            };
            outputs.push(
                dense
                    .ok_or_else(|| column.blame(invalid!("the shape {shape} is not known well enough")))??,
            );
        }
        let ragged = self.ragged.iter().zip(columns).map(|((_, (dtype, split_type)), column)| {
            let (values, splits) = column.ragged(*dtype)?;
            Ok([values, batch.splits(&splits, *split_type, is_context)?])
        });
        outputs.extend(by_component(ragged.collect::<Result<_>>()?));
        Ok(outputs)
    }
}
