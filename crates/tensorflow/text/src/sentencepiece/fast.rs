//! The fast form of SentencePiece. It has models of its own, works on bytes, and differs from the other in details.

use tensorkiln_error::{Result, ensure, unsupported};
use tensorkiln_host::kit::{Splits, StringsBuilder};
use tensorkiln_host::{Call, Registry};
use tensorkiln_limits::Budget;
use tensorkiln_tensor::{ByteString, DType, Tensor};

use super::SPACE;
use super::normalizer::Rules;
use crate::darts::Darts;
use crate::flatbuffer::{Model, Table, damaged};
use crate::spans::{BYTES_PER_TOKEN, entry};

pub fn register(ops: &mut Registry) {
    Encoder::add_op(ops, "TFText>FastSentencepieceTokenize", Encoder::tokenize);
    Decoder::add_op(ops, "TFText>FastSentencepieceDetokenize", Decoder::detokenize);
}

fn check_version(root: Table) -> Result<()> {
    match root.scalar::<u8>(0)? {
        0 => Ok(()),
        version => Err(unsupported!("version {version} of the fast SentencePiece model is not supported")),
    }
}

struct Encoder {
    start_id: i32,
    end_id: i32,
    /// Negative if there is none.
    unknown_id: i32,
    unknown_score: f32,
    /// Added to the id of every known piece.
    id_offset: i32,
    pieces: Darts,
    scores: Vec<f32>,
    trims: bool,
    adds_space: bool,
    shows_spaces: bool,
    rules: Rules,
}

impl Model for Encoder {
    const INPUT: &str = "sp_model";

    fn read(root: Table) -> Result<Self> {
        check_version(root)?;
        Ok(Self {
            start_id: root.scalar(1)?,
            end_id: root.scalar(2)?,
            unknown_id: root.optional(3)?.unwrap_or(-1),
            unknown_score: root.scalar(4)?,
            id_offset: root.scalar(5)?,
            pieces: Darts::nested_in(root, 6)?,
            scores: root.vector(7)?,
            trims: root.scalar(8)?,
            adds_space: root.scalar(9)?,
            shows_spaces: root.scalar(10)?,
            rules: Rules::new(Darts::nested_in(root, 11)?, root.bytes(12)?),
        })
    }
}

/// The best way so far to divide the text up to one byte.
#[derive(Clone, Copy)]
struct Best {
    score: f32,
    id: i32,
    /// Of the last piece.
    start: u32,
}

const UNREACHED: Best = Best { score: 0.0, id: -1, start: u32::MAX };

impl Best {
    #[inline]
    fn is_reached(&self) -> bool {
        self.start != UNREACHED.start
    }

    #[inline]
    fn offer(&mut self, other: Self) {
        if !self.is_reached() || self.score < other.score {
            *self = other;
        }
    }
}

fn is_space(byte: u8) -> bool {
    matches!(byte, b' ' | b'\t' | b'\r' | b'\n')
}

impl Encoder {
    fn tokenize(&self, cx: &mut Call) -> Result<()> {
        ensure!(cx.attr::<DType>("out_type")? == DType::I32, "the fast tokenizer gives only ids");
        let (input, reverses) = (cx.input("input")?, cx.scalar::<bool>("reverse")?);
        let (start, end) = (cx.scalar::<bool>("add_bos")?, cx.scalar::<bool>("add_eos")?);
        let (mut ids, mut rows) = (Vec::new(), Splits::default());
        let (mut spaced, mut normal, mut best) = (Vec::new(), Vec::new(), Vec::new());
        for text in input.as_slice::<ByteString>()? {
            spaced.clear();
            spaced.extend((self.adds_space && !text.is_empty()).then_some(b' '));
            spaced.extend_from_slice(text);
            self.normalize(&spaced, &mut normal, cx.budget)?;
            ensure!(normal.len() <= i32::MAX as usize, "a string is longer than 2 GiB");
            cx.budget.admit((ids.len() + normal.len()) * BYTES_PER_TOKEN)?;
            cx.budget.poll()?;
            ids.extend(end.then_some(self.end_id));
            self.divide_backwards(&normal, &mut best, &mut ids)?;
            ids.extend(start.then_some(self.start_id));
            if !reverses {
                ids[rows.total()..].reverse();
            }
            rows.end_row(ids.len());
        }
        cx.set_all([Tensor::vector(ids), rows.tensor(cx.attr("Tsplits")?)?])
    }

