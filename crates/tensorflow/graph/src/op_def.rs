//! The signatures of ops and functions.

use std::ops::Range;
use std::sync::Arc;

use itertools::Itertools;
use tensorkiln_error::{Result, bad_model, ensure, invalid};

use crate::attr::AttrDecoder;
use crate::{Attr, Attrs, DataType, Effect, FromAttr, op_table, proto};

/// The most tensors that one op's inputs, or its outputs, may stand for.
pub(crate) const MAX_PORTS: usize = 1 << 20;

#[derive(Clone, Debug, PartialEq)]
pub struct OpDef {
    pub name: String,
    pub inputs: Vec<ArgDef>,
    pub outputs: Vec<ArgDef>,
    pub attrs: Vec<AttrDef>,
    /// As TensorFlow marks it.
    pub is_stateful: bool,
    pub effect: Effect,
}

/// A named input or output: one tensor, or a list of them.
#[derive(Clone, Debug, PartialEq)]
pub struct ArgDef {
    pub name: String,
    pub ty: ArgType,
    /// The attr that tells how many tensors of the one type there are.
    pub number_attr: Option<String>,
    /// The edge carries a TF1 variable, not its value.
    pub is_ref: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub enum ArgType {
    Fixed(DataType),
    /// Named by this `type` attr.
    Attr(String),
    /// One tensor for each entry of this `list(type)` attr.
    ListAttr(String),
}

#[derive(Clone, Debug, PartialEq)]
pub struct AttrDef {
    pub name: String,
    pub kind: AttrKind,
    pub is_list: bool,
    pub default: Option<Attr>,
    /// Of an integer's value, or of a list's length.
    pub minimum: Option<i64>,
    /// Empty if any value is allowed.
    pub allowed: Vec<Attr>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AttrKind {
    Int,
    Float,
    Bool,
    String,
    Type,
    Shape,
    Tensor,
    Func,
}

impl OpDef {
    /// The definition of one of TensorFlow's ops, or of a library's that is known here.
    pub fn lookup(op: &str) -> Option<Arc<Self>> {
        op_table::lookup(op)
    }

    /// The names of all of TensorFlow's ops, sorted.
    pub fn names() -> impl Iterator<Item = &'static str> {
        op_table::names()
    }

    pub fn attr(&self, name: &str) -> Option<&AttrDef> {
        self.attrs.iter().find(|attr| attr.name == name)
    }

    pub(crate) fn fill_defaults(&self, attrs: &mut Attrs) {
        for def in &self.attrs {
            if let (Some(default), None) = (&def.default, attrs.find(&def.name)) {
                attrs.set(&def.name, default.clone());
            }
        }
    }

    pub(crate) fn from_proto(def: proto::OpDef) -> Result<Self> {
        let def = Self {
            name: def.name,
            inputs: def.input_arg.into_iter().map(ArgDef::from_proto).collect(),
            outputs: def.output_arg.into_iter().map(ArgDef::from_proto).collect(),
            attrs: def.attr.into_iter().map(AttrDef::from_proto).try_collect()?,
            is_stateful: def.is_stateful,
            effect: Effect::Pure,
        };
        Ok(if def.may_touch_state() { Self { effect: Effect::Writes, ..def } } else { def })
    }

    pub(crate) fn may_touch_state(&self) -> bool {
        self.is_stateful || self.inputs.iter().chain(&self.outputs).any(|arg| arg.is_ref)
    }
}

impl ArgDef {
    /// Whether the argument is a list, even one of a single tensor.
    pub fn is_list(&self) -> bool {
        self.number_attr.is_some() || matches!(self.ty, ArgType::ListAttr(_))
    }

    /// How many tensors the argument stands for in a node with these attrs.
    pub fn count(&self, attrs: &Attrs) -> Result<usize> {
        match (&self.number_attr, &self.ty) {
            (_, ArgType::ListAttr(types)) => Ok(attrs.get::<&[Attr]>(types)?.len()),
            (Some(number), _) => attrs.get(number),
            (None, _) => Ok(1),
        }
    }

