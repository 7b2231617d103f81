//! Ops that change or measure each string by itself.

use std::ops::Range;

use base64::Engine;
use base64::engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig, general_purpose};
use itertools::{EitherOrBoth, Itertools, izip};
use tensorkiln_error::{Result, ensure, invalid};
use tensorkiln_tensor::{ByteString, Dims, Tensor};

use super::starts_char;
use crate::rows::broadcast;
use crate::text::{map_strings, trim};
use crate::{Call, Registry};

pub(super) fn register(ops: &mut Registry) {
    ops.add("StringLength", length);
    ops.add("StringStrip", strip);
    ops.add("StringLower", |cx| change_case(cx, <[u8]>::to_ascii_lowercase, str::to_lowercase));
    ops.add("StringUpper", |cx| change_case(cx, <[u8]>::to_ascii_uppercase, str::to_uppercase));
    ops.add("Substr", substring);
    ops.add("EncodeBase64", encode_base64);
    ops.add("DecodeBase64", decode_base64);
}

fn counts_chars(cx: &Call) -> Result<bool> {
    Ok(cx.attr::<&str>("unit")? == "UTF8_CHAR")
}

fn length(cx: &mut Call) -> Result<()> {
    let (input, chars) = (cx.input("input")?, counts_chars(cx)?);
    let length = |text: &ByteString| {
        if chars { text.iter().filter(|&&byte| starts_char(byte)).count() } else { text.len() }
    };
    cx.output(Tensor::from_vec(
        input.dims(),
        input.as_slice()?.iter().map(|text| length(text) as i32).collect(),
    )?)
}

fn strip(cx: &mut Call) -> Result<()> {
    let input = cx.input("input")?;
    let stripped = input.as_slice::<ByteString>()?.iter().map(|text| text.slice_ref(trim(text)));
    cx.output(Tensor::from_vec(input.dims(), stripped.collect())?)
}

fn change_case(cx: &mut Call, ascii: fn(&[u8]) -> Vec<u8>, unicode: fn(&str) -> String) -> Result<()> {
    let encoding: &str = cx.attr("encoding")?;
    ensure!(matches!(encoding, "" | "utf-8"), "`encoding` must be \"\" or \"utf-8\", not {encoding:?}");
    cx.output(map_strings(&cx.input("input")?, cx.budget, |text, output| {
        if encoding.is_empty() {
            return output.append(&ascii(text));
        }
        // TensorFlow hands ICU a C string.
        let text = &text[..memchr::memchr(0, text).unwrap_or(text.len())];
        output.append(unicode(&String::from_utf8_lossy(text)).as_bytes())
    })?)
}

fn substring(cx: &mut Call) -> Result<()> {
    let (input, starts, lengths, chars) =
        (cx.input("input")?, cx.input("pos")?, cx.input("len")?, counts_chars(cx)?);
    ensure!(starts.dims() == lengths.dims(), "`pos` is {}, but `len` is {}", starts.shape(), lengths.shape());
    let sizes = input.dims().iter().rev().zip_longest(starts.dims().iter().rev());
    let mut dims: Dims =
        sizes.map(|pair: EitherOrBoth<_>| *pair.reduce(|a, b| if *a == 1 { b } else { a })).collect();
    dims.reverse();
    let (input, starts, lengths) = (
        broadcast(&input, &dims, cx.budget)?,
        broadcast(&starts, &dims, cx.budget)?,
        broadcast(&lengths, &dims, cx.budget)?,
    );
    let pieces = izip!(input.as_slice::<ByteString>()?, starts.to_i64s()?, lengths.to_i64s()?).map(
        |(text, start, length)| {
            let range = if chars {
                char_range(text, start, length.max(0) as usize)
            } else {
                byte_range(text, start, length)
            };
            let outside = || invalid!("position {start} is outside {:?}", String::from_utf8_lossy(text));
            range.map(|range| text.slice(range)).ok_or_else(outside)
        },
    );
    cx.output(Tensor::from_vec(&dims, pieces.try_collect()?)?)
}

/// A negative length reaches the end.
fn byte_range(text: &[u8], start: i64, length: i64) -> Option<Range<usize>> {
    let start = usize::try_from(if start < 0 { start + text.len() as i64 } else { start }).ok()?;
    Some(start..start + text.len().checked_sub(start)?.min(length as usize))
}

fn char_range(text: &[u8], start: i64, length: usize) -> Option<Range<usize>> {
    let bounds = |from: usize| {
        (from..=text.len()).filter(move |&at| at == from || at == text.len() || starts_char(text[at]))
    };
    let count = start.unsigned_abs() as usize;
    let start = if start < 0 { bounds(0).nth_back(count) } else { bounds(0).nth(count) }?;
    Some(start..bounds(start).nth(length).unwrap_or(text.len()))
}

fn encode_base64(cx: &mut Call) -> Result<()> {
    let engine = if cx.attr("pad")? { general_purpose::URL_SAFE } else { general_purpose::URL_SAFE_NO_PAD };
    cx.output(map_strings(&cx.input("input")?, cx.budget, |text, output| {
        output.append(engine.encode(text).as_bytes())
    })?)
}

fn decode_base64(cx: &mut Call) -> Result<()> {
    const fn engine(padding: DecodePaddingMode) -> GeneralPurpose {
        let config = GeneralPurposeConfig::new().with_decode_allow_trailing_bits(true);
        GeneralPurpose::new(&base64::alphabet::URL_SAFE, config.with_decode_padding_mode(padding))
    }
    static PADDED: GeneralPurpose = engine(DecodePaddingMode::RequireCanonical);
    static UNPADDED: GeneralPurpose = engine(DecodePaddingMode::RequireNone);
    cx.output(map_strings(&cx.input("input")?, cx.budget, |text, output| {
        let decoded = if text.ends_with(b"=") { &PADDED } else { &UNPADDED }.decode(text);
        output.append(&decoded.map_err(|error| invalid!("the text is not web-safe base64: {error}"))?)
    })?)
}
