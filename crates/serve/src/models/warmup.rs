//! Calls a version before it is served, so that no client waits while it compiles and packs its weights.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use bytes::{Buf, Bytes};
use tensorkiln::unstable::arrays::{DTypeExt, TensorExt, TensorSpecExt, element_count};
use tensorkiln::unstable::calls::Scope;
use tensorkiln::unstable::errors::{bad_model, ensure};
use tensorkiln::unstable::files::read_error;
use tensorkiln::unstable::protos::checksum;
use tensorkiln::{ErrorKind, Limits, Tensor, TensorSpec};

use super::Version;
use crate::Flags;
use crate::batch::{self, Batch};
use crate::call::{Call, Function};
use crate::examples::{self, Method};
use crate::memory::Budget;
use crate::predict::Packed;
use crate::proto::{self, Logged, ModelSpec, decode};
use crate::status::{Result, Status, status};

const FILE: &str = "assets.extra/tf_serving_warmup_requests";
const MAX_RECORDS: usize = 1000;

/// For each of the file's requests.
const REQUEST_LIMIT: Duration = Duration::from_secs(300);

/// For a call on zeros, which a loop may never be done with.
const GUESS_LIMIT: Duration = Duration::from_secs(10);

pub fn run(version: &Arc<Version>, flags: &Flags, budget: &Budget) -> Result<()> {
    // The flag that bounds a call does not apply, so that it need not leave room for the weights that are packed here.
    let scope = &budget.scope_of_all_calls();
    let file = version.path.join(FILE);
    if file.is_file() {
        let replayed = replay(version, &file, flags.max_request_bytes, scope);
        return replayed.map_err(|error| Status::new(error.code, format!("{FILE}: {error}")));
    }
    for signature in version.signatures.iter().filter(|signature| !signature.has_effects) {
        let attempt = || {
            let inputs = signature.inputs().iter().map(|input| guess(input, flags.max_request_bytes));
            let inputs = inputs.collect::<tensorkiln::Result<_>>()?;
            call(Function::new(version.clone(), signature.name())?.bind(inputs)?, scope, GUESS_LIMIT)
        };
        match attempt() {
            Err(error) if error.kind() == ErrorKind::BadModel => return Err(error.into()),
            // Zeros need not be valid inputs.
            Err(error) => tracing::debug!("signature {} is not warmed: {error}", signature.name()),
            Ok(()) => {}
        }
    }
    Ok(())
}

/// It is padded as a client's would be.
fn call(call: Call, scope: &Scope, limit: Duration) -> tensorkiln::Result<()> {
    let prepared = &call.function.prepared;
    let run = |inputs| prepared.call(inputs, scope.clone().within(&Limits::new().timeout(limit))).map(drop);
    match batch::padded_alone(&call).and_then(|size| Batch::new(vec![&call], size)) {
        Some(padded) => run(padded.join()?).or_else(|error| run(call.inputs.clone()).map_err(|_| error)),
        None => run(call.inputs),
    }
}

/// Zeros, with 1 for each size that is left open; or nothing, if the input has a default.
fn guess(input: &TensorSpec, max_bytes: usize) -> tensorkiln::Result<Option<Tensor>> {
    let dims: Vec<_> = input.shape().unwrap_or(&[None]).iter().map(|size| size.unwrap_or(1)).collect();
    let dtype = input.element_type()?;
    ensure!(element_count(&dims)?.saturating_mul(dtype.size()) <= max_bytes, "input {input} is too large");
    (!input.has_default()).then(|| Tensor::zeros(dtype, &dims)).transpose()
}

fn replay(version: &Arc<Version>, file: &Path, max_bytes: usize, scope: &Scope) -> Result<()> {
    let mut rest = Bytes::from(std::fs::read(file).map_err(|error| read_error(file, error))?);
    for _ in 0..MAX_RECORDS {
        if !rest.is_empty() {
            let calls = calls(version, decode(next_record(&mut rest)?)?, max_bytes)?;
            calls.into_iter().try_for_each(|logged| call(logged, scope, REQUEST_LIMIT))?;
        }
    }
    ensure!(rest.is_empty(), "it has more than {MAX_RECORDS} requests");
    Ok(())
}

/// A TFRecord is a length and then the data, each with its checksum.
fn next_record(rest: &mut Bytes) -> tensorkiln::Result<Bytes> {
    let mut checked = |length: u64| {
        let data = rest.split_to(usize::try_from(length).ok().filter(|&length| length <= rest.len())?);
        (rest.try_get_u32_le().ok()? == checksum(&[&data])).then_some(data)
    };
    let record = checked(8).and_then(|mut length| checked(length.get_u64_le()));
    record.ok_or_else(|| bad_model!("it is truncated, damaged or no uncompressed TFRecord file"))
}

/// The model's name and version in a logged request do not count.
fn calls(version: &Arc<Version>, log: proto::PredictionLog, max_bytes: usize) -> Result<Vec<Call>> {
    let of_examples = |method: Method, spec: Option<ModelSpec>, input| {
        let examples = examples::to_tensor(input, max_bytes, |_| Ok(()))?;
        method.call(version.clone(), &spec.unwrap_or_default().signature_name, examples)
    };
    let single = |method, request| {
        let proto::ExamplesRequest { model_spec, input } = decode(request)?;
        Ok(vec![of_examples(method, model_spec, input)?])
    };
    match log.logged {
        Some(Logged::Predict(log)) => {
            Ok(vec![Packed::new(version.clone(), decode(log.request)?, max_bytes)?.unpack()?])
        }
        Some(Logged::Classify(log)) => single(Method::Classify, log.request),
        Some(Logged::Regress(log)) => single(Method::Regress, log.request),
        Some(Logged::MultiInference(log)) => {
            let proto::MultiInferenceRequest { tasks, input } = decode(log.request)?;
            let each = tasks.into_iter();
            each.map(|task| of_examples(Method::named(&task.method_name)?, task.model_spec, input.clone()))
                .collect()
        }
        Some(Logged::SessionRun(_) | Logged::PredictStreamed(_)) => {
            Err(status!(Unimplemented, "a record is a PredictionLog of a kind that cannot be replayed"))
        }
        None => Ok(Vec::new()),
    }
}
