//! Starts the threads, accepts connections, and drains them on a signal.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use tensorkiln::unstable::errors::ensure;
use tensorkiln::{Error, ErrorKind, Result};
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::watch;
use tracing::{info, warn};

use crate::backlog::Backlog;
use crate::config::{self, Batching, ModelConfig};
use crate::connection::{Connection, Protocol};
use crate::flags::cores;
use crate::memory::Budget;
use crate::metrics::METRICS;
use crate::models::{Catalog, Keeper};
use crate::scheduler::Scheduler;
use crate::server::Server;
use crate::{Flags, grpc, rest};

/// As much as a main thread has, which is what the limits on a model's nesting assume.
const STACK_BYTES: usize = 8 << 20;

/// Gives the options to which the flags are added, once for each version that is loaded.
pub type BaseOptions = dyn Fn() -> tensorkiln::Options + Send;

/// Serves until SIGTERM or SIGINT, then answers the requests in flight and returns. The process should then end.
pub fn serve(flags: &Flags, options: Box<BaseOptions>) -> Result<()> {
    ensure!(flags.port != 0 || flags.rest_api_port != 0, "give --port or --rest_api_port");
    ensure!(flags.port != flags.rest_api_port, "--port and --rest_api_port are both {}", flags.port);
    let (models, metrics_path) = (ModelConfig::from_flags(flags)?, config::metrics_path(flags)?);
    let batching = Batching::from_flags(flags)?;

    let mut builder = tokio::runtime::Builder::new_multi_thread();
    builder.worker_threads(cores().div_ceil(2)).max_blocking_threads(cores()).thread_name("tensorkiln-io");
    let runtime = builder.enable_all().build().map_err(cannot("start threads"))?;
    let outcome = runtime.block_on(run(start(flags, options, batching)?, models, metrics_path));
    runtime.shutdown_background();
    outcome
}

fn start(flags: &Flags, options: Box<BaseOptions>, batching: Option<Batching>) -> Result<Arc<Server>> {
    let thread = |name: &str| std::thread::Builder::new().name(name.into()).stack_size(STACK_BYTES);
    let workers =
        flags.concurrent_calls().min(batching.as_ref().map_or(usize::MAX, |batching| batching.threads));
    let (catalog, budget) = (Arc::new(Catalog::default()), Budget::from_flags(flags)?);
    let backlog = Backlog::new(&budget);
    let (keeper, reloads) = Keeper::new(flags.clone(), budget, options, catalog.clone());
    let scheduler = Scheduler::new(batching, flags, &budget, backlog.clone());
    let server = Arc::new(Server { flags: flags.clone(), catalog, backlog, scheduler, reloads });
    thread("tensorkiln-load").spawn(|| keeper.run()).map_err(cannot("start threads"))?;
    for server in std::iter::repeat_n(server.clone(), workers) {
        thread("tensorkiln-call").spawn(move || server.scheduler.work()).map_err(cannot("start threads"))?;
    }
    Ok(server)
}

async fn run(server: Arc<Server>, models: Vec<ModelConfig>, metrics_path: Option<String>) -> Result<()> {
    let mut terminate = signal(SignalKind::terminate()).map_err(cannot("handle SIGTERM"))?;
    let mut interrupt = signal(SignalKind::interrupt()).map_err(cannot("handle SIGINT"))?;
    let mut stop = async || tokio::select! { _ = terminate.recv() => {}, _ = interrupt.recv() => {} };

    // Scripts and probes take an open port to mean that the models are ready.
    tokio::select! {
        loaded = server.reloads.apply(models) => loaded.map_err(|error| Error::new(ErrorKind::BadModel, error.message))?,
        () = stop() => return Ok(()),
    }
    let Flags { host, port, rest_api_port, .. } = &server.flags;
    let ports = [
        Port::open(Protocol::Grpc, host, *port, grpc::router(server.clone())).await?,
        Port::open(Protocol::Rest, host, *rest_api_port, rest::router(server.clone(), metrics_path)).await?,
    ];
    let connections = watch::Sender::new(());
    tokio::select! {
        () = accept(&ports[0], &server, &connections) => {}
        () = accept(&ports[1], &server, &connections) => {}
        () = stop() => {}
    }
    drop(ports);

    info!("draining {} requests; a second signal stops at once", METRICS.in_flight.get());
    connections.send_replace(());
    tokio::select! {
        () = connections.closed() => {}
        () = stop() => {}
    }
    Ok(())
}

struct Port {
    protocol: Protocol,
    listener: TcpListener,
    router: Router,
}

impl Port {
    async fn open(protocol: Protocol, host: &str, port: u16, router: Router) -> Result<Option<Self>> {
        if port == 0 {
            return Ok(None);
        }
        let name = match protocol {
            Protocol::Grpc => "gRPC",
            Protocol::Rest => "REST",
        };
        let bound = TcpListener::bind((host.trim_matches(['[', ']']), port)).await;
        let listener = bound.map_err(cannot(&format!("listen for {name} on {host}:{port}")))?;
        info!("serving {name} on {host}:{port}");
        Ok(Some(Self { protocol, listener, router }))
    }
}

/// Never returns.
async fn accept(port: &Option<Port>, server: &Arc<Server>, connections: &watch::Sender<()>) {
    let Some(Port { protocol, listener, router }) = port else { return std::future::pending().await };
    loop {
        let stream = match listener.accept().await {
            Ok((stream, _)) => stream,
            Err(error) => {
                // The usual cause is the limit on open files, which only time cures.
                warn!("cannot accept a connection: {error}");
                tokio::time::sleep(Duration::from_millis(100)).await;
                continue;
            }
        };
        let (router, server, stopping) = (router.clone(), server.clone(), connections.subscribe());
        tokio::spawn(Connection { protocol: *protocol, router, server, stopping }.serve(stream));
    }
}

fn cannot(action: &str) -> impl Fn(io::Error) -> Error {
    move |error| Error::new(ErrorKind::Io, format!("cannot {action}: {error}"))
}
