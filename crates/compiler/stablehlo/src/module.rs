//! A decoded module.

use std::ops::Range;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use tensorkiln_tensor::{Shape, Tensor};

use crate::{ElementType, Narrow};

/// A StableHLO program. Its constants are decoded once, and shared by all of its specialisations.
pub struct Module {
    pub(crate) name: Arc<str>,
    /// A dictionary for each of `main`'s arguments, or none.
    pub(crate) main_argument_attributes: Arc<[Attribute]>,
    pub(crate) functions: FxHashMap<Arc<str>, Region>,
    /// The type of each value.
    pub(crate) types: Vec<Type>,
}

/// A value's number, which is unique in its module.
pub(crate) type Id = usize;

/// One block, whose last operation gives its results.
pub(crate) struct Region {
    pub arguments: Range<Id>,
    pub operations: Vec<Operation>,
    /// The values from outside that it uses, ascending.
    pub captures: Vec<Id>,
}

pub(crate) struct Operation {
    /// With its dialect and version: `vhlo.add_v1`.
    pub name: Arc<str>,
    pub operands: Vec<Id>,
    pub results: Range<Id>,
    /// The op's own attributes, in the alphabetical order of their names. Old artifacts keep them in `attributes`.
    pub properties: Arc<[Attribute]>,
    pub attributes: Attribute,
    pub regions: Vec<Region>,
    pub source: Option<SourceLine>,
}

/// A file of the program that the module was made from, and a line there.
pub(crate) type SourceLine = (Arc<str>, u64);

#[derive(Clone)]
pub(crate) enum Type {
    Element(ElementType),
    /// A size is missing where it depends on the arguments.
    Tensor(ElementType, Arc<[Option<usize>]>),
    /// How many arrays each member holds. A token is the empty tuple.
    Tuple(Arc<[usize]>),
    /// A type that the IR does not have, by its name. It is an error only where it is needed.
    Other(&'static str),
}

impl Type {
    /// How many of the IR's values stand for one of this type.
    pub fn arrays(&self) -> usize {
        match self {
            Self::Tuple(members) => members.iter().sum(),
            _ => 1,
        }
    }

    pub fn narrow(&self) -> Option<Narrow> {
        if let Self::Tensor(ElementType::Narrow(narrow), _) = self { Some(*narrow) } else { None }
    }

    pub fn admits(&self, shape: &Shape) -> bool {
        let Self::Tensor(element, dims) = self else { return true };
        let sizes_fit = dims
            .iter()
            .zip(shape.dims())
            .all(|(declared, &size)| declared.is_none_or(|declared| declared == size));
        element.stored() == shape.dtype() && dims.len() == shape.rank() && sizes_fit
    }
}

impl std::fmt::Display for Type {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        match self {
            Self::Element(element) => element.fmt(f),
            Self::Tensor(element, dims) => {
                let sizes: Vec<_> =
                    dims.iter().map(|size| size.map_or("?".into(), |size| size.to_string())).collect();
                write!(f, "{element}[{}]", sizes.join(", "))
            }
            Self::Tuple(_) => f.write_str("a tuple"),
            Self::Other(name) => f.write_str(name),
        }
    }
}

#[derive(Clone)]
pub(crate) enum Attribute {
    /// Also a boolean, or the number of an enum's variant.
    Integer(i64),
    Text(Arc<str>),
    List(Arc<[Attribute]>),
    Dictionary(Arc<FxHashMap<Arc<str>, Attribute>>),
    /// The elements, or a scalar that they all equal; and the dimensions.
    Tensor(Arc<(Tensor, Shape)>),
    /// One that no lowering reads.
    Other,
}

impl Attribute {
    pub fn entry(&self, key: &str) -> Option<&Attribute> {
        match self {
            Self::Dictionary(entries) => entries.get(key),
            _ => None,
        }
    }
}
