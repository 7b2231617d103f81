use std::collections::VecDeque;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use itertools::Itertools;
use parking_lot::Mutex;
use tk_bridge::Routines;
use tk_device::{Backend, Interpreter};
use tk_error::Result;
use tk_graph::{Graph, NodeId, Port};
use tk_host::{Files, Host, Registry};
use tk_value::Resources;

use crate::Callable;

const CALLABLES_KEPT: usize = 64;

#[derive(Clone)]
pub struct SessionOptions {
    pub backend: Arc<dyn Backend>,
    /// The folder in which the graph may name files.
    pub model_dir: Option<PathBuf>,
    /// Further folders in which it may.
    pub allowed_dirs: Vec<PathBuf>,
    pub host_ops: Arc<Registry>,
    /// How many specialisations of one cluster are kept.
    pub cache_capacity: usize,
}

impl Default for SessionOptions {
    fn default() -> Self {
        Self {
            backend: Arc::new(Interpreter),
            model_dir: None,
            allowed_dirs: Vec::new(),
            host_ops: Registry::standard().clone(),
            cache_capacity: 64,
        }
    }
}

/// A graph with its variables and other resources.
pub struct Session {
    pub(crate) shared: Arc<Shared>,
    /// The most recently used first.
    callables: Mutex<VecDeque<(Request, Arc<Callable>)>>,
}

/// What a session's callables have in common.
pub(crate) struct Shared {
    pub routines: Arc<Routines>,
    pub host: Host,
    pub options: SessionOptions,
    pub lowerings: AtomicUsize,
    pub compilations: AtomicUsize,
}

/// Counts since a session began.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Statistics {
    /// How often a cluster was lowered for new shapes or values.
    pub lowerings: usize,
    /// How many programs the back end compiled.
    pub compilations: usize,
}

#[derive(PartialEq)]
struct Request {
    feeds: Vec<Port>,
    fetches: Vec<Port>,
    targets: Vec<NodeId>,
}

impl Session {
    pub fn new(graph: Arc<Graph>, options: SessionOptions) -> Self {
        let resources = Arc::new(Resources::default());
        let files = Files { model_dir: options.model_dir.clone(), allowed: options.allowed_dirs.clone() };
        let shared = Shared {
            routines: Arc::new(Routines::new(graph, resources.clone())),
            host: Host { resources, files },
            options,
            lowerings: AtomicUsize::new(0),
            compilations: AtomicUsize::new(0),
        };
        Self { shared: Arc::new(shared), callables: Mutex::default() }
    }

    pub fn graph(&self) -> &Arc<Graph> {
        &self.shared.routines.graph
    }

    pub fn statistics(&self) -> Statistics {
        Statistics {
            lowerings: self.shared.lowerings.load(Ordering::Relaxed),
            compilations: self.shared.compilations.load(Ordering::Relaxed),
        }
    }

    /// The call that takes the tensors named by `feeds`, returns those named by `fetches` and runs the nodes named
    /// by `targets`. Asking again gives the same one, with its compiled code.
    pub fn prepare(&self, feeds: &[&str], fetches: &[&str], targets: &[&str]) -> Result<Arc<Callable>> {
        let body = &self.graph().body;
        let ports =
            |names: &[&str]| names.iter().map(|name| body.port_named(name)).collect::<Result<Vec<_>>>();
        let targets = targets.iter().map(|name| body.node_named(name)).try_collect()?;
        let request = Request { feeds: ports(feeds)?, fetches: ports(fetches)?, targets };
        let mut callables = self.callables.lock();
        let known = callables.iter().position(|(known, _)| *known == request);
        let callable = match known.and_then(|position| callables.remove(position)) {
            Some((_, callable)) => callable,
            None => {
                Arc::new(Callable::new(&self.shared, &request.feeds, &request.fetches, &request.targets)?)
            }
        };
        callables.push_front((request, callable.clone()));
        callables.truncate(CALLABLES_KEPT);
        Ok(callable)
    }
}
