//! Writes the IR after each stage of compiling to a file of its own.

use std::collections::HashMap;
use std::fmt::Debug;
use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::thread::{self, ThreadId};

use parking_lot::Mutex;
use tensorkiln::{Error, ErrorKind, Result};
use tensorkiln_hlo::{DUMP_TARGET, FIRST_STAGE};
use tracing::field::{Field, Visit};
use tracing::{Event, Subscriber};
use tracing_subscriber::layer::{Context, Layer};
use tracing_subscriber::registry::LookupSpan;

/// Clones share their state.
#[derive(Clone)]
pub struct Dump {
    folder: PathBuf,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
struct State {
    programs: usize,
    /// The numbers of the program that each thread is compiling, and of its next stage.
    compiling: HashMap<ThreadId, (usize, usize)>,
    failure: Option<Error>,
}

impl Dump {
    pub fn new(folder: &Path) -> Result<Self> {
        fs::create_dir_all(folder).map_err(|error| {
            Error::new(ErrorKind::Io, format!("cannot make the folder {}: {error}", folder.display()))
        })?;
        Ok(Self { folder: folder.to_owned(), state: Arc::default() })
    }

    /// Fails if a file could not be written.
    pub fn finish(self) -> Result<()> {
        self.state.lock().failure.take().map_or(Ok(()), Err)
    }

    fn write(&self, Fields { stage, ir }: &Fields) {
        let State { programs, compiling, failure } = &mut *self.state.lock();
        let (program, position) = compiling.entry(thread::current().id()).or_default();
        if stage == FIRST_STAGE {
            *programs += 1;
            (*program, *position) = (*programs, 0);
        }
        let path = self.folder.join(format!("{program:03}-{position:02}-{stage}.hlo"));
        *position += 1;
        if failure.is_none() {
            *failure = tensorkiln_graph::replace_whole(&path, |file| writeln!(file, "{ir}")).err();
        }
    }
}

#[derive(Default)]
struct Fields {
    stage: String,
    ir: String,
}

impl Visit for Fields {
    fn record_str(&mut self, _: &Field, stage: &str) {
        self.stage = stage.to_owned();
    }

    fn record_debug(&mut self, _: &Field, ir: &dyn Debug) {
        self.ir = format!("{ir:?}");
    }
}

impl<S: Subscriber + for<'a> LookupSpan<'a>> Layer<S> for Dump {
    fn on_event(&self, event: &Event, context: Context<S>) {
        let is_aside =
            || context.lookup_current().is_some_and(|span| span.metadata().target() == DUMP_TARGET);
        if event.metadata().target() == DUMP_TARGET && !is_aside() {
            let mut fields = Fields::default();
            event.record(&mut fields);
            self.write(&fields);
        }
    }
}
