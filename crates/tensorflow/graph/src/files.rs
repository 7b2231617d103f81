//! Reading and writing whole files.

use std::fs::File;
use std::io::{self, BufWriter};
use std::path::Path;

use bytes::Bytes;
use tensorkiln_error::{Error, ErrorKind, Result, bad_model};
use tensorkiln_tensor::MappedFile;

const LFS_POINTER: &[u8] = b"version https://git-lfs.github.com/spec/";

pub fn read_error(path: &Path, error: io::Error) -> Error {
    Error::new(ErrorKind::Io, format!("cannot read {}: {error}", path.display()))
}

/// Maps one of a model's files.
pub(crate) fn map(path: &Path) -> Result<MappedFile> {
    // Opening a named pipe would wait for ever.
    if !path.metadata().map_err(|error| read_error(path, error))?.is_file() {
        return Err(bad_model!("{} is not a regular file", path.display()));
    }
    let file = MappedFile::open(path).map_err(|error| read_error(path, error))?;
    if file.starts_with(LFS_POINTER) {
        return Err(bad_model!(
            "{} is a Git LFS pointer; run `git lfs pull` to get the file",
            path.display()
        ));
    }
    Ok(file)
}

/// A mapped file as bytes that decoded messages can share.
pub(crate) fn shared_bytes(file: MappedFile) -> Bytes {
    struct Owner(MappedFile);
    impl AsRef<[u8]> for Owner {
        fn as_ref(&self) -> &[u8] {
            &self.0
        }
    }
    Bytes::from_owner(Owner(file))
}

/// Writes a file whole or not at all: it is made under another name, then renamed. A symbolic link is
/// followed.
pub fn write_whole(path: &Path, write: impl FnOnce(&mut BufWriter<&File>) -> io::Result<()>) -> Result<()> {
    let attempt = || {
        let path = path.canonicalize().unwrap_or_else(|_| path.to_owned());
        // Renaming would put a file in the place of a device or a pipe.
        if path.symlink_metadata().is_ok_and(|existing| !existing.is_file()) {
            return Err(io::Error::other("it is not a regular file"));
        }
        let folder = path.parent().unwrap_or(&path);
        // Made here, the file gets the usual permissions and not a temporary file's private ones.
        let temporary = tempfile::Builder::new().make_in(folder, |path| File::create_new(path))?;
        let mut writer = BufWriter::new(temporary.as_file());
        write(&mut writer)?;
        writer.into_inner()?.sync_data()?;
        temporary.persist(&path)?;
        // So that renames reach the disk in order. Not every system can open or sync a folder.
        let _ = File::open(Path::new(".").join(folder)).and_then(|folder| folder.sync_all());
        Ok(())
    };
    attempt().map_err(|error| Error::new(ErrorKind::Io, format!("cannot write {}: {error}", path.display())))
}
