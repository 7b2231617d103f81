use std::collections::HashMap;
use std::fmt;
use std::ops::Index;
use std::sync::Arc;

use itertools::Itertools;
use tensorkiln_error::{Error, Result, ensure, invalid};
use tensorkiln_graph::{SignatureDef, TensorInfo, TensorName};
use tensorkiln_hlo::Context;
use tensorkiln_limits::{Budget, Memo};
use tensorkiln_runtime::{Callable, FunctionCall};

use crate::limits::applied;
use crate::session::Session;
use crate::{DeviceTensor, Tensor, TensorSpec};

/// One of a SavedModel's functions, with named inputs and outputs. Clones share the model, and keep it alive.
#[derive(Clone)]
pub struct Signature(Arc<Inner>);

struct Inner {
    name: String,
    inputs: Vec<TensorSpec>,
    /// Apart from the rest, so that results do not keep the model alive.
    outputs: Arc<[TensorSpec]>,
    session: Arc<Session>,
    target: Target,
    callable: Memo<Arc<Callable>>,
}

/// What a signature calls.
enum Target {
    /// The main graph. For each input, the first that names the same tensor; empty if no two do.
    Graph {
        first_alike: Vec<usize>,
    },
    Function(FunctionCall),
}

impl Signature {
    pub(crate) fn new(name: String, def: SignatureDef, session: Arc<Session>) -> Self {
        let mut seen = HashMap::new();
        let mut first_alike = (def.inputs.iter().enumerate())
            .map(|(position, input)| {
                *seen.entry(TensorName::parse(&input.tensor).to_string()).or_insert(position)
            })
            .collect_vec();
        if seen.len() == def.inputs.len() {
            first_alike.clear();
        }
        Self::of_target(name, def.inputs, def.outputs, Target::Graph { first_alike }, session)
    }

    pub(crate) fn of_function(
        name: &str,
        inputs: Vec<TensorInfo>,
        outputs: Vec<TensorInfo>,
        call: FunctionCall,
        session: Arc<Session>,
    ) -> Self {
        Self::of_target(name.to_owned(), inputs, outputs, Target::Function(call), session)
    }

    fn of_target(
        name: String,
        inputs: Vec<TensorInfo>,
        outputs: Vec<TensorInfo>,
        target: Target,
        session: Arc<Session>,
    ) -> Self {
        let inputs = inputs.into_iter().map(TensorSpec).collect();
        let outputs = outputs.into_iter().map(TensorSpec).collect();
        Self(Arc::new(Inner { name, inputs, outputs, session, target, callable: Memo::default() }))
    }

    /// Such as `serving_default`.
    pub fn name(&self) -> &str {
        &self.0.name
    }

    /// Sorted by name.
    pub fn inputs(&self) -> &[TensorSpec] {
        &self.0.inputs
    }

    /// Sorted by name.
    pub fn outputs(&self) -> &[TensorSpec] {
        &self.0.outputs
    }

    /// Runs the signature on named inputs. Any number of threads may do so at once.
    ///
    /// An input of another type is converted as by [`Tensor::convert`]. One that has a default may be left out.
    pub fn call(&self, inputs: impl IntoIterator<Item = (impl AsRef<str>, Tensor)>) -> Result<Outputs> {
        self.call_within(inputs, applied())
    }

    pub(crate) fn call_within(
        &self,
        inputs: impl IntoIterator<Item = (impl AsRef<str>, Tensor)>,
        outer: Budget,
    ) -> Result<Outputs> {
        self.call_in_order(self.bind(inputs, TensorSpec::accept, Ok)?, outer)
    }

    /// Takes a tensor for each of its inputs, which has been checked.
    pub(crate) fn call_in_order(
        &self,
        inputs: Vec<tensorkiln_tensor::Tensor>,
        outer: Budget,
    ) -> Result<Outputs> {
        let inputs = self.feeds(inputs, |tensor| Ok(tensor.clone()))?;
        self.run(outer, |callable, context| callable.call(inputs, context), Tensor)
    }

