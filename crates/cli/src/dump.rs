//! Writes the IR after each stage of compiling to a file of its own.

use std::collections::HashMap;
use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;
use tensorkiln::unstable::files::replace_whole;
use tensorkiln::unstable::reports::{Dump, Observer};
use tensorkiln::{Error, ErrorKind, Result};

/// Clones share their state.
#[derive(Clone)]
pub struct DumpFolder {
    path: PathBuf,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
struct State {
    programs: usize,
    failure: Option<Error>,
}

/// Each model numbers its programs from 1, and a server has many models, so the folder numbers them again.
struct ModelDumps {
    folder: DumpFolder,
    /// For each of the model's programs, its number in the folder and that of its next stage.
    positions: Mutex<HashMap<usize, (usize, usize)>>,
}

impl DumpFolder {
    pub fn new(path: &Path) -> Result<Self> {
        fs::create_dir_all(path).map_err(|error| {
            Error::new(ErrorKind::Io, format!("cannot make the folder {}: {error}", path.display()))
        })?;
        Ok(Self { path: path.to_owned(), state: Arc::default() })
    }

    /// For one model.
    pub fn observer(&self) -> Arc<dyn Observer> {
        Arc::new(ModelDumps { folder: self.clone(), positions: Mutex::default() })
    }

    /// Fails if a file could not be written.
    pub fn finish(self) -> Result<()> {
        self.state.lock().failure.take().map_or(Ok(()), Err)
    }
}

impl Observer for ModelDumps {
    fn compiled_stage(&self, dump: Dump) {
        let (State { programs, failure }, mut positions) =
            (&mut *self.folder.state.lock(), self.positions.lock());
        let (program, stage) = positions.entry(dump.program).or_insert_with(|| {
            *programs += 1;
            (*programs, 0)
        });
        let path = self.folder.path.join(format!("{program:03}-{stage:02}-{}.hlo", dump.stage));
        *stage += 1;
        if failure.is_none() {
            *failure = replace_whole(&path, |file| writeln!(file, "{dump}")).err();
        }
    }
}
