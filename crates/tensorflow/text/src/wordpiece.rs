//! WordPiece over a lookup table: each piece is the longest that the vocabulary has.

use std::ops::Range;

use tensorkiln_error::Result;
use tensorkiln_graph::Node;
use tensorkiln_host::kit::{StringsBuilder, Table, index_vector};
use tensorkiln_host::{Call, Registry};
use tensorkiln_tensor::{ByteString, DType};

use crate::chars;
use crate::spans::Spans;

pub fn register(ops: &mut Registry) {
    ops.add_prepared("WordpieceTokenizeWithOffsets", Wordpiece::new, Wordpiece::tokenize);
}

struct Wordpiece {
    /// Goes before each piece but a word's first.
    mark: ByteString,
    max_word_bytes: i64,
    max_piece_chars: usize,
    /// Stands for what the vocabulary lacks. Without one, that stays as it is.
    unknown: Option<ByteString>,
    /// Whether an unknown character spoils only itself, and not its word.
    isolates_unknown: bool,
}

/// Buffers that serve for every word.
#[derive(Default)]
struct Scratch {
    key: Vec<u8>,
    ends: Vec<usize>,
    /// With whether the vocabulary has each.
    pieces: Vec<(Range<usize>, bool)>,
}

impl Wordpiece {
    fn new(node: &Node) -> Result<Self> {
        let max_piece_chars = usize::try_from(node.attr::<i64>("max_chars_per_token")?).ok();
        Ok(Self {
            mark: node.attr("suffix_indicator")?,
            max_word_bytes: node.attr("max_bytes_per_word")?,
            max_piece_chars: max_piece_chars.filter(|&limit| limit > 0).unwrap_or(usize::MAX),
            unknown: node.attr::<bool>("use_unknown_token")?.then_some(node.attr("unknown_token")?),
            isolates_unknown: node.attr("split_unknown_characters")?,
        })
    }

    fn tokenize(&self, cx: &mut Call) -> Result<()> {
        let (input, table) =
            (cx.input("input_values")?, cx.resource::<Table>("vocab_lookup_table", "table")?);
        let (mut tokens, mut spans) = (StringsBuilder::new(cx.budget), Spans::new(cx.budget));
        let scratch = &mut Scratch::default();
        table.as_vocabulary(|has| {
            for word in input.as_slice::<ByteString>()? {
                if word.len() as i64 > self.max_word_bytes {
                    // Here tensorflow-text gives the length of the token, and not that of the word.
                    let token = self.unknown.as_ref().unwrap_or(word);
                    tokens.join([token], b"")?;
                    spans.push(0..token.len());
                } else {
                    self.divide(word, has, scratch, cx)?;
                    for (span, is_known) in scratch.pieces.drain(..) {
                        let text =
                            self.unknown.as_deref().filter(|_| !is_known).unwrap_or(&word[span.clone()]);
                        tokens.join([if span.start > 0 { &self.mark[..] } else { b"" }, text], b"")?;
                        spans.push(span);
                    }
                }
                spans.end_row()?;
            }
            Ok(())
        })?;
        let rows = match cx.attr("output_row_partition_type")? {
            "row_splits" => spans.rows.tensor(DType::I64)?,
            _ => index_vector(DType::I64, spans.rows.lengths())?,
        };
        let [starts, ends] = spans.offsets(cx, ["start_values", "limit_values"], DType::I64)?;
        cx.set_all([tokens.finish_vector()?, rows, starts, ends])
    }

    fn divide(
        &self,
        word: &[u8],
        has: &dyn Fn(&[u8]) -> bool,
        scratch: &mut Scratch,
        cx: &Call,
    ) -> Result<()> {
        let Scratch { key, ends, pieces } = scratch;
        // Most words are in the vocabulary whole.
        if (1..=self.max_piece_chars).contains(&word.len()) && has(word) {
            pieces.push((0..word.len(), true));
            return Ok(());
        }
        let mut start = 0;
        while start < word.len() {
            cx.budget.poll()?;
            let mark = if start > 0 { &self.mark[..] } else { b"" };
            key.clear();
            key.extend_from_slice(mark);
            key.extend_from_slice(&word[start..]);
            ends.clear();
            ends.extend(chars::all(&word[start..]).take(self.max_piece_chars).map(|(_, bytes)| bytes.end));
            let longest = ends.iter().rfind(|&&len| has(&key[..mark.len() + len]));
            if longest.is_none() && !self.isolates_unknown {
                pieces.clear();
                pieces.push((0..word.len(), false));
                break;
            }
            let end = start + longest.unwrap_or(&ends[0]);
            pieces.push((start..end, longest.is_some()));
            start = end;
        }
        Ok(())
    }
}
