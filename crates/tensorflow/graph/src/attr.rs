//! The attributes of nodes and functions.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::mem;
use std::sync::Arc;

use bytes::Bytes;
use itertools::{Itertools, chain};
use tensorkiln_error::{Result, bad_model, invalid};
use tensorkiln_tensor::{ByteString, DType, Tensor};

use crate::proto::{self, Value, decode};
use crate::{DataType, Literal, PartialShape};

#[derive(Clone, Debug)]
pub enum Attr {
    Int(i64),
    Float(f32),
    Bool(bool),
    String(Bytes),
    Type(DataType),
    Shape(PartialShape),
    Tensor(Literal),
    Func(Arc<FuncRef>),
    List(Arc<[Attr]>),
}

/// A function's name, and values for its attr placeholders.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct FuncRef {
    pub name: String,
    pub attrs: Attrs,
}

impl FuncRef {
    pub fn new(name: impl Into<String>) -> Self {
        Self { name: name.into(), attrs: Attrs::new() }
    }
}

/// Attrs by name.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Attrs {
    sorted: Vec<(String, Attr)>,
}

impl Attrs {
    pub fn new() -> Self {
        Self::default()
    }

    /// The attr as a Rust type: `attrs.get::<i64>("axis")`, `attrs.get::<Vec<DType>>("Tout")`.
    pub fn get<'a, T: FromAttr<'a>>(&'a self, name: &str) -> Result<T> {
        self.optional(name)?.ok_or_else(|| invalid!("attr `{name}` is missing"))
    }

    /// As [`Self::get`], for an attr that need not be there.
    pub fn optional<'a, T: FromAttr<'a>>(&'a self, name: &str) -> Result<Option<T>> {
        let converted = self.find(name).map(T::from_attr).transpose();
        converted.map_err(|error| error.context(format_args!("attr `{name}`")))
    }

    pub fn find(&self, name: &str) -> Option<&Attr> {
        self.position(name).ok().map(|index| &self.sorted[index].1)
    }

    pub fn set(&mut self, name: &str, value: impl Into<Attr>) {
        match self.position(name) {
            Ok(index) => self.sorted[index].1 = value.into(),
            Err(index) => self.sorted.insert(index, (name.to_owned(), value.into())),
        }
    }

    #[must_use]
    pub fn with(mut self, name: &str, value: impl Into<Attr>) -> Self {
        self.set(name, value);
        self
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, &Attr)> {
        self.sorted.iter().map(|(name, value)| (name.as_str(), value))
    }

    fn position(&self, name: &str) -> Result<usize, usize> {
        self.sorted.binary_search_by(|(known, _)| known.as_str().cmp(name))
    }
}

/// Of two values with one name, the later wins.
impl FromIterator<(String, Attr)> for Attrs {
    fn from_iter<I: IntoIterator<Item = (String, Attr)>>(entries: I) -> Self {
        let mut sorted = Vec::from_iter(entries);
        sorted.reverse();
        sorted.sort_by(|a, b| a.0.cmp(&b.0));
        sorted.dedup_by(|a, b| a.0 == b.0);
        Self { sorted }
    }
}

/// A Rust type that an attr can be read as.
pub trait FromAttr<'a>: Sized {
    fn from_attr(attr: &'a Attr) -> Result<Self>;
}

macro_rules! readable_as {
    ($($rust:ty, $expected:literal, $pattern:pat => $value:expr;)*) => {$(
        impl<'a> FromAttr<'a> for $rust {
            fn from_attr(attr: &'a Attr) -> Result<Self> {
                match attr {
                    $pattern => Ok($value),
                    _ => Err(invalid!("expected {}, but got {attr}", $expected)),
                }
            }
        }
    )*};
}

