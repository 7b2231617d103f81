use std::iter::zip;

use rustc_hash::FxHashMap;
use tensorkiln_error::{Result, ensure, invalid};
use tensorkiln_tensor::{Shape, Tensor};

use super::fields::Field;
use super::syntax::parse_op;
use crate::{Builder, Computation, Value};

/// Parsing and every pass recurse into regions.
const MAX_NESTING: usize = 64;

/// The words that can start a statement without naming a value.
const RESERVED: &[&str] = &["return", "check", "send", "while", "case"];

type Names<'a> = FxHashMap<&'a str, Value>;

#[derive(Clone, Copy)]
pub(super) struct Parser<'a> {
    text: &'a str,
    rest: &'a str,
    depth: usize,
    pub constants: &'a [Tensor],
}

impl<'a> Parser<'a> {
    pub fn new(text: &'a str, constants: &'a [Tensor]) -> Self {
        Self { text, rest: text, depth: 0, constants }
    }

    pub fn whole(mut self) -> Result<Computation> {
        let parsed = self.computation().and_then(|computation| {
            self.skip_blanks();
            if self.rest.is_empty() { Ok(computation) } else { Err(self.unexpected("the end")) }
        });
        let read = &self.text[..self.text.len() - self.rest.len()];
        parsed.map_err(|error| error.context(format_args!("line {}", read.trim_end().lines().count().max(1))))
    }

    pub fn computation(&mut self) -> Result<Computation> {
        ensure!(self.depth < MAX_NESTING, "computations are nested more than {MAX_NESTING} deep");
        self.depth += 1;
        let (mut ir, mut names) = (Builder::new(), Names::default());
        self.expect("fn")?;
        self.list("(", ")", |parser| {
            let name = parser.word()?;
            parser.expect(":")?;
            define(&mut names, name, ir.parameter(Shape::parse(parser)?))
        })?;
        self.expect("{")?;
        while !self.eat("return") {
            self.instruction(&mut ir, &mut names)?;
            self.eat(";");
        }
        let results = self.operands(&names);
        self.expect("}")?;
        self.depth -= 1;
        Ok(ir.finish(&results))
    }

    fn instruction(&mut self, ir: &mut Builder, names: &mut Names<'a>) -> Result<()> {
        let (mut declared, mut name) = (Vec::new(), self.word()?);
        let mut declaring = !RESERVED.contains(&name);
        while declaring {
            declared.push((name, if self.eat(":") { Some(Shape::parse(self)?) } else { None }));
            declaring = self.eat(",");
            if !declaring {
                self.expect("=")?;
            }
            name = self.word()?;
        }
        let operands = self.operands(names);
        let op = parse_op(self, name)?;
        ir.set_origin(if self.eat("@") { Some(Field::parse(self)?) } else { None });
        let results = ir.push_many(op, &operands).map_err(|error| error.context(name))?;
        ensure!(
            results.len() == declared.len(),
            "{name} has {} results, not {}",
            results.len(),
            declared.len()
        );
        for ((name, shape), result) in zip(declared, results) {
            ensure!(shape.is_none_or(|shape| shape == *ir.shape(result)), "`{name}` is {}", ir.shape(result));
            define(names, name, result)?;
        }
        Ok(())
    }

    /// The names of values, up to the first word that is none or that starts `key=`.
    fn operands(&mut self, names: &Names) -> Vec<Value> {
        let next = || {
            let mut ahead = *self;
            let value = *names.get(ahead.word().ok()?)?;
            (!ahead.rest.starts_with('=')).then(|| *self = ahead).map(|()| value)
        };
        std::iter::from_fn(next).collect()
    }

    pub fn list<T>(
        &mut self,
        open: &str,
        close: &str,
        mut item: impl FnMut(&mut Self) -> Result<T>,
    ) -> Result<Vec<T>> {
        self.expect(open)?;
        let mut items = Vec::new();
        while !self.eat(close) {
            if !items.is_empty() {
                self.expect(",")?;
            }
            items.push(item(self)?);
        }
        Ok(items)
    }

    /// A name or a number.
    pub fn word(&mut self) -> Result<&'a str> {
        self.skip_blanks();
        let end = self.rest.find(|c| !is_word_character(c)).unwrap_or(self.rest.len());
        if end == 0 {
            return Err(self.unexpected("a name or a number"));
        }
        let word;
        (word, self.rest) = self.rest.split_at(end);
        Ok(word)
    }

    /// The bytes between quotes, with the escapes that `escape_ascii` writes.
    pub fn string(&mut self) -> Result<Vec<u8>> {
        self.expect("\"")?;
        let (mut bytes, mut source) = (Vec::new(), self.rest.as_bytes());
        loop {
            let hex = |digits: &[u8]| u8::from_str_radix(str::from_utf8(digits).ok()?, 16).ok();
            let (byte, length) = match *source {
                [b'"', ..] => break,
                [b'\\', b'n', ..] => (Some(b'\n'), 2),
                [b'\\', b'r', ..] => (Some(b'\r'), 2),
                [b'\\', b't', ..] => (Some(b'\t'), 2),
                [b'\\', b'x', high, low, ..] => (hex(&[high, low]), 4),
                [b'\\', byte @ (b'\\' | b'"' | b'\''), ..] => (Some(byte), 2),
                [b'\\', ..] | [] => (None, 0),
                [byte, ..] => (Some(byte), 1),
            };
            bytes.push(byte.ok_or_else(|| invalid!("a string has an unknown escape or no end"))?);
            source = &source[length..];
        }
        self.rest = &self.rest[self.rest.len() - source.len() + 1..];
        Ok(bytes)
    }

    pub fn peek(mut self, token: &str) -> bool {
        self.eat(token)
    }

    /// Takes a whole word or a sign, if it comes next.
    pub fn eat(&mut self, token: &str) -> bool {
        self.skip_blanks();
        let is_whole =
            |rest: &&str| !(token.ends_with(is_word_character) && rest.starts_with(is_word_character));
        self.rest.strip_prefix(token).filter(is_whole).map(|rest| self.rest = rest).is_some()
    }

    pub fn expect(&mut self, token: &str) -> Result<()> {
        if self.eat(token) { Ok(()) } else { Err(self.unexpected(&format!("`{token}`"))) }
    }

    fn unexpected(&self, wanted: &str) -> tensorkiln_error::Error {
        match self.rest.split_whitespace().next() {
            Some(found) => invalid!("expected {wanted}, but found `{found:.30}`"),
            None => invalid!("expected {wanted}, but the text ends"),
        }
    }

    fn skip_blanks(&mut self) {
        self.rest = self.rest.trim_start();
        while self.rest.starts_with("//") {
            self.rest = self.rest.split_once('\n').map_or("", |(_, rest)| rest.trim_start());
        }
    }
}

fn is_word_character(c: char) -> bool {
    c.is_ascii_alphanumeric() || "_.+-".contains(c)
}

fn define<'a>(names: &mut Names<'a>, name: &'a str, value: Value) -> Result<()> {
    ensure!(!RESERVED.contains(&name) && names.insert(name, value).is_none(), "the name `{name}` is taken");
    Ok(())
}
