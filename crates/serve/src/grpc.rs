//! The gRPC services: TensorFlow Serving's `PredictionService` and `ModelService`, and gRPC's own.

mod health;
mod reflection;
mod transport;

use std::sync::Arc;

use axum::Router;
use axum::extract::{self, State};
use axum::routing::post;
use bytes::Bytes;
use itertools::Itertools;
use prost::Message;
use tensorkiln::unstable::errors::ensure;

use crate::config::ModelConfig;
use crate::examples::{self, Method};
use crate::models::Version;
use crate::predict::{self, Packed};
use crate::proto::{self, Inference, ModelSpec};
use crate::server::{Request, Server, offload};
use crate::status::{Result, status};

#[derive(Clone, Copy)]
enum Rpc {
    Predict,
    Infer(Method),
    MultiInference,
    Metadata,
    Status,
    ReloadConfig,
}

const PREDICTION: &str = "tensorflow.serving.PredictionService";
const MODEL: &str = "tensorflow.serving.ModelService";

const RPCS: [(&str, &str, Rpc); 7] = [
    (PREDICTION, "Predict", Rpc::Predict),
    (PREDICTION, "Classify", Rpc::Infer(Method::Classify)),
    (PREDICTION, "Regress", Rpc::Infer(Method::Regress)),
    (PREDICTION, "MultiInference", Rpc::MultiInference),
    (PREDICTION, "GetModelMetadata", Rpc::Metadata),
    (MODEL, "GetModelStatus", Rpc::Status),
    (MODEL, "HandleReloadConfigRequest", Rpc::ReloadConfig),
];

pub fn router(server: Arc<Server>) -> Router {
    let add = |router: Router<_>, (service, name, rpc)| {
        let handler = move |State(server): State<Arc<Server>>, http: extract::Request| async move {
            // Probes ask for the status, and TensorFlow Serving does not count them as requests.
            let is_inference = matches!(rpc, Rpc::Predict | Rpc::Infer(_) | Rpc::MultiInference);
            let (request, flags) =
                (Request::begin(&server, is_inference.then_some(name), "GRPC"), &server.flags);
            let limit = transport::deadline(http.headers()).or(flags.grpc_timeout());
            let work = async {
                let channel = &flags.grpc_channel_arguments;
                let max_bytes = match channel.max_received_bytes {
                    Some(bytes) => (bytes, "grpc.max_receive_message_length"),
                    None => (flags.max_request_bytes, "--max_request_bytes"),
                };
                let message = transport::receive(http, max_bytes, Some(request.share.clone())).await?;
                let answer = Exchange { server: &server, request: &request, message }.answer(rpc).await?;
                match channel.max_sent_bytes.filter(|&bytes| answer.len() > bytes) {
                    Some(bytes) => {
                        Err(transport::too_large("answer", (bytes, "grpc.max_send_message_length")))
                    }
                    None => Ok(answer),
                }
            };
            transport::respond(request.answer(limit, work).await)
        };
        router.route(&format!("/{service}/{name}"), post(handler))
    };
    let unknown = async |http: extract::Request| {
        transport::respond(Err(status!(Unimplemented, "there is no method {}", http.uri().path())))
    };
    RPCS.into_iter()
        .fold(health::router().merge(reflection::router()), add)
        .fallback(unknown)
        .with_state(server)
}

struct Exchange<'a> {
    server: &'a Server,
    request: &'a Request<'a>,
    message: Bytes,
}