    fn normalize(&self, mut text: &[u8], output: &mut Vec<u8>, budget: &Budget) -> Result<()> {
        output.clear();
        // Where the run of spaces that ends the output starts.
        let mut spaces = None;
        while !text.is_empty() {
            let rule = if self.rules.spares_first(text) {
                None
            } else {
                self.rules.apply(text, output.len(), budget)?
            };
            let (replacement, len) = rule.unwrap_or((&text[..1], 1));
            for &byte in replacement {
                if !is_space(byte) {
                    spaces = None;
                    output.push(byte);
                    continue;
                }
                let repeated = spaces.filter(|_| self.trims);
                output.truncate(repeated.unwrap_or(output.len()));
                spaces = Some(output.len());
                if self.shows_spaces {
                    output.extend_from_slice(SPACE);
                } else {
                    output.push(if repeated.is_some() { b' ' } else { byte });
                }
            }
            text = &text[len..];
        }
        output.truncate(spaces.filter(|_| self.trims).unwrap_or(output.len()));
        Ok(())
    }

    /// Appends the ids from the last.
    fn divide_backwards(&self, text: &[u8], best: &mut Vec<Best>, ids: &mut Vec<i32>) -> Result<()> {
        best.clear();
        best.resize(text.len() + 1, UNREACHED);
        let mut is_whole = true;
        for at in 0..text.len() {
            let (ahead, start) = (&mut best[at..], at as u32);
            let here = ahead[0];
            if at > 0 && !here.is_reached() {
                continue;
            }
            if self.unknown_id >= 0 {
                // A run of unknown bytes is one token.
                let start = if here.id == self.unknown_id { here.start } else { start };
                ahead[1].offer(Best { score: here.score + self.unknown_score, id: self.unknown_id, start });
            }
            self.pieces.prefixes(&text[at..], |len, id| match self.scores.get(id as usize) {
                Some(score) => ahead[len].offer(Best { score: here.score + score, id: id as i32, start }),
                None => is_whole = false,
            });
        }
        let mut end = text.len();
        while end > 0 && best[end].is_reached() {
            let id = best[end].id;
            ids.push(if id == self.unknown_id { id } else { id.wrapping_add(self.id_offset) });
            end = best[end].start as usize;
        }
        if is_whole { Ok(()) } else { Err(damaged("a piece has no score")) }
    }
}

struct Decoder {
    id_offset: i32,
    pieces: Vec<ByteString>,
    drops_first_space: bool,
}

impl Model for Decoder {
    const INPUT: &str = "sp_model";

    fn read(root: Table) -> Result<Self> {
        check_version(root)?;
        Ok(Self { id_offset: root.scalar(1)?, pieces: root.strings(2)?, drops_first_space: root.scalar(5)? })
    }
}

impl Decoder {
    fn detokenize(&self, cx: &mut Call) -> Result<()> {
        let input = cx.input("input_values")?;
        let (ids, mut texts) = (input.as_slice::<i32>()?, StringsBuilder::new(cx.budget));
        for row in Splits::read(&cx.input("input_splits")?, ids.len())?.rows() {
            for (position, &id) in ids[row].iter().enumerate() {
                let piece = entry(&self.pieces, i64::from(id) - i64::from(self.id_offset))?;
                let shorter = piece.strip_prefix(b" ").filter(|_| position == 0 && self.drops_first_space);
                texts.append(shorter.unwrap_or(piece))?;
            }
            texts.end();
        }
        cx.output(texts.finish_vector()?)
    }
}
