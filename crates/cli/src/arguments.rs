//! The arguments that name and load a model, which several commands share.

use std::path::PathBuf;
use std::time::Duration;

use bytesize::ByteSize;
use clap::Args;
use tensorkiln::unstable::stored::StoredModel;
use tensorkiln::{Device, Limits, Model, Options, Placement, Result};

use crate::commands::parse_seconds;
use crate::progress;

#[derive(Args)]
pub struct ModelPath {
    /// A SavedModel, a folder of numbered versions, a frozen graph (.pb, .pbtxt) or a .meta file
    #[arg(value_name = "MODEL")]
    pub path: PathBuf,

    /// The tags of the graph to load [default: the only graph, or else "serve"]
    #[arg(long, value_name = "TAG,...", value_delimiter = ',')]
    tags: Option<Vec<String>>,
}

impl ModelPath {
    /// Reads the graph, and runs nothing.
    pub fn read(&self) -> Result<StoredModel> {
        StoredModel::read(&self.path, self.tags().as_deref())
    }

    /// `--tags ""` is the empty set.
    fn tags(&self) -> Option<Vec<String>> {
        let tags = self.tags.as_ref()?.iter().map(|tag| tag.trim().to_owned());
        Some(tags.filter(|tag| !tag.is_empty()).collect())
    }
}

#[derive(Args)]
pub struct LoadArguments {
    #[command(flatten)]
    pub model: ModelPath,

    /// Where to run: cpu, interpreter or cuda
    #[arg(long, default_value_t)]
    pub device: Device,

    /// On a GPU, let large float32 products and convolutions round their operands to 10 bits
    #[arg(long)]
    tf32: bool,

    /// How many threads a call may use [default: one for each core]
    #[arg(long, value_name = "N")]
    threads: Option<usize>,

    /// Lets the model read files in this folder, as well as in its own
    #[arg(long, value_name = "FOLDER")]
    allow_folder: Vec<PathBuf>,

    /// Lets the model write and read files in this folder
    #[arg(long, value_name = "FOLDER")]
    writable_folder: Vec<PathBuf>,

    /// Before the call, give the variables the values of this checkpoint
    #[arg(long, value_name = "PREFIX")]
    restore_checkpoint: Option<PathBuf>,

    /// ignore, or graph to run each node on the device that it names
    #[arg(long, default_value_t)]
    placement: Placement,

    /// Compile the call as one computation, or fail and list what prevents that
    #[arg(long)]
    strict: bool,

    /// How long a send or a receive waits for its peer [default: 30]
    #[arg(long, value_name = "SECONDS", value_parser = parse_seconds)]
    channel_timeout: Option<Duration>,

    /// Fail a call, or the loading of the model, that takes longer than this
    #[arg(long, value_name = "SECONDS", value_parser = parse_seconds)]
    timeout: Option<Duration>,

    /// Fail a call that needs more memory than this, such as 500MB or 2GiB
    #[arg(long, value_name = "SIZE")]
    max_memory: Option<ByteSize>,
}

impl LoadArguments {
    pub fn threads(&self) -> Option<usize> {
        self.threads.filter(|&threads| threads > 0)
    }

    /// Adds the arguments to `options`.
    pub fn load(&self, options: Options) -> Result<Model> {
        let mut options = options.device(self.device).threads(self.threads.unwrap_or(0));
        options = options.placement(self.placement).strict(self.strict).tf32(self.tf32);
        if let Some(timeout) = self.channel_timeout {
            options = options.channel_timeout(timeout);
        }
        let limits = self.timeout.into_iter().fold(Limits::new(), Limits::timeout);
        options = options
            .limits(self.max_memory.iter().map(|size| size.0 as usize).fold(limits, Limits::max_memory));
        if let Some(tags) = self.model.tags() {
            options = options.tags(tags);
        }
        let options = self.allow_folder.iter().fold(options, Options::allow_folder);
        let options = self.writable_folder.iter().fold(options, Options::writable_folder);
        progress::during("loading", || {
            let model = Model::load_with(&self.model.path, &options)?;
            self.restore_checkpoint
                .iter()
                .try_for_each(|prefix| model.restore_checkpoint(prefix))
                .map(|()| model)
        })
    }
}
