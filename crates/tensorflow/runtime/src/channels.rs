//! How calls, steps and the host use a session's channels.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use itertools::Itertools;
use rustc_hash::FxHashSet;
use tensorkiln_bridge::{channel_end, received_form};
use tensorkiln_device::{ChannelEnd, Channels, Side};
use tensorkiln_error::{ErrorKind, Result, ensure, invalid};
use tensorkiln_graph::{Body, FuncRef, Graph, Node, PartialShape};
use tensorkiln_hlo::{ChannelName, Connection, Context};
use tensorkiln_tensor::{DType, Tensor};
use tensorkiln_value::Value;

use crate::plan::Run;
use crate::session::{Session, Shared};

fn ensure_form(channel: &str, value: &Tensor, dtype: DType, shape: &PartialShape) -> Result<()> {
    let fits = value.dtype() == dtype && shape.accepts(value.dims());
    ensure!(fits, "channel {channel:?} takes {dtype}{shape}, but was sent {}", value.shape());
    Ok(())
}

/// Makes a call that has these `ends`. If it fails, their peers are told.
pub(crate) fn call_with_ends<T>(
    channels: &Channels,
    ends: &BTreeSet<ChannelEnd>,
    outer: &Context,
    call: impl FnOnce(&Context) -> Result<T>,
) -> Result<T> {
    ends.iter().for_each(|end| channels.attach(end));
    call(&Context { connection: Some(channels), ..*outer }).inspect_err(|error| {
        // After a channel's timeout there is likely no peer, and one that comes later should start afresh.
        let has_peer = error.kind() != ErrorKind::Timeout || outer.budget.has_ended();
        ends.iter().filter(|_| has_peer).for_each(|end| channels.fail(end, error));
    })
}

/// Runs a send or a receive outside compiled code, and gives what was received.
pub(crate) fn run_step(
    node: &Node,
    end: &ChannelEnd,
    input: Option<Value>,
    run: Run,
) -> Result<Option<Value>> {
    if let Some(value) = input {
        return run.context.send(&end.name, value.into_tensor()?).map(|()| None);
    }
    let (dtype, shape) = received_form(node)?;
    let value = run.shared.channels.recv(&end.name, run.context)?;
    ensure_form(&end.name, &value, dtype, &shape)?;
    Ok(Some(value.into()))
}

/// For each of a graph's channels, the types and shapes that its receivers declare.
pub(crate) type Declarations = BTreeMap<ChannelName, Vec<(DType, PartialShape)>>;

fn declarations(graph: &Graph) -> Declarations {
    /// A recursive function may vary its attrs for ever.
    const MAX_FUNCTIONS: usize = 1 << 16;
    let mut declarations = Declarations::new();
    let mut visit = |body: &Body, pending: &mut Vec<FuncRef>| {
        for node in body.nodes() {
            pending.extend(node.named_functions().cloned());
            let Some(end) = channel_end(node) else { continue };
            let form = (end.side == Side::Receive).then(|| received_form(node).ok()).flatten();
            declarations.entry(end.name).or_default().extend(form);
        }
    };
    let (mut pending, mut seen) = (Vec::new(), FxHashSet::default());
    visit(&graph.body, &mut pending);
    while let Some(reference) = pending.pop().filter(|_| seen.len() < MAX_FUNCTIONS) {
        // A damaged function is reported by the call that needs it.
        if let Ok(function) = graph.library.function(&reference)
            && seen.insert(Arc::as_ptr(&function))
        {
            visit(&function.body, &mut pending);
        }
    }
    declarations
}

/// The host's end of one of a graph's channels.
#[derive(Clone)]
pub struct HostChannel {
    shared: Arc<Shared>,
    name: ChannelName,
    /// What the graph's receivers take, if they agree.
    form: Option<(DType, PartialShape)>,
}

impl Session {
    pub fn channel(&self, name: &str) -> Result<HostChannel> {
        let all = self.shared.declared_channels.get_or_init(|| declarations(self.graph()));
        let (name, forms) = all.get_key_value(name).ok_or_else(|| match all.is_empty() {
            true => invalid!("the model has no channel {name:?}, nor any other"),
            false => {
                invalid!("the model has no channel {name:?}; its channels are: {}", all.keys().format(", "))
            }
        })?;
        let form = forms.iter().all_equal_value().ok().cloned();
        Ok(HostChannel { shared: self.shared.clone(), name: name.clone(), form })
    }
}

impl HostChannel {
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The type that the graph receives, if it is known.
    pub fn dtype(&self) -> Option<DType> {
        self.form.as_ref().map(|(dtype, _)| *dtype)
    }

    pub fn send(&self, value: Tensor, context: &Context) -> Result<()> {
        if let Some((dtype, shape)) = &self.form {
            ensure_form(&self.name, &value, *dtype, shape)?;
        }
        self.shared.channels.send(&self.name, value, context)
    }

    pub fn recv(&self, context: &Context) -> Result<Tensor> {
        self.shared.channels.recv(&self.name, context)
    }
}
