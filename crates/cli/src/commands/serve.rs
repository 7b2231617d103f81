use std::ffi::OsString;

use clap::{Args, Command};
use tensorkiln::{Options, Result};

const NAME: &str = "serve";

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

/// If the `arguments` are for this subcommand, lets the flags that it does not have parse.
pub fn tolerate_unknown_flags(command: impl FnOnce() -> Command, arguments: &mut [OsString]) {
    let Some(position) = arguments.iter().position(|argument| argument == NAME) else { return };
    let (mut command, (start, rest)) = (command(), arguments.split_at_mut(position + 1));
    if command.try_get_matches_from_mut(&*start).is_ok_and(|matches| matches.subcommand_name() == Some(NAME))
        && let Some(serve) = command.find_subcommand(NAME)
    {
        tensorkiln_serve::set_aside_unknown(serve, rest);
    }
}
