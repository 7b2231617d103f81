//! Splitting strings. The pieces share the input's memory.

use memchr::memmem::Finder;
use tensorkiln_error::Result;
use tensorkiln_tensor::{ByteString, Tensor};

use crate::indices::{Splits, sparse_layout};
use crate::text::{is_space, trim_start};
use crate::{Call, Registry};

pub(super) fn register(ops: &mut Registry) {
    ops.add("StringSplit", split_at_any);
    ops.add("StringSplitV2", split_at_separator);
}

fn split_each(cx: &mut Call, split: impl Fn(&[u8], &mut dyn FnMut(&[u8]))) -> Result<()> {
    let (mut pieces, mut splits) = (Vec::new(), Splits::default());
    for text in cx.input_of_rank("input", 1)?.as_slice::<ByteString>()? {
        split(text, &mut |piece| pieces.push(text.slice_ref(piece)));
        splits.end_row(pieces.len());
    }
    let [indices, shape] = sparse_layout(&[&splits], cx.budget)?;
    cx.set_all([indices, Tensor::vector(pieces), shape])
}

/// Each byte of `delimiter` separates. Without any, each byte is a piece.
fn split_at_any(cx: &mut Call) -> Result<()> {
    let (delimiters, skip_empty) = (cx.scalar::<ByteString>("delimiter")?, cx.attr::<bool>("skip_empty")?);
    let mut separates = [false; 256];
    delimiters.iter().for_each(|&byte| separates[usize::from(byte)] = true);
    split_each(cx, |text, emit| {
        if delimiters.is_empty() || text.is_empty() {
            return text.chunks(1).for_each(emit);
        }
        let pieces = text.split(|&byte| separates[usize::from(byte)]);
        pieces.filter(|piece| !(skip_empty && piece.is_empty())).for_each(emit);
    })
}

/// Like Python's `bytes.split`.
fn split_at_separator(cx: &mut Call) -> Result<()> {
    let separator = cx.scalar::<ByteString>("sep")?;
    let limit = usize::try_from(cx.attr::<i64>("maxsplit")?).unwrap_or(usize::MAX);
    if separator.is_empty() && limit > 0 {
        return split_each(cx, |text, emit| split_at_spaces(text, limit, emit));
    }
    let finder = Finder::new(&separator);
    split_each(cx, |text, emit| {
        let mut start = 0;
        for found in finder.find_iter(text).take(limit) {
            emit(&text[start..found]);
            start = found + separator.len();
        }
        emit(&text[start..]);
    })
}

fn split_at_spaces(text: &[u8], limit: usize, emit: &mut dyn FnMut(&[u8])) {
    let mut rest = trim_start(text);
    for _ in 0..limit {
        if rest.is_empty() {
            return;
        }
        let (word, after) = rest.split_at(rest.iter().position(|&byte| is_space(byte)).unwrap_or(rest.len()));
        emit(word);
        rest = trim_start(after);
    }
    emit(rest);
}
