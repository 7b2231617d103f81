use std::fmt;
use std::ops::Index;
use std::sync::Arc;

use itertools::Itertools;
use tensorkiln_error::{Error, Result, ensure, invalid};
use tensorkiln_graph::SignatureDef;
use tensorkiln_hlo::Context;
use tensorkiln_limits::{Budget, Memo};
use tensorkiln_runtime::Callable;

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
    callable: Memo<Arc<Callable>>,
}

impl Signature {
    pub(crate) fn new(name: String, def: SignatureDef, session: Arc<Session>) -> Self {
        let inputs = def.inputs.into_iter().map(TensorSpec).collect();
        let outputs = def.outputs.into_iter().map(TensorSpec).collect();
        Self(Arc::new(Inner { name, inputs, outputs, session, callable: Memo::default() }))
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
        let inputs = self.bind(inputs, TensorSpec::accept, Ok)?;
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
        let complete = |(value, spec): (_, &TensorSpec)| match value {
            Some(value) => Ok(value),
            None => of_default(spec.default().ok_or_else(|| self.input_error("needs input", spec.name()))??),
        };
        given.into_iter().zip(&self.0.inputs).map(complete).collect()
    }

    fn run<R, T>(
        &self,
        outer: Budget,
        call: impl FnOnce(&Callable, &Context) -> Result<Vec<R>>,
        wrap: impl Fn(R) -> T,
    ) -> Result<Outputs<T>> {
        let results = self.0.session.call(outer, |context| {
            let results = self.callable(context).and_then(|callable| call(callable, context));
            results.map_err(|error| error.note("signature", self.name()))
        })?;
        Ok(Outputs { specs: self.0.outputs.clone(), tensors: results.into_iter().map(wrap).collect() })
    }

    pub(crate) fn session(&self) -> &Session {
        &self.0.session
    }

    /// The call that gives every output.
    pub(crate) fn callable(&self, context: &Context) -> Result<&Arc<Callable>> {
        self.0.callable.get_or_make(|| self.prepare(self.outputs(), context))
    }

    pub(crate) fn prepare<'a>(
        &self,
        outputs: impl IntoIterator<Item = &'a TensorSpec>,
        context: &Context,
    ) -> Result<Arc<Callable>> {
        fn tensors<'a>(specs: impl IntoIterator<Item = &'a TensorSpec>) -> Vec<&'a str> {
            specs.into_iter().map(|spec| spec.0.tensor.as_str()).collect()
        }
        self.0.session.runtime.prepare(&tensors(self.inputs()), &tensors(outputs), &[], context.budget)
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
