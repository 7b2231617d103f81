//! Nested computations, and what they use from those around them: values and variables.

use std::any::Any;
use std::mem;
use std::rc::Rc;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use tensorkiln_error::Result;
use tensorkiln_graph::PartialShape;
use tensorkiln_hlo::{Builder, Op, Value};
use tensorkiln_tensor::{DType, Shape, Tensor};
use tensorkiln_value::{Reading, Variable};

use super::dependence::Dependence;
use super::{Local, Symbol, Tracer};
use crate::{Attempt, decline};

/// The most elements of a constant that is worth evaluating just to have it as a literal.
pub(super) const SMALL_CONSTANT: usize = 64;

/// What is known about one builder's values.
#[derive(Default)]
pub(super) struct Scope {
    pub parameters: Vec<Parameter>,
    /// This scope's copies of values of the scope around it.
    captured: FxHashMap<Value, Value>,
    /// In the order of their first use.
    pub variables: Vec<Binding>,
    /// Positions in `variables`, by the variable's address.
    positions: FxHashMap<usize, usize>,
    /// For each value of the first `classified` instructions.
    pub dependence: Vec<Dependence>,
    pub classified: usize,
    pub computed: FxHashMap<Value, Tensor>,
}

#[derive(Clone)]
pub(super) enum Parameter {
    /// The cluster's input of this number.
    Input(usize),
    /// The items of that input, stacked.
    List(usize),
    Variable(Arc<Variable>),
    /// A value of the scope around this one.
    Captured(Value, Dependence),
    State,
}

pub(super) struct Binding {
    pub variable: Arc<Variable>,
    /// What the scope read, if it did so before writing.
    pub initial: Option<Value>,
    pub current: Value,
    /// Whether the variable exists in this scope alone.
    is_local: bool,
}

/// A lowered loop body, condition or branch. Its parameters are its state, then its captures.
pub(crate) struct Region {
    pub ir: Builder,
    /// Values of the scope around it.
    pub captures: Vec<Value>,
    pub results: Vec<Symbol>,
    pub writes: Vec<(Arc<Variable>, Value)>,
}

impl Scope {
    fn binding(&self, variable: &Arc<Variable>) -> Option<&Binding> {
        self.positions.get(&Arc::as_ptr(variable).addr()).map(|&position| &self.variables[position])
    }

    fn bind(&mut self, variable: &Arc<Variable>, initial: Option<Value>, current: Value) {
        let position = *self.positions.entry(Arc::as_ptr(variable).addr()).or_insert(self.variables.len());
        match self.variables.get_mut(position) {
            Some(binding) => binding.current = current,
            None => {
                self.variables.push(Binding { variable: variable.clone(), initial, current, is_local: false })
            }
        }
    }

    pub fn written(&self) -> impl Iterator<Item = &Binding> {
        self.variables.iter().filter(|binding| !binding.is_local && binding.initial != Some(binding.current))
    }

    pub fn parameter(&mut self, ir: &mut Builder, shape: Shape, meaning: Parameter) -> Value {
        self.parameters.push(meaning);
        ir.parameter(shape)
    }
}

impl Tracer {
    /// How many loops and branches are around the current step.
    pub fn depth(&self) -> usize {
        self.outer.len()
    }

    /// Lowers into a new scope. `build` declares all its state before it uses anything else.
    pub fn region(
        &mut self,
        ir: &mut Builder,
        build: impl FnOnce(&mut Self, &mut Builder) -> Attempt<Vec<Symbol>>,
    ) -> Attempt<Region> {
        let mut nested = ir.nested();
        self.outer.push(mem::take(ir));
        self.scopes.push(Scope::default());
        let results = build(self, &mut nested);
        let scope = self.scopes.pop().expect("it was just pushed");
        *ir = self.outer.pop().expect("it was just pushed");
        let results = results?;
        if results.iter().any(|result| result.local_from(self.scopes.len()).is_some()) {
            return Err(decline("it gives a handle to an array"));
        }
        let captures = scope.parameters.iter().filter_map(|parameter| match parameter {
            Parameter::Captured(value, _) => Some(*value),
            _ => None,
        });
        let writes = scope.written().map(|binding| (binding.variable.clone(), binding.current)).collect();
        Ok(Region { ir: nested, captures: captures.collect(), results, writes })
    }

    /// A parameter of the current region that differs from run to run.
    pub fn state(&mut self, ir: &mut Builder, shape: Shape) -> Value {
        self.scopes[self.outer.len()].parameter(ir, shape, Parameter::State)
    }

    /// The current region's view of a value of the scope around it.
    pub fn capture(&mut self, ir: &mut Builder, outer: Value) -> Result<Value> {
        self.capture_at(ir, self.outer.len(), outer)
    }

