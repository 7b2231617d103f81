//! Characters in text that need not be valid UTF-8, and their properties.

use std::ops::Range;
use std::sync::OnceLock;

use regex_syntax::hir::{Class, ClassUnicodeRange, HirKind};

/// The first character of text that is not empty, and its length. As in ICU, a malformed sequence is the longest
/// start of a valid one, or else one byte.
#[inline]
pub fn first(text: &[u8]) -> (Option<char>, usize) {
    if text[0].is_ascii() { (Some(text[0].into()), 1) } else { first_beyond_ascii(text) }
}

fn first_beyond_ascii(text: &[u8]) -> (Option<char>, usize) {
    let start = &text[..claimed_len(text)];
    match str::from_utf8(start) {
        Ok(valid) => (valid.chars().next(), valid.len()),
        Err(error) => (None, error.error_len().unwrap_or(start.len())),
    }
}

/// The length that the first byte claims for its character, but no more than the text has.
#[inline]
pub fn claimed_len(text: &[u8]) -> usize {
    text.len().min(match text[0] {
        ..0xc0 => 1,
        0xc0..0xe0 => 2,
        0xe0..0xf0 => 3,
        0xf0.. => 4,
    })
}

/// Each character or malformed sequence, with its bytes.
#[inline]
pub fn all(text: &[u8]) -> impl Iterator<Item = (Option<char>, Range<usize>)> {
    let mut end = 0;
    std::iter::from_fn(move || {
        let (start, (c, len)) = (end, (end < text.len()).then(|| first(&text[end..]))?);
        end += len;
        Some((c, start..end))
    })
}

/// The characters of a class in a regular expression, which is read on first use.
pub struct CharSet {
    class: &'static str,
    ranges: OnceLock<Vec<ClassUnicodeRange>>,
}

impl CharSet {
    pub const fn new(class: &'static str) -> Self {
        Self { class, ranges: OnceLock::new() }
    }

    pub fn contains(&self, c: char) -> bool {
        let ranges =
            self.ranges.get_or_init(|| match regex_syntax::parse(self.class).map(|it| it.into_kind()) {
                Ok(HirKind::Class(Class::Unicode(class))) => class.ranges().to_vec(),
                _ => unreachable!("{} is a class of several characters", self.class),
            });
        ranges.get(ranges.partition_point(|range| range.end() < c)).is_some_and(|range| range.start() <= c)
    }
}
