use std::fmt;
use std::path::Path;
use std::sync::Arc;

use itertools::Itertools;
use tensorkiln_device::DeviceName;
use tensorkiln_error::{Error, Result, invalid};
use tensorkiln_graph::{MetaGraph, TensorInfo};
use tensorkiln_limits::Budget;

use crate::limits::applied;
use crate::session::Session;
use crate::{Channel, DeviceTensor, Options, Signature, Tensor, TensorSpec};

/// A loaded model, with its variables, tables and compiled code. Threads may share it, and so do its clones.
#[derive(Clone)]
pub struct Model {
    pub(crate) session: Arc<Session>,
    signatures: Arc<[Signature]>,
}

impl Model {
    /// Loads a model with the default [`Options`].
    ///
    /// `path` is a SavedModel's folder or its `saved_model.pb`, a folder of numbered versions (the highest is
    /// taken), a frozen graph in binary or text form, or a `.meta` file beside its checkpoint. Some weights are
    /// read only when a call first needs them, and it fails if their file has been overwritten; see [`Options::preload`].
    pub fn load(path: impl AsRef<Path>) -> Result<Self> {
        Self::load_with(path, &Options::new())
    }

    /// As [`Self::load`], with options.
    pub fn load_with(path: impl AsRef<Path>, options: &Options) -> Result<Self> {
        Self::start(MetaGraph::load(path.as_ref(), options.tags.as_deref())?, options, applied())
    }

    /// Loads a `GraphDef`, in binary or text form, from memory.
    pub fn from_graph_def(graph_def: impl Into<Vec<u8>>, options: &Options) -> Result<Self> {
        Self::start(MetaGraph::from_graph_def(graph_def.into().into())?, options, applied())
    }

    pub(crate) fn start(model: MetaGraph, options: &Options, outer: Budget) -> Result<Self> {
        let session = Arc::new(Session::start(&model, options, outer)?);
        let signatures =
            model.signatures.into_iter().map(|(name, def)| Signature::new(name, def, session.clone()));
        Ok(Self { signatures: signatures.collect(), session })
    }

    /// Sorted by name. A frozen graph has none.
    pub fn signatures(&self) -> &[Signature] {
        &self.signatures
    }

    /// The signature of this name.
    pub fn signature(&self, name: &str) -> Result<&Signature> {
        let found = self.signatures.iter().find(|signature| signature.name() == name);
        found.ok_or_else(|| self.no_signature(name))
    }

    /// The signature `serving_default`, or else the only one.
    pub fn default_signature(&self) -> Result<&Signature> {
        match self.signatures() {
            [only] => Ok(only),
            _ => self.signature("serving_default"),
        }
    }

    fn no_signature(&self, name: &str) -> Error {
        if self.signatures.is_empty() {
            let functions = listing("; its functions are", self.function_names().into_iter().flatten());
            if !functions.is_empty() {
                return invalid!("the model has no signatures{functions}");
            }
            let body = &self.session.graph.body;
            let outputs = body.likely_outputs().into_iter().map(|port| body.name_of(port));
            let hint = listing("; its likely outputs are", outputs);
            return invalid!("the model has no signatures, so name the tensors to fetch{hint}");
        }
        let names = self.signatures.iter().map(Signature::name).format(", ");
        invalid!("the model has no signature {name:?}; its signatures are: {names}")
    }

    /// Computes the tensors named in `fetches` and runs the nodes in `targets`, as TensorFlow 1's `Session.run`.
    ///
    /// Any tensor may be fed, and only what is then still needed runs. `name` is short for `name:0`.
    pub fn run(&self, fetches: &[&str], feeds: &[(&str, Tensor)], targets: &[&str]) -> Result<Vec<Tensor>> {
        self.run_within(fetches, feeds, targets, applied())
    }

    pub(crate) fn run_within(
        &self,
        fetches: &[&str],
        feeds: &[(&str, Tensor)],
        targets: &[&str],
        outer: Budget,
    ) -> Result<Vec<Tensor>> {
        let values =
            feeds.iter().map(|(name, tensor)| self.feed(name)?.accept(tensor.clone())).try_collect()?;
        let names = feeds.iter().map(|(name, _)| *name).collect_vec();
        let results = self.session.call(outer, |context| {
            self.session.runtime.prepare(&names, fetches, targets, context.budget)?.call(values, context)
        });
        Ok(results?.into_iter().map(Tensor).collect())
    }

