//! Dividing text at the matches of a regular expression.

use std::ops::Range;

use regex::bytes::{CaptureLocations, Regex};
use regex_syntax::hir::HirKind;
use tensorkiln_error::{Result, ensure};
use tensorkiln_host::kit::{LastUsed, compile_pattern};
use tensorkiln_host::{Call, Registry};
use tensorkiln_tensor::{ByteString, DType, Tensor};

use crate::spans::Spans;

pub fn register(ops: &mut Registry) {
    ops.add_prepared("RegexSplitWithOffsets", |_| Ok(Patterns::default()), split);
}

#[derive(Default)]
struct Patterns {
    delimiter: LastUsed<Delimiter>,
    kept: LastUsed<Kept>,
}

/// The pattern's first group is the delimiter, and what else it matches after that is dropped.
struct Delimiter {
    regex: Regex,
    /// As the library's Python makes every pattern. Finding a match is much faster than finding its groups.
    is_one_group: bool,
}

impl Delimiter {
    fn new(pattern: &Tensor) -> Result<Self> {
        let regex = compile_pattern(pattern, false)?;
        let tree = regex_syntax::ParserBuilder::new().utf8(false).build().parse(regex.as_str());
        let is_one_group =
            tree.is_ok_and(|tree| matches!(tree.kind(), HirKind::Capture(group) if group.index == 1));
        Ok(Self { regex, is_one_group })
    }

    /// The first delimiter, and where its match ends.
    fn find(&self, text: &[u8], groups: &mut CaptureLocations) -> Result<Option<(Range<usize>, usize)>> {
        if self.is_one_group {
            return Ok(self.regex.find(text).map(|found| (found.range(), found.end())));
        }
        let Some(found) = self.regex.captures_read(groups, text).filter(|_| groups.len() > 1) else {
            return Ok(None);
        };
        ensure!(groups.get(1).is_some(), "the delimiter's pattern matched without its first group");
        Ok(groups.get(1).map(|(start, end)| (start..end, found.end())))
    }
}

/// Which delimiters are tokens too.
struct Kept {
    regex: Option<Regex>,
    /// The answer for each delimiter of one byte, as most are.
    bytes: [bool; 256],
}

impl Kept {
    fn new(pattern: &Tensor) -> Result<Self> {
        let regex = compile_pattern(pattern, true)?;
        let regex = (!pattern.to_scalar::<ByteString>()?.is_empty()).then_some(regex);
        let bytes = std::array::from_fn(|byte| regex.iter().any(|it| it.is_match(&[byte as u8])));
        Ok(Self { regex, bytes })
    }

    fn contains(&self, delimiter: &[u8]) -> bool {
        match *delimiter {
            [byte] => self.bytes[usize::from(byte)],
            _ => self.regex.iter().any(|it| it.is_match(delimiter)),
        }
    }
}

fn split(patterns: &Patterns, cx: &mut Call) -> Result<()> {
    let delimiter = patterns.delimiter.get(cx.input("delim_regex_pattern")?, Delimiter::new)?;
    let kept = patterns.kept.get(cx.input("keep_delim_regex_pattern")?, Kept::new)?;
    let input = cx.input("input")?;
    let (texts, mut spans) = (input.as_slice::<ByteString>()?, Spans::new(cx.budget));
    let mut groups = delimiter.regex.capture_locations();
    for text in texts {
        // tensorflow-text takes the text for a C string, and starts each search as if nothing came before.
        let (text, mut done) = (&text[..memchr::memchr(0, text).unwrap_or(text.len())], 0);
        while let Some((found, end)) = delimiter.find(&text[done..], &mut groups)? {
            ensure!(end > 0, "the delimiter's pattern matches an empty string, so splitting would never end");
            cx.budget.poll()?;
            let found = done + found.start..done + found.end;
            if found.start > done {
                spans.push(done..found.start);
            }
            if kept.contains(&text[found.clone()]) {
                spans.push(found);
            }
            done += end;
        }
        if done < text.len() {
            spans.push(done..text.len());
        }
        spans.end_row()?;
    }
    let [starts, ends] = spans.offsets(cx, ["begin_offsets", "end_offsets"], DType::I64)?;
    cx.set_all([spans.cut(texts), starts, ends, spans.rows.tensor(DType::I64)?])
}
