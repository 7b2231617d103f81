//! One version of a model, in memory.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use tensorkiln::{Limits, Options, internal};
use tensorkiln_error::{Result, bad_model};
use tensorkiln_graph::MetaGraph;
use tensorkiln_runtime::Callable;

use super::Signature;
use super::folder;
use super::signature::tensor_names;
use crate::Flags;
use crate::call::DEFAULT_SIGNATURE;
use crate::proto::ModelSpec;

/// An init op that never ends must not keep later versions from loading.
const SETUP_LIMIT: Duration = Duration::from_secs(600);

pub struct Version {
    pub name: String,
    pub number: i64,
    pub path: PathBuf,
    pub signatures: Vec<Signature>,
    pub encoded_signatures: BTreeMap<String, Bytes>,
    model: tensorkiln::Model,
}

impl Version {
    pub(super) fn load(name: &str, number: i64, path: &Path, flags: &Flags) -> Result<Self> {
        if !folder::has_graph(path) {
            return Err(bad_model!("{} holds no saved_model.pb", path.display()));
        }
        let stored = MetaGraph::load(path, flags.tags().as_deref())?;
        check_complete(&stored)?;
        let (graph, defs) = (stored.graph.clone(), stored.signatures.clone());
        let encoded_signatures = stored.encoded_signatures.clone();
        let options = Options::new()
            .preload(true)
            .threads(flags.threads_per_call())
            .limits(Limits::new().timeout(SETUP_LIMIT));
        let options = flags.allowed_folders.iter().fold(options, Options::allow_folder);
        let model = internal::start(stored, &options)?;
        let signatures = defs.into_iter().map(|(name, def)| {
            let whole = internal::prepare(&model, &tensor_names(&def.inputs), &tensor_names(&def.outputs));
            Signature::new(name, def, &graph, whole)
        });
        let signatures: Vec<_> = signatures.collect();
        check_callable(&signatures)?;
        Ok(Self { name: name.into(), number, path: path.into(), signatures, encoded_signatures, model })
    }

    pub fn model_spec(&self) -> ModelSpec {
        ModelSpec { name: self.name.clone(), version: Some(self.number), ..ModelSpec::default() }
    }

    /// The call that computes the signature's outputs at these positions, and no others.
    pub fn callable(&self, signature: &Signature, outputs: &[usize]) -> Result<Arc<Callable>> {
        if outputs.len() == signature.outputs.len() {
            return signature.whole.clone();
        }
        let fetches = tensor_names(outputs.iter().map(|&position| &signature.outputs[position]));
        internal::prepare(&self.model, &tensor_names(&signature.inputs), &fetches)
    }
}

/// The assets that the graph in a folder names, by their paths from there. A graph that does not load names none.
pub(super) fn declared_assets(path: &Path, flags: &Flags) -> Vec<PathBuf> {
    let Ok(stored) = MetaGraph::load(path, flags.tags().as_deref()) else { return Vec::new() };
    let relative = |file: &Path| Some(file.strip_prefix(stored.folder.as_ref()?).ok()?.to_owned());
    stored.assets.iter().filter_map(|asset| relative(&asset.path)).collect()
}

/// A model loads without its checkpoint or its assets, but a version that lacks them is not ready to replace another.
fn check_complete(stored: &MetaGraph) -> Result<()> {
    let mut ops = stored.graph.body.nodes().iter().map(|node| node.op.as_str());
    let has_variables = ops.any(|op| matches!(op, "VarHandleOp" | "VariableV2" | "Variable"));
    let index = stored.saver.iter().filter(|_| has_variables).map(|saver| saver.index_file());
    match index.chain(stored.assets.iter().map(|asset| asset.path.clone())).find(|file| !file.exists()) {
        Some(file) => Err(bad_model!("{} is missing", file.display())),
        None => Ok(()),
    }
}

/// The default signature must be able to run, or if there is none, then some other one.
fn check_callable(signatures: &[Signature]) -> Result<()> {
    let rank = |signature: &&Signature| (signature.name == DEFAULT_SIGNATURE, signature.whole.is_ok());
    let main = signatures.iter().max_by_key(rank).ok_or_else(|| bad_model!("the model has no signatures"))?;
    main.whole.clone().map(drop).map_err(|error| error.note("signature", &main.name))
}
