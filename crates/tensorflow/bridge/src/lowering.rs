//! What an op's lowering sees: its node, its inputs and the builder.

mod constants;
mod functions;
mod variables;

use tensorkiln_error::{Result, ensure, internal, invalid};
use tensorkiln_graph::{FromAttr, Node};
use tensorkiln_hlo::{Builder, Value};
use tensorkiln_tensor::{DType, Dims};

use crate::trace::{Symbol, Tracer};
use crate::{Attempt, Step};

/// The lowering of one node. Its attrs and its inputs' types have been checked against the op's definition, and
/// the caller adds the node's name and input shapes to any error.
///
/// Inputs and outputs go by their names in the op's definition.
pub struct Lowering<'a> {
    pub ir: &'a mut Builder,
    pub node: &'a Node,
    pub(crate) step: &'a Step,
    pub(crate) tracer: &'a mut Tracer,
    /// Every input, in order.
    pub(crate) operands: &'a [Symbol],
    pub(crate) results: &'a mut [Option<Symbol>],
}

impl<'a> Lowering<'a> {
    /// An attr as a Rust type: `cx.attr::<i64>("axis")`, `cx.attr::<&str>("padding")`, `cx.attr::<DType>("T")`.
    pub fn attr<T: FromAttr<'a>>(&self, name: &str) -> Result<T> {
        self.node.attr(name)
    }

    /// For a lowering that serves several ops, of which only some have the attr.
    pub fn optional_attr<T: FromAttr<'a>>(&self, name: &str) -> Result<Option<T>> {
        self.node.attrs.optional(name)
    }

    /// For a lowering that serves several ops, of which only some have the input.
    pub fn has_input(&self, name: &str) -> bool {
        self.node.def().is_ok_and(|def| def.inputs.iter().any(|arg| arg.name == name))
    }

    pub fn input(&self, name: &str) -> Result<Value> {
        self.symbol(name)?.tensor()
    }

    /// An input that must have this rank.
    pub fn input_of_rank(&self, name: &str, rank: usize) -> Result<Value> {
        let value = self.input(name)?;
        ensure!(self.rank(value) == rank, "`{name}` must have rank {rank}, but is {}", self.ir.shape(value));
        Ok(value)
    }

    /// An input of rank `N`, and its dimensions.
    pub fn shaped<const N: usize>(&self, name: &str) -> Result<(Value, [usize; N])> {
        let value = self.input_of_rank(name, N)?;
        Ok((value, std::array::from_fn(|axis| self.ir.shape(value).dims()[axis])))
    }

    /// An input that must have these dimensions.
    pub fn input_of_dims(&self, name: &str, dims: &[usize]) -> Result<Value> {
        let value = self.input(name)?;
        ensure!(
            *self.dims(value) == *dims,
            "`{name}` must have shape {dims:?}, but is {}",
            self.ir.shape(value)
        );
        Ok(value)
    }

    /// Inputs that must all have one shape.
    pub fn inputs_alike<const N: usize>(&self, names: [&str; N]) -> Result<[Value; N]> {
        let mut values = [self.input(names[0])?; N];
        let first = self.ir.shape(values[0]);
        for (value, name) in values.iter_mut().zip(names) {
            *value = self.input(name)?;
            let other = self.ir.shape(*value);
            ensure!(
                other == first,
                "`{}` and `{name}` must have one shape, but are {first} and {other}",
                names[0]
            );
        }
        Ok(values)
    }

    /// The tensors of a list argument.
    pub fn inputs(&self, name: &str) -> Result<Vec<Value>> {
        self.symbols(name)?.iter().map(Symbol::tensor).collect()
    }

    /// By position, for a family of ops whose inputs have different names.
    pub fn input_at(&self, position: usize) -> Result<Value> {
        self.operands.get(position).ok_or_else(|| internal!("the op has no input {position}"))?.tensor()
    }

    pub(crate) fn symbols(&self, name: &str) -> Result<&'a [Symbol]> {
        Ok(&self.operands[self.node.input_range(name)?])
    }

    pub(crate) fn symbol(&self, name: &str) -> Result<&'a Symbol> {
        self.symbols(name)?.first().ok_or_else(|| internal!("input `{name}` is an empty list"))
    }

    pub fn dims(&self, value: Value) -> Dims {
        self.ir.dims(value)
    }

    pub fn rank(&self, value: Value) -> usize {
        self.ir.rank(value)
    }

    pub fn dtype(&self, value: Value) -> DType {
        self.ir.dtype(value)
    }

    /// Sets the only output.
    pub fn output(&mut self, value: impl Into<Symbol>) -> Attempt {
        let [only] = self.results else {
            return Err(internal!("the op does not have exactly one output").into());
        };
        *only = Some(value.into());
        Ok(())
    }

    pub fn set_output(&mut self, name: &str, value: impl Into<Symbol>) -> Attempt {
        self.set_outputs(name, [value])
    }

    /// Sets a list argument.
    pub fn set_outputs(&mut self, name: &str, values: impl IntoIterator<Item: Into<Symbol>>) -> Attempt {
        fill(&mut self.results[self.node.output_range(name)?], values)
    }

    /// Sets every output, in order.
    pub fn set_all_outputs(&mut self, values: impl IntoIterator<Item: Into<Symbol>>) -> Attempt {
        fill(self.results, values)
    }
}

fn fill(results: &mut [Option<Symbol>], values: impl IntoIterator<Item: Into<Symbol>>) -> Attempt {
    let mut values = values.into_iter();
    results.fill_with(|| values.next().map(Into::into));
    values.next().map_or(Ok(()), |_| Err(internal!("more values than the op has outputs").into()))
}

/// An axis in `-rank..rank`, counted from the start.
pub fn normalize_axis(axis: i64, rank: usize) -> Result<usize> {
    let from_start = if axis < 0 { axis + rank as i64 } else { axis };
    let inside = usize::try_from(from_start).ok().filter(|&axis| axis < rank);
    inside.ok_or_else(|| invalid!("axis {axis} is outside [{}, {rank})", -(rank as i64)))
}
