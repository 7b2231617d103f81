//! Dividing rows of code points, at spaces or where the script changes.

use itertools::Itertools;
use tensorkiln_error::Result;
use tensorkiln_host::kit::{Splits, script_of};
use tensorkiln_host::{Call, Registry};
use tensorkiln_tensor::{DType, Tensor};

use crate::spans::Spans;

pub fn register(ops: &mut Registry) {
    ops.add("WhitespaceTokenizeWithOffsets", |cx| divide(cx, false, |a, b| is_space(a) == is_space(b)));
    ops.add("UnicodeScriptTokenizeWithOffsets", |cx| {
        let keeps_spaces: bool = cx.attr("keep_whitespace")?;
        let kind = |code| (script_of(code), keeps_spaces && is_space(code));
        divide(cx, keeps_spaces, |a, b| kind(a) == kind(b))
    });
}

fn is_space(code: i32) -> bool {
    char::from_u32(code as u32).is_some_and(char::is_whitespace)
}

/// Each run of alike code points is a token, unless dropping its spaces leaves nothing.
fn divide(cx: &mut Call, keeps_spaces: bool, are_alike: impl Fn(i32, i32) -> bool) -> Result<()> {
    let (input, splits_type) = (cx.input("input_values")?, cx.attr("Tsplits")?);
    let (codes, rows) = (input.as_slice::<i32>()?, Splits::read(&cx.input("input_splits")?, input.len())?);
    let (mut kept, mut tokens, mut spans) =
        (Vec::with_capacity(codes.len()), Splits::default(), Spans::new(cx.budget));
    let is_kept = |code: &i32| keeps_spaces || !is_space(*code);
    for row in rows.rows() {
        let mut offset = 0;
        for run in codes[row].chunk_by(|&a, &b| are_alike(a, b)) {
            if let Some((first, last)) =
                run.iter().position(is_kept).zip(run.iter().positions(is_kept).next_back())
            {
                kept.extend(run.iter().copied().filter(is_kept));
                tokens.end_row(kept.len());
                spans.push(offset + first..offset + last + 1);
            }
            offset += run.len();
        }
        spans.end_row()?;
    }
    let [starts, ends] = spans.offsets(cx, ["output_offset_starts", "output_offset_limits"], DType::I64)?;
    cx.set_all([
        Tensor::vector(kept),
        tokens.tensor(splits_type)?,
        starts,
        ends,
        spans.rows.tensor(splits_type)?,
    ])
}
