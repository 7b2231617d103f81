use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use smallvec::SmallVec;
use tensorkiln_tensor::{DType, Shape, Tensor};

use crate::Op;

/// An array that one instruction defines. Values are numbered densely, in the order of their definitions.
#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Value(pub(crate) u32);

impl Value {
    /// For tables with one entry for each of [`Computation::values`].
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

impl fmt::Debug for Value {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "v{}", self.0)
    }
}

/// The node of the user's model that an instruction came from, for errors and profiles.
pub type Origin = Option<Arc<str>>;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Instruction {
    pub op: Op,
    pub operands: SmallVec<[Value; 4]>,
    pub origin: Origin,
    pub(crate) results: Range<u32>,
}

impl Instruction {
    pub fn results(&self) -> impl ExactSizeIterator<Item = Value> + DoubleEndedIterator + Clone + use<> {
        self.results.clone().map(Value)
    }

    /// The result of an op that has exactly one.
    pub fn result(&self) -> Value {
        debug_assert_eq!(self.results.len(), 1);
        Value(self.results.start)
    }
}

/// A function over arrays. It refers to nothing outside itself, and every operand is defined before its use.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Computation {
    pub(crate) instructions: Vec<Instruction>,
    /// Each value's shape and the position of its instruction.
    pub(crate) values: Vec<(Shape, u32)>,
    pub(crate) parameters: Vec<Value>,
    pub(crate) results: Vec<Value>,
    pub(crate) has_effect: bool,
}

impl Computation {
    pub fn instructions(&self) -> &[Instruction] {
        &self.instructions
    }

    pub fn values(&self) -> impl ExactSizeIterator<Item = Value> + DoubleEndedIterator + use<> {
        (0..self.values.len() as u32).map(Value)
    }

    pub fn parameters(&self) -> &[Value] {
        &self.parameters
    }

    pub fn results(&self) -> &[Value] {
        &self.results
    }

    pub fn has_effect(&self) -> bool {
        self.has_effect
    }

    pub fn shape(&self, value: Value) -> &Shape {
        &self.values[value.index()].0
    }

    pub fn shapes(&self, values: &[Value]) -> Vec<Shape> {
        values.iter().map(|&value| self.shape(value).clone()).collect()
    }

    pub fn dtype(&self, value: Value) -> DType {
        self.shape(value).dtype()
    }

    pub fn rank(&self, value: Value) -> usize {
        self.shape(value).rank()
    }

    /// The position in [`Self::instructions`] of the one that defines `value`.
    pub fn position(&self, value: Value) -> usize {
        self.values[value.index()].1 as usize
    }

    pub fn definition(&self, value: Value) -> &Instruction {
        &self.instructions[self.position(value)]
    }

    /// The tensor, if an [`Op::Constant`] defines `value`.
    pub fn as_constant(&self, value: Value) -> Option<&Tensor> {
        match &self.definition(value).op {
            Op::Constant(tensor) => Some(tensor),
            _ => None,
        }
    }
}
