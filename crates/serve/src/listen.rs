//! Starts the threads, accepts connections, and drains them on a signal.

use std::io::{self, Write};
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use tensorkiln::unstable::errors::ensure;
use tensorkiln::{Error, ErrorKind, Result};
use tokio::net::TcpListener;
#[cfg(unix)]
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::watch;
use tokio_rustls::TlsAcceptor;
use tracing::{info, warn};

use crate::backlog::Backlog;
use crate::config::{self, Batching, ModelConfig};
use crate::connection::{Connection, Listener, Protocol};
use crate::flags::cores;
use crate::memory::Budget;
use crate::metrics::METRICS;
use crate::models::{Catalog, Downloads, Keeper};
use crate::scheduler::Scheduler;
use crate::server::Server;
use crate::{Flags, grpc, rest, tls};

/// As much as a main thread has, which is what the limits on a model's nesting assume.
const STACK_BYTES: usize = 8 << 20;

/// Gives the options to which the flags are added, once for each version that is loaded.
pub type BaseOptions = dyn Fn() -> tensorkiln::Options + Send;

/// Serves until SIGTERM or SIGINT, then answers the requests in flight and returns. The process should then end.
pub fn serve(flags: &Flags, options: Box<BaseOptions>) -> Result<()> {
    if flags.version {
        // Scripts look for the words before the colon.
        let version = concat!("TensorFlow ModelServer: Tensorkiln ", env!("CARGO_PKG_VERSION"));
        return writeln!(io::stdout(), "{version}").map_err(cannot("write"));
    }
    check(flags)?;
    let (models, metrics_path) = (ModelConfig::from_flags(flags, true)?, config::metrics_path(flags)?);
    let (tls, downloads) = (config::ssl(flags, tls::acceptor)?, Downloads::default());
    let batching = Batching::from_flags(flags)?;

    let mut builder = tokio::runtime::Builder::new_multi_thread();
    builder.worker_threads(cores().div_ceil(2)).max_blocking_threads(cores()).thread_name("tensorkiln-io");
    let runtime = builder.enable_all().build().map_err(cannot("start threads"))?;
    let server = start(flags, options, batching, tls, downloads.clone())?;
    let outcome = runtime.block_on(run(server, models, metrics_path));
    runtime.shutdown_background();
    downloads.remove();
    outcome
}

fn check(flags: &Flags) -> Result<()> {
    flags.ignored.check()?;
    for key in &flags.grpc_channel_arguments.ignored {
        warn!("ignoring {key} in --grpc_channel_arguments");
    }
    let &Flags { port, rest_api_port, .. } = flags;
    let has_grpc = port != 0 || flags.grpc_socket_path().is_some();
    ensure!(has_grpc || rest_api_port != 0, "give --port, --grpc_socket_path or --rest_api_port");
    ensure!(port == 0 || port != rest_api_port, "--port and --rest_api_port are both {port}");
    if flags.ssl_config_file().is_some() && rest_api_port != 0 {
        warn!("--ssl_config_file protects only gRPC; port {rest_api_port} answers anyone, in plain text");
    }
    Ok(())
}

fn start(
    flags: &Flags,
    options: Box<BaseOptions>,
    batching: Option<Batching>,
    tls: Option<TlsAcceptor>,
    downloads: Downloads,
) -> Result<Arc<Server>> {
    let thread = |name: &str| std::thread::Builder::new().name(name.into()).stack_size(STACK_BYTES);
    let workers =
        flags.concurrent_calls().min(batching.as_ref().map_or(usize::MAX, |batching| batching.threads));
    let (catalog, budget) = (Arc::new(Catalog::default()), Budget::from_flags(flags)?);
    let backlog = Backlog::new(&budget);
    let (keeper, reloads) = Keeper::new(flags.clone(), budget, options, batching, catalog.clone(), downloads);
    let scheduler = Scheduler::new(flags, &budget, backlog.clone());
    let server = Arc::new(Server { flags: flags.clone(), catalog, backlog, scheduler, reloads, tls });
    thread("tensorkiln-load").spawn(|| keeper.run()).map_err(cannot("start threads"))?;
    for server in std::iter::repeat_n(server.clone(), workers) {
        thread("tensorkiln-call").spawn(move || server.scheduler.work()).map_err(cannot("start threads"))?;
    }
    Ok(server)
}

