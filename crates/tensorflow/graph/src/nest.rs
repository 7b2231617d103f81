//! Python's nested containers, as functions take and give them.

use std::collections::BTreeMap;
use std::fmt;

use itertools::Itertools;

/// An argument or a result of a model's function: tensors and plain values, in any of Python's containers.
#[derive(Clone, Debug, PartialEq)]
pub enum Nest<T> {
    /// Python's `None`.
    None,
    /// A Python `bool`.
    Bool(bool),
    /// A Python `int`.
    Int(i64),
    /// A Python `float`.
    Float(f64),
    /// A Python `str`.
    Text(String),
    /// A tensor, or what is known of one.
    Tensor(T),
    /// A Python `list`.
    List(Vec<Self>),
    /// A Python `tuple`.
    Tuple(Vec<Self>),
    /// A Python `dict`.
    Dict(BTreeMap<String, Self>),
    /// The name of a `namedtuple`, and its fields in order.
    NamedTuple(String, Vec<(String, Self)>),
}

impl<T> Nest<T> {
    /// The tensor, if that is all that this is.
    pub fn as_tensor(&self) -> Option<&T> {
        if let Self::Tensor(tensor) = self { Some(tensor) } else { None }
    }

    /// What a container holds, each item with its key, its field's name or its position. Nothing for any other value.
    pub fn items(&self) -> Option<Vec<(String, &Self)>> {
        Some(match self {
            Self::List(items) | Self::Tuple(items) => {
                items.iter().enumerate().map(|(position, item)| (position.to_string(), item)).collect()
            }
            Self::Dict(items) => items.iter().map(|(key, item)| (key.clone(), item)).collect(),
            Self::NamedTuple(_, fields) => fields.iter().map(|(name, item)| (name.clone(), item)).collect(),
            _ => return None,
        })
    }

    /// The item of a container with this key, field name or position.
    pub fn get(&self, key: &str) -> Option<&Self> {
        self.items()?.into_iter().find(|(known, _)| known == key).map(|(_, item)| item)
    }

    /// Every tensor, in the order of `tf.nest.flatten`.
    pub fn tensors(&self) -> Vec<&T> {
        let mut tensors = Vec::new();
        self.map(&mut |tensor| tensors.push(tensor));
        tensors
    }

    /// The same containers with other tensors, made in the order of [`Self::tensors`].
    pub fn map<'a, U>(&'a self, make: &mut impl FnMut(&'a T) -> U) -> Nest<U> {
        match self {
            Self::None => Nest::None,
            Self::Bool(value) => Nest::Bool(*value),
            Self::Int(value) => Nest::Int(*value),
            Self::Float(value) => Nest::Float(*value),
            Self::Text(value) => Nest::Text(value.clone()),
            Self::Tensor(tensor) => Nest::Tensor(make(tensor)),
            Self::List(items) => Nest::List(items.iter().map(|item| item.map(make)).collect()),
            Self::Tuple(items) => Nest::Tuple(items.iter().map(|item| item.map(make)).collect()),
            Self::Dict(items) => {
                Nest::Dict(items.iter().map(|(key, item)| (key.clone(), item.map(make))).collect())
            }
            Self::NamedTuple(name, fields) => Nest::NamedTuple(
                name.clone(),
                fields.iter().map(|(key, item)| (key.clone(), item.map(make))).collect(),
            ),
        }
    }
}

macro_rules! plain_values {
    ($($rust:ty => $variant:ident),*) => {$(
        impl<T> From<$rust> for Nest<T> {
            fn from(value: $rust) -> Self {
                Self::$variant(value.into())
            }
        }
    )*};
}

plain_values!(bool => Bool, i32 => Int, i64 => Int, f64 => Float, &str => Text);

/// As Python shows it, with only the first items of a long list.
impl<T: fmt::Display> fmt::Display for Nest<T> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        const SHOWN: usize = 12;
        let first = |items: &[Self]| {
            format!(
                "{}{}",
                items.iter().take(SHOWN).format(", "),
                if items.len() > SHOWN { ", ..." } else { "" }
            )
        };
        match self {
            Self::None => f.write_str("None"),
            Self::Bool(value) => f.write_str(if *value { "True" } else { "False" }),
            Self::Int(value) => write!(f, "{value}"),
            Self::Float(value) => write!(f, "{value:?}"),
            Self::Text(value) => write!(f, "{value:.60?}"),
            Self::Tensor(tensor) => tensor.fmt(f),
            Self::List(items) => write!(f, "[{}]", first(items)),
            Self::Tuple(items) => write!(f, "({}{})", first(items), if items.len() == 1 { "," } else { "" }),
            Self::Dict(items) => {
                write!(
                    f,
                    "{{{}}}",
                    items.iter().format_with(", ", |(key, item), f| f(&format_args!("{key:?}: {item}")))
                )
            }
            Self::NamedTuple(name, fields) => {
                write!(
                    f,
                    "{name}({})",
                    fields.iter().format_with(", ", |(key, item), f| f(&format_args!("{key}={item}")))
                )
            }
        }
    }
}
