//! Which files a model may read or write, and what its own must still hold when it does.

use std::fs;
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use bytes::Bytes;
use rustc_hash::{FxHashMap, FxHashSet};
use tensorkiln_error::{ErrorKind, Result, invalid};
use tensorkiln_limits::Budget;
use tensorkiln_tensor::{ByteString, Tensor};

use crate::checkpoint::{Stored, checksum};
use crate::files::{OpenFile, changed_error};
use crate::replace::write_error;
use crate::{MetaGraph, Node, read_error};

/// A model's way to the files that it names. By default it may read none, and write none.
#[derive(Clone, Default)]
pub struct Files {
    /// Canonical.
    model_dir: Option<PathBuf>,
    /// Where the graph's file really is, which differs if that is a symbolic link.
    real_dir: Option<PathBuf>,
    /// Further folders that the caller allows.
    allowed: Vec<PathBuf>,
    /// Those of them in which it may also write.
    writable: Vec<PathBuf>,
    /// The prefix of a checkpoint that the caller has named.
    checkpoint: Option<PathBuf>,
    /// Whether the model holds a copy of all that it may need.
    preloads: bool,
    /// A folder of which every file is pinned.
    assets_dir: Option<PathBuf>,
    /// The model's own files as they were when it was loaded. Any other file is an input, and may change.
    pinned: Arc<FxHashMap<PathBuf, Result<Pinned>>>,
}

enum Pinned {
    Copy(Bytes),
    Summary { len: usize, checksum: u32 },
}

impl Files {
    /// For a graph that has no files of its own.
    pub fn in_folders(allowed: Vec<PathBuf>) -> Self {
        Self { allowed, ..Self::default() }
    }

    /// Lets the model write and read in these folders too. A relative one is also known by its absolute path.
    #[must_use]
    pub fn with_writable(mut self, folders: &[PathBuf]) -> Self {
        self.writable.extend(folders.iter().cloned().chain(folders.iter().flat_map(std::path::absolute)));
        self.allowed.extend_from_slice(&self.writable);
        self
    }

    /// Lets the model read this checkpoint too, wherever it is.
    #[must_use]
    pub fn with_checkpoint(self, prefix: &Path) -> Self {
        Self { checkpoint: Some(prefix.to_owned()), ..self }
    }

    /// The checkpoint that the caller has named, if this is its prefix.
    pub(crate) fn callers_checkpoint(&self, prefix: &[u8]) -> Option<&Path> {
        self.checkpoint.as_deref().filter(|own| own.as_os_str().as_encoded_bytes() == prefix)
    }

    /// Whether what is read from a path that has been resolved must be copied at once. Only the model's own files are
    /// expected to stay as they are.
    pub(crate) fn must_copy(&self, path: &Path) -> bool {
        self.preloads || !self.model_dir.as_ref().is_some_and(|folder| inside(path, folder))
    }

    /// Checks that a graph may write a file, or files that start with this prefix, and makes the folders on the way.
    pub fn place_to_write(&self, path: &[u8]) -> Result<PathBuf> {
        let text = str::from_utf8(path).map_err(|_| invalid!("the path {path:?} is not UTF-8"))?;
        let path = Path::new(text);
        let has_name =
            path.file_name().and_then(|name| name.to_str()).is_some_and(|name| text.ends_with(name));
        let folder = path.parent().filter(|_| has_name).ok_or_else(|| invalid!("{text:?} names no file"))?;
        let Some(root) = self.writable.iter().find(|root| inside(folder, root)) else {
            return Err(invalid!(
                "the model may not write {text:?}, which is in no folder that was given as writable"
            ));
        };
        let (root, folder) = (Path::new(".").join(root), Path::new(".").join(folder));
        let failed = |error| write_error(path, error);
        let real_root = fs::create_dir_all(&root).and_then(|()| root.canonicalize()).map_err(failed)?;
        let nearest = folder.ancestors().find(|it| it.symlink_metadata().is_ok()).unwrap_or(&folder);
        let real = nearest.canonicalize().map_err(failed)?;
        if !real.starts_with(real_root) {
            return Err(invalid!(
                "a symbolic link leads from {text:?} to {}, which is not writable",
                real.display()
            ));
        }
        fs::create_dir_all(folder).map_err(failed).map(|()| path.to_owned())
    }