impl Exchange<'_> {
    /// The serialised response.
    async fn answer(self, rpc: Rpc) -> Result<Vec<u8>> {
        match rpc {
            Rpc::Predict => self.predict().await,
            Rpc::Infer(method) => self.infer(method).await,
            Rpc::MultiInference => self.multi_inference().await,
            Rpc::Metadata => self.metadata().await,
            Rpc::Status => self.status().await,
            Rpc::ReloadConfig => self.reload_config().await,
        }
    }

    async fn predict(self) -> Result<Vec<u8>> {
        let flags = &self.server.flags;
        let (limit, as_content) =
            (flags.max_unpacked_grpc_bytes(), flags.enable_serialization_as_tensor_content);
        let request: proto::PredictRequest = self.decode().await?;
        let version = self.version(&request.model_spec)?;
        let packed = offload(self.message.len(), move || Packed::new(version, request, limit)).await?;
        self.request.share.grow_to(packed.unpacked_bytes)?;
        let call = offload(packed.unpacked_bytes.max(self.message.len()), || packed.unpack()).await?;
        // Only the tensors need wait in the queue.
        drop(self.message);
        let outputs = self.server.scheduler.run(call, &self.request.share).await?;
        offload(outputs.size(), move || predict::response(&outputs, as_content)).await
    }

    async fn infer(self, method: Method) -> Result<Vec<u8>> {
        let request: proto::ExamplesRequest = self.decode().await?;
        let (version, spec) = (self.version(&request.model_spec)?, self.spec(&request.model_spec)?);
        let examples = self.examples(request.input).await?;
        drop(self.message);
        let (model_spec, results) =
            self.server.infer(method, version, &spec.signature_name, examples, &self.request.share).await?;
        let result = match results {
            Inference::Classes(result) => result.encode_to_vec(),
            Inference::Values(result) => result.encode_to_vec(),
        };
        Ok(proto::ExamplesResponse { result, model_spec }.encode_to_vec())
    }

    async fn multi_inference(self) -> Result<Vec<u8>> {
        let request: proto::MultiInferenceRequest = self.decode().await?;
        ensure!(!request.tasks.is_empty(), "Tasks is empty.");
        let specs: Vec<_> = request.tasks.iter().map(|task| self.spec(&task.model_spec)).try_collect()?;
        ensure!(specs.iter().map(|spec| &spec.name).all_equal(), "all tasks must be for one model");
        ensure!(specs.iter().map(|spec| &spec.signature_name).all_unique(), "two tasks have one signature");
        let (version, examples) = (self.server.catalog.find(specs[0])?, self.examples(request.input).await?);
        drop(self.message);
        let mut results = Vec::new();
        for (task, spec) in request.tasks.iter().zip(specs) {
            let method = Method::named(&task.method_name)?;
            let inferred = self.server.infer(
                method,
                version.clone(),
                &spec.signature_name,
                examples.clone(),
                &self.request.share,
            );
            let (model_spec, result) = inferred.await?;
            results.push(proto::InferenceResult { model_spec, result: Some(result) });
        }
        Ok(proto::MultiInferenceResponse { results }.encode_to_vec())
    }

    async fn metadata(self) -> Result<Vec<u8>> {
        const FIELD: &str = "signature_def";
        let proto::ModelQuery { model_spec, metadata_field: fields } = self.decode().await?;
        ensure!(
            !fields.is_empty() && fields.iter().all(|field| field == FIELD),
            "metadata_field must be {FIELD:?}, but is {fields:?}"
        );
        let version = self.version(&model_spec)?;
        let signatures = proto::Any {
            type_url: "type.googleapis.com/tensorflow.serving.SignatureDefMap".into(),
            value: proto::SignatureDefMap { signature_def: version.encoded_signatures.clone() }
                .encode_to_vec(),
        };
        let metadata = [(FIELD.into(), signatures)].into();
        Ok(proto::GetModelMetadataResponse { model_spec: version.model_spec(), metadata }.encode_to_vec())
    }

    async fn status(self) -> Result<Vec<u8>> {
        let request: proto::ModelQuery = self.decode().await?;
        let standings = self.server.catalog.standings(self.spec(&request.model_spec)?)?;
        let versions = standings.into_iter().map(|(version, standing)| proto::ModelVersionStatus {
            version,
            state: standing.state as i32,
            status: standing.error.into(),
        });
        Ok(proto::GetModelStatusResponse { model_version_status: versions.collect() }.encode_to_vec())
    }

    async fn reload_config(self) -> Result<Vec<u8>> {
        let request: proto::ReloadConfigRequest = self.decode().await?;
        let models = offload(self.message.len(), || Ok(ModelConfig::from_proto(request.config)?)).await?;
        self.server.reloads.apply(models).await?;
        Ok(proto::ReloadConfigResponse::default().encode_to_vec())
    }

    async fn decode<M: Message + Default + 'static>(&self) -> Result<M> {
        let (message, share) = (self.message.clone(), self.request.share.clone());
        offload(message.len(), move || {
            share.grow(proto::decoded_overhead(&message))?;
            Ok(proto::decode(message)?)
        })
        .await
    }

    async fn examples(&self, input: proto::Input) -> Result<tensorkiln::Tensor> {
        let (limit, share) = (self.server.flags.max_unpacked_grpc_bytes(), self.request.share.clone());
        offload(self.message.len(), move || examples::to_tensor(input, limit, |bytes| share.grow(bytes)))
            .await
    }

    fn spec<'a>(&self, spec: &'a Option<ModelSpec>) -> Result<&'a ModelSpec> {
        let spec = spec.as_ref().ok_or_else(|| status!(InvalidArgument, "Missing ModelSpec"))?;
        self.request.is_for(&spec.name);
        Ok(spec)
    }

    fn version(&self, spec: &Option<ModelSpec>) -> Result<Arc<Version>> {
        self.server.catalog.find(self.spec(spec)?)
    }
}
