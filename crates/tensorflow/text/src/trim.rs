//! Cutting several segments of each example to one length in all, taking from each in turn.

use std::iter::zip;
use std::ops::Range;

use itertools::Itertools;
use tensorkiln_error::{Result, ensure};
use tensorkiln_host::kit::{Splits, take_rows};
use tensorkiln_host::{Call, Registry};
use tensorkiln_tensor::Tensor;

pub fn register(ops: &mut Registry) {
    ops.add("TFText>RoundRobinTrim", |cx| {
        let (mut values, mut splits) = (Vec::new(), Vec::new());
        for (segment, kept) in kept_runs(cx)? {
            splits.push(Splits::from_lengths(kept.iter().map(Range::len)).tensor(cx.attr("Tsplits")?)?);
            values.push(take_rows(&segment, &kept.into_iter().flatten().collect_vec(), cx.budget)?);
        }
        cx.set_all(values.into_iter().chain(splits))
    });
    ops.add("TFText>RoundRobinGenerateMasks", |cx| {
        let masks = kept_runs(cx)?.into_iter().map(|(segment, kept)| {
            let mut mask = vec![false; segment.len()];
            kept.into_iter().for_each(|run| mask[run].fill(true));
            Tensor::vector(mask)
        });
        cx.set_all(masks)
    });
}

/// Each segment's values, and for each example those that stay.
fn kept_runs(cx: &Call) -> Result<Vec<(Tensor, Vec<Range<usize>>)>> {
    let limit = cx.scalar::<i32>("max_sequence_length")?.max(0) as usize;
    let mut segments = Vec::new();
    for (values, splits) in zip(cx.inputs("input_values")?, cx.inputs("input_row_splits")?) {
        let rows = Splits::read(&splits, values.len())?.rows().collect_vec();
        segments.push((values.reshaped(&[values.len()])?, rows));
    }
    let counts = segments.iter().map(|(_, rows)| rows.len()).dedup().collect_vec();
    ensure!(counts.len() == 1, "the segments have different numbers of rows: {counts:?}");
    let mut lengths = Vec::new();
    for example in 0..counts[0] {
        lengths.clear();
        lengths.extend(segments.iter().map(|(_, rows)| rows[example].len()));
        let Some((rounds, mut spare)) = whole_rounds(&mut lengths, limit) else { continue };
        for row in segments.iter_mut().map(|(_, rows)| &mut rows[example]).filter(|row| row.len() > rounds) {
            row.end = row.start + rounds + spare.min(1);
            spare = spare.saturating_sub(1);
        }
    }
    Ok(segments)
}

/// How many rounds there is room for, and how much is left for one more. Nothing if all fits.
fn whole_rounds(lengths: &mut [usize], mut room: usize) -> Option<(usize, usize)> {
    lengths.sort_unstable();
    for (shorter, &length) in lengths.iter().enumerate() {
        let takers = lengths.len() - shorter;
        if length > room / takers {
            return Some((room / takers, room % takers));
        }
        room -= length;
    }
    None
}
