//! What the two protocols share: the server's state, and the life of a request.

use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use tensorkiln::Tensor;
use tensorkiln::unstable::arrays::TensorExt;
use tokio_rustls::TlsAcceptor;

use crate::Flags;
use crate::backlog::{Backlog, Share};
use crate::examples::Method;
use crate::metrics::METRICS;
use crate::models::{Catalog, Reloads, Version};
use crate::proto::{Inference, ModelSpec};
use crate::scheduler::Scheduler;
use crate::status::{Code, Result, status};

/// Reading or writing this much takes about a tenth of a millisecond.
const MAX_BYTES_ON_IO_THREAD: usize = 32 << 10;

pub struct Server {
    pub flags: Flags,
    pub catalog: Arc<Catalog>,
    pub backlog: Arc<Backlog>,
    pub scheduler: Scheduler,
    pub reloads: Reloads,
    /// For gRPC only, as in TensorFlow Serving.
    pub tls: Option<TlsAcceptor>,
}

impl Server {
    /// Classifies or regresses.
    pub async fn infer(
        &self,
        method: Method,
        version: Arc<Version>,
        signature: &str,
        examples: Tensor,
        share: &Arc<Share>,
    ) -> Result<(ModelSpec, Inference)> {
        let count = examples.len();
        let outputs = self.scheduler.run(method.call(version, signature, examples)?, share).await?;
        offload(outputs.size(), move || Ok((outputs.function.model_spec(), method.results(&outputs, count)?)))
            .await
    }
}

/// Does work on `bytes` of data, on another thread if it would hold up this one's connections.
pub async fn offload<T: Send + 'static>(
    bytes: usize,
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    if bytes <= MAX_BYTES_ON_IO_THREAD {
        return work();
    }
    let (reply, outcome) = tokio::sync::oneshot::channel();
    tokio::task::spawn_blocking(move || {
        if !reply.is_closed() {
            _ = reply.send(work());
        }
    });
    outcome.await.map_err(|_| status!(Internal, "reading the request or writing the response panicked"))?
}

/// A request in flight. It is counted when it is dropped, as cancelled unless it had an answer.
pub struct Request<'a> {
    server: &'a Server,
    pub share: Arc<Share>,
    /// Absent if the metrics leave it out.
    api: Option<&'static str>,
    entrypoint: &'static str,
    start: Instant,
    model: OnceLock<String>,
    code: OnceLock<Code>,
}

impl<'a> Request<'a> {
    pub fn begin(server: &'a Server, api: Option<&'static str>, entrypoint: &'static str) -> Self {
        METRICS.in_flight.inc();
        let share = Arc::new(server.backlog.share());
        Self {
            server,
            share,
            api,
            entrypoint,
            start: Instant::now(),
            model: OnceLock::new(),
            code: OnceLock::new(),
        }
    }

    /// Clients must not be able to add labels to the metrics, so only a model that exists is recorded.
    pub fn is_for(&self, model: &str) {
        if self.server.catalog.has_model(model) {
            self.model.get_or_init(|| model.to_owned());
        }
    }

    pub async fn answer<T>(
        &self,
        limit: Option<Duration>,
        work: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        let outcome = match limit {
            None => work.await,
            Some(limit) => tokio::time::timeout(limit, work).await.unwrap_or_else(|_| {
                Err(status!(DeadlineExceeded, "the request took longer than its limit of {limit:?}"))
            }),
        };
        self.code.get_or_init(|| outcome.as_ref().map_or_else(|error| error.code, |_| Code::Ok));
        outcome
    }
}

impl Drop for Request<'_> {
    fn drop(&mut self) {
        let (model, code) = (self.model.get().map_or("", String::as_str), self.code.take());
        if let Some(api) = self.api {
            METRICS.request_ended(
                model,
                api,
                self.entrypoint,
                code.unwrap_or(Code::Cancelled),
                self.start.elapsed(),
            );
        }
        METRICS.in_flight.dec();
    }
}
