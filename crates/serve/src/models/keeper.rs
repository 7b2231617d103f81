//! The thread that keeps the catalog in step with the config and the folders.
//!
//! New versions are loaded and warmed beside the old ones, and only then published. An old one is freed here too,
//! once its last request has ended.

use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use tensorkiln_error::bad_model;
use tokio::sync::oneshot;
use tracing::{info, warn};

use super::catalog::{State, Versions};
use super::folder::{self, Stamp};
use super::{Catalog, Version, heap, warmup};
use crate::Flags;
use crate::config::{ModelConfig, Policy};
use crate::metrics::METRICS;
use crate::status::{Code, Result, Status, status};

/// How often the thread looks whether anything is due.
const TICK: Duration = Duration::from_millis(50);

type Reload = (Vec<ModelConfig>, oneshot::Sender<Result<()>>);

/// Hands configs to the [`Keeper`].
pub struct Reloads(mpsc::Sender<Reload>);

impl Reloads {
    /// Serves these models and no others, or else changes nothing.
    pub async fn apply(&self, models: Vec<ModelConfig>) -> Result<()> {
        let (reply, outcome) = oneshot::channel();
        _ = self.0.send((models, reply));
        outcome.await.map_err(|_| status!(Internal, "the thread that loads models has ended"))?
    }
}

pub struct Keeper {
    flags: Flags,
    catalog: Arc<Catalog>,
    reloads: mpsc::Receiver<Reload>,
    /// Absent until the first is applied.
    config: Option<Vec<ModelConfig>>,
    /// Every version in memory, whether it is served or not.
    loaded: Vec<Arc<Version>>,
    /// By model and folder.
    failures: HashMap<(String, PathBuf), Failure>,
    /// The last warning on each subject, so that none is repeated at every poll.
    warnings: HashMap<String, String>,
}

struct Failure {
    error: Status,
    files: Stamp,
    retries: i64,
    when: Instant,
}

impl Keeper {
    pub fn new(flags: Flags, catalog: Arc<Catalog>) -> (Self, Reloads) {
        let (sender, reloads) = mpsc::channel();
        let (loaded, failures, warnings) = Default::default();
        (Self { flags, catalog, reloads, config: None, loaded, failures, warnings }, Reloads(sender))
    }

    /// Returns when the [`Reloads`] is dropped.
    pub fn run(mut self) {
        let (mut folders_seen, mut config_seen) = (Instant::now(), Instant::now());
        loop {
            match self.reloads.recv_timeout(TICK) {
                Ok((models, reply)) => _ = reply.send(self.apply(models)),
                Err(mpsc::RecvTimeoutError::Timeout) => {}
                Err(mpsc::RecvTimeoutError::Disconnected) => return,
            }
            if is_due(&mut config_seen, self.flags.config_poll()) {
                self.poll_config();
            }
            if is_due(&mut folders_seen, self.flags.folder_poll()) {
                self.poll_folders();
            }
            self.free_unused();
        }
    }

    fn apply(&mut self, models: Vec<ModelConfig>) -> Result<()> {
        let chosen = models.iter().map(|model| {
            let versions = self.choose(model)?;
            self.check_start(model, &versions)?;
            Ok(versions)
        });
        for (versions, model) in chosen.collect::<Result<Vec<_>>>()?.into_iter().zip(&models) {
            self.catalog.publish(&model.name, Some(model), versions);
        }
        for old in self.config.iter().flatten().filter(|old| models.iter().all(|new| new.name != old.name)) {
            self.catalog.publish(&old.name, None, Versions::new());
        }
        self.config = Some(models);
        Ok(())
    }

    /// Whether a model's new config may take effect with these versions.
    fn check_start(&self, model: &ModelConfig, versions: &Versions) -> Result<()> {
        let ModelConfig { name, base_path, .. } = model;
        if versions.is_empty() {
            let absent = status!(NotFound, "{} has no version of model {name} to serve", base_path.display());
            self.flags.folder_poll().map(|_| warn!("{absent}; waiting for one")).ok_or(absent)?;
        }
        let Some(config) = &self.config else { return Ok(()) };
        let no_labels = BTreeMap::new();
        let old = config.iter().find(|old| old.name == *name).map_or(&no_labels, |old| &old.labels);
        let mut moved = model.labels.iter().filter(|&(label, number)| old.get(label) != Some(number));
        match moved.find(|(_, number)| !versions.contains_key(number)) {
            Some((label, number)) if !self.flags.allow_version_labels_for_unavailable_models => Err(status!(
                FailedPrecondition,
                "label {label:?} is for version {number} of model {name}, which is not available"
            )),
            _ => Ok(()),
        }
    }