    /// As [`Self::call`], but the inputs are on a device, and each output stays on the one that computed it.
    pub fn call_on_device(
        &self,
        inputs: impl IntoIterator<Item = (impl AsRef<str>, DeviceTensor)>,
    ) -> Result<Outputs<DeviceTensor>> {
        self.call_on_device_within(inputs, applied())
    }

    pub(crate) fn call_on_device_within(
        &self,
        inputs: impl IntoIterator<Item = (impl AsRef<str>, DeviceTensor)>,
        outer: Budget,
    ) -> Result<Outputs<DeviceTensor>> {
        let device = self.0.session.runtime.devices().default_device();
        let upload = |default| tensorkiln_device::DeviceTensor::upload(device, &default);
        let inputs = self.bind(inputs, TensorSpec::accept_on_device, upload)?;
        let inputs = self.feeds(inputs, tensorkiln_device::DeviceTensor::download)?;
        self.run(outer, |callable, context| callable.call_on_device(inputs, context), DeviceTensor)
    }

    /// An argument for each of the signature's inputs, in order.
    fn bind<Given, Argument: Clone>(
        &self,
        inputs: impl IntoIterator<Item = (impl AsRef<str>, Given)>,
        accept: impl Fn(&TensorSpec, Given) -> Result<Argument>,
        of_default: impl Fn(tensorkiln_tensor::Tensor) -> Result<Argument>,
    ) -> Result<Vec<Argument>> {
        let mut given = vec![None; self.0.inputs.len()];
        for (name, tensor) in inputs {
            let name = name.as_ref();
            let index =
                position(&self.0.inputs, name).ok_or_else(|| self.input_error("has no input", name))?;
            let accepted = accept(&self.0.inputs[index], tensor)?;
            ensure!(given[index].replace(accepted).is_none(), "input {name:?} is given twice");
        }
        for (position, &first) in self.first_alike().iter().enumerate() {
            given[first] = given[first].clone().or(given[position].clone());
        }
        for (position, &first) in self.first_alike().iter().enumerate() {
            given[position] = given[position].clone().or(given[first].clone());
        }
        let complete = |(value, spec): (_, &TensorSpec)| match value {
            Some(value) => Ok(value),
            None => of_default(spec.default().ok_or_else(|| self.input_error("needs input", spec.name()))??),
        };
        given.into_iter().zip(&self.0.inputs).map(complete).collect()
    }

    fn first_alike(&self) -> &[usize] {
        if let Target::Graph { first_alike } = &self.0.target { first_alike } else { &[] }
    }

    /// One value for each tensor that is fed, given one for each input.
    pub(crate) fn feeds<T>(
        &self,
        inputs: Vec<T>,
        on_host: impl Fn(&T) -> Result<tensorkiln_tensor::Tensor>,
    ) -> Result<Vec<T>> {
        let first_alike = self.first_alike();
        if first_alike.is_empty() {
            return Ok(inputs);
        }
        for (position, &first) in
            first_alike.iter().enumerate().filter(|(position, first)| position != *first)
        {
            ensure!(
                on_host(&inputs[position])? == on_host(&inputs[first])?,
                "inputs {:?} and {:?} name one tensor, but are given different values",
                self.inputs()[first].name(),
                self.inputs()[position].name()
            );
        }
        Ok(inputs
            .into_iter()
            .enumerate()
            .filter(|(at, _)| first_alike[*at] == *at)
            .map(|(_, it)| it)
            .collect())
    }

    fn run<R, T>(
        &self,
        outer: Budget,
        call: impl FnOnce(&Callable, &Context) -> Result<Vec<R>>,
        wrap: impl Fn(R) -> T,
    ) -> Result<Outputs<T>> {
        let results = self.0.session.call(outer, |context| {
            let results = self.callable(context).and_then(|callable| call(callable, context));
            results.map_err(|error| {
                let kind =
                    if matches!(self.0.target, Target::Graph { .. }) { "signature" } else { "calling" };
                error.note(kind, self.name())
            })
        })?;
        Ok(Outputs { specs: self.0.outputs.clone(), tensors: results.into_iter().map(wrap).collect() })
    }

