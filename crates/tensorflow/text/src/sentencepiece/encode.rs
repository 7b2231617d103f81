//! From text to ids or pieces.

use std::ops::Range;

use fastrand::Rng;
use tensorkiln_error::{Result, ensure};
use tensorkiln_host::Call;
use tensorkiln_limits::Budget;
use tensorkiln_tensor::{ByteString, DType, Element, Tensor};

use super::bpe::Merger;
use super::lattice::{Lattice, draw};
use super::model::{Algorithm, Kind, Model};
use super::normalizer::Normalized;
use super::{Framing, SPACE, Token, model, unigram};
use crate::chars::claimed_len;
use crate::spans::{BYTES_PER_TOKEN, Spans};

/// SentencePiece's limits on how many of the best divisions are listed, and how many are drawn from.
const MAX_LISTED: usize = 1024;
const MAX_DRAWN_FROM: i32 = 512;

pub fn tokenize(cx: &mut Call, wants_offsets: bool) -> Result<()> {
    let (model, input, budget) = (model(cx)?, cx.input("input")?, cx.budget);
    let (sizes, alphas, lists) =
        (cx.input("nbest_size")?, cx.input("alpha")?, cx.attr::<bool>("return_nbest")?);
    if lists {
        ensure!(
            sizes.rank() == 0 && sizes.to_scalar::<i32>()? > 0,
            "`return_nbest` needs one `nbest_size` above 0"
        );
        let is_possible = model.algorithm == Algorithm::Unigram || input.is_empty();
        ensure!(is_possible, "only a unigram model can list its best divisions");
    }
    let mut rows = Rows {
        model: &model,
        framing: Framing::new(&model, cx)?,
        ids: Vec::new(),
        pieces: (cx.attr::<DType>("out_type")? == DType::String).then(Vec::new),
        spans: Spans::new(budget),
    };
    let mut normal = Normalized { origins: wants_offsets.then(Vec::new), ..Normalized::default() };
    let mut divider = Divider::default();
    for (row, text) in input.as_slice::<ByteString>()?.iter().enumerate() {
        model.normalizer.normalize(text, &mut normal, budget)?;
        ensure!(normal.text.len() <= i32::MAX as usize, "string {row} is longer than 2 GiB");
        budget.admit(normal.text.len() * BYTES_PER_TOKEN)?;
        match of_row::<i32>(&sizes, row, "nbest_size")? {
            count @ 2.. if lists => {
                let lattice = Lattice::new(&model, &normal.text, budget)?;
                for (tokens, _) in lattice.best(MAX_LISTED.min(count as usize), budget)? {
                    rows.add(&normal, &tokens)?;
                }
            }
            0 | 1 => rows.add(&normal, divider.best(&model, &normal.text))?,
            count => {
                let alpha = of_row(&alphas, row, "alpha")?;
                rows.add(&normal, &divider.sample(&model, &normal.text, count, alpha, budget)?)?;
            }
        }
    }
    let values = rows.pieces.map_or(Tensor::vector(rows.ids), Tensor::vector);
    let splits = rows.spans.rows.tensor(cx.attr("Tsplits")?)?;
    let offsets = wants_offsets
        .then(|| rows.spans.offsets(cx, ["output_offset_starts", "output_offset_limits"], DType::I64))
        .transpose()?;
    cx.set_all([values, splits].into_iter().chain(offsets.into_iter().flatten()))
}

/// From a scalar, or from a vector with a setting for each row.
fn of_row<T: Element + Copy>(settings: &Tensor, row: usize, name: &str) -> Result<T> {
    let (all, position) = (settings.as_slice::<T>()?, if settings.rank() == 1 { row } else { 0 });
    ensure!(
        settings.rank() <= 1 && position < all.len(),
        "`{name}` is {}, with nothing for row {row}",
        settings.shape()
    );
    Ok(all[position])
}

/// Buffers that serve for every text.
#[derive(Default)]
struct Divider {
    tokens: Vec<Token>,
    best: Vec<unigram::Best>,
    merger: Merger,
}