    fn from_proto(def: proto::ArgDef) -> Self {
        let named = |attr: String| (!attr.is_empty()).then_some(attr);
        let ty = named(def.type_list_attr).map(ArgType::ListAttr).or(named(def.type_attr).map(ArgType::Attr));
        let ty = ty.unwrap_or(ArgType::Fixed(DataType::from_number(def.dtype)));
        Self { name: def.name, ty, number_attr: named(def.number_attr), is_ref: def.is_ref }
    }
}

/// The number of tensors that all the arguments stand for.
pub(crate) fn total_count(args: &[ArgDef], attrs: &Attrs) -> Result<usize> {
    let total =
        args.iter().try_fold(0usize, |total, arg| arg.count(attrs).map(|n| total.saturating_add(n)))?;
    ensure!(total <= MAX_PORTS, "the attrs ask for {total} inputs or outputs; the limit is {MAX_PORTS}");
    Ok(total)
}

/// Each argument with the flat positions of its tensors.
pub(crate) fn ranges<'a>(
    args: &'a [ArgDef],
    attrs: &Attrs,
) -> impl Iterator<Item = Result<(&'a ArgDef, Range<usize>)>> {
    let mut end = 0usize;
    args.iter().map(move |arg| {
        let start = end;
        end = start.saturating_add(arg.count(attrs)?);
        Ok((arg, start..end))
    })
}

/// The type of each tensor that the arguments stand for.
pub(crate) fn flat_types(args: &[ArgDef], attrs: &Attrs) -> Result<Vec<DataType>> {
    let mut types = Vec::with_capacity(total_count(args, attrs)?);
    for arg in args {
        let ty = match &arg.ty {
            ArgType::Fixed(ty) => *ty,
            ArgType::Attr(name) => attrs.get(name)?,
            ArgType::ListAttr(name) => {
                types.extend(attrs.get::<Vec<DataType>>(name)?);
                continue;
            }
        };
        types.resize(types.len() + arg.count(attrs)?, ty);
    }
    Ok(types)
}

impl AttrDef {
    /// Checks a value's kind, its minimum and that it is among those allowed.
    pub fn check(&self, value: &Attr) -> Result<()> {
        let name = &self.name;
        let items = match value {
            Attr::List(items) if self.is_list => items,
            _ if self.is_list => return Err(invalid!("attr `{name}` must be a list, but is {value}")),
            _ => std::slice::from_ref(value),
        };
        for item in items {
            ensure!(
                AttrKind::of(item) == Some(self.kind),
                "attr `{name}` holds {item}, which is no {:?}",
                self.kind
            );
            ensure!(
                self.allowed.is_empty() || self.allowed.contains(item),
                "attr `{name}` cannot be {item}; the choices are: {}",
                self.allowed.iter().format(", ")
            );
        }
        match (self.minimum, value) {
            (Some(minimum), &Attr::Int(x)) => {
                ensure!(x >= minimum, "attr `{name}` is {x}; the least is {minimum}")
            }
            (Some(minimum), Attr::List(_)) => {
                ensure!(
                    items.len() as i64 >= minimum,
                    "attr `{name}` is {value}, but needs {minimum} or more entries"
                )
            }
            _ => {}
        }
        Ok(())
    }

    fn from_proto(def: proto::AttrDef) -> Result<Self> {
        let unbound = Attrs::new();
        let value = |encoded: Option<_>| {
            encoded.map(|encoded| AttrDecoder::new(&unbound).value(&encoded)).transpose()
        };
        let (kind, is_list) = AttrKind::parse(&def.kind)
            .ok_or_else(|| bad_model!("attr `{}` has the unknown kind {:?}", def.name, def.kind))?;
        let allowed = match value(def.allowed_values)? {
            Some(list) => <&[Attr]>::from_attr(&list)?.to_vec(),
            None => Vec::new(),
        };
        let minimum = def.has_minimum.then_some(def.minimum);
        Ok(Self { name: def.name, kind, is_list, default: value(def.default_value)?, minimum, allowed })
    }
}

impl AttrKind {
    /// The kind that `int` or `list(int)` names, and whether it is a list.
    pub(crate) fn parse(text: &str) -> Option<(Self, bool)> {
        let element = text.strip_prefix("list(").and_then(|rest| rest.strip_suffix(')'));
        let kind = match element.unwrap_or(text) {
            "int" => Self::Int,
            "float" => Self::Float,
            "bool" => Self::Bool,
            "string" => Self::String,
            "type" => Self::Type,
            "shape" => Self::Shape,
            "tensor" => Self::Tensor,
            "func" => Self::Func,
            _ => return None,
        };
        Some((kind, element.is_some()))
    }

    fn of(attr: &Attr) -> Option<Self> {
        Some(match attr {
            Attr::Int(_) => Self::Int,
            Attr::Float(_) => Self::Float,
            Attr::Bool(_) => Self::Bool,
            Attr::String(_) => Self::String,
            Attr::Type(_) => Self::Type,
            Attr::Shape(_) => Self::Shape,
            Attr::Tensor(_) => Self::Tensor,
            Attr::Func(_) => Self::Func,
            Attr::List(_) => return None,
        })
    }
}
