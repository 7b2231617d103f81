//! Datasets that call a function on each element.

use std::collections::VecDeque;
use std::num::NonZero;

use tensorkiln_error::{Result, ensure};

use super::batches::batched;
use super::{Closure, Cursor, Dataset, Datasets, Element, Pull, Size, kept, positive};
use crate::Call;

pub(super) fn register(ops: &mut Datasets) {
    ops.add(&["MapDataset", "ParallelMapDataset", "ParallelMapDatasetV2"], map);
    ops.add(&["MapAndBatchDataset"], |cx| batched(cx, map(cx)?));
    ops.add(&["FilterDataset", "ParallelFilterDataset"], |cx| filter(cx, false));
    ops.add(&["TakeWhileDataset"], |cx| filter(cx, true));
    ops.add(&["ScanDataset"], scan);
    ops.add(&["FlatMapDataset"], |cx| interleave(cx, 1, usize::MAX));
    let interleaving = [
        "InterleaveDataset",
        "ParallelInterleaveDatasetV2",
        "ParallelInterleaveDatasetV3",
        "ParallelInterleaveDatasetV4",
    ];
    ops.add(&interleaving, |cx| {
        const AUTOTUNE: i64 = -1;
        let cycle = match cx.int("cycle_length")? {
            AUTOTUNE => std::thread::available_parallelism().map_or(1, NonZero::get),
            _ => positive(cx, "cycle_length")?,
        };
        interleave(cx, cycle, positive(cx, "block_length")?)
    });
}

/// The size of a dataset that has an element for each of its input's, if the op vouches for that.
fn same_size(cx: &Call, input: &Dataset) -> Result<Size> {
    Ok(if cx.attr("preserve_cardinality")? { input.size } else { Size::Unknown })
}

fn map(cx: &Call) -> Result<Dataset> {
    let (input, function) = (Dataset::input(cx)?, Closure::new(cx, "f", "other_arguments")?);
    Ok(Dataset::new(same_size(cx, &input)?, move || {
        let (mut input, function) = (input.start(), function.clone());
        move |pull: Pull| input.next(pull)?.map(|element| function.call(element, pull)).transpose()
    }))
}

fn filter(cx: &Call, ends_at_first_miss: bool) -> Result<Dataset> {
    let (input, predicate) = (Dataset::input(cx)?, Closure::new(cx, "predicate", "other_arguments")?);
    Ok(Dataset::new(Size::Unknown, move || {
        let (mut input, predicate) = (input.start(), predicate.clone());
        move |pull: Pull| {
            while let Some(element) = input.next(pull)? {
                if predicate.scalar(element.clone(), pull)? {
                    return Ok(Some(element));
                } else if ends_at_first_miss {
                    break;
                }
            }
            Ok(None)
        }
    }))
}

fn scan(cx: &Call) -> Result<Dataset> {
    let (input, function) = (Dataset::input(cx)?, Closure::new(cx, "f", "other_arguments")?);
    let initial = kept(cx.values("initial_state")?)?;
    Ok(Dataset::new(same_size(cx, &input)?, move || {
        let (mut input, function, mut state) = (input.start(), function.clone(), initial.clone());
        move |pull: Pull| {
            let Some(element) = input.next(pull)? else { return Ok(None) };
            let mut results = function.call([state.clone(), element].concat(), pull)?;
            ensure!(results.len() > state.len(), "the function must give the next state and an element");
            let element = results.split_off(state.len());
            state = results;
            Ok(Some(element))
        }
    }))
}

fn interleave(cx: &Call, cycle: usize, block: usize) -> Result<Dataset> {
    let function = Closure::new(cx, "f", "other_arguments")?;
    Ok(interleaved(Dataset::input(cx)?, cycle, block, move |element, pull| {
        Dataset::returned(function.call(element, pull)?)
    }))
}

/// Makes a dataset of each element, keeps `cycle` of those open, and takes `block` elements from each in turn.
pub(super) fn interleaved(
    input: Dataset,
    cycle: usize,
    block: usize,
    expand: impl Fn(Element, Pull) -> Result<Dataset> + Clone + Send + Sync + 'static,
) -> Dataset {
    Dataset::new(Size::Unknown, move || {
        let (mut input, expand) = (input.start(), expand.clone());
        // Those whose turn is next come first. A place is empty until its turn comes.
        let (mut places, mut unopened, mut taken) = (VecDeque::<Option<Cursor>>::new(), cycle, 0);
        move |pull: Pull| loop {
            if taken == 0 && unopened > 0 {
                unopened -= 1;
                places.push_front(None);
            }
            let Some(place) = places.front_mut() else { return Ok(None) };
            if place.is_none() {
                *place =
                    input.next(pull)?.map(|element| expand(element, pull)).transpose()?.map(|it| it.start());
            }
            let Some(cursor) = place else {
                (unopened, _) = (0, places.pop_front());
                continue;
            };
            let element = cursor.next(pull)?;
            taken += 1;
            if element.is_none() {
                *place = None;
            }
            if element.is_none() || taken == block {
                taken = 0;
                places.rotate_left(1);
            }
            if element.is_some() {
                return Ok(element);
            }
        }
    })
}