    fn capture_at(&mut self, current: &mut Builder, depth: usize, outer: Value) -> Result<Value> {
        if let Some(&value) = self.scopes[depth].captured.get(&outer) {
            return Ok(value);
        }
        self.classify(current, depth - 1);
        let dependence = self.scopes[depth - 1].dependence[outer.index()];
        let shape = self.outer[depth - 1].shape(outer).clone();
        let recipe = match dependence == Dependence::Nothing && shape.len() <= SMALL_CONSTANT {
            true => Some(vec![Op::Constant(self.compute(current, depth - 1, outer)?)]),
            false => view_of_constant(&self.outer[depth - 1], outer),
        };
        let (ir, scope) = (self.outer.get_mut(depth).unwrap_or(current), &mut self.scopes[depth]);
        let mut copy = None;
        for op in recipe.into_iter().flatten().rev() {
            copy = Some(ir.push(op, copy.as_slice())?);
        }
        let value =
            copy.unwrap_or_else(|| scope.parameter(ir, shape, Parameter::Captured(outer, dependence)));
        scope.captured.insert(outer, value);
        Ok(value)
    }

    pub fn read(&mut self, ir: &mut Builder, variable: &Arc<Variable>) -> Result<Value> {
        self.read_at(ir, self.outer.len(), variable)
    }

    fn read_at(&mut self, current: &mut Builder, depth: usize, variable: &Arc<Variable>) -> Result<Value> {
        if let Some(binding) = self.scopes[depth].binding(variable) {
            return Ok(binding.current);
        }
        let value = if depth > 0 {
            let outer = self.read_at(current, depth - 1, variable)?;
            self.capture_at(current, depth, outer)?
        } else {
            let ir = self.outer.first_mut().unwrap_or(current);
            match variable.reading()? {
                Reading::Constant(tensor) => {
                    self.baked.push(variable.clone());
                    ir.constant(tensor)
                }
                Reading::Parameter(shape) => {
                    self.observed.push((variable.clone(), Some(shape.clone())));
                    self.scopes[0].parameter(ir, shape, Parameter::Variable(variable.clone()))
                }
            }
        };
        self.scopes[depth].bind(variable, Some(value), value);
        Ok(value)
    }

    /// A handle to an object of the current scope.
    pub fn local(&self, object: Rc<dyn Any>) -> Symbol {
        Symbol::Local(Local { object, depth: self.depth(), step: self.current_step })
    }

    /// A variable that starts as zeros in the open scope at `depth`, and ends with it.
    pub fn local_variable(
        &mut self,
        current: &mut Builder,
        depth: usize,
        dtype: DType,
        dims: &[usize],
    ) -> Result<Arc<Variable>> {
        let variable = Arc::new(Variable::new(String::new(), dtype.into(), PartialShape::UNKNOWN));
        let current = self.outer.get_mut(depth).unwrap_or(current).zeros(dtype, dims)?;
        let scope = &mut self.scopes[depth];
        scope.positions.insert(Arc::as_ptr(&variable).addr(), scope.variables.len());
        scope.variables.push(Binding { variable: variable.clone(), initial: None, current, is_local: true });
        Ok(variable)
    }

    /// As [`Self::write`], and tells the compiler that a failed call may leave the variable with this value.
    pub fn assign(&mut self, ir: &mut Builder, variable: &Arc<Variable>, mut value: Value) -> Result<()> {
        // Lowerings must still see that a constant is one.
        if ir.as_constant(value).is_none() {
            let next = self.assigned.len();
            let number = *self.assigned.entry(Arc::as_ptr(variable).addr()).or_insert(next);
            value = ir.push(Op::Assigned { variable: number }, &[value])?;
        }
        self.write(variable, value);
        Ok(())
    }

    pub fn write(&mut self, variable: &Arc<Variable>, value: Value) {
        self.scopes[self.outer.len()].bind(variable, None, value);
    }

    /// The shape of a variable's value, unless it has none. This does not count as reading it.
    pub fn variable_shape(&mut self, current: &Builder, variable: &Arc<Variable>) -> Option<Shape> {
        for (depth, scope) in self.scopes.iter().enumerate().rev() {
            if let Some(binding) = scope.binding(variable) {
                return Some(self.outer.get(depth).unwrap_or(current).shape(binding.current).clone());
            }
        }
        let shape = variable.lock().shape().cloned();
        self.observed.push((variable.clone(), shape.clone()));
        shape
    }
}

/// The ops, last first, by which a value only rearranges a constant. A region repeats them, so that the back end
/// sees weights there.
fn view_of_constant(ir: &Builder, mut value: Value) -> Option<Vec<Op>> {
    const LONGEST: usize = 4;
    let mut ops = Vec::new();
    while ops.len() < LONGEST {
        let definition = ir.definition(value);
        ops.push(definition.op.clone());
        match definition.op {
            Op::Constant(_) => return Some(ops),
            Op::Reshape { .. } | Op::Transpose { .. } | Op::Broadcast { .. } => {
                value = definition.operands[0]
            }
            _ => break,
        }
    }
    None
}
