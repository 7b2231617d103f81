//! A `ModelProto`, checked and indexed.

use bytes::Bytes;
use itertools::Itertools;
use prost::Message;
use tensorkiln_error::{Result, ensure, invalid};
use tensorkiln_limits::Budget;
use tensorkiln_tensor::ByteString;

use super::SPACE;
use super::normalizer::{Normalizer, Rules};
use super::trie::Trie;

/// SentencePiece's own limit.
const MAX_PIECE_BYTES: usize = 8000;

#[derive(Message)]
struct ModelProto {
    /// Each is a [`PieceProto`].
    #[prost(bytes = "bytes", repeated, tag = "1")]
    pieces: Vec<Bytes>,
    #[prost(message, required, tag = "2")]
    trainer: TrainerSpec,
    #[prost(message, required, tag = "3")]
    normalizer: NormalizerSpec,
    #[prost(message, required, tag = "5")]
    denormalizer: NormalizerSpec,
}

#[derive(Message)]
struct PieceProto {
    #[prost(bytes = "bytes", tag = "1")]
    text: Bytes,
    #[prost(float, tag = "2")]
    score: f32,
    #[prost(int32, tag = "3")]
    kind: i32,
}

#[derive(Message)]
struct TrainerSpec {
    #[prost(int32, tag = "3")]
    model_type: i32,
    #[prost(bool, tag = "24")]
    treat_whitespace_as_suffix: bool,
    #[prost(bool, tag = "35")]
    byte_fallback: bool,
    #[prost(bytes = "vec", optional, tag = "44")]
    unk_surface: Option<Vec<u8>>,
    #[prost(bytes = "vec", tag = "46")]
    bos_piece: Vec<u8>,
    #[prost(bytes = "vec", tag = "47")]
    eos_piece: Vec<u8>,
}

#[derive(Message)]
struct NormalizerSpec {
    #[prost(bytes = "bytes", tag = "2")]
    precompiled_charsmap: Bytes,
    #[prost(bool, optional, tag = "3", default = "true")]
    add_dummy_prefix: Option<bool>,
    #[prost(bool, optional, tag = "4", default = "true")]
    remove_extra_whitespaces: Option<bool>,
    #[prost(bool, optional, tag = "5", default = "true")]
    escape_whitespaces: Option<bool>,
}