readable_as! {
    i64, "an integer", &Attr::Int(x) => x;
    usize, "an integer that is not negative", &Attr::Int(x @ 0..) => x as usize;
    f32, "a float", &Attr::Float(x) => x;
    f64, "a float", &Attr::Float(x) => x.into();
    bool, "a bool", &Attr::Bool(x) => x;
    Bytes, "a string", Attr::String(x) => x.clone();
    ByteString, "a string", Attr::String(x) => x[..].into();
    &'a [u8], "a string", Attr::String(x) => x;
    &'a str, "a string", Attr::String(x) => str::from_utf8(x).map_err(|_| invalid!("{x:?} is not UTF-8"))?;
    String, "a string", x @ Attr::String(_) => <&str>::from_attr(x)?.to_owned();
    DataType, "a type", &Attr::Type(x) => x;
    DType, "a type", Attr::Type(x) => x.dtype()?;
    &'a PartialShape, "a shape", Attr::Shape(x) => x;
    PartialShape, "a shape", Attr::Shape(x) => x.clone();
    &'a Literal, "a tensor", Attr::Tensor(x) => x;
    Tensor, "a tensor", Attr::Tensor(x) => x.tensor()?;
    &'a FuncRef, "a function", Attr::Func(x) => x;
    &'a [Attr], "a list", Attr::List(x) => x;
}

impl<'a, T: FromAttr<'a>> FromAttr<'a> for Vec<T> {
    fn from_attr(attr: &'a Attr) -> Result<Self> {
        <&[Attr]>::from_attr(attr)?.iter().map(T::from_attr).collect()
    }
}

macro_rules! made_from {
    ($($rust:ty, |$x:ident| $attr:expr;)*) => {$(
        impl From<$rust> for Attr {
            fn from($x: $rust) -> Self {
                $attr
            }
        }
    )*};
}

made_from! {
    i64, |x| Attr::Int(x);
    i32, |x| Attr::Int(x.into());
    usize, |x| Attr::Int(x as i64);
    f32, |x| Attr::Float(x);
    bool, |x| Attr::Bool(x);
    Bytes, |x| Attr::String(x);
    &str, |x| Attr::String(Bytes::copy_from_slice(x.as_bytes()));
    DataType, |x| Attr::Type(x);
    DType, |x| Attr::Type(x.into());
    PartialShape, |x| Attr::Shape(x);
    Literal, |x| Attr::Tensor(x);
    Tensor, |x| Attr::Tensor(x.into());
    FuncRef, |x| Attr::Func(Arc::new(x));
}

impl<T: Into<Attr>> From<Vec<T>> for Attr {
    fn from(items: Vec<T>) -> Self {
        Self::List(items.into_iter().map(Into::into).collect())
    }
}

/// Floats compare bit for bit.
impl PartialEq for Attr {
    fn eq(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Int(a), Self::Int(b)) => a == b,
            (Self::Float(a), Self::Float(b)) => a.to_bits() == b.to_bits(),
            (Self::Bool(a), Self::Bool(b)) => a == b,
            (Self::String(a), Self::String(b)) => a == b,
            (Self::Type(a), Self::Type(b)) => a == b,
            (Self::Shape(a), Self::Shape(b)) => a == b,
            (Self::Tensor(a), Self::Tensor(b)) => a == b,
            (Self::Func(a), Self::Func(b)) => a == b,
            (Self::List(a), Self::List(b)) => a == b,
            _ => false,
        }
    }
}

impl Eq for Attr {}

impl Hash for Attr {
    fn hash<H: Hasher>(&self, state: &mut H) {
        mem::discriminant(self).hash(state);
        match self {
            Self::Int(x) => x.hash(state),
            Self::Float(x) => x.to_bits().hash(state),
            Self::Bool(x) => x.hash(state),
            Self::String(x) => x.hash(state),
            Self::Type(x) => x.hash(state),
            Self::Shape(x) => x.hash(state),
            Self::Tensor(x) => x.hash(state),
            Self::Func(x) => x.hash(state),
            Self::List(x) => x.hash(state),
        }
    }
}

impl fmt::Display for Attr {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Int(x) => x.fmt(f),
            Self::Float(x) => write!(f, "{x:?}"),
            Self::Bool(x) => x.fmt(f),
            Self::String(x) => write!(f, "{:?}", String::from_utf8_lossy(x)),
            Self::Type(x) => x.fmt(f),
            Self::Shape(x) => x.fmt(f),
            Self::Tensor(x) => write!(f, "{x:?}"),
            Self::Func(x) => write!(f, "function {}", x.name),
            Self::List(x) => write!(f, "[{}]", x.iter().format(", ")),
        }
    }
}

