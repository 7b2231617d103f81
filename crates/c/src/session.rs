//! `TF_Session`: a graph's variables and compiled code, and the calls that have been made of it.

use std::collections::VecDeque;
use std::ffi::c_int;
use std::iter::{repeat_with, zip};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use itertools::Itertools;
use parking_lot::RwLock;
use tensorkiln::unstable::calls::Scope;
use tensorkiln::unstable::errors::ensure;
use tensorkiln::unstable::graphs::Subgraph;
use tensorkiln::unstable::stored::StoredModel;
use tensorkiln::{Limits, Model};

use crate::abi::{array, fill};
use crate::buffer::Buffer;
use crate::graph::{Contents, Handle};
use crate::operation::{Endpoint, Operation};
use crate::options::{SessionOptions, Settings};
use crate::status::{Outcome, Result, failure, report};
use crate::tensor::Tensor;

/// As many as the model itself keeps.
const CALLS_KEPT: usize = 64;

pub struct Session {
    graph: Handle,
    settings: Settings,
    state: RwLock<State>,
    is_closed: Arc<AtomicBool>,
    until_closed: Limits,
}

#[derive(Default)]
struct State {
    /// With the number of operations that the graph had then. The first call makes it, since programs may import a
    /// graph after they have started its session.
    model: Option<(Model, usize)>,
    /// By [`Request::key`], so that a warm call looks up no name.
    calls: VecDeque<(Key, Arc<Subgraph>)>,
}

type Key = Vec<(usize, c_int)>;

struct Request<'a> {
    feeds: &'a [Endpoint],
    fetches: &'a [Endpoint],
    targets: &'a [Option<&'a Operation>],
}

impl Request<'_> {
    fn key(&self) -> impl Iterator<Item = (usize, c_int)> {
        let targets = self.targets.iter().map(|&target| Endpoint::new(target, 0));
        let endpoints = self.feeds.iter().chain(self.fetches).copied().chain(targets);
        [(self.feeds.len(), self.fetches.len() as c_int)].into_iter().chain(endpoints.map(Endpoint::key))
    }
}

impl Session {
    pub fn new(graph: &Handle, settings: Settings, model: Option<(Model, usize)>) -> Self {
        let (state, is_closed) =
            (RwLock::new(State { model, ..State::default() }), Arc::<AtomicBool>::default());
        let watched = is_closed.clone();
        let until_closed = Limits::new().interrupt_when(move || watched.load(SeqCst));
        Self { graph: graph.clone(), settings, state, is_closed, until_closed }
    }

    fn subgraph(&self, request: &Request, scope: &Scope) -> Result<Arc<Subgraph>> {
        if let Some(function) = self.graph.refused_change.get() {
            return Err(failure!(
                Unimplemented,
                "{function} was to change the graph, which Tensorkiln cannot do"
            ));
        }
        if let Some((_, known)) =
            self.state.read().calls.iter().find(|(key, _)| request.key().eq(key.iter().copied()))
        {
            return Ok(known.clone());
        }
        let made = Arc::new(self.plan(request, scope)?);
        let mut state = self.state.write();
        if !self.is_closed.load(SeqCst) {
            state.calls.truncate(CALLS_KEPT - 1);
            state.calls.push_front((request.key().collect(), made.clone()));
        }
        Ok(made)
    }

    fn plan(&self, request: &Request, scope: &Scope) -> Result<Subgraph> {
        let ports = |endpoints: &[Endpoint]| -> Result<Vec<_>> {
            endpoints.iter().map(|&endpoint| self.graph.port(endpoint)).collect()
        };
        let (feeds, fetches) = (ports(request.feeds)?, ports(request.fetches)?);
        let targets: Vec<_> =
            request.targets.iter().map(|&target| self.graph.member(target)).try_collect()?;
        ensure!(fetches.len() + targets.len() > 0, "Must specify at least one target to fetch or execute.");

        let contents = self.graph.read();
        let ids = feeds.iter().chain(&fetches).map(|port| port.node).chain(targets.iter().map(|it| it.id));
        let model = self.model(&contents, ids.max().unwrap_or(0), scope)?;
        let [feeds, fetches] =
            [feeds, fetches].map(|ports| ports.into_iter().map(|port| contents.name_of(port)).collect_vec());
        drop(contents);
        if let Some(twice) = feeds.iter().duplicates().next() {
            return Err(failure!(InvalidArgument, "{twice:?} is fed more than once"));
        }
        let [feeds, fetches] = [&feeds, &fetches].map(|names| names.iter().map(String::as_str).collect_vec());
        let targets = targets.iter().map(|target| target.node.name.as_str()).collect_vec();
        Ok(Subgraph::new(&model, &feeds, &fetches, &targets, scope.clone())?)
    }

