use std::borrow::Cow;

use base64::Engine;
use base64::engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig};
use tensorkiln::unstable::errors::{ensure, invalid};
use tensorkiln::{Error, Result};

const MAX_NESTING: usize = 128;

/// A place in a document. A copy reads the same value again.
#[derive(Clone, Copy)]
pub struct Reader<'a> {
    text: &'a [u8],
    at: usize,
    depth: usize,
}

pub enum Scalar<'a> {
    Null,
    Bool(bool),
    /// A number with no fraction and no exponent.
    Integer(&'a str),
    /// Any other number, in a form that Rust parses.
    Decimal(&'a str),
    Text(Cow<'a, [u8]>),
}

impl<'a> Reader<'a> {
    /// Checks a whole document, which must be an object, and finds the first member with each of these keys.
    /// As in TensorFlow Serving, whatever follows the object is ignored.
    pub fn members<const N: usize>(text: &'a [u8], keys: [&str; N]) -> Result<[Option<Self>; N]> {
        let mut json = Self { text, at: 0, depth: 0 };
        json.eat("\u{feff}".as_bytes());
        ensure!(json.peek().is_some(), "JSON Parse error: The document is empty");
        ensure!(json.is_object(), "the request must be a JSON object, but is {}", json.excerpt());
        let mut found = [None; N];
        json.object(|json, key| {
            if let Some(index) = keys.iter().position(|wanted| wanted.as_bytes() == key) {
                found[index].get_or_insert(*json);
            }
            json.skip()
        })?;
        Ok(found)
    }

    pub fn is_array(&mut self) -> bool {
        self.peek() == Some(b'[')
    }

    /// `{"b64": "..."}` is no object, but a string.
    pub fn is_object(&mut self) -> bool {
        self.peek() == Some(b'{') && (self.depth == 0 || { *self }.base64_text().is_none())
    }

    /// Has `item` read each item, and returns their number.
    pub fn array(&mut self, item: impl FnMut(&mut Self) -> Result<()>) -> Result<usize> {
        self.sequence([b'[', b']'], item)
    }

    /// Has `member` read the value of each key.
    pub fn object(&mut self, mut member: impl FnMut(&mut Self, &[u8]) -> Result<()>) -> Result<usize> {
        self.sequence([b'{', b'}'], |json| {
            let key = json.string()?;
            if json.token(b':') { member(json, &key) } else { Err(json.expected("':'")) }
        })
    }

    pub fn scalar(&mut self) -> Result<Scalar<'a>> {
        match self.peek() {
            Some(b'-' | b'0'..=b'9' | b'N' | b'I') => self.number(),
            Some(b'"') => self.string().map(Scalar::Text),
            Some(b'{' | b'[') => {
                let mut start = *self;
                let text = self.base64_text().ok_or_else(|| {
                    invalid!("expected a number, a string or {{\"b64\": ...}}, but got {}", start.excerpt())
                })?;
                decode_base64(text).map(|bytes| Scalar::Text(bytes.into()))
            }
            _ if self.eat(b"true") => Ok(Scalar::Bool(true)),
            _ if self.eat(b"false") => Ok(Scalar::Bool(false)),
            _ if self.eat(b"null") => Ok(Scalar::Null),
            _ => Err(self.expected("a value")),
        }
    }

    /// The start of the next value, for an error's message.
    pub fn excerpt(&mut self) -> String {
        const LONGEST: usize = 40;
        self.peek();
        let mut value = Self { text: &self.text[..self.text.len().min(self.at + LONGEST)], ..*self };
        let is_whole = value.skip().is_ok() && value.at < self.at + LONGEST;
        let shown = &value.text[self.at..if is_whole { value.at } else { value.text.len() }];
        format!("{}{}", String::from_utf8_lossy(shown), if is_whole { "" } else { "..." })
    }

    pub fn skip(&mut self) -> Result<()> {
        match self.peek() {
            Some(b'[') => self.array(Self::skip).map(drop),
            Some(b'{') => self.object(|json, _| json.skip()).map(drop),
            Some(b'-' | b'0'..=b'9') => self.pass_number().map(drop),
            _ => self.scalar().map(drop),
        }
    }

    fn sequence(
        &mut self,
        [open, close]: [u8; 2],
        mut item: impl FnMut(&mut Self) -> Result<()>,
    ) -> Result<usize> {
        if !self.token(open) {
            return Err(self.expected(&format!("'{}'", open as char)));
        }
        ensure!(self.depth < MAX_NESTING, "the JSON is nested more than {MAX_NESTING} deep");
        self.depth += 1;
        let mut count = 0;
        while !self.token(close) {
            if count > 0 && !self.token(b',') {
                return Err(self.expected(&format!("',' or '{}'", close as char)));
            }
            item(self)?;
            count += 1;
        }
        self.depth -= 1;
        Ok(count)
    }

    fn number(&mut self) -> Result<Scalar<'a>> {
        let (start, is_integer) = (self.at, self.pass_number()?);
        let text = str::from_utf8(&self.text[start..self.at]).map_err(|_| self.expected("a number"))?;
        Ok(if is_integer { Scalar::Integer(text) } else { Scalar::Decimal(text) })
    }

    /// Returns whether it was an integer.
    fn pass_number(&mut self) -> Result<bool> {
        // Signs come at random, so a branch here would often be mispredicted.
        self.at += usize::from(self.text.get(self.at) == Some(&b'-'));
        let mut is_integer = self.eat(b"0") || self.digits();
        let mut is_valid = is_integer || self.eat(b"NaN") || self.eat(b"Infinity") || self.eat(b"Inf");
        if is_integer {
            if self.eat(b".") {
                (is_integer, is_valid) = (false, self.digits());
            }
            if is_valid && (self.eat(b"e") || self.eat(b"E")) {
                _ = self.eat(b"-") || self.eat(b"+");
                (is_integer, is_valid) = (false, self.digits());
            }
        }
        if is_valid { Ok(is_integer) } else { Err(self.expected("a number")) }
    }

    /// Takes eight bytes at a time. Most of a request is digits.
    fn digits(&mut self) -> bool {
        const ONES: u64 = u64::from_le_bytes([1; 8]);
        let start = self.at;
        while let Some(&bytes) = self.text[self.at..].first_chunk() {
            // The top bit is set in the first byte that is no digit, and in none before it.
            let values = u64::from_le_bytes(bytes) ^ (ONES * u64::from(b'0'));
            let others = (values | values.wrapping_add(ONES * (0x80 - 10))) & (ONES * 0x80);
            if others != 0 {
                self.at += others.trailing_zeros() as usize / 8;
                return self.at > start;
            }
            self.at += 8;
        }
        self.at += self.text[self.at..].iter().take_while(|byte| byte.is_ascii_digit()).count();
        self.at > start
    }

    fn string(&mut self) -> Result<Cow<'a, [u8]>> {
        if !self.token(b'"') {
            return Err(self.expected("a string in double quotes"));
        }
        let mut unescaped = Vec::new();
        loop {
            let rest = &self.text[self.at..];
            let plain =
                &rest[..rest.iter().take_while(|byte| !matches!(byte, b'"' | b'\\' | ..b' ')).count()];
            self.at += plain.len();
            let has_ended = self.eat(b"\"");
            if has_ended && unescaped.is_empty() {
                return Ok(plain.into());
            }
            unescaped.extend_from_slice(plain);
            if has_ended {
                return Ok(unescaped.into());
            }
            if !self.eat(b"\\") {
                return Err(self.expected("the end of the string"));
            }
            let escaped = self.escape().ok_or_else(|| self.expected("a valid escape"))?;
            unescaped.extend_from_slice(escaped.encode_utf8(&mut [0; 4]).as_bytes());
        }
    }

    fn escape(&mut self) -> Option<char> {
        let letter = *self.text.get(self.at)?;
        self.at += 1;
        Some(match letter {
            b'"' | b'\\' | b'/' => letter.into(),
            b'b' => '\u{8}',
            b'f' => '\u{c}',
            b'n' => '\n',
            b'r' => '\r',
            b't' => '\t',
            b'u' => match self.code_unit()? {
                high @ 0xd800..0xdc00 if self.eat(b"\\u") => {
                    char::decode_utf16([high, self.code_unit()?]).next()?.ok()?
                }
                unit => char::from_u32(unit.into())?,
            },
            _ => return None,
        })
    }

    fn code_unit(&mut self) -> Option<u16> {
        let digits = self.text.get(self.at..self.at + 4)?;
        self.at += 4;
        digits.iter().try_fold(0, |unit, &digit| Some(unit << 4 | char::from(digit).to_digit(16)? as u16))
    }

    fn base64_text(&mut self) -> Option<Cow<'a, [u8]>> {
        let is_named = self.token(b'{') && self.peek().is_some() && self.eat(b"\"b64\"") && self.token(b':');
        is_named.then(|| self.string().ok()).flatten().filter(|_| self.token(b'}'))
    }

    /// The next byte that is not white space.
    fn peek(&mut self) -> Option<u8> {
        while let Some(b' ' | b'\n' | b'\r' | b'\t') = self.text.get(self.at) {
            self.at += 1;
        }
        self.text.get(self.at).copied()
    }

    fn token(&mut self, token: u8) -> bool {
        let is_next = self.peek() == Some(token);
        self.at += usize::from(is_next);
        is_next
    }

    #[inline]
    fn eat(&mut self, bytes: &[u8]) -> bool {
        let is_next = self.text[self.at..].starts_with(bytes);
        self.at += if is_next { bytes.len() } else { 0 };
        is_next
    }

    #[cold]
    fn expected(&self, what: &str) -> Error {
        invalid!("JSON Parse error: expected {what} at offset: {}", self.at)
    }
}

