//! Looking at a model's files without running any of it.

mod census;
mod support;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use bytes::Bytes;
pub use census::{Census, Variables};
pub use support::{Asked, Support, Verdict};
use tensorkiln_error::Result;
use tensorkiln_graph::{MetaGraph, Objects, Port, SavedFunction, TensorInfo};

use crate::TensorSpec;
use crate::object::{no_objects, not_callable};

/// A graph that has been read, with none of its weights. [`Scope::load`](super::calls::Scope::load) makes a model of it.
pub struct StoredModel(pub(super) MetaGraph);

/// Inputs and outputs.
pub struct Interface {
    /// A signature's are sorted by name.
    pub inputs: Vec<TensorSpec>,
    /// Likewise.
    pub outputs: Vec<TensorSpec>,
}

impl StoredModel {
    /// `path` is as for [`Model::load`](crate::Model::load), and `tags` as for [`Options::tags`](crate::Options::tags).
    pub fn read(path: &Path, tags: Option<&[String]>) -> Result<Self> {
        MetaGraph::load(path, tags).map(Self)
    }

    /// The version of TensorFlow that wrote it, if that is recorded.
    pub fn tensorflow_version(&self) -> Option<&str> {
        Some(self.0.tensorflow_version.as_str()).filter(|version| !version.is_empty())
    }

    /// The tags of the graph that was chosen.
    pub fn tags(&self) -> &[String] {
        &self.0.tags
    }

    /// Sorted by name.
    pub fn signatures(&self) -> impl Iterator<Item = (&str, Interface)> {
        let specs = |infos: &[TensorInfo]| infos.iter().cloned().map(TensorSpec).collect();
        let all = self.0.signatures.iter();
        all.map(move |(name, it)| {
            (name.as_str(), Interface { inputs: specs(&it.inputs), outputs: specs(&it.outputs) })
        })
    }

    /// The paths of the functions that can be called, the shortest first.
    pub fn function_names(&self) -> Result<Vec<String>> {
        let found = self.0.objects.as_deref().map(Objects::public_functions).transpose()?;
        Ok(found.into_iter().flatten().map(|(path, _)| path).collect())
    }

    /// The arguments and the result of each trace of a function, in words.
    pub fn traces(&self, path: &str) -> Result<Vec<String>> {
        Ok(self.function(path)?.1.traces.iter().map(ToString::to_string).collect())
    }

    fn function(&self, path: &str) -> Result<(&Objects, SavedFunction)> {
        let objects = self.0.objects.as_deref().ok_or_else(no_objects)?;
        let id = objects.callee(objects.find(path)?)?.ok_or_else(|| not_callable(objects, path))?;
        Ok((objects, objects.function(id)?))
    }

    /// Each `SignatureDef` as it is stored, that of the init op included.
    pub fn encoded_signatures(&self) -> &BTreeMap<String, Bytes> {
        &self.0.encoded_signatures
    }

    /// For a graph with no signatures: its placeholders, and the tensors that look like outputs.
    pub fn likely_interface(&self) -> Interface {
        let body = &self.0.graph.body;
        let spec = |port: Port| TensorSpec(TensorInfo::of_port(body, port));
        Interface {
            inputs: body.placeholders().map(spec).collect(),
            outputs: body.likely_outputs().into_iter().map(spec).collect(),
        }
    }

    /// The assets that the graph names, by their paths from its folder.
    pub fn assets(&self) -> Vec<PathBuf> {
        let relative = |file: &Path| Some(file.strip_prefix(self.0.folder.as_ref()?).ok()?.to_owned());
        self.0.assets.iter().filter_map(|asset| relative(&asset.path)).collect()
    }

    /// The checkpoint's index or the first asset, if it is needed and not there. A model may load all the same.
    pub fn missing_file(&self) -> Option<PathBuf> {
        let mut ops = self.0.graph.body.nodes().iter().map(|node| node.op.as_str());
        let has_variables = ops.any(|op| matches!(op, "VarHandleOp" | "VariableV2" | "Variable"));
        let index = self.0.saver.iter().filter(|_| has_variables).map(|saver| saver.index_file());
        index.chain(self.0.assets.iter().map(|asset| asset.path.clone())).find(|file| !file.exists())
    }
}
