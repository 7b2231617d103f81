//! Features and scores made from tokens: n-grams, the bits of characters, and ROUGE-L.

use std::iter::zip;

use tensorkiln_error::{Result, ensure, invalid, unsupported};
use tensorkiln_host::kit::{Splits, StringsBuilder, repeated};
use tensorkiln_host::{Call, Registry};
use tensorkiln_limits::Budget;
use tensorkiln_tensor::{ByteString, DType, Tensor, element_count};

use crate::chars;

pub fn register(ops: &mut Registry) {
    ops.add("TFText>NgramsStringJoin", ngrams);
    ops.add("TFText>Utf8Binarize", binarize);
    ops.add("RougeL", rouge_l);
}

fn ngrams(cx: &mut Call) -> Result<()> {
    let (input, mut splits) = (cx.input("input_values")?, cx.inputs("input_row_splits")?);
    let (width, separator) = (cx.attr::<usize>("width")?, cx.attr("string_separator")?);
    ensure!(width > 0, "`width` must be at least 1");
    ensure!(cx.attr::<i64>("axis")? == -1, "`axis` must be -1");
    let (words, mut grams) = (input.as_slice::<ByteString>()?, StringsBuilder::new(cx.budget));
    let mut add_row = |row: &[ByteString]| {
        row.windows(width)
            .try_for_each(|gram| cx.budget.poll().and_then(|()| grams.join(gram, separator)))?;
        Ok(grams.count())
    };
    let dims = if let Some(innermost) = splits.last_mut() {
        let mut rows = Splits::default();
        for row in Splits::read(innermost, words.len())?.rows() {
            rows.end_row(add_row(&words[row])?);
        }
        *innermost = rows.tensor(DType::I64)?;
        vec![rows.total()]
    } else {
        let (&len, outer) = input.dims().split_last().ok_or_else(|| invalid!("a scalar has no n-grams"))?;
        words.chunks(len.max(1)).try_for_each(|row| -> Result<()> { add_row(row).map(drop) })?;
        [outer, &[len.saturating_sub(width - 1)]].concat()
    };
    cx.set_all([grams.finish(&dims)?].into_iter().chain(splits))
}

/// The low bits of each token's first characters, from the lowest.
fn binarize(cx: &mut Call) -> Result<()> {
    let (input, replacement) = (cx.input("input_tokens")?, cx.attr::<i64>("replacement_char")? as i32);
    let (length, bits): (usize, usize) = (cx.attr("word_length")?, cx.attr("bits_per_char")?);
    let width = element_count(&[length, bits])?;
    let dims = [input.dims(), &[width]].concat();
    let mut output = repeated(0f32, &dims, cx.budget)?;
    for (token, row) in zip(input.as_slice::<ByteString>()?, output.chunks_mut(width.max(1))) {
        for ((c, _), digits) in zip(chars::all(token), row.chunks_mut(bits)) {
            let code = c.map_or(replacement, |c| c as i32);
            digits.iter_mut().enumerate().for_each(|(bit, digit)| *digit = (code >> bit.min(31) & 1) as f32);
        }
    }
    cx.output(Tensor::from_vec(&dims, output)?)
}

fn rouge_l(cx: &mut Call) -> Result<()> {
    let (given, wanted) = (cx.input_of_rank("hyp_values", 1)?, cx.input_of_rank("ref_values", 1)?);
    let given_rows = Splits::read(&cx.input("hyp_splits")?, given.len())?;
    let wanted_rows = Splits::read(&cx.input("ref_splits")?, wanted.len())?;
    let (count, alpha) = (given_rows.row_count(), cx.scalar::<f32>("alpha")?);
    ensure!(
        count == wanted_rows.row_count(),
        "{count} hypotheses have {} references",
        wanted_rows.row_count()
    );
    ensure!(alpha <= 1.0, "`alpha` is {alpha}, but may be at most 1");
    let mut scores = [const { Vec::new() }; 3];
    for (a, b) in zip(given_rows.rows(), wanted_rows.rows()) {
        let (lengths, a, b) = ([a.len(), b.len()], given.rows(a)?, wanted.rows(b)?);
        let common = match a.dtype() {
            DType::String => longest_common::<ByteString>(a.as_slice()?, b.as_slice()?, cx.budget)?,
            dtype if dtype.is_integer() => longest_common(&a.to_i64s()?, &b.to_i64s()?, cx.budget)?,
            dtype if dtype.is_float() => longest_common(&a.to_f64s()?, &b.to_f64s()?, cx.budget)?,
            dtype => return Err(unsupported!("tokens of {dtype} cannot be compared")),
        };
        let [precision, recall] = lengths.map(|len| common as f32 / (len as f32 + 1e-12));
        let f_measure = if common == 0 {
            0.0
        } else if alpha < 0.0 {
            // The weighting of Lin's paper, in place of that of the official script.
            let weight = (precision / (recall + 1e-12)).powi(2);
            (1.0 + weight) * recall * precision / (recall + weight * precision)
        } else {
            precision * recall / ((1.0 - alpha) * precision + alpha * recall)
        };
        zip(&mut scores, [f_measure, precision, recall]).for_each(|(all, score)| all.push(score));
    }
    cx.set_all(scores.map(Tensor::vector))
}

/// The length of the longest common subsequence.
fn longest_common<T: PartialEq>(a: &[T], b: &[T], budget: &Budget) -> Result<usize> {
    let mut lengths = vec![0; b.len()];
    for x in a {
        budget.poll()?;
        let (mut diagonal, mut left) = (0, 0);
        for (y, length) in zip(b, &mut lengths) {
            left = if x == y { diagonal + 1 } else { left.max(*length) };
            diagonal = std::mem::replace(length, left);
        }
    }
    Ok(lengths.last().copied().unwrap_or(0))
}
