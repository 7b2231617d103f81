//! The `tensorkiln` command. It is a library only so that the Python package can offer the command too.
#![forbid(unsafe_code)]

mod arguments;
mod arrays;
mod call;
mod commands;
mod dump;
mod print;
mod progress;
mod timing;

use std::ffi::OsString;
use std::path::PathBuf;

use clap::{CommandFactory, Parser};
use tensorkiln::Options;
use tensorkiln::unstable::reports::observed;
use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use dump::DumpFolder;

/// Compiles TensorFlow models to native code and runs them, without TensorFlow.
#[derive(Parser)]
#[command(name = "tensorkiln", version)]
#[command(after_help = "Examples:
  tensorkiln inspect examples/digits/model
  tensorkiln run examples/digits/model --input images=examples/digits/images.npy
  tensorkiln explain examples/digits/model --output digits.html")]
struct Arguments {
    #[command(subcommand)]
    command: commands::Command,

    /// Log what is compiled, why it is cut or compiled again, and transfers between devices
    #[arg(short, long, global = true, display_order = 100)]
    verbose: bool,

    /// Write the IR of each program to this folder, after each pass
    #[arg(long, global = true, display_order = 100, value_name = "FOLDER")]
    dump_hlo: Option<PathBuf>,
}

impl Arguments {
    fn execute(&self) -> tensorkiln::Result<()> {
        self.start_log();
        let folder = self.dump_hlo.as_deref().map(DumpFolder::new).transpose()?;
        let for_models = folder.clone();
        let options = move || match &for_models {
            Some(folder) => observed(Options::new(), folder.observer()),
            None => Options::new(),
        };
        self.command.execute(options)?;
        folder.map_or(Ok(()), DumpFolder::finish)
    }

    fn start_log(&self) {
        let is_server = matches!(self.command, commands::Command::Serve(_));
        let wanted = match (self.verbose, is_server) {
            (true, _) => ("tensorkiln", Level::DEBUG),
            (false, true) => ("tensorkiln_serve", Level::INFO),
            (false, false) => return,
        };
        let log = tracing_subscriber::fmt::layer().with_writer(std::io::stderr).log_internal_errors(false);
        let log = if is_server { log.with_target(false).boxed() } else { log.without_time().boxed() };
        // This fails only where the process has a subscriber already, which then gets the events.
        let _ = tracing_subscriber::registry().with(log).with(Targets::from_iter([wanted])).try_init();
    }
}

/// Runs a command line, and returns the exit status: 0, 1 for an error, or 2 for bad usage.
#[doc(hidden)]
pub fn main(arguments: impl IntoIterator<Item = OsString>) -> u8 {
    let mut arguments = Vec::from_iter(arguments);
    commands::tolerate_unknown_flags(Arguments::command, &mut arguments);
    match Arguments::try_parse_from(arguments).map(|arguments| arguments.execute()) {
        Ok(Ok(())) => 0,
        Ok(Err(error)) => {
            eprintln!("error: {error}");
            1
        }
        Err(usage) => {
            let _ = usage.print();
            usage.exit_code() as u8
        }
    }
}
