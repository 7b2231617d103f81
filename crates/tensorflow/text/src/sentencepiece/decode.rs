//! From ids or pieces back to text.

use itertools::Itertools;
use tensorkiln_error::Result;
use tensorkiln_host::Call;
use tensorkiln_host::kit::{Splits, StringsBuilder};
use tensorkiln_limits::Budget;
use tensorkiln_tensor::{ByteString, DType};

use super::model::{Kind, Model};
use super::normalizer::Normalized;
use super::{Framing, SPACE, model};
use crate::spans::entry;

/// An id, and the text that was given for it.
type Piece<'a> = (u32, &'a ByteString);

pub fn detokenize(cx: &mut Call) -> Result<()> {
    let (model, input) = (model(cx)?, cx.input("input_values")?);
    let (rows, framing) = (Splits::read(&cx.input("input_splits")?, input.len())?, Framing::new(&model, cx)?);
    let pieces: Vec<Piece> = match input.dtype() {
        DType::String => {
            input.as_slice::<ByteString>()?.iter().map(|text| (model.id_of(text), text)).collect()
        }
        _ => {
            let piece = |&id: &i32| entry(&model.pieces, id.into()).map(|text| (id as u32, text));
            input.as_slice::<i32>()?.iter().map(piece).try_collect()?
        }
    };
    let own = |id: u32| (id, &model.pieces[id as usize]);
    let (mut texts, mut framed, mut plain) =
        (StringsBuilder::new(cx.budget), Vec::new(), Normalized::default());
    for row in rows.rows() {
        cx.budget.poll()?;
        framed.clear();
        framed.extend(framing.first.map(own));
        framed.extend_from_slice(&pieces[row]);
        framed.extend(framing.last.map(own));
        if framing.reverses {
            framed.reverse();
        }
        match &model.denormalizer {
            None => join(&model, &framed, &mut texts)?,
            Some(denormalizer) => {
                denormalizer.normalize(joined(&model, &framed, cx.budget)?.text(), &mut plain, cx.budget)?;
                texts.append(&plain.text)?;
            }
        }
        texts.end();
    }
    cx.output(texts.finish_vector()?)
}

fn joined<'a>(model: &Model, pieces: &[Piece], budget: &'a Budget) -> Result<StringsBuilder<'a>> {
    let mut text = StringsBuilder::new(budget);
    join(model, pieces, &mut text).map(|()| text)
}

fn join(model: &Model, pieces: &[Piece], output: &mut StringsBuilder) -> Result<()> {
    let (start, normalizer) = (output.text().len(), &model.normalizer);
    let byte_of = |&(id, _): &Piece| if let Kind::Byte(byte) = model.kind(id) { Some(byte) } else { None };
    for run in pieces.chunk_by(|a, b| byte_of(a).and(byte_of(b)).is_some()) {
        let (id, text) = run[0];
        match model.kind(id) {
            Kind::Control => {}
            Kind::Unknown => {
                output.append(if *text == model.pieces[id as usize] { &model.unknown_text } else { text })?
            }
            Kind::Byte(_) => {
                for chunk in run.iter().filter_map(byte_of).collect_vec().utf8_chunks() {
                    output.append(chunk.valid().as_bytes())?;
                    chunk.invalid().iter().try_for_each(|_| output.append("\u{fffd}".as_bytes()))?;
                }
            }
            Kind::Normal | Kind::Symbol | Kind::Unused => {
                let drops_space = (normalizer.adds_space || normalizer.trims) && output.text().len() == start;
                let mut text = text.strip_prefix(SPACE).filter(|_| drops_space).unwrap_or(text);
                while let Some(at) = text.windows(SPACE.len()).position(|bytes| bytes == SPACE) {
                    output.append(&text[..at])?;
                    output.append(b" ")?;
                    text = &text[at + SPACE.len()..];
                }
                output.append(text)?;
            }
        }
    }
    Ok(())
}
