//! A graph in the runtime, with its variables restored and its tables filled.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::Bytes;
use itertools::Itertools;
use tensorkiln_error::{Error, Result};
use tensorkiln_graph::{Asset, Files, Graph, MetaGraph, Objects, Saver, VariablePart};
use tensorkiln_hlo::Context;
use tensorkiln_limits::Budget;
use tensorkiln_runtime::SessionOptions;
use tensorkiln_tensor::{ByteString, Tensor};

use crate::hooks::Hooks;
use crate::{Limits, Options};

pub(crate) struct Session {
    pub graph: Arc<Graph>,
    pub objects: Option<Arc<Objects>>,
    /// The contents of the graph's file.
    source: Bytes,
    pub runtime: tensorkiln_runtime::Session,
    limits: Limits,
    hooks: Hooks,
    saver: Option<Saver>,
    /// For a graph that has no saver.
    variable_parts: Vec<VariablePart>,
    /// Fed to the restore op and the init ops.
    assets: Vec<Asset>,
    /// As in TensorFlow, a model loads without its checkpoint, since some calls may not need it.
    missing_checkpoint: Option<PathBuf>,
}

impl Session {
    pub fn start(model: &MetaGraph, options: &Options, outer: Budget) -> Result<Self> {
        let budget = &outer.within(&options.limits.0);
        let files = Files::of_model(model, options.allowed_folders.clone(), options.preload, budget)?;
        let runtime_options = SessionOptions {
            files: files.with_writable(&options.writable_folders),
            ..options.for_runtime()?
        };
        let session = Self {
            graph: model.graph.clone(),
            objects: model.objects.clone(),
            source: model.source.clone(),
            runtime: tensorkiln_runtime::Session::new(model.graph.clone(), runtime_options),
            limits: options.limits.clone(),
            hooks: options.hooks.clone(),
            saver: model.saver.clone(),
            variable_parts: model.variable_parts.clone(),
            assets: model.assets.clone(),
            missing_checkpoint: model
                .saver
                .as_ref()
                .map(|saver| saver.index_file())
                .filter(|index| !index.exists()),
        };
        let own_checkpoint =
            model.saver.as_ref().map(|saver| &saver.checkpoint).or(model.checkpoint_by_name.as_ref());
        if let (Some(prefix), None) = (own_checkpoint, &session.missing_checkpoint) {
            session.restore(&session.runtime, prefix, budget)?;
        }
        // What the init op assigns may be random, so a snapshot carries it.
        session.runtime.host().mark_variables_loaded();
        if !model.init_ops.is_empty() {
            let targets = model.init_ops.iter().map(String::as_str).collect_vec();
            let initialised = session.run_with_paths(&session.runtime, None, &targets, budget);
            initialised
                .map_err(|error| session.explain(error).note("while", "running the model's init op"))?;
        }
        session.runtime.host().mark_tables_loaded();
        Ok(session)
    }

    /// Runs some nodes, fed with the paths of the assets and perhaps another.
    fn run_with_paths(
        &self,
        runtime: &tensorkiln_runtime::Session,
        another: Option<(&str, &Path)>,
        targets: &[&str],
        budget: &Budget,
    ) -> Result<()> {
        let as_tensor = |path: &Path| Tensor::scalar(ByteString::from(path.as_os_str().as_encoded_bytes()));
        let paths =
            self.assets.iter().map(|asset| (asset.tensor.as_str(), asset.path.as_path())).chain(another);
        let feeds = paths.unique_by(|&(name, _)| name).map(|(name, path)| (name, as_tensor(path)));
        let (names, values): (Vec<_>, _) = feeds.unzip();
        runtime.prepare_setup(&names, targets, budget)?.call(values, &self.hooks.context(budget)).map(drop)
    }

    /// `runtime` has this session's variables, and may read the checkpoint.
    fn restore(&self, runtime: &tensorkiln_runtime::Session, prefix: &Path, budget: &Budget) -> Result<()> {
        let restored = match &self.saver {
            Some(saver) => self.run_with_paths(
                runtime,
                Some((&saver.filename_tensor, prefix)),
                &[&saver.restore_op],
                budget,
            ),
            None => runtime.restore_by_name(prefix, &self.variable_parts, budget),
        };
        restored.map_err(|error| error.note("while", "restoring the model's variables"))
    }

    pub fn restore_checkpoint(&self, prefix: &Path, outer: Budget) -> Result<()> {
        let budget = &outer.within(&self.limits.0);
        self.saver
            .iter()
            .try_for_each(|saver| self.runtime.check_restorable(prefix, &saver.restore_op, budget))?;
        self.restore(
            &self.runtime.with_files(self.runtime.host().files.clone().with_checkpoint(prefix)),
            prefix,
            budget,
        )
    }

    /// Runs one call of the model, within its own limits and the `outer` ones.
    #[inline]
    pub fn call<T>(&self, outer: Budget, work: impl FnOnce(&Context) -> Result<T>) -> Result<T> {
        work(&self.hooks.context(&outer.within(&self.limits.0))).map_err(|error| self.explain(error))
    }

    pub fn save_checkpoint(&self, prefix: &Path, outer: Budget) -> Result<()> {
        let saver =
            self.saver.as_ref().map(|saver| (saver.filename_tensor.as_str(), saver.save_tensor.as_str()));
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
