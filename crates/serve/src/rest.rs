//! The REST API, and the routes for health and metrics.

mod describe;
mod examples;
mod predict;
mod route;

use std::io::Read;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use axum::body::{Body, HttpBody};
use axum::http::{HeaderValue, Method, Request, StatusCode, header};
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use http_body_util::BodyExt;
use hyper::body::Incoming;
use tensorkiln::unstable::errors::invalid;

use crate::backlog::Share;
use crate::json::{Reader, Scalar};
use crate::metrics::METRICS;
use crate::proto::ModelSpec;
use crate::server::{self, Server, offload};
use crate::status::{Result, Status, status};
use route::Verb;

/// How long the rest of a refused body is read. A client that is still sending would not see the refusal.
const LINGER: Duration = Duration::from_secs(5);

/// It has no router, which could not express the routes of models: they ignore case, and end in `:verb`.
pub struct Api {
    pub server: Arc<Server>,
    /// Beside the usual ones.
    pub metrics_path: Option<String>,
}

impl Api {
    pub async fn respond(&self, request: Request<Incoming>) -> Response {
        let page: fn(&Server) -> Response = match request.uri().path() {
            "/healthz" => |_| "ok\n".into_response(),
            "/readyz" => readiness,
            "/metrics" | "/monitoring/prometheus/metrics" => metrics,
            path if self.metrics_path.as_deref() == Some(path) => return metrics(&self.server),
            _ => return models(&self.server, request).await,
        };
        match *request.method() {
            Method::GET | Method::HEAD => page(&self.server),
            _ => (StatusCode::METHOD_NOT_ALLOWED, [(header::ALLOW, "GET,HEAD")]).into_response(),
        }
    }
}

fn readiness(server: &Server) -> Response {
    match server.catalog.check_ready() {
        Ok(()) => "ok\n".into_response(),
        Err(error) => json_response(Err(error)),
    }
}

fn metrics(server: &Server) -> Response {
    ([(header::CONTENT_TYPE, prometheus::TEXT_FORMAT)], METRICS.page(server.scheduler.waiting()))
        .into_response()
}

async fn models(server: &Arc<Server>, request: Request<Incoming>) -> Response {
    let allows_cors = server.flags.rest_api_enable_cors_support;
    let mut response = match allows_cors && request.method() == Method::OPTIONS {
        true => StatusCode::OK.into_response(),
        false => json_response(answer(server, request).await),
    };
    if allows_cors {
        let allowed = [
            (header::ACCESS_CONTROL_ALLOW_ORIGIN, "*"),
            (header::ACCESS_CONTROL_ALLOW_METHODS, "POST, GET"),
            (header::ACCESS_CONTROL_ALLOW_HEADERS, "Content-Type"),
        ];
        response.headers_mut().extend(allowed.map(|(name, value)| (name, HeaderValue::from_static(value))));
    }
    response
}

fn json_response(outcome: Result<Vec<u8>>) -> Response {
    let (code, body) = match outcome {
        Ok(body) => (StatusCode::OK, body),
        Err(error) => (error.http, serde_json::json!({"error": error.message}).to_string().into_bytes()),
    };
    (code, [(header::CONTENT_TYPE, HeaderValue::from_static("application/json"))], Body::from(body))
        .into_response()
}

async fn answer(server: &Arc<Server>, request: Request<Incoming>) -> Result<Vec<u8>> {
    let (head, body) = request.into_parts();
    let (spec, verb) = route::parse(&head.method, head.uri.path())?;
    let request = server::Request::begin(server, Some(verb.name()), "REST");
    request.is_for(&spec.name);
    let (encoding, share) = (head.headers.get(header::CONTENT_ENCODING), &request.share);
    let body = read_body(body, encoding, server.flags.max_request_bytes, share);
    let work = async {
        match verb {
            Verb::Status => describe::status(&server.catalog, &spec),
            Verb::Metadata => describe::metadata(&*server.catalog.find(&spec)?),
            Verb::Predict => predict::answer(server, spec, body.await?, share).await,
            Verb::Infer(method) => examples::answer(server, method, spec, body.await?, share).await,
        }
    };
    // Pinned here, it is not held twice more by the futures around it.
    request.answer(server.flags.rest_timeout(), pin!(work)).await
}

async fn read_body(
    mut body: Incoming,
    encoding: Option<&HeaderValue>,
    limit: usize,
    share: &Arc<Share>,
) -> Result<Bytes> {
    let whole = collect(&mut body, limit, share).await.inspect_err(|_| {
        tokio::spawn(tokio::time::timeout(
            LINGER,
            async move { while let Some(Ok(_)) = body.frame().await {} },
        ));
    })?;
    // As in TensorFlow Serving, any other encoding is none: Java's clients often name a character set here.
    if !encoding.and_then(|it| it.to_str().ok()).is_some_and(|it| it.to_ascii_lowercase().contains("gzip")) {
        return Ok(whole.into());
    }
    let share = share.clone();
    offload(usize::MAX, move || gunzip(&whole, limit, &share)).await
}

async fn collect(body: &mut Incoming, limit: usize, share: &Share) -> Result<Vec<u8>> {
    let mut whole = Vec::new();
    while whole.len() as u64 + body.size_hint().lower() <= limit as u64 {
        let Some(frame) = body.frame().await else { return Ok(whole) };
        let frame = frame.map_err(|error| invalid!("cannot read the request's body: {error}"))?;
        let data = frame.into_data().unwrap_or_default();
        share.grow(data.len())?;
        whole.extend_from_slice(&data);
    }
    Err(Status::too_large("the request's body has", limit))
}

fn gunzip(packed: &[u8], limit: usize, share: &Share) -> Result<Bytes> {
    const STEP_BYTES: u64 = 1 << 20;
    let (mut reader, mut whole) = (flate2::read::MultiGzDecoder::new(packed), Vec::new());
    loop {
        let step = reader.by_ref().take(STEP_BYTES).read_to_end(&mut whole);
        match step.map_err(|error| invalid!("cannot unpack the request's body: {error}"))? {
            0 => return Ok(whole.into()),
            _ if whole.len() > limit => return Err(Status::too_large("the unpacked body has", limit)),
            bytes => share.grow(bytes)?,
        }
    }
}

/// How often a byte occurs in a body. Commas and braces bound the number of values and objects, before any is read.
fn count(body: &[u8], wanted: u8) -> usize {
    memchr::memchr_iter(wanted, body).count()
}

/// Completes a spec from the route with the body's `signature_name`.
fn with_signature(spec: ModelSpec, name: Option<Reader>) -> Result<ModelSpec> {
    match name.map(|mut name| name.scalar()) {
        None => Ok(spec),
        Some(Ok(Scalar::Text(name))) => {
            Ok(ModelSpec { signature_name: String::from_utf8_lossy(&name).into(), ..spec })
        }
        Some(_) => Err(status!(InvalidArgument, "'signature_name' key must be a string value.")),
    }
}