    /// As [`Self::run`], but the feeds are on a device, and each result stays on the one that computed it.
    pub fn run_on_device(
        &self,
        fetches: &[&str],
        feeds: &[(&str, DeviceTensor)],
        targets: &[&str],
    ) -> Result<Vec<DeviceTensor>> {
        self.run_on_device_within(fetches, feeds, targets, applied())
    }

    pub(crate) fn run_on_device_within(
        &self,
        fetches: &[&str],
        feeds: &[(&str, DeviceTensor)],
        targets: &[&str],
        outer: Budget,
    ) -> Result<Vec<DeviceTensor>> {
        let values = feeds
            .iter()
            .map(|(name, tensor)| self.feed(name)?.accept_on_device(tensor.clone()))
            .try_collect()?;
        let names = feeds.iter().map(|(name, _)| *name).collect_vec();
        let results = self.session.call(outer, |context| {
            self.session
                .runtime
                .prepare(&names, fetches, targets, context.budget)?
                .call_on_device(values, context)
        });
        Ok(results?.into_iter().map(DeviceTensor).collect())
    }

    /// Puts a tensor on the model's device, or on the one named, such as `/device:TPU:1`.
    ///
    /// The CPU and virtual devices share the tensor's memory.
    pub fn to_device(&self, tensor: Tensor, device: Option<&str>) -> Result<DeviceTensor> {
        tensorkiln_device::DeviceTensor::upload(&self.device(device)?, &tensor.0.detached()?)
            .map(DeviceTensor)
    }

    /// As [`Self::to_device`], for a tensor that is on that device or on another one.
    pub fn copy_to_device(&self, tensor: &DeviceTensor, device: Option<&str>) -> Result<DeviceTensor> {
        tensor.0.copy_to(&self.device(device)?).map(DeviceTensor)
    }

    pub(crate) fn device(&self, name: Option<&str>) -> Result<Arc<dyn tensorkiln_device::Device>> {
        let devices = self.session.runtime.devices();
        match DeviceName::parse(name.unwrap_or_default())? {
            Some(name) => devices.named(&name),
            None => Ok(devices.default_device().clone()),
        }
    }

    /// The host's end of the channel whose ops have this `tensor_name`.
    pub fn channel(&self, name: &str) -> Result<Channel> {
        self.session.runtime.channel(name).map(Channel)
    }

    /// Writes the variables as a checkpoint that TensorFlow restores: `PREFIX.index` and `PREFIX.data-*`.
    ///
    /// An older checkpoint there is replaced all at once. Other threads may go on calling the model.
    pub fn save_checkpoint(&self, prefix: impl AsRef<Path>) -> Result<()> {
        self.session.save_checkpoint(prefix.as_ref(), applied())
    }

    /// Gives the variables and mutable tables the values of a checkpoint, such as one that [`Self::save_checkpoint`] or
    /// TensorFlow wrote for this model. It is read whole, so its files may then change.
    ///
    /// If it lacks a variable, or has one in another type or shape, this fails and changes nothing.
    pub fn restore_checkpoint(&self, prefix: impl AsRef<Path>) -> Result<()> {
        self.session.restore_checkpoint(prefix.as_ref(), applied())
    }

    /// What calls have changed since loading: variables, tables, and how far seeded random ops have come. The rest is
    /// left out, so a model that has only answered gives a few bytes.
    pub fn snapshot(&self) -> Result<Vec<u8>> {
        self.session.snapshot(applied())
    }

    /// Makes a model that has just been loaded carry on from a [snapshot](Self::snapshot), of this release or an
    /// earlier one. It fails if what the snapshot left out is no longer what the files hold.
    pub fn resume(self, snapshot: &[u8]) -> Result<Self> {
        self.session.resume(snapshot, applied()).map(|()| self)
    }

    /// What the graph declares of a tensor that is fed by name.
    fn feed(&self, name: &str) -> Result<TensorSpec> {
        let body = &self.session.graph.body;
        let spec = |port| TensorSpec(TensorInfo::of_port(body, port));
        body.port_named(name).map(spec).map_err(|error| {
            let hint = listing("; its placeholders are", body.placeholders().map(spec));
            Error::new(error.kind(), format!("{}{hint}", error.message()))
        })
    }
}

/// The first few items after a heading, or nothing if there are none.
pub(crate) fn listing(heading: &str, mut items: impl Iterator<Item: fmt::Display>) -> String {
    let shown = items.by_ref().take(20).join(", ");
    let more = if items.next().is_some() { ", ..." } else { "" };
    if shown.is_empty() { shown } else { format!("{heading}: {shown}{more}") }
}

impl fmt::Debug for Model {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("Model").field("signatures", &self.signatures).finish_non_exhaustive()
    }
}
