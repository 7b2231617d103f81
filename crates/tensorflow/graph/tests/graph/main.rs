mod checkpoints;
mod functions;
mod graphs;
mod literals;
mod models;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use tensorkiln_error::Result;
use tensorkiln_graph::{Graph, MetaGraph};

/// Written by `tools/make_fixtures.py`.
fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../../../tests/fixtures").join(name)
}

fn parse(text: &str) -> Result<Arc<Graph>> {
    Ok(MetaGraph::from_graph_def(text.to_owned().into())?.graph)
}

#[track_caller]
fn assert_fails<T>(result: Result<T>, expected: &str) {
    let message = result.err().expect("it should fail").to_string();
    assert!(message.contains(expected), "{message:?} lacks {expected:?}");
}