    /// A model that has the operations up to the one with this id.
    fn model(&self, contents: &Contents, newest: usize, scope: &Scope) -> Result<Model> {
        let mut state = self.state.write();
        if self.is_closed.load(SeqCst) {
            return Err(failure!(Cancelled, "Session has been closed."));
        }
        match &state.model {
            Some((model, count)) if newest < *count => return Ok(model.clone()),
            Some((_, count)) if contents.operations[..*count].iter().any(|it| it.node.is_stateful()) => {
                return Err(failure!(
                    Unimplemented,
                    "{} was imported after this session began to hold state; start a new session",
                    contents.operations[newest].node
                ));
            }
            _ => {}
        }
        let stored = StoredModel::from_graph_def(contents.encoded.clone())?;
        let model = scope.clone().load(stored, &self.settings.options)?;
        *state = State { model: Some((model.clone(), contents.operations.len())), ..State::default() };
        Ok(model)
    }
}

#[unsafe(no_mangle)]
extern "C" fn TF_NewSession(
    graph: &Handle,
    options: Option<&SessionOptions>,
    status: Outcome,
) -> Option<Box<Session>> {
    report(status, || Ok(Box::new(Session::new(graph, Settings::new(options)?, None))))
}

/// Each call sees for itself what has been imported.
#[unsafe(no_mangle)]
extern "C" fn TF_ExtendSession(_: &Session, status: Outcome) {
    report(status, || Ok(()));
}

/// Calls that are running are interrupted, and keep the model until they end.
#[unsafe(no_mangle)]
extern "C" fn TF_CloseSession(session: &Session, status: Outcome) {
    report(status, || {
        session.is_closed.store(true, SeqCst);
        *session.state.write() = State::default();
        Ok(())
    });
}

#[unsafe(no_mangle)]
extern "C" fn TF_DeleteSession(session: Option<Box<Session>>, status: Outcome) {
    report(status, || {
        drop(session);
        Ok(())
    });
}

#[unsafe(no_mangle)]
unsafe extern "C" fn TF_SessionRun(
    session: Option<&Session>,
    run_options: Option<&Buffer>,
    feeds: *const Endpoint,
    values: *const Option<&Tensor>,
    feed_count: c_int,
    fetches: *const Endpoint,
    results: *mut Option<Box<Tensor>>,
    fetch_count: c_int,
    targets: *const Option<&Operation>,
    target_count: c_int,
    run_metadata: Option<&Buffer>,
    status: Outcome,
) {
    let fetched = report(status, || {
        // SAFETY: the header's promise.
        let (request, values) = unsafe {
            let (feeds, fetches) = (array(feeds, feed_count), array(fetches, fetch_count));
            (Request { feeds, fetches, targets: array(targets, target_count) }, array(values, feed_count))
        };
        let session = session.ok_or_else(|| failure!(InvalidArgument, "the session is null"))?;
        run_metadata.map_or(Ok(()), Buffer::check_empty)?;
        let scope = session.settings.scope(run_options, session.until_closed.clone())?;
        let subgraph = session.subgraph(&request, &scope)?;
        let values = zip(0.., values).map(|(position, value)| {
            value.ok_or_else(|| failure!(InvalidArgument, "the tensor for feed {position} is null"))?.value()
        });
        subgraph.call(values.try_collect()?, scope)?.into_iter().map(Tensor::of).collect::<Result<Vec<_>>>()
    });
    // After a failure they are all null.
    let fetched = fetched.into_iter().flatten().map(Some).chain(repeat_with(|| None));
    // SAFETY: the header's promise.
    unsafe { fill(results, fetch_count, fetched) };
}
