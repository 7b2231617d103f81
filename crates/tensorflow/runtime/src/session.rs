use std::collections::VecDeque;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use itertools::Itertools;
use parking_lot::Mutex;
use tensorkiln_bridge::{Primitive, Routines, Site, Step};
use tensorkiln_device::{Channels, Device, Interpreter};
use tensorkiln_error::{ErrorKind, Result};
use tensorkiln_graph::Graph;
use tensorkiln_host::{Files, Host, Registry};
use tensorkiln_limits::Budget;
use tensorkiln_value::Resources;

use crate::callable::check_support;
use crate::channels::Declarations;
use crate::plan::functions::FunctionPlans;
use crate::request::Request;
use crate::{Callable, Devices, FunctionCall};

const CALLABLES_KEPT: usize = 64;

#[derive(Clone)]
pub struct SessionOptions {
    /// The CPU, which also does the work of virtual devices.
    pub host: Arc<dyn Device>,
    /// The default device, if that is not the CPU.
    pub accelerator: Option<Arc<dyn Device>>,
    /// Whether nodes run on the devices that the graph names.
    pub follows_graph: bool,
    /// Whether each call must compile as one computation.
    pub is_strict: bool,
    pub channel_timeout: Duration,
    /// The files that the graph may name.
    pub files: Files,
    pub host_ops: Arc<Registry>,
    /// How many specialisations of one cluster are kept.
    pub cache_capacity: usize,
}

impl Default for SessionOptions {
    fn default() -> Self {
        Self {
            host: Arc::new(Interpreter::default()),
            accelerator: None,
            follows_graph: false,
            is_strict: false,
            channel_timeout: Duration::from_secs(30),
            files: Files::default(),
            host_ops: crate::host_ops().clone(),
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
    pub function_plans: FunctionPlans,
    pub host: Host,
    pub options: SessionOptions,
    pub devices: Devices,
    pub channels: Channels,
    pub declared_channels: OnceLock<Declarations>,
    /// Held while a checkpoint is written.
    pub saving: Mutex<()>,
    pub lowerings: AtomicUsize,
    pub compilations: AtomicUsize,
    /// Those that were compiled, and those that are interpreted for good.
    pub programs: AtomicUsize,
}

impl Shared {
    /// Whether there is no way to run a step's op.
    pub fn lacks(&self, step: &Step) -> bool {
        step.rule.is_none()
            && step.control.is_none()
            && Primitive::of(&step.node).is_none()
            && !self.options.host_ops.contains(&step.node.op)
    }
}

/// Counts since a session began.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Statistics {
    /// How often a cluster was lowered for new shapes or values.
    pub lowerings: usize,
    /// How many programs the back end compiled.
    pub compilations: usize,
}

impl Session {
    pub fn new(graph: Arc<Graph>, options: SessionOptions) -> Self {
        Self::with_resources(graph, options, Arc::default())
    }

    /// A session that has the same variables and tables, and another way to files.
    pub fn with_files(&self, files: Files) -> Self {
        let options = SessionOptions { files, ..self.shared.options.clone() };
        Self::with_resources(self.graph().clone(), options, self.shared.host.resources.clone())
    }

    fn with_resources(graph: Arc<Graph>, options: SessionOptions, resources: Arc<Resources>) -> Self {
        let devices = Devices::new(options.host.clone(), options.accelerator.clone());
        let device = devices.default_device().name().clone();
        let site = Site {
            device,
            follows_graph: options.follows_graph,
            must_compile: options.is_strict,
            is_jit_compiled: false,
        };
        let shared = Shared {
            routines: Arc::new(Routines::new(graph, resources.clone(), site)),
            function_plans: FunctionPlans::default(),
            host: Host { resources, files: options.files.clone() },
            devices,
            channels: Channels::new(options.channel_timeout),
            declared_channels: OnceLock::new(),
            saving: Mutex::default(),
            options,
            lowerings: AtomicUsize::new(0),
            compilations: AtomicUsize::new(0),
            programs: AtomicUsize::new(0),
        };
        Self { shared: Arc::new(shared), callables: Mutex::default() }
    }