/// Reads `AttrValue`s, replacing placeholders with the values that a function's caller gave.
#[derive(Clone, Copy)]
pub(crate) struct AttrDecoder<'a> {
    bindings: &'a Attrs,
    depth: usize,
}

/// Large, and of no use once shapes are known exactly.
const SKIPPED: [&str; 2] = ["_output_shapes", "_input_shapes"];

const MAX_NESTING: usize = 32;

/// In the value of a placeholder inside a function attr, which could otherwise double at each call.
const MAX_BOUND_FUNCTIONS: usize = 256;

impl<'a> AttrDecoder<'a> {
    pub fn new(bindings: &'a Attrs) -> Self {
        Self { bindings, depth: 0 }
    }

    pub fn attrs(self, entries: Vec<proto::MapEntry>) -> Result<Attrs> {
        let kept = entries.into_iter().filter(|entry| !SKIPPED.contains(&entry.key.as_str()));
        kept.map(|entry| Ok((entry.key, self.value(&entry.value)?))).collect()
    }

    pub fn value(self, encoded: &Bytes) -> Result<Attr> {
        Ok(match decode::<proto::AttrValue>(encoded, "an attr")?.value {
            // TensorFlow 1 wrote an empty list in this way.
            None => Attr::List(Arc::default()),
            Some(Value::List(list)) => self.list(list)?,
            Some(Value::String(x)) => x.into(),
            Some(Value::Int(x)) => x.into(),
            Some(Value::Float(x)) => x.into(),
            Some(Value::Bool(x)) => x.into(),
            Some(Value::Type(x)) => DataType::from_number(x).into(),
            Some(Value::Shape(x)) => PartialShape::from_proto(&x).into(),
            Some(Value::Tensor(x)) => Literal::stored(x).into(),
            Some(Value::Func(x)) => self.function(x)?,
            Some(Value::Placeholder(name)) => {
                let bound = self.bindings.find(&name).cloned();
                let bound = bound
                    .ok_or_else(|| bad_model!("nothing gives a value to the attr placeholder `{name}`"))?;
                if self.depth > 0 && count_functions(&bound) > MAX_BOUND_FUNCTIONS {
                    return Err(bad_model!(
                        "attr placeholder `{name}` names more than {MAX_BOUND_FUNCTIONS} functions"
                    ));
                }
                bound
            }
        })
    }

    fn list(self, list: proto::ListValue) -> Result<Attr> {
        let functions: Vec<_> = list.func.into_iter().map(|x| self.function(x)).try_collect()?;
        let items = chain!(
            list.s.into_iter().map(Attr::String),
            list.i.into_iter().map(Attr::Int),
            list.f.into_iter().map(Attr::Float),
            list.b.into_iter().map(Attr::Bool),
            list.dtype.into_iter().map(|x| DataType::from_number(x).into()),
            list.shape.iter().map(|x| PartialShape::from_proto(x).into()),
            list.tensor.into_iter().map(|x| Literal::stored(x).into()),
            functions,
        );
        Ok(Attr::List(items.collect()))
    }

    fn function(self, function: proto::NameAttrList) -> Result<Attr> {
        if self.depth == MAX_NESTING {
            return Err(bad_model!("function attrs are nested more than {MAX_NESTING} deep"));
        }
        let attrs = Self { depth: self.depth + 1, ..self }.attrs(function.attr)?;
        Ok(FuncRef { name: function.name, attrs }.into())
    }
}

fn count_functions(attr: &Attr) -> usize {
    match attr {
        Attr::Func(function) => {
            1 + function.attrs.iter().map(|(_, attr)| count_functions(attr)).sum::<usize>()
        }
        // Functions come last in a list.
        Attr::List(items) => items.iter().rev().map(count_functions).take_while(|&count| count > 0).sum(),
        _ => 0,
    }
}
