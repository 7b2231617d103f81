use std::sync::Arc;
use std::time::Duration;

use tensorkiln_error::Result;
use tensorkiln_graph::{Body, MetaGraph, Port};
use tensorkiln_hlo::Context;
use tensorkiln_runtime::{Session, SessionOptions};
use tensorkiln_tensor::Tensor;

use crate::program::Modest;
use crate::tolerate;

/// Loads a `GraphDef`, and runs each node that no other uses, from the first to the last. It does so once with the
/// defaults of its `PlaceholderWithDefault`s, which are then constants, and once with those values fed.
pub fn graph(input: &[u8], context: &Context) -> Result<()> {
    let graph = MetaGraph::from_graph_def(input.to_vec().into())?.graph;
    let options = SessionOptions {
        host: Arc::new(Modest::default()),
        follows_graph: true,
        channel_timeout: Duration::ZERO,
        ..SessionOptions::default()
    };
    let (session, body) = (Session::new(graph.clone(), options), &graph.body);
    let default_of = |port: Port| {
        let value = body[body[port.node].inputs.first()?.node].attr::<Tensor>("value").ok()?;
        Some((body.name_of(port), value))
    };
    let (names, values): (Vec<_>, Vec<_>) = body.placeholders().filter_map(default_of).unzip();
    for (names, values) in [(&[][..], &[][..]), (&names, &values)] {
        for sink in sinks(body).take(8) {
            let ports = (0..body[sink].output_count.min(8)).map(|index| Port::new(sink, index));
            let fetches: Vec<_> = ports.map(|port| body.name_of(port)).collect();
            let callable =
                session.prepare(&borrowed(names), &borrowed(&fetches), &[&body[sink].name], context.budget);
            tolerate(callable.and_then(|callable| callable.call(values.to_vec(), context)));
        }
    }
    Ok(())
}

fn sinks(body: &Body) -> impl Iterator<Item = usize> {
    let mut is_used = vec![false; body.nodes().len()];
    for node in body.nodes() {
        node.inputs.iter().for_each(|port| is_used[port.node] = true);
        node.control_inputs.iter().for_each(|&id| is_used[id] = true);
    }
    (0..is_used.len()).filter(move |&id| !is_used[id])
}

fn borrowed(names: &[String]) -> Vec<&str> {
    names.iter().map(String::as_str).collect()
}
