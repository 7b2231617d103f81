//! Fragments of text that may be sentences: each ends in terminal punctuation and then any closing marks.

mod marks;

use std::ops::Range;

use tensorkiln_error::{Result, ensure, unsupported};
use tensorkiln_host::kit::{Splits, index_vector};
use tensorkiln_host::{Call, Registry};
use tensorkiln_tensor::{ByteString, DType, Tensor};

use self::marks::{Mark, ellipsis_len, emoticon_len};
use crate::chars;
use crate::spans::Spans;

pub fn register(ops: &mut Registry) {
    ops.add("SentenceFragments", in_tokens);
    ops.add("SentenceFragmentsV2", in_text);
}

/// The bits of a fragment's properties.
const HAS_TERMINAL: i64 = 1;
const HAS_SEVERAL_TERMINALS: i64 = 2;
const HAS_CLOSING_BRACKET: i64 = 4;
const IS_IN_BRACKETS: i64 = 8;

/// Positions count bytes or tokens.
struct Fragment {
    end: usize,
    /// The closing marks come after these.
    terminals: Option<Range<usize>>,
}

impl Fragment {
    fn starting(start: usize, len: usize, mark_at: impl Fn(usize) -> Mark) -> Self {
        let mut found = Self { end: start, terminals: None };
        while found.end < len {
            let (at, mark) = (found.end, mark_at(found.end));
            match &mut found.terminals {
                None if mark.is_terminal || mark.is_acronym || mark.is_emoticon => {
                    found.terminals = Some(at..at + mark.len);
                }
                None => {}
                Some(_) if !(mark.is_terminal || mark.is_closing_bracket || mark.is_emoticon) => break,
                Some(terminals) if terminals.end == at && (mark.is_terminal || mark.is_emoticon) => {
                    terminals.end += mark.len;
                }
                Some(_) if mark.is_closing || mark.is_ellipsis || mark.is_emoticon => {}
                Some(_) => break,
            }
            found.end += mark.len;
        }
        found
    }

    fn properties(
        &self,
        has_several: bool,
        began_with_bracket: bool,
        mark_at: impl Fn(usize) -> Mark,
    ) -> i64 {
        let Some(terminals) = &self.terminals else { return 0 };
        let is_closed = (terminals.end..self.end).any(|at| mark_at(at).is_closing_bracket);
        HAS_TERMINAL
            + HAS_SEVERAL_TERMINALS * i64::from(has_several)
            + HAS_CLOSING_BRACKET * i64::from(is_closed)
            + IS_IN_BRACKETS * i64::from(is_closed && began_with_bracket)
    }

    /// The first terminal mark that follows any ellipsis or emoticon. `follows_one` tells that of a position.
    fn main_terminal(&self, follows_one: impl Fn(usize) -> bool) -> i64 {
        let Some(Range { start, end }) = self.terminals else { return -1 };
        (start + 1..=end).rfind(|&at| follows_one(at)).filter(|&at| at < end).unwrap_or(start) as i64
    }
}

fn finish(cx: &mut Call, spans: Spans, properties: Vec<i64>, terminals: Vec<i64>) -> Result<()> {
    let ([starts, ends], lengths) = (
        spans.offsets(cx, ["fragment_start", "fragment_end"], DType::I64)?,
        index_vector(DType::I64, spans.rows.lengths())?,
    );
    cx.set_all([starts, ends, Tensor::vector(properties), Tensor::vector(terminals), lengths])
}

fn in_text(cx: &mut Call) -> Result<()> {
    let input = cx.input_of_rank("doc", 1)?;
    let (mut spans, mut properties, mut terminals) = (Spans::new(cx.budget), Vec::new(), Vec::new());
    for text in input.as_slice::<ByteString>()? {
        let (mut start, mark_at) = (0, |at: usize| Mark::starting(&text[at..]));
        let vague_len = |at: usize| emoticon_len(&text[at..]).or_else(|| ellipsis_len(&text[at..]));
        while start < text.len() {
            // Like tensorflow-text, this skips only the first byte of a longer space.
            if chars::first(&text[start..]).0.is_some_and(char::is_whitespace) {
                start += 1;
                continue;
            }
            let fragment = Fragment::starting(start, text.len(), mark_at);
            let has_several = fragment.terminals.as_ref().is_some_and(|terminals| {
                let mut at = terminals.start + vague_len(terminals.start).unwrap_or(1);
                while at < terminals.end && (vague_len(at).is_some() || !mark_at(at).is_punctuation) {
                    at += vague_len(at).unwrap_or(1);
                }
                at < terminals.end
            });
            properties.push(fragment.properties(has_several, false, mark_at));
            terminals.push(fragment.main_terminal(|at| vague_len(at).is_some()));
            spans.push(start..fragment.end);
            start = fragment.end;
        }
        spans.end_row()?;
    }
    finish(cx, spans, properties, terminals)
}

fn in_tokens(cx: &mut Call) -> Result<()> {
    const EMOTICON: i64 = 0x80;
    const ACRONYM: i64 = 0x100;
    let encoding: &str = cx.attr("input_encoding")?;
    if !encoding.replace('-', "").eq_ignore_ascii_case("utf8") {
        return Err(unsupported!("tokens in {encoding:?} are not supported; transcode them to UTF-8 first"));
    }
    let (words, flags) = (cx.input_of_rank("token_word", 1)?, cx.input_of_rank("token_properties", 1)?);
    let lengths = cx.input_of_rank("row_lengths", 1)?.to_i64s()?;
    let rows = Splits::from_lengths(lengths.iter().map(|&length| length as usize));
    let counts = [words.len(), flags.len(), cx.input("token_start")?.len(), cx.input("token_end")?.len()];
    ensure!(counts == [rows.total(); 4], "the rows have {} tokens, but the inputs {counts:?}", rows.total());
    let (words, flags) = (words.as_slice::<ByteString>()?, flags.as_slice::<i64>()?);
    ensure!(!words.iter().any(ByteString::is_empty), "a token is empty");
    let (mut spans, mut properties, mut terminals) = (Spans::new(cx.budget), Vec::new(), Vec::new());
    for row in rows.rows() {
        let mark_of = |token: usize| Mark {
            is_emoticon: flags[token] & EMOTICON != 0,
            is_acronym: flags[token] & ACRONYM != 0 && words[token].ends_with(b"."),
            ..Mark::of_token(&words[token])
        };
        let marks: Vec<_> = row.map(mark_of).collect();
        let (mut start, mut began_with_bracket) = (0, false);
        let is_vague = |mark: &Mark| mark.is_ellipsis || mark.is_emoticon;
        while start < marks.len() {
            let fragment = Fragment::starting(start, marks.len(), |at| marks[at]);
            if let Some(bracket) = marks[start..fragment.end].iter().rposition(|mark| mark.is_opening_bracket)
            {
                began_with_bracket = bracket == 0;
            }
            let has_several = fragment.terminals.as_ref().is_some_and(|terminals| {
                marks[terminals.start + 1..terminals.end]
                    .iter()
                    .any(|mark| mark.is_punctuation && !is_vague(mark))
            });
            properties.push(fragment.properties(has_several, began_with_bracket, |at| marks[at]));
            terminals.push(fragment.main_terminal(|at| is_vague(&marks[at - 1])));
            spans.push(start..fragment.end);
            start = fragment.end;
        }
        spans.end_row()?;
    }
    finish(cx, spans, properties, terminals)
}
