//! The arguments that have no effect. As in TensorFlow Serving, an unknown one only earns a warning.

use std::ffi::OsString;

use clap::{Arg, ArgMatches, Args, Command, FromArgMatches};
use tensorkiln::Result;
use tensorkiln::unstable::errors::ensure;
use tracing::warn;

/// These tune parts of TensorFlow Serving that have no counterpart here, so they deserve no warning.
const WITHOUT_EFFECT: &[&str] = &[
    "enable_grpc_healthcheck_service",
    "enable_profiler",
    "flush_filesystem_caches",
    "grpc_max_threads",
    "num_load_threads",
    "num_request_iterations_for_warmup",
    "num_tflite_interpreters_per_pool",
    "num_tflite_pools",
    "num_unload_threads",
    "per_process_gpu_memory_fraction",
    "remove_unused_fields_from_bundle_metagraph",
    "rest_api_num_threads",
    "skip_initialize_tpu",
    "xla_cpu_compilation_enabled",
    "xla_gpu_compilation_enabled",
];

/// Whoever gives a flag with one of these in its name, even a misspelt one, believes that the server is protected.
const SECURITY_WORDS: [&str; 7] = ["alts", "auth", "cert", "credential", "secur", "ssl", "tls"];

/// The hidden flag that takes an unknown one as its value.
const UNKNOWN: &str = "unknown-flag";

/// Words that belong to no flag.
const STRAY: &str = "stray";

#[derive(Clone)]
pub struct Ignored {
    /// Each is `name` or `name=value`.
    flags: Vec<String>,
    words: Vec<String>,
}

impl Ignored {
    /// Warns of each, and fails if it would be unsafe to go on.
    pub fn check(&self) -> Result<()> {
        for flag in &self.flags {
            let (name, value) = flag.split_once('=').unwrap_or((flag, "true"));
            if matches!(value.to_lowercase().as_str(), "" | "false" | "0") && is_for_security(name) {
                continue;
            }
            ensure!(
                !is_for_security(name),
                "--{name} is unknown, and seems meant to protect the server; for TLS, use --ssl_config_file"
            );
            warn!("ignoring --{name}, which Tensorkiln does not have");
        }
        self.words.iter().for_each(|word| warn!("ignoring the argument {word:?}"));
        Ok(())
    }
}

fn is_for_security(name: &str) -> bool {
    let name = name.to_lowercase();
    name.split(['_', '-'])
        .any(|part| SECURITY_WORDS.iter().any(|word| part.trim_start_matches('m').starts_with(word)))
}

/// Rewrites the flags that `serve` does not have, so that they parse. `serve` is the built command.
pub fn set_aside_unknown(serve: &Command, arguments: &mut [OsString]) {
    let names = |flag: &Arg| {
        flag.get_long()
            .into_iter()
            .chain(flag.get_all_aliases().unwrap_or_default())
            .map(String::from)
            .collect::<Vec<_>>()
    };
    let known: Vec<_> = serve.get_arguments().flat_map(names).collect();
    // Neither a negative number nor one of the command's own short flags.
    let is_unknown_with_one_dash = |flag: &&str| {
        flag.starts_with(char::is_alphabetic)
            && !serve.get_arguments().filter_map(Arg::get_short).any(|short| *flag == short.to_string())
    };
    for argument in arguments {
        let flag = argument.to_str().and_then(|text| match text.strip_prefix("--") {
            Some(flag) => (!known.iter().any(|name| flag.split('=').next() == Some(name))).then_some(flag),
            None => text.strip_prefix('-').filter(is_unknown_with_one_dash),
        });
        if let Some(flag) = flag {
            *argument = format!("--{UNKNOWN}={flag}").into();
        }
    }
}

impl Args for Ignored {
    fn augment_args(command: Command) -> Command {
        let hidden = |name| Arg::new(name).hide(true).action(clap::ArgAction::Append);
        let flags = WITHOUT_EFFECT.iter().map(|&name| hidden(name).long(name).num_args(0..=1));
        command.args(flags).arg(hidden(UNKNOWN).long(UNKNOWN)).arg(hidden(STRAY).allow_negative_numbers(true))
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl FromArgMatches for Ignored {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let all = |name| matches.get_many(name).into_iter().flatten().cloned().collect();
        Ok(Self { flags: all(UNKNOWN), words: all(STRAY) })
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        Self::from_arg_matches(matches).map(|new| *self = new)
    }
}
