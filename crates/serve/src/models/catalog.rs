//! The table in which requests find a version, and the states of versions.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::RwLock;
use tokio::sync::watch;

use super::Version;
use crate::config::ModelConfig;
use crate::metrics::METRICS;
use crate::proto::ModelSpec;
use crate::status::{Result, Status, status};

/// How many of a model's versions that are not served have their state remembered.
const HISTORY: usize = 100;

pub type Versions = BTreeMap<i64, Arc<Version>>;

#[derive(Default)]
pub struct Catalog {
    models: RwLock<BTreeMap<String, Model>>,
    /// Whether the server is stopping. It also wakes its receivers when the versions may have changed.
    pub is_closing: watch::Sender<bool>,
}

#[derive(Default)]
struct Model {
    is_configured: bool,
    served: Versions,
    labels: BTreeMap<String, i64>,
    others: BTreeMap<i64, Standing>,
}

/// With the numbers of `ModelVersionStatus.State`.
#[derive(Clone, Copy, PartialEq)]
pub enum State {
    Loading = 20,
    Available = 30,
    Unloading = 40,
    End = 50,
}

#[derive(Clone)]
pub struct Standing {
    pub state: State,
    /// Why the version did not load.
    pub error: Option<Status>,
}

impl State {
    pub fn name(self) -> &'static str {
        match self {
            Self::Loading => "LOADING",
            Self::Available => "AVAILABLE",
            Self::Unloading => "UNLOADING",
            Self::End => "END",
        }
    }
}

impl Catalog {
    pub fn has_model(&self, name: &str) -> bool {
        self.models.read().contains_key(name)
    }

    /// The version that the spec names, or else the highest.
    pub fn find(&self, spec: &ModelSpec) -> Result<Arc<Version>> {
        let (models, name) = (self.models.read(), &spec.name);
        let model = models.get(name);
        let number = number(model, spec)?;
        let found = model.and_then(|model| match number {
            Some(number) => model.served.get(&number),
            None => model.served.values().next_back(),
        });
        // Clients match these messages.
        found.cloned().ok_or_else(|| match number {
            Some(number) => status!(NotFound, "Servable not found for request: Specific({name}, {number})"),
            None => status!(NotFound, "Servable not found for request: Latest({name})"),
        })
    }

    /// The version that the spec names, or else all, the highest first.
    pub fn standings(&self, spec: &ModelSpec) -> Result<Vec<(i64, Standing)>> {
        let (models, name) = (self.models.read(), &spec.name);
        let model = models.get(name);
        let number = number(model, spec)?;
        let mut all = model.map(|model| model.others.clone()).unwrap_or_default();
        let served = model.iter().flat_map(|model| model.served.keys());
        all.extend(served.map(|&number| (number, Standing { state: State::Available, error: None })));
        all.retain(|&known, _| number.is_none_or(|number| number == known));
        match number {
            _ if !all.is_empty() => Ok(all.into_iter().rev().collect()),
            Some(number) => Err(status!(NotFound, "Could not find version {number} of model {name}")),
            None => Err(status!(NotFound, "Could not find any versions of model {name}")),
        }
    }

    /// Fails unless every model has a version to serve.
    pub fn check_ready(&self) -> Result<()> {
        match self.models.read().iter().find(|(_, model)| model.is_configured && model.served.is_empty()) {
            Some((name, _)) => Err(status!(Unavailable, "model {name} has no version to serve")),
            None => Ok(()),
        }
    }

    pub(super) fn served(&self, name: &str) -> Versions {
        self.models.read().get(name).map(|model| model.served.clone()).unwrap_or_default()
    }

    /// Changes a model's versions and labels at one stroke. With no config, the model is withdrawn.
    pub(super) fn publish(&self, name: &str, config: Option<&ModelConfig>, served: Versions) {
        let mut models = self.models.write();
        let model = models.entry(name.to_owned()).or_default();
        for &number in model.served.keys().filter(|number| !served.contains_key(number)) {
            model.others.insert(number, Standing { state: State::Unloading, error: None });
            METRICS.set_served(name, number, false);
        }
        for &number in served.keys() {
            model.others.remove(&number);
            METRICS.set_served(name, number, true);
        }
        model.served = served;
        model.is_configured = config.is_some();
        model.labels = config.map(|config| config.labels.clone()).unwrap_or_default();
        drop(models);
        self.is_closing.send_modify(|_| {});
    }

    /// Has no effect on a number that is served.
    pub(super) fn set_state(&self, name: &str, number: i64, state: State, error: Option<Status>) {
        let mut models = self.models.write();
        let model = models.entry(name.to_owned()).or_default();
        if !model.served.contains_key(&number) {
            if model.others.len() >= HISTORY {
                model.others.pop_first();
            }
            model.others.insert(number, Standing { state, error });
        }
    }
}

fn number(model: Option<&Model>, spec: &ModelSpec) -> Result<Option<i64>> {
    match &spec.version_label {
        _ if spec.name.is_empty() => Err(status!(InvalidArgument, "ModelSpec has no name specified.")),
        None => Ok(spec.version),
        Some(label) => match model.and_then(|model| model.labels.get(label)) {
            Some(&number) => Ok(Some(number)),
            None => Err(status!(InvalidArgument, "Unrecognized servable version label: {label}")),
        },
    }
}
