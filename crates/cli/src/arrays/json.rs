//! Tensors as nested JSON lists. Numbers get the widest type, and the call narrows them.
//!
//! The parser is JSON5's, since Python writes `NaN` and `Infinity`, and people write comments and single quotes.
//! Objects stand for what JSON lacks: `{"b64": "/wA="}` for any bytes, as in TensorFlow Serving, `{"re": 1, "im": 2}`
//! for a complex number, and `{"empty": [0, 3]}` for a tensor of that shape.

use std::fmt;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::de::{self, Deserialize, DeserializeSeed, Deserializer, MapAccess, SeqAccess, Visitor};
use tensorkiln::unstable::arrays::C128;
use tensorkiln::unstable::errors::{ensure, invalid};
use tensorkiln::{Result, Tensor};

const MAX_NESTING: usize = 128;

pub enum Json {
    Null,
    Bool(bool),
    /// As a float, and exactly if it was written as an integer.
    Number(f64, Option<i128>),
    String(String),
    List(Vec<Json>),
    Object(Vec<(String, Json)>),
}

impl Json {
    pub fn parse(text: &[u8]) -> Result<Self> {
        let text = str::from_utf8(text).map_err(|_| invalid!("it is not JSON in UTF-8"))?;
        json5::from_str(text).map_err(|error| invalid!("it is not JSON ({error})"))
    }

    pub fn named_tensors(&self) -> Result<Vec<(String, Tensor)>> {
        let Self::Object(entries) = self else {
            return Err(invalid!("expected a JSON object, as in {{\"x\": [1, 2]}}"));
        };
        let named = |(name, value): &(String, Self)| {
            Ok((name.clone(), value.tensor().map_err(|error| error.context(format_args!("input {name:?}")))?))
        };
        entries.iter().map(named).collect()
    }

    pub fn tensor(&self) -> Result<Tensor> {
        if let Some(shape) = self.empty_shape() {
            return number_tensor(&shape, &[]);
        }
        let (shape, leaves) = self.flatten()?;
        let (mut flags, mut numbers, mut complex, mut strings) = (vec![], vec![], vec![], vec![]);
        for (position, &leaf) in leaves.iter().enumerate() {
            match (leaf, ["b64", "re", "im"].map(|key| leaf.field(key))) {
                (&Self::Bool(flag), _) => flags.push(flag),
                (&Self::Number(float, integer), _) => numbers.push((float, integer)),
                (Self::String(text), _) => strings.push(text.clone().into_bytes()),
                (_, [Some(encoded @ Self::String(text)), None, None]) => {
                    strings
                        .push(BASE64_STANDARD.decode(text).map_err(|_| invalid!("{encoded} is not Base64"))?);
                }
                (_, [None, Some(&Self::Number(re, _)), Some(&Self::Number(im, _))]) => {
                    complex.push(C128 { re, im })
                }
                _ => {}
            }
            ensure!(
                [flags.len(), numbers.len(), complex.len(), strings.len()].contains(&(position + 1)),
                "the elements must be all numbers, all booleans or all strings, but one is {leaf}"
            );
        }
        match (&flags[..], &complex[..], &strings[..]) {
            ([_, ..], ..) => Tensor::new(&shape, flags),
            (_, [_, ..], _) => Tensor::new(&shape, complex),
            (.., [_, ..]) => Tensor::from_strings(&shape, strings),
            _ => number_tensor(&shape, &numbers),
        }
    }

    fn field(&self, key: &str) -> Option<&Self> {
        let Self::Object(entries) = self else { return None };
        entries.iter().find_map(|(name, value)| (name == key).then_some(value))
    }

    fn empty_shape(&self) -> Option<Vec<usize>> {
        let Self::List(sizes) = self.field("empty")? else { return None };
        let size = |size: &Self| if let Self::Number(_, size) = *size { size?.try_into().ok() } else { None };
        sizes.iter().map(size).collect::<Option<Vec<_>>>().filter(|shape| shape.contains(&0))
    }

