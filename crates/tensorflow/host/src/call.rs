use std::any::Any;
use std::sync::Arc;

use tensorkiln_error::{Result, ensure, internal, invalid};
use tensorkiln_graph::{Attrs, FromAttr, FuncRef, Node};
use tensorkiln_limits::Budget;
use tensorkiln_tensor::{Element, Tensor};
use tensorkiln_value::{Resources, Value};

use crate::{Files, HostFunction, Registry};

/// What host ops may touch beyond their inputs.
#[derive(Default)]
pub struct Host {
    pub resources: Arc<Resources>,
    pub files: Files,
}

/// Runs the graph's functions, for an op whose attrs name some.
pub trait Functions {
    fn call(&self, function: &FuncRef, arguments: Vec<Value>) -> Result<Vec<Value>>;
}

/// A host by itself has no graph.
impl Functions for Host {
    fn call(&self, function: &FuncRef, _: Vec<Value>) -> Result<Vec<Value>> {
        Err(invalid!("there is no function {:?}", function.name))
    }
}

/// What an op may know of the graph around its node.
#[derive(Clone, Copy)]
pub struct Surroundings<'a> {
    pub functions: &'a dyn Functions,
    /// Whether anything reads the output at a position.
    pub is_read: &'a dyn Fn(usize) -> bool,
}

/// One run of one node. Its attrs and its inputs' types have been checked against the op's definition, and the
/// caller adds the node's name and input shapes to any error.
///
/// Inputs are cheap clones, so that they can be held while outputs are set. A tensor may be borrowed from the
/// model's caller: store only [`Tensor::detached`] ones in a resource.
pub struct Call<'a> {
    pub node: &'a Node,
    pub host: &'a Host,
    /// For whatever the op allocates or repeats as much as its inputs ask.
    pub budget: &'a Budget,
    pub functions: &'a dyn Functions,
    is_read: &'a dyn Fn(usize) -> bool,
    inputs: &'a mut [Value],
    outputs: &'a mut [Option<Value>],
}

impl<'a> Call<'a> {
    /// Runs a function, which sets every one of `outputs`.
    pub fn run(
        function: &HostFunction,
        node: &'a Node,
        host: &'a Host,
        budget: &'a Budget,
        inputs: &'a mut [Value],
        outputs: &'a mut [Option<Value>],
    ) -> Result<()> {
        let alone = Surroundings { functions: host, is_read: &|_| true };
        Self::run_with(alone, function, node, host, budget, inputs, outputs)
    }

    /// As [`Self::run`], for a node of a graph.
    pub fn run_with(
        Surroundings { functions, is_read }: Surroundings<'a>,
        function: &HostFunction,
        node: &'a Node,
        host: &'a Host,
        budget: &'a Budget,
        inputs: &'a mut [Value],
        outputs: &'a mut [Option<Value>],
    ) -> Result<()> {
        let mut cx = Self { node, host, budget, functions, is_read, inputs, outputs };
        let outcome = function(&mut cx).and_then(|()| cx.count_outputs());
        outcome.map_err(|error| tensorkiln_value::blame(error, node, cx.inputs.iter().map(Value::to_string)))
    }

    fn count_outputs(&mut self) -> Result<()> {
        self.outputs.iter_mut().enumerate().try_for_each(|(index, output)| match output {
            Some(Value::Tensor(tensor)) => tensor.count_against(self.budget),
            Some(_) => Ok(()),
            None => Err(internal!("output {index} was not set")),
        })
    }

