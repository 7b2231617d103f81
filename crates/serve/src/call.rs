//! What every protocol's request comes down to: a signature's inputs, and the outputs that are wanted.

use std::iter::zip;
use std::sync::Arc;

use itertools::Itertools;
use tensorkiln::unstable::arrays::{ByteString, TensorExt};
use tensorkiln::unstable::calls::Prepared;
use tensorkiln::unstable::errors::invalid;
use tensorkiln::{DType, Result, Tensor, TensorSpec};

use crate::models::{Signature, Version};
use crate::proto::ModelSpec;

pub const DEFAULT_SIGNATURE: &str = "serving_default";

/// A signature, or the part of it that computes some of its outputs. It keeps its version loaded.
#[derive(Clone)]
pub struct Function {
    /// First, so that it lets go of the model before the version does, and the keeper is the one to free that.
    pub prepared: Prepared,
    pub version: Arc<Version>,
    signature: usize,
    /// The method that asked for it, as the metrics have it.
    pub api: &'static str,
}

impl Function {
    /// An empty name is the default one.
    pub fn new(version: Arc<Version>, name: &str) -> Result<Self> {
        let name = if name.is_empty() { DEFAULT_SIGNATURE } else { name };
        let signatures = &version.signatures;
        let signature =
            signatures.iter().position(|signature| signature.name() == name).ok_or_else(|| {
                let known = signatures.iter().map(|signature| signature.name()).format(", ");
                invalid!(
                    "Serving signature name: {name:?} not found in signature def; the signatures are: {known}"
                )
            })?;
        Ok(Self { prepared: Prepared::new(&signatures[signature]), signature, version, api: "Predict" })
    }

    /// Keeps only these outputs.
    pub fn filtered(self, names: &[impl AsRef<str>]) -> Result<Self> {
        let all = self.signature().outputs();
        let positions =
            names.iter().map(|name| position(all, "output", name.as_ref().as_bytes())).try_collect()?;
        Ok(Self { prepared: self.prepared.only(positions)?, ..self })
    }

    pub fn signature(&self) -> &Signature {
        &self.version.signatures[self.signature]
    }

    pub fn input_position(&self, name: &[u8]) -> Result<usize> {
        position(self.signature().inputs(), "input", name)
    }

    /// `given` has an entry for each of the signature's inputs.
    pub fn bind(self, given: Vec<Option<Tensor>>) -> Result<Call> {
        Ok(Call { inputs: self.prepared.bind(given)?, function: self })
    }

    /// What a response says that it came from.
    pub fn model_spec(&self) -> ModelSpec {
        ModelSpec { signature_name: self.signature().name().to_owned(), ..self.version.model_spec() }
    }
}

impl PartialEq for Function {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self.signature(), other.signature())
            && self.prepared.output_positions() == other.prepared.output_positions()
    }
}

fn position(tensors: &[TensorSpec], side: &str, name: &[u8]) -> Result<usize> {
    tensors.binary_search_by(|tensor| tensor.name().as_bytes().cmp(name)).map_err(|_| {
        let (name, known) = (String::from_utf8_lossy(name), tensors.iter().format(", "));
        invalid!("{side} tensor alias not found in signature: {name}; its {side}s are: {known}")
    })
}

pub struct Call {
    pub function: Function,
    pub inputs: Vec<Tensor>,
}

impl Call {
    /// The memory of its inputs.
    pub fn size(&self) -> usize {
        self.inputs.iter().map(held_bytes).fold(0, usize::saturating_add)
    }
}

pub struct Outputs {
    pub function: Function,
    pub tensors: Vec<Tensor>,
}

impl Outputs {
    pub fn named(&self) -> impl ExactSizeIterator<Item = (&str, &Tensor)> {
        zip(self.function.prepared.outputs().map(TensorSpec::name), &self.tensors)
    }

    /// About how much memory they take together with their encoding, in which an element is some eight bytes.
    pub fn peak_bytes(&self) -> usize {
        let encoded = |tensor: &Tensor| tensor.len().saturating_mul(8).saturating_add(text_bytes(tensor));
        self.tensors
            .iter()
            .flat_map(|tensor| [held_bytes(tensor), encoded(tensor)])
            .fold(0, usize::saturating_add)
    }

    /// About how many bytes it takes to write them out.
    pub fn size(&self) -> usize {
        let size = |tensor: &Tensor| {
            let places = tensor.shape().iter().map(|&size| size.max(1)).product::<usize>();
            places.saturating_mul(8).saturating_add(text_bytes(tensor))
        };
        self.tensors.iter().map(size).fold(0, usize::saturating_add)
    }
}

fn held_bytes(tensor: &Tensor) -> usize {
    tensor.byte_size().saturating_add(text_bytes(tensor))
}

/// The length of all its strings, however much memory they share.
pub fn text_bytes(tensor: &Tensor) -> usize {
    let strings = (tensor.dtype() == DType::String).then(|| tensor.as_slice().unwrap_or_default());
    strings.into_iter().flatten().map(ByteString::len).fold(0, usize::saturating_add)
}
