//! Writing a file whole or not at all, whoever else writes it and whenever the process dies.

use std::fs::{self, File, TryLockError};
use std::io::{self, BufWriter};
use std::path::{Path, PathBuf};
use std::time::Duration;

use same_file::Handle;
use tensorkiln_error::{Error, ErrorKind, Result};
use tensorkiln_limits::Budget;

use crate::checksum;

/// Starts the name of every [`Claim`].
const HIDDEN: &str = ".tensorkiln-";

const RETRY_INTERVAL: Duration = Duration::from_millis(2);

pub(crate) fn write_error(path: &Path, error: io::Error) -> Error {
    Error::new(ErrorKind::Io, format!("cannot write {}: {error}", path.display()))
}

/// Writes a file that the user named. A symbolic link is followed, as a shell would follow it.
pub fn write_whole(path: &Path, write: impl FnOnce(&mut BufWriter<&File>) -> io::Result<()>) -> Result<()> {
    replace_whole(&path.canonicalize().unwrap_or_else(|_| path.to_owned()), write)
}

/// Writes a file under another name, and then renames it. A link at `path` is replaced, and whatever it led to stays.
pub fn replace_whole(path: &Path, write: impl FnOnce(&mut BufWriter<&File>) -> io::Result<()>) -> Result<()> {
    remove_abandoned(path);
    let partial = Claim::take(path, "partial", Budget::UNLIMITED)?;
    let attempt = || {
        match path.symlink_metadata() {
            // A private file stays private, where the file system knows of that.
            Ok(older) if older.is_file() => _ = partial.file().set_permissions(older.permissions()),
            // Renaming would put a file in the place of a device or a pipe.
            Ok(older) if !older.is_symlink() => return Err(io::Error::other("it is not a regular file")),
            _ => {}
        }
        let mut writer = BufWriter::new(partial.file());
        write(&mut writer)?;
        writer.into_inner()?.sync_data()?;
        fs::rename(&partial.path, path)?;
        // So that renames reach the disk in order. Not every system can open or sync a folder.
        let _ = File::open(folder_of(path)).and_then(|folder| folder.sync_all());
        Ok(())
    };
    attempt().map_err(|error| write_error(path, error))
}

/// A hidden, locked file that one thread of one process holds, and removes. The lock ends with the process, so an
/// unlocked one is known to be abandoned.
pub(crate) struct Claim {
    path: PathBuf,
    handle: Handle,
}

impl Claim {
    /// A new, empty file beside `target`. Waits while another has the claim on it for the same `purpose`.
    pub fn take(target: &Path, purpose: &str, budget: &Budget) -> Result<Self> {
        // Some file systems ignore case, and the target's name may leave no room for more.
        let name = target.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
        let path = folder_of(target).join(format!("{HIDDEN}{:08x}.{purpose}", checksum(&[name.as_bytes()])));
        loop {
            let attempt = match File::create_new(&path) {
                Ok(file) => Self::hold(&path, file),
                Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {
                    remove_unheld(&path).map(|()| None)
                }
                Err(error) => Err(error),
            };
            match attempt.map_err(|error| write_error(target, error))? {
                Some(claim) => return Ok(claim),
                None => budget.check().map(|()| std::thread::sleep(RETRY_INTERVAL))?,
            }
        }
    }

    /// Nothing if another holds the file, or if it has lost its name since it was opened.
    fn hold(path: &Path, file: File) -> io::Result<Option<Self>> {
        // A file system without locks cannot keep writers apart, but one alone must still be able to write.
        if matches!(file.try_lock(), Err(TryLockError::WouldBlock)) {
            return Ok(None);
        }
        Ok(Some(Self { path: path.to_owned(), handle: Handle::from_file(file)? }).filter(Self::has_its_name))
    }

    fn file(&self) -> &File {
        self.handle.as_file()
    }

    fn has_its_name(&self) -> bool {
        Handle::from_path(&self.path).is_ok_and(|named| named == self.handle)
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        if self.has_its_name() {
            let _ = fs::remove_file(&self.path);
        }
        // Closing is not enough while a forked child has the file open too.
        let _ = self.file().unlock();
    }
}

