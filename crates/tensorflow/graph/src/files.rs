//! Reading files. None is ever mapped, since anyone may overwrite or truncate it.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

use bytes::Bytes;
use positioned_io::ReadAt;
use tensorkiln_error::{Error, ErrorKind, Result, bad_model};
use tensorkiln_tensor::large_buffer;

const LFS_POINTER: &[u8] = b"version https://git-lfs.github.com/spec/";

pub fn read_error(path: &Path, error: io::Error) -> Error {
    Error::new(ErrorKind::Io, format!("cannot read {}: {error}", path.display()))
}

pub(crate) fn changed_error(path: &Path) -> Error {
    let message = format!("{} has changed since the model was loaded; load it again", path.display());
    Error::new(ErrorKind::Io, message)
}

/// A regular file, which threads may read at once. Renaming or deleting it makes no difference.
pub(crate) struct OpenFile {
    file: File,
    pub path: PathBuf,
    /// When it was opened.
    pub len: usize,
}

impl OpenFile {
    pub fn new(path: &Path) -> Result<Self> {
        let failed = |error| read_error(path, error);
        // Opening a named pipe would wait for ever.
        if !path.metadata().map_err(failed)?.is_file() {
            return Err(bad_model!("{} is not a regular file", path.display()));
        }
        let file = File::open(path).map_err(failed)?;
        let len = file.metadata().map_err(failed)?.len() as usize;
        Ok(Self { file, path: path.to_owned(), len })
    }

    /// Refuses what a clone leaves in the place of a large file.
    pub fn unless_pointer(self) -> Result<Self> {
        let start = &mut [0; LFS_POINTER.len()][..self.len.min(LFS_POINTER.len())];
        self.read_at(0, start)?;
        if start == LFS_POINTER {
            let path = self.path.display();
            return Err(bad_model!("{path} is a Git LFS pointer; run `git lfs pull` to get the file"));
        }
        Ok(self)
    }

    /// The bytes must have been there when the file was opened.
    pub fn read_at(&self, offset: usize, into: &mut [u8]) -> Result<()> {
        self.file.read_exact_at(offset as u64, into).map_err(|error| match error.kind() {
            io::ErrorKind::UnexpectedEof => changed_error(&self.path),
            _ => read_error(&self.path, error),
        })
    }

    /// The whole file, as bytes that decoded messages can share.
    pub fn contents(&self) -> Result<Bytes> {
        let mut buffer = large_buffer(self.len).map_err(|error| read_error(&self.path, error))?;
        self.read_at(0, buffer.as_mut())?;
        Ok(Bytes::from_owner(buffer))
    }
}
