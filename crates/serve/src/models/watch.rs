//! Decides when a folder that is being written may be loaded.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use tensorkiln::unstable::stored::StoredModel;
use tracing::warn;

use super::export::{Export, Progress};
use super::folder::{ASSETS, Stamp};
use super::version::read_graph;
use crate::Flags;

/// How long files must lie still before they are read at all.
const SETTLING: Duration = Duration::from_millis(500);

/// The files in one folder, since they last changed.
pub struct Watch {
    folder: PathBuf,
    files: Stamp,
    since: Instant,
    /// Made once they have settled.
    verdict: Option<(Export, Progress)>,
    /// If the verdict needed it. It is kept for loading.
    graph: Option<StoredModel>,
}

impl Watch {
    pub fn new(folder: &Path) -> Self {
        Self {
            folder: folder.into(),
            files: Stamp::default(),
            since: Instant::now(),
            verdict: None,
            graph: None,
        }
    }

    /// The export that has been copied over the `served` one, if the copy seems to be done.
    pub fn replacement(&mut self, served: &Export, files: Stamp, flags: &Flags) -> Option<&Export> {
        self.look(files, flags, |export, graph| {
            *graph = read_graph(&export.folder, flags).ok();
            // A graph that does not load names no assets.
            export.progress(served, &graph.as_ref().map(StoredModel::assets).unwrap_or_default())
        })
    }

    /// The graph, if it has been read from these very files.
    pub fn take_graph(&mut self, files: &Stamp) -> Option<StoredModel> {
        self.graph.take().filter(|_| self.files == *files)
    }

    /// Whether a new version may take over from the `served` one. Loading finds out if any other file is incomplete.
    pub fn has_whole_assets(&mut self, served: &Export, files: Stamp, flags: &Flags) -> bool {
        let judge = |export: &Export, _: &mut _| {
            export.cut_asset(served).map_or(Progress::Whole, |file| Progress::Partial(file.into()))
        };
        !files.last_written().any(|file| file.starts_with(ASSETS)) || self.look(files, flags, judge).is_some()
    }

    fn look(
        &mut self,
        files: Stamp,
        flags: &Flags,
        judge: impl FnOnce(&Export, &mut Option<StoredModel>) -> Progress,
    ) -> Option<&Export> {
        if files != self.files {
            *self = Self { files, ..Self::new(&self.folder) };
        }
        let (still, wait) = (self.since.elapsed(), flags.partial_copy_wait());
        if still < SETTLING {
            return None;
        }
        let (export, progress) = self.verdict.get_or_insert_with(|| {
            let mut export = Export::read(&self.folder, self.files.clone());
            let progress = judge(&export, &mut self.graph);
            export.is_known_whole = progress == Progress::Whole;
            let folder = self.folder.display();
            match &progress {
                Progress::Whole | Progress::Resumed => {}
                Progress::Partial(file) => {
                    warn!("{folder} seems half copied: waiting up to {wait:?} for {}", file.display());
                }
                Progress::Mixed => {
                    warn!("{folder} is half copied: waiting for the checkpoint that its fingerprint names")
                }
            }
            (export, progress)
        });
        match progress {
            Progress::Whole | Progress::Resumed => Some(export),
            Progress::Partial(_) => (still >= wait).then_some(export),
            Progress::Mixed => None,
        }
    }
}