/// Removes a claim's file, unless it is held.
fn remove_unheld(path: &Path) -> io::Result<()> {
    let attempt = || {
        if !path.symlink_metadata()?.is_file() {
            return fs::remove_file(path);
        }
        // NFS only locks what is open for writing, but another user's file may not allow that.
        let file = File::options().write(true).open(path).or_else(|_| File::open(path))?;
        Claim::hold(path, file)?.map_or(Ok(()), |claim| fs::remove_file(&claim.path))
    };
    attempt().or_else(|error| if error.kind() == io::ErrorKind::NotFound { Ok(()) } else { Err(error) })
}

/// Removes what writers that were killed have left beside `path`, whichever files they were writing.
fn remove_abandoned(path: &Path) {
    let is_claim = |name: &str| {
        name.strip_prefix(HIDDEN).is_some_and(|rest| matches!(rest.get(8..), Some(".partial" | ".lock")))
    };
    for claim in files_beside(path, is_claim) {
        // Without locks, nothing tells an abandoned file from one that is being written.
        if claim.is_file() && File::open(&claim).is_ok_and(|file| file.try_lock_shared().is_ok()) {
            let _ = remove_unheld(&claim);
        }
    }
}

pub(crate) fn files_beside(path: &Path, is_wanted: impl Fn(&str) -> bool) -> Vec<PathBuf> {
    let entries = folder_of(path).read_dir().into_iter().flatten().flatten();
    entries
        .filter(|entry| is_wanted(&entry.file_name().to_string_lossy()))
        .map(|entry| entry.path())
        .collect()
}

fn folder_of(path: &Path) -> PathBuf {
    Path::new(".").join(path.parent().unwrap_or(path))
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use tensorkiln_limits::Limits;

    use super::*;

    fn write(path: &Path) -> Result<()> {
        write_whole(path, |file| file.write_all(b"new"))
    }

    #[test]
    fn a_write_removes_what_dead_writers_left_and_nothing_else() {
        let folder = tempfile::tempdir().unwrap();
        let [own, dead, live] = ["own", "dead", "live"].map(|name| folder.path().join(name));
        for (target, purpose) in [(&own, "partial"), (&dead, "partial"), (&dead, "lock")] {
            let path = Claim::take(target, purpose, Budget::UNLIMITED).unwrap().path.clone();
            fs::write(path, "half of something longer").unwrap();
        }
        let (held, foreign) = (
            Claim::take(&live, "partial", Budget::UNLIMITED).unwrap(),
            folder.path().join(".tensorkiln-notes"),
        );
        fs::write(&foreign, "").unwrap();
        write(&own).unwrap();
        assert_eq!(fs::read(&own).unwrap(), b"new");
        assert!(held.has_its_name() && foreign.exists());
        assert_eq!(files_beside(&own, |_| true).len(), 3);
    }

    #[test]
    fn waiting_for_another_writer_obeys_the_timeout() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("file");
        let _held = Claim::take(&path, "partial", Budget::UNLIMITED).unwrap();
        let brief = Limits { timeout: Some(Duration::from_millis(10)), ..Limits::default() };
        let second = Claim::take(&path, "partial", &Budget::default().within(&brief));
        assert_eq!(second.err().map(|error| error.kind()), Some(ErrorKind::Timeout));
    }

    #[cfg(unix)]
    #[test]
    fn a_link_in_the_place_of_the_hidden_file_is_not_followed_and_permissions_stay() {
        use std::os::unix::fs::{PermissionsExt, symlink};
        let folder = tempfile::tempdir().unwrap();
        let [path, other] = ["file", "other"].map(|name| folder.path().join(name));
        [&path, &other].iter().for_each(|path| fs::write(path, "old").unwrap());
        fs::set_permissions(&path, fs::Permissions::from_mode(0o600)).unwrap();
        let hidden = Claim::take(&path, "partial", Budget::UNLIMITED).unwrap().path.clone();
        symlink(&other, hidden).unwrap();
        write(&path).unwrap();
        assert_eq!([&path, &other].map(|path| fs::read_to_string(path).unwrap()), ["new", "old"]);
        assert_eq!(path.metadata().unwrap().permissions().mode() & 0o777, 0o600);
    }
}