async fn run(server: Arc<Server>, models: Vec<ModelConfig>, metrics_path: Option<String>) -> Result<()> {
    #[cfg(unix)]
    let (terminate, interrupt) = (signal(SignalKind::terminate()), signal(SignalKind::interrupt()));
    #[cfg(windows)]
    let (terminate, interrupt) = (tokio::signal::windows::ctrl_break(), tokio::signal::windows::ctrl_c());
    let mut terminate = terminate.map_err(cannot("handle the signal to stop"))?;
    let mut interrupt = interrupt.map_err(cannot("handle Ctrl-C"))?;
    let mut stop = async || tokio::select! { _ = terminate.recv() => {}, _ = interrupt.recv() => {} };

    // Scripts and probes take an open port to mean that the models are ready.
    tokio::select! {
        loaded = server.reloads.apply(models) => loaded.map_err(|error| Error::new(ErrorKind::BadModel, error.message))?,
        () = stop() => return Ok(()),
    }
    let connections = watch::Sender::new(());
    let connection = |protocol, tls| Connection {
        protocol,
        tls,
        server: server.clone(),
        stopping: connections.subscribe(),
    };
    let grpc = connection(Protocol::Grpc(grpc::router(server.clone())), server.tls.clone());
    let rest = connection(Protocol::Rest(Arc::new(rest::Api { server: server.clone(), metrics_path })), None);
    let doors = open(&server.flags, grpc, rest).await?;
    tokio::select! {
        _ = join_all(doors.into_iter().map(|(listener, connection)| accept(listener, connection))) => {}
        () = stop() => {}
    }

    info!("draining {} requests; a second signal stops at once", METRICS.in_flight.get());
    server.catalog.is_closing.send_replace(true);
    connections.send_replace(());
    tokio::select! {
        () = connections.closed() => {}
        () = stop() => {}
    }
    Ok(())
}

/// Each listener that the flags ask for, with the pattern for its connections.
async fn open(flags: &Flags, grpc: Connection, rest: Connection) -> Result<Vec<(Listener, Connection)>> {
    let mut doors = Vec::new();
    let mut add = |place: String, listener: io::Result<_>, connection: &Connection| {
        let name = match (&connection.protocol, &connection.tls) {
            (Protocol::Grpc(_), None) => "gRPC",
            (Protocol::Grpc(_), Some(_)) => "gRPC with TLS",
            (Protocol::Rest(_), _) => "REST",
        };
        doors.push((listener.map_err(cannot(&format!("listen for {name} on {place}")))?, connection.clone()));
        info!("serving {name} on {place}");
        Ok::<_, Error>(())
    };
    if let Some(path) = flags.grpc_socket_path() {
        add(format!("unix:{}", path.display()), Listener::at_path(path).await, &grpc)?;
    }
    for (port, connection) in [(flags.port, &grpc), (flags.rest_api_port, &rest)] {
        if port != 0 {
            let bound = TcpListener::bind((flags.host.trim_matches(['[', ']']), port)).await;
            add(format!("{}:{port}", flags.host), bound.map(Listener::Tcp), connection)?;
        }
    }
    Ok(doors)
}

/// Never returns.
async fn accept(listener: Listener, connection: Connection) {
    loop {
        match listener.accept().await {
            Ok(socket) => _ = tokio::spawn(connection.clone().serve(socket)),
            Err(error) => {
                // The usual cause is the limit on open files, which only time cures.
                warn!("cannot accept a connection: {error}");
                tokio::time::sleep(Duration::from_millis(100)).await;
            }
        }
    }
}

fn cannot(action: &str) -> impl Fn(io::Error) -> Error {
    move |error| Error::new(ErrorKind::Io, format!("cannot {action}: {error}"))
}
