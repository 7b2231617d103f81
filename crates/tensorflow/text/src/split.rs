//! Dividing text without a vocabulary.

mod code_points;
mod labels;
mod pattern;

use std::iter::zip;
use std::ops::Range;

use tensorkiln_error::{Result, ensure};
use tensorkiln_host::kit::Splits;
use tensorkiln_host::{Call, Registry};
use tensorkiln_tensor::{ByteString, DType, Tensor};

use crate::chars;
use crate::spans::{BYTES_PER_TOKEN, Spans};

pub fn register(ops: &mut Registry) {
    code_points::register(ops);
    labels::register(ops);
    pattern::register(ops);
    ops.add("TFText>WhitespaceTokenizeWithOffsetsV2", at_spaces);
    ops.add("TFText>ByteSplitWithOffsets", into_bytes);
    ops.add("TFText>ByteSplitByOffsets", by_offsets);
}

/// Visits the words between the characters that have their bit set in `spaces`.
///
/// As in tensorflow-text, a word also keeps all but the last byte of the space after it.
#[inline]
pub fn words(text: &[u8], spaces: &[u8], mut visit: impl FnMut(Range<usize>)) {
    let is_space = |c: char| spaces.get(c as usize / 8).is_some_and(|bits| bits >> (c as u32 % 8) & 1 == 1);
    let mut start = None;
    for (c, bytes) in chars::all(text) {
        if !c.is_some_and(is_space) {
            start.get_or_insert(bytes.start);
        } else if let Some(start) = start.take() {
            visit(start..bytes.end - 1);
        }
    }
    if let Some(start) = start {
        visit(start..text.len());
    }
}

fn at_spaces(cx: &mut Call) -> Result<()> {
    let (input, spaces) = (cx.input_of_rank("input_values", 1)?, cx.scalar::<ByteString>("input_config")?);
    let (texts, mut spans) = (input.as_slice::<ByteString>()?, Spans::new(cx.budget));
    for text in texts {
        words(text, &spaces, |word| spans.push(word));
        spans.end_row()?;
    }
    let [starts, ends] = spans.offsets(cx, ["output_start_offsets", "output_end_offsets"], DType::I32)?;
    cx.set_all([spans.cut(texts), spans.rows.tensor(DType::I64)?, starts, ends])
}

fn into_bytes(cx: &mut Call) -> Result<()> {
    let input = cx.input_of_rank("input_values", 1)?;
    let (mut bytes, mut spans) = (Vec::new(), Spans::new(cx.budget));
    for text in input.as_slice::<ByteString>()? {
        cx.budget.admit(text.len().saturating_mul(BYTES_PER_TOKEN))?;
        bytes.extend_from_slice(text);
        spans.all.extend((0..text.len()).map(|start| start..start + 1));
        spans.end_row()?;
    }
    let [starts, ends] = spans.offsets(cx, ["output_start_offsets", "output_end_offsets"], DType::I32)?;
    cx.set_all([Tensor::vector(bytes), spans.rows.tensor(DType::I64)?, starts, ends])
}

fn by_offsets(cx: &mut Call) -> Result<()> {
    let input = cx.input_of_rank("input_values", 1)?;
    let (starts, ends) =
        (cx.input_of_rank("input_start_offsets", 1)?, cx.input_of_rank("input_end_offsets", 1)?);
    ensure!(starts.len() == ends.len(), "there are {} starts, but {} ends", starts.len(), ends.len());
    let rows = Splits::read(&cx.input("input_row_splits")?, starts.len())?;
    ensure!(
        rows.row_count() == input.len(),
        "{} strings have {} rows of offsets",
        input.len(),
        rows.row_count()
    );
    let (texts, starts, ends) =
        (input.as_slice::<ByteString>()?, starts.as_slice::<i32>()?, ends.as_slice::<i32>()?);
    let mut spans = Spans::new(cx.budget);
    for (text, row) in zip(texts, rows.rows()) {
        for (&start, &end) in zip(&starts[row.clone()], &ends[row]) {
            let fits = 0 <= start && start <= end && end as usize <= text.len();
            ensure!(fits, "[{start}, {end}) is no range in a string of {} bytes", text.len());
            spans.push(start as usize..end as usize);
        }
        spans.end_row()?;
    }
    cx.set_all([spans.cut(texts), spans.rows.tensor(DType::I64)?])
}
