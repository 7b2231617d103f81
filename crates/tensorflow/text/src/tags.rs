//! Between spans of text and a tag for each token: begin, outside, inside, singleton or end.

use std::iter::zip;
use std::ops::Range;

use itertools::Itertools;
use tensorkiln_error::{Result, ensure};
use tensorkiln_host::kit::{Splits, StringsBuilder};
use tensorkiln_host::{Call, Registry};
use tensorkiln_tensor::{ByteString, DType, Tensor};

pub fn register(ops: &mut Registry) {
    ops.add("TFText>OffsetsToBoiseTags", to_tags);
    ops.add("TFText>BoiseTagsToOffsets", to_offsets);
}

/// The ranges of the tokens or of the spans, and their rows.
fn ranges(cx: &Call, kind: &str) -> Result<(Vec<Range<i32>>, Splits)> {
    let [starts, ends] =
        ["begin", "end"].map(|side| cx.input_of_rank(&format!("input_{kind}_{side}_offsets"), 1));
    let (starts, ends) = (starts?, ends?);
    let rows = Splits::read(&cx.input(&format!("input_{kind}_begin_row_splits"))?, starts.len())?;
    check_rows(cx, &format!("input_{kind}_end_row_splits"), &ends, &rows)?;
    Ok((zip(starts.as_slice()?, ends.as_slice()?).map(|(&start, &end)| start..end).collect(), rows))
}

fn check_rows(cx: &Call, splits: &str, values: &Tensor, expected: &Splits) -> Result<()> {
    let rows = Splits::read(&cx.input(splits)?, values.len())?;
    ensure!(rows.rows().eq(expected.rows()), "`{splits}` gives other rows than the start offsets have");
    Ok(())
}

fn to_tags(cx: &mut Call) -> Result<()> {
    let ((tokens, token_rows), (spans, span_rows)) = (ranges(cx, "token")?, ranges(cx, "span")?);
    let (types, is_strict) =
        (cx.input("input_span_type")?, cx.scalar::<bool>("input_use_strict_boundary_mode")?);
    check_rows(cx, "input_span_type_row_splits", &types, &span_rows)?;
    ensure!(token_rows.row_count() == span_rows.row_count(), "the tokens and the spans differ in their rows");
    let (types, mut tags) = (types.as_slice::<ByteString>()?, StringsBuilder::new(cx.budget));
    for (token_row, span_row) in zip(token_rows.rows(), span_rows.rows()) {
        let mut ahead = span_row.peekable();
        for token in &tokens[token_row] {
            let mut tag = None;
            while let Some(&number) = ahead.peek().filter(|&&number| token.end > spans[number].start) {
                let span = &spans[number];
                let begins = token.start <= span.start && token.end <= span.end;
                let ends = token.start >= span.start && token.end >= span.end;
                // The letter if any, whether the span is over, and whether the token's tag is now certain.
                let (letter, is_over, is_certain) = match (begins, ends) {
                    _ if token.start >= span.end => (None, true, false),
                    (true, true) => (Some(b"S"), true, true),
                    (true, false) => ((!is_strict || token.start == span.start).then_some(b"B"), false, true),
                    (false, true) if is_strict && token.end != span.end => (None, true, true),
                    (false, true) => (Some(b"E"), true, false),
                    (false, false) if token.start >= span.start => (Some(b"I"), false, true),
                    (false, false) => (Some(b"B"), true, false),
                };
                tag = letter.map(|letter| [&letter[..], &types[number]]).or(tag);
                ahead.next_if(|_| is_over);
                if is_certain {
                    break;
                }
            }
            match tag {
                Some(parts) => tags.join(parts, b"-")?,
                None => tags.join([b"O"], b"")?,
            }
        }
    }
    cx.output(tags.finish_vector()?)
}

fn to_offsets(cx: &mut Call) -> Result<()> {
    let ((tokens, token_rows), tags) = (ranges(cx, "token")?, cx.input("input_boise_tags")?);
    check_rows(cx, "input_boise_tags_row_splits", &tags, &token_rows)?;
    let (tags, mut spans, mut rows) = (tags.as_slice::<ByteString>()?, Vec::new(), Splits::default());
    for row in token_rows.rows() {
        let (mut open, mut last_end): (Option<(i32, ByteString)>, _) = (None, 0);
        for (token, tag) in zip(&tokens[row.clone()], &tags[row]) {
            let start = open.as_ref().map_or(token.start, |&(start, _)| start);
            match tag[..] {
                [b'B' | b'I', b'-', ..] => open = Some((start, tag.slice(2..))),
                [b'E' | b'S', b'-', ..] => {
                    open = None;
                    spans.push((start, token.end, tag.slice(2..)));
                }
                [b'O', ..] => spans.extend(open.take().map(|(start, kind)| (start, last_end, kind))),
                _ => {}
            }
            last_end = token.end;
        }
        spans.extend(open.map(|(start, kind)| (start, last_end, kind)));
        rows.end_row(spans.len());
    }
    let (starts, ends, kinds): (Vec<_>, Vec<_>, Vec<_>) = spans.into_iter().multiunzip();
    cx.set_all([
        Tensor::vector(starts),
        Tensor::vector(ends),
        Tensor::vector(kinds),
        rows.tensor(DType::I64)?,
    ])
}
