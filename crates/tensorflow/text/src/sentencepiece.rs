//! SentencePiece: text is normalised, with its spaces made visible, and then divided into the pieces of a model.

mod bpe;
mod decode;
mod encode;
mod fast;
mod lattice;
mod model;
mod normalizer;
mod trie;
mod unigram;

use std::sync::Arc;

use itertools::Itertools;
use tensorkiln_error::{Result, ensure};
use tensorkiln_host::{Call, Registry};
use tensorkiln_tensor::{ByteString, Tensor};
use tensorkiln_value::{Resource, ResourceName};

use self::model::{Kind, Model};
use crate::spans::entry;

/// U+2581, which stands for a space.
const SPACE: &[u8] = "▁".as_bytes();

pub fn register(ops: &mut Registry) {
    fast::register(ops);
    ops.add("SentencepieceOp", |cx| {
        let name = ResourceName::of(cx.node, cx.attr("use_node_name_sharing")?)?;
        cx.output(Resource::new(
            cx.host.resources.get_or_create(name, || Model::read(cx.attr("model")?, cx.budget))?,
        ))
    });
    ops.add("SentencepieceTokenizeOp", |cx| encode::tokenize(cx, false));
    ops.add("SentencepieceTokenizeWithOffsetsOp", |cx| encode::tokenize(cx, true));
    ops.add("SentencepieceDetokenizeOp", decode::detokenize);
    ops.add("SentencepieceVocabSizeOp", |cx| cx.output(Tensor::scalar(model(cx)?.pieces.len() as i32)));
    ops.add("SentencepieceIdToStringOp", |cx| {
        let (model, ids) = (model(cx)?, cx.input("input")?);
        let pieces = ids.as_slice::<i32>()?.iter().map(|&id| entry(&model.pieces, id.into()).cloned());
        cx.output(Tensor::from_vec(ids.dims(), pieces.try_collect()?)?)
    });
    ops.add("SentencepieceStringToIdOp", |cx| {
        let (model, pieces) = (model(cx)?, cx.input("input")?);
        let ids = pieces.as_slice::<ByteString>()?.iter().map(|piece| model.id_of(piece) as i32);
        cx.output(Tensor::from_vec(pieces.dims(), ids.collect())?)
    });
}

fn model(cx: &Call) -> Result<Arc<Model>> {
    cx.resource("sp_handle", "SentencePiece model")
}

/// A piece of normalised text, which starts where the one before it ends.
#[derive(Clone, Copy)]
struct Token {
    id: u32,
    end: usize,
}

/// What is done to a row of tokens: the ids to put before and after it, and whether to reverse the whole.
struct Framing {
    first: Option<u32>,
    last: Option<u32>,
    reverses: bool,
}

impl Framing {
    fn new(model: &Model, cx: &Call) -> Result<Self> {
        let id = |input, piece: &ByteString| -> Result<_> {
            let id = cx.scalar::<bool>(input)?.then(|| model.id_of(piece));
            let is_missing = id.is_some_and(|id| model.kind(id) == Kind::Unknown);
            ensure!(
                !is_missing,
                "`{input}` is set, but the model has no piece {:?}",
                String::from_utf8_lossy(piece)
            );
            Ok(id)
        };
        let (first, last) = (id("add_bos", &model.start_piece)?, id("add_eos", &model.end_piece)?);
        Ok(Self { first, last, reverses: cx.scalar("reverse")? })
    }
}
