//! The `tensorkiln` command. It is a library only so that the Python package can offer the command too.
#![forbid(unsafe_code)]

mod arguments;
mod arrays;
mod call;
mod commands;
mod dump;
mod kernels;
mod print;
mod progress;

use std::ffi::OsString;
use std::path::PathBuf;

use clap::Parser;
use tracing::Level;
use tracing_subscriber::filter::{LevelFilter, Targets};
use tracing_subscriber::prelude::*;

use dump::Dump;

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
        let dump = self.dump_hlo.as_deref().map(Dump::new).transpose()?;
        self.listen(dump.clone());
        self.command.execute()?;
        dump.map_or(Ok(()), Dump::finish)
    }

    /// Subscribes to those of the runtime's events that are asked for.
    fn listen(&self, dump: Option<Dump>) {
        let recorder = self.command.recorder();
        let is_server = matches!(self.command, commands::Command::Serve(_));
        let wanted = [
            self.verbose.then_some(("tensorkiln", Level::DEBUG)),
            (is_server && !self.verbose).then_some(("tensorkiln_serve", Level::INFO)),
            dump.is_some().then_some((tensorkiln_hlo::DUMP_TARGET, Level::TRACE)),
            recorder.is_some().then_some((tensorkiln_cpu::PROFILE_TARGET, Level::TRACE)),
        ];
        let log = || tracing_subscriber::fmt::layer().with_writer(std::io::stderr).log_internal_errors(false);
        let log = match is_server {
            true => Some(log().with_target(false).boxed()),
            false => self.verbose.then(|| log().without_time().boxed()),
        };
        let listeners = tracing_subscriber::registry()
            .with(log.map(|log| log.with_filter(LevelFilter::DEBUG)))
            .with(dump)
            .with(recorder.cloned());
        // This fails only where the process has a subscriber already, which then gets the events.
        let _ = listeners.with(Targets::from_iter(wanted.into_iter().flatten())).try_init();
    }
}

/// Runs a command line, and returns the exit status: 0, 1 for an error, or 2 for bad usage.
#[doc(hidden)]
pub fn main(arguments: impl IntoIterator<Item = OsString>) -> u8 {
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
