//! `TF_SessionOptions`, and a call's `RunOptions`.

use std::num::NonZero;
use std::time::Duration;

use tensorkiln::unstable::calls::Scope;
use tensorkiln::{Limits, Options};

use crate::abi::{Text, array};
use crate::buffer::Buffer;
use crate::proto::{ConfigProto, RunOptions, decode};
use crate::status::{Outcome, Result, failure, report};

/// Lists the folders that models may read besides their own. The API has no place for them.
const ALLOWED_FOLDERS: &str = "TENSORKILN_ALLOW_FOLDERS";

#[derive(Default)]
pub struct SessionOptions {
    target: String,
    config: ConfigProto,
}

#[derive(Clone)]
pub struct Settings {
    pub options: Options,
    /// For a call whose own options have none.
    timeout_in_ms: i64,
}

impl Settings {
    pub fn new(given: Option<&SessionOptions>) -> Result<Self> {
        let defaults = SessionOptions::default();
        let SessionOptions { target, config } = given.unwrap_or(&defaults);
        if !matches!(target.as_str(), "" | "local") {
            return Err(failure!(Unimplemented, "sessions run in this process, so not at {target:?}"));
        }
        // Settings that were tuned for TensorFlow often ask for more threads than there are cores.
        let cores = std::thread::available_parallelism().map_or(1, NonZero::get);
        let threads = usize::try_from(config.intra_op_parallelism_threads).unwrap_or(0).min(cores);
        let folders = std::env::var_os(ALLOWED_FOLDERS).unwrap_or_default();
        let folders = std::env::split_paths(&folders).filter(|folder| !folder.as_os_str().is_empty());
        let options = folders.fold(Options::new().threads(threads), Options::allow_folder);
        Ok(Self { options, timeout_in_ms: config.operation_timeout_in_ms })
    }

    /// Starts the clock on a call, which has these limits besides its time.
    pub fn scope(&self, run_options: Option<&Buffer>, limits: Limits) -> Result<Scope> {
        let run: RunOptions = decode(run_options.map_or(&[][..], Buffer::bytes), "RunOptions")?;
        let timeout = [run.timeout_in_ms, self.timeout_in_ms].into_iter().find(|&ms| ms > 0);
        let timeout = timeout.map(|ms| Duration::from_millis(ms as u64));
        Ok(Scope::new(&timeout.into_iter().fold(limits, Limits::timeout)))
    }
}

#[unsafe(no_mangle)]
extern "C" fn TF_NewSessionOptions() -> Box<SessionOptions> {
    Box::default()
}

#[unsafe(no_mangle)]
extern "C" fn TF_DeleteSessionOptions(_: Option<Box<SessionOptions>>) {}

#[unsafe(no_mangle)]
extern "C" fn TF_SetTarget(options: &mut SessionOptions, target: Text) {
    options.target = target.get().into();
}

#[unsafe(no_mangle)]
unsafe extern "C" fn TF_SetConfig(
    options: &mut SessionOptions,
    proto: *const u8,
    length: usize,
    status: Outcome,
) {
    // SAFETY: the header's promise.
    let proto = unsafe { array(proto, length) };
    if let Some(config) = report(status, || decode(proto, "ConfigProto")) {
        options.config = config;
    }
}