    /// Whether a folder was itself given as writable.
    pub(crate) fn is_writable_root(&self, folder: &Path) -> bool {
        self.writable.iter().any(|root| root == folder)
    }

    /// Notes what the model's assets hold now, since it may read them at any later time.
    pub fn of_model(
        model: &MetaGraph,
        allowed: Vec<PathBuf>,
        preloads: bool,
        budget: &Budget,
    ) -> Result<Self> {
        let files = Self {
            model_dir: model.folder.clone(),
            real_dir: model.real_folder.clone(),
            assets_dir: model.assets_folder.clone(),
            preloads,
            ..Self::in_folders(allowed)
        };
        let named = named_by_constants(model).filter_map(|name| files.resolve(&name).ok());
        let named = named.filter(|path| files.is_own(path) && path.is_file());
        let paths: FxHashSet<_> = files.assets().into_iter().chain(named).collect();
        let pinned = paths.into_iter().map(|path| (path.clone(), files.pin(&path, budget))).collect();
        budget.check()?;
        Ok(Self { pinned: Arc::new(pinned), ..files })
    }

    /// Checks that a path from a graph stays, as it is written, in an allowed folder. A relative path that is not
    /// already inside one is taken from the model's folder.
    pub fn resolve(&self, path: &[u8]) -> Result<PathBuf> {
        let text = str::from_utf8(path).map_err(|_| invalid!("the path {path:?} is not UTF-8"))?;
        let given = Path::new(text);
        let from_model = self.model_dir.as_ref().map(|folder| folder.join(given));
        let allowed =
            |path: &PathBuf| self.model_dir.iter().chain(&self.allowed).any(|root| inside(path, root));
        std::iter::once(given.to_owned()).chain(from_model).find(allowed).ok_or_else(|| {
            invalid!(
                "the graph names the file {text:?}, which is outside the model's folder and those allowed"
            )
        })
    }

    /// The contents of a file that a graph names.
    pub fn read(&self, path: &[u8], budget: &Budget) -> Result<Vec<u8>> {
        self.contents(&self.resolve(path)?, budget)
    }

    pub(crate) fn is_pinned(&self, path: &Path) -> bool {
        self.pinned.contains_key(path)
    }

    /// As [`Self::read`], for a path that has been resolved.
    pub(crate) fn contents(&self, path: &Path, budget: &Budget) -> Result<Vec<u8>> {
        let expected = match self.pinned.get(path) {
            Some(Ok(Pinned::Copy(bytes))) => return budget.admit(bytes.len()).map(|()| bytes.to_vec()),
            Some(Ok(Pinned::Summary { len, checksum })) => Some((*len, *checksum)),
            Some(Err(error)) => return Err(error.clone()),
            None => None,
        };
        let file = self.open(path)?;
        let mut contents = budget.with_room(file.len)?;
        contents.resize(file.len, 0);
        file.read_at(0, &mut contents)?;
        let is_as_it_was = match expected {
            Some(expected) => expected == (contents.len(), checksum(&[&contents])),
            None => {
                !(self.assets_dir.as_ref().is_some_and(|folder| inside(path, folder)) && self.is_own(path))
            }
        };
        if is_as_it_was { Ok(contents) } else { Err(changed_error(path)) }
    }

