//! Parsing `tf.SequenceExample`.

use itertools::{Itertools, chain};
use tensorkiln_error::{Result, ensure, invalid};
use tensorkiln_graph::PartialShape;
use tensorkiln_limits::Budget;
use tensorkiln_tensor::{ByteString, DType, Shape, Tensor, element_count};

use super::features::{Batch, Column, Request, by_component, input_keys, paired};
use super::wire::{FEATURE_LISTS, STEPS, for_each_message};
use crate::indices::{Splits, index_vector};
use crate::{Call, Registry};

pub(super) fn register(ops: &mut Registry) {
    ops.add("ParseSingleSequenceExample", |cx| parse(cx, Version::Single));
    ops.add("ParseSequenceExample", |cx| parse(cx, Version::One));
    ops.add("ParseSequenceExampleV2", |cx| parse(cx, Version::Two));
}

#[derive(Clone, Copy, PartialEq)]
enum Version {
    /// One example, and no lengths among the outputs.
    Single,
    /// Keys are attrs.
    One,
    /// Has ragged features.
    Two,
}

fn parse(cx: &mut Call, version: Version) -> Result<()> {
    const OPTIONAL: &str = "feature_list_dense_missing_assumed_empty";
    let serialized = match version {
        Version::Single => cx.input_of_rank("serialized", 0)?,
        _ => cx.input("serialized")?,
    };
    let batch = Batch::new(serialized, Some(cx.input("debug_name")?))?;
    let keys = |name: &str| if version == Version::One { cx.attr(name) } else { input_keys(cx, name) };
    let sparse = |part| {
        paired(keys(&format!("{part}_sparse_keys"))?, cx.attr::<Vec<DType>>(&format!("{part}_sparse_types"))?)
    };
    let ragged = |part| {
        if version != Version::Two {
            return Ok(Vec::new());
        }
        let types = |kind| cx.attr::<Vec<DType>>(&format!("{part}_ragged_{kind}_types"));
        paired(keys(&format!("{part}_ragged_keys"))?, paired(types("value")?, types("split")?)?)
    };

    let defaults = paired(cx.attr("context_dense_shapes")?, cx.inputs("context_dense_defaults")?)?;
    let dense = paired(keys("context_dense_keys")?, defaults)?;
    let mut outputs = Request { sparse: sparse("context")?, dense, ragged: ragged("context")? }
        .parse(&batch, true, cx.budget)?;

    let dense_keys = keys("feature_list_dense_keys")?;
    let optional = if version == Version::Two {
        cx.input(OPTIONAL)?.as_slice::<bool>()?.to_vec()
    } else {
        let listed: foldhash::HashSet<ByteString> = keys(OPTIONAL)?.into_iter().collect();
        dense_keys.iter().map(|key| listed.contains(key)).collect()
    };
    let layouts = paired(cx.attr("feature_list_dense_types")?, cx.attr("feature_list_dense_shapes")?)?;
    let (sparse, dense, ragged) =
        (sparse("feature_list")?, paired(dense_keys, paired(layouts, optional)?)?, ragged("feature_list")?);
    let list_keys =
        chain!(sparse.iter().map(|x| &x.0), dense.iter().map(|x| &x.0), ragged.iter().map(|x| &x.0));
    let mut columns = batch.columns(FEATURE_LISTS, &list_keys.collect_vec(), cx.budget)?.into_iter();

    let tensors = sparse.iter().zip(&mut columns).map(|((_, dtype), column)| {
        let list = List::read(&column, *dtype, true)?;
        batch.sparse(list.values, &[&list.steps, &list.values_of_steps], cx.budget)
    });
    outputs.extend(by_component(tensors.try_collect()?));
    let tensors = dense.iter().zip(&mut columns).map(|((_, ((dtype, shape), optional)), column)| {
        List::read(&column, *dtype, *optional)?
            .dense(&batch, shape, cx.budget)
            .map_err(|error| column.blame(error))
    });
    outputs.extend(
        by_component(tensors.try_collect()?)
            .take(dense.len() * if version == Version::Single { 1 } else { 2 }),
    );
    let tensors = ragged.iter().zip(columns).map(|((_, (dtype, split_type)), column)| {
        let list = List::read(&column, *dtype, true)?;
        Ok([
            list.values,
            batch.splits(&list.steps, *split_type, true)?,
            list.values_of_steps.tensor(*split_type)?,
        ])
    });
    outputs.extend(by_component(tensors.collect::<Result<_>>()?));
    cx.set_all(outputs)
}

/// One feature list of every example.
struct List {
    values: Tensor,
    steps: Splits,
    values_of_steps: Splits,
    values_of_examples: Splits,
}

impl List {
    fn read(column: &Column, dtype: DType, optional: bool) -> Result<Self> {
        let (mut steps, mut values_of_steps) = (Splits::default(), Splits::default());
        let (values, values_of_examples) = column.gather(dtype, |values, entry, example| {
            ensure!(optional || entry.is_some(), "the list is missing");
            for_each_message(entry.unwrap_or_default(), STEPS, |feature| {
                values.read(feature, example).map(|count| values_of_steps.push(count))
            })?;
            steps.end_row(values_of_steps.row_count());
            Ok(())
        })?;
        Ok(Self { values, steps, values_of_steps, values_of_examples })
    }

    /// The padded values, and the number of steps in each example.
    fn dense(&self, batch: &Batch, shape: &PartialShape, budget: &Budget) -> Result<[Tensor; 2]> {
        let dims = shape.fully_known().ok_or_else(|| invalid!("the shape {shape} is not fully known"))?;
        let len = element_count(&dims)?;
        if let Some(count) = self.values_of_steps.lengths().find(|&count| count != len) {
            return Err(invalid!("a step's {count} values do not fill the shape {shape}"));
        }
        let zero = Tensor::zeros(Shape::scalar(self.values.dtype()))?;
        let values = batch.padded(
            &self.values,
            &self.values_of_examples,
            self.steps.longest(),
            &dims,
            &zero,
            budget,
        )?;
        Ok([values, index_vector(DType::I64, self.steps.lengths())?.reshaped(&batch.dims(&[]))?])
    }
}
