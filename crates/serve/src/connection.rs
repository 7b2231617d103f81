//! The life of one connection. It is closed when the server stops or its client stops reading, and never in the
//! middle of an answer that is being read.

mod hang_up;
mod traffic;

use std::convert::Infallible;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use hyper::server::conn::{http1, http2};
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::net::TcpStream;
use tokio::sync::watch;
use tokio::time::sleep;

use crate::server::Server;
use hang_up::hang_up;
use traffic::Traffic;

/// How long a REST connection may go without a request's headers. Load balancers keep theirs for a minute.
const IDLE_LIMIT: Duration = Duration::from_secs(120);

/// How often a silent gRPC client is asked whether it is still there. This is gRPC's own default.
const PING_INTERVAL: Duration = Duration::from_secs(2 * 3600);

/// How long a closing connection waits for what its client may have sent before it knew.
const FAREWELL: Duration = Duration::from_secs(2);

/// How often a closing connection looks whether it is done.
const TICK: Duration = Duration::from_millis(50);

#[derive(Clone, Copy)]
pub enum Protocol {
    Grpc,
    Rest,
}

pub struct Connection {
    pub protocol: Protocol,
    pub router: Router,
    pub server: Arc<Server>,
    /// Changes when the server stops, which then waits until all of these are dropped.
    pub stopping: watch::Receiver<()>,
}

impl Connection {
    pub async fn serve(mut self, mut stream: TcpStream) {
        _ = stream.set_nodelay(true);
        let patience = self.server.flags.send_timeout();
        let traffic = Arc::new(Traffic::new(self.server.backlog.clone(), patience));
        let (router, watched) = (TowerToHyperService::new(self.router.clone()), traffic.clone());
        let service = service_fn(move |request| {
            let (exchange, response) = (watched.begin(), router.call(request));
            async move { Ok::<_, Infallible>(response.await?.map(|body| exchange.send(body))) }
        });
        let io = TokioIo::new(&mut stream);
        let is_abandoned = match self.protocol {
            Protocol::Grpc => {
                let connection = grpc_settings().serve_connection(io, service);
                self.supervise(connection, http2::Connection::graceful_shutdown, &traffic).await
            }
            Protocol::Rest => {
                let connection = rest_settings().serve_connection(io, service);
                self.supervise(connection, http1::Connection::graceful_shutdown, &traffic).await
            }
        };
        if is_abandoned || hang_up(&mut stream, traffic.last_ended(), patience).await.is_err() {
            // A reset frees what the system still holds for this client.
            _ = stream.set_zero_linger();
        }
    }

    /// Runs the connection to its end, and returns whether the client left an answer unread.
    async fn supervise<C: Future>(
        &mut self,
        connection: C,
        refuse_more: fn(Pin<&mut C>),
        traffic: &Traffic,
    ) -> bool {
        let mut connection = pin!(connection);
        tokio::select! {
            _ = &mut connection => return false,
            _ = self.stopping.changed() => {}
            () = traffic.stall() => {}
        }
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
        }
    }
}

fn rest_settings() -> http1::Builder {
    let mut rest = http1::Builder::new();
    rest.timer(TokioTimer::new()).header_read_timeout(IDLE_LIMIT);
    rest
}

fn grpc_settings() -> http2::Builder<TokioExecutor> {
    let mut grpc = http2::Builder::new(TokioExecutor::new());
    // Tensors are large, and clients send many calls over one connection.
    grpc.max_frame_size(1 << 20).initial_stream_window_size(4 << 20).initial_connection_window_size(16 << 20);
    grpc.max_concurrent_streams(4096);
    grpc.timer(TokioTimer::new()).keep_alive_interval(PING_INTERVAL).keep_alive_timeout(IDLE_LIMIT);
    grpc
}
