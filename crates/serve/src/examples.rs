//! Classify and regress: signatures that take serialised `tf.Example`s, and give a result for each.

use std::sync::Arc;

use bytes::Bytes;
use itertools::Itertools;
use tensorkiln::unstable::arrays::{ByteString, TensorExt};
use tensorkiln::unstable::errors::{ensure, invalid};
use tensorkiln::{Element, Tensor, TensorSpec};

use crate::call::{Call, Function, Outputs};
use crate::models::Version;
use crate::proto::{Class, ClassificationResult, Classifications, Inference, Input, RegressionResult};
use crate::status::{Result, Status, status};

#[derive(Clone, Copy, PartialEq)]
pub enum Method {
    Classify,
    Regress,
}

/// The examples as a vector of strings, each with the context's features. `reserve` is asked for the room that
/// the copies of the context take.
pub fn to_tensor(input: Input, max_bytes: usize, reserve: impl Fn(usize) -> Result<()>) -> Result<Tensor> {
    let list = input.example_list.or(input.example_list_with_context).unwrap_or_default();
    ensure!(!list.examples.is_empty(), "Input is empty.");
    let contexts = list.context.len().saturating_mul(list.examples.len());
    if contexts > max_bytes {
        return Err(Status::too_large("a copy of the context for each example takes", max_bytes));
    }
    reserve(contexts)?;
    // Joined messages merge, and the later one wins where both have a feature.
    let joined = list.examples.iter().map(|example| ByteString::from([&list.context[..], example].concat()));
    Ok(Tensor::new(&[list.examples.len()], joined.collect_vec())?)
}

impl Method {
    /// From the name in a `MultiInferenceRequest`.
    pub fn named(name: &str) -> Result<Self> {
        match name {
            "tensorflow/serving/classify" => Ok(Self::Classify),
            "tensorflow/serving/regress" => Ok(Self::Regress),
            _ => Err(status!(Unimplemented, "Unsupported signature method_name: {name}")),
        }
    }

    pub fn call(self, version: Arc<Version>, signature: &str, examples: Tensor) -> Result<Call> {
        let (verb, known, wanted): (_, &[&str], _) = match self {
            Self::Classify => {
                ("classify", &["classes", "scores"], "the outputs \"classes\", \"scores\" or both")
            }
            Self::Regress => ("regress", &["outputs"], "the one output \"outputs\""),
        };
        let mut function = Function::new(version, signature)?;
        function.api = if self == Self::Classify { "Classify" } else { "Regress" };
        let signature = function.signature();
        let outputs = signature.outputs().iter().map(TensorSpec::name);
        let read = known.iter().filter(|name| outputs.clone().any(|output| output == **name)).collect_vec();
        ensure!(
            matches!(signature.inputs(), [only] if only.name() == "inputs") && !read.is_empty(),
            "to {verb}, a signature needs the one input \"inputs\" and {wanted}, but {:?} is ({}) -> ({})",
            signature.name(),
            signature.inputs().iter().format(", "),
            signature.outputs().iter().format(", ")
        );
        Ok(function.filtered(&read)?.bind(vec![Some(examples)])?)
    }

    /// `count` is the number of examples.
    pub fn results(self, outputs: &Outputs, count: usize) -> tensorkiln::Result<Inference> {
        if self == Self::Regress {
            let values = &outputs.tensors[0];
            ensure!(
                values.shape() == [count] || values.shape() == [count, 1],
                "output \"outputs\" is {}, but must have one value for each of the {count} examples",
                values.label()
            );
            let regressions = elements(outputs, "outputs")?.unwrap_or_default().to_vec();
            return Ok(Inference::Values(RegressionResult { regressions }));
        }
        let width = match outputs.tensors.iter().map(Tensor::shape).all_equal_value() {
            Ok(&[rows, width]) if rows == count => width,
            _ => {
                let shapes = outputs.tensors.iter().map(Tensor::label).format(" and ");
                return Err(invalid!("the outputs are {shapes}, but must have the shape [{count}, classes]"));
            }
        };
        let (labels, scores) =
            (elements::<ByteString>(outputs, "classes")?, elements::<f32>(outputs, "scores")?);
        let class = |index: usize| Class {
            label: labels.map(|labels| Bytes::copy_from_slice(&labels[index])).unwrap_or_default(),
            score: scores.map_or(0.0, |scores| scores[index]),
        };
        let row = |row| Classifications { classes: (row * width..(row + 1) * width).map(class).collect() };
        Ok(Inference::Classes(ClassificationResult { classifications: (0..count).map(row).collect() }))
    }
}

fn elements<'a, T: Element>(outputs: &'a Outputs, name: &str) -> tensorkiln::Result<Option<&'a [T]>> {
    let found = outputs.named().find(|(known, _)| *known == name).map(|(_, tensor)| tensor.as_slice());
    found.transpose().map_err(|error| error.context(format_args!("output {name:?}")))
}
