//! WordPiece in linear time, after Song and others, "Fast WordPiece Tokenization" (2021).
//!
//! The model is a trie of the vocabulary. Where a match cannot go on, the node lists the pieces that are now certain,
//! and links to the node that stands for the rest.

use std::iter::zip;
use std::ops::Range;

use tensorkiln_error::Result;
use tensorkiln_host::kit::StringsBuilder;
use tensorkiln_host::{Call, Registry};
use tensorkiln_limits::Budget;
use tensorkiln_tensor::{ByteString, DType, Tensor};

use crate::chars::{self, CharSet};
use crate::darts::{Cursor, Darts};
use crate::flatbuffer::{Model, Table, damaged};
use crate::spans::{Spans, detokenize};

pub fn register(ops: &mut Registry) {
    FastWordpiece::add_op(ops, "FastWordpieceTokenizeWithOffsets", FastWordpiece::tokenize);
    FastWordpiece::add_op(ops, "TFText>FastWordpieceDetokenize", FastWordpiece::detokenize);
}

const NO_NODE: u32 = u32::MAX;

/// An id, a length without the mark, and whether the piece continues a word.
#[derive(Clone, Copy)]
struct Piece(u32);

impl Piece {
    fn id(self) -> i64 {
        (self.0 >> 8 & 0x3f_ffff).into()
    }

    fn len(self) -> usize {
        (self.0 & 0xff) as usize + 1
    }

    fn has_mark(self) -> bool {
        self.0 >> 30 != 0
    }
}

struct FastWordpiece {
    trie: Darts,
    /// For each node: its link in the low half, and in the high one where its pieces lie in `certain`.
    failures: Vec<u64>,
    certain: Vec<u32>,
    /// The nodes at which nothing of a word is left: after the mark, and after a punctuation sign.
    after_mark: u32,
    after_sign: u32,
    max_word_bytes: usize,
    mark: ByteString,
    /// The pieces of a word that is just the mark.
    pieces_of_mark: Vec<u32>,
    unknown: ByteString,
    unknown_id: i64,
    /// Whether the input is running text, and not single words.
    finds_words: bool,
    /// Each piece without its mark, and whether it has one.
    vocabulary: Option<Vec<(ByteString, bool)>>,
}

impl Model for FastWordpiece {
    const INPUT: &str = "wp_model";

    fn read(root: Table) -> Result<Self> {
        let vocabulary = zip(root.strings(12)?, root.vector(13)?).collect();
        Ok(Self {
            trie: Darts(root.vector(0)?),
            failures: root.vector(1)?,
            certain: root.vector(2)?,
            after_mark: root.scalar(3)?,
            max_word_bytes: root.scalar::<i32>(4)?.max(0) as usize,
            mark: root.bytes(5)?,
            unknown: root.bytes(6)?,
            unknown_id: root.scalar::<i32>(7)?.into(),
            pieces_of_mark: root.vector(8)?,
            after_sign: root.scalar(9)?,
            finds_words: root.scalar(10)?,
            vocabulary: root.scalar::<bool>(11)?.then_some(vocabulary),
        })
    }
}

impl FastWordpiece {
    fn tokenize(&self, cx: &mut Call) -> Result<()> {
        let input = cx.input_of_rank("input_values", 1)?;
        let texts = input.as_slice::<ByteString>()?;
        let mut output = Output { ids: Vec::new(), continues: Vec::new(), spans: Spans::new(cx.budget) };
        let read = if self.finds_words { Self::read_text } else { Self::read_word };
        for text in texts {
            read(self, text, &mut output)?;
            output.spans.end_row()?;
        }
        // Most models use only the ids.
        let tokens = cx.if_read("output_subwords", || self.spell(texts, &output, cx.budget))?;
        let [starts, ends] = output.spans.offsets(cx, ["start_values", "end_values"], DType::I64)?;
        let rows = output.spans.rows.tensor(DType::I64)?;
        cx.set_all([tokens, Tensor::vector(output.ids), rows, starts, ends])
    }

    fn spell(&self, texts: &[ByteString], output: &Output, budget: &Budget) -> Result<Tensor> {
        let mut tokens = StringsBuilder::with_count(output.ids.len(), budget)?;
        for (text, row) in zip(texts, output.spans.rows.rows()) {
            for token in row {
                let mark = if output.continues[token] { &self.mark[..] } else { b"" };
                let is_known = output.ids[token] != self.unknown_id;
                let piece = if is_known { &text[output.spans.all[token].clone()] } else { &self.unknown };
                tokens.join([mark, piece], b"")?;
            }
        }
        tokens.finish_vector()
    }

    fn read_word(&self, text: &[u8], output: &mut Output) -> Result<()> {
        let mut word = Word::new(self, 0..text.len(), output);
        if text.len() > self.max_word_bytes {
            word.give_up(text.len());
            return Ok(());
        }
        for byte in text.chunks(1) {
            if !word.take(byte)? {
                word.give_up(text.len());
                return Ok(());
            }
        }
        word.finish(text.len())
    }

