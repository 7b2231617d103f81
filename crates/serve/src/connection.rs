//! The life of one connection. It is closed when the server stops, its client stops reading or it grows too old.
//! Only a grace period that was asked for ends an answer that is being read.

mod authority;
mod hang_up;
mod socket;
mod traffic;

use std::convert::Infallible;
use std::hash::{BuildHasher, RandomState};
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::body::Body;
use axum::response::Response;
use http_body_util::Either;
use hyper::server::conn::{http1, http2};
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::io::AsyncWriteExt;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsAcceptor;

use crate::flags::ChannelArguments;
use crate::server::Server;
use crate::{rest, tls};
use authority::PlainAuthority;
pub use socket::Listener;
use socket::{Io, Socket};
use traffic::{Answer, Exchange, Traffic};

/// How long a REST connection may go without a request's headers, or TLS take to start. Load balancers keep theirs for a minute.
const IDLE_LIMIT: Duration = Duration::from_secs(120);

/// How often a silent gRPC client is asked whether it is still there. This is gRPC's own default.
const PING_INTERVAL: Duration = Duration::from_secs(2 * 3600);

/// How long a closing connection waits for what its client may have sent before it knew.
const FAREWELL: Duration = Duration::from_secs(2);

/// How often a closing connection looks whether it is done.
const TICK: Duration = Duration::from_millis(50);

#[derive(Clone)]
pub enum Protocol {
    Grpc(Router),
    Rest(Arc<rest::Api>),
}

/// Marks an answer that goes on for as long as its client likes. It may lie still, and nothing waits for its end.
#[derive(Clone)]
pub struct Endless;

impl Endless {
    pub fn mark(mut response: Response) -> Response {
        response.extensions_mut().insert(Self);
        response
    }
}

#[derive(Clone)]
pub struct Connection {
    pub protocol: Protocol,
    pub tls: Option<TlsAcceptor>,
    pub server: Arc<Server>,
    /// Changes when the server stops, which then waits until all of these are dropped.
    pub stopping: watch::Receiver<()>,
}

impl Connection {
    pub async fn serve(mut self, mut socket: Socket) {
        let patience = self.server.flags.send_timeout();
        let traffic = Arc::new(Traffic::new(self.server.backlog.clone(), patience));
        let has_path = !matches!(socket, Socket::Tcp(_));
        let is_abandoned = match self.tls.take() {
            None => self.converse(socket.io(), has_path, &traffic).await,
            Some(tls) => Box::pin(self.converse_over(tls, socket.io(), has_path, &traffic)).await,
        };
        socket.close(is_abandoned, traffic.last_ended(), patience).await;
    }

    async fn converse_over(
        &mut self,
        tls: TlsAcceptor,
        io: &mut dyn Io,
        has_path: bool,
        traffic: &Arc<Traffic>,
    ) -> bool {
        let handshake = tokio::select! {
            handshake = timeout(IDLE_LIMIT, tls.accept(io)) => handshake.unwrap_or_else(|late| Err(late.into())),
            _ = self.stopping.changed() => return false,
        };
        let Ok(mut io) = handshake.inspect_err(tls::log_failed_handshake) else {
            return false;
        };
        // TLS has a buffer of its own, which may hold the end of an answer.
        self.converse(&mut io, has_path, traffic).await
            || timeout(self.server.flags.send_timeout(), io.shutdown()).await.is_err()
    }

    /// Returns whether the client left an answer unread.
    async fn converse(&mut self, io: &mut dyn Io, has_path: bool, traffic: &Arc<Traffic>) -> bool {
        let io: &mut dyn Io = if has_path { &mut PlainAuthority::new(io) } else { io };
        let (io, server) = (TokioIo::new(io), self.server.clone());
        match &self.protocol.clone() {
            Protocol::Grpc(router) => {
                let router = TowerToHyperService::new(router.clone());
                let service = service_fn(|request| {
                    let (exchange, response) = (traffic.begin(), router.call(request));
                    async move { response.await.map(|response| watched(response, exchange)) }
                });
                let channel = &server.flags.grpc_channel_arguments;
                let connection = grpc_settings(channel).serve_connection(io, service);
                self.supervise(connection, http2::Connection::graceful_shutdown, traffic, channel).await
            }
            Protocol::Rest(api) => {
                let service = service_fn(|request| {
                    let exchange = traffic.begin();
                    async move { Ok::<_, Infallible>(watched(api.respond(request).await, exchange)) }
                });
                let connection = rest_settings().serve_connection(io, service);
                self.supervise(connection, http1::Connection::graceful_shutdown, traffic, &<_>::default())
                    .await
            }
        }
    }

    /// Runs the connection to its end, and returns whether the client left an answer unread.
    async fn supervise<C: Future>(
        &mut self,
        connection: C,
        refuse_more: fn(Pin<&mut C>),
        traffic: &Traffic,
        channel: &ChannelArguments,
    ) -> bool {
        let mut connection = pin!(connection);
        let grace = tokio::select! {
            _ = &mut connection => return false,
            _ = self.stopping.changed() => None,
            () = traffic.stall() => None,
            () = traffic.rest(channel.max_idle) => None,
            () = wait(channel.max_age.map(jittered)) => channel.max_age_grace,
        };
        // Other calls may share a gRPC connection with the stalled one, and they are still answered.
        refuse_more(connection.as_mut());
        let wind_down = async {
            sleep(FAREWELL).await;
            while traffic.is_moving() {
                sleep(TICK).await;
            }
        };
        tokio::select! {
            _ = &mut connection => false,
            () = wind_down => traffic.is_stalled(),
            () = wait(grace) => false,
        }
    }
}

fn watched(response: Response, exchange: Arc<Exchange>) -> Response<Either<Body, Answer>> {
    match response.extensions().get() {
        Some(Endless) => response.map(Either::Left),
        None => response.map(|body| Either::Right(exchange.send(body))),
    }
}

/// With no time, it never returns.
async fn wait(time: Option<Duration>) {
    match time {
        Some(time) => sleep(time).await,
        None => std::future::pending().await,
    }
}

/// Up to a tenth more or less, as in gRPC, so that clients which came together do not all come back together.
fn jittered(age: Duration) -> Duration {
    age.mul_f64(0.9 + 0.2 * RandomState::new().hash_one(()) as f64 / u64::MAX as f64)
}

fn rest_settings() -> http1::Builder {
    let mut rest = http1::Builder::new();
    rest.timer(TokioTimer::new()).header_read_timeout(IDLE_LIMIT);
    rest
}

fn grpc_settings(channel: &ChannelArguments) -> http2::Builder<TokioExecutor> {
    let mut grpc = http2::Builder::new(TokioExecutor::new());
    // Tensors are large, and clients send many calls over one connection.
    grpc.max_frame_size(1 << 20).initial_stream_window_size(4 << 20).initial_connection_window_size(16 << 20);
    grpc.max_concurrent_streams(channel.max_streams.unwrap_or(4096));
    grpc.timer(TokioTimer::new()).keep_alive_interval(channel.ping_interval.unwrap_or(PING_INTERVAL));
    grpc.keep_alive_timeout(channel.ping_timeout.unwrap_or(IDLE_LIMIT));
    grpc
}
