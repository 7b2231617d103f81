//! Byte-pair encoding: of all neighbours that make a piece, those with the best score merge first.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::ops::Range;

use rustc_hash::FxHashMap;

use super::model::{Kind, Model};
use super::trie::{Node, Trie};
use super::{SPACE, Token};
use crate::chars::claimed_len;

/// A run of the text. They keep the position of their first character.
#[derive(Clone, Copy)]
struct Part {
    start: usize,
    /// The same as the start once the part has merged into the one before.
    end: usize,
    previous: Option<usize>,
    next: usize,
    /// Where its text leads in the trie. Nothing if it cannot grow.
    node: Option<Node>,
    /// A symbol never merges.
    is_symbol: bool,
}

/// A possible merge: its rank, the part on its left, and where it would end. The leftmost of equals comes first.
type Merge = (i32, Reverse<u32>, u32);

/// Buffers that serve for every text.
#[derive(Default)]
pub struct Merger {
    parts: Vec<Part>,
    merges: BinaryHeap<Merge>,
    /// Where each unused piece was last seen to divide, so that its merge can be undone.
    seams: FxHashMap<u32, usize>,
}

impl Merger {
    /// `skips` is asked before each merge.
    pub fn divide(
        &mut self,
        model: &Model,
        text: &[u8],
        mut skips: impl FnMut() -> bool,
        tokens: &mut Vec<Token>,
    ) {
        self.seams.clear();
        let mut start = 0;
        while start < text.len() {
            let (symbol, position) = (model.normalizer.symbol_len(&text[start..]), self.parts.len());
            let end = start + symbol.unwrap_or_else(|| claimed_len(&text[start..]));
            let node = model.trie.walk(Trie::ROOT, &text[start..end]);
            let (previous, is_symbol) = (position.checked_sub(1), symbol.is_some());
            self.parts.push(Part { start, end, previous, next: position + 1, node, is_symbol });
            // A word at a time keeps the heap tiny.
            let ends_word = text[end..].starts_with(SPACE) && !text[..end].ends_with(SPACE);
            if end == text.len() || (ends_word && model.keeps_words_apart) {
                self.merge_parts(model, text, &mut skips);
                self.take_parts(model, text, tokens);
            }
            start = end;
        }
    }

    fn merge_parts(&mut self, model: &Model, text: &[u8], skips: &mut impl FnMut() -> bool) {
        (0..self.parts.len()).for_each(|left| self.propose(model, text, left));
        while let Some((_, Reverse(left), end)) = self.merges.pop() {
            let (left, part) = (left as usize, self.parts[left as usize]);
            let Some(&right) = self.parts.get(part.next) else { continue };
            if part.start == part.end || right.end != end as usize || skips() {
                continue;
            }
            let node = part.node.and_then(|node| model.trie.walk(node, &text[right.start..right.end]));
            self.parts[part.next].end = right.start;
            self.parts[left] = Part { end: right.end, next: right.next, node, ..part };
            if let Some(after) = self.parts.get_mut(right.next) {
                after.previous = Some(left);
            }
            if let Some(previous) = part.previous {
                self.propose(model, text, previous);
            }
            self.propose(model, text, left);
        }
    }

    #[inline]
    fn propose(&mut self, model: &Model, text: &[u8], left: usize) {
        let part = &self.parts[left];
        let Some(right) = self.parts.get(part.next).filter(|right| !right.is_symbol && !part.is_symbol)
        else {
            return;
        };
        let node = part.node.and_then(|node| model.trie.walk(node, &text[right.start..right.end]));
        let Some(id) = node.and_then(|node| model.trie.value(node)) else { return };
        let (score, kind) = model.traits[id as usize];
        if kind.is_text() {
            // An integer that orders as the score does, with the two zeros equal.
            let bits = (score + 0.0).to_bits() as i32;
            self.merges.push((bits ^ (bits >> 31 & i32::MAX), Reverse(left as u32), right.end as u32));
        }
        if kind == Kind::Unused {
            self.seams.insert(id, part.end - part.start);
        }
    }

    fn take_parts(&mut self, model: &Model, text: &[u8], tokens: &mut Vec<Token>) {
        for part in self.parts.iter().filter(|part| part.start < part.end) {
            let id = part.node.and_then(|node| model.trie.value(node)).unwrap_or(model.unknown);
            if model.kind(id) == Kind::Unused {
                self.undo(model, text, part.start..part.end, tokens);
            } else {
                tokens.push(Token { id, end: part.end });
            }
        }
        self.parts.clear();
    }

    fn undo(&self, model: &Model, text: &[u8], piece: Range<usize>, tokens: &mut Vec<Token>) {
        let mut pending = vec![piece];
        while let Some(Range { start, end }) = pending.pop() {
            let id = model.id_of(&text[start..end]);
            match self.seams.get(&id) {
                Some(seam) => pending.extend([start + seam..end, start..start + seam]),
                None => tokens.push(Token { id, end }),
            }
        }
    }
}