/// Padding is optional, and lines may be broken.
fn decode_base64(mut text: Cow<[u8]>) -> Result<Vec<u8>> {
    const LENIENT: GeneralPurpose = GeneralPurpose::new(
        &base64::alphabet::STANDARD,
        GeneralPurposeConfig::new()
            .with_decode_padding_mode(DecodePaddingMode::Indifferent)
            .with_decode_allow_trailing_bits(true),
    );
    if text.iter().any(u8::is_ascii_whitespace) {
        text.to_mut().retain(|byte| !byte.is_ascii_whitespace());
    }
    LENIENT.decode(text).map_err(|error| invalid!("Unable to base64 decode: {error}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Every string of up to four of these pieces is accepted exactly when `serde_json` finds a value at its start.
    #[test]
    fn the_grammar_is_that_of_json() {
        let pieces =
            ["", "0", "12", "-", ".", "e", "+", "[", "]", "{", "}", ",", "\"k\":", "\"", "\\", " ", "null"];
        for (a, b, c, d) in itertools::iproduct!(pieces, pieces, pieces, pieces) {
            let text = format!("{{\"x\":{a}{b}{c}{d}}}");
            let reference =
                serde_json::Deserializer::from_str(&text).into_iter::<serde_json::Value>().next().unwrap();
            if !reference.as_ref().is_err_and(|error| error.to_string().contains("out of range")) {
                assert_eq!(Reader::members(text.as_bytes(), []).is_ok(), reference.is_ok(), "{text}");
            }
        }
    }

    #[test]
    fn digits_end_at_any_other_byte() {
        for (count, end, rest) in itertools::iproduct!(0..20, 0..=u8::MAX, [0, 9]) {
            let text = [&b"09182736455463728190"[..count], &[end], &vec![b' '; rest]].concat();
            let mut json = Reader { text: &text, at: 0, depth: 0 };
            let expected = count + usize::from(end.is_ascii_digit());
            assert_eq!((json.digits(), json.at), (expected > 0, expected));
        }
    }

    fn text(json: &str) -> Result<Vec<u8>> {
        let document = format!("{{\"x\": {json}}}");
        let [x] = Reader::members(document.as_bytes(), ["x"])?;
        let Scalar::Text(bytes) = x.unwrap().scalar()? else { panic!("{json} is no string") };
        Ok(bytes.into_owned())
    }

    #[test]
    fn strings_are_unescaped_and_decoded() {
        assert_eq!(text(r#""a\n\/\u00e9\ud83d\udd25\u0000窯""#).unwrap(), "a\n/é🔥\0窯".as_bytes());
        assert_eq!(text(r#"{ "b64" : "/wA=" }"#).unwrap(), [255, 0]);
        assert_eq!(text(r#"{"b64": "\/w\nA"}"#).unwrap(), [255, 0]);
        for bad in [
            r#""\ud83d""#,
            r#""\ud83d\u0041""#,
            r#""\u12""#,
            "\"\n\"",
            r#"{"b64": "_w"}"#,
            r#"{"b64": "", "y": 1}"#,
        ] {
            assert!(text(bad).is_err(), "{bad}");
        }
    }

    #[test]
    fn nesting_is_limited() {
        let error = text(&"[".repeat(1 << 20)).unwrap_err();
        assert_eq!(error.message(), "the JSON is nested more than 128 deep");
    }
}
