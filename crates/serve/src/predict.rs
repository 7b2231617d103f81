//! Predict in its binary form, which gRPC and warm-up files share.

use std::sync::Arc;

use itertools::Itertools;
use prost::Message;
use tensorkiln_error::ErrorKind;
use tensorkiln_graph::{Literal, encode_tensor, encode_tensor_typed};

use crate::call::{Call, Function, Outputs, text_bytes};
use crate::models::Version;
use crate::proto::{PredictRequest, PredictResponse};
use crate::status::{Result, Status, status};

/// A request whose tensors have not been unpacked. Values repeat to fill a shape, so they may be far larger than it.
pub struct Packed {
    function: Function,
    inputs: Vec<Option<Literal>>,
    pub unpacked_bytes: usize,
    max_bytes: usize,
}

impl Packed {
    pub fn new(version: Arc<Version>, request: PredictRequest, max_bytes: usize) -> Result<Self> {
        let name = request.model_spec.unwrap_or_default().signature_name;
        let mut function =
            Function::new(version, &name).map_err(|error| status!(FailedPrecondition, "{error}"))?;
        if !request.output_filter.is_empty() {
            function = function.filtered(&request.output_filter)?;
        }
        let mut inputs = vec![None; function.signature().inputs.len()];
        let mut unpacked_bytes = 0usize;
        for (name, encoded) in request.inputs {
            let literal =
                inputs[function.input_position(name.as_bytes())?].insert(Literal::from_proto(encoded));
            let shape = literal.shape().map_err(|error| blame(&name, error))?;
            unpacked_bytes = unpacked_bytes.saturating_add(shape.byte_size());
        }
        if unpacked_bytes > max_bytes {
            return Err(Status::too_large("the inputs' shapes need", max_bytes));
        }
        Ok(Self { function, inputs, unpacked_bytes, max_bytes })
    }

    pub fn unpack(self) -> Result<Call> {
        let inputs = self.inputs.iter().zip(&self.function.signature().inputs).map(|(literal, input)| {
            literal.as_ref().map(Literal::tensor).transpose().map_err(|error| blame(&input.name, error))
        });
        let inputs: Vec<_> = inputs.try_collect()?;
        if inputs.iter().flatten().map(text_bytes).fold(0, usize::saturating_add) > self.max_bytes {
            return Err(Status::too_large("the inputs' repeated strings take", self.max_bytes));
        }
        Ok(self.function.bind(inputs)?)
    }
}

fn blame(input: &str, error: tensorkiln_error::Error) -> Status {
    error.context(format_args!("tensor parsing error: {input}")).with_kind(ErrorKind::InvalidArgument).into()
}

/// A serialised `PredictResponse`.
pub fn response(outputs: &Outputs, as_tensor_content: bool) -> Result<Vec<u8>> {
    let encode = if as_tensor_content { encode_tensor } else { encode_tensor_typed };
    let encoded = outputs.named().map(|(name, tensor)| Ok((name.to_owned(), encode(tensor)?)));
    let outputs_by_name = encoded.collect::<Result<_>>()?;
    Ok(PredictResponse { outputs: outputs_by_name, model_spec: outputs.function.model_spec() }
        .encode_to_vec())
}