    pub(crate) fn session(&self) -> &Session {
        &self.0.session
    }

    /// The call that gives every output.
    pub(crate) fn callable(&self, context: &Context) -> Result<&Arc<Callable>> {
        self.0.callable.get_or_make(|| self.prepare(&(0..self.outputs().len()).collect_vec(), context))
    }

    /// The call that gives the outputs at these positions.
    pub(crate) fn prepare(&self, outputs: &[usize], context: &Context) -> Result<Arc<Callable>> {
        let runtime = &self.0.session.runtime;
        match &self.0.target {
            Target::Function(call) => {
                let outputs = outputs.iter().map(|&at| call.outputs[at].clone()).collect();
                runtime.prepare_function(FunctionCall { outputs, ..call.clone() }, context.budget)
            }
            Target::Graph { .. } => {
                let fetches = outputs.iter().map(|&at| self.outputs()[at].0.tensor.as_str()).collect_vec();
                let feeds = fed_tensors(self.inputs().iter().map(|input| &input.0));
                runtime.prepare(&feeds, &fetches, &[], context.budget)
            }
        }
    }

    fn input_error(&self, problem: &str, input: &str) -> Error {
        match self.inputs() {
            [] => invalid!("signature {:?} {problem} {input:?}; it has no inputs", self.name()),
            all => invalid!(
                "signature {:?} {problem} {input:?}; its inputs are: {}",
                self.name(),
                all.iter().format(", ")
            ),
        }
    }
}

/// `serving_default(images f32[?, 8, 8]) -> (digit i64[?])`.
impl fmt::Debug for Signature {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let (inputs, outputs) = (self.inputs().iter().format(", "), self.outputs().iter().format(", "));
        write!(f, "{}({inputs}) -> ({outputs})", self.name())
    }
}

/// The tensors that a signature's inputs name, each once.
pub(crate) fn fed_tensors<'a>(inputs: impl Iterator<Item = &'a TensorInfo>) -> Vec<&'a str> {
    inputs.map(|input| input.tensor.as_str()).unique_by(|name| TensorName::parse(name).to_string()).collect()
}

fn position(specs: &[TensorSpec], name: &str) -> Option<usize> {
    specs.binary_search_by(|spec| spec.name().cmp(name)).ok()
}

/// The results of a call, by name: `outputs["digit"]`.
#[derive(Clone)]
pub struct Outputs<T = Tensor> {
    specs: Arc<[TensorSpec]>,
    tensors: Vec<T>,
}

impl<T> Outputs<T> {
    /// The output of this name, if there is one. Indexing panics instead.
    pub fn get(&self, name: &str) -> Option<&T> {
        position(&self.specs, name).map(|index| &self.tensors[index])
    }

    /// Each output with its name, in the order of [`Signature::outputs`].
    pub fn iter(&self) -> impl ExactSizeIterator<Item = (&str, &T)> {
        self.specs.iter().map(TensorSpec::name).zip(&self.tensors)
    }

    /// The tensors, in the order of [`Signature::outputs`].
    pub fn into_vec(self) -> Vec<T> {
        self.tensors
    }
}

impl<T> Index<&str> for Outputs<T> {
    type Output = T;

    #[track_caller]
    fn index(&self, name: &str) -> &T {
        match self.get(name) {
            Some(tensor) => tensor,
            None => {
                panic!("there is no output {name:?}; the outputs are: {}", self.specs.iter().format(", "))
            }
        }
    }
}

impl<T: fmt::Debug> fmt::Debug for Outputs<T> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_map().entries(self.iter()).finish()
    }
}
