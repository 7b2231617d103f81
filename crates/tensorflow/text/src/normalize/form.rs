use std::iter::once;
use std::sync::OnceLock;

use caseless::Caseless;
use unicode_normalization::char::{canonical_combining_class, decompose_canonical, decompose_compatible};
use unicode_normalization::{IsNormalized, UnicodeNormalization, is_nfc_quick};

use crate::chars::CharSet;

#[derive(Clone, Copy, PartialEq)]
pub enum Form {
    Nfc,
    Nfd,
    Nfkc,
    Nfkd,
    /// Unicode's `NFKC_Casefold`.
    Folded,
}

impl Form {
    pub fn composes(self) -> bool {
        !matches!(self, Self::Nfd | Self::Nfkd)
    }

    /// Appends the normal form of any bytes. Most of a text needs no work, and malformed sequences stay as they are.
    /// `write` must append the form of each stretch of the rest, and is told where that starts.
    pub fn rewrite(
        self,
        text: &[u8],
        output: &mut Vec<u8>,
        mut write: impl FnMut(usize, &str, &mut Vec<u8>),
    ) {
        let (first_new, mut offset) = (output.len(), 0);
        if text.is_ascii() {
            output.extend_from_slice(text);
        } else {
            for chunk in text.utf8_chunks() {
                let mut rest = chunk.valid();
                while let Some(unsettled) = rest.find(|c| !self.is_settled(c)) {
                    // The character before may combine with it.
                    let start = rest.floor_char_boundary(unsettled.saturating_sub(1));
                    let end = rest[unsettled..]
                        .find(|c| self.is_settled(c))
                        .map_or(rest.len(), |len| unsettled + len);
                    output.extend_from_slice(&rest.as_bytes()[..start]);
                    write(offset + start, &rest[start..end], output);
                    (rest, offset) = (&rest[end..], offset + end);
                }
                output.extend_from_slice(rest.as_bytes());
                output.extend_from_slice(chunk.invalid());
                offset += rest.len() + chunk.invalid().len();
            }
        }
        if self == Self::Folded {
            output[first_new..].make_ascii_lowercase();
        }
    }

    pub fn write(self, text: &str, output: &mut Vec<u8>) {
        let push = |c: char| output.extend_from_slice(c.encode_utf8(&mut [0; 4]).as_bytes());
        match self {
            Self::Nfc => text.nfc().for_each(push),
            Self::Nfd => text.nfd().for_each(push),
            Self::Nfkc => text.nfkc().for_each(push),
            Self::Nfkd => text.nfkd().for_each(push),
            Self::Folded => {
                let mut folded = String::with_capacity(2 * text.len());
                text.chars().for_each(|c| fold(c, &mut |part| folded.push(part)));
                folded.nfc().for_each(push);
            }
        }
    }

    pub fn decompose(self, c: char, mut emit: impl FnMut(char)) {
        match self {
            Self::Nfc | Self::Nfd => decompose_canonical(c, emit),
            Self::Nfkc | Self::Nfkd => decompose_compatible(c, emit),
            Self::Folded => fold(c, &mut emit),
        }
    }

    /// Whether a character neither moves past the one before it nor joins it.
    pub fn keeps_apart(self, c: char) -> bool {
        canonical_combining_class(c) == 0
            && !(self.composes() && is_nfc_quick(once(c)) == IsNormalized::Maybe)
    }

    /// Whether a character keeps apart and is its own normal form, but for the case of ASCII.
    #[inline]
    fn is_settled(self, c: char) -> bool {
        /// For each form, a bit for each character of the basic plane.
        static KNOWN: [[OnceLock<u64>; 1024]; 5] = [const { [const { OnceLock::new() }; 1024] }; 5];
        let (word, bit) = (c as u32 / 64, c as u32 % 64);
        let find_out = || {
            let is_set = |bit: &u32| char::from_u32(64 * word + bit).is_some_and(|c| self.proves_settled(c));
            (0..64).filter(is_set).map(|bit| 1 << bit).sum()
        };
        let known = || KNOWN[self as usize].get(word as usize);
        c.is_ascii() || known().is_some_and(|bits| bits.get_or_init(find_out) >> bit & 1 == 1)
    }

    fn proves_settled(self, c: char) -> bool {
        let (alone, mut normal) = (c.to_string(), Vec::new());
        self.write(&alone, &mut normal);
        self.keeps_apart(c) && normal == alone.as_bytes()
    }
}

/// Decomposes and folds until neither changes anything, and drops what is invisible.
fn fold(c: char, emit: &mut dyn FnMut(char)) {
    static IGNORABLE: CharSet = CharSet::new(r"\p{Default_Ignorable_Code_Point}");
    decompose_compatible(c, |part| {
        for folded in once(part).default_case_fold() {
            if folded != part {
                fold(folded, emit);
            } else if !IGNORABLE.contains(part) {
                emit(part);
            }
        }
    });
}