impl NormalizerSpec {
    fn build(&self, symbols: Option<Trie>, space_goes_last: bool) -> Result<Normalizer> {
        Ok(Normalizer {
            rules: Rules::from_charsmap(&self.precompiled_charsmap)?,
            symbols,
            adds_space: self.add_dummy_prefix(),
            space_goes_last,
            trims: self.remove_extra_whitespaces(),
            space: if self.escape_whitespaces() { SPACE } else { b" " },
        })
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Normal,
    Unknown,
    /// Such as `<s>`. It stands for no text.
    Control,
    /// Defined by the user. It is never normalised or divided.
    Symbol,
    /// It may be a step of a merge, but is never a result.
    Unused,
    Byte(u8),
}

impl Kind {
    /// Whether text is matched with the piece.
    pub fn is_text(self) -> bool {
        matches!(self, Self::Normal | Self::Symbol | Self::Unused)
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Algorithm {
    Unigram,
    BytePairs,
    Words,
    Characters,
}

pub struct Model {
    pub algorithm: Algorithm,
    pub pieces: Vec<ByteString>,
    /// Each piece's score and kind, apart from the text so that they stay in cache.
    pub traits: Vec<(f32, Kind)>,
    pub trie: Trie,
    pub unknown: u32,
    /// What the unknown piece is decoded as.
    pub unknown_text: ByteString,
    pub start_piece: ByteString,
    pub end_piece: ByteString,
    /// The id of each byte, if unknown text is spelt in bytes.
    pub byte_ids: Option<Vec<u32>>,
    /// Of the normal pieces. The highest is never below zero.
    pub lowest_score: f32,
    pub highest_score: f32,
    /// Whether no merge can join the start of a word to what is before it.
    pub keeps_words_apart: bool,
    pub normalizer: Normalizer,
    pub denormalizer: Option<Normalizer>,
}

impl Model {
    pub fn read(encoded: Bytes, budget: &Budget) -> Result<Self> {
        Self::build(encoded, budget).map_err(|error| error.context("cannot load the SentencePiece model"))
    }

    fn build(encoded: Bytes, budget: &Budget) -> Result<Self> {
        // An empty piece takes two bytes in the model.
        budget.admit(encoded.len().saturating_mul(size_of::<Bytes>() / 2))?;
        let ModelProto { pieces, trainer, normalizer, denormalizer } =
            ModelProto::decode(encoded).map_err(|error| invalid!("{error}"))?;
        let (pieces, traits): (Vec<_>, Vec<_>) =
            pieces.into_iter().map(read_piece).process_results(|all| all.unzip())?;
        let ids_of = |kind| traits.iter().positions(move |&(_, own)| own == kind).map(|id| id as u32);
        let trie_of = |ids: &mut dyn Iterator<Item = u32>| {
            Trie::new(ids.map(|id| (&pieces[id as usize][..], id)).collect(), budget)
        };
        let unknown =
            ids_of(Kind::Unknown).exactly_one().map_err(|_| invalid!("it needs just one unknown piece"))?;
        let bytes = traits.iter().zip(0..).filter_map(|(&(_, kind), id)| match kind {
            Kind::Byte(byte) => Some((byte, id)),
            _ => None,
        });
        let byte_ids = bytes.sorted().map(|(_, id)| id).collect_vec();
        let expected = if trainer.byte_fallback { 256 } else { 0 };
        ensure!(byte_ids.len() == expected, "it has {} pieces for bytes, and not {expected}", byte_ids.len());
        let scores = || ids_of(Kind::Normal).map(|id| traits[id as usize].0);
        let has_inner_word = |piece: &ByteString| {
            memchr::memmem::find_iter(piece, SPACE).any(|at| at > 0 && !piece[..at].ends_with(SPACE))
        };
        let symbols = ids_of(Kind::Symbol).next().map(|_| trie_of(&mut ids_of(Kind::Symbol))).transpose()?;
        let or_else =
            |given: Vec<u8>, usual: &str| if given.is_empty() { usual.into() } else { given.into() };
        Ok(Self {
            algorithm: match trainer.model_type {
                2 => Algorithm::BytePairs,
                3 => Algorithm::Words,
                4 => Algorithm::Characters,
                _ => Algorithm::Unigram,
            },
            trie: trie_of(&mut (0..pieces.len() as u32))?,
            unknown,
            unknown_text: trainer.unk_surface.map_or(" ⁇ ".into(), Into::into),
            start_piece: or_else(trainer.bos_piece, "<s>"),
            end_piece: or_else(trainer.eos_piece, "</s>"),
            byte_ids: trainer.byte_fallback.then_some(byte_ids),
            lowest_score: scores().fold(f32::MAX, f32::min),
            highest_score: scores().fold(f32::MIN_POSITIVE, f32::max),
            keeps_words_apart: !pieces.iter().any(has_inner_word),
            normalizer: normalizer.build(symbols, trainer.treat_whitespace_as_suffix)?,
            denormalizer: (!denormalizer.precompiled_charsmap.is_empty())
                .then(|| denormalizer.build(None, false))
                .transpose()?,
            pieces,
            traits,
        })
    }

    #[inline]
    pub fn kind(&self, id: u32) -> Kind {
        self.traits[id as usize].1
    }

    pub fn id_of(&self, piece: &[u8]) -> u32 {
        self.trie.get(piece).unwrap_or(self.unknown)
    }
}

fn read_piece(encoded: Bytes) -> Result<(ByteString, (f32, Kind))> {
    let PieceProto { text, score, kind } =
        PieceProto::decode(encoded).map_err(|error| invalid!("{error}"))?;
    ensure!((1..MAX_PIECE_BYTES).contains(&text.len()), "a piece has {} bytes", text.len());
    let kind = match kind {
        2 => Kind::Unknown,
        3 => Kind::Control,
        4 => Kind::Symbol,
        5 => Kind::Unused,
        6 => {
            let digits = str::from_utf8(&text).ok().and_then(|text| text.get(3..5));
            let byte = digits.and_then(|digits| u8::from_str_radix(digits, 16).ok());
            let byte = byte.filter(|byte| text == format!("<0x{byte:02X}>"));
            Kind::Byte(byte.ok_or_else(|| invalid!("the piece {text:?} names no byte"))?)
        }
        _ => Kind::Normal,
    };
    Ok((text[..].into(), (score, kind)))
}
