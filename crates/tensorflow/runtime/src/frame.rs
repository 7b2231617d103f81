//! The values of one run of a plan. Only those that pass between its actions have a place here.

use std::sync::Arc;

use tensorkiln_bridge::{Guard, Source};
use tensorkiln_error::{Result, internal};
use tensorkiln_graph::Literal;
use tensorkiln_limits::Budget;
use tensorkiln_value::{Resource, Value, Variable};

#[derive(Clone)]
pub(crate) struct Cell {
    pub value: Value,
    /// The same in every call, so that compiled code may hold it as a constant.
    pub is_fixed: bool,
}

impl Cell {
    #[inline]
    pub fn passes(&self, guard: &Guard) -> bool {
        guard.admits(&self.value, self.is_fixed)
    }

    #[inline]
    pub fn on_host(self) -> Result<Self> {
        match &self.value {
            Value::OnDevice(tensor) => Ok(Value::Tensor(tensor.download()?).into()),
            _ => Ok(self),
        }
    }
}

impl From<Value> for Cell {
    fn from(value: Value) -> Self {
        Self { value, is_fixed: false }
    }
}

/// A position in a [`Frame`].
pub(crate) type Place = usize;

/// Where an action finds a value.
pub(crate) enum Operand {
    Shared(Place),
    /// Nothing later needs the value, so a list can be changed in place.
    Last(Place),
    Constant(Constant),
}

pub(crate) enum Constant {
    Literal(Literal),
    Variable(Arc<Variable>),
}

impl Constant {
    pub fn of(source: &Source) -> Option<Self> {
        match source {
            Source::Literal(literal) => Some(Self::Literal(literal.clone())),
            Source::Variable(variable) => Some(Self::Variable(variable.clone())),
            Source::Argument | Source::Step(_) => None,
        }
    }

    pub fn cell(&self, budget: &Budget) -> Result<Cell> {
        let value = match self {
            Self::Literal(literal) => literal.tensor_within(budget)?.into(),
            Self::Variable(variable) => Resource::new(variable.clone()).into(),
        };
        Ok(Cell { value, is_fixed: true })
    }
}

pub(crate) struct Frame(Vec<Option<Cell>>);

impl Frame {
    pub fn with_capacity(places: usize) -> Self {
        Self(Vec::with_capacity(places))
    }

    /// The arguments take the first places.
    #[inline]
    pub fn push(&mut self, argument: Cell) {
        self.0.push(Some(argument));
    }

    /// Starts another run.
    pub fn reset(&mut self, arguments: impl Iterator<Item = Cell>) {
        self.0.clear();
        self.0.extend(arguments.map(Some));
    }

    #[inline]
    pub fn get(&self, place: Place) -> &Cell {
        self.0[place].as_ref().expect("a plan sets a place before it reads it")
    }

    #[inline]
    pub fn set(&mut self, place: Place, cell: Cell) {
        if place >= self.0.len() {
            self.0.resize_with(place + 1, || None);
        }
        self.0[place] = Some(cell);
    }

    #[inline]
    pub fn release(&mut self, place: Place) {
        self.0[place] = None;
    }

    /// The value on the host.
    #[inline]
    pub fn fetch(&mut self, operand: &Operand, budget: &Budget) -> Result<Cell> {
        self.fetch_in_place(operand, budget)?.on_host()
    }

    /// The value, which may be on a device.
    #[inline]
    pub fn fetch_in_place(&mut self, operand: &Operand, budget: &Budget) -> Result<Cell> {
        match operand {
            Operand::Shared(place) => Ok(self.get(*place).clone()),
            Operand::Last(place) => self.0[*place].take().ok_or_else(|| internal!("place {place} is empty")),
            Operand::Constant(constant) => constant.cell(budget),
        }
    }
}
