//! What is on disk.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use tensorkiln_error::Result;
use tensorkiln_graph::read_error;
use walkdir::WalkDir;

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
    ["saved_model.pb", "saved_model.pbtxt"].iter().any(|name| folder.join(name).exists())
}

/// The files in a folder and below it, with their sizes and times. It changes while the folder is copied.
#[derive(PartialEq)]
pub struct Stamp(Vec<(PathBuf, u64, Option<SystemTime>)>);

impl Stamp {
    pub fn of(folder: &Path) -> Self {
        let files =
            WalkDir::new(folder).follow_links(true).sort_by_file_name().into_iter().filter_map(|entry| {
                let entry = entry.ok().filter(|entry| entry.file_type().is_file())?;
                let metadata = entry.metadata().ok()?;
                Some((entry.into_path(), metadata.len(), metadata.modified().ok()))
            });
        Self(files.collect())
    }
}
