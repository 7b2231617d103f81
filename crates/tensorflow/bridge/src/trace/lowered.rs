//! A lowered cluster: its program, how to call it, and when it may be used again.

use std::sync::Arc;

use tensorkiln_graph::{DataType, PartialShape};
use tensorkiln_hlo::{Alias, Program};
use tensorkiln_tensor::{Shape, Tensor};
use tensorkiln_value::{List, Value, Variable};

use super::StepCost;

#[derive(Default)]
pub struct Lowered {
    /// Absent if the cluster only passes values along.
    pub program: Option<Program>,
    /// One for each of the program's parameters.
    pub arguments: Vec<Argument>,
    /// One for each of the cluster's outputs.
    pub outputs: Vec<Export>,
    /// One for each of the cluster's inputs.
    pub guards: Vec<Guard>,
    /// Variables whose values the program holds as constants.
    pub baked: Vec<Arc<Variable>>,
    /// The other variables, in the order in which to lock them.
    pub variables: Vec<VariableUse>,
    /// One for each of the cluster's steps.
    pub costs: Vec<StepCost>,
    /// About how many elements a run computes.
    pub work: usize,
    pub has_strings: bool,
}

/// What the program assumes of an input.
#[derive(Clone)]
pub enum Guard {
    Any,
    Shape(Shape),
    /// The input varies, but decides a shape.
    Equal(Tensor),
    /// The input is the same in every call, and the program holds it as a constant.
    Fixed(Tensor),
    Variable(Arc<Variable>),
    List(Box<ListForm>),
}

impl Guard {
    /// Work on a constant may round otherwise, so code for a fixed input never serves one that varies, or the reverse.
    #[inline]
    pub fn admits(&self, value: &Value, is_fixed: bool) -> bool {
        match (self, value) {
            (Self::Shape(shape), Value::Tensor(tensor)) => !is_fixed && shape == tensor.shape(),
            (Self::Equal(expected), Value::Tensor(tensor)) => !is_fixed && expected == tensor,
            (Self::Fixed(expected), Value::Tensor(tensor)) => is_fixed && expected == tensor,
            (Self::Variable(variable), Value::Resource(resource)) => resource.is(variable),
            (Self::List(form), Value::List(list)) => ListForm::of(list).as_ref() == Some(form),
            (Self::Shape(shape), Value::OnDevice(tensor)) => shape == tensor.shape(),
            (Self::Equal(expected), Value::OnDevice(tensor)) => {
                expected.shape() == tensor.shape() && tensor.download().is_ok_and(|given| *expected == given)
            }
            (guard, _) => matches!(guard, Self::Any),
        }
    }
}

/// All but the elements of a list whose items have one shape.
#[derive(Clone, PartialEq)]
pub struct ListForm {
    pub dtype: DataType,
    pub element_shape: PartialShape,
    pub len: usize,
    pub max_len: Option<usize>,
    /// Absent if no item is set.
    pub item: Option<Shape>,
}

impl ListForm {
    pub fn of(list: &List) -> Option<Self> {
        let mut item = None;
        for value in list.items.iter().flatten() {
            let shape = value.as_tensor().ok()?.shape();
            (*item.get_or_insert(shape) == shape).then_some(())?;
        }
        let (element_shape, item) = (list.element_shape.clone(), item.cloned());
        Some(Self { dtype: list.dtype, element_shape, len: list.items.len(), max_len: list.max_len, item })
    }
}

pub enum Argument {
    Input(usize),
    /// The items of an input that is a list, stacked into this shape.
    Stacked(usize, Shape),
    /// A position in [`Lowered::variables`].
    Variable(usize),
}

/// Where to find an array after a run.
pub enum Array {
    /// The program's output of this number.
    Result(usize),
    Input(usize),
    /// What a variable held before the run.
    Variable(usize),
    Constant(Tensor),
    Reshaped(Box<Array>, Shape),
}

/// How to make one of the cluster's outputs.
pub enum Export {
    Tensor(Array),
    /// The same in every call whatever the inputs' shapes, so that later clusters may hold it as a constant.
    Fixed(Value),
    Input(usize),
    /// The list with no items set, and the items if there are any.
    List(Box<List>, usize, Option<Array>),
    Optional(Option<Vec<Export>>),
}

pub struct VariableUse {
    pub variable: Arc<Variable>,
    /// The shape that the program assumes, if it assumes anything; `Some(None)` is "not initialised".
    pub assumed: Option<Option<Shape>>,
    /// Whether an [`Array::Variable`] refers to it.
    pub is_forwarded: bool,
    pub write: Option<Write>,
}

pub enum Write {
    /// The value is donated as this argument, and comes back as this result.
    InPlace(Alias),
    Replace(Array),
}
