use clap::Args;
use tensorkiln::{Options, Result};

/// Serve models over REST and gRPC, in place of TensorFlow Serving
#[derive(Args)]
#[command(after_help = "Examples:
  tensorkiln serve --rest_api_port=8501 --model_name=digits --model_base_path=examples/digits/model
  tensorkiln serve --host=0.0.0.0 --port=8500 --model_config_file=models.config --enable_batching")]
pub struct Serve {
    #[command(flatten)]
    flags: tensorkiln_serve::Flags,
}

impl Serve {
    pub fn execute(&self, options: impl Fn() -> Options + Send + 'static) -> Result<()> {
        tensorkiln_serve::serve(&self.flags, Box::new(options))
    }
}
