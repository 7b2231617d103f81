//! Predict in its binary form, which gRPC and warm-up files share.

use std::sync::Arc;

use itertools::Itertools;
use prost::Message;
use tensorkiln::ErrorKind;
use tensorkiln::unstable::protos::TensorProto;

use crate::call::{Call, Function, Outputs, text_bytes};
use crate::models::Version;
use crate::proto::{PredictRequest, PredictResponse};
use crate::status::{Result, Status, status};

/// A request whose tensors have not been unpacked. Values repeat to fill a shape, so they may be far larger than it.
pub struct Packed {
    function: Function,
    inputs: Vec<Option<TensorProto>>,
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
        let mut inputs = vec![None; function.signature().inputs().len()];
        let mut unpacked_bytes = 0usize;
        for (name, encoded) in request.inputs {
            let proto = inputs[function.input_position(name.as_bytes())?].insert(TensorProto::new(encoded));
            let bytes = proto.unpacked_bytes().map_err(|error| blame(&name, error))?;
            unpacked_bytes = unpacked_bytes.saturating_add(bytes);
        }
        if unpacked_bytes > max_bytes {
            return Err(Status::too_large("the inputs' shapes need", max_bytes));
        }
        Ok(Self { function, inputs, unpacked_bytes, max_bytes })
    }

    pub fn unpack(self) -> Result<Call> {
        let inputs = self.inputs.iter().zip(self.function.signature().inputs()).map(|(proto, input)| {
            proto.as_ref().map(TensorProto::unpack).transpose().map_err(|error| blame(input.name(), error))
        });
        let inputs: Vec<_> = inputs.try_collect()?;
        if inputs.iter().flatten().map(text_bytes).fold(0, usize::saturating_add) > self.max_bytes {
            return Err(Status::too_large("the inputs' repeated strings take", self.max_bytes));
        }
        Ok(self.function.bind(inputs)?)
    }
}

fn blame(input: &str, error: tensorkiln::Error) -> Status {
    error.context(format_args!("tensor parsing error: {input}")).with_kind(ErrorKind::InvalidArgument).into()
}

/// A serialised `PredictResponse`.
pub fn response(outputs: &Outputs, as_tensor_content: bool) -> Result<Vec<u8>> {
    let encoded = outputs
        .named()
        .map(|(name, tensor)| Ok((name.to_owned(), TensorProto::encode(tensor, as_tensor_content)?)));
    let outputs_by_name = encoded.collect::<Result<_>>()?;
    Ok(PredictResponse { outputs: outputs_by_name, model_spec: outputs.function.model_spec() }
        .encode_to_vec())
}
