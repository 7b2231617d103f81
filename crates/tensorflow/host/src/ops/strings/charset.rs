//! Character encodings, read as ICU reads them.

use encoding_rs::{DecoderResult, Encoding};
use tensorkiln_error::{Result, invalid};

#[derive(Clone, Copy)]
pub enum ByteOrder {
    Big,
    Little,
    /// Set by a leading byte-order mark, and big without one.
    Marked,
}

#[derive(Clone, Copy)]
pub enum Charset {
    Utf8,
    Utf16(ByteOrder),
    Utf32(ByteOrder),
    Ascii,
    Latin1,
    Legacy(&'static Encoding),
}

impl Charset {
    pub fn named(name: &str) -> Result<Self> {
        let plain = name.replace(|c: char| !c.is_ascii_alphanumeric(), "").to_ascii_lowercase();
        Ok(match plain.as_str() {
            "utf8" => Self::Utf8,
            "utf16" => Self::Utf16(ByteOrder::Marked),
            "utf16be" => Self::Utf16(ByteOrder::Big),
            "utf16le" => Self::Utf16(ByteOrder::Little),
            "utf32" => Self::Utf32(ByteOrder::Marked),
            "utf32be" => Self::Utf32(ByteOrder::Big),
            "utf32le" => Self::Utf32(ByteOrder::Little),
            // The web's labels read these two as windows-1252.
            "ascii" | "usascii" => Self::Ascii,
            "latin1" | "iso88591" => Self::Latin1,
            _ => {
                let labels = [name, &name.replace('_', "-"), &plain];
                let known =
                    labels.iter().find_map(|label| Encoding::for_label_no_replacement(label.as_bytes()));
                Self::Legacy(known.ok_or_else(|| invalid!("{name:?} is not a known encoding"))?)
            }
        })
    }

    /// Reports each character, or `None` for a malformed sequence, with the offset at which it starts.
    pub fn decode(self, text: &[u8], visit: &mut dyn FnMut(Option<char>, usize)) {
        match self {
            Self::Utf8 => decode_utf8(text, visit),
            Self::Utf16(order) => decode_units::<2>(text, order, visit),
            Self::Utf32(order) => decode_units::<4>(text, order, visit),
            Self::Ascii | Self::Latin1 => {
                for (offset, &byte) in text.iter().enumerate() {
                    visit((byte.is_ascii() || matches!(self, Self::Latin1)).then_some(byte.into()), offset);
                }
            }
            Self::Legacy(encoding) => decode_legacy(text, encoding, visit),
        }
    }

    /// Appends in UTF-8, or in big-endian UTF-16 or UTF-32: the only encodings that ops write.
    pub fn encode(self, c: char, output: &mut Vec<u8>) {
        match self {
            Self::Utf16(_) => {
                output.extend(c.encode_utf16(&mut [0; 2]).iter().flat_map(|unit| unit.to_be_bytes()))
            }
            Self::Utf32(_) => output.extend(u32::from(c).to_be_bytes()),
            _ => output.extend(c.encode_utf8(&mut [0; 4]).bytes()),
        }
    }
}

fn decode_utf8(text: &[u8], visit: &mut dyn FnMut(Option<char>, usize)) {
    let mut start = 0;
    for chunk in text.utf8_chunks() {
        chunk.valid().char_indices().for_each(|(offset, c)| visit(Some(c), start + offset));
        start += chunk.valid().len();
        if !chunk.invalid().is_empty() {
            visit(None, start);
            start += chunk.invalid().len();
        }
    }
}

fn decode_units<const N: usize>(text: &[u8], order: ByteOrder, visit: &mut dyn FnMut(Option<char>, usize)) {
    let unit = |at: usize, little: bool| {
        let bytes = text.get(at..at + N)?.iter().map(|&byte| u32::from(byte));
        let push = |unit, byte| unit << 8 | byte;
        Some(if little { bytes.rfold(0, push) } else { bytes.fold(0, push) })
    };
    let (little, mut at) = match order {
        ByteOrder::Marked => [false, true]
            .into_iter()
            .find(|&little| unit(0, little) == Some(0xfeff))
            .map_or((false, 0), |l| (l, N)),
        _ => (matches!(order, ByteOrder::Little), 0),
    };
    // The mark counts as part of the first character.
    let mut start = 0;
    while at < text.len() {
        let (code, len) = match (unit(at, little), unit(at + N, little)) {
            (Some(high @ 0xd800..0xdc00), Some(low @ 0xdc00..0xe000)) if N == 2 => {
                (Some(0x10000 + ((high - 0xd800) << 10) + (low - 0xdc00)), 4)
            }
            (Some(0xd800..0xdc00), None) if N == 2 => (None, 4),
            (code, _) => (code, N),
        };
        visit(code.and_then(char::from_u32), start);
        at += len;
        start = at;
    }
}

/// Feeds one byte at a time, to learn where each character starts.
fn decode_legacy(text: &[u8], encoding: &'static Encoding, visit: &mut dyn FnMut(Option<char>, usize)) {
    let mut decoder = encoding.new_decoder_without_bom_handling();
    let mut decoded = String::with_capacity(32);
    let (mut start, mut at) = (0, 0);
    loop {
        let last = at == text.len();
        let byte = &text[at..text.len().min(at + 1)];
        let (result, read) = decoder.decode_to_string_without_replacement(byte, &mut decoded, last);
        at += read;
        for c in decoded.drain(..) {
            visit(Some(c), std::mem::replace(&mut start, at));
        }
        match result {
            DecoderResult::Malformed(_, ahead) => {
                visit(None, std::mem::replace(&mut start, at - usize::from(ahead)))
            }
            _ if last => return,
            _ => {}
        }
    }
}