    fn poll_config(&mut self) {
        let outcome = match ModelConfig::from_flags(&self.flags) {
            Ok(models) if self.config.as_ref().is_none_or(|config| *config == models) => Ok(()),
            Ok(models) => self.apply(models),
            Err(error) => Err(error.into()),
        };
        self.report("keeping the old config", outcome);
    }

    fn poll_folders(&mut self) {
        for model in self.config.clone().unwrap_or_default() {
            let outcome =
                self.choose(&model).map(|chosen| self.catalog.publish(&model.name, Some(&model), chosen));
            self.report(&format!("keeping the versions of model {}", model.name), outcome);
        }
        self.failures.retain(|(_, folder), _| folder.exists());
    }

    /// The versions that the policy asks for, passing over those that do not load. Fails if none does.
    fn choose(&mut self, model: &ModelConfig) -> Result<Versions> {
        let served = self.catalog.served(&model.name);
        let (mut chosen, mut first_error) = (Versions::new(), None);
        for (number, path) in folder::versions(&model.base_path)?.into_iter().rev() {
            match &model.policy {
                Policy::Latest(count) if chosen.len() == *count => break,
                Policy::Specific(numbers) if !numbers.contains(&number) => continue,
                _ => {}
            }
            let version = match served.get(&number).filter(|version| version.path == path) {
                Some(version) if version.has_same_assets() => Ok(version.clone()),
                Some(version) => self.load(&model.name, number, path).or_else(|_| Ok(version.clone())),
                None => self.load(&model.name, number, path),
            };
            match version {
                Ok(version) => _ = chosen.insert(number, version),
                Err(error) => _ = first_error.get_or_insert(error),
            }
        }
        first_error.filter(|_| chosen.is_empty()).map_or(Ok(chosen), Err)
    }

    /// A version that failed is tried again as soon as its files change, and otherwise only now and then.
    fn load(&mut self, name: &str, number: i64, path: PathBuf) -> Result<Arc<Version>> {
        let (files, key) = (Stamp::of(&path), (name.to_owned(), path));
        let mut retries = 0;
        if let Some(failure) = self.failures.get(&key).filter(|failure| failure.files == files) {
            let pause = Duration::from_micros(self.flags.load_retry_interval_micros);
            if failure.retries >= self.flags.max_num_load_retries || failure.when.elapsed() < pause {
                return Err(failure.error.clone());
            }
            retries = failure.retries + 1;
        }
        self.catalog.set_state(name, number, State::Loading, None);
        let start = Instant::now();
        let outcome = self.load_and_warm(name, number, &key.1, &files);
        heap::release_free_pages();
        METRICS.load_ended(name, outcome.as_ref().map_or_else(|error| error.code, |_| Code::Ok));
        match outcome {
            Ok(version) => {
                info!("loaded version {number} of model {name} in {:.2?}", start.elapsed());
                self.failures.remove(&key);
                self.loaded.push(version.clone());
                Ok(version)
            }
            Err(cause) => {
                let error = Status::new(cause.code, format!("version {number} of model {name}: {cause}"));
                warn!("cannot load {error}");
                self.catalog.set_state(name, number, State::End, Some(cause));
                self.failures
                    .insert(key, Failure { error: error.clone(), files, retries, when: Instant::now() });
                Err(error)
            }
        }
    }

    fn load_and_warm(&self, name: &str, number: i64, path: &Path, files: &Stamp) -> Result<Arc<Version>> {
        let attempt = || {
            let version = Arc::new(Version::load(name, number, path, &self.flags)?);
            if self.flags.enable_model_warmup {
                warmup::run(&version, &self.flags)?;
            }
            match Stamp::of(path) == *files {
                true => Ok(version),
                false => Err(bad_model!("{} is still being written", path.display()).into()),
            }
        };
        let caught = std::panic::catch_unwind(std::panic::AssertUnwindSafe(attempt));
        caught.unwrap_or_else(|_| Err(status!(Internal, "loading panicked")))
    }

    fn free_unused(&mut self) {
        for version in self.loaded.extract_if(.., |version| Arc::strong_count(version) == 1) {
            let (name, number) = (version.name.clone(), version.number);
            drop(version);
            heap::release_free_pages();
            self.catalog.set_state(&name, number, State::End, None);
            info!("unloaded version {number} of model {name}");
        }
    }

    fn report(&mut self, subject: &str, outcome: Result<()>) {
        match outcome {
            Ok(()) => _ = self.warnings.remove(subject),
            Err(error) if self.warnings.get(subject) == Some(&error.message) => {}
            Err(error) => {
                warn!("{subject}: {error}");
                self.warnings.insert(subject.to_owned(), error.message);
            }
        }
    }
}

fn is_due(last: &mut Instant, period: Option<Duration>) -> bool {
    let is_due = period.is_some_and(|period| last.elapsed() >= period);
    if is_due {
        *last = Instant::now();
    }
    is_due
}
