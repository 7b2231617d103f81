//! Local copies of the versions in an object store. From there on, they are loaded and watched as any folder is.
//!
//! A copy only ever changes from one listing of the store to another. New files wait in a folder beside it until all
//! have come, so a download that fails changes nothing.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io;
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use object_store::ObjectMeta;
use parking_lot::Mutex;
use tempfile::TempDir;

use super::folder::GRAPHS;
use crate::status::{Result, Status, status};
use crate::store::{Key, Store};

/// The temporary folder that holds all mirrors. A server with only local models never makes it.
#[derive(Clone, Default)]
pub struct Downloads(Arc<Mutex<Option<TempDir>>>);

impl Downloads {
    /// The thread that owns the mirrors outlives the server, so they cannot be left to remove themselves.
    pub fn remove(&self) {
        self.0.lock().take();
    }

    fn new_folder(&self) -> io::Result<TempDir> {
        let mut builder = tempfile::Builder::new();
        builder.prefix("tensorkiln-");
        #[cfg(unix)]
        builder.permissions(std::os::unix::fs::PermissionsExt::from_mode(0o700));
        match &mut *self.0.lock() {
            Some(root) => builder.tempdir_in(root),
            none => builder.tempdir_in(none.insert(builder.tempdir()?)),
        }
    }
}

/// Objects, by their paths from a version's folder.
type Listing = BTreeMap<PathBuf, ObjectMeta>;

pub struct Mirror {
    store: Store,
    folder: TempDir,
    /// Where the store had each version when it was last asked.
    remote: BTreeMap<i64, Key>,
    copies: BTreeMap<i64, Copy>,
}

#[derive(Default)]
struct Copy {
    files: Listing,
    /// Those that wait for the rest, so that another attempt need not fetch them again.
    staged: Listing,
}

impl Mirror {
    /// Absent for a local path.
    pub fn open(base_path: &Path, downloads: &Downloads) -> Result<Option<Self>> {
        let Some(store) = Store::open(base_path)? else { return Ok(None) };
        let folder = downloads.new_folder().map_err(cannot_write(&std::env::temp_dir()))?;
        Ok(Some(Self { store, folder, remote: BTreeMap::new(), copies: BTreeMap::new() }))
    }

    /// As [`super::folder::versions`]. A version's folder exists once it has been fetched.
    pub fn versions(&mut self) -> Result<BTreeMap<i64, PathBuf>> {
        let children = self.store.children()?;
        let numbered = |folder: Key| Some((folder.filename()?.parse().ok()?, folder));
        self.remote = children.common_prefixes.into_iter().filter_map(numbered).collect();
        let is_graph =
            |object: &ObjectMeta| object.location.filename().is_some_and(|name| GRAPHS.contains(&name));
        if self.remote.is_empty() && children.objects.iter().any(is_graph) {
            self.remote.insert(1, self.store.key.clone());
        }
        Ok(self.remote.keys().map(|&number| (number, self.folders(number).0)).collect())
    }

    /// Brings the copy of one of the [`versions`](Self::versions) up to date, or else leaves it as it is.
    pub fn fetch(&mut self, number: i64) -> Result<()> {
        let ((folder, stage), remote) = (self.folders(number), &self.remote[&number]);
        let (listing, copy) = (list(&self.store, remote)?, self.copies.entry(number).or_default());
        if listing == copy.files {
            return Ok(());
        }
        let changed: Vec<_> =
            listing.iter().filter(|&(name, object)| copy.files.get(name) != Some(object)).collect();
        for &(name, object) in &changed {
            if copy.staged.remove(name).as_ref() != Some(object) {
                download(&self.store, object, &stage.join(name))?;
            }
            copy.staged.insert(name.clone(), object.clone());
        }
        if list(&self.store, remote)? != listing {
            return Err(status!(Aborted, "{remote} is still being written"));
        }
        for (name, _) in copy.files.extract_if(.., |name, _| !listing.contains_key(name)) {
            fs::remove_file(folder.join(name)).map_err(cannot_write(&folder))?;
        }
        for (name, object) in changed {
            let target = folder.join(name);
            copy.staged.remove(name);
            make_parent(&target)
                .and_then(|()| fs::rename(stage.join(name), &target))
                .map_err(cannot_write(&target))?;
            copy.files.insert(name.clone(), object.clone());
        }
        copy.staged.clear();
        _ = fs::remove_dir_all(stage);
        Ok(())
    }

    /// Deletes the copies of other versions.
    pub fn keep_only(&mut self, is_wanted: impl Fn(i64) -> bool) {
        let unwanted: Vec<_> = self.copies.extract_if(.., |&number, _| !is_wanted(number)).collect();
        for (number, _) in unwanted {
            <[_; 2]>::from(self.folders(number)).iter().for_each(|folder| _ = fs::remove_dir_all(folder));
        }
    }

    /// The copy, and the folder in which its files wait.
    fn folders(&self, number: i64) -> (PathBuf, PathBuf) {
        (self.folder.path().join(number.to_string()), self.folder.path().join(format!("{number}.partial")))
    }
}

fn list(store: &Store, folder: &Key) -> Result<Listing> {
    let mut listing = Listing::new();
    for object in store.objects(folder)? {
        let name: PathBuf = object
            .location
            .prefix_match(folder)
            .into_iter()
            .flatten()
            .map(|part| part.as_ref().to_owned())
            .collect();
        if !name.components().all(|part| matches!(part, Component::Normal(_))) {
            return Err(status!(
                InvalidArgument,
                "{} would lie outside its version's folder",
                object.location
            ));
        }
        listing.insert(name, object);
    }
    // Some tools mark each folder with an empty object. An export has no empty files but among its assets and shards.
    let folders: Vec<_> = listing.keys().filter_map(|name| Some(name.parent()?.to_owned())).collect();
    let is_folder =
        |name: &Path| name.components().count() < 2 || folders.iter().any(|it| it.starts_with(name));
    listing.retain(|name, object| object.size > 0 || !is_folder(name));
    Ok(listing)
}

fn download(store: &Store, object: &ObjectMeta, target: &Path) -> Result<()> {
    let mut file = make_parent(target).and_then(|()| File::create(target)).map_err(cannot_write(target))?;
    match store.download(&object.location, &mut file)? {
        length if length == object.size => Ok(()),
        length => Err(status!(
            Aborted,
            "{} has {length} bytes, but was listed with {}",
            object.location,
            object.size
        )),
    }
}

fn make_parent(file: &Path) -> io::Result<()> {
    file.parent().map_or(Ok(()), fs::create_dir_all)
}

fn cannot_write(path: &Path) -> impl Fn(io::Error) -> Status {
    move |error| status!(Unavailable, "cannot write a download to {}: {error}", path.display())
}
