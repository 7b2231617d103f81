//! A graph in the runtime, with its variables restored and its tables filled.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::Bytes;
use itertools::Itertools;
use tensorkiln_error::{Error, Result};
use tensorkiln_graph::{Files, Graph, MetaGraph};
use tensorkiln_hlo::Context;
use tensorkiln_limits::Budget;
use tensorkiln_runtime::SessionOptions;
use tensorkiln_tensor::{ByteString, Tensor};

use crate::hooks::Hooks;
use crate::{Limits, Options};

pub(crate) struct Session {
    pub graph: Arc<Graph>,
    /// The contents of the graph's file.
    source: Bytes,
    pub runtime: tensorkiln_runtime::Session,
    limits: Limits,
    hooks: Hooks,
    /// The tensors that the graph's saver takes and gives.
    saver: Option<(String, String)>,
    /// As in TensorFlow, a model loads without its checkpoint, since some calls may not need it.
    missing_checkpoint: Option<PathBuf>,
}

impl Session {
    pub fn start(model: &MetaGraph, options: &Options, outer: Budget) -> Result<Self> {
        let budget = &outer.within(&options.limits.0);
        let files = Files::of_model(model, options.allowed_folders.clone(), options.preload, budget)?;
        let runtime_options = SessionOptions { files, ..options.for_runtime()? };
        let session = Self {
            graph: model.graph.clone(),
            source: model.source.clone(),
            runtime: tensorkiln_runtime::Session::new(model.graph.clone(), runtime_options),
            limits: options.limits.clone(),
            hooks: options.hooks.clone(),
            saver: model
                .saver
                .as_ref()
                .map(|saver| (saver.filename_tensor.clone(), saver.save_tensor.clone())),
            missing_checkpoint: model
                .saver
                .as_ref()
                .map(|saver| saver.index_file())
                .filter(|index| !index.exists()),
        };
        let assets: Vec<_> =
            model.assets.iter().map(|asset| (asset.tensor.as_str(), asset.path.as_path())).collect();
        if let (Some(saver), None) = (&model.saver, &session.missing_checkpoint) {
            let paths =
                [&assets[..], &[(saver.filename_tensor.as_str(), saver.checkpoint.as_path())]].concat();
            let restored = session.run_with_paths(&paths, &[&saver.restore_op], budget);
            restored.map_err(|error| error.note("while", "restoring the model's variables"))?;
        }
        if let Some(prefix) = &model.checkpoint_by_name {
            let restored = session.runtime.restore_by_name(prefix, &model.variable_parts, budget);
            restored.map_err(|error| error.note("while", "restoring the model's variables"))?;
        }
        // What the init op assigns may be random, so a snapshot carries it.
        session.runtime.host().mark_variables_loaded();
        if !model.init_ops.is_empty() {
            let initialised = session.run_with_paths(
                &assets,
                &model.init_ops.iter().map(String::as_str).collect_vec(),
                budget,
            );
            initialised
                .map_err(|error| session.explain(error).note("while", "running the model's init op"))?;
        }
        session.runtime.host().mark_tables_loaded();
        Ok(session)
    }

    fn run_with_paths(&self, paths: &[(&str, &Path)], targets: &[&str], budget: &Budget) -> Result<()> {
        let as_tensor = |path: &Path| Tensor::scalar(ByteString::from(path.as_os_str().as_encoded_bytes()));
        let feeds = paths.iter().unique_by(|(name, _)| name).map(|&(name, path)| (name, as_tensor(path)));
        let (names, values): (Vec<_>, _) = feeds.unzip();
        self.runtime
            .prepare_setup(&names, targets, budget)?
            .call(values, &self.hooks.context(budget))
            .map(drop)
    }

    /// Runs one call of the model, within its own limits and the `outer` ones.
    #[inline]
    pub fn call<T>(&self, outer: Budget, work: impl FnOnce(&Context) -> Result<T>) -> Result<T> {
        work(&self.hooks.context(&outer.within(&self.limits.0))).map_err(|error| self.explain(error))
    }

    pub fn save_checkpoint(&self, prefix: &Path, outer: Budget) -> Result<()> {
        let saver = self.saver.as_ref().map(|(filename, saved)| (filename.as_str(), saved.as_str()));
        self.call(outer, |context| self.runtime.save_checkpoint(prefix, saver, context))
    }

    pub fn snapshot(&self, outer: Budget) -> Result<Vec<u8>> {
        self.runtime.host().snapshot(&self.graph, &self.source, &outer.within(&self.limits.0))
    }

    pub fn resume(&self, snapshot: &[u8], outer: Budget) -> Result<()> {
        self.runtime.host().resume(&self.graph, &self.source, snapshot, &outer.within(&self.limits.0))
    }

    /// Adds the likely cause of a failed call, where loading saw one coming.
    fn explain(&self, error: Error) -> Error {
        match &self.missing_checkpoint {
            Some(index) => error.note(
                "note",
                format_args!(
                    "no variable was restored, as {} is missing; copy the whole model",
                    index.display()
                ),
            ),
            None => error,
        }
    }
}