    /// Opens a path that has been resolved, unless symbolic links take it where the model may not read.
    pub(crate) fn open(&self, path: &Path) -> Result<OpenFile> {
        let real = path.canonicalize().map_err(|error| read_error(path, error))?;
        let mut allowed =
            self.allowed.iter().filter_map(|folder| Path::new(".").join(folder).canonicalize().ok());
        if !self.owns(&real) && !allowed.any(|folder| real.starts_with(folder)) {
            return Err(invalid!(
                "a symbolic link leads from {} to {}, which is outside the model's folder and those allowed",
                path.display(),
                real.display()
            ));
        }
        // The path may have come from a call's input, so a folder there is no fault of the model's.
        let mut file = OpenFile::new(&real).map_err(|error| error.with_kind(ErrorKind::Io))?;
        file.path = path.to_owned();
        Ok(file)
    }

    /// Whether a canonical path is in the model's folder, or where a cache or a tree of links keeps its files.
    fn owns(&self, real: &Path) -> bool {
        let is_with_graph = |folder: &PathBuf| {
            (real.parent() == Some(folder) && !real.is_dir())
                || ["assets", "variables"].iter().any(|part| real.starts_with(folder.join(part)))
        };
        self.model_dir.iter().any(|folder| real.starts_with(folder))
            || self.real_dir.iter().any(is_with_graph)
    }

    fn is_own(&self, path: &Path) -> bool {
        path.canonicalize().is_ok_and(|real| self.owns(&real))
    }

    /// The files in the assets' folder and below it, but not in other folders that are linked there.
    fn assets(&self) -> Vec<PathBuf> {
        let (mut pending, mut found) = (Vec::from_iter(self.assets_dir.clone()), Vec::new());
        let mut followed = FxHashSet::default();
        while let Some(path) = pending.pop() {
            if !path.is_dir() {
                found.push(path);
            } else if self.is_own(&path) && (!path.is_symlink() || followed.insert(path.canonicalize().ok()))
            {
                pending.extend(path.read_dir().into_iter().flatten().flatten().map(|entry| entry.path()));
            }
        }
        found
    }

    fn pin(&self, path: &Path, budget: &Budget) -> Result<Pinned> {
        let file = self.open(path)?;
        if self.preloads {
            return file.contents().map(Pinned::Copy);
        }
        let len = file.len;
        Ok(Pinned::Summary { len, checksum: Stored::scan(Arc::new(file), 0..len, budget)?.1 })
    }
}

/// The paths that the graph's own constants give to ops that read files.
fn named_by_constants(model: &MetaGraph) -> impl Iterator<Item = ByteString> {
    let body = &model.graph.body;
    let path_of = |node: &Node| {
        let position = match node.op.as_str() {
            "ReadFile" | "TextLineDataset" | "TFRecordDataset" | "TFRecordDatasetV2" => 0,
            "FixedLengthRecordDataset" | "FixedLengthRecordDatasetV2" | "CSVDataset" | "CSVDatasetV2" => 0,
            "InitializeTableFromTextFile" | "InitializeTableFromTextFileV2" => 1,
            _ => return None,
        };
        let source = Some(&body[node.inputs.get(position)?.node]).filter(|source| source.op == "Const")?;
        source.attr::<&crate::Literal>("value").ok()?.shape().ok().filter(|shape| shape.len() == 1)?;
        source.attr::<Tensor>("value").ok()?.to_scalar().ok()
    };
    body.nodes().iter().filter_map(path_of)
}

fn inside(path: &Path, root: &Path) -> bool {
    let descends = |part| matches!(part, Component::Normal(_) | Component::CurDir);
    path.strip_prefix(root).is_ok_and(|rest| rest.components().all(descends))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn paths_stay_in_the_model_s_folder() {
        let files = Files { model_dir: Some("models/a".into()), ..Files::default() };
        assert_eq!(files.resolve(b"models/a/assets/v").unwrap(), Path::new("models/a/assets/v"));
        assert_eq!(files.resolve(b"assets/v").unwrap(), Path::new("models/a/assets/v"));
        for outside in ["/data/v", "../b/v", "models/a/../b/v"] {
            assert!(files.resolve(outside.as_bytes()).is_err(), "{outside}");
        }
        assert!(Files::default().resolve(b"v").is_err());
    }
}
