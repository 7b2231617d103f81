//! The likeliest division of a text, by Viterbi's algorithm.

use super::Token;
use super::model::{Kind, Model};
use crate::chars::claimed_len;

/// How much worse than the worst piece an unknown character scores.
const UNKNOWN_PENALTY: f32 = 10.0;

/// The best way so far to divide the text up to one byte.
#[derive(Clone, Copy, Default)]
pub struct Best {
    score: f32,
    id: u32,
    /// Of the last piece. Zero if there is no way yet.
    len: u32,
}

/// Visits the length, the id and the score of each piece that may start the text. `span` measures a symbol.
#[inline]
pub fn candidates(
    model: &Model,
    text: &[u8],
    span: fn(&[u8]) -> usize,
    mut visit: impl FnMut(usize, u32, f64),
) {
    let (char_len, mut knows_char) = (claimed_len(text), false);
    model.trie.prefixes(text, |len, id| {
        let score = match model.traits[id as usize] {
            (score, Kind::Normal) => score.into(),
            (_, Kind::Symbol) => f64::from(span(&text[..len]) as f32 * model.highest_score) - 0.1,
            _ => return,
        };
        knows_char |= len == char_len;
        visit(len, id, score);
    });
    if !knows_char {
        visit(char_len, model.unknown, (model.lowest_score - UNKNOWN_PENALTY).into());
    }
}

/// Appends to no tokens.
pub fn divide(model: &Model, text: &[u8], best: &mut Vec<Best>, tokens: &mut Vec<Token>) {
    best.clear();
    best.resize(text.len() + 1, Best::default());
    let mut start = 0;
    while start < text.len() {
        let (rest, ahead) = (&text[start..], &mut best[start..]);
        let before = f64::from(ahead[0].score);
        candidates(model, rest, <[u8]>::len, |len, id, score| {
            // Near ties are common, so this rounds just where SentencePiece does.
            let total = if id == model.unknown { f64::from((before + score) as f32) } else { before + score };
            let known = &mut ahead[len];
            if known.len == 0 || total > known.score.into() {
                *known = Best { score: total as f32, id, len: len as u32 };
            }
        });
        start += claimed_len(rest);
    }
    let mut end = text.len();
    while end > 0 {
        tokens.push(Token { id: best[end].id, end });
        end -= best[end].len as usize;
    }
    tokens.reverse();
}