impl Divider {
    fn best(&mut self, model: &Model, text: &[u8]) -> &[Token] {
        self.tokens.clear();
        match model.algorithm {
            Algorithm::Unigram => unigram::divide(model, text, &mut self.best, &mut self.tokens),
            Algorithm::BytePairs => self.merger.divide(model, text, || false, &mut self.tokens),
            Algorithm::Words => self.cut(model, text, |rest| {
                memchr::memmem::find(&rest[1..], SPACE).map_or(rest.len(), |before| before + 1)
            }),
            Algorithm::Characters => {
                self.cut(model, text, |rest| {
                    model.normalizer.symbol_len(rest).unwrap_or_else(|| claimed_len(rest))
                });
            }
        }
        &self.tokens
    }

    fn cut(&mut self, model: &Model, text: &[u8], first_len: impl Fn(&[u8]) -> usize) {
        let mut start = 0;
        while start < text.len() {
            let end = start + first_len(&text[start..]);
            self.tokens.push(Token { id: model.id_of(&text[start..end]), end });
            start = end;
        }
    }

    /// A unigram model draws from its `count` best divisions, or from all if that is negative. Byte-pair encoding
    /// leaves out each merge with the chance `alpha`.
    fn sample(
        &mut self,
        model: &Model,
        text: &[u8],
        count: i32,
        alpha: f32,
        budget: &Budget,
    ) -> Result<Vec<Token>> {
        ensure!(count <= MAX_DRAWN_FROM, "`nbest_size` is {count}; the most is {MAX_DRAWN_FROM}");
        let (random, mut tokens) = (&mut Rng::new(), Vec::new());
        if model.algorithm == Algorithm::BytePairs {
            self.merger.divide(model, text, || random.f32() < alpha, &mut tokens);
            return Ok(tokens);
        }
        ensure!(model.algorithm == Algorithm::Unigram, "a model of words or of characters cannot sample");
        let lattice = Lattice::new(model, text, budget)?;
        let Ok(count) = usize::try_from(count) else { return Ok(lattice.sample(alpha, random)) };
        let best = lattice.best(count, budget)?;
        let drawn = draw(best.iter().map(|(_, score)| f64::from(alpha * score)), random);
        Ok(best.into_iter().nth(drawn).unwrap_or_default().0)
    }
}

struct Rows<'a> {
    model: &'a Model,
    framing: Framing,
    ids: Vec<i32>,
    pieces: Option<Vec<ByteString>>,
    spans: Spans<'a>,
}

impl Rows<'_> {
    fn add(&mut self, normal: &Normalized, tokens: &[Token]) -> Result<()> {
        let (model, first, mut start) = (self.model, self.ids.len(), 0);
        let origin = |offset: usize| normal.origins.as_ref().map_or(0, |origins| origins[offset]);
        if let Some(id) = self.framing.first {
            self.push(id, None, 0..0);
        }
        // Without bytes to fall back on, a run of unknown characters is one token.
        let joins = |a: &Token, b: &Token| a.id == model.unknown && b.id == a.id && model.byte_ids.is_none();
        for run in tokens.chunk_by(joins) {
            let Token { id, end } = run[run.len() - 1];
            let (text, span) = (&normal.text[start..end], origin(start)..origin(end));
            ensure!(
                model.kind(id) != Kind::Control,
                "the text holds the control piece {:?}",
                model.pieces[id as usize]
            );
            match model.byte_ids.as_ref().filter(|_| id == model.unknown) {
                Some(byte_ids) => {
                    for (position, &byte) in text.iter().enumerate() {
                        let end = if position + 1 == text.len() { span.end } else { span.start };
                        self.push(byte_ids[usize::from(byte)], None, span.start..end);
                    }
                }
                None => self.push(id, Some(text), span),
            }
            start = end;
        }
        if let Some(id) = self.framing.last {
            self.push(id, None, 0..0);
        }
        if self.framing.reverses {
            self.ids[first..].reverse();
            self.spans.all[first..].reverse();
            self.pieces.iter_mut().for_each(|pieces| pieces[first..].reverse());
        }
        self.spans.end_row()
    }

    /// Without a text, the piece is as the model has it.
    #[inline]
    fn push(&mut self, id: u32, text: Option<&[u8]>, span: Range<usize>) {
        self.ids.push(id as i32);
        self.spans.push(span);
        if let Some(pieces) = &mut self.pieces {
            pieces.push(text.map_or_else(|| self.model.pieces[id as usize].clone(), Into::into));
        }
    }
}
