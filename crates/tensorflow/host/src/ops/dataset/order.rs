//! Datasets that choose among the elements of others, or put them together.

use std::sync::{Arc, OnceLock};

use itertools::Itertools;
use rustc_hash::FxHashSet;
use tensorkiln_error::{ErrorKind, Result, ensure, invalid, unsupported};
use tensorkiln_graph::encode_tensor;
use tensorkiln_tensor::ByteString;

use super::{Cursor, Dataset, Datasets, Element, Pull, Size, count, positive};
use crate::Call;

/// These only say how TensorFlow should go about the work.
const HINTS: &[&str] = &[
    "FinalizeDataset",
    "MaxIntraOpParallelismDataset",
    "ModelDataset",
    "NonSerializableDataset",
    "OptimizeDataset",
    "OptimizeDatasetV2",
    "OptionsDataset",
    "PrefetchDataset",
    "PrivateThreadPoolDataset",
    "RewriteDataset",
];

pub(super) fn register(ops: &mut Datasets) {
    ops.add(HINTS, Dataset::input);
    ops.add(&["TakeDataset"], take);
    ops.add(&["SkipDataset"], skip);
    ops.add(&["ShardDataset"], shard);
    ops.add(&["RepeatDataset"], |cx| Ok(repeated(Dataset::input(cx)?, count(cx)?)));
    ops.add(&["ConcatenateDataset"], concatenate);
    ops.add(&["ZipDataset"], zip);
    ops.add(&["DirectedInterleaveDataset"], chosen_by_selector);
    ops.add(&["UniqueDataset"], unique);
    ops.add(&["CacheDataset", "CacheDatasetV2"], cache);
    ops.add(&["IgnoreErrorsDataset"], ignore_errors);
    ops.add(&["AssertCardinalityDataset"], assert_size);
}

fn take(cx: &Call) -> Result<Dataset> {
    let input = Dataset::input(cx)?;
    let Some(count) = count(cx)? else { return Ok(input) };
    let size =
        if input.size == Size::Infinite { Size::Known(count) } else { input.size.map(|it| it.min(count)) };
    Ok(Dataset::new(size, move || {
        let (mut input, mut left) = (input.start(), count);
        move |pull: Pull| if left == 0 { Ok(None) } else { input.next(pull).inspect(|_| left -= 1) }
    }))
}

fn skip(cx: &Call) -> Result<Dataset> {
    let Some(count) = count(cx)? else { return Ok(Dataset::of_elements(Vec::new())) };
    Ok(spaced(Dataset::input(cx)?, count, 1))
}

fn shard(cx: &Call) -> Result<Dataset> {
    let (shards, index) = (positive(cx, "num_shards")?, cx.int("index")?);
    ensure!((0..shards as i64).contains(&index), "`index` is {index}, which is outside [0, {shards})");
    Ok(spaced(Dataset::input(cx)?, index as usize, shards))
}

/// The elements at `first`, and at every `step` from there.
fn spaced(input: Dataset, first: usize, step: usize) -> Dataset {
    Dataset::new(input.size.map(|size| size.saturating_sub(first).div_ceil(step)), move || {
        let (mut input, mut gap) = (input.start(), first);
        move |pull: Pull| {
            input.skip(std::mem::replace(&mut gap, step - 1), pull)?;
            input.next(pull)
        }
    })
}

/// Each element of the first input says which of the others gives the next one.
fn chosen_by_selector(cx: &Call) -> Result<Dataset> {
    let (selector, stops_early): (_, bool) = (Dataset::input(cx)?, cx.attr("stop_on_empty_dataset")?);
    let inputs: Vec<_> = cx.values("data_input_datasets")?.iter().map(Dataset::of).try_collect()?;
    let size = if inputs.iter().any(|it| it.size == Size::Infinite) { Size::Infinite } else { Size::Unknown };
    Ok(Dataset::new(size, move || {
        let (mut selector, mut inputs) = (selector.start(), inputs.iter().map(Dataset::start).collect_vec());
        move |pull: Pull| {
            while let Some(choice) = selector.next(pull)? {
                let [choice] = &choice[..] else { return Err(invalid!("a choice must be one number")) };
                let (choice, count) = (choice.as_tensor()?.to_scalar::<i64>()?, inputs.len());
                ensure!((0..count as i64).contains(&choice), "the choice {choice} is outside [0, {count})");
                let element = inputs[choice as usize].next(pull)?;
                if element.is_some() || stops_early || inputs.iter().all(Cursor::has_ended) {
                    return Ok(element);
                }
            }
            Ok(None)
        }
    }))
}

