//! Parsing one case.

use itertools::Itertools;
use tensorkiln_error::{Result, ensure, invalid};
use tensorkiln_tensor::{ByteString, C64, C128, DType, Shape, Tensor};

pub struct Case<'a> {
    pub call: Call<'a>,
    pub outcome: Outcome<'a>,
    pub tolerance: Option<f64>,
}

pub enum Outcome<'a> {
    Values(Vec<Tensor>),
    Error(&'a str),
}

pub struct Call<'a> {
    pub op: &'a str,
    pub attrs: Vec<(&'a str, Literal<'a>)>,
    pub inputs: Vec<Input<'a>>,
}

pub enum Input<'a> {
    Tensor(Tensor),
    Call(Call<'a>),
}

/// Nested lists of words, as their dimensions and the words in order.
pub struct Literal<'a> {
    pub dims: Vec<usize>,
    pub words: Vec<&'a str>,
}

impl<'a> Case<'a> {
    pub fn parse(line: &'a str) -> Result<Self> {
        let mut parser = Parser(line);
        let call = parser.call(&["->", "=>"])?;
        let outcome = if parser.eat("error") {
            Outcome::Error(if parser.0.is_empty() { "" } else { unquoted(parser.word()?) })
        } else {
            let mut values = Vec::new();
            while !parser.0.is_empty() && !parser.0.starts_with('~') {
                values.push(parser.tensor()?);
            }
            Outcome::Values(values)
        };
        let tolerance = parser.eat("~").then(|| number(parser.word()?)).transpose()?;
        ensure!(parser.0.is_empty(), "{:?} is left over", parser.0);
        Ok(Self { call, outcome, tolerance })
    }
}

/// The text that is left.
#[derive(Clone, Copy)]
struct Parser<'a>(&'a str);

impl<'a> Parser<'a> {
    fn eat(&mut self, token: &str) -> bool {
        self.0.strip_prefix(token).map(|rest| self.0 = rest.trim_start_matches([' ', ','])).is_some()
    }

    fn word(&mut self) -> Result<&'a str> {
        let length = match self.0.strip_prefix('"') {
            Some(rest) => rest.find('"').map_or(0, |end| end + 2),
            None => self.0.find([' ', ',', '=', ':', '(', ')', '[', ']']).unwrap_or(self.0.len()),
        };
        ensure!(length > 0, "expected a word at {:?}", self.0);
        let word = &self.0[..length];
        self.eat(word);
        Ok(word)
    }

    /// Takes the next word if `mark` comes right after it.
    fn word_before(&mut self, mark: &str) -> Option<&'a str> {
        let mut ahead = *self;
        let word = ahead.word().ok().filter(|word| self.0[word.len()..].starts_with(mark))?;
        ahead.eat(mark);
        *self = ahead;
        Some(word)
    }

    fn call(&mut self, ends: &[&str]) -> Result<Call<'a>> {
        let mut call = Call { op: self.word()?, attrs: Vec::new(), inputs: Vec::new() };
        while !ends.iter().any(|end| self.eat(end)) {
            if let Some(name) = self.word_before("=") {
                call.attrs.push((name, self.literal()?));
            } else if self.eat("(") {
                call.inputs.push(Input::Call(self.call(&[")"])?));
            } else {
                call.inputs.push(Input::Tensor(self.tensor()?));
            }
        }
        Ok(call)
    }

    fn literal(&mut self) -> Result<Literal<'a>> {
        if !self.eat("[") {
            return Ok(Literal { dims: Vec::new(), words: vec![self.word()?] });
        }
        let mut items = Vec::new();
        while !self.eat("]") {
            items.push(self.literal()?);
        }
        ensure!(items.iter().map(|item| &item.dims).all_equal(), "a list is ragged before {:?}", self.0);
        let dims = [&[items.len()][..], items.first().map_or(&[][..], |item| &item.dims)].concat();
        Ok(Literal { dims, words: items.into_iter().flat_map(|item| item.words).collect() })
    }

    fn tensor(&mut self) -> Result<Tensor> {
        if let Some(name) = self.word_before("(") {
            let mut dims = Vec::new();
            while !self.eat(")") {
                dims.push(number(self.word()?)?);
            }
            if dims.contains(&0) {
                return Tensor::zeros(Shape::new(dtype(name)?, &dims)?);
            }
            return Tensor::from_i64s(dtype(name)?, &dims, &(1..).take(dims.iter().product()).collect_vec());
        }
        let declared = self.word_before(":").map(dtype).transpose()?;
        self.literal()?.tensor(declared)
    }
}

impl Literal<'_> {
    pub fn tensor(&self, declared: Option<DType>) -> Result<Tensor> {
        let Self { dims, words } = self;
        let dtype = declared.unwrap_or(match words.first() {
            Some(&"true" | &"false") => DType::Bool,
            Some(word) if word.starts_with('"') => DType::String,
            _ if words.iter().all(|word| word.parse::<i32>().is_ok()) => DType::I32,
            _ => DType::F32,
        });
        match dtype {
            DType::String => Tensor::from_vec(dims, words.iter().map(|word| bytes(word)).try_collect()?),
            DType::Bool => Tensor::from_vec(dims, self.numbers::<bool>()?),
            DType::C64 => Tensor::from_vec(dims, self.numbers::<C64>()?),
            DType::C128 => Tensor::from_vec(dims, self.numbers::<C128>()?),
            DType::U64 => Tensor::vector(self.numbers::<u64>()?).reinterpreted(Shape::new(dtype, dims)?),
            _ if dtype.is_integer() => Tensor::from_i64s(dtype, dims, &self.numbers()?),
            _ => Tensor::from_f64s(dtype, dims, &self.numbers()?),
        }
    }

    pub fn numbers<T: std::str::FromStr>(&self) -> Result<Vec<T>> {
        self.words.iter().map(|word| number(word)).collect()
    }
}

pub fn number<T: std::str::FromStr>(word: &str) -> Result<T> {
    word.parse().map_err(|_| invalid!("{word:?} is no {}", std::any::type_name::<T>()))
}

pub fn dtype(name: &str) -> Result<DType> {
    DType::from_name(name).ok_or_else(|| invalid!("{name:?} is no type"))
}

/// A string in which `\xNN` is one byte.
pub fn bytes(word: &str) -> Result<ByteString> {
    let mut parts = unquoted(word).split(r"\x");
    let mut bytes = Vec::from(parts.next().unwrap_or_default());
    for part in parts {
        let byte = part.get(..2).and_then(|digits| u8::from_str_radix(digits, 16).ok());
        bytes.push(byte.ok_or_else(|| invalid!("{word} has a bad escape"))?);
        bytes.extend(part[2..].bytes());
    }
    Ok(bytes.into())
}

pub fn unquoted(word: &str) -> &str {
    word.trim_matches('"')
}
