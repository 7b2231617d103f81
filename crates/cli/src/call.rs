//! The call that a command line describes: what to compute, and from which inputs.

use std::path::PathBuf;

use clap::Args;
use itertools::Itertools;
use tensorkiln::unstable::arrays::TensorExt;
use tensorkiln::unstable::errors::invalid;
use tensorkiln::{Function, Model, Result, Signature, Tensor, TensorSpec};

use crate::arrays;

#[derive(Args)]
pub struct CallArguments {
    /// The signature to call [default: serving_default, or else the only one]
    #[arg(long, value_name = "KEY", conflicts_with = "fetches")]
    signature: Option<String>,

    /// A function to call instead of a signature, such as __call__ or encoder.serve
    #[arg(long, value_name = "PATH", conflicts_with_all = ["signature", "fetches", "targets"])]
    function: Option<String>,

    /// Inputs by name, in a .npz file or a JSON object
    #[arg(long = "inputs", value_name = "IN.npz")]
    inputs_file: Option<PathBuf>,

    /// One input: a JSON literal, a .npy or .json file, or @FILE for a file's bytes as a string
    #[arg(long = "input", value_name = "NAME=VALUE", value_parser = split_assignment)]
    inputs: Vec<(String, String)>,

    /// A tensor of the graph to compute, instead of a signature; inputs then name tensors too
    #[arg(long = "fetch", value_name = "TENSOR")]
    fetches: Vec<String>,

    /// A node of the graph to run for its effect, such as a send, instead of a signature
    #[arg(long = "target", value_name = "NODE", conflicts_with = "signature")]
    targets: Vec<String>,
}

fn split_assignment(text: &str) -> Result<(String, String), &'static str> {
    let (name, value) = text.split_once('=').ok_or("expected NAME=VALUE, as in x=[1,2] or x=x.npy")?;
    Ok((name.trim().to_owned(), value.to_owned()))
}

pub struct Call<'a> {
    model: &'a Model,
    /// A function's trace is one too. Absent if tensors are fetched by name.
    pub signature: Option<Signature>,
    pub inputs: Vec<(String, Tensor)>,
    pub output_names: Vec<String>,
    targets: Vec<&'a str>,
}

impl CallArguments {
    pub fn resolve<'a>(&'a self, model: &'a Model) -> Result<Call<'a>> {
        let (signature, inputs) = if let Some(function) = self.function(model)? {
            let (signature, inputs) = function.bind(self.read_inputs(&function.traces()?)?)?;
            (Some(signature), inputs)
        } else {
            let signature = match &self.signature {
                Some(name) => Some(model.signature(name)?.clone()),
                None if self.names_nothing() => Some(model.default_signature()?.clone()),
                None => None,
            };
            let inputs = self.read_inputs(signature.as_slice())?;
            (signature, inputs)
        };
        let output_names = match &signature {
            Some(signature) => signature.outputs().iter().map(|output| output.name().to_owned()).collect(),
            None => self.fetches.iter().unique().cloned().collect(),
        };
        let targets = self.targets.iter().map(String::as_str).collect();
        Ok(Call { model, signature, inputs, output_names, targets })
    }

    fn names_nothing(&self) -> bool {
        self.signature.is_none() && self.fetches.is_empty() && self.targets.is_empty()
    }

    /// The one that is named. For a model with no signatures, the default is `__call__`, or else its only function.
    fn function(&self, model: &Model) -> Result<Option<Function>> {
        let path = match &self.function {
            None if self.names_nothing() && model.signatures().is_empty() => {
                let names = model.function_names()?;
                names.iter().find(|name| *name == "__call__" || names.len() == 1).cloned()
            }
            named => named.clone(),
        };
        path.map(|path| model.function(&path)).transpose()
    }

    /// `candidates` are what they may be for.
    fn read_inputs(&self, candidates: &[Signature]) -> Result<Vec<(String, Tensor)>> {
        let mut inputs = self.inputs_file.as_deref().map_or(Ok(Vec::new()), arrays::read_named)?;
        inputs.retain(|(name, _)| self.inputs.iter().all(|(overriding, _)| overriding != name));
        for (name, value) in &self.inputs {
            let spec = candidates.iter().flat_map(Signature::inputs).find(|input| input.name() == name);
            let rank = spec.and_then(|spec| spec.shape()).map_or(0, <[_]>::len);
            let tensor = arrays::read_argument(value, rank)
                .map_err(|error| error.context(format_args!("input {name:?}")))?;
            inputs.push((name.clone(), tensor));
        }
        Ok(inputs)
    }
}

impl Call<'_> {
    /// Makes up the inputs of a signature if none were given.
    pub fn or_on_zeros(mut self) -> Result<Self> {
        if let (Some(signature), []) = (&self.signature, &self.inputs[..]) {
            self.inputs = signature
                .inputs()
                .iter()
                .map(|spec| Ok((spec.name().to_owned(), zeros(spec)?)))
                .collect::<Result<_>>()?;
        }
        Ok(self)
    }

    /// The outputs, in the order of their names.
    pub fn run(&self) -> Result<Vec<Tensor>> {
        let inputs = self.inputs.iter().map(|(name, tensor)| (name.as_str(), tensor.clone()));
        match &self.signature {
            Some(signature) => Ok(signature.call(inputs)?.into_vec()),
            None => {
                let fetches = self.output_names.iter().map(String::as_str).collect_vec();
                self.model.run(&fetches, &inputs.collect_vec(), &self.targets)
            }
        }
    }
}

fn zeros(spec: &TensorSpec) -> Result<Tensor> {
    let (Some(dtype), Some(sizes)) = (spec.dtype(), spec.shape()) else {
        return Err(invalid!(
            "cannot make up a value for input {spec}; give the inputs with --input or --inputs"
        ));
    };
    let dims = sizes.iter().map(|size| size.unwrap_or(1)).collect_vec();
    Tensor::zeros(dtype, &dims)
}
