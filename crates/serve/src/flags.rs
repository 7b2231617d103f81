//! The command line, spelled as `tensorflow_model_server` spells it.

mod channel;
mod ignored;

use std::num::NonZero;
use std::path::{Path, PathBuf};
use std::time::Duration;

use clap::builder::BoolishValueParser;
use clap::{Arg, ArgAction, Args};
use tensorkiln::Device;

pub(crate) use channel::ChannelArguments;
use ignored::Ignored;
pub use ignored::set_aside_unknown;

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

    /// A Unix socket on which to serve gRPC as well
    #[arg(long, value_name = "PATH")]
    grpc_socket_path: Option<String>,

    /// An SSLConfig in text form, to serve gRPC over TLS
    #[arg(long, value_name = "FILE")]
    ssl_config_file: Option<String>,

    /// gRPC's settings for connections and messages, such as grpc.max_connection_age_ms=60000
    #[arg(long, value_name = "KEY=VALUE,...", default_value = "", hide_default_value = true)]
    pub(crate) grpc_channel_arguments: ChannelArguments,

    /// The port for REST, metrics and health, or 0 for none
    #[arg(long, value_name = "PORT", default_value_t = 0)]
    pub(crate) rest_api_port: u16,

    /// The name that clients ask for
    #[arg(long, value_name = "NAME", default_value = "default")]
    pub(crate) model_name: String,

    /// A folder of numbered versions, or one SavedModel; it may be at s3://, gs:// or az://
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

    /// Where to run: cpu, interpreter or cuda
    #[arg(long, default_value_t)]
    pub(crate) device: Device,

    /// On a GPU, lets large float32 products and convolutions round their operands to 10 bits
    #[arg(long)]
    pub(crate) tf32: bool,

    /// Lets the models read files in this folder, as well as in their own; may be repeated
    #[arg(long = "allow-folder", alias = "allow_folder", value_name = "FOLDER")]
    pub(crate) allowed_folders: Vec<PathBuf>,

    /// How often to try again a version that failed and has not changed
    #[arg(long, value_name = "N", default_value_t = 5)]
    pub(crate) max_num_load_retries: i64,

    /// How long to wait before each such try
    #[arg(long, value_name = "MICROS", default_value_t = 60_000_000)]
    load_retry_interval_micros: i64,

    /// Calls each version before it is served
    #[arg(long, default_value_t = true)]
    pub(crate) enable_model_warmup: bool,

    /// Runs requests that wait together as one call
    #[arg(long)]
    pub(crate) enable_batching: bool,

    /// BatchingParameters in text form
    #[arg(long, value_name = "FILE")]
    batching_parameters_file: Option<String>,

    /// Batches each version by its own batching_params.pbtxt, and one that has none not at all
    #[arg(long)]
    pub(crate) enable_per_model_batching_parameters: bool,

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
    tensorflow_intra_op_parallelism: Option<i64>,

    /// How many calls may run at once [default: one for each core]
    #[arg(long, value_name = "N")]
    tensorflow_inter_op_parallelism: Option<i64>,

    /// Sets both of the above
    #[arg(long, value_name = "N")]
    tensorflow_session_parallelism: Option<i64>,

    /// Prints the version, and serves nothing
    #[arg(long)]
    pub(crate) version: bool,

    #[command(flatten)]
    pub(crate) ignored: Ignored,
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

    pub(crate) fn ssl_config_file(&self) -> Option<&Path> {
        path(&self.ssl_config_file)
    }

    pub(crate) fn grpc_socket_path(&self) -> Option<&Path> {
        path(&self.grpc_socket_path)
    }

    pub(crate) fn load_retry_interval(&self) -> Duration {
        Duration::from_micros(self.load_retry_interval_micros.max(0) as u64)
    }

    /// What a gRPC request may unpack to. A message that may be received must not be too large for that.
    pub(crate) fn max_unpacked_grpc_bytes(&self) -> usize {
        self.max_request_bytes.max(self.grpc_channel_arguments.max_received_bytes.unwrap_or(0))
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
    fn threads(&self, asked: Option<i64>) -> usize {
        let mut given = [asked, self.tensorflow_session_parallelism].into_iter().flatten();
        given.find(|&threads| threads > 0).map_or(cores(), |threads| (threads as usize).min(cores()))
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