    fn read_text(&self, text: &[u8], output: &mut Output) -> Result<()> {
        let (mut at, mut current) = (0, None);
        while at < text.len() {
            let mut word = Word::new(self, at..text.len(), output);
            let (previous, len) = loop {
                if at == text.len() {
                    return word.finish(at);
                }
                let (c, len) = chars::first(&text[at..]);
                let previous = std::mem::replace(&mut current, c);
                if at + len - word.start > self.max_word_bytes || !word.take(&text[at..at + len])? {
                    break (previous, len);
                }
                at += len;
            };
            if is_space(current) {
                word.finish(at)?;
                at += len;
            } else if !is_sign(current) && !is_sign(previous) {
                at += len;
                let rest = chars::all(&text[at..]).take_while(|&(c, _)| !is_space(c) && !is_sign(c));
                at += rest.last().map_or(0, |(_, bytes)| bytes.end);
                word.give_up(at);
            } else if at == word.start {
                at += len;
                word.give_up(at);
            } else {
                word.finish(at)?;
            }
        }
        Ok(())
    }

    fn detokenize(&self, cx: &mut Call) -> Result<()> {
        detokenize(cx, self.vocabulary.as_deref(), |texts, position, (piece, has_mark)| {
            match (position, has_mark) {
                (0, true) => texts.append(&self.mark)?,
                (1.., false) => texts.append(b" ")?,
                _ => {}
            }
            texts.append(piece)
        })
    }
}

#[inline]
fn is_space(c: Option<char>) -> bool {
    c.is_some_and(char::is_whitespace)
}

/// Punctuation or a Chinese character, each of which is a word by itself for BERT.
#[inline]
fn is_sign(c: Option<char>) -> bool {
    static SIGNS: CharSet = CharSet::new(
        r"[\pP\x{3400}-\x{4DBF}\x{4E00}-\x{9FFF}\x{F900}-\x{FAFF}\x{20000}-\x{2A6DF}\x{2A700}-\x{2CEAF}\x{2F800}-\x{2FA1F}]",
    );
    c.is_some_and(|c| if c.is_ascii() { c.is_ascii_punctuation() } else { SIGNS.contains(c) })
}

struct Output<'a> {
    ids: Vec<i64>,
    /// Whether each token follows another of its word.
    continues: Vec<bool>,
    spans: Spans<'a>,
}

/// A word that is being matched.
struct Word<'a, 'b> {
    model: &'a FastWordpiece,
    output: &'a mut Output<'b>,
    /// How many tokens came before it.
    first_token: usize,
    start: usize,
    /// The text that its pieces so far have left.
    rest: Range<usize>,
    cursor: Cursor,
}

impl<'a, 'b> Word<'a, 'b> {
    #[inline]
    fn new(model: &'a FastWordpiece, rest: Range<usize>, output: &'a mut Output<'b>) -> Self {
        Self {
            model,
            first_token: output.ids.len(),
            output,
            start: rest.start,
            rest,
            cursor: model.trie.root(),
        }
    }

    /// Whether the word can go on with these bytes.
    #[inline(always)]
    fn take(&mut self, bytes: &[u8]) -> Result<bool> {
        loop {
            if let Some(next) = self.model.trie.walk(self.cursor, bytes) {
                self.cursor = next;
                return Ok(true);
            }
            if !self.fall_back()? {
                return Ok(false);
            }
        }
    }

    /// Follows the node's link, if it has one. That always uses up text, so even damaged links make no endless loop.
    #[inline]
    fn fall_back(&mut self) -> Result<bool> {
        let FastWordpiece { trie, failures, certain, .. } = self.model;
        let failure =
            failures.get(self.cursor.node as usize).ok_or_else(|| damaged("a link leads to no node"))?;
        let (link, start, count) =
            (*failure as u32, (failure >> 40) as usize, (failure >> 32 & 0xff) as usize + 1);
        match trie.value(self.cursor) {
            Some(piece) => self.emit(Piece(piece))?,
            None if link == NO_NODE => return Ok(false),
            None => {
                let pieces =
                    certain.get(start..start + count).ok_or_else(|| damaged("a link has no pieces"))?;
                pieces.iter().try_for_each(|&piece| self.emit(Piece(piece)))?;
            }
        }
        self.cursor = trie.at(link);
        Ok(true)
    }

    #[inline]
    fn emit(&mut self, piece: Piece) -> Result<()> {
        let (start, continues) = (self.rest.start, self.rest.start > self.start);
        // A word may itself begin with the mark.
        self.rest.start +=
            piece.len() + if piece.has_mark() && !continues { self.model.mark.len() } else { 0 };
        if self.rest.start > self.rest.end {
            return Err(damaged("a piece is longer than its text"));
        }
        self.push(piece.id(), continues, start..self.rest.start);
        Ok(())
    }

    #[inline]
    fn push(&mut self, id: i64, continues: bool, span: Range<usize>) {
        self.output.ids.push(id);
        self.output.continues.push(continues);
        self.output.spans.push(span);
    }

    /// Emits the pieces that the cursor still stands for.
    #[inline]
    fn finish(&mut self, end: usize) -> Result<()> {
        let model = self.model;
        if self.cursor.node == 0 {
            return Ok(());
        }
        if self.cursor.node == model.after_mark && self.rest.start == self.start {
            match model.pieces_of_mark[..] {
                [only] if Piece(only).id() == model.unknown_id => self.give_up(end),
                ref pieces => pieces.iter().try_for_each(|&piece| self.emit(Piece(piece)))?,
            }
        }
        while self.cursor.node != model.after_mark && self.cursor.node != model.after_sign {
            if !self.fall_back()? {
                self.give_up(end);
                break;
            }
        }
        Ok(())
    }

    /// Makes the whole word one unknown token.
    fn give_up(&mut self, end: usize) {
        self.output.ids.truncate(self.first_token);
        self.output.continues.truncate(self.first_token);
        self.output.spans.all.truncate(self.first_token);
        self.push(self.model.unknown_id, false, self.start..end);
    }
}