    pub fn graph(&self) -> &Arc<Graph> {
        &self.shared.routines.graph
    }

    /// The variables, tables and files.
    pub fn host(&self) -> &Host {
        &self.shared.host
    }

    pub fn devices(&self) -> &Devices {
        &self.shared.devices
    }

    pub fn statistics(&self) -> Statistics {
        Statistics {
            lowerings: self.shared.lowerings.load(Ordering::Relaxed),
            compilations: self.shared.compilations.load(Ordering::Relaxed),
        }
    }

    /// The call that takes the tensors named by `feeds`, returns those named by `fetches` and runs the nodes named
    /// by `targets`. Asking again gives the same one, with its compiled code.
    pub fn prepare(
        &self,
        feeds: &[&str],
        fetches: &[&str],
        targets: &[&str],
        budget: &Budget,
    ) -> Result<Arc<Callable>> {
        self.callable(self.request(feeds, fetches, targets, budget)?, budget)
    }

    /// As [`Self::prepare`], for one of the library's functions.
    pub fn prepare_function(&self, call: FunctionCall, budget: &Budget) -> Result<Arc<Callable>> {
        self.callable(Request::Function(call), budget)
    }

    fn callable(&self, request: Request, budget: &Budget) -> Result<Arc<Callable>> {
        if let Some(known) = self.remember(&request, None) {
            return Ok(known);
        }
        // Planning takes long, so it holds no lock. If two threads race, both get the first one's.
        let made = Arc::new(Callable::new(&self.shared, &request, self.shared.options.is_strict, budget)?);
        Ok(self.remember(&request, Some(made.clone())).unwrap_or(made))
    }

    /// Makes the request the most recent, with the callable that it has or else with `new`.
    fn remember(&self, request: &Request, new: Option<Arc<Callable>>) -> Option<Arc<Callable>> {
        let mut callables = self.callables.lock();
        let known = callables.iter().position(|(known, _)| known == request);
        let entry = known
            .and_then(|position| callables.remove(position))
            .or_else(|| Some((request.clone(), new?)))?;
        callables.truncate(CALLABLES_KEPT - 1);
        callables.push_front(entry);
        Some(callables[0].1.clone())
    }

    pub fn last_prepared(&self) -> Option<Arc<Callable>> {
        self.callables.lock().front().map(|(_, callable)| callable.clone())
    }

    /// A call that sets the session up, such as its restore op. It is not kept, and strict mode does not apply.
    pub fn prepare_setup(&self, feeds: &[&str], targets: &[&str], budget: &Budget) -> Result<Callable> {
        Callable::new(&self.shared, &self.request(feeds, &[], targets, budget)?, false, budget)
    }

    fn request(
        &self,
        feeds: &[&str],
        fetches: &[&str],
        targets: &[&str],
        budget: &Budget,
    ) -> Result<Request> {
        let body = &self.graph().body;
        let ports =
            |names: &[&str]| names.iter().map(|name| body.port_named(name)).collect::<Result<Vec<_>>>();
        let targets: Vec<_> = targets.iter().map(|name| body.node_named(name)).try_collect()?;
        let feeds = ports(feeds)?;
        match ports(fetches) {
            Ok(fetches) => Ok(Request::Subgraph { feeds, fetches, targets }),
            // An op with no definition has no outputs to fetch. Its node still leads to any other missing ops.
            Err(error) if error.kind() == ErrorKind::Unsupported => {
                let nodes = fetches.iter().filter_map(|name| body.node_named(name).ok()).chain(targets);
                let routine = self.shared.routines.subgraph(&feeds, &[], &nodes.collect_vec(), budget)?;
                check_support(&self.shared, &routine).and(Err(error))
            }
            Err(error) => Err(error),
        }
    }
}
