//! Loads a SavedModel into a graph, and starts a session on it.

use std::collections::BTreeSet;
use std::ffi::c_int;
use std::path::Path;

use bytes::Bytes;
use itertools::Itertools;
use tensorkiln::unstable::errors::ensure;
use tensorkiln::unstable::protos::{message_type, text_to_binary};
use tensorkiln::unstable::stored::StoredModel;
use tensorkiln::{ErrorKind, Limits};

use crate::abi::{Text, array};
use crate::buffer::Buffer;
use crate::graph::Handle;
use crate::options::{SessionOptions, Settings};
use crate::proto::{MetaGraphDef, SavedModel, decode};
use crate::session::Session;
use crate::status::{Outcome, Result, failure, report};

const BINARY: &str = "saved_model.pb";
const TEXT: &str = "saved_model.pbtxt";

#[unsafe(no_mangle)]
unsafe extern "C" fn TF_LoadSessionFromSavedModel(
    options: Option<&SessionOptions>,
    run_options: Option<&Buffer>,
    folder: Text,
    tags: *const Text,
    tag_count: c_int,
    graph: &Handle,
    meta_graph_def: Option<&mut Buffer>,
    status: Outcome,
) -> Option<Box<Session>> {
    // SAFETY: the header's promise.
    let tags = unsafe { array(tags, tag_count) };
    report(status, || {
        let (settings, mut contents) = (Settings::new(options)?, graph.write());
        ensure!(
            contents.operations.is_empty(),
            "a SavedModel is loaded into an empty graph, and this is not"
        );
        meta_graph_def.as_deref().map_or(Ok(()), Buffer::check_empty)?;
        let tags = tags.iter().map(|tag| tag.get().into_owned()).collect_vec();
        let folder = folder.get();
        let (stored, encoded, graph_def) =
            read(Path::new(folder.strip_prefix("file://").unwrap_or(&folder)), &tags)?;
        let nodes = stored.nodes().to_vec();
        let model = settings.scope(run_options, Limits::new())?.load(stored, &settings.options)?;
        contents.grow(graph, graph_def, &nodes)?;
        meta_graph_def.map_or(Ok(()), |buffer| buffer.set(&encoded))?;
        Ok(Box::new(Session::new(graph, settings, Some((model, nodes.len())))))
    })
}

/// The graph with these tags, with its `MetaGraphDef` and its `GraphDef`.
fn read(folder: &Path, tags: &[String]) -> Result<(StoredModel, Bytes, Bytes)> {
    let name = [BINARY, TEXT].into_iter().find(|name| folder.join(name).exists());
    let name = name.ok_or_else(|| failure!(NotFound, "{} holds no {BINARY} or {TEXT}", folder.display()))?;
    let stored = StoredModel::read(&folder.join(name), Some(tags)).map_err(|error| match error.kind() {
        // The tags are the only argument.
        ErrorKind::InvalidArgument => failure!(NotFound, "{error}"),
        _ => error.into(),
    })?;
    let file = match name {
        TEXT => text_to_binary(stored.source(), message_type("SavedModel"))?,
        _ => stored.source().clone(),
    };
    for encoded in decode::<SavedModel>(file, "SavedModel")?.meta_graphs {
        let def: MetaGraphDef = decode(encoded.clone(), "MetaGraphDef")?;
        if BTreeSet::from_iter(&def.info.tags) == BTreeSet::from_iter(tags) {
            return Ok((stored, encoded, def.graph_def));
        }
    }
    Err(failure!(NotFound, "no graph in {} has the tags {tags:?}", folder.display()))
}
