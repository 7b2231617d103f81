//! The rewriting of text before it is divided, and after it is joined.

use tensorkiln_error::{Result, ensure};
use tensorkiln_limits::Budget;
use tensorkiln_tensor::ByteString;

use super::trie::Trie;
use crate::chars;
use crate::darts::Darts;
use crate::flatbuffer::damaged;
use crate::spans::BYTES_PER_TOKEN;

/// Replacements for sequences of characters.
#[derive(Default)]
pub struct Rules {
    /// Gives the start of each replacement in the pool, where a zero ends it.
    trie: Darts,
    pool: ByteString,
    /// The ASCII characters that no rule applies to, if ASCII or nothing comes next.
    plain: u128,
}

impl Rules {
    pub fn new(trie: Darts, pool: ByteString) -> Self {
        let is_plain = |byte: &u8| {
            let Some(node) = trie.step(trie.root(), *byte) else { return true };
            trie.value(node).is_none() && (0..0x80).all(|next| trie.step(node, next).is_none())
        };
        let plain = (0..0x80).filter(is_plain).map(|byte| 1 << byte).sum();
        Self { trie, pool, plain }
    }

    /// A size in four bytes, a trie of that size, and the pool.
    pub fn from_charsmap(map: &[u8]) -> Result<Self> {
        let parts = match map.split_first_chunk() {
            Some((size, rest)) => rest.split_at_checked(u32::from_le_bytes(*size) as usize),
            None => map.is_empty().then_some((map, map)),
        };
        let (trie, pool) = parts.ok_or_else(|| damaged("its rules for normalising are cut short"))?;
        let units = trie.as_chunks().0.iter().map(|&unit| u32::from_le_bytes(unit));
        Ok(Self::new(Darts(units.collect()), pool.into()))
    }

    /// Whether the text surely starts with an ASCII character that stays.
    #[inline]
    pub fn spares_first(&self, text: &[u8]) -> bool {
        (text[0] | text.get(1).unwrap_or(&0)).is_ascii() && self.plain >> text[0] & 1 == 1
    }

    /// The replacement for the longest start of the text that has one, and the length of that start. `written` is
    /// how long the result is so far.
    #[inline]
    pub fn apply(&self, text: &[u8], written: usize, budget: &Budget) -> Result<Option<(&[u8], usize)>> {
        let mut longest = None;
        self.trie.prefixes(text, |len, start| longest = Some((len, start as usize)));
        let Some((len, start)) = longest else { return Ok(None) };
        let rest = self.pool.get(start..).ok_or_else(|| damaged("a rule has no text"))?;
        let replacement = &rest[..memchr::memchr(0, rest).unwrap_or(rest.len())];
        let total = written + replacement.len();
        ensure!(total <= i32::MAX as usize, "normalising makes a string of more than 2 GiB");
        budget.admit(total * BYTES_PER_TOKEN)?;
        Ok(Some((replacement, len)))
    }
}

pub struct Normalizer {
    pub rules: Rules,
    /// The pieces that the user defined.
    pub symbols: Option<Trie>,
    /// Whether the text gains a space, so that its first or its last word is like the others.
    pub adds_space: bool,
    pub space_goes_last: bool,
    /// Whether spaces at the ends, and all but one of a run, are dropped.
    pub trims: bool,
    /// What a space is written as.
    pub space: &'static [u8],
}

#[derive(Default)]
pub struct Normalized {
    pub text: Vec<u8>,
    /// If wanted: the offset in the input of each byte, and of the end.
    pub origins: Option<Vec<usize>>,
}

impl Normalized {
    /// Attributes the bytes up to `len` that have no origin yet.
    #[inline]
    fn trace(&mut self, len: usize, origin: usize) {
        if let Some(origins) = &mut self.origins {
            origins.resize(len, origin);
        }
    }
}

impl Normalizer {
    /// The length of the longest symbol that the text starts with.
    #[inline]
    pub fn symbol_len(&self, text: &[u8]) -> Option<usize> {
        let mut longest = None;
        self.symbols.as_ref()?.prefixes(text, |len, _| longest = Some(len));
        longest
    }

    /// What the start of the text becomes, and its length.
    #[inline]
    fn next<'a>(&'a self, text: &'a [u8], written: usize, budget: &Budget) -> Result<(&'a [u8], usize)> {
        if let Some(len) = self.symbol_len(text).or_else(|| self.rules.spares_first(text).then_some(1)) {
            return Ok((&text[..len], len));
        }
        Ok(self.rules.apply(text, written, budget)?.unwrap_or_else(|| match chars::first(text) {
            (Some(_), len) => (&text[..len], len),
            (None, _) => ("\u{fffd}".as_bytes(), 1),
        }))
    }

    pub fn normalize(&self, input: &[u8], output: &mut Normalized, budget: &Budget) -> Result<()> {
        output.text.clear();
        output.trace(0, 0);
        let mut at = 0;
        while self.trims && at < input.len() {
            let (b" ", len) = self.next(&input[at..], 0, budget)? else { break };
            at += len;
        }
        if at == input.len() {
            return Ok(());
        }
        if self.adds_space && !self.space_goes_last {
            output.text.extend_from_slice(self.space);
        }
        let mut skips_spaces = self.trims;
        while at < input.len() {
            let (replacement, len) = self.next(&input[at..], output.text.len(), budget)?;
            let mut is_leading = skips_spaces;
            for &byte in replacement {
                if byte != b' ' {
                    output.text.push(byte);
                    (is_leading, skips_spaces) = (false, false);
                } else if !is_leading {
                    output.text.extend_from_slice(self.space);
                    skips_spaces = self.trims;
                }
            }
            output.trace(output.text.len(), at);
            at += len;
        }
        while self.trims && output.text.ends_with(self.space) {
            output.text.truncate(output.text.len() - self.space.len());
            at = output.origins.as_ref().map_or(at, |origins| origins[output.text.len()]);
        }
        output.trace(output.text.len(), at);
        if self.adds_space && self.space_goes_last {
            output.text.extend_from_slice(self.space);
        }
        output.trace(output.text.len() + 1, at);
        Ok(())
    }
}
