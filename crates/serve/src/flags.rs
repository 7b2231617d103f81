//! The command line, spelled as `tensorflow_model_server` spells it.

use std::num::NonZero;
use std::path::{Path, PathBuf};
use std::time::Duration;

use clap::builder::BoolishValueParser;
use clap::{Arg, ArgAction, ArgMatches, Args, Command, FromArgMatches};

/// The server's flags. As in TensorFlow Serving, an empty path is no path.
#[derive(Args, Clone)]
#[command(about = None, long_about = None, rename_all = "snake_case", args_override_self = true)]
#[command(allow_negative_numbers = true, mut_args = switch)]
pub struct Flags {
    /// The address to listen on; 0.0.0.0 is every one
    #[arg(long, default_value = "127.0.0.1")]
    pub(crate) host: String,

    /// The port for gRPC, or 0 for none
    #[arg(long, default_value_t = 8500)]
    pub(crate) port: u16,

    /// The port for REST, metrics and health, or 0 for none
    #[arg(long, value_name = "PORT", default_value_t = 0)]
    pub(crate) rest_api_port: u16,

    /// The name that clients ask for
    #[arg(long, value_name = "NAME", default_value = "default")]
    pub(crate) model_name: String,

    /// A folder of numbered versions, or one SavedModel
    #[arg(long, value_name = "FOLDER")]
    model_base_path: Option<String>,

    /// A ModelServerConfig in text form, instead of the two above
    #[arg(long, value_name = "FILE")]
    model_config_file: Option<String>,

    /// How often to look for new versions; 0 or less looks once
    #[arg(long, value_name = "SECONDS", default_value_t = 1.0)]
    file_system_poll_wait_seconds: f64,

    /// How long a version that seems half copied must lie still before it is loaded as it is
    #[arg(long, value_name = "SECONDS", default_value_t = 60.0)]
    partial_copy_wait_seconds: f64,

    /// How often to read the config file again; 0 reads it once
    #[arg(long, value_name = "SECONDS", default_value_t = 0.0)]
    model_config_file_poll_wait_seconds: f64,

    /// Lets a new config give a new label to a version that is not served
    #[arg(long)]
    pub(crate) allow_version_labels_for_unavailable_models: bool,

    /// The tags of the graph to load [default: the only graph, or else "serve"]
    #[arg(long, value_name = "TAG,...", value_delimiter = ',')]
    saved_model_tags: Vec<String>,

    /// Lets the models read files in this folder, as well as in their own; may be repeated
    #[arg(long = "allow-folder", alias = "allow_folder", value_name = "FOLDER")]
    pub(crate) allowed_folders: Vec<PathBuf>,

    /// How often to try again a version that failed and has not changed
    #[arg(long, value_name = "N", default_value_t = 5)]
    pub(crate) max_num_load_retries: i64,

    /// How long to wait before each such try
    #[arg(long, value_name = "MICROS", default_value_t = 60_000_000)]
    pub(crate) load_retry_interval_micros: u64,

    /// Calls each version before it is served
    #[arg(long, default_value_t = true)]
    pub(crate) enable_model_warmup: bool,

    /// Runs requests that wait together as one call
    #[arg(long)]
    pub(crate) enable_batching: bool,

    /// BatchingParameters in text form
    #[arg(long, value_name = "FILE")]
    batching_parameters_file: Option<String>,

    /// A MonitoringConfig in text form, for one more path to the metrics
    #[arg(long, value_name = "FILE")]
    monitoring_config_file: Option<String>,

    /// How long a REST request may take, or 0 for no limit
    #[arg(long, value_name = "MS", default_value_t = 30_000)]
    rest_api_timeout_in_ms: i64,

    /// How long a gRPC call with no deadline of its own may take, or 0 for no limit
    #[arg(long, value_name = "MS", default_value_t = 30_000)]
    grpc_timeout_in_ms: i64,

    /// How long a client may leave an answer unread, or 0 for no limit
    #[arg(long, value_name = "MS", default_value_t = 30_000)]
    send_timeout_in_ms: i64,

    /// The largest request, before and after it is unpacked
    #[arg(long, value_name = "BYTES", default_value_t = 128 << 20)]
    pub(crate) max_request_bytes: usize,

    /// The unpacked requests and unsent answers together [default: an eighth of the memory, up to 2 GiB]
    #[arg(long, value_name = "BYTES")]
    pub(crate) max_in_flight_bytes: Option<usize>,

    /// The memory that one call may hold [default: half of the memory]
    #[arg(long, value_name = "BYTES")]
    pub(crate) max_call_memory_bytes: Option<usize>,

    /// How many requests may wait for one version of a model
    #[arg(long, value_name = "N", default_value = "1024")]
    pub(crate) max_queued_requests: NonZero<usize>,

    /// Lets web pages of any origin use the REST API
    #[arg(long)]
    pub(crate) rest_api_enable_cors_support: bool,

    /// Gives gRPC outputs as tensor_content, not as float_val and the like
    #[arg(long)]
    pub(crate) enable_serialization_as_tensor_content: bool,

    /// How many threads one call may use [default: one for each core]
    #[arg(long, value_name = "N")]
    tensorflow_intra_op_parallelism: Option<usize>,

    /// How many calls may run at once [default: one for each core]
    #[arg(long, value_name = "N")]
    tensorflow_inter_op_parallelism: Option<usize>,

    /// Sets both of the above
    #[arg(long, value_name = "N")]
    tensorflow_session_parallelism: Option<usize>,

