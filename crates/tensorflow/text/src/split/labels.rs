//! Dividing text where a model's label for each character says.

use tensorkiln_error::{Result, ensure};
use tensorkiln_host::kit::{Splits, StringsBuilder};
use tensorkiln_host::{Call, Registry};
use tensorkiln_tensor::{ByteString, DType, Tensor};

use crate::chars;
use crate::spans::Spans;

pub fn register(ops: &mut Registry) {
    ops.add("SplitMergeTokenizeWithOffsets", |cx| {
        let (input, labels) = (cx.input_of_rank("input_values", 1)?, cx.input_of_rank("labels", 1)?);
        let (rows, labels) =
            (Splits::read(&cx.input("row_splits")?, labels.len())?, labels.as_slice::<i32>()?);
        ensure!(
            rows.row_count() == input.len(),
            "{} strings have {} rows of labels",
            input.len(),
            rows.row_count()
        );
        let splits_at_spaces = cx.attr("force_split_at_break_character")?;
        divide(cx, &input, splits_at_spaces, |row| labels[rows.row(row)].iter().map(|&label| label == 0))
    });
    ops.add("TokenizerFromLogits", |cx| {
        let (input, logits) = (cx.input_of_rank("strings", 1)?, cx.input_of_rank("logits", 3)?);
        let (count, width) = (input.len(), logits.dims()[1]);
        ensure!(
            logits.dims() == [count, width, 2],
            "`logits` must be [{count}, ?, 2], but is {}",
            logits.shape()
        );
        let (pairs, _) = logits.as_slice::<f32>()?.as_chunks();
        let splits_at_spaces = cx.scalar("force_split_at_break_character")?;
        divide(cx, &input, splits_at_spaces, |row| {
            pairs[row * width..][..width].iter().map(|[split, merge]| split > merge)
        })
    });
}

/// `labels_of` tells for a row whether each character starts a token. Spaces are left out.
fn divide<Labels: Iterator<Item = bool>>(
    cx: &mut Call,
    input: &Tensor,
    splits_at_spaces: bool,
    labels_of: impl Fn(usize) -> Labels,
) -> Result<()> {
    let (mut tokens, mut spans) = (StringsBuilder::new(cx.budget), Spans::new(cx.budget));
    for (row, text) in input.as_slice::<ByteString>()?.iter().enumerate() {
        let (mut labels, mut end, mut is_open, mut follows_space) = (labels_of(row), 0, false, false);
        while end < text.len() {
            let bytes = end..end + chars::claimed_len(&text[end..]);
            let label = labels.next();
            ensure!(label.is_some(), "string {row} has more characters than labels");
            let is_space = chars::first(&text[bytes.clone()]).0.is_some_and(char::is_whitespace);
            end = bytes.end;
            if !is_space {
                let merges = label == Some(false) && !(follows_space && splits_at_spaces);
                match spans.all.last_mut().filter(|_| is_open) {
                    Some(token) if merges => token.end = end,
                    Some(_) => {
                        tokens.end();
                        spans.push(bytes.clone());
                    }
                    None => spans.push(bytes.clone()),
                }
                tokens.append(&text[bytes])?;
                is_open = true;
            }
            follows_space = is_space;
        }
        if is_open {
            tokens.end();
        }
        spans.end_row()?;
    }
    let [starts, ends] = spans.offsets(cx, ["start_values", "limit_values"], DType::I64)?;
    cx.set_all([tokens.finish_vector()?, spans.rows.tensor(DType::I64)?, starts, ends])
}