pub(super) fn repeated(input: Dataset, times: Option<usize>) -> Dataset {
    let size = match (input.size, times) {
        (Size::Known(0), _) | (_, Some(0)) => Size::Known(0),
        (size, Some(times)) => size.map(|size| size.saturating_mul(times)),
        (_, None) => Size::Infinite,
    };
    Dataset::new(size, move || {
        let (input, mut pass, mut left) = (input.clone(), Cursor(None), times);
        move |pull: Pull| loop {
            if let Some(element) = pass.next(pull)? {
                return Ok(Some(element));
            }
            if left == Some(0) {
                return Ok(None);
            }
            (pass, left) = (input.start(), left.map(|left| left - 1));
            // A pass that gives nothing ends a repetition that has no other end.
            match pass.next(pull)? {
                None if left.is_some() => {}
                first => return Ok(first),
            }
        }
    })
}

fn concatenate(cx: &Call) -> Result<Dataset> {
    let (first, second) = (Dataset::input(cx)?, Dataset::of(cx.value("another_dataset")?)?);
    let size = match (first.size, second.size) {
        (Size::Infinite, _) | (_, Size::Infinite) => Size::Infinite,
        (Size::Known(size), other) => other.map(|other| other.saturating_add(size)),
        (Size::Unknown, _) => Size::Unknown,
    };
    Ok(Dataset::new(size, move || {
        let (mut first, mut second) = (first.start(), second.start());
        move |pull: Pull| first.next(pull)?.map_or_else(|| second.next(pull), |element| Ok(Some(element)))
    }))
}

fn zip(cx: &Call) -> Result<Dataset> {
    let inputs: Vec<_> = cx.all_values().iter().map(Dataset::of).try_collect()?;
    let size = inputs.iter().fold(Size::Infinite, |size, input| match (size, input.size) {
        (Size::Infinite, other) | (other, Size::Infinite) => other,
        (Size::Known(size), other) => other.map(|other| other.min(size)),
        (Size::Unknown, _) => Size::Unknown,
    });
    Ok(Dataset::new(size, move || {
        let mut inputs = inputs.iter().map(Dataset::start).collect_vec();
        move |pull: Pull| {
            let parts =
                inputs.iter_mut().map(|input| input.next(pull)).collect::<Result<Option<Vec<_>>>>()?;
            Ok(parts.map(|parts| parts.concat()))
        }
    }))
}

fn unique(cx: &Call) -> Result<Dataset> {
    let input = Dataset::input(cx)?;
    Ok(Dataset::new(Size::Unknown, move || {
        let (mut input, mut seen) = (input.start(), FxHashSet::default());
        move |pull: Pull| {
            while let Some(element) = input.next(pull)? {
                pull.admit(seen.len(), &element)?;
                let key: Vec<_> = element.iter().map(|it| encode_tensor(it.as_tensor()?)).try_collect()?;
                if seen.insert(key) {
                    return Ok(Some(element));
                }
            }
            Ok(None)
        }
    }))
}

/// Once a pass has come to the end, later ones give what it gave.
fn cache(cx: &Call) -> Result<Dataset> {
    if !cx.scalar::<ByteString>("filename")?.is_empty() {
        return Err(unsupported!("a dataset can be cached only in memory, and not in a file"));
    }
    let (input, cached) = (Dataset::input(cx)?, Arc::new(OnceLock::<Dataset>::new()));
    Ok(Dataset::new(input.size, move || {
        let mut seen = cached.get().is_none().then(Vec::<Element>::new);
        let (mut input, cached) = (cached.get().unwrap_or(&input).start(), cached.clone());
        move |pull: Pull| {
            let element = input.next(pull)?;
            match (&mut seen, &element) {
                (Some(seen), Some(element)) => {
                    pull.admit(seen.len(), element).map(|()| seen.push(element.clone()))?
                }
                (Some(seen), None) => _ = cached.set(Dataset::of_elements(std::mem::take(seen))),
                (None, _) => {}
            }
            Ok(element)
        }
    }))
}

/// Only what is wrong with the data is passed over: a missing op or a limit still ends the call.
fn ignore_errors(cx: &Call) -> Result<Dataset> {
    let input = Dataset::input(cx)?;
    Ok(Dataset::new(Size::Unknown, move || {
        let mut input = input.start();
        move |pull: Pull| loop {
            match input.next(pull) {
                Err(error) if matches!(error.kind(), ErrorKind::InvalidArgument | ErrorKind::Io) => {}
                outcome => return outcome,
            }
        }
    }))
}

fn assert_size(cx: &Call) -> Result<Dataset> {
    let (input, expected) = (Dataset::input(cx)?, cx.int("cardinality")?);
    let size = usize::try_from(expected)
        .map_or(if expected == -1 { Size::Infinite } else { Size::Unknown }, Size::Known);
    Ok(Dataset::new(size, move || {
        let (mut input, mut size, mut given) = (input.start(), size, 0);
        move |pull: Pull| match (input.next(pull)?, size == Size::Known(given)) {
            (Some(element), false) => {
                given += 1;
                Ok(Some(element))
            }
            (None, true) => Ok(None),
            (last, _) => {
                let how = if last.is_some() { "more than " } else { "" };
                let error = invalid!("the dataset has {how}{given} elements, where {expected} are asserted");
                // So that it ends, if the error is ignored.
                (input, size) = (Cursor(None), Size::Known(given));
                Err(error)
            }
        }
    }))
}