    #[command(flatten)]
    _others: OtherFlags,
}

/// Lets a switch be given as `--switch`, `--switch=true` or `--switch=0`.
fn switch(flag: Arg) -> Arg {
    if !matches!(flag.get_action(), ArgAction::SetTrue) {
        return flag;
    }
    let flag = if flag.get_default_values().is_empty() { flag.default_value("false") } else { flag };
    let flag = flag.action(ArgAction::Set).num_args(0..=1).default_missing_value("true");
    flag.value_parser(BoolishValueParser::new()).value_name("BOOL").hide_possible_values(true)
}

impl Flags {
    pub(crate) fn model_base_path(&self) -> Option<&Path> {
        path(&self.model_base_path)
    }

    pub(crate) fn model_config_file(&self) -> Option<&Path> {
        path(&self.model_config_file)
    }

    pub(crate) fn batching_parameters_file(&self) -> Option<&Path> {
        path(&self.batching_parameters_file)
    }

    pub(crate) fn monitoring_config_file(&self) -> Option<&Path> {
        path(&self.monitoring_config_file)
    }

    pub(crate) fn folder_poll(&self) -> Option<Duration> {
        positive(self.file_system_poll_wait_seconds)
    }

    pub(crate) fn partial_copy_wait(&self) -> Duration {
        Duration::try_from_secs_f64(self.partial_copy_wait_seconds.max(0.0)).unwrap_or(Duration::MAX)
    }

    pub(crate) fn config_poll(&self) -> Option<Duration> {
        positive(self.model_config_file_poll_wait_seconds)
    }

    pub(crate) fn rest_timeout(&self) -> Option<Duration> {
        positive(self.rest_api_timeout_in_ms as f64 / 1e3)
    }

    pub(crate) fn grpc_timeout(&self) -> Option<Duration> {
        positive(self.grpc_timeout_in_ms as f64 / 1e3)
    }

    pub(crate) fn send_timeout(&self) -> Duration {
        positive(self.send_timeout_in_ms as f64 / 1e3).unwrap_or(Duration::MAX)
    }

    pub(crate) fn tags(&self) -> Option<Vec<String>> {
        let tags = self.saved_model_tags.iter().map(|tag| tag.trim().to_owned());
        Some(tags.filter(|tag| !tag.is_empty()).collect::<Vec<_>>()).filter(|tags| !tags.is_empty())
    }

    pub(crate) fn threads_per_call(&self) -> usize {
        self.threads(self.tensorflow_intra_op_parallelism)
    }

    pub(crate) fn concurrent_calls(&self) -> usize {
        self.threads(self.tensorflow_inter_op_parallelism)
    }

    /// Never more than the cores, since flags that were tuned for TensorFlow often ask for that.
    fn threads(&self, asked: Option<usize>) -> usize {
        let mut given = [asked, self.tensorflow_session_parallelism].into_iter().flatten();
        given.find(|&threads| threads > 0).map_or(cores(), |threads| threads.min(cores()))
    }
}

pub(crate) fn cores() -> usize {
    std::thread::available_parallelism().map_or(1, NonZero::get)
}

fn path(flag: &Option<String>) -> Option<&Path> {
    flag.as_deref().filter(|path| !path.is_empty()).map(Path::new)
}

fn positive(seconds: f64) -> Option<Duration> {
    Duration::try_from_secs_f64(seconds).ok().filter(|time| !time.is_zero())
}

/// TensorFlow Serving's remaining flags, which are hidden from the help.
#[derive(Clone)]
struct OtherFlags;

/// These tune parts of TensorFlow Serving that have no counterpart here, so any value will do.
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
    "xla_cpu_compilation_enabled",
    "xla_gpu_compilation_enabled",
];

/// These would change what clients see, so they must be left off. Each has the way out.
const REFUSED: &[(&str, &str)] = &[
    ("enable_per_model_batching_parameters", "use --batching_parameters_file"),
    ("enable_signature_method_name_check", "signatures are told apart by their inputs and outputs"),
    ("grpc_channel_arguments", "for the size of messages, use --max_request_bytes"),
    ("grpc_socket_path", "use --port"),
    ("mixed_precision", "precision is never lowered"),
    ("platform_config_file", "it configures TensorFlow's sessions"),
    ("prefer_tflite_model", "only SavedModels are served"),
    ("ssl_config_file", "put a proxy that ends TLS in front of the server"),
    ("tensorflow_session_config_file", "it configures TensorFlow's sessions"),
    ("thread_pool_factory_config_file", "use --tensorflow_intra_op_parallelism"),
    ("use_alts_credentials", "put a proxy that authenticates in front of the server"),
];

impl Args for OtherFlags {
    fn augment_args(command: Command) -> Command {
        let flag = |name| Arg::new(name).long(name).hide(true).num_args(0..=1).default_missing_value("true");
        let refused = REFUSED.iter().map(|&(name, way_out)| {
            flag(name).value_name("VALUE").value_parser(move |value: &str| match value {
                "" | "false" | "0" => Ok(()),
                _ => Err(format!("Tensorkiln does not support this flag; {way_out}")),
            })
        });
        command.args(WITHOUT_EFFECT.iter().map(|&name| flag(name))).args(refused)
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl FromArgMatches for OtherFlags {
    fn from_arg_matches(_: &ArgMatches) -> Result<Self, clap::Error> {
        Ok(Self)
    }

    fn update_from_arg_matches(&mut self, _: &ArgMatches) -> Result<(), clap::Error> {
        Ok(())
    }
}
