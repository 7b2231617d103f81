//! The way back from offsets in normalised text, in the steps that ICU records.

use std::ops::Range;
use std::sync::LazyLock;

use rustc_hash::FxHashSet;
use unicode_normalization::char::{canonical_combining_class, compose, decompose_canonical};

use super::form::Form;

pub struct Edits {
    /// In order: the bytes of the source that were replaced, and those of the result that replace them.
    changes: Vec<(Range<usize>, Range<usize>)>,
    source_len: usize,
}

impl Edits {
    /// Normalises into an empty buffer.
    pub fn record(form: Form, text: &[u8], output: &mut Vec<u8>) -> Self {
        let mut changes = Vec::new();
        form.rewrite(text, output, |offset, stretch, output| {
            let mut start = 0;
            for end in segment_ends(form, stretch) {
                let (segment, written) = (&stretch[start..end], output.len());
                form.write(segment, output);
                if output[written..] != *segment.as_bytes() {
                    changes.push((offset + start..offset + end, written..output.len()));
                }
                start = end;
            }
        });
        Self { changes, source_len: text.len() }
    }

    /// An offset inside a replacement goes to the end of what was replaced.
    pub fn source_of(&self, offset: usize) -> usize {
        let begun = &self.changes[..self.changes.partition_point(|(_, result)| result.start < offset)];
        let moved =
            begun.last().map_or(offset, |(source, result)| source.end + offset.saturating_sub(result.end));
        moved.min(self.source_len)
    }
}

/// Divides text wherever the characters on the two sides cannot affect each other.
fn segment_ends(form: Form, text: &str) -> impl Iterator<Item = usize> {
    let mut is_closed = false;
    let inner = text.char_indices().filter(move |&(offset, c)| {
        let (mut first, mut last) = (None, c);
        form.decompose(c, |part| (first, last) = (first.or(Some(part)), part));
        let divides = is_closed || form.keeps_apart(first.unwrap_or(c));
        is_closed = canonical_combining_class(last) <= 1 && !(form.composes() && may_gain_a_mark(form, c));
        divides && offset > 0
    });
    inner.map(|(offset, _)| offset).chain([text.len()])
}

/// Whether a character's normal form ends in one that may compose with its neighbour.
fn may_gain_a_mark(form: Form, c: char) -> bool {
    static BASES: LazyLock<FxHashSet<char>> = LazyLock::new(|| {
        let mut bases = FxHashSet::default();
        for composed in '\u{c0}'..'\u{17000}' {
            let mut base = None;
            decompose_canonical(composed, |part| {
                let longer = base.and_then(|base| compose(base, part));
                bases.extend(longer.and(base));
                base = longer.or(Some(part));
            });
        }
        bases
    });
    let mut normal = Vec::new();
    form.write(c.encode_utf8(&mut [0; 4]), &mut normal);
    let last = String::from_utf8_lossy(&normal).chars().next_back();
    last.is_none_or(|last| !form.keeps_apart(last) || BASES.contains(&last))
}
