//! The `tensorkiln` command. It is a library only so that the Python package can offer the command too.
#![forbid(unsafe_code)]

mod arguments;
mod arrays;
mod call;
mod commands;
mod print;

use std::ffi::OsString;

use clap::Parser;
use tracing_subscriber::filter::LevelFilter;

/// Compiles TensorFlow models to native code and runs them, without TensorFlow.
#[derive(Parser)]
#[command(name = "tensorkiln", version)]
struct Arguments {
    #[command(subcommand)]
    command: commands::Command,

    /// Log transfers between devices, lowerings and cuts to standard error
    #[arg(long, global = true)]
    verbose: bool,
}

impl Arguments {
    fn execute(&self) -> tensorkiln::Result<()> {
        if self.verbose {
            let logger =
                tracing_subscriber::fmt().with_writer(std::io::stderr).with_max_level(LevelFilter::DEBUG);
            // This fails only where the process has a logger already, which then gets the messages.
            let _ = logger.without_time().try_init();
        }
        self.command.execute()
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
