//! Writes down where a module's time goes, if the user has named a folder for that.

use std::fmt::Write;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use tensorkiln_error::{Error, ErrorKind, Result};
use tensorkiln_hlo::report::{Dump, Launch, Listing, Observer, Row};

const FOLDER_VARIABLE: &str = "TENSORKILN_JAX_PROFILE";

pub(crate) struct Profile {
    file: PathBuf,
    /// As the last stage of compiling left it.
    program: Mutex<String>,
    /// The count and the total time of each step's launches in the current run, by the address of its report.
    launches: Mutex<FxHashMap<usize, (usize, Duration)>>,
}

impl Profile {
    pub fn if_wanted(module: &str) -> Option<Self> {
        static COUNT: AtomicUsize = AtomicUsize::new(0);
        let folder = std::env::var_os(FOLDER_VARIABLE).filter(|folder| !folder.is_empty())?;
        let name: String =
            module.chars().filter(|&it| it.is_ascii_alphanumeric() || it == '_').take(80).collect();
        let file = Path::new(&folder).join(format!("{}_{name}.txt", COUNT.fetch_add(1, Ordering::Relaxed)));
        Some(Self { file, program: Mutex::default(), launches: Mutex::default() })
    }

    /// Replaces the file with the figures of the run that has just ended.
    pub fn write(&self, listing: &Listing) -> Result<()> {
        let launches = std::mem::take(&mut *self.launches.lock());
        let micros = |time: Duration| time.as_secs_f64() * 1e6;
        let total = micros(launches.values().map(|(_, time)| time).sum());
        let mut text = format!("{total:10.1} µs in all\n{:>10} {:>8}  step\n", "µs", "launches");
        for Row { step, depth, .. } in &listing.rows {
            let figures = match launches.get(&Arc::as_ptr(step).addr()) {
                Some(&(count, time)) => format!("{:10.1} {count:8}", micros(time)),
                None => String::new(),
            };
            _ = writeln!(text, "{figures:19}  {:indent$}{step}", "", indent = 2 * depth);
        }
        _ = write!(text, "\n{}", self.program.lock());
        std::fs::write(&self.file, text).map_err(|cause| {
            let message = format!("cannot write {}, as {FOLDER_VARIABLE} asks: {cause}", self.file.display());
            Error::new(ErrorKind::Io, message)
        })
    }
}

impl Observer for Profile {
    fn compiled_stage(&self, dump: Dump) {
        *self.program.lock() = dump.to_string();
    }

    fn times_steps(&self) -> bool {
        true
    }

    fn ran(&self, launch: Launch) {
        let mut launches = self.launches.lock();
        let (count, time) = launches.entry(Arc::as_ptr(&launch.step).addr()).or_default();
        (*count, *time) = (*count + 1, *time + launch.time);
    }
}
