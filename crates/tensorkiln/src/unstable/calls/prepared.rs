use std::borrow::Cow;
use std::iter::zip;
use std::sync::Arc;

use itertools::Itertools;
use tensorkiln_error::{Result, ensure, invalid};
use tensorkiln_hlo::Context;
use tensorkiln_runtime::Callable;

use super::Scope;
use crate::{Signature, Tensor, TensorSpec};

/// A signature, or the part of it that computes some of its outputs. Only what those need is run.
///
/// It takes its inputs by position, and by TensorFlow Serving's rules: no type is converted, and shapes are left for
/// the ops to check. Making one is cheap, since the model keeps the plan and the code.
#[derive(Clone)]
pub struct Prepared {
    signature: Signature,
    /// Positions among the signature's outputs, in increasing order.
    outputs: Vec<usize>,
}

impl Prepared {
    /// With every output.
    pub fn new(signature: &Signature) -> Self {
        Self { signature: signature.clone(), outputs: (0..signature.outputs().len()).collect() }
    }

    /// With only the signature's outputs at these positions, which may be given in any order.
    pub fn only(self, mut outputs: Vec<usize>) -> Result<Self> {
        let all = self.signature.outputs();
        outputs.sort_unstable();
        ensure!(
            outputs.iter().all(|&it| it < all.len()),
            "{:?} lacks some of the outputs {outputs:?}",
            self.signature
        );
        if let Some(twice) = outputs.iter().duplicates().next() {
            return Err(invalid!("duplicate output tensor alias: {}", all[*twice].name()));
        }
        Ok(Self { outputs, ..self })
    }

    /// The positions of its outputs among the signature's, in the order in which a call gives them.
    pub fn output_positions(&self) -> &[usize] {
        &self.outputs
    }

    /// Its outputs, in that order.
    pub fn outputs(&self) -> impl ExactSizeIterator<Item = &TensorSpec> {
        self.outputs.iter().map(|&position| &self.signature.outputs()[position])
    }

    /// Fills in the defaults, and checks the types. `given` has an entry for each of the signature's inputs.
    pub fn bind(&self, given: Vec<Option<Tensor>>) -> Result<Vec<Tensor>> {
        let inputs = self.signature.inputs();
        ensure!(given.len() == inputs.len(), "{:?} cannot take {} inputs", self.signature, given.len());
        let accept = |(input, given): (&TensorSpec, Option<Tensor>)| {
            let tensor = match given {
                Some(tensor) => tensor.0,
                None => input.default().ok_or_else(|| invalid!("Missing named input: {input}"))??,
            };
            ensure!(input.0.dtype == tensor.dtype().into(), "input {input} cannot take {}", tensor.shape());
            Ok(Tensor(tensor))
        };
        zip(inputs, given).map(accept).collect()
    }

    /// Runs it on a tensor for each of the signature's inputs.
    pub fn call(&self, inputs: Vec<Tensor>, scope: Scope) -> Result<Vec<Tensor>> {
        ensure!(
            inputs.len() == self.signature.inputs().len(),
            "{:?} cannot take {} inputs",
            self.signature,
            inputs.len()
        );
        let inputs =
            self.signature.feeds(inputs.into_iter().map(|tensor| tensor.0).collect(), |it| Ok(it.clone()))?;
        let call = |context: &Context| self.callable(context)?.call(inputs, context);
        Ok(self.signature.session().call(scope.0, call)?.into_iter().map(Tensor).collect())
    }

    /// Whether a call may change what later calls give, as by writing a variable or using a channel.
    ///
    /// This plans the call, so it fails as every call would if an op is missing.
    pub fn holds_state(&self, scope: Scope) -> Result<bool> {
        self.signature.session().call(scope.0, |context| Ok(self.callable(context)?.holds_state()))
    }

    fn callable(&self, context: &Context) -> Result<Cow<'_, Arc<Callable>>> {
        match self.outputs.len() == self.signature.outputs().len() {
            true => self.signature.callable(context).map(Cow::Borrowed),
            false => self.signature.prepare(&self.outputs, context).map(Cow::Owned),
        }
    }
}
