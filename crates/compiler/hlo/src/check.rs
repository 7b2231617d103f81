use itertools::Itertools;
use tensorkiln_error::{Error, ErrorKind};
use tensorkiln_tensor::{Tensor, unravel};

use crate::Origin;

/// The error that a failed [`Op::Check`](crate::Op::Check) raises.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Check {
    pub kind: ErrorKind,
    pub message: Vec<Piece>,
}

/// A part of a check's message. Operands are numbered from the one after the condition.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Piece {
    Text(String),
    /// The index of the first false element, as `[0, 7]`; nothing for a scalar.
    Position,
    /// An operand's element at that index. The operand has the condition's dimensions.
    Element(usize),
    /// The first elements of an operand of any shape.
    Summary {
        operand: usize,
        limit: usize,
    },
}

impl<T: Into<String>> From<T> for Piece {
    fn from(text: T) -> Self {
        Self::Text(text.into())
    }
}

impl Check {
    /// The error for a condition of `dims` whose first false element is at row-major `position`.
    pub fn failure(&self, dims: &[usize], position: usize, operands: &[Tensor], origin: &Origin) -> Error {
        let render = |piece: &Piece| match piece {
            Piece::Text(text) => text.clone(),
            Piece::Position if dims.is_empty() => String::new(),
            Piece::Position => format!("[{}]", unravel(position, dims).iter().format(", ")),
            Piece::Element(operand) => operands[*operand].format_element(position),
            Piece::Summary { operand, limit } => operands[*operand].summary(*limit),
        };
        let error = Error::new(self.kind, self.message.iter().map(render).collect::<String>());
        match origin {
            Some(node) => error.note("node", node),
            None => error,
        }
    }
}