    /// An attr as a Rust type: `cx.attr::<i64>("axis")`, `cx.attr::<Vec<DType>>("Tout")`.
    pub fn attr<T: FromAttr<'a>>(&self, name: &str) -> Result<T> {
        self.node.attr(name)
    }

    /// Every input, in order.
    pub fn all_values(&self) -> &[Value] {
        self.inputs
    }

    pub fn values(&self, name: &str) -> Result<&[Value]> {
        Ok(&self.inputs[self.node.input_range(name)?])
    }

    pub fn value(&self, name: &str) -> Result<&Value> {
        self.values(name)?.first().ok_or_else(|| internal!("input `{name}` is an empty list"))
    }

    /// Moves an input out, so that it can be changed in place if nothing else holds it.
    pub fn take(&mut self, name: &str) -> Result<Value> {
        self.value(name)?;
        Ok(std::mem::replace(&mut self.inputs[self.node.input_range(name)?.start], Value::Optional(None)))
    }

    pub fn input(&self, name: &str) -> Result<Tensor> {
        self.value(name)?.as_tensor().cloned()
    }

    /// The tensors of a list argument.
    pub fn inputs(&self, name: &str) -> Result<Vec<Tensor>> {
        self.values(name)?.iter().map(|value| value.as_tensor().cloned()).collect()
    }

    /// An input that must have this rank.
    pub fn input_of_rank(&self, name: &str, rank: usize) -> Result<Tensor> {
        let tensor = self.input(name)?;
        ensure!(tensor.rank() == rank, "`{name}` must have rank {rank}, but is {}", tensor.shape());
        Ok(tensor)
    }

    pub fn scalar<T: Element>(&self, name: &str) -> Result<T> {
        self.input_of_rank(name, 0)?.to_scalar()
    }

    /// A scalar of any integer type.
    pub fn int(&self, name: &str) -> Result<i64> {
        Ok(self.input_of_rank(name, 0)?.to_i64s()?[0])
    }

    /// The object behind a handle; `kind` names its type in the error.
    pub fn resource<T: Any + Send + Sync>(&self, name: &str, kind: &str) -> Result<Arc<T>> {
        self.value(name)?.as_resource().ok_or_else(|| invalid!("`{name}` is not a handle to a {kind}"))
    }

    /// Makes a costly output only if something reads it. Otherwise it gives an empty stand-in.
    pub fn if_read(&self, name: &str, make: impl FnOnce() -> Result<Tensor>) -> Result<Tensor> {
        let is_read = self.node.output_range(name)?.any(self.is_read);
        if is_read { make() } else { Ok(Tensor::vector(Vec::<bool>::new())) }
    }

    pub fn set_output(&mut self, name: &str, value: impl Into<Value>) -> Result<()> {
        self.set_outputs(name, [value])
    }

    /// Sets a list argument.
    pub fn set_outputs(&mut self, name: &str, values: impl IntoIterator<Item: Into<Value>>) -> Result<()> {
        let mut values = values.into_iter();
        self.outputs[self.node.output_range(name)?].fill_with(|| values.next().map(Into::into));
        values.next().map_or(Ok(()), |_| Err(internal!("too many values for output `{name}`")))
    }

    /// Sets every output, in order.
    pub fn set_all(&mut self, values: impl IntoIterator<Item: Into<Value>>) -> Result<()> {
        let mut values = values.into_iter();
        self.outputs.fill_with(|| values.next().map(Into::into));
        ensure!(values.next().is_none(), "the attrs declare only {} outputs", self.outputs.len());
        let given = self.outputs.iter().flatten().count();
        ensure!(given == self.outputs.len(), "the attrs declare {} outputs, not {given}", self.outputs.len());
        Ok(())
    }

    /// Sets the only output.
    pub fn output(&mut self, value: impl Into<Value>) -> Result<()> {
        let [only] = self.outputs else { return Err(internal!("the op does not have exactly one output")) };
        *only = Some(value.into());
        Ok(())
    }
}

/// A host op that does part of the work of another.
pub(crate) struct Helper {
    node: Node,
    function: HostFunction,
}

impl Helper {
    pub fn new(user: &Node, op: &str, attrs: Attrs) -> Result<Self> {
        let node = Node::new(user.name.clone(), op, Vec::new(), attrs);
        Ok(Self { function: Registry::standard().function(&node)?, node })
    }

    pub fn run(&self, host: &Host, budget: &Budget, mut inputs: Vec<Value>) -> Result<Vec<Value>> {
        let mut outputs = vec![None; self.node.output_count];
        Call::run(&self.function, &self.node, host, budget, &mut inputs, &mut outputs)?;
        Ok(outputs.into_iter().flatten().collect())
    }
}
