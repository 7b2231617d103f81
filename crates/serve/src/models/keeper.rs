//! The thread that keeps the catalog in step with the config and the folders.
//!
//! New versions are loaded and warmed beside the old ones, and only then published. An old one is freed here too,
//! once its last request has ended.

use std::collections::hash_map::Entry;
use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use tensorkiln::unstable::stored::StoredModel;
use tokio::sync::oneshot;
use tracing::{info, warn};

use super::catalog::{State, Versions};
use super::export::Export;
use super::folder::{self, Stamp};
use super::mirror::{Downloads, Mirror};
use super::version::read_graph;
use super::watch::Watch;
use super::{Catalog, Version, heap, warmup};
use crate::config::{Batching, ModelConfig, Policy};
use crate::memory::Budget;
use crate::metrics::METRICS;
use crate::status::{Code, Result, Status, status};
use crate::{BaseOptions, Flags};

/// How often the thread looks whether anything is due.
const TICK: Duration = Duration::from_millis(50);

type Reload = (Vec<ModelConfig>, oneshot::Sender<Result<()>>);

/// A model's name, and the folder of one of its versions.
type Place = (String, PathBuf);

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
    budget: Budget,
    options: Box<BaseOptions>,
    batching: Option<Batching>,
    catalog: Arc<Catalog>,
    downloads: Downloads,
    /// By a model's name and its base path, if that is in an object store.
    mirrors: HashMap<(String, PathBuf), Mirror>,
    reloads: mpsc::Receiver<Reload>,
    /// Absent until the first is applied.
    config: Option<Vec<ModelConfig>>,
    /// Every version in memory, whether it is served or not.
    loaded: Vec<Arc<Version>>,
    /// What each version was loaded from.
    exports: HashMap<Place, Export>,
    watches: HashMap<Place, Watch>,
    failures: HashMap<Place, Failure>,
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
    pub fn new(
        flags: Flags,
        budget: Budget,
        options: Box<BaseOptions>,
        batching: Option<Batching>,
        catalog: Arc<Catalog>,
        downloads: Downloads,
    ) -> (Self, Reloads) {
        let (sender, reloads) = mpsc::channel();
        let (mirrors, loaded, exports, watches, failures, warnings) = Default::default();
        (
            Self {
                flags,
                budget,
                options,
                batching,
                catalog,
                downloads,
                mirrors,
                reloads,
                config: None,
                loaded,
                exports,
                watches,
                failures,
                warnings,
            },
            Reloads(sender),
        )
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
            let versions = self.choose(model, false)?;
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
        // Clients may be using a label that exists, so only a new one may run ahead of its version.
        let may_dangle = |label, number| match old.get(label) {
            Some(before) => before == number,
            None => self.flags.allow_version_labels_for_unavailable_models,
        };
        match model
            .labels
            .iter()
            .find(|&(label, number)| !versions.contains_key(number) && !may_dangle(label, number))
        {
            Some((label, number)) => Err(status!(
                FailedPrecondition,
                "label {label:?} is for version {number} of model {name}, which is not available"
            )),
            None => Ok(()),
        }
    }

    fn poll_config(&mut self) {
        let has_no_models = self.config.as_ref().is_some_and(Vec::is_empty);
        let outcome = match ModelConfig::from_flags(&self.flags, has_no_models) {
            Ok(models) if self.config.as_ref().is_none_or(|config| *config == models) => Ok(()),
            Ok(models) => self.apply(models),
            Err(error) => Err(error.into()),
        };
        self.report("keeping the old config", outcome);
    }

    fn poll_folders(&mut self) {
        for model in self.config.clone().unwrap_or_default() {
            let outcome = self
                .choose(&model, true)
                .map(|chosen| self.catalog.publish(&model.name, Some(&model), chosen));
            self.report(&format!("keeping the versions of model {}", model.name), outcome);
        }
        self.failures.retain(|(_, folder), _| folder.exists());
        self.watches.retain(|(_, folder), _| folder.exists());
        self.exports
            .retain(|(name, folder), _| self.loaded.iter().any(|it| it.name == *name && it.path == *folder));
    }

    /// The versions that the policy asks for, passing over those that do not load. Fails if none does.
    fn choose(&mut self, model: &ModelConfig, is_poll: bool) -> Result<Versions> {
        let served = self.catalog.served(&model.name);
        let (mut chosen, mut first_error, mut considered) = (Versions::new(), None, Vec::new());
        let versions = match self.mirror(model)? {
            Some(mirror) => mirror.versions()?,
            None => folder::versions(&model.base_path)?,
        };
        for (number, path) in versions.into_iter().rev() {
            match &model.policy {
                Policy::Latest(count) if chosen.len() == *count => break,
                Policy::Specific(numbers) if !numbers.contains(&number) => continue,
                _ => {}
            }
            considered.push(number);
            let version =
                match (served.get(&number).filter(|version| version.path == path), self.fetch(model, number))
                {
                    // A config may yet be refused, and what is renewed must be published.
                    (Some(version), _) if !is_poll => Ok(version.clone()),
                    (Some(version), Ok(())) => Ok(self.renew(version).unwrap_or_else(|| version.clone())),
                    (Some(version), Err(_)) => Ok(version.clone()),
                    (None, Ok(())) => match Stamp::of(&path) {
                        files if is_poll && self.is_arriving(&served, number, &path, &files) => continue,
                        files => self.load(&model.name, number, &path, files, false),
                    },
                    (None, Err(error)) => Err(error),
                };
            match version {
                Ok(version) => _ = chosen.insert(number, version),
                // A server that starts during a copy waits for it.
                Err(error)
                    if error.code == Code::Aborted
                        && self.config.is_none()
                        && self.flags.folder_poll().is_some() => {}
                Err(error) => _ = first_error.get_or_insert(error),
            }
        }
        if let Some(mirror) = self.mirror(model)? {
            mirror.keep_only(|number| considered.contains(&number) || served.contains_key(&number));
        }
        first_error.filter(|_| chosen.is_empty()).map_or(Ok(chosen), Err)
    }

    /// Absent if the model is in a local folder.
    fn mirror(&mut self, model: &ModelConfig) -> Result<Option<&mut Mirror>> {
        Ok(match self.mirrors.entry((model.name.clone(), model.base_path.clone())) {
            Entry::Occupied(known) => Some(known.into_mut()),
            Entry::Vacant(new) => Mirror::open(&model.base_path, &self.downloads)?.map(|it| new.insert(it)),
        })
    }

    /// Downloads what has changed of a version, if it is in an object store.
    fn fetch(&mut self, model: &ModelConfig, number: i64) -> Result<()> {
        let Some(mirror) = self.mirror(model)? else { return Ok(()) };
        let outcome = mirror.fetch(number);
        if let Err(error) = &outcome {
            self.catalog.set_state(&model.name, number, State::End, Some(error.clone()));
        }
        self.report(&format!("cannot download version {number} of model {}", model.name), outcome.clone());
        outcome
    }

    /// Loads a served version again, once another export has been copied over it.
    fn renew(&mut self, served: &Version) -> Option<Arc<Version>> {
        let Version { name, number, path, .. } = served;
        let (place, files) = ((name.clone(), path.clone()), Stamp::of(path));
        let old = self.exports.get_mut(&place).filter(|old| old.files != files)?;
        let watch = self.watches.entry(place).or_insert_with(|| Watch::new(path));
        let new = watch.replacement(old, files, &self.flags)?.clone();
        // Loading would lose what calls have done to its variables.
        if new.is_same_model(old) {
            drop(watch.take_graph(&new.files));
            *old = new;
            return None;
        }
        self.load(name, *number, path, new.files, new.is_known_whole).ok()
    }

    /// Whether a version that would take over from a served one is still being copied into an asset.
    fn is_arriving(&mut self, served: &Versions, number: i64, path: &Path, files: &Stamp) -> bool {
        let is_older = |old: &&Arc<Version>| old.number < number && old.path.exists();
        let Some(old) = served.values().next_back().filter(is_older) else { return false };
        let Some(export) = self.exports.get(&(old.name.clone(), old.path.clone())) else { return false };
        let watch = self.watches.entry((old.name.clone(), path.into())).or_insert_with(|| Watch::new(path));
        !watch.has_whole_assets(export, files.clone(), &self.flags)
    }

    /// A version that failed is tried again as soon as its files change, and otherwise only now and then.
    fn load(
        &mut self,
        name: &str,
        number: i64,
        path: &Path,
        files: Stamp,
        is_known_whole: bool,
    ) -> Result<Arc<Version>> {
        let key = (name.to_owned(), path.to_owned());
        let mut retries = 0;
        if let Some(failure) = self.failures.get(&key).filter(|failure| failure.files == files) {
            let pause = self.flags.load_retry_interval();
            if failure.retries >= self.flags.max_num_load_retries || failure.when.elapsed() < pause {
                return Err(failure.error.clone());
            }
            retries = failure.retries + 1;
        }
        self.catalog.set_state(name, number, State::Loading, None);
        let start = Instant::now();
        let graph = self.watches.get_mut(&key).and_then(|watch| watch.take_graph(&files));
        let outcome = self.load_and_warm(name, number, path, &files, graph);
        heap::release_free_pages();
        METRICS.load_ended(name, outcome.as_ref().map_or_else(|error| error.code, |_| Code::Ok));
        match outcome {
            Ok((version, mut export)) => {
                export.is_known_whole = is_known_whole;
                info!("loaded version {number} of model {name} in {:.2?}", start.elapsed());
                self.failures.remove(&key);
                self.watches.remove(&key);
                self.exports.insert(key, export);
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

    fn load_and_warm(
        &self,
        name: &str,
        number: i64,
        path: &Path,
        files: &Stamp,
        graph: Option<StoredModel>,
    ) -> Result<(Arc<Version>, Export)> {
        let attempt = || {
            let graph = graph.map_or_else(|| read_graph(path, &self.flags), Ok)?;
            let batching = self.batching.as_ref().map_or(Ok(None), |it| it.of_version(path, &self.flags))?;
            let options = (self.options)();
            let version = Arc::new(Version::load(name, number, path, graph, options, batching, &self.flags)?);
            if self.flags.enable_model_warmup {
                warmup::run(&version, &self.flags, &self.budget)?;
            }
            Ok((version, Export::read(path, files.clone())))
        };
        let caught = std::panic::catch_unwind(std::panic::AssertUnwindSafe(attempt));
        if Stamp::of(path) != *files {
            return Err(status!(Aborted, "{} is still being written", path.display()));
        }
        caught.unwrap_or_else(|_| Err(status!(Internal, "loading panicked")))
    }

    fn free_unused(&mut self) {
        let models = self.config.iter().flatten();
        self.mirrors
            .retain(|(name, path), _| models.clone().any(|it| it.name == *name && it.base_path == *path));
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