    /// The shape, and the elements in row-major order.
    fn flatten(&self) -> Result<(Vec<usize>, Vec<&Self>)> {
        let (mut shape, mut level) = (Vec::new(), vec![self]);
        while let Some(Self::List(first)) = level.first() {
            let (axis, size) = (shape.len(), first.len());
            let mut next = Vec::new();
            for item in level {
                match item {
                    Self::List(row) if row.len() == size => next.extend(row),
                    _ => {
                        return Err(invalid!(
                            "every list on axis {axis} must have {size} elements, but one is {item}"
                        ));
                    }
                }
            }
            shape.push(size);
            level = next;
        }
        Ok((shape, level))
    }
}

fn number_tensor(shape: &[usize], numbers: &[(f64, Option<i128>)]) -> Result<Tensor> {
    fn integers<T: TryFrom<i128>>(numbers: &[(f64, Option<i128>)]) -> Option<Vec<T>> {
        numbers.iter().map(|&(_, integer)| integer?.try_into().ok()).collect()
    }
    if let Some(signed) = integers::<i64>(numbers) {
        return Tensor::new(shape, signed);
    }
    if let Some(unsigned) = integers::<u64>(numbers) {
        return Tensor::new(shape, unsigned);
    }
    for (float, integer) in numbers.iter().filter_map(|&(float, integer)| Some((float, integer?))) {
        ensure!(float as i128 == integer, "{integer} is too large for a type that holds all these numbers");
    }
    Tensor::new(shape, Vec::from_iter(numbers.iter().map(|&(float, _)| float)))
}

/// Short enough for a message.
impl fmt::Display for Json {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Null => f.write_str("null"),
            Self::Bool(flag) => flag.fmt(f),
            Self::Number(_, Some(integer)) => integer.fmt(f),
            Self::Number(float, None) => write!(f, "{float:?}"),
            Self::String(text) => write!(f, "{:?}", format!("{text:.60}")),
            Self::List(items) => write!(f, "a list of {}", items.len()),
            Self::Object(_) => f.write_str("an object"),
        }
    }
}

impl<'de> Deserialize<'de> for Json {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Reader { depth: 0 }.deserialize(deserializer)
    }
}

/// Reads one value. The parser itself would recurse without limit.
struct Reader {
    depth: usize,
}

impl<'de> DeserializeSeed<'de> for Reader {
    type Value = Json;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Json, D::Error> {
        if self.depth > MAX_NESTING {
            return Err(de::Error::custom(format_args!("it is nested more than {MAX_NESTING} deep")));
        }
        deserializer.deserialize_any(self)
    }
}

macro_rules! visit {
    ($($method:ident($($argument:ident: $rust:ty)?) => $json:expr;)*) => {$(
        fn $method<E>(self, $($argument: $rust)?) -> Result<Json, E> {
            Ok($json)
        }
    )*};
}

impl<'de> Visitor<'de> for Reader {
    type Value = Json;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a value, or an integer of at most 64 bits")
    }

    visit! {
        visit_unit() => Json::Null;
        visit_bool(flag: bool) => Json::Bool(flag);
        visit_i64(x: i64) => Json::Number(x as f64, Some(x.into()));
        visit_u64(x: u64) => Json::Number(x as f64, Some(x.into()));
        visit_f64(x: f64) => Json::Number(x, None);
        visit_str(text: &str) => Json::String(text.to_owned());
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<Json, A::Error> {
        let mut items = Vec::new();
        while let Some(item) = list.next_element_seed(Self { depth: self.depth + 1 })? {
            items.push(item);
        }
        Ok(Json::List(items))
    }

    fn visit_map<A: MapAccess<'de>>(self, mut object: A) -> Result<Json, A::Error> {
        let mut entries = Vec::new();
        while let Some(key) = object.next_key()? {
            entries.push((key, object.next_value_seed(Self { depth: self.depth + 1 })?));
        }
        Ok(Json::Object(entries))
    }
}
