use std::any::Any;
use std::rc::Rc;
use std::sync::Arc;

use tensorkiln_error::{Result, invalid};
use tensorkiln_graph::PartialShape;
use tensorkiln_hlo::{Builder, Value};
use tensorkiln_tensor::DType;
use tensorkiln_value::Variable;

use crate::StepId;

/// What one edge of a graph carries while it is being lowered.
#[derive(Clone)]
pub enum Symbol {
    Tensor(Value),
    Variable(Arc<Variable>),
    List(Box<ListSymbol>),
    Optional(Option<Vec<Symbol>>),
    /// The cluster's input of this number, which compiled code can only pass along: a table's handle, say.
    Opaque(usize),
    Local(Local),
}

/// A handle to something that exists only in compiled code, and so cannot leave the scope that made it.
#[derive(Clone)]
pub struct Local {
    pub(crate) object: Rc<dyn Any>,
    pub(crate) depth: usize,
    /// The cluster's step that made it.
    pub(crate) step: StepId,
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
    pub(crate) fn as_tensor(&self) -> Option<Value> {
        if let Self::Tensor(value) = self { Some(*value) } else { None }
    }

    pub(crate) fn tensor(&self) -> Result<Value> {
        self.as_tensor().ok_or_else(|| invalid!("expected a tensor, but got a handle or a variant"))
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
            Self::Opaque(_) | Self::Local(_) => "handle or variant".to_owned(),
        }
    }

    /// A handle in it that was made at `depth` or deeper.
    pub(super) fn local_from(&self, depth: usize) -> Option<&Local> {
        match self {
            Self::Local(local) if local.depth >= depth => Some(local),
            Self::Optional(parts) => parts.iter().flatten().find_map(|part| part.local_from(depth)),
            _ => None,
        }
    }

    /// Appends the symbol's arrays, in the order in which [`Self::map`] visits them.
    pub(crate) fn collect_arrays(&self, arrays: &mut Vec<Value>) {
        match self {
            Self::Tensor(value) => arrays.push(*value),
            Self::List(list) => arrays.extend(list.items),
            Self::Optional(parts) => parts.iter().flatten().for_each(|part| part.collect_arrays(arrays)),
            Self::Variable(_) | Self::Opaque(_) | Self::Local(_) => {}
        }
    }

    /// Whether two symbols, each of its own builder, differ only in their arrays' elements.
    pub(crate) fn has_form_of(&self, ir: &Builder, other: &Self, other_ir: &Builder) -> bool {
        match (self, other) {
            (Self::Tensor(a), Self::Tensor(b)) => ir.shape(*a) == other_ir.shape(*b),
            (Self::Variable(a), Self::Variable(b)) => Arc::ptr_eq(a, b),
            (Self::List(a), Self::List(b)) => {
                ListSymbol { items: b.items, ..*a.clone() } == **b
                    && a.items.map(|items| ir.shape(items)) == b.items.map(|items| other_ir.shape(items))
            }
            (Self::Optional(None), Self::Optional(None)) => true,
            (Self::Optional(Some(a)), Self::Optional(Some(b))) => {
                a.len() == b.len() && a.iter().zip(b).all(|(a, b)| a.has_form_of(ir, b, other_ir))
            }
            (Self::Opaque(a), Self::Opaque(b)) => a == b,
            (Self::Local(a), Self::Local(b)) => Rc::ptr_eq(&a.object, &b.object),
            _ => false,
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
            Self::Variable(_) | Self::Optional(None) | Self::Opaque(_) | Self::Local(_) => self.clone(),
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
