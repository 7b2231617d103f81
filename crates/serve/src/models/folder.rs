//! What is on disk.

use std::collections::BTreeMap;
use std::fs::Metadata;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use tensorkiln::Result;
use tensorkiln::unstable::files::read_error;
use walkdir::WalkDir;

use crate::config::OWN_BATCHING_FILE;

pub const GRAPHS: [&str; 2] = ["saved_model.pb", "saved_model.pbtxt"];
pub const INDEX: &str = "variables/variables.index";
pub const FINGERPRINT: &str = "fingerprint.pb";
pub const ASSETS: &str = "assets";

/// The subfolders whose names are numbers. With none, a SavedModel in the folder itself is version 1.
pub fn versions(base_path: &Path) -> Result<BTreeMap<i64, PathBuf>> {
    let entries = base_path.read_dir().map_err(|error| read_error(base_path, error))?;
    let numbered = entries.filter_map(|entry| {
        let path = entry.ok()?.path();
        Some((path.file_name()?.to_str()?.parse().ok()?, path)).filter(|(_, path)| path.is_dir())
    });
    let mut versions: BTreeMap<_, _> = numbered.collect();
    if versions.is_empty() && has_graph(base_path) {
        versions.insert(1, base_path.into());
    }
    Ok(versions)
}

pub fn has_graph(folder: &Path) -> bool {
    GRAPHS.iter().any(|name| folder.join(name).exists())
}

/// The files of the export in a folder, by their paths from there. It changes whenever one of them is written.
#[derive(Clone, Default, PartialEq)]
pub struct Stamp(pub BTreeMap<PathBuf, FileStamp>);

#[derive(Clone, Copy, PartialEq)]
pub struct FileStamp {
    pub length: u64,
    /// When it was written here. A copy can keep a file's time of modification, but not this one.
    pub changed: SystemTime,
    inode: u64,
}

impl Stamp {
    pub fn of(folder: &Path) -> Self {
        let roots =
            GRAPHS.into_iter().chain([FINGERPRINT, OWN_BATCHING_FILE, "variables", ASSETS, "assets.extra"]);
        let entries = roots.flat_map(|root| WalkDir::new(folder.join(root)).follow_links(true));
        let files = entries.filter_map(|entry| {
            let entry = entry.ok()?;
            let metadata = entry.metadata().ok().filter(Metadata::is_file)?;
            Some((entry.path().strip_prefix(folder).ok()?.into(), FileStamp::new(&metadata)))
        });
        Self(files.collect())
    }

    /// Several, if the clock cannot tell them apart.
    pub fn last_written(&self) -> impl Iterator<Item = &Path> {
        let last = self.0.values().map(|file| file.changed).max();
        self.0.iter().filter(move |(_, file)| Some(file.changed) == last).map(|(path, _)| path.as_path())
    }
}

impl FileStamp {
    #[cfg(unix)]
    fn new(file: &Metadata) -> Self {
        use std::os::unix::fs::MetadataExt;

        let changed = std::time::Duration::new(file.ctime().max(0) as u64, file.ctime_nsec() as u32);
        Self { length: file.len(), changed: SystemTime::UNIX_EPOCH + changed, inode: file.ino() }
    }

    #[cfg(not(unix))]
    fn new(file: &Metadata) -> Self {
        Self { length: file.len(), changed: file.modified().unwrap_or(SystemTime::UNIX_EPOCH), inode: 0 }
    }
}
