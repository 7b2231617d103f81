use std::sync::Arc;

use tk_error::{Result, invalid};
use tk_graph::PartialShape;
use tk_hlo::{Builder, Value};
use tk_tensor::DType;
use tk_value::Variable;

/// What one edge of a graph carries while it is being lowered.
#[derive(Clone)]
pub enum Symbol {
    Tensor(Value),
    Variable(Arc<Variable>),
    List(Box<ListSymbol>),
    Optional(Option<Vec<Symbol>>),
    /// The cluster's input of this number, which compiled code can only pass along: a table's handle, say.
    Opaque(usize),
}

/// A list of known length whose items all have one shape.
#[derive(Clone, PartialEq)]
pub struct ListSymbol {
    pub dtype: DType,
    /// As declared.
    pub element_shape: PartialShape,
    pub len: usize,
    pub max_len: Option<usize>,
    /// The items along the first axis, with zeros for those not set. Absent until one is set.
    pub items: Option<Value>,
}

impl Symbol {
    pub(crate) fn tensor(&self) -> Result<Value> {
        match self {
            Self::Tensor(value) => Ok(*value),
            _ => Err(invalid!("expected a tensor, but got a handle or a variant")),
        }
    }

    pub(crate) fn variable(&self) -> Result<&Arc<Variable>> {
        match self {
            Self::Variable(variable) => Ok(variable),
            _ => Err(invalid!("expected a variable")),
        }
    }

    pub(crate) fn describe(&self, ir: &Builder) -> String {
        match self {
            Self::Tensor(value) => ir.shape(*value).to_string(),
            Self::Variable(variable) => format!("variable {:?}", variable.name),
            Self::List(list) => format!("list of {} {}{}", list.len, list.dtype, list.element_shape),
            Self::Optional(_) => "optional".to_owned(),
            Self::Opaque(_) => "handle or variant".to_owned(),
        }
    }

    /// The same symbol with each of its arrays replaced, in a fixed order.
    pub(crate) fn map(&self, replace: &mut dyn FnMut(Value) -> Result<Value>) -> Result<Self> {
        Ok(match self {
            Self::Tensor(value) => Self::Tensor(replace(*value)?),
            Self::List(list) => {
                ListSymbol { items: list.items.map(replace).transpose()?, ..*list.clone() }.into()
            }
            Self::Optional(Some(parts)) => {
                Self::Optional(Some(parts.iter().map(|part| part.map(replace)).collect::<Result<_>>()?))
            }
            Self::Variable(_) | Self::Optional(None) | Self::Opaque(_) => self.clone(),
        })
    }
}

impl From<Value> for Symbol {
    fn from(value: Value) -> Self {
        Self::Tensor(value)
    }
}

impl From<ListSymbol> for Symbol {
    fn from(list: ListSymbol) -> Self {
        Self::List(Box::new(list))
    }
}
